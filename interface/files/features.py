"""Which columns of a table are measurements, and its rows in the order that a model needs."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ..cells import times
from ..cells.spelling import MOST_CATEGORIES
from ..reporting import clock
from .bookkeeping import FEWEST_STEPS, Belief, judge
from .numbers import matches
from .table import Column, Table, listed

FEW_LEVELS = 20
"""Numbers with words among them, such as 1, 2, 3+, are categories if they have no more levels than this."""

_QUANTITY = r"^\s*(-?[$€£¥]\s*[-\d.,]+|[-\d.,]+\s*[%$€£]|[-\d.,]+\s[\pL°/]{1,5})\s*$"


@dataclass(frozen=True, eq=False)
class Features:
    """The numbers to model, grouped by sequence. `rows` says where each came from in the table.

    `texts` are the columns of text that look like categories, whether or not they are among the values.
    """

    values: pd.DataFrame
    rows: Int[np.ndarray, " n"]
    lengths: Int[np.ndarray, " S"]
    sequences: list[str] | None
    left_out: dict[str, str]
    texts: list[str]

    def column(self, reason: str) -> str | None:
        """The column that is left out as "the sequence" or "the time"."""
        return next((name for name, why in self.left_out.items() if why == reason), None)

    def without_empty_rows(self) -> Self:
        """For a mixture, which has no neighbours to tell it anything about a row with no value."""
        filled = self.values.notna().any(axis=1).to_numpy()
        return replace(self, values=self.values[filled], rows=self.rows[filled], lengths=filled.sum()[None])


def _reason_to_leave(table: Table, column: Column, rows: Int[np.ndarray, " n"]) -> str | None:
    """Why a column is not modelled, if it is not. Either way, a doubt gets a warning."""

    def warn(doubt: str) -> None:
        warnings.warn(f"Column {column.name!r} {doubt}.", stacklevel=1)

    if not column.is_numeric:
        if matches(column.cells, _QUANTITY).mean() > 0.5:
            warn("is left out: its numbers have units attached")
        return "text" if column.numbers.is_word.any() else "empty"
    values = column.numbers.values[rows]
    values = values[~np.isnan(values)]
    if values.min() == values.max() and np.isfinite(values[0]) and not column.numbers.is_word.any():
        return "constant"
    reason, belief = judge(column, values, table.has_header)
    if belief is Belief.SURE:
        return reason
    if belief is Belief.LIKELY:
        warn(f"is left out, since it seems to be {reason}. If it is a measurement, list it in --columns")
        return reason
    if belief is Belief.POSSIBLE:
        warn(f"may be {reason}, but is modelled. See --ignore")
    elif len(values) > 2 * FEWEST_STEPS and (values[1:] >= values[:-1]).all():
        warn("only rises, like a clock, but is modelled. See --ignore")
    return None


def _checked(table: Table, column: Column) -> Float[np.ndarray, " n"]:
    """The column's numbers, unless one of its cells is not what a model can take."""
    numbers, remedy = column.numbers, "--ignore the column. For categories, see --emission"
    problems = [
        (matches(column.cells, "^=."), "is a formula with no value. Save the table from a spreadsheet"),
        (numbers.is_word, f"is not a number. Mend it, name it with --missing, or {remedy}"),
        (np.isinf(numbers.values), "is infinite. Mend it, or give --missing inf"),
    ]
    if column.mark is None:
        marked = matches(column.cells, r"^\s*[-+−]?[1-9]\d?\d?[.,]\d{3}\s*$")
        problems.append((marked, "may have decimals or thousands. Give its decimal mark with --decimal"))
    for is_wrong, problem in problems:
        if is_wrong.any():
            row, more = int(is_wrong.argmax()), int(is_wrong.sum()) - 1
            hint = " If that line is the header, give --header." * (row == 0 and not table.has_header)
            raise table.refusal(
                column, row, f"{problem}.{f' The column has {more:,} more.' * bool(more)}{hint}"
            )
    return numbers.values


def words(table: Table, column: Column, is_used: bool = True) -> pd.Series:
    """The cells, and None where one is missing. Words that count as missing get a notice."""
    cells = column.cells.to_pandas().str.strip()
    is_missing = cells.str.lower().isin(table.dialect.missing_words(in_text=True))
    if is_used and len(lost := cells[is_missing & cells.str.contains(r"\w")].value_counts()):
        counts = listed([f"{count:,} × {word!r}" for word, count in lost.items()])
        advice = f"If that is a category, give --not-missing {lost.index[0]}."
        warnings.warn(f"In column {column.name!r}, {counts} count as missing. {advice}", stacklevel=1)
    return cells.astype(object).mask(is_missing, None)


