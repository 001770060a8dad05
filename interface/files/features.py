"""Which columns of a table are measurements, and its rows in the order that a model needs."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ..reporting import clock
from . import times
from .bookkeeping import FEWEST_STEPS, Belief, judge
from .numbers import matches
from .table import Column, Table, listed

MOST_CATEGORIES = 50
"""Text that has more distinct values than this is free text."""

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
    numbers = column.numbers
    problems = [
        (matches(column.cells, "^=."), "is a formula with no value. Save the table from a spreadsheet"),
        (numbers.is_word, "is not a number. Mend it, name it with --missing, or --ignore the column"),
        (np.isinf(numbers.values), "is infinite. Mend it, or give --missing inf"),
    ]
    if column.mark is None:
        marked = matches(column.cells, r"^\s*[-+−]?[1-9]\d?\d?[.,]\d{3}\s*$")
        problems.append((marked, "may have decimals or thousands. Give its decimal mark with --decimal"))
    for is_wrong, problem in problems:
        if is_wrong.any():
            row, more = int(is_wrong.argmax()), int(is_wrong.sum()) - 1
            hint = " If that line is the header, give --header." * (row == 0 and not table.has_header)
            raise ValueError(
                f"{table.source}: {column.cells[row].as_py()[:40]!r} in column {column.name!r}, "
                f"{table.place(row)}, {problem}.{f' The column has {more:,} more.' * bool(more)}{hint}"
            )
    return numbers.values


def words(column: Column) -> np.ndarray:
    """The cells, each category in the first of its spellings, and None where one is missing."""
    cells = column.cells.to_pandas().str.strip()
    cells = cells.where(column.numbers.is_word | ~np.isnan(column.numbers.values))
    return (
        cells.groupby(cells.str.casefold())
        .transform("first")
        .reindex(cells.index)
        .to_numpy(object, na_value=None)
    )


def _values(table: Table, column: Column, may_be_text: bool) -> np.ndarray:
    is_text = may_be_text and column.numbers.is_word.any() and not column.is_numeric
    return words(column) if is_text else _checked(table, column)


def _is_category(column: Column) -> bool:
    if column.is_numeric or not column.numbers.is_word.any():
        return False
    cells = pd.Series(words(column)).dropna()
    return 1 < cells.nunique() <= min(MOST_CATEGORIES, len(cells) / 2)


def named_columns(table: Table, options: Sequence[str] | None) -> list[Column]:
    """The columns in options that may each list several, separated by commas."""
    lists = ([option] if table.find(option) else option.split(",") for option in options or ())
    return list(dict.fromkeys(table[name] for names in lists for name in names))


def _times(table: Table, column: Column, subject: Int[np.ndarray, " n"]) -> pd.Index:
    cells = _checked(table, column) if column.is_numeric else column.cells.to_pandas()
    found = times.parse(pd.Series(cells, name=column.name), subject)
    if found.hasnans:
        row = int(found.isna().argmax())
        raise ValueError(
            f"{table.source}: {column.cells[row].as_py()[:40]!r} in column {column.name!r}, "
            f"{table.place(row)}, is no time."
        )
    return found


def _sequences(table: Table, column: Column) -> tuple[Int[np.ndarray, " n"], list[str]]:
    """Each row's sequence, numbered as they first appear. An empty row stays with the one above."""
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
    text: bool = False,
    time: str | None = None,
    given: Sequence[str] | None = None,
) -> Features:
    """The named columns, or else all that are measurements. With `text`, categories count as those.

    The column `time` becomes the index. The covariates that are `given` are kept, whatever they look like.
    """
    left_out = {column.name: "ignored" for column in named_columns(table, ignore)}
    codes, sequences = np.zeros(len(table), int), None
    if sequence is not None:
        codes, sequences = _sequences(table, table[sequence])
        left_out[table[sequence].name] = "the sequence"
    left_out |= {table[time].name: "the time"} if time else {}
    dates = _times(table, table[time], codes) if time else None
    rows = clock.in_order(codes, None if dates is None else clock.seconds(dates))
    chosen = [
        column
        for column in named_columns(table, columns) or table.columns
        if column.name not in left_out and column not in named_columns(table, given)
    ]
    texts = [c.name for c in chosen if _is_category(c)]
    if not columns:
        left_out |= {
            c.name: why
            for c in chosen
            if not (text and c.name in texts) and (why := _reason_to_leave(table, c, rows))
        }
        if all(column.name in left_out for column in chosen):
            left_out = {name: why for name, why in left_out.items() if why != "constant"}
        chosen = [column for column in chosen if column.name not in left_out]
    if not chosen:
        reasons = listed([f"{name} ({why})" for name, why in left_out.items()], 8)
        raise ValueError(
            f"{table.source} has no column of numbers to model: {reasons}. --columns names some."
        )
    covariates = named_columns(table, given)
    values = pd.DataFrame(
        {c.name: _values(table, c, text or c in covariates)[rows] for c in chosen + covariates}
    )
    values = values if dates is None else values.set_axis(dates[rows])
    if values.isna().all(axis=None):
        raise ValueError(f"{table.source} has no numbers in {listed(list(values))}.")
    return Features(values, rows, np.bincount(codes), sequences, left_out, texts)
