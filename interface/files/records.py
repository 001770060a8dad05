"""Tables out as JSON: an object for each row."""

import json
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import pyarrow as pa

from ..cells.spelling import MISSING
from . import numbers
from .csv import Output, batches
from .table import unused_name

_PLAIN = r"(?i)^\s*[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?\s*$"
"""Without leading zeros or groups of digits, which belong to codes and would be lost."""


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    parsed = numbers.parse(cells, ".", MISSING)
    filled = ~np.isnan(parsed.values)
    is_plain = numbers.matches(cells, _PLAIN) & np.isfinite(parsed.values)
    return bool(filled.any() and not parsed.is_word.any() and is_plain[filled].all())


def _value(cell: str, is_numeric: bool) -> str | float | None:
    if not is_numeric:
        return cell or None
    if (cell := cell.strip()).lower() in MISSING:
        return None
    return int(cell) if cell.lstrip("+-").isdecimal() else float(cell)


def _objects(columns: Output) -> Iterator[str]:
    keys: dict[str, bool] = {}
    for position, (heading, cells) in enumerate(columns):
        taken = [*keys, *(later for later, _ in columns[position + 1 :] if later != heading)]
        keys[unused_name(heading or f"x{position}", taken)] = _is_numeric(cells)
    for batch in batches(columns):
        for row in zip(*(cells.to_pylist() for cells in batch), strict=True):
            yield json.dumps(
                dict(zip(keys, map(_value, row, keys.values()), strict=True)), ensure_ascii=False
            )


def write_lines(columns: Output, stream: TextIO) -> None:
    stream.writelines(f"{row}\n" for row in _objects(columns))


def write_array(columns: Output, stream: TextIO) -> None:
    stream.write("[")
    stream.writelines("," * bool(index) + f"\n{row}" for index, row in enumerate(_objects(columns)))
    stream.write("\n]\n")