def _is_category(table: Table, column: Column) -> bool:
    n_words = column.numbers.is_word.sum()
    if not n_words or (column.is_numeric and n_words < max(2, len(table) / 50)):
        return False
    cells = words(table, column, is_used=False).dropna()
    return 1 < cells.nunique() <= min(FEW_LEVELS if column.is_numeric else MOST_CATEGORIES, len(cells) / 2)


def _values(table: Table, column: Column, is_category: bool) -> pd.Series:
    """Codes that are all numbers stay numbers."""
    if not is_category or words(table, column, is_used=False).count() == column.numbers.count:
        return pd.Series(_checked(table, column))
    cells = words(table, column)
    if column.typed is not None and column.typed.dtype == "category" and column.typed.cat.ordered:
        return column.typed.where(cells.notna())
    # Only a column that was asked for gets here with so many, and "auto" keeps it if it is declared.
    return cells.astype("category") if cells.nunique() > MOST_CATEGORIES else cells


def named_columns(table: Table, options: Sequence[str] | None) -> list[Column]:
    """The columns in options that may each list several, separated by commas."""
    lists = ([option] if table.find(option) else option.split(",") for option in options or ())
    return list(dict.fromkeys(table[name] for names in lists for name in names))


def _times(table: Table, column: Column, subject: Int[np.ndarray, " n"]) -> pd.Index:
    written = table.dialect.time_format
    cells = _checked(table, column) if column.is_numeric and not written else column.cells.to_pandas()
    cells = pd.Series(cells if column.typed is None else column.typed, name=column.name)
    found = times.parse(cells, subject, written)
    if found.hasnans:
        raise table.refusal(column, int(found.isna().argmax()), "is no time.")
    return found


def groups_in(table: Table, column: Column) -> tuple[Int[np.ndarray, " n"], list[str]]:
    """Each row's group, numbered as they first appear. An empty row stays with the one above."""
    cells = column.cells.dictionary_encode().combine_chunks()
    spelt = [unicodedata.normalize("NFC", name.strip()) or None for name in cells.dictionary.to_pylist()]
    names = pd.Series(np.array(spelt, object)[np.asarray(cells.indices)])
    blank = np.flatnonzero(names.isna())
    filled = [~np.isnan(other.numbers.values[blank]) for other in table.columns]
    if len(stranded := blank[np.any(filled, axis=0)]):
        raise ValueError(f"{table.source}: {table.place(stranded[0])} has nothing in column {column.name!r}.")
    codes, unique = pd.factorize(names.ffill().bfill())
    return codes, list(unique)


def select(
    table: Table,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    sequence: str | None = None,
    text: bool | Sequence[str] = False,
    time: str | None = None,
    given: Sequence[str] | None = None,
) -> Features:
    """The named columns, or else all that are measurements. With `text`, categories count as those.

    If `text` lists columns, those are categories too, whatever they hold.
    The column `time` becomes the index. The covariates that are `given` are kept, whatever they look like.
    """
    left_out = {column.name: "ignored" for column in named_columns(table, ignore)}
    codes, sequences = np.zeros(len(table), int), None
    if sequence is not None:
        codes, sequences = groups_in(table, table[sequence])
        left_out[table[sequence].name] = "the sequence"
    left_out |= {table[time].name: "the time"} if time else {}
    dates = _times(table, table[time], codes) if time else None
    rows = clock.in_order(codes, None if dates is None else clock.seconds(dates))
    covariates, candidates = named_columns(table, given), named_columns(table, columns) or table.columns
    chosen = [column for column in candidates if column.name not in left_out and column not in covariates]
    texts = [column.name for column in chosen if _is_category(table, column)]
    categories = {c.name for c in covariates if not c.is_numeric or _is_category(table, c)}
    if text:
        categories |= {*texts, *(c.name for c in chosen if columns and not c.is_numeric)}
        categories |= set() if text is True else {table[name].name for name in text}
    if not columns:
        others = (column for column in chosen if column.name not in categories)
        left_out |= {c.name: why for c in others if (why := _reason_to_leave(table, c, rows))}
        if all(column.name in left_out for column in chosen):
            left_out = {name: why for name, why in left_out.items() if why != "constant"}
        chosen = [column for column in chosen if column.name not in left_out]
    if not chosen:
        why = listed([f"{name} ({reason})" for name, reason in left_out.items()], 8)
        raise ValueError(f"{table.source} has no column of numbers to model: {why}. --columns names some.")
    used = dict.fromkeys(chosen + covariates)
    chosen = list(used) if columns else [column for column in table.columns if column in used]
    values = pd.DataFrame({c.name: _values(table, c, c.name in categories) for c in chosen})
    values = values.iloc[rows].set_axis(pd.RangeIndex(len(rows)) if dates is None else dates[rows])
    if values.isna().all(axis=None):
        raise ValueError(f"{table.source} has no numbers in {listed(list(values))}.")
    return Features(values, rows, np.bincount(codes), sequences, left_out, texts)
