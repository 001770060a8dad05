"""Rows that sum up the others, as spreadsheets have at their foot. The arithmetic tells, in any language."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from .numbers import is_number

if TYPE_CHECKING:
    from .table import Column

MOST_ROWS = 3
"""A total may come with a mean, and with a second total of other columns."""

FEWEST_TERMS = 3

COINCIDENCE = 1e-3
"""A row of data should be this unlikely to come as close to the sums."""

_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


def _chance(column: "Column", row: int, body: slice, may_be_mean: bool) -> float | None:
    """Roughly how often a row of data comes as close to the sum or mean. None if rounding explains no gap."""
    value, terms = column.numbers.values[row], column.numbers.values[body]
    terms = terms[np.isfinite(terms)]
    if len(terms) < FEWEST_TERMS or not np.isfinite(value):
        return None
    unit = 10.0 ** min(int(Decimal(column.numbers.plain[row].as_py()).as_tuple().exponent), 0)
    # The terms may have been rounded after they were added.
    rounding = unit / 2 + min(unit * len(terms) ** 0.5, 1e-3 * np.abs(terms).sum()) + 1e-12 * abs(value)
    if abs(value - terms.sum()) <= rounding and abs(value) > 2 * np.abs(terms).max():
        return 0
    gaps = [abs(value - terms.sum()), abs(value - terms.mean()) if may_be_mean else np.inf]
    if gaps[0] > rounding and gaps[1] > unit + 1e-12 * abs(value):
        return None
    reach = max(min(gaps), unit / 2)
    return max((np.abs(terms - value) <= reach).mean(), reach / max(terms.std(), reach))


def _sums_up(columns: Sequence["Column"], row: int, body: slice) -> bool:
    cells = [(column, column.cells[row].as_py()) for column in columns]
    figures = [column for column, cell in cells if is_number(cell)]
    # A formula with no stored value is no label, and neither is a category that other rows have too.
    words = [(c, cell) for c, cell in cells if re.match(r"\s*[^=\s]", cell) and not is_number(cell)]
    labels = [
        cell.strip() for column, cell in words if not pc.any(pc.equal(column.cells[body], cell)).as_py()
    ]
    if len(words) == len(labels) == 1 and _LABEL.fullmatch(labels[0]):
        return True
    chances = [p for column in figures if (p := _chance(column, row, body, bool(labels))) is not None]
    return 2 * len(chances) >= len(figures) and bool(np.prod(chances) < COINCIDENCE)


def body_of(columns: Sequence["Column"]) -> slice:
    """The rows without totals at the foot or the top, and without the empty rows that set those apart."""
    n = len(columns[0].cells)

    def is_empty(row: int) -> bool:
        return not any(column.cells[row].as_py().strip() for column in columns)

    for stop in range(max(n - MOST_ROWS, 1), n):
        if all(_sums_up(columns, row, slice(stop)) for row in range(stop, n)):
            while stop > 1 and is_empty(stop - 1):
                stop -= 1
            return slice(0, stop)
    return slice(int(n > FEWEST_TERMS and _sums_up(columns, 0, slice(1, n))), n)
