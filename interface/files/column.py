"""One column of a table, as text."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from . import numbers


@dataclass(frozen=True, eq=False)
class Column:
    """`name` is unique in its table; `heading` is what the file has. `mark` is None if it is in doubt."""

    name: str
    heading: str
    cells: pa.ChunkedArray
    mark: str | None
    missing: frozenset[str]

    @cached_property
    def numbers(self) -> numbers.Numbers:
        return numbers.parse(self.cells, self.mark or ".", self.missing)

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of what it holds are numbers, so that any words are strays."""
        return self.numbers.count >= max(self.numbers.is_word.sum(), 1)
