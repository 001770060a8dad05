"""How the rows of a data set fall into sequences."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from .tree import Array


@dataclass(frozen=True)
class Layout:
    """The lengths of the sequences that lie end to end in a data set.

    `gaps` may say whether any cell is NaN, which saves compiling for both cases when the rows are traced.
    """

    lengths: tuple[int, ...]
    gaps: bool | None = None

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def steps(self) -> Int[Array, " n"]:
        """Each row's index within its sequence."""
        return np.concatenate([np.arange(length) for length in self.lengths])
