"""Columns of text as the numbers of their categories or as contrasts, and what is asked of each column."""

import warnings
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...models.emissions.categorical import MOST_LEVELS
from ...models.tree import Array
from ..cells.spelling import MISSING, MOST_CATEGORIES, Levels, spelt, variants

COVARIATES = ("covariates", "transition_covariates", "class_covariates")
"""The parameters that name columns which are given, and not modelled."""


class Columns(list[str]):
    """The names of a model's columns. `given` pairs the label and the name of each of the table's columns.

    The two differ where a column is left out, has become contrasts, or has a label that is not text.
    """

    def __init__(self, names: Iterable[str], given: Sequence[Sequence[Any]] | None = None) -> None:
        super().__init__(names)
        self.given = given or [(name, name) for name in self]


def is_gaussian(emission: Any) -> bool:
    """Whether `emission` takes the numbers as they are, and no text."""
    return emission is None or emission == "gaussian"


def _listed(keys: Any) -> list[Any]:
    return [] if keys is None else [keys] if np.isscalar(keys) else list(keys)


def names_of(keys: Any, names: list[str], parameter: str) -> list[str]:
    """The table's columns that the keys mean. A key is a column's label or, if it is none, its position."""
    given = getattr(names, "given", None) or Columns(names).given
    by_key = {name: name for name in names} | {name: name for _, name in given} | dict(given)  # type: ignore[arg-type]
    found = []
    for key in _listed(keys):
        if key not in by_key and not (isinstance(key, int | np.integer) and -len(given) <= key < len(given)):
            labels = [label for label, _ in given]
            raise ValueError(f"{parameter} names the column {key!r}, but the columns are {labels}.")
        found.append(by_key[key] if key in by_key else given[key][1])
    return found


def places_of(keys: Any, names: list[Any], parameter: str) -> tuple[int, ...]:
    """Where the columns with these labels or positions lie among the model's, each with all its contrasts."""
    own = {name for _, name in getattr(names, "given", ())}
    places: list[int] = []
    for key in names_of(keys, names, parameter):
        contrasts = [i for i, name in enumerate(names) if str(name).startswith(f"{key}=") and name not in own]
        if key not in names and not contrasts:
            raise ValueError(f"{parameter} names the column {key!r}, which is left out of the model.")
        places += [names.index(key)] if key in names else contrasts
    return tuple(dict.fromkeys(places))


def asked_of(emission: Any, names: list[Any]) -> list[str]:
    """The family of each column, or "auto". Those that a mapping leaves out are Gaussian."""
    if not isinstance(emission, dict):
        return [emission or "gaussian"] * len(names)
    named = dict(zip(names_of(emission, names, "emission"), emission.values(), strict=True))
    return [named.get(name, "gaussian") for name in names]


def _distinct(column: pd.Series) -> tuple[Array, list[Any]]:
    """Each row's place among the column's distinct values, or −1 if it is missing; and those values."""
    try:
        places, values = pd.factorize(column)
    except TypeError:
        raise TypeError(f"In column {column.name!r}, each argument must be a string or a number.") from None
    return places, list(values)


def as_numbers(column: pd.Series) -> tuple[Float[Array, " n"], list[Any]]:
    """The column's numbers, and the cells that are words. Those that say "missing", such as n/a, are not."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), []
    places, values = _distinct(column)
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float, na_value=np.nan)
    words = [values[i] for i in np.flatnonzero(np.isnan(numbers)) if spelt(values[i]).lower() not in MISSING]
    return np.append(numbers, np.nan)[places], words


def _is_text(column: pd.Series, is_categorical: bool) -> bool:
    """A word such as "none" is an answer in a column of categories, and a missing value among numbers."""
    if column.dtype.kind in "biuf":
        return False
    numbers, words = as_numbers(column)
    has_words = bool((np.isnan(numbers) & column.notna()).any())
    return bool(words) or (has_words and (is_categorical or bool(np.isnan(numbers).all())))


def _spellings(column: pd.Series) -> list[list[str]]:
    """Each category's spellings, the commonest first. A pandas Categorical is taken as it is declared."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat.categories
        return [[level] for level in dict.fromkeys(map(spelt, used)) if level]
    places, values = _distinct(column)
    if column.dtype.kind in "biuf":
        return [[spelt(value)] for value in sorted(values)]
    counts = pd.Series(np.bincount(places[places >= 0]), list(map(spelt, values))).groupby(level=0).sum()
    commonest = counts.drop("", errors="ignore").sort_values(ascending=False, kind="stable").index
    return sorted(variants(commonest), key=lambda alike: (alike[0].casefold(), alike[0]))


def _levels(name: str, spellings: list[list[str]]) -> list[str]:
    if merged := [" and ".join(map(repr, alike)) for alike in spellings if len(alike) > 1]:
        warnings.warn(
            f"In column {name!r}, these count as one category: {'; '.join(merged[:5])}.", stacklevel=7
        )
    return [alike[0] for alike in spellings]


def levels_of(column: pd.Series) -> list[str]:
    return _levels(str(column.name), _spellings(column))


def _not_numbers(column: pd.Series, advice: str) -> ValueError:
    words = as_numbers(column)[1] if column.dtype.kind not in "Mm" else []
    row = int(np.argmax(column.isin(words[:1]) if words else column.notna()))
    return ValueError(
        f"Column {column.name!r} holds text, such as {spelt(column.iloc[row])[:40]!r} in data row {row + 1}, "
        f"where the model needs numbers. {advice}"
    )


