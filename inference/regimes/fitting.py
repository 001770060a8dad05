"""The chain of regimes over blocks of counts, found by the suite's own search."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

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
from .changes import changes_of, row_labels
from .codebooks import LEVEL, SIZE, Codebooks
from .coded import SHORTEST, Coded
from .courses import Column, coupled_pairs
from .distinct import distinct_labels
from .episodes import Episode, episodes_of, without_short_stays
from .linear import is_one_linear_process
from .partition import Partitions, pooled
from .scales import BLOCKS, MARKED, MOST_BLOCKS, REACH, dispersion_of, finer_block, ratio

MOST_REGIMES = 20

RECURRENCE = 4
"""Stays to a regime that shorter blocks must find. A drift, cut finely, never comes back."""

FINE_CONCENTRATION = 0.5
"""The share of the concentration that holds for those regimes."""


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

    work = 0.0
    """The statistics are many, but none is ever factorised, and the blocks are few."""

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
    """The `labels` of the blocks are those of `search.best`. `table` weighs the counts of regimes."""

    coded: Coded
    search: Search
    labels: Int[Array, " B"]
    table: list[dict[str, Any]]

    @property
    def n_stays(self) -> int:
        return 1 + int(np.count_nonzero(np.diff(self.labels)))

    @property
    def recurs(self) -> bool:
        return self.n_stays >= RECURRENCE * self.search.best_size

    @property
    def prior(self) -> Patterns:
        assert isinstance(self.search.data.model.emission, Patterns)
        return self.search.data.model.emission

    @property
    def by_row(self) -> Int[Array, " n"]:
        return row_labels(self.coded, self.labels, changes_of(self.coded, self.prior, self.labels))


def _shares(sources: Bool[Array, "S V"]) -> Float[Array, " V"]:
    """A source's codebooks describe the same values, so its evidence is their mean.

    That of S sources would add if they were independent, and be averaged if they were copies. It is
    divided by √S, which lies between.
    """
    return (sources / sources.sum(1, keepdims=True)).sum(0) / np.sqrt(len(sources))


def _levelled(coded: Coded, columns: dict[int, Column]) -> tuple[Float[Array, "B F"], Bool[Array, "S V"]]:
    """The counts and the sources, once no drift can pass for a change of level.

    A level that only drifts is left out. One that also steps has the same counts from step to step.
    """
    books, table, sources = coded.books, coded.table.copy(), coded.books.sources
    for j, column in columns.items():
        own = (books.columns == j) & (books.views == LEVEL)
        if column.level.drifts and not len(column.level.steps):
            sources[:, own] = False
        elif column.level.drifts:
            for stay in np.split(table, column.level.steps):
                stay[:, own] = stay[:, own].mean(0)
    return table.reshape(len(table), -1), sources[sources.any(1)]


@dataclass(frozen=True, eq=False)
class Finder:
    """`size` fixes the count. `concentration` is in blocks, and `stickiness` the odds against a change."""

    size: int | None
    concentration: float
    stickiness: float
    rng: np.random.Generator
    progress: Progress | None = None

    @property
    def cost(self) -> float:
        """Of a change, in nats."""
        return float(np.log(self.stickiness))

    def _partitions(self, coded: Coded, counts: Float[Array, "B F"]) -> Partitions:
        return Partitions(coded.prior(self.concentration), counts, coded.blocks.lengths, SHORTEST)

    def _changing(self, partitions: Partitions, sources: Bool[Array, "S V"]) -> Bool[Array, "s V"]:
        """The sources that show a change on their own. The others would only dilute them."""
        cost = self.cost + np.log(max(len(sources), 1))
        changes = [partitions.sharing(_shares(source[None])).has_change(cost) for source in sources]
        return sources[np.array(changes, bool)]

    def _search(
        self, coded: Coded, counts: Float[Array, "B F"], prior: Patterns, starts: list[Int[Array, " B"]]
    ) -> Found:
        blocks, size = replace(coded.blocks, values=counts), self.size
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
        labels = best_path(search.data, search.best.model, search.best.labelling)
        return Found(coded, search, labels, search.table())

    def find(self, rows: Rows) -> Found:
        """The regimes of long blocks or, if those that recur are too short for that, of shorter ones.

        Short stays that stand out from them are then added.
        """
        block = max(len(rows) / BLOCKS, 1.0)
        books = Codebooks.learn(rows, block, coupled_pairs(rows, block, self.cost), self.rng)
        coded = Coded(books, books.codes(rows), rows.lengths, block).in_blocks_of(block)
        columns = {j: Column.of(rows, j, block, self.cost) for j in np.unique(coded.books.columns).tolist()}
        counts, sources = _levelled(coded, columns)
        partitions = self._partitions(coded, counts)
        free = replace(self, size=None)
        found = free._with_episodes(free._long(coded, partitions, sources, columns), coded, sources)
        if self.size is None:
            return found
        if found.search.best_size == self.size == len(np.unique(found.labels)):
            table = [row | {"q": 1.0, "veto": ""} for row in found.table if row["in_use"] == self.size]
            return found._replace(table=table)
        return self._long(coded, partitions, sources, columns)

    def _long(
        self, coded: Coded, partitions: Partitions, sources: Bool[Array, "S V"], columns: dict[int, Column]
    ) -> Found:
        """A column whose regimes are no more than the swells of one linear process is left out."""
        changing, muted = self._changing(partitions, sources), np.zeros(len(coded.codes), bool)
        while True:
            heard = changing[~(changing & muted).any(1)]
            found = self._fine(self._coarse(coded, partitions, heard), muted)
            if self.size is not None or found.search.best_size == 1:
                return found
            books, labels = found.coded.books, found.by_row
            used = np.unique(books.columns[(found.prior.share > 0) & (books.columns == books.seconds)])
            linear = [j for j in used if is_one_linear_process(columns[j], labels, self.cost)]
            now = np.isin(coded.books.columns, linear) & (coded.books.columns == coded.books.seconds)
            if not (now & ~muted).any():
                return found
            muted |= now

    def _coarse(self, coded: Coded, partitions: Partitions, sources: Bool[Array, "S V"]) -> Found:
        if len(sources):
            partitions = partitions.sharing(_shares(sources))
        if len(sources) or self.size is not None:
            starts = _starts(partitions, self.cost, self.size)
        else:
            starts = [np.zeros(len(coded.blocks), int)]
        found = self._search(coded, partitions.counts, partitions.prior, starts)
        if self.size is not None:
            return found
        weight = partitions.prior.share / partitions.prior.dispersion
        labels = distinct_labels(coded.table, weight, found.labels)
        if labels.max() + 1 == len(np.unique(found.labels)):
            return found
        return self._search(coded, partitions.counts, partitions.prior, [labels])

    def _fine(self, coarse: Found, muted: Bool[Array, " V"]) -> Found:
        """The regimes of shorter blocks, if they are better."""
        coded, block = coarse.coded, coarse.coded.block
        if muted.all() or (shorter := finer_block(coded.books, coded.codes, coded.lengths, block)) is None:
            return coarse
        cut = coded.in_blocks_of(shorter)
        # These regimes must also recur and be steady, so a weaker prior is enough to restrain them.
        weaker = replace(self, concentration=FINE_CONCENTRATION * self.concentration)
        partitions = weaker._partitions(cut, cut.blocks.values)
        # In so few rows, the size of the steps tells the phases of a cycle apart.
        sources = cut.books.sources & (cut.books.views != SIZE)
        sources = sources[sources.any(1) & ~(sources & muted[coded.books.fit_in(shorter)]).any(1)]
        if not len(sources := self._changing(partitions, sources)):
            return coarse
        partitions = partitions.sharing(_shares(sources))
        stays = len(opens := partitions.best(self.cost))
        if stays < RECURRENCE * (self.size or 2) or coded.are_phases(cut.edges[opens]):
            return coarse
        # One regime more than could recur is enough to show that they do not.
        labels = partitions.pooled(opens, self.size or min(stays // RECURRENCE + 1, MOST_REGIMES))
        if not _is_steady(cut.table[:, sources.any(0)], labels, round(REACH * block / shorter)):
            return coarse
        fine = self._search(cut, cut.blocks.values, partitions.prior, [labels])
        return fine if _is_better(fine, coarse) else coarse

    def _with_episodes(self, found: Found, coded: Coded, sources: Bool[Array, "S V"]) -> Found:
        """With regimes for the short stays that stand out, in blocks that are short enough for them."""
        labels = found.by_row
        hosts = without_short_stays(labels, found.coded.block)
        episodes = episodes_of(coded, sources, hosts, self.cost)
        if not episodes:
            return found
        rows = min(each.stop - each.start for each in episodes)
        block = max(min(rows / (SHORTEST + 1), found.coded.block), len(labels) / MOST_BLOCKS, 1.0)
        cut = replace(coded, block=block)
        share = np.zeros(len(coded.codes))
        if found.search.best_size > 1:
            share[coded.books.fit_in(found.coded.block)] = found.prior.share
        for each in episodes:
            share = np.maximum(share, _shares(each.books[None]))
        # A prior that outweighs a short stay would not let its regime differ from the rest.
        prior = replace(coded.prior(rows / coded.block), share=share)
        counts = np.concatenate([coded.count(np.array([each.start, each.stop])) for each in episodes])
        blurred = [labels[(each.start + each.stop) // 2] for each in episodes]
        labels = np.unique(np.where(np.isin(labels, blurred), hosts, labels), return_inverse=True)[1]
        labels = _distinct_without(found, labels, episodes)
        long = labels.max() + 1
        for each, kind in zip(episodes, pooled(prior, counts, None), strict=True):
            labels[each.start : each.stop] = long + kind
        size, start = labels.max() + 1, labels[(cut.edges[:-1] + cut.edges[1:]) // 2]
        if size > MOST_REGIMES or len(np.unique(start)) < size:
            return found
        more = replace(self, size=int(size))._search(cut, cut.blocks.values, prior, [start])
        if more.search.data.rows.known is not None or len(np.unique(more.labels)) < size:
            return found
        # In such short blocks, the long regimes may fall apart into the phases of their cycles.
        if more.n_stays > RECURRENCE * (1 + np.count_nonzero(np.diff(start))):
            return found
        added = int(size) - found.search.best_size
        table = [row | {key: row[key] + added for key in ("size", "in_use")} for row in found.table]
        return more._replace(table=[row for row in table if row["in_use"] > size - long])


def _distinct_without(found: Found, labels: Int[Array, " n"], episodes: list[Episode]) -> Int[Array, " n"]:
    """The rows' labels, once regimes are one that differ only by the episodes which they hold."""
    edges, weight = found.coded.edges, found.prior.share / found.prior.dispersion
    middles = (edges[:-1] + edges[1:]) // 2
    reach = found.coded.block + found.coded.books.widths.max() / 2
    is_clear = np.all(
        [(middles < each.start - reach) | (middles > each.stop + reach) for each in episodes], 0
    )
    own = labels[middles[is_clear]]
    if len(np.unique(own)) <= labels.max():
        return labels
    merged = np.zeros(labels.max() + 1, int)
    merged[own] = distinct_labels(found.coded.table[is_clear], weight, own)
    return merged[labels]


