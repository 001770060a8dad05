"""A series as the patterns of its rows, counted in blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from ...models.emissions.patterns import Patterns
from ...models.tree import Array
from ..data.rows import Rows
from .codebooks import Codebooks
from .scales import block_counts, dispersion_of, edges_of

SHORTEST = 3
"""Blocks that a stay lasts at least."""


@dataclass(frozen=True, eq=False)
class Coded:
    """Sequences of these `lengths` as the `codes` of their rows, in blocks of about `block` rows."""

    books: Codebooks
    codes: UInt8[Array, "V n"]
    lengths: Int[Array, " S"]
    block: float

    def in_blocks_of(self, block: float) -> "Coded":
        fits = self.books.fit_in(block)
        return Coded(self.books.only(fits), self.codes[fits], self.lengths, block)

    @cached_property
    def edges(self) -> Int[Array, " B+1"]:
        return edges_of(self.lengths, self.block)[0]

    @cached_property
    def blocks(self) -> Rows:
        """A row of counts for each block."""
        counts = block_counts(self.books, self.codes, self.lengths, self.block)
        return Rows(counts.reshape(len(counts), -1), edges_of(self.lengths, self.block)[1])

    @property
    def table(self) -> Float[Array, "B V M"]:
        return self.blocks.values.reshape(len(self.blocks), len(self.codes), -1)

    def are_phases(self, opens: Int[Array, " stays"]) -> bool:
        """Stays that open at these rows, and hardly outlast the widest patterns, are the phases of a cycle.

        One long stay would hide that from their mean. The median of geometric stays is ln 2 times the mean.
        """
        lengths = np.diff(opens, append=self.lengths.sum())
        return bool(min(lengths.mean(), np.median(lengths) / np.log(2)) < 2 * self.books.widths.max())

    def count(self, edges: Int[Array, " B+1"]) -> Float[Array, "B F"]:
        """The patterns between one edge and the next."""
        bins, codes = (
            np.repeat(np.arange(len(edges) - 1), np.diff(edges)),
            self.codes[:, edges[0] : edges[-1]],
        )
        return self.books.count(codes, [(bins, None)], len(edges) - 1).reshape(len(edges) - 1, -1)

    def prior(self, concentration: float) -> Patterns:
        """Regimes scatter about the series' own frequencies, as if `concentration` blocks had shown them."""
        exists = np.arange(self.table.shape[2]) < self.books.sizes[:, None]
        return Patterns.around(self.table, dispersion_of(self.table), concentration, exists)

    def typical(self, labels: Int[Array, " n"], prior: Patterns) -> dict[int, tuple[int, int]]:
        """For each regime of the rows, the stretch whose counts come closest to all of its own."""
        found, by_block = {}, labels[(self.edges[:-1] + self.edges[1:]) // 2]
        for regime in np.unique(labels).tolist():
            counts, first = self.blocks.values[by_block == regime], int(np.argmax(labels == regime))
            found[regime] = first, first + int(np.argmax(np.append(labels[first:], -1) != regime))
            if len(own := np.flatnonzero(by_block == regime)) >= SHORTEST:
                stretches = sliding_window_view(counts, SHORTEST, axis=0).sum(-1)
                distance = (np.sqrt(stretches) - np.sqrt(SHORTEST * counts.mean(0))) ** 2 @ prior.weight
                is_whole = own[SHORTEST - 1 :] - own[: 1 - SHORTEST] == SHORTEST - 1
                if is_whole.any():
                    block = own[np.where(is_whole, distance, np.inf).argmin()]
                    found[regime] = self.edges[block], self.edges[block + SHORTEST]
        return found
