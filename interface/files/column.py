"""One column of a table, as text."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa

from . import numbers


@dataclass(frozen=True, eq=False)
class Column:
    """`name` is unique in its table; `heading` is what the file has. `mark` is None if it is in doubt.

    `typed` holds the values where the file gives them a type that text would lose, such as a time zone.
    """

    name: str
    heading: str
    cells: pa.ChunkedArray
    mark: str | None
    missing: frozenset[str]
    typed: pd.Series | None = None

    @cached_property
    def numbers(self) -> numbers.Numbers:
        return numbers.parse(self.cells, self.mark or ".", self.missing)

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of what it holds are numbers, so that any words are strays."""
        return self.numbers.count >= max(self.numbers.is_word.sum(), 1)
