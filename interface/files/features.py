"""Which columns of a table are measurements, and its rows in the order that a model needs."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Float, Int

from .table import Column, Table, listed

FEWEST_STEPS = 5
"""Fewer values may run in order by chance."""

EPOCHS = (1e9, 1e12, 1e15, 1e18)
"""The year 2001 as Unix time, in seconds and in their thousandths, millionths and billionths."""

_QUANTITY = r"^\s*(-?[$€£¥]\s*[-\d.,]+|[-\d.,]+\s*[%$€£]|[-\d.,]+\s[\pL°/]{1,5})\s*$"
_RESULT = re.compile(r"(cluster|state)(_\d+)?|p_(cluster|state)(_\d+)+")
_LABEL = re.compile(r"labels?|class|truth|group|category")
_DATE = re.compile(r"date|datetime|time ?stamp|(.* )(date|timestamp)|.* at")
_IDENTIFIER = re.compile(r"(.* )?(id|index|idx)|unnamed \d+|index level \d+|")
_TIME = re.compile(
    r"\b(t|ts|time|year|month|week|day|epoch|frame|step|tick|sample|elapsed|seconds?|sec|ms)\b"
)


@dataclass(frozen=True, eq=False)
class Features:
    """The numbers to model, grouped by sequence. `rows` says where each came from in the table."""

    values: pd.DataFrame
    rows: Int[np.ndarray, " n"]
    lengths: Int[np.ndarray, " S"]
    sequences: list[str] | None
    left_out: dict[str, str]

    def without_empty_rows(self) -> Self:
        """For a mixture, which has no neighbours to tell it anything about a row with no value."""
        filled = self.values.notna().any(axis=1).to_numpy()
        return replace(self, values=self.values[filled], rows=self.rows[filled], lengths=filled.sum()[None])


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _bookkeeping(column: Column, values: Float[np.ndarray, " n"], has_header: bool) -> str | None:
    """Why these numbers count rows, name them or tell the time, if they do."""
    name, values = _words(column.heading), values[np.isfinite(values)]
    if _DATE.fullmatch(name):
        return "a time stamp"
    is_whole, steps = (values == values.round()).all(), np.diff(values)
    moves = steps[steps != 0]
    if is_whole and _LABEL.fullmatch(name):
        return "labels"
    if is_whole and has_header and _IDENTIFIER.fullmatch(name) and (name or steps.all()):
        return "an identifier"
    if len(steps) < FEWEST_STEPS or not len(moves):
        return None
    # Shares, because a clock has gaps and a counter restarts with each sequence.
    one_way, usual = max((moves > 0).mean(), (moves < 0).mean()), np.median(moves)
    is_epoch = any(first <= values.min() and values.max() < 2.2 * first for first in EPOCHS)
    if (_TIME.fullmatch(name) and one_way >= 0.75) or ((_TIME.search(name) or is_epoch) and one_way >= 0.9):
        return "a time stamp"
    is_even = (np.abs(steps - usual) <= 0.05 * abs(usual)).mean() >= 0.8 and len(np.unique(values)) > 2
    is_shuffled = is_whole and np.ptp(values) == len(steps) and len(np.unique(values)) == len(values)
    if is_even or is_shuffled or (is_whole and (moves == 1).all() and values[0] in (0, 1)):
        return "a counter" if is_whole else "evenly spaced"
    return None


def _reason_to_leave(table: Table, column: Column, rows: Int[np.ndarray, " n"]) -> str | None:
    if not column.is_numeric:
        if np.mean(pc.match_substring_regex(column.cells, _QUANTITY)) > 0.5:
            warnings.warn(
                f"Column {column.name!r} is left out: its numbers have units attached.", stacklevel=1
            )
        return "text" if column.numbers.is_word.any() else "empty"
    values = column.numbers.values[rows]
    if _RESULT.fullmatch(column.name.lower()):
        return "an earlier result"
    if (
        np.nanmin(values) == np.nanmax(values)
        and np.isfinite(values).any()
        and not column.numbers.is_word.any()
    ):
        return "constant"
    return _bookkeeping(column, values, table.has_header)


def _warn_if_rising(column: Column, rows: Int[np.ndarray, " n"]) -> None:
    values = column.numbers.values[rows]
    values = values[~np.isnan(values)]
    if len(values) > 2 * FEWEST_STEPS and (np.diff(values) >= 0).all():
        message = f"Column {column.name!r} only rises, like a clock, but is modelled. See --ignore."
        warnings.warn(message, stacklevel=1)


def _checked(table: Table, column: Column) -> Float[np.ndarray, " n"]:
    """The column's numbers, unless one of its cells is not what a model can take."""
    numbers = column.numbers
    problems = [
        (numbers.is_word, "is not a number. Mend it, name it with --missing, or --ignore the column"),
        (np.isinf(numbers.values), "is infinite. Mend it, or give --missing inf"),
    ]
    if column.mark is None:
        marked = np.array([bool(re.search("[.,]", cell)) for cell in column.cells.to_pylist()])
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


def _named(table: Table, options: Sequence[str] | None) -> list[Column]:
    """The columns in options that may each list several, separated by commas."""
    lists = ([option] if table.find(option) else option.split(",") for option in options or ())
    return list(dict.fromkeys(table[name] for names in lists for name in names))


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
) -> Features:
    """The named columns, or else all that are measurements."""
    left_out = {column.name: "ignored" for column in _named(table, ignore)}
    codes, sequences = np.zeros(len(table), int), None
    if sequence is not None:
        codes, sequences = _sequences(table, table[sequence])
        left_out[table[sequence].name] = "the sequence"
    rows = np.argsort(codes, kind="stable")
    chosen = [column for column in _named(table, columns) or table.columns if column.name not in left_out]
    if not columns:
        left_out |= {c.name: why for c in chosen if (why := _reason_to_leave(table, c, rows))}
        if all(column.name in left_out for column in chosen):
            left_out = {name: why for name, why in left_out.items() if why != "constant"}
        chosen = [column for column in chosen if column.name not in left_out]
    if not chosen:
        reasons = listed([f"{name} ({why})" for name, why in left_out.items()], 8)
        raise ValueError(
            f"{table.source} has no column of numbers to model: {reasons}. --columns names some."
        )
    values = pd.DataFrame({column.name: _checked(table, column)[rows] for column in chosen})
    if values.isna().all(axis=None):
        raise ValueError(f"{table.source} has no numbers in {listed(list(values))}.")
    for column in () if columns else chosen:
        _warn_if_rising(column, rows)
    return Features(values, rows, np.bincount(codes), sequences, left_out)
