"""Tables out: delimited UTF-8 with a header, in which no text can run as a formula."""

import csv
import re
import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from .numbers import is_number, matches
from .table import BATCH_CELLS, Table

_FORMULA = r"^\s*[-+=@]"
_HARMLESS = (
    r"(?i)^\s*([-+]+|[=@]|[-+](inf|infinity|∞|nan)|@[\pL\d_.]+"
    r"|[-+][$€£¥]?[.,]?\d[\pL\pZ\d.,'’%°$€£]*(e[-+−]\d+)?)\s*$"
)
"""What starts like a formula and computes nothing: bare signs, a handle, or a number and its unit."""

_REFERENCE = r"(?i)^\s*@[a-z]{1,3}\d+\s*$"
_NOTICE = "Cells that a spreadsheet would compute get a leading apostrophe"

Output = list[tuple[str, pa.ChunkedArray]]
"""Headings and their cells."""


def text_column(values: Iterable[object]) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(str, values))], pa.string())


def passed_through(table: Table, modelled: Container[str]) -> Output:
    """The table's own columns, with any totals. Only the numbers that were modelled are rewritten."""
    columns = (table.whole or table).columns
    return [(c.heading, c.numbers.plain if c.name in modelled else c.cells) for c in columns]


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


def _writer(stream: TextIO, separator: str = ",") -> Any:
    """Lines end in a line feed. The writer adds a carriage return too, since only then does it quote one."""
    return csv.writer(SimpleNamespace(write=lambda line: stream.write(line[:-2] + "\n")), delimiter=separator)


def write(columns: Output, stream: TextIO, separator: str = ",") -> None:
    writer = _writer(stream, separator)
    escaped: list[str] = []
    writer.writerow(_inert(text_column(heading for heading, _ in columns), escaped))
    for batch in batches(columns):
        writer.writerows(zip(*(_inert(cells, escaped) for cells in batch), strict=True))
    if escaped:
        warnings.warn(f"{_NOTICE}: {len(escaped):,}, such as {escaped[0][:40]!r}.", stacklevel=1)


def line_writer(stream: TextIO) -> Callable[[list[str]], None]:
    """For rows that go out one by one, each as soon as it is written."""
    writer = _writer(stream)
    escaped: list[str] = []

    def write_line(cells: list[str]) -> None:
        if any(re.match(_FORMULA, cell) and not (is_number(cell) and cell.isascii()) for cell in cells):
            is_first, cells = not escaped, _inert(text_column(cells), escaped)
            del escaped[1:]
            if is_first and escaped:
                warnings.warn(f"{_NOTICE}, such as {escaped[0][:40]!r}.", stacklevel=1)
        writer.writerow(cells)
        stream.flush()

    return write_line
