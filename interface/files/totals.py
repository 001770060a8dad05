"""Rows that sum up the others, as spreadsheets have at their foot. The arithmetic tells, in any language."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from .column import Column
from .numbers import is_number

FOOT_ROWS = 10
"""Totals may come with means, and with notes below them."""

FEWEST_TERMS = 3

MOST_COLUMNS = 32
"""The first columns are evidence enough."""

COINCIDENCE = 1e-3
"""A row of data should be this unlikely to come as close to the sums."""

_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


@np.errstate(all="ignore")
def _chance(column: Column, row: int, body: slice, is_mean: bool) -> float | None:
    """Roughly how often a row of data comes as close to the sum or mean. None if rounding explains no gap."""
    value, terms = column.numbers.values[row], column.numbers.values[body]
    terms = terms[np.isfinite(terms)]
    if len(terms) < FEWEST_TERMS or not np.isfinite(value):
        return None
    unit = 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
    gap = abs(value - (terms.mean() if is_mean else terms.sum()))
    # The terms may have been rounded after they were added.
    slack = 0 if is_mean else min(unit * len(terms) ** 0.5, 1e-3 * np.abs(terms).sum())
    if not gap <= unit / 2 + slack + 1e-12 * abs(value):
        return None
    reach = max(gap, unit / 2)
    if abs(value) > 2 * np.abs(terms).max():
        return reach / abs(value) / len(terms)
    chance = max((np.abs(terms - value) <= reach).mean(), reach / terms.std())
    # Among a few small whole numbers such a match is no evidence, in however many columns.
    return chance if chance < 0.1 else 1


def _sums_up(columns: Sequence[Column], row: int, body: slice) -> bool:
    cells = [(column, column.cells[row].as_py()) for column in columns[:MOST_COLUMNS]]
    figures = [column for column, cell in cells if is_number(cell)]
    # A formula with no stored value is no label, and neither is a category that other rows have too.
    words = [(c, cell) for c, cell in cells if re.match(r"\s*[^=\s]", cell) and not is_number(cell)]
    labels = [
        cell.strip() for column, cell in words if not pc.any(pc.equal(column.cells[body], cell)).as_py()
    ]
    is_named = len(words) == len(labels) == 1 and _LABEL.fullmatch(labels[0])
    if is_named and all(c.numbers.values[row] > np.fmax.reduce(c.numbers.values[body]) for c in figures):
        return True
    # A mean looks like any other row, so it needs a label. Without a label, no figure may disagree.
    for is_mean in (False, True)[: 1 + bool(labels)]:
        chances = [p for column in figures if (p := _chance(column, row, body, is_mean)) is not None]
        if (1 + bool(labels)) * len(chances) >= len(figures) and (is_named or np.prod(chances) < COINCIDENCE):
            return True
    return False


def body_of(columns: Sequence[Column]) -> slice:
    """The rows without totals at the top, or without those at the foot and the notes and gaps around them."""
    n = len(columns[0].cells)

    def cells(row: int) -> list[str]:
        return [column.cells[row].as_py().strip() for column in columns]

    for stop in range(max(n - FOOT_ROWS, 1), n):
        below = (row for row in range(n - 1, stop, -1) if any(map(is_number, cells(row))))
        if all(_sums_up(columns, row, slice(stop)) for row in chain(below, [stop])):
            while stop > 1 and not any(cells(stop - 1)):
                stop -= 1
            return slice(0, stop)
    return slice(int(n > FEWEST_TERMS and _sums_up(columns, 0, slice(1, n))), n)
