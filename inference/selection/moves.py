"""Proposals that leave a local optimum: merge, delete, split and reorder.

Each is a set of statistics to iterate from, and each generator yields its most promising first.
Whether to accept one is for the full bound to say.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, zip_longest
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri, xlogy

from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..kmeans import some
from ..posterior.decode import best_path
from ..posterior.fit import Fit
from ..vbem import slots
from ..vbem.starts import cluster_groups, sum_assigned
from ..vbem.step import joint_evidence, state_evidences
from ..vbem.tuning import label_evidence
from .rule import HOLDS, TWIN_DIVERGENCE

SPLIT_ROWS = 2048
"""A split is proposed from at most these rows of a state, for each of its components."""

MERGED_FLOATS = 2**20
"""The most statistics of merges that are held at once."""

TAIL = 0.025
"""The share at each end of a column that is drawn in before a cut. Other proposals split off far rows."""


class Proposal(NamedTuple):
    """Statistics in the slots of the fit that they came from, and which of the slots they use."""

    model: Model
    statistics: Statistics
    used: Bool[Array, " K"]


class _Pair(NamedTuple):
    """A merge. Its `gain` in the bound leaves out the entropy that the labels lose."""

    gain: float
    are_twins: bool
    keep: int
    drop: int
    emission: Float[Array, "*F"]


def _merging_labels(statistics: Statistics) -> Float[Array, "K K"]:
    """What merging each two states adds to the log likelihood of the labels under their own frequencies."""

    def term(counts: Array) -> Array:
        return xlogy(counts, counts)

    def pooling(counts: Float[Array, "K ..."]) -> Float[Array, "K K ..."]:
        return term(counts[:, None] + counts) - term(counts)[:, None] - term(counts)

    gains, moves = pooling(statistics.weights), statistics.transitions
    if moves is None:
        return gains
    stays, others = moves.diagonal(), 1 - np.eye(len(moves))
    around = ((pooling(moves) + pooling(moves.T)) * others[:, None] * others).sum(-1)
    within = term(stays[:, None] + stays + moves + moves.T) - term(stays)[:, None] - term(stays)
    return gains + around + within - term(moves) - term(moves.T) - pooling(moves.sum(1))


def _without(used: Bool[Array, " K"], slot: int) -> Bool[Array, " K"]:
    return used & (np.arange(len(used)) != slot)


def _column_cut(points: Float[Array, "n m"]) -> tuple[int, float]:
    """The column that gains most from two normals of one width, and where. Idle columns mislead k-means.

    A gain counts beyond that of the same cut of one normal, or cutting off a single row would beat sources
    that overlap. A cut between two repeated values gains nothing by that gap alone.
    """
    points = np.clip(points, *np.quantile(points, [TAIL, 1 - TAIL], axis=0))
    ordered, share = (
        np.sort(points - points.mean(0), axis=0),
        np.arange(1, len(points))[:, None] / len(points),
    )
    between = (np.cumsum(ordered, 0)[:-1] / len(points)) ** 2 / (share * (1 - share))
    gaps, total = np.diff(ordered, axis=0), ordered.var(0) + 1e-300
    rounding = np.where((gaps == 0).mean(0) > 0.5, gaps**2 / 4, 0)
    gains = -np.log(np.maximum((total - between + rounding) / total, 1e-12)) / 2
    of_normal = -np.log1p(-np.exp(-(ndtri(share) ** 2)) / (2 * np.pi * share * (1 - share))) / 2
    gains = np.where(gaps > 0, gains - of_normal, -np.inf)
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    return int(column), float(np.sort(points[:, column])[row])


def best_placed(model: Model, statistics: Statistics) -> Statistics:
    """Where the prior tells the slots apart, exchange states in pairs while that raises the evidence."""
    level, before = joint_evidence(model, statistics), -np.inf
    while level > before:
        before = level
        for pair in map(list, combinations(range(model.capacity), 2)):
            share = np.eye(model.capacity)
            share[pair] = share[pair[::-1]]
            swapped = slots.project(statistics, share)
            if (evidence := joint_evidence(model, swapped)) > level + 1e-6:
                statistics, level = swapped, evidence
    return statistics


def best_ordered(model: Model, statistics: Statistics) -> Model:
    """All of a chain's rows break their sticks in one order. Exchange pairs of them while that pays."""
    if not model.weights.is_process or model.structure.is_local:
        return model
    level = label_evidence(model, statistics)
    for pair in map(list, combinations(np.flatnonzero(statistics.rows >= HOLDS), 2)):
        position = model.position.copy()
        position[pair] = position[pair[::-1]]
        if (evidence := label_evidence(other := replace(model, position=position), statistics)) > level:
            model, level = other, evidence
    return model


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The proposals around one fit. The first `pinned` states carry known labels, and are never dropped."""

    data: Data
    fit: Fit
    pinned: int
    fewest_rows: int
    rng: np.random.Generator
    level_unit: Float[Array, " d"] | None = None

    @cached_property
    def labels(self) -> Int[Array, " n"]:
        """The best path through the sample."""
        return best_path(self.data.sample, self.fit.model, self.fit.potentials)

    @cached_property
    def occupied(self) -> Bool[Array, " K"]:
        """The states that label at least one row."""
        model, rows = self.fit.model, self.fit.statistics.rows
        used = np.zeros(model.capacity, bool)
        # Merging mixtures needs all the labels anyway.
        if (
            model.emission.statistics_correspond
            and (subsample := self.data.subsample) is not self.data.sample
        ):
            path = best_path(subsample, model, self.fit.potentials)
            used = np.bincount(path, subsample.rows.weight, model.capacity) > 0
        if not used.any() or (rows[~used] > 0.01).any():
            used = np.bincount(self.labels, self.data.sample.rows.weight, model.capacity) > 0
        if not self.data.is_sampled_whole:
            used |= rows > 0.5
        return used | (np.arange(model.capacity) < self.pinned)

    @cached_property
    def used(self) -> Bool[Array, " K"]:
        """Those of them that are not too thin to be judged."""
        rows = self.fit.statistics.rows
        return self.occupied & (
            (rows >= min(self.fewest_rows, rows.max())) | (np.arange(len(rows)) < self.pinned)
        )

    def _evidence(self, emission: Float[Array, "S *F"]) -> Float[Array, " S"]:
        """Of states with these statistics."""
        fit = self.fit
        prior = fit.model.emission.apart(fit.posterior.emission)
        return state_evidences(prior, emission, fit.model.capacity, fit.point)

    def _sums(self, index: Int[Array, " m"], state: Int[Array, "#m"]) -> list[Array]:
        fit = self.fit
        return sum_assigned(
            self.data.sample.design, index, fit.model.emission, fit.potentials.coefficients, state
        )

    def _lent(self, state: int) -> tuple[Float[Array, " K"], Float[Array, "K *F"]]:
        """A state's rows as each state's mixture would divide them, and what that adds to the bound."""
        emission, own = self.fit.model.emission, self.fit.statistics
        if emission.statistics_correspond or not len(index := np.flatnonzero(self.labels == state)):
            return np.zeros(len(own.rows)), np.broadcast_to(own.emission[state], own.emission.shape)
        terms = self._sums(some(index, max(SPLIT_ROWS, 128 * emission.n_components), self.rng), -1)
        log_likelihood, _, lent = (term * own.rows[state] / terms[1][0] for term in terms)
        return log_likelihood - (self.fit.potentials.coefficients * lent).reshape(len(lent), -1).sum(1), lent

    def _merged(self, states: Int[Array, " m"]) -> Iterator[tuple[Array, Array, Float[Array, " K"]]]:
        """For each of these states, what it lends, and the evidence of every state that takes that."""
        own = self.fit.statistics.emission
        size = max(MERGED_FLOATS // own.size, 1)
        for start in range(0, len(states), size):
            divisions, lent = zip(*map(self._lent, states[start : start + size]), strict=True)
            evidences = self._evidence(np.concatenate([own + each for each in lent]))
            yield from zip(divisions, lent, evidences.reshape(len(lent), -1), strict=True)

    def _share_level(self, state: int) -> Bool[Array, " K"] | bool:
        if self.level_unit is None:
            return False
        levels = self.fit.in_data_units.mean / self.level_unit
        return ((levels - levels[state]) ** 2).sum(1) / 2 < TWIN_DIVERGENCE

    @cached_property
    def _pairs(self) -> list[_Pair]:
        own, states = self.fit.statistics, np.flatnonzero(self.used)
        alone, label_gains, rows = self._evidence(own.emission), _merging_labels(own), own.rows
        best: dict[frozenset[int], _Pair] = {}
        corresponds = self.fit.model.emission.statistics_correspond
        drops = states[states >= max(self.pinned, states[0] + corresponds)]
        for drop, (division, emission, together) in zip(drops, self._merged(drops), strict=True):
            gains = together - alone - alone[drop] + division - division[drop]
            are_twins = -gains * (rows + rows[drop]) < TWIN_DIVERGENCE * rows * rows[drop]
            are_twins |= self._share_level(drop)
            for keep in states[states < drop if corresponds else states != drop]:
                gain = gains[keep] + label_gains[keep, drop]
                pair = frozenset((keep, drop))
                if pair not in best or gain > best[pair].gain:
                    best[pair] = _Pair(gain, are_twins[keep], keep, drop, emission[keep])
        return sorted(best.values(), key=lambda pair: -pair.gain)

    @property
    def has_twins(self) -> bool:
        """Whether two states emit alike, so that only what follows them tells them apart."""
        return any(pair.are_twins for pair in self._pairs)

    def merges(self, twins_only: bool = False) -> Iterator[Proposal]:
        own = self.fit.statistics
        for _, are_twins, keep, drop, emission in self._pairs:
            if twins_only and not are_twins:
                continue
            statistics = slots.merged(own, keep, drop)
            statistics.emission[keep] = own.emission[keep] + emission
            yield Proposal(self.fit.model, statistics, _without(self.used, drop))

    def deletions(self) -> Iterator[Proposal]:
        """Drop a state, smallest first, and let the others share its rows."""
        for state in np.argsort(self.fit.statistics.rows):
            if self.used[state] and state >= self.pinned and self.used.sum() > 1:
                yield Proposal(self.fit.model, self.fit.statistics, _without(self.used, state))

    def reorderings(self) -> Iterator[Proposal]:
        """Break the sticks in order of use: by rows, and by how often a state is entered."""
        model, own = self.fit.model, self.fit.statistics
        if not model.weights.is_elastic and (placed := best_placed(model, own)) is not own:
            yield Proposal(model, placed, np.ones(model.capacity, bool))
        for key in (
            (own.rows, own.entries)[: 2 - model.structure.is_local] if model.weights.is_process else ()
        ):
            position = slots.ranks(np.where(self.used, -key, 1.0))
            if (position != model.position)[self.used].any():
                yield Proposal(replace(model, position=position), own, self.used)

    def _halves(self, index: Int[Array, " m"], by_place: bool) -> Iterator[Bool[Array, " m"]]:
        """Ways to divide a state's rows: by place, by one column, by spread, and for chains by time.

        Levels are only cut `by_place` or column, and so are two states that were just merged, as another
        start might have cut them.
        """
        model, rows = self.fit.model, self.data.sample.design
        points, weight = model.emission.locate(rows.values[index]), rows.weights[index]
        duration = model.structure.duration
        yield cluster_groups(points, weight, rows.blocks(duration)[index], 2, self.rng) == 1
        if duration == 1 and points.shape[1] > 1:
            column, cut = _column_cut(points[some(np.arange(len(index)), SPLIT_ROWS, self.rng)])
            yield points[:, column] > cut
        if by_place:
            return
        if duration == 1:
            distance = ((points - points.mean(0)) ** 2 / (points.var(0) + 1e-300)).sum(1)
            yield distance > np.quantile(distance, 0.85)
        yield from model.structure.divisions(index, self.rng)

    def _label_cost(self, index: Int[Array, " m"], moved: Bool[Array, " m"]) -> tuple[float, Array, Array]:
        """What telling two halves of a state apart costs a row, their shares, and those of their moves."""
        structure, rows = self.fit.model.structure, self.data.sample.design
        pair = np.full(len(rows), 2)
        pair[index] = moved
        shares = np.bincount(moved, rows.weights[index]) / rows.weights[index].sum()
        table, flows = shares[None], structure.count(pair, rows.steps, rows.weights, 3)[1]
        if flows is not None:
            table = flows = (flows[:2, :2] + 0.5) / (flows[:2, :2].sum() + 2)
        entropy = xlogy(table.sum(1), table.sum(1)).sum() - xlogy(table, table).sum()
        return entropy / structure.duration, shares, flows

    def _mean_statistics(self, held: dict[int, Int[Array, " m"]]) -> Float[Array, "S *F"]:
        """Of a row, among these rows of each state."""
        limit = SPLIT_ROWS * self.fit.model.emission.n_components
        groups, states = [some(index, limit, self.rng) for index in held.values()], list(held)
        _, seen, sums = self._sums(np.concatenate(groups), np.repeat(states, list(map(len, groups))))
        return (sums[states].T / seen[states]).T

    def _ranked(
        self, totals: Float[Array, " K"], cuts: dict[int, tuple[Int[Array, " m"], Bool[Array, " m"]]]
    ) -> list[tuple[int, Statistics]]:
        """Each state with its halves, whose counts are shares, by the gain a row if it surely fell in two."""
        if not cuts:
            return []
        costs, shares, flows = zip(*(self._label_cost(*cut) for cut in cuts.values()), strict=True)
        means = [
            self._mean_statistics({state: index[moved == half] for state, (index, moved) in cuts.items()})
            for half in (False, True)
        ]
        totals = totals[list(cuts)]
        halves = np.einsum("hs...,sh,s->sh...", means, shares, totals)
        gains = np.zeros(len(cuts))
        for sign, emission in ((1, halves[:, 0]), (1, halves[:, 1]), (-1, halves.sum(1))):
            gains += sign * self._evidence(emission)
        found = list(zip(cuts, map(Statistics, shares, flows, shares, halves), strict=True))
        return [found[place] for place in np.argsort(costs - gains / totals, kind="stable")]

    def splits(self, may_grow: bool) -> Iterator[Proposal]:
        """Divide a state in two. If none may be added, the best merge frees a slot, and may be cut anew."""
        base: Proposal | None = Proposal(self.fit.model, self.fit.statistics, self.used)
        states, labels, keep = np.flatnonzero(self.used), self.labels, -1
        if not may_grow and (base := next(self.merges(), None)):
            keep, drop = self._pairs[0].keep, self._pairs[0].drop
            states, labels = states[states != drop], np.where(labels == drop, keep, labels)
        if base is None:
            return
        has_weight = self.data.sample.rows.weights > 0
        held = {int(state): np.flatnonzero((labels == state) & has_weight) for state in states}
        held = {state: index for state, index in held.items() if len(index) > 3}
        ways = (
            self._halves(index, self.level_unit is not None or state == keep) for state, index in held.items()
        )
        # Gains compare only within a kind of division, so the kinds take turns. Each is ranked when due.
        queues = []
        for of_one_kind in zip_longest(*ways):
            cuts = {
                state: (index, moved)
                for (state, index), moved in zip(held.items(), of_one_kind, strict=True)
                if moved is not None and 0 < moved.sum() < len(moved)
            }
            queues.append(self._ranked(base.statistics.rows, cuts))
            yield from (_divided(base, *split) for split in queues[-1][:1])
        for turn in range(1, len(states)):
            yield from (_divided(base, *queue[turn]) for queue in queues if turn < len(queue))


def _divided(base: Proposal, state: int, halves: Statistics) -> Proposal:
    free = int(np.argmin(base.used))
    pair, share = [state, free], np.diag(base.used.astype(float))
    share[pair, state] = halves.weights
    statistics = slots.project(base.statistics, share)
    statistics.emission[pair] = halves.emission
    if statistics.transitions is not None:
        within = np.ix_(pair, pair)
        statistics.transitions[within] = statistics.transitions[within].sum() * halves.transitions
    return Proposal(base.model, statistics, base.used | (np.arange(len(base.used)) == free))
