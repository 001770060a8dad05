"""The formats of tables. Text and workbooks give numbered records; Parquet and npy give named columns."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import charset_normalizer
import numpy as np
import psutil
import pyarrow as pa

from .layout import Record

MAX_COLUMNS = 16_384
"""As many as a spreadsheet has."""

MEMORY_PER_BYTE = 10
"""Text is held as bytes, as characters, as cells and as numbers, and the fit needs room beside them."""

MEMORY_PER_CELL = 64
"""The same for one number of a binary file."""

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference. A table of numbers has too few letters to tell legacy encodings apart."""

SEPARATORS = ",\t;| "


def check_size(needed: int) -> None:
    total = psutil.virtual_memory().total
    if needed > total:
        raise MemoryError(
            f"This table needs about {needed / 2**30:,.0f} GiB, and the machine has {total / 2**30:,.0f}. "
            "Reduce its rows or columns, or fit a memory-mapped array from Python."
        )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"it has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?")


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file, which can be of any class, into one error."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it cannot be read as {kind} ({error}).") from error


def decode(raw: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return raw.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeDecodeError) as error:
            raise ValueError(f"--encoding {encoding} does not fit it ({error}).") from None
    matches = charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS, threshold=1)
    match = min(matches, key=lambda each: ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise ValueError("it is not text, xlsx, Parquet or npy. If it is text, name its --encoding.")
    if "utf" not in "".join(match.could_be_from_charset):
        warnings.warn(
            "The table is not UTF-8, and is read as cp1252; --encoding names another.", stacklevel=1
        )
    return str(match)


def text_records(lines: list[str], separator: str, strict: bool) -> Iterator[Record]:
    """The records of delimited text. A blank line is none."""
    reader = csv.reader(
        (line.strip(" \r\n") + "\n" for line in lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
    )
    start = 0
    try:
        for cells in reader:
            if len(cells) > 1 or lines[start].strip():
                yield Record(start + 1, cells)
            start = reader.line_num
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {start + 1} has a quotation mark out of place ({error}).") from None


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else str(value)


def sheet_records(raw: bytes, name: str | None) -> list[Record]:
    """The rows of the named sheet of a workbook, or of the first that holds a number."""
    import openpyxl

    with reading("an xlsx workbook"), warnings.catch_warnings(action="ignore", category=UserWarning):
        check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist()) * 3)
        sheets = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True).worksheets
        for sheet in sheets:
            # Some programs state a wrong extent.
            sheet.reset_dimensions()
        named = [sheet for sheet in sheets if name is None or sheet.title.casefold() == name.casefold()]
        numeric = [s for s in named if any(isinstance(v, int | float) for row in s.values for v in row)]
        rows = [list(map(_cell_text, row)) for sheet in (numeric or named)[:1] for row in sheet.values]
    if not named:
        raise ValueError(f"it has no sheet {name!r}. Its sheets: {', '.join(s.title for s in sheets)}.")
    if len(numeric) > 1:
        others = ", ".join(sheet.title for sheet in numeric[1:])
        warnings.warn(f"Sheet {numeric[0].title} is read; --sheet chooses another: {others}.", stacklevel=1)
    width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    check_size(len(rows) * width * MEMORY_PER_CELL)
    return [Record(line, (row + [""] * width)[:width]) for line, row in enumerate(rows, 1)]


def _column_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = pa.chunked_array([list(map(_cell_text, column.to_pylist()))], pa.string())
    return column.cast(pa.string()).fill_null("")


def parquet_columns(raw: bytes) -> tuple[list[str], list[pa.ChunkedArray]]:
    import pyarrow.parquet

    with reading("Parquet"):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
        check_size(file.metadata.num_rows * file.metadata.num_columns * MEMORY_PER_CELL)
        table = file.read()
        return table.column_names, [_column_text(column) for column in table.columns]


def npy_columns(raw: bytes) -> tuple[list[str] | None, list[pa.ChunkedArray]]:
    with reading("an npy array"):
        array = np.load(io.BytesIO(raw), allow_pickle=False)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"its array has the shape {array.shape}, and a table is (rows, columns).")
    names = array.dtype.names
    columns = [array[name].ravel() for name in names] if names else array.reshape(len(array), -1).T
    check_width(len(columns))
    check_size(len(array) * len(columns) * MEMORY_PER_CELL)
    with reading("an npy array"):
        native = (column.astype(column.dtype.newbyteorder("=")) for column in columns)
        return list(names) if names else None, [_column_text(pa.chunked_array([each])) for each in native]
