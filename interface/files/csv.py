"""Tables out: delimited UTF-8 with a header, in which no text can run as a formula."""

import csv
import re
import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .numbers import is_number, matches
from .table import BATCH_CELLS, Column, Table

_FORMULA = r"^\s*[-+=@]"
_HARMLESS = (
    r"(?i)^\s*([-+]+|[=@]|[-+](inf|infinity|∞|nan)|@[\pL\d_.]+"
    r"|[-+][$€£¥]?[.,]?\d[\pL\pZ\d.,'’%°$€£]*(e[-+−]\d+)?)\s*$"
)
"""What starts like a formula and computes nothing: bare signs, a handle, or a number and its unit."""

_REFERENCE = r"(?i)^\s*@[a-z]{1,3}\d+\s*$"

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


def batches(columns: Output) -> Iterator[list[pa.ChunkedArray]]:
    step = BATCH_CELLS // len(columns) + 1
    for start in range(0, len(columns[0][1]), step):
        yield [cells[start : start + step] for _, cells in columns]


def _inert(cells: pa.ChunkedArray, escaped: list[str]) -> list[str]:
    texts = cells.to_pylist()
    computes = matches(cells, _FORMULA) & ~matches(cells, _HARMLESS) | matches(cells, _REFERENCE)
    for row in np.flatnonzero(computes):
        escaped.append(texts[row])
        texts[row] = "'" + texts[row]
    return texts


def write(columns: Output, stream: TextIO, separator: str = ",") -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    escaped: list[str] = []
    writer.writerow(_inert(text_column(heading for heading, _ in columns), escaped))
    for batch in batches(columns):
        writer.writerows(zip(*(_inert(cells, escaped) for cells in batch), strict=True))
    if escaped:
        message = (
            f"Cells that a spreadsheet would compute get a leading apostrophe: {len(escaped):,}, such as "
        )
        warnings.warn(f"{message}{escaped[0][:40]!r}.", stacklevel=1)


def line_writer(stream: TextIO) -> Callable[[list[str]], None]:
    """For rows that go out one by one, each as soon as it is written."""
    writer = csv.writer(stream, lineterminator="\n")
    escaped: list[str] = []

    def write_line(cells: list[str]) -> None:
        if any(re.match(_FORMULA, cell) and not (is_number(cell) and cell.isascii()) for cell in cells):
            is_first, cells = not escaped, _inert(text_column(cells), escaped)
            del escaped[1:]
            if is_first and escaped:
                message = "Cells that a spreadsheet would compute get a leading apostrophe, such as "
                warnings.warn(f"{message}{escaped[0][:40]!r}.", stacklevel=1)
        writer.writerow(cells)
        stream.flush()

    return write_line
