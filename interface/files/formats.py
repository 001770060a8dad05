"""The formats of tables. Text and workbooks give numbered records; Parquet and npy give named columns."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Int

from ...inference.machine import memory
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


class Parts(NamedTuple):
    """A table as text. `stored` marks the cells that the file holds as numbers, by column and row."""

    headings: list[str] | None
    columns: list[pa.ChunkedArray]
    lines: Int[np.ndarray, " n"] | None = None
    stored: Bool[np.ndarray, "#d #n"] = np.zeros((1, 1), bool)
    typed: Mapping[str, pd.Series] = {}


def check_size(needed: int) -> None:
    total = memory()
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


def _sheets(raw: bytes, with_formulas: bool) -> list[Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=not with_formulas).worksheets
    for sheet in sheets:
        # Some programs state a wrong extent.
        sheet.reset_dimensions()
    return sheets


def _sheet_values(raw: bytes, sheet: Any) -> tuple[list[list[Any]], list[str]]:
    """The rows, with a formula's text where it has no value, and the formulas that were never computed."""
    written = next(each for each in _sheets(raw, with_formulas=True) if each.title == sheet.title)
    rows, formulas, empty, has_results = [], [], [], False
    for cells, sources in zip(sheet.rows, written.rows, strict=True):
        rows.append([cell.value for cell in cells])
        for index, (cell, source) in enumerate(zip(cells, sources, strict=True)):
            if source.data_type != "f":
                continue
            formulas.append(source.coordinate)
            # A result of "" has no value either, but has the type of text.
            if cell.value is None and cell.data_type == "n":
                empty.append(source.coordinate)
                rows[-1][index] = getattr(source.value, "text", source.value)
            else:
                has_results |= cell.value != 0
    # Some libraries store 0 for every formula.
    return rows, empty if has_results else formulas


def sheet_records(raw: bytes, name: str | None) -> tuple[list[Record], Bool[np.ndarray, "n d"]]:
    """The rows of the named sheet, or of the first that holds a number, and which cells are numbers."""
    with reading("an xlsx workbook"), warnings.catch_warnings(action="ignore", category=UserWarning):
        check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist()) * 3)
        sheets = _sheets(raw, with_formulas=False)
        named = [sheet for sheet in sheets if name is None or sheet.title.casefold() == name.casefold()]
        numeric = [s for s in named if any(isinstance(v, int | float) for row in s.values for v in row)]
        rows, uncomputed = _sheet_values(raw, (numeric or named)[0]) if named else ([], [])
    if not named:
        raise ValueError(f"it has no sheet {name!r}. Its sheets: {', '.join(s.title for s in sheets)}.")
    if len(numeric) > 1:
        others = ", ".join(sheet.title for sheet in numeric[1:])
        warnings.warn(f"Sheet {numeric[0].title} is read; --sheet chooses another: {others}.", stacklevel=1)
    if uncomputed:
        warnings.warn(
            f"Formulas have no stored value, or all have 0: {len(uncomputed):,}, from cell {uncomputed[0]}. "
            "To compute them, open the workbook in a spreadsheet and save it.",
            stacklevel=1,
        )
    width = max((i + 1 for row in rows for i, value in enumerate(row) if value not in (None, "")), default=0)
    check_size(len(rows) * width * MEMORY_PER_CELL)
    rows = [(row + [None] * width)[:width] for row in rows]
    stored = np.array([[isinstance(value, int | float) for value in row] for row in rows], bool)
    return [Record(line, list(map(_cell_text, row))) for line, row in enumerate(rows, 1)], stored


def _column_text(column: pa.ChunkedArray | pd.Series) -> pa.ChunkedArray:
    if isinstance(column, pd.Series):
        column = pa.chunked_array([column.astype(str).where(column.notna(), "").tolist()], pa.string())
    elif not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = pa.chunked_array([list(map(_cell_text, column.to_pylist()))], pa.string())
    return column.cast(pa.string()).fill_null("")


def _typed(headings: list[str] | None, columns: list[pa.ChunkedArray]) -> Parts:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    stored = np.array([[any(is_kind(column.type) for is_kind in kinds)] for column in columns], bool)
    rich = (pa.TimestampType, pa.DurationType, pa.DictionaryType, pa.ExtensionType)
    values = [column.to_pandas() if isinstance(column.type, rich) else column for column in columns]
    typed = {name: v for name, v in zip(headings or (), values, strict=False) if isinstance(v, pd.Series)}
    return Parts(headings, list(map(_column_text, values)), stored=stored, typed=typed)


def parquet_columns(raw: bytes) -> Parts:
    import pyarrow.parquet

    # This registers the type of pandas' periods, which would otherwise be read as counts.
    pa.array(pd.PeriodIndex([], freq="D").array)

    with reading("Parquet"):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
        check_size(file.metadata.num_rows * file.metadata.num_columns * MEMORY_PER_CELL)
        table = file.read()
        return _typed(table.column_names, table.columns)


def npy_columns(raw: bytes) -> Parts:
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
        return _typed(list(names) if names else None, [pa.chunked_array([each]) for each in native])
