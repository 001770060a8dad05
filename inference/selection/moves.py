"""Proposals that leave a local optimum: merge, delete, split and reorder.

Each is a set of statistics to iterate from, and each generator yields its most promising first.
Whether to accept one is for the full bound to say.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import xlogy

from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..posterior.decode import best_path
from ..vbem import slots
from ..vbem.loop import Fit, maximize
from ..vbem.starts import cluster_groups, some, sum_assigned, transition_counts

SPLIT_ROWS = 2048
"""A split is proposed from at most these rows of a state, for each of its components."""


TWIN_DIVERGENCE = 0.05
"""Two states whose emissions differ by fewer nats a row are twins: means a third of a deviation apart."""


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
    occupancy: Float[Array, "*M"]
    emission: Float[Array, "*M F"]


def _label_fit(statistics: Statistics) -> float:
    """The log likelihood of the labels under their own frequencies."""
    tables = [statistics.weights[None], statistics.transitions]
    return sum(xlogy(t, t).sum() - xlogy(t.sum(1), t.sum(1)).sum() for t in tables if t is not None)


def _without(used: Bool[Array, " K"], slot: int) -> Bool[Array, " K"]:
    return used & (np.arange(len(used)) != slot)


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The proposals around one fit. The first `pinned` states carry known labels, and are never dropped."""

    data: Data
    fit: Fit
    point: bool
    pinned: int
    rng: np.random.Generator

    @cached_property
    def labels(self) -> Int[Array, " n"]:
        """The best path through the sample."""
        return best_path(self.data.sample, self.fit.model, self.fit.potentials)

    @cached_property
    def used(self) -> Bool[Array, " K"]:
        """The states that label at least one row."""
        model, rows = self.fit.model, self.fit.statistics.rows
        used = np.zeros(model.capacity, bool)
        # Merging mixtures needs all the labels anyway.
        if (glimpse := self.data.glimpse if model.n_mix == 1 else self.data.sample) is not self.data.sample:
            path = best_path(glimpse, model, self.fit.potentials)
            used = np.bincount(path, glimpse.rows.weight, model.capacity) > 0
        if not used.any() or (rows[~used] > 0.01).any():
            used = np.bincount(self.labels, self.data.sample.rows.weight, model.capacity) > 0
        if not self.data.is_sampled_whole:
            used |= rows > 0.5
        if self.point:
            # A likelihood is unbounded on fewer rows than dimensions, so BIC cannot judge such a state.
            used &= rows >= min(self.data.rows.values.shape[1] + 2, rows.max())
        return used | (np.arange(model.capacity) < self.pinned)

    def _evidence(self, emission: Float[Array, "K *M F"]) -> Float[Array, " K"]:
        return maximize(
            self.fit.model, replace(self.fit.statistics, emission=emission), point=self.point
        ).evidence

    def _lent(self, state: int) -> tuple[Float[Array, " K"], Array, Array]:
        """A state's rows as each state's mixture would divide them, and what the division adds to the bound.

        Components of two states do not correspond, so their statistics cannot simply be added.
        """
        model, potentials, own = self.fit.model, self.fit.potentials, self.fit.statistics
        if model.n_mix == 1 or not len(index := np.flatnonzero(self.labels == state)):
            occupancy, emission = (np.broadcast_to(x[state], x.shape) for x in (own.occupancy, own.emission))
            return np.zeros(model.capacity), occupancy, emission
        index = some(index, max(SPLIT_ROWS, 128 * model.n_mix), self.rng)
        terms = sum_assigned(self.data.sample.design, index, model, potentials, -1)
        log_likelihood, occupancy, emission = (term * own.rows[state] / terms[1][0].sum() for term in terms)
        return log_likelihood - (potentials.coefficients * emission).sum((1, 2)), occupancy, emission

    @cached_property
    def _pairs(self) -> list[_Pair]:
        own, states = self.fit.statistics, np.flatnonzero(self.used)
        labels_only = replace(own, emission=own.emission[..., :0])
        alone, label_fit, rows = self._evidence(own.emission), _label_fit(own), own.rows
        best: dict[frozenset[int], _Pair] = {}
        for drop in states[states >= self.pinned]:
            division, occupancy, emission = self._lent(drop)
            gains = self._evidence(own.emission + emission) - alone - alone[drop] + division - division[drop]
            are_twins = -gains * (rows + rows[drop]) < TWIN_DIVERGENCE * rows * rows[drop]
            for keep in states[states < drop if self.fit.model.n_mix == 1 else states != drop]:
                gain = gains[keep] + _label_fit(slots.merged(labels_only, keep, drop)) - label_fit
                pair = frozenset((keep, drop))
                if pair not in best or gain > best[pair].gain:
                    best[pair] = _Pair(gain, are_twins[keep], keep, drop, occupancy[keep], emission[keep])
        return sorted(best.values(), key=lambda pair: -pair.gain)

    @property
    def has_twins(self) -> bool:
        """Whether two states emit alike, so that only what follows them tells them apart."""
        return any(pair.are_twins for pair in self._pairs)

    def merges(self, twins_only: bool = False) -> Iterator[Proposal]:
        own = self.fit.statistics
        for _, are_twins, keep, drop, occupancy, emission in self._pairs:
            if twins_only and not are_twins:
                continue
            statistics = slots.merged(own, keep, drop)
            statistics.occupancy[keep] = own.occupancy[keep] + occupancy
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
        keys = [own.rows]
        if own.transitions is not None:
            keys.append(own.weights + own.transitions.sum(0) - own.transitions.diagonal())
        for key in keys if model.sticks else []:
            position = slots.ranks(np.where(self.used, -key, 1.0))
            if (position != model.position)[self.used].any():
                yield Proposal(replace(model, position=position), own, self.used)

    def _halves(self, index: Int[Array, " m"]) -> Iterator[Bool[Array, " m"]]:
        """Ways to divide a state's rows: by place, by spread, and for chains by time."""
        model, rows = self.fit.model, self.data.sample.design
        points, weight = model.emission.locate(rows.values[index]), rows.weights[index]
        yield cluster_groups(points, weight, rows.blocks(model.duration)[index], 2, self.rng) == 1
        if model.duration == 1:
            distance = ((points - points.mean(0)) ** 2 / (points.var(0) + 1e-300)).sum(1)
            yield distance > np.quantile(distance, 0.85)
        if model.is_chain:
            stay = np.cumsum(np.append(0, np.diff(index) > 1))
            yield stay == stay[self.rng.integers(len(index))]
            yield np.arange(len(index)) > self.rng.uniform(0.3, 0.7) * len(index)

    def _split(self, state: int, index: Array, moved: Bool[Array, " m"]) -> tuple[float, list[Statistics]]:
        """The statistics of the two halves of a state, and the gain per row if the division were certain."""
        model, own, rows = self.fit.model, self.fit.statistics, self.data.sample.design
        pair = np.full(len(rows), 2)
        pair[index] = moved
        flows = transition_counts(rows, pair, 3)[:2, :2] + 0.5
        halves = []
        for side, half in enumerate((index[~moved], index[moved])):
            seen = some(half, SPLIT_ROWS * model.n_mix, self.rng)
            _, occupancy, emission = sum_assigned(rows, seen, model, self.fit.potentials, state)
            share = rows.weights[half].sum() / rows.weights[index].sum()
            growth = share * own.rows[state] / occupancy[state].sum()
            outgoing = flows[side] / flows.sum() if model.is_chain else None
            halves.append(Statistics(share, outgoing, occupancy[state] * growth, emission[state] * growth))
        trial = own.emission.copy()
        trial[:3] = halves[0].emission, halves[1].emission, halves[0].emission + halves[1].emission
        shares = np.array([half.weights for half in halves])
        table = flows / flows.sum() if model.is_chain else shares[None]
        label_cost = (xlogy(table, table).sum() - xlogy(table.sum(1), table.sum(1)).sum()) / model.duration
        return self._evidence(trial)[:3] @ [1, 1, -1] / own.rows[state] + label_cost, halves

    def splits(self, may_grow: bool) -> Iterator[Proposal]:
        """Divide a state in two. If no state may be added, the best merge frees a slot first."""
        base: Proposal | None = Proposal(self.fit.model, self.fit.statistics, self.used)
        states = np.flatnonzero(self.used)
        if not may_grow:
            base = next(self.merges(), None)
            states = np.setdiff1d(states, [self._pairs[0].keep, self._pairs[0].drop] if base else states)
        by_kind: dict[int, list] = {}
        for state in states:
            index = np.flatnonzero((self.labels == state) & (self.data.sample.rows.weights > 0))
            for kind, moved in enumerate(self._halves(index) if len(index) > 3 else ()):
                if 0 < moved.sum() < len(moved):
                    by_kind.setdefault(kind, []).append((*self._split(int(state), index, moved), state))
        # Gains compare only within a kind of division, so the kinds take turns.
        queues = [sorted(entries, key=lambda entry: -entry[0]) for entries in by_kind.values()]
        for turn in range(len(states)):
            for _, halves, state in (queue[turn] for queue in queues if turn < len(queue)):
                assert base is not None
                yield _divided(base, state, halves)


def _divided(base: Proposal, state: int, halves: list[Statistics]) -> Proposal:
    free = int(np.argmin(base.used))
    pair, share = [state, free], np.diag(base.used.astype(float))
    share[pair, state] = [half.weights for half in halves]
    statistics = slots.project(base.statistics, share)
    statistics.occupancy[pair] = [half.occupancy for half in halves]
    statistics.emission[pair] = [half.emission for half in halves]
    if statistics.transitions is not None:
        stays = statistics.transitions[np.ix_(pair, pair)].sum()
        statistics.transitions[np.ix_(pair, pair)] = stays * np.array([half.transitions for half in halves])
    return Proposal(base.model, statistics, base.used | (np.arange(len(base.used)) == free))
