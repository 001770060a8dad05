"""Where the numbers of a table start, and which of the lines above them is the header."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from .numbers import is_number

_UNIT = re.compile(
    r"[(\[].*[)\]]|([kcmµn]?([mgsVAWN]|Hz|Pa)|mins?|minutes|sec|seconds|h|days|years|°[CF]|deg)(/\w+)?"
    r"|[^\w\s]+(/\w+)?|USD|EUR|GBP|JPY|CHF"
)
_FIGURES = re.compile(r"[-+\d.eE]+([,;\t] *[-+\d.eE]*)+")


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()


@dataclass(frozen=True)
class Head:
    """The first records of a file, split at one separator or taken from a sheet."""

    records: list[Record]
    separator: str | None
    missing: frozenset[str]

    @cached_property
    def _body(self) -> list[list[str]]:
        """The later half, which lies below any title."""
        filled = [record.cells for record in self.records if not record.is_empty]
        return filled[len(filled) // 2 :]

    @cached_property
    def width(self) -> int:
        return max(Counter(map(len, self._body)).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]

    @cached_property
    def numeric(self) -> list[int]:
        columns = enumerate(zip(*(cells for cells in self._body if len(cells) == self.width), strict=True))
        counts = {index: self._count(list(column)) for index, column in columns}
        return [index for index, (numbers, words) in counts.items() if numbers >= max(words, 1)]

    def _count(self, cells: list[str]) -> tuple[int, int]:
        """How many cells are numbers, and how many are words."""
        numbers = [is_number(cell) for cell in cells if cell.strip().lower() not in self.missing]
        return sum(numbers), len(numbers) - sum(numbers)

    def _measured(self, cells: list[str]) -> list[str]:
        return [cells[index].strip() if index < len(cells) else "" for index in self.numeric]

    def _quoted(self, cells: list[str]) -> str:
        return ", ".join(filter(None, self._measured(cells)))[:40]

    @cached_property
    def _first(self) -> int:
        """The first record that is surely data: numbers in most numeric columns, or in as many as any has."""
        numbers = [
            self._count(self._measured(cells))[0] * (len(cells) == self.width) for _, cells in self.records
        ]
        enough = min(len(self.numeric) // 2 + 1, max(numbers))
        return next(index for index, count in enumerate(numbers) if count >= enough)

    def plausibility(self) -> tuple[int, ...]:
        """The right separator leaves no other behind, suits the header, and frees the most digits."""
        if not self.numeric:
            return (0,)
        rows = [cells for cells in self._body if len(cells) == self.width]
        unsplit = sum(any(re.search("[,;\t]", c) and not is_number(c) for c in cells) for cells in rows)
        has_header = any(len(cells) == self.width for _, cells in self.records[: self._first][-3:])
        digits = sum(
            len(re.sub(r"\D", "", c)) for cells in rows for c in self._measured(cells) if is_number(c)
        )
        # Such as 3.6,79, which the next row's 3.333,74 would otherwise turn into a header.
        is_torn = any(
            _FIGURES.fullmatch(c) and not is_number(c)
            for _, cells in self.records
            for c in self._measured(cells)
        )
        return 1, 2 * unsplit < len(rows), not is_torn, has_header, digits, self.width > 1

    def _names(self, index: int) -> list[str]:
        """A record as a header, without NumPy's leading "#", and with a place for R's unnamed row names."""
        names = [cell.strip() for cell in self.records[index].cells]
        if names[0] == "#" and len(names) > self.width:
            return names[1:]
        if len(names) == self.width - 1 and not any(cells[-1].strip() for cells in self._body):
            return [*names, ""]
        firsts = [cells[0] for cells in self._body]
        are_row_names = len(set(firsts)) == len(firsts) and all(
            c.isdigit() or not is_number(c) for c in firsts
        )
        if len(names) == self.width - 1 and self.separator != "," and are_row_names:
            return ["", *names]
        return [names[0].removeprefix("# "), *names[1:]]

    def _header_quality(self, index: int) -> int:
        """2 if a record gives each numeric column a name of its own, 1 if it may be a header, else 0."""
        names = self._names(index)
        measured = self._measured(names)
        numbers, words = self._count(measured)
        spans = len(names) == self.width or (self.separator != " " and len(names) > self.width)
        filled = sum(map(bool, names)) + (not names[0])
        # A title padded with separators fills one cell, however many columns hold something.
        used = len({index for cells in self._body for index, cell in enumerate(cells) if cell.strip()})
        if not spans or words <= numbers or 2 * filled <= min(used, len(self.numeric) + 1):
            return 0
        are_units = all(map(_UNIT.fullmatch, measured))
        is_whole = len(set(measured)) == len(measured) and all(measured[not names[0] :])
        return 1 + (is_whole and not numbers and not are_units)

    def _is_numbering(self, cells: list[str]) -> bool:
        """Whether the cells count up evenly, as years, wavelengths and the default names of pandas do."""
        measured = self._measured(cells)[not cells[0] and 0 in self.numeric :]
        if not all(cell.isdecimal() for cell in measured):
            return False
        steps = {int(b) - int(a) for a, b in pairwise(measured)}
        return measured == ["0"] or steps == {1} or (len(measured) > 2 and len(steps) == 1 and min(steps) > 0)

    def _find_header(self) -> int | None:
        quality = [self._header_quality(index) for index in range(self._first)]
        line, cells = self.records[self._first]
        if not any(quality):
            if self._is_numbering(cells) and not any(map(self._is_numbering, self._body)):
                warnings.warn(
                    f"Line {line} is read as the header. If it is data, give --header 0.", stacklevel=1
                )
                return self._first
            above = self.records[self._first - 1]
            if self._first and self.separator not in (" ", None) and 1 < len(above.cells) < self.width:
                raise ValueError(
                    f"line {above.line} has {len(above.cells)} fields, but the rows below have {self.width}. "
                    "If it is a title, give --header 0. Numbers with a decimal comma need another separator."
                )
            return None
        last = max(index for index, each in enumerate(quality) if each)
        lines = [record.line for record in self.records]
        block = [i for i in range(max(last - 2, 0), last + 1) if lines[last] - lines[i] == last - i]
        # Units leave the columns of text blank, and a header names them.
        rank = {
            i: (quality[i], sum(name.strip("-–") != "" for name in self._names(i)[: self.width]))
            for i in block
        }
        best = max(block, key=lambda index: (rank[index], index))
        if rank.get(best - 1) == rank[best]:
            line, cells = self.records[best]
            doubt = f"lines {line - 1} and {line} ({self._quoted(cells)}) both look like a header"
            # Under a single numeric column, the second may as well be a row with a stray word.
            is_title = self.width == 1 and re.search("[ =]", self.records[best - 1].cells[0].strip())
            if len(self.numeric) == 1 and not is_title:
                raise ValueError(f"{doubt}. Give its line with --header.")
            warnings.warn(f"The {doubt}. The second is used; --header chooses.", stacklevel=1)
        return best

    def layout(self, header_line: int | None) -> tuple[list[str] | None, int]:
        """The column names, if there are any, and the index of the first record of data."""
        if header_line:
            header = next((i for i, record in enumerate(self.records) if record.line == header_line), None)
            if header is None:
                raise ValueError(
                    f"--header {header_line} names a line that is blank or beyond the table's start."
                )
        elif not self.numeric:
            header = None if header_line == 0 else 0
        else:
            header = None if header_line == 0 else self._find_header()
        if header is None:
            start = self._first if self.numeric else 0
            while start and self._is_data(self.records[start - 1].cells):
                start -= 1
            while start < len(self.records) - 1 and self.records[start].is_empty and self.width > 1:
                start += 1
            return None, start
        start = header + 1
        if start < len(self.records) - 1 and self._are_units((record := self.records[start]).cells):
            message = f"Line {record.line} ({self._quoted(record.cells)}) is taken for units, and skipped."
            warnings.warn(message, stacklevel=1)
            start += 1
        return self._names(header), start

    def _are_units(self, cells: list[str]) -> bool:
        """Words for all numbers. A single one may be a stray, unless it is a unit or alone in a wide row."""
        measured = self._measured(cells)
        numbers, words = self._count(measured)
        if self.width > 1 and {cell.strip() for cell in cells} - {""} == {"-"}:
            return True
        if numbers or words != 1:
            return not numbers and words > 1
        word = next(cell for cell in measured if cell.lower() not in self.missing)
        return bool(_UNIT.fullmatch(word)) or (self.width > 1 and self._count(cells) == (0, 1))

    def _is_data(self, cells: list[str]) -> bool:
        """Whether a record just above the first sure one is a row with gaps, and no title."""
        numbers, words = self._count(self._measured(cells))
        return len(cells) == self.width and (numbers > 0 or not words)
