"""Columns of text as the numbers of their categories, and what `emission` asks of each column."""

from typing import Any

import numpy as np
import pandas as pd

MOST_CATEGORIES = 50
"""With "auto", text that has more distinct values than this is free text."""


def is_text(column: pd.Series) -> bool:
    if column.dtype.kind in "Mm":
        return True
    return column.dtype.kind == "O" and bool(
        (pd.to_numeric(column.astype(object), errors="coerce").isna() & column.notna()).any()
    )


def _spelt(column: pd.Series) -> pd.Series:
    text = column.astype("string").str.normalize("NFC").str.split().str.join(" ").astype("string")
    return text.mask(text == "")


def places_of(keys: Any, names: list[Any], parameter: str) -> tuple[int, ...]:
    """Where the columns with these names or indices lie."""
    keys = [] if keys is None else [keys] if isinstance(keys, str) else list(keys)
    for key in keys:
        if key not in names and not (isinstance(key, int | np.integer) and -len(names) <= key < len(names)):
            raise ValueError(f"{parameter} names the column {key!r}, but the columns are {names}.")
    return tuple(names.index(key) if key in names else int(key) % len(names) for key in keys)


def asked_of(emission: Any, names: list[Any]) -> list[str]:
    """The family of each column, or "auto". Those that a mapping leaves out are Gaussian."""
    if isinstance(emission, str):
        return [emission] * len(names)
    asked = ["gaussian"] * len(names)
    for place, family in zip(places_of(emission, names, "emission"), emission.values(), strict=True):
        asked[place] = family
    return asked


def survey(table: pd.DataFrame, emission: Any) -> tuple[dict[str, str], dict[str, list[str]], dict[str, str]]:
    """What is asked of each column to model, the categories of those with text, and why the others go."""
    asked, categories, left_out = {}, {}, {}
    for name, family in zip(table.columns, asked_of(emission, list(table.columns)), strict=True):
        column = table[name]
        if not is_text(column):
            is_counter = (
                column.dtype.kind in "iu"
                and len(column) > 20
                and np.ptp(column) + 1 == column.nunique() == len(column)
            )
            if family == "auto" and is_counter:
                left_out[name] = "an identifier"
            else:
                asked[name] = "categorical" if family == "auto" and column.dtype == "category" else family
            continue
        spelt = (
            _spelt(column)
            .dropna()
            .value_counts()
            .sort_index()
            .sort_values(ascending=False, kind="stable")
            .index
        )
        levels = sorted(spelt[~spelt.str.casefold().duplicated()], key=str.casefold)
        if family == "auto" and (
            column.dtype.kind in "Mm" or len(levels) > min(MOST_CATEGORIES, max(len(column) / 2, 2))
        ):
            is_unique = len(levels) == column.notna().sum()
            left_out[name] = (
                "a time" if column.dtype.kind in "Mm" else "an identifier" if is_unique else "free text"
            )
        elif family in ("auto", "categorical") or (family == "gaussian" and not isinstance(emission, str)):
            asked[name], categories[name] = "categorical", levels
        else:
            raise ValueError(
                f'Column {name!r} holds text, which {family} emissions cannot take. Try emission="auto".'
            )
    if not asked:
        raise ValueError(f"No column is left to model: {left_out}.")
    return asked, categories, left_out


def encoded(table: pd.DataFrame, categories: dict[str, list[str]], left_out: dict[str, str]) -> pd.DataFrame:
    table = table.drop(columns=list(left_out), errors="ignore")
    for name in categories.keys() & set(table.columns):
        text = _spelt(table[name])
        codes = text.str.casefold().map(
            {level.casefold(): code for code, level in enumerate(categories[name])}
        )
        if (unseen := (codes.isna() & text.notna()).to_numpy()).any():
            raise ValueError(
                f"Column {name!r} holds {text.iloc[unseen.argmax()]!r} in data row {unseen.argmax() + 1}, "
                "a category that the model has not seen. Mark it as missing, or fit again."
            )
        table[name] = codes.to_numpy(float, na_value=np.nan)
    return table
