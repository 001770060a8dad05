"""A user's table as columns of text, which can be read as numbers and written back as they came."""

import io
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from ..cells.spelling import ANSWERS, MISSING
from . import formats, numbers, totals
from .column import Column
from .formats import Parts
from .layout import Head, Record

HEAD_RECORDS = 200
"""The layout is judged on these, of which up to half may lie above the header."""

BATCH_CELLS = 2**18
"""Cells move between Python and Arrow in batches, since a Python string is several times the size."""


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. What is left as None is worked out."""

    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    missing: Sequence[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    not_missing: Sequence[str] | None = None
    time_format: str | None = None

    def missing_words(self, in_text: bool = False) -> frozenset[str]:
        more, fewer = ({w.strip().lower() for w in each or ()} for each in (self.missing, self.not_missing))
        return ((MISSING - ANSWERS if in_text else MISSING) | more) - fewer


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


@dataclass(frozen=True, eq=False)
class Table:
    """`lines` are those of the rows in the file, where it has lines.

    If rows of totals were set aside, `whole` is the table with them, and the rows here start at its `offset`.
    """

    source: str
    columns: list[Column]
    lines: Int[np.ndarray, " n"] | None
    has_header: bool
    dialect: Dialect
    whole: "Table | None" = None
    offset: int = 0

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    def find(self, name: str) -> Column | None:
        """The column of this name, or else the only one that differs in letter case or spacing."""
        found = [column for column in self.columns if column.name == name]
        found = found or [column for column in self.columns if _folded(column.name) == _folded(name)]
        return found[0] if len(found) == 1 else None

    def __getitem__(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            raise ValueError(f"{self.source} has no column {name!r}. It has: {listed(self.names)}.")
        return column

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def place(self, row: int) -> str:
        return f"row {self.offset + row + 1}" + ("" if self.lines is None else f" (line {self.lines[row]})")

    def refusal(self, column: Column, row: int, problem: str) -> ValueError:
        cell = column.cells[row].as_py()[:40]
        return ValueError(f"{self.source}: {cell!r} in column {column.name!r}, {self.place(row)}, {problem}")


def listed(names: Sequence[str], most: int = 16) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name itself, or name_2, name_3, … if that is taken."""
    taken = set(taken)
    return next(new for new in chain([name], (f"{name}_{n}" for n in range(2, 2**31))) if new not in taken)


def _data_rows(records: Iterator[Record], width: int, separator: str | None) -> Iterator[Record]:
    """Rows of the table's width. Bare separators below the last row are a spreadsheet's leftovers."""
    held: list[Record] = []
    short: list[str] = []
    for record in records:
        line, cells = record
        if len(cells) != width:
            if "".join(cells[width:]).strip() or separator == " ":
                raise ValueError(f"line {line} has {len(cells)} fields, but the table has {width} columns.")
            short += [str(line)] * (len(cells) < width)
            record = Record(line, (cells + [""] * width)[:width])
        held.append(record)
        if not record.is_empty or (separator and width == 1):
            yield from held
            held = []
    if held and separator:
        warnings.warn(f"The empty rows at the end, from line {held[0].line}, are skipped.", stacklevel=1)
    if short:
        warnings.warn(
            f"The last cells count as missing where lines are short: {listed(short, 5)}.", stacklevel=1
        )


def _with_blank_lines(parts: Parts, lines: Int[np.ndarray, " n"], above: list[int]) -> Parts:
    """In a single column, a blank line is how an empty cell is saved. `above` is the line before the rows."""
    known = np.array([*above, *lines])
    # A file may have a blank line after every line.
    step = 2 if len(known) > 2 and not (np.diff(known) % 2).any() else 1
    every = np.arange(known[0], known[-1] + 1, step)[len(above) :]
    is_blank = ~np.isin(every, lines)
    if not is_blank.any():
        return parts
    blanks = listed(list(map(str, every[is_blank])), 5)
    warnings.warn(f"Blank lines in a single column count as missing values: {blanks}.", stacklevel=1)
    cells = parts.columns[0].take(pa.array(np.searchsorted(lines, every), mask=is_blank)).fill_null("")
    return Parts(parts.headings, [cells], every)


