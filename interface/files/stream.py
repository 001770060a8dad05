"""Delimited text that is read as it arrives. With no later lines to judge by, a model's columns do that."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa

from . import formats, numbers
from .table import HEAD_RECORDS, Column, Dialect, Table, listed, separator_named, unused_name

_TORN = re.compile(r"[-+\d.,eE]*\d[,;\t| ]+[-+\d.,;\t| eE]+")
"""Numbers with a separator left between them."""


def _split(line: str, separator: str) -> list[str]:
    with suppress(ValueError):
        return next((cells for _, cells in formats.text_records([line], separator, True)), [""])
    raise ValueError("It has a quotation mark out of place, or a cell that runs over several lines.")


def _check_text(line: str) -> None:
    if "\ufffd" in line or "\0" in line:
        raise ValueError("It is not UTF-8 text. If it is text, name its --encoding.")


class Stream:
    """Reads up to the header, or to the first row if there is none. `lines` then yields the rows.

    `choose` gives the names of the columns to model, or raises a `ValueError` if a table lacks them. There
    are `width` of those. `table` holds the first row, if that had to be read.
    """

    def __init__(
        self,
        source: str,
        lines: Iterable[str],
        dialect: Dialect,
        choose: Callable[[Table], list[str]],
        width: int,
    ) -> None:
        self.source, self._dialect, self._width = source, dialect, width
        self._missing, self._mark = dialect.missing_words(), dialect.decimal
        self._separators = separator_named(dialect.separator) if dialect.separator else formats.SEPARATORS
        self._lines: Iterator[tuple[int, str]] = enumerate(lines, 1)
        self.separator, self.table = self._open(choose)
        self.chosen, self._has_begun = choose(self.table), False
        if len(self.table.columns) == 1 and not dialect.separator:
            # Under a single column a comma is a decimal mark.
            self.separator = "\t"

    def _table(self, header: list[str] | None, row: list[str] | None) -> Table:
        headings = [cell.strip() for cell in header] if header else [""] * len(row or ())
        headings[0] = headings[0].removeprefix("# ")
        columns: dict[str, Column] = {}
        for place, heading in enumerate(headings):
            name = unused_name(heading or f"x{place}", columns)
            cells = pa.chunked_array([(row or [])[place : place + 1]], pa.string())
            mark = "," if row and "," in row[place] else "."
            columns[name] = Column(name, heading if header else name, cells, mark, self._missing)
        return Table(self.source, list(columns.values()), None, header is not None, self._dialect)

    def _splits(self, line: str) -> dict[str, list[str]]:
        found = {}
        for separator in self._separators:
            with suppress(ValueError):
                found[separator] = _split(line, separator)
        return found or {self._separators[0]: [line]}

    def _as_row(self, line: str) -> tuple[str, list[str], bool]:
        """The separator that frees a line's numbers, its cells, and whether they are a row and no title."""

        def merit(separator: str) -> tuple[int, ...]:
            cells = [cell.strip() for cell in splits[separator]]
            count = sum(map(numbers.is_number, cells))
            words = [c for c in cells if not numbers.is_number(c) and c.lower() not in self._missing]
            is_row = count > len(words) or (count >= self._width and separator != " ")
            is_whole = not any(map(_TORN.fullmatch, words))
            return is_row and is_whole, is_whole, self._width in (count, len(cells)), separator != " ", count

        splits = self._splits(line)
        best = max(splits, key=merit)
        return best, splits[best], bool(merit(best)[0])

    def _open(self, choose: Callable[[Table], list[str]]) -> tuple[str, Table]:
        given = self._dialect.header
        above: list[str] = []
        for number, line in self._lines:
            if not line.strip() or number < (given or 0):
                continue
            try:
                _check_text(line)
            except ValueError as error:
                raise ValueError(f"{self.source}, line {number}: {error}") from None
            for separator, cells in self._splits(line).items() if given in (None, number) else ():
                with suppress(ValueError):
                    choose(table := self._table(cells, None))
                    return separator, table
            separator, cells, is_row = self._as_row(line)
            if given == 0 or (above if given else is_row):
                self._lines = chain([(number, line)], self._lines)
                return separator, self._table(self._header_among(above, separator, len(cells)), cells)
            above.append(line)
            if len(above) > HEAD_RECORDS // 2:
                break
        if above:
            separator, cells = max(self._splits(above[0]).items(), key=lambda pair: len(pair[1]))
            choose(self._table(cells, None))
        raise ValueError(f"{self.source}: it has no rows.")

    def _header_among(self, above: list[str], separator: str, width: int) -> list[str] | None:
        headers = [cells for line in above if len(cells := self._splits(line).get(separator, [])) == width]
        if above and not headers:
            message = f"What lies above the first row is skipped: {above[-1].strip()[:40]!r}."
            warnings.warn(message, stacklevel=1)
        return max(headers, key=lambda cells: sum(map(bool, cells)), default=None)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The rows' lines with their numbers. A blank one is a row only in a single column."""
        return (each for each in self._lines if each[1].strip(" \n") or len(self.table.columns) == 1)

    def cells(self, number: int, line: str) -> list[str]:
        """A cell for each column."""
        _check_text(line)
        cells, width = _split(line, self.separator), len(self.table.columns)
        if "".join(cells[width:]).strip() or (self.separator == " " and len(cells) != width):
            raise ValueError(f"It has {len(cells)} fields, but the table has {width} columns.")
        if len(cells) < width:
            warnings.warn(f"Line {number} is short, so its last cells count as missing.", stacklevel=1)
        return (cells + [""] * width)[:width]

    def is_data(self, number: int, cells: list[str]) -> bool:
        """False, with a warning, for the row of units that a spreadsheet may have."""
        is_first, self._has_begun = not self._has_begun, True
        if are_units := is_first and len(cells) > 1 and {cell.strip() for cell in cells} - {""} == {"-"}:
            warnings.warn(f"Line {number} is taken for units, and gets no result.", stacklevel=1)
        return not are_units

    def _mark_for(self, cells: Sequence[str]) -> str:
        """The first number that shows a decimal mark settles it for all that follow."""
        if self._mark:
            return self._mark
        marked = [cell for cell in cells if numbers.is_number(cell) and re.search("[.,]", cell)]
        if not marked:
            return "."
        column = pa.chunked_array([marked])
        point, comma = (numbers.parse(column, mark, self._missing).count for mark in ".,")
        if point == comma and (self.separator == ";" or "," in "".join(marked)):
            raise ValueError(
                f"{listed(marked, 3)} may have decimals or thousands. Give the decimal mark with --decimal."
            )
        self._mark = "," if comma > point else "."
        return self._mark

    def numbers(self, cells: Sequence[str], names: Sequence[str]) -> tuple[list[float], list[str]]:
        """The values of these cells, and their text with decimal points."""
        mark = self._mark_for(cells)
        found = numbers.parse(pa.chunked_array([cells], pa.string()), mark, self._missing)
        for place in np.flatnonzero(found.is_word | np.isinf(found.values)).tolist():
            if not found.is_word[place]:
                problem = "is infinite. Mend it, or give --missing inf"
            elif numbers.is_number(cells[place]):
                problem = (
                    f"is not a number under the decimal mark {mark!r}. Give the right one with --decimal"
                )
            else:
                problem = "is not a number. Mend it, or name it with --missing"
            raise ValueError(f"{cells[place][:40]!r} in column {names[place]!r} {problem}.")
        return found.values.tolist(), found.plain.to_pylist()
