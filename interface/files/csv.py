"""Tables out: comma-separated UTF-8 with a header, in which no text can run as a formula."""

import csv
import warnings
from collections.abc import Container, Iterable
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import is_number
from .table import BATCH_CELLS, Column, Table

_FORMULA = r"^\s*(=.|[-+@].*\w.*[-+*/^&=|!(]|[-+@]+\s*[=(])"
"""A spreadsheet computes what starts with "=", and with a sign or "@" if an operator or a call follows."""

Output = list[tuple[str, pa.ChunkedArray]]
"""Headings and their cells."""


def text_column(values: Iterable[object]) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(str, values))], pa.string())


def passed_through(table: Table, modelled: Container[str]) -> Output:
    """The table's own columns. Numbers are rewritten only if they were modelled, or have decimal commas."""

    def cells(column: Column) -> pa.ChunkedArray:
        has_commas = column.mark == "," and pc.any(pc.match_substring(column.cells, ",")).as_py()
        is_rewritten = column.name in modelled or (has_commas and column.is_numeric)
        return column.numbers.plain if is_rewritten else column.cells

    return [(column.heading, cells(column)) for column in table.columns]


def _inert(cells: pa.ChunkedArray, escaped: list[str]) -> list[str]:
    texts = cells.to_pylist()
    for row in np.flatnonzero(np.asarray(pc.match_substring_regex(cells, "(?s)" + _FORMULA))):
        if not is_number(texts[row]):
            escaped.append(texts[row])
            texts[row] = "'" + texts[row]
    return texts


def write(columns: Output, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    escaped: list[str] = []
    writer.writerow(_inert(text_column(heading for heading, _ in columns), escaped))
    step = BATCH_CELLS // len(columns) + 1
    for start in range(0, len(columns[0][1]), step):
        writer.writerows(
            zip(*(_inert(cells[start : start + step], escaped) for _, cells in columns), strict=True)
        )
    if escaped:
        message = (
            f"Cells that a spreadsheet would compute get a leading apostrophe: {len(escaped):,}, such as "
        )
        warnings.warn(f"{message}{escaped[0][:40]!r}.", stacklevel=1)