def _gather(records: Iterator[Record], separator: str | None, dialect: Dialect) -> Parts:
    head = Head(
        list(islice(records, HEAD_RECORDS + (dialect.header or 0))), separator, dialect.missing_words()
    )
    if not head.width:
        raise ValueError("it is empty.")
    formats.check_width(head.width)
    headings, start = head.layout(dialect.header)
    width = len(headings) if headings else head.width
    rows = _data_rows(chain(head.records[start:], records), width, separator)
    lines, batches = [], []
    while batch := list(islice(rows, BATCH_CELLS // width + 1)):
        lines += [record.line for record in batch]
        batches.append([pa.array(column) for column in zip(*(record.cells for record in batch), strict=True)])
    if not lines:
        raise ValueError("it has no rows.")
    parts = Parts(headings, [pa.chunked_array(each) for each in zip(*batches, strict=True)], np.array(lines))
    if separator and width == 1 and head.numeric:
        return _with_blank_lines(parts, np.array(lines), [head.records[start - 1].line] if headings else [])
    return parts


def _comma_or_not(lines: list[str], decimal: str | None) -> str:
    """The separator, where commas would do as one but every line may as well be a single number."""
    filled = [line.strip() for line in lines[: numbers.SAMPLE] if line.strip()]
    if decimal == "." or not all(map(numbers.is_number, filled)) or "," not in "".join(filled):
        return ","
    # No second column would hold 05, or be absent from a line.
    if decimal or any(re.search(r",0\d|^[^,]*$", line) for line in filled):
        return ";"
    warnings.warn(
        f"Lines such as {filled[0]} are split at the comma. If each is one number, give --decimal ',' "
        "(or, for groups of thousands, --decimal '.' --separator ';').",
        stacklevel=1,
    )
    return ","


def separator_named(name: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(name.lower(), name)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return separator


def _separator(lines: list[str], dialect: Dialect) -> str:
    def plausibility(separator: str) -> tuple[int, ...]:
        records = list(formats.text_records(lines[: HEAD_RECORDS + (dialect.header or 0)], separator, False))
        return Head(records, separator, dialect.missing_words()).plausibility()

    if dialect.separator is None:
        best = max(formats.SEPARATORS, key=plausibility)
        return _comma_or_not(lines, dialect.decimal) if best == "," and not dialect.header else best
    return separator_named(dialect.separator)


def _parts(raw: bytes, dialect: Dialect) -> tuple[Parts, str | None]:
    """The format is told from the first bytes, so that standard input and misnamed files work."""
    if raw.startswith(b"\x93NUMPY"):
        return formats.npy_columns(raw), None
    if raw.startswith(b"PAR1\x15"):
        return formats.parquet_columns(raw), None
    if raw.startswith(b"PK\x03\x04"):
        records, stored = formats.sheet_records(raw, dialect.sheet)
        parts = _gather(iter(records), None, dialect)
        return parts._replace(stored=stored[np.asarray(parts.lines) - 1, : len(parts.columns)].T), None
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError("it is an old .xls workbook or is compressed. Save it as xlsx or plain CSV.")
    lines = io.StringIO(formats.decode(raw, dialect.encoding), newline="").readlines()
    separator = _separator(lines, dialect)
    return _gather(formats.text_records(lines, separator, True), separator, dialect), separator


def _without_totals(table: Table) -> Table:
    """Only sheets and text have totals, and only they have lines."""
    if table.lines is None:
        return table
    body = totals.body_of(table.columns)
    skipped = np.delete(table.lines, body)
    if not len(skipped):
        return table
    which = f"Line {skipped[0]} is" if len(skipped) == 1 else f"Lines {skipped[0]} to {skipped[-1]} are"
    warnings.warn(f"{which} taken for totals, and not labelled.", stacklevel=1)
    columns = [replace(column, cells=column.cells[body]) for column in table.columns]
    return replace(table, columns=columns, lines=table.lines[body], whole=table, offset=body.start)


def read_table(path: Path, dialect: Dialect) -> Table:
    """Read a file, or standard input if the path is "-"."""
    is_piped = str(path) == "-"
    source = "standard input" if is_piped else str(path)
    if not is_piped:
        formats.check_size(path.stat().st_size * formats.MEMORY_PER_BYTE)
    raw = sys.stdin.buffer.read() if is_piped else path.read_bytes()
    formats.check_size(len(raw) * formats.MEMORY_PER_BYTE)
    try:
        (headings, cells, lines, stored, typed), separator = _parts(raw, dialect)
        if not cells or not len(cells[0]):
            raise ValueError("it has no rows.")
        formats.check_width(len(cells))
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
    given = headings or [""] * len(cells)
    # A column with neither a name nor a value is a separator at the end of each line.
    kept = [i for i, column in enumerate(cells) if given[i] or column.unique().to_pylist() != [""]] or [0]
    stored = np.broadcast_to(stored, (len(cells), len(cells[0])))
    marks = numbers.decimal_marks(
        [cells[i] for i in kept], [stored[i] for i in kept], separator, dialect.missing_words()
    )
    columns: dict[str, Column] = {}
    for position, (index, mark) in enumerate(zip(kept, marks, strict=True)):
        name = given[index] or f"x{position}"
        name = unused_name(name, [*columns, *given]) if name in columns else name
        text, mark = numbers.in_one_notation(cells[index], stored[index], dialect.decimal or mark)
        heading = given[index] if headings else name
        columns[name] = Column(name, heading, text, mark, dialect.missing_words(), typed.get(heading))
    return _without_totals(Table(source, list(columns.values()), lines, headings is not None, dialect))