def _is_steady(table: Float[Array, "B V M"], labels: Int[Array, " B"], reach: int) -> bool:
    """Whether, about these regimes, stretches of so many blocks vary little more than short ones."""
    return ratio(dispersion_of(table, reach, labels), dispersion_of(table)) < MARKED


def _is_better(fine: Found, coarse: Found) -> bool:
    """Whether the regimes of short blocks recur, and account for how the counts of long ones vary."""
    opens = np.flatnonzero(np.diff(fine.labels, prepend=-1))
    if not fine.recurs or coarse.coded.are_phases(fine.coded.edges[opens]):
        return False
    table = fine.coded.table[:, fine.prior.share > 0]
    reach = round(REACH * coarse.coded.block / fine.coded.block)
    stretched = coarse.labels[np.searchsorted(coarse.coded.edges, fine.coded.edges[:-1], "right") - 1]
    left = dispersion_of(table, reach, fine.labels)
    rival = np.minimum(dispersion_of(table, reach, stretched), dispersion_of(table, reach))
    # Long blocks have no claim to be preferred if they are at their limit, or need as many regimes.
    is_ahead = (
        coarse.recurs or fine.search.best_size <= coarse.search.best_size or ratio(rival, left) >= MARKED
    )
    return is_ahead and _is_steady(table, fine.labels, reach)
