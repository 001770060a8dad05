"""The chain of regimes over blocks of counts, found by the suite's own search."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from ...models.emissions.patterns import FIRMNESS, Patterns
from ...models.model import Model, Statistics
from ...models.structures.chain import Chain
from ...models.tree import Array
from ...models.weights.priors import Dirichlet
from ..data.rows import Rows
from ..data.shards import Data
from ..posterior.decode import best_path
from ..selection.rule import TIE, Plan
from ..selection.search import Progress, Search
from ..vbem.loop import Settings
from .codebooks import Codebooks
from .partition import Partitions
from .scales import BLOCKS, REACH, block_counts, dispersion_of, edges_of, finer_block, ratio

SHORTEST = 3
"""Blocks that a stay lasts at least."""

MOST_REGIMES = 20

RECURRENCE = 4
"""Stays to a regime that shorter blocks must find. A drift, cut finely, never comes back."""

UNEXPLAINED = 1.5
"""About those regimes, long stretches may vary this many times as much as short ones."""

EXPLAINED = 1.4
"""How many times less the counts must vary about the regimes of shorter blocks."""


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

    @property
    def most_stays(self) -> float:
        """Stays that hardly outlast the widest patterns are the phases of a cycle."""
        return self.lengths.sum() / (2 * self.books.widths.max())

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


def _starts(partitions: Partitions, cost: float, size: int | None) -> list[Int[Array, " B"]]:
    """The best partition, and one with more stays, so that larger sizes get their turn."""
    cuts = [partitions.best(cost), partitions.best(cost / 2)]
    if size is None:
        distinct = cuts[: 1 + (len(cuts[1]) > len(cuts[0]))]
        return [partitions.pooled(starts, MOST_REGIMES) for starts in distinct]
    reward = 1.0
    while len(cuts[-1]) < size and reward < 1e12:
        cuts.append(partitions.best(-reward))
        reward *= 1.5
    if len(cuts[-1]) < size:
        raise ValueError(f"The series has room for {len(cuts[-1])} regimes at most, not {size}.")
    return [partitions.pooled(starts, size) for starts in cuts if len(starts) >= size]


class _Search(Search):
    tie = TIE
    """The dispersions are only estimates, so a slight lead does not buy a regime."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The statistics are many, but none is ever factorised, and the blocks are few.
        self.work, self.is_heavy = 0, False

    def _start(self, labels: Int[Array, " B"]) -> tuple[Model, Statistics]:
        """The statistics of counts are their sums, which need no kernel."""
        size, blocks = int(labels.max()) + 1, self.data.rows
        model = replace(self.data.model, size=size, position=np.arange(self._capacity(size)))
        members = (labels == np.arange(model.capacity)[:, None]).astype(float)
        draws = model.structure.count(labels, blocks.steps, blocks.weights, model.capacity)
        return model, Statistics(*draws, members.sum(1), members @ blocks.values)


def _anchors(labels: Int[Array, " B"]) -> Int[Array, " B"]:
    """One block of each regime keeps its label, and the others are unknown."""
    known = np.full(len(labels), -1)
    for regime in range(labels.max() + 1):
        own = np.flatnonzero(labels == regime)
        known[own[len(own) // 2]] = regime
    return known


class Found(NamedTuple):
    """The `labels` of the blocks are those of `search.best`."""

    coded: Coded
    search: Search
    labels: Int[Array, " B"]

    @property
    def n_stays(self) -> int:
        return 1 + int(np.count_nonzero(np.diff(self.labels)))

    @property
    def recurs(self) -> bool:
        return self.n_stays >= RECURRENCE * self.search.best_size


@dataclass(frozen=True, eq=False)
class Finder:
    """`size` fixes the count. `concentration` is in blocks, and `stickiness` the odds against a change."""

    size: int | None
    concentration: float
    stickiness: float
    rng: np.random.Generator
    progress: Progress | None = None

    def _partitions(self, coded: Coded) -> Partitions:
        return Partitions(
            coded.prior(self.concentration), coded.blocks.values, coded.blocks.lengths, SHORTEST
        )

    def _search(self, coded: Coded, prior: Patterns, starts: list[Int[Array, " B"]]) -> Found:
        blocks, size = coded.blocks, self.size
        weights = Dirichlet(1.0, FIRMNESS, FIRMNESS * self.stickiness)
        model = Model.of_size(
            max(int(labels.max()) + 1 for labels in starts), prior, weights, Chain(SHORTEST)
        )
        plan = Plan(Settings(tol=1e-4), moves=False, min_size=size or 1)
        search = _Search(Data(blocks, model), plan, self.rng, self.progress)
        for labels in starts:
            search.run(labels)
        if size is not None:
            if size not in search.fits:
                # The data would empty a regime.
                anchored = Data(replace(blocks, known=_anchors(starts[0])), model)
                search = _Search(anchored, plan, self.rng, self.progress)
                search.run(starts[0])
            search.fits = {size: search.fits[size]}
        return Found(coded, search, best_path(search.data, search.best.model, search.best.labelling))

    def find(self, rows: Rows) -> Found:
        """In long blocks or, if regimes that recur are too short for those, in shorter ones."""
        block = max(len(rows) / BLOCKS, 1.0)
        books = Codebooks.learn(rows, block, self.rng)
        coded = Coded(books, books.codes(rows), rows.lengths, block).in_blocks_of(block)
        partitions, cost = self._partitions(coded), np.log(self.stickiness)
        coarse = self._search(coded, partitions.prior, _starts(partitions, cost, self.size))
        if (shorter := finer_block(coded.books, coded.codes, rows.lengths, block)) is None:
            return coarse
        cut = coded.in_blocks_of(shorter)
        partitions = self._partitions(cut)
        stays = len(opens := partitions.best(cost))
        if not 2 * RECURRENCE <= stays <= coded.most_stays:
            return coarse
        if self.size is not None and stays < RECURRENCE * self.size:
            return coarse
        # One regime more than could recur is enough to show that they do not.
        labels = partitions.pooled(opens, self.size or min(stays // RECURRENCE + 1, MOST_REGIMES))
        if not _is_steady(cut, labels, round(REACH * block / shorter)):
            return coarse
        fine = self._search(cut, partitions.prior, [labels])
        return fine if _is_better(fine, coarse) else coarse


def _is_steady(coded: Coded, labels: Int[Array, " B"], reach: int) -> bool:
    """Whether, about these regimes, stretches of so many blocks vary little more than short ones."""
    return ratio(dispersion_of(coded.table, reach, labels), dispersion_of(coded.table)) < UNEXPLAINED


def _is_better(fine: Found, coarse: Found) -> bool:
    """Whether the regimes of short blocks recur, and account for how the counts of long ones vary."""
    if not fine.recurs or fine.n_stays > coarse.coded.most_stays:
        return False
    table, reach = fine.coded.table, round(REACH * coarse.coded.block / fine.coded.block)
    stretched = coarse.labels[np.searchsorted(coarse.coded.edges, fine.coded.edges[:-1], "right") - 1]
    left = dispersion_of(table, reach, fine.labels)
    rival = np.minimum(dispersion_of(table, reach, stretched), dispersion_of(table, reach))
    # Long blocks have no claim to be preferred if they are at their limit, or need as many regimes.
    is_ahead = (
        coarse.recurs or fine.search.best_size <= coarse.search.best_size or ratio(rival, left) >= EXPLAINED
    )
    return is_ahead and _is_steady(fine.coded, fine.labels, reach)
