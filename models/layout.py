"""How the rows of a data set fall into sequences."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from .tree import Array


@dataclass(frozen=True)
class Layout:
    """The lengths of the sequences that lie end to end in a data set.

    `gaps` may say whether any cell is NaN, which saves compiling for both cases when the rows are traced.
    `subjects` says whose each sequence is, where a subject has several.
    """

    lengths: tuple[int, ...]
    gaps: bool | None = None
    subjects: tuple[int, ...] | None = None

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def steps(self) -> Int[Array, " n"]:
        """Each row's index within its sequence."""
        return np.concatenate([np.arange(length) for length in self.lengths])

    @property
    def openings(self) -> Int[Array, " S"]:
        """The first row of each subject."""
        firsts = np.cumsum(self.lengths) - self.lengths
        return firsts if self.subjects is None else firsts[np.diff(self.subjects, prepend=-1) != 0]