def _why_not_categories(column: pd.Series, n_levels: int) -> str | None:
    """Why "auto" leaves out a column of text, if it does."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    most = min(MOST_LEVELS, len(column) - 1) if is_declared else min(MOST_CATEGORIES, len(column) / 2)
    if n_levels <= max(most, 2):
        return None
    if np.isfinite(as_numbers(column)[0]).sum() > 0.9 * column.notna().sum():
        raise _not_numbers(column, "Mend that cell, or mark it as missing.")
    return "an identifier" if n_levels == column.notna().sum() else "free text"


def _is_counter(column: pd.Series) -> bool:
    if column.dtype.kind not in "iu" or len(column) <= 20:
        return False
    return bool(column.nunique() == len(column) == int(column.max()) - int(column.min()) + 1)


def _contrasts(name: str, levels: list[str]) -> list[str]:
    return [f"{name}={level}" for level in levels[1:]]


def sources(estimator: Any) -> list[str]:
    """The table's columns that a fitted model reads, in which a covariate's contrasts have one name."""
    names = estimator._columns
    origin = {
        contrast: name
        for name, levels in estimator.categories_.items()
        if name not in names
        for contrast in _contrasts(name, levels)
    }
    return list(dict.fromkeys(origin.get(name, name) for name in names))


def _covariate_levels(column: pd.Series) -> list[str]:
    spellings = _spellings(column)
    if not 1 < len(spellings) <= MOST_LEVELS:
        raise ValueError(
            f"The covariate {column.name!r} needs from 2 to {MOST_LEVELS} categories, "
            f"and has {len(spellings):,}."
        )
    return _levels(str(column.name), spellings)


def survey(
    table: pd.DataFrame, emission: Any, names: Columns, covariates: Container[str]
) -> tuple[dict[str, str], dict[str, list[str]], dict[str, str]]:
    """What is asked of each column to model, the categories of those with text, and why the others go."""
    asked: dict[str, str] = {}
    categories, left_out = {}, {}
    for name, family in zip(names, asked_of(emission, names), strict=True):
        column = table[name]
        is_declared = isinstance(column.dtype, pd.CategoricalDtype)
        is_categorical = is_declared or family == "categorical"
        if column.dtype.kind in "Mm":
            if family != "auto" or name in covariates:
                raise _not_numbers(column, "Leave it out or, for a series, name it as the time.")
            left_out[name] = "a time"
        elif name in covariates:
            is_named = isinstance(emission, dict) and family == "categorical"
            if is_declared or is_named or _is_text(column, False):
                categories[name] = _covariate_levels(column)
            asked |= dict.fromkeys(
                _contrasts(name, categories[name]) if name in categories else [name], family
            )
        elif not _is_text(column, is_categorical):
            if family == "auto" and _is_counter(column):
                left_out[name] = "an identifier"
            else:
                asked[name] = "categorical" if family == "auto" and is_declared else family
        elif family in ("auto", "categorical") or (family == "gaussian" and isinstance(emission, dict)):
            spellings = _spellings(column)
            if family == "auto" and (why := _why_not_categories(column, len(spellings))):
                left_out[name] = why
            else:
                asked[name], categories[name] = "categorical", _levels(name, spellings)
        elif np.isnan(as_numbers(column)[0]).all() and not as_numbers(column)[1]:
            asked[name] = family
        else:
            raise _not_numbers(column, 'Select the columns to model, or set emission="auto".')
    if not asked:
        raise ValueError(f"No column is left to model: {left_out}.")
    return asked, categories, left_out


def encoded(
    table: pd.DataFrame, categories: dict[str, list[str]], modelled: Container[str], any_case: bool
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """The table as numbers, and which rows of which columns hold a category that the model has not seen.

    Such a cell is missing. A column of categories that is not `modelled` becomes contrasts against its
    first level, and there such a cell counts as that level.
    """
    is_plain = [kind.kind in "biufc" and isinstance(kind, np.dtype) for kind in table.dtypes]
    if all(is_plain) and not categories:
        return table, {}
    columns = []
    unseen: dict[str, Array] = {}
    for (name, column), plain in zip(table.items(), is_plain, strict=True):
        if name in categories:
            levels, (places, values) = Levels(categories[name], any_case), _distinct(column)
            codes = np.array([*map(levels.code, values), np.nan], float)[places]
            if name in modelled:
                own = [(name, np.where(codes < 0, np.nan, codes))]
            else:
                contrasts = enumerate(_contrasts(name, categories[name]), 1)
                own = [(each, np.where(np.isnan(codes), np.nan, codes == code)) for code, each in contrasts]
            unseen |= {own[0][0]: codes < 0} if (codes < 0).any() else {}
            columns += own
        elif plain:
            columns.append((name, column.to_numpy()))
        elif column.dtype.kind in "Mm" or (found := as_numbers(column))[1]:
            raise _not_numbers(column, "Mend that cell, or mark it as missing.")
        else:
            columns.append((name, found[0]))
    numbers = pd.DataFrame(dict(enumerate(values for _, values in columns)))
    return numbers.set_axis([name for name, _ in columns], axis=1), unseen
