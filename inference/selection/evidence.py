"""Evidences that are tighter than the mean-field bound, for the sizes that could matter.

The bound is loosest where a state overlaps another, and iterations empty such a state, so the search may
hold no fit of that size. Larger sizes are therefore also grown from the winner, by splitting its states.

The evidence of a size is that of the rows and of every state holding one, so that q is over the size in use.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.special import gammaln

from ...models.model import Factors, Model, Statistics
from ...models.tree import Array
from ..compiled import compiled
from ..data.shards import Data
from ..posterior import intervals, truncation
from ..posterior.chains import Points
from ..posterior.conditionals import Conditionals, Region, seeds_from, vector
from ..posterior.correction import MOST_STEPS, PILOT, affordable_steps, sampled
from ..posterior.fit import Fit
from ..posterior.weighting import Estimate, log_mean
from ..vbem import slots
from ..vbem.loop import Settings, iterate
from .rule import TIE, Plan, Rule, chosen
from .search import Search

REACH = 8.0
"""Nats. A size whose bound is further behind the best stays behind, and its q is under a hundredth."""

CLOSE = 4.0
"""Nats behind the winner, within which a fit's own looseness could make it win."""

SLACK = 1.5
"""Nats for each state by which the Gaussian estimate of that looseness may err."""

NEGLIGIBLE = 5.5
"""Sizes are grown until the next is expected this far behind the best, where q is under a two-hundredth."""

MOST_GROWN = 5

MOST_PARAMETERS = 1000
"""With more, tightening takes minutes, so the bounds alone pick the winner."""

STEPS, FEWEST_STEPS = 96, 12
"""Of the chains for one size. With half as many they have not spread, and a spare state is 0.2 nats low."""

ROUGH_STEPS, ROUGH_ERROR = 24, 1.0
"""So few steps settle the winner, unless an error of so many nats would change it."""

ROOM = 8
"""Sizes up to this one share their compiled code."""

SURELY_ENTERED = 10.0
"""A state that is expected to be entered more often is never empty."""


def _padded(fit: Fit, size: int) -> Fit:
    """The fit's model and statistics with room for `size` states, in as few shapes as can be."""
    if not fit.model.weights.is_process:
        return truncation.resized(fit, fit.model.position < fit.model.size, size, ROOM)
    keep = truncation.first_sticks(fit, intervals.states_with_rows(fit), max(size, ROOM - 1))
    return truncation.resized(fit, keep, max(int(keep.sum()), size), ROOM)


@compiled(on="parameters")
def _divergence(posterior: Factors, model: Model) -> Float[Array, ""]:
    return posterior.kl_divergence(model.prior())


def outside_cost(fit: Fit) -> float:
    """What a fit's bound charges beyond the KL divergence of its factors, as for the shapes of its stays."""
    if not fit.kl_divergence or not fit.model.structure.n_parameters:
        return 0.0
    return fit.kl_divergence - float(_divergence(fit.posterior, fit.model))


def _log_all_used(conditionals: Conditionals, points: Points | None) -> Estimate:
    """The log of the posterior probability that every live state holds a row."""
    if points is None:
        return Estimate(0.0, 0.0)
    points = points.at(np.linspace(0, len(points.seeds) - 1, PILOT).astype(int))
    own, chance = conditionals.parts(points.expected), np.ones(PILOT)
    entries = (
        own.weights
        if own.transitions is None
        else own.weights + own.transitions.sum(1) - own.transitions.diagonal(0, 1, 2)
    )
    for state in np.flatnonzero(conditionals.live):
        if (few := np.flatnonzero(entries[:, state] < SURELY_ENTERED)).size and conditionals.live.sum() > 1:
            others = conditionals.live & (np.arange(len(conditionals.live)) != state)
            without = conditionals.expectations(conditionals.barred(points.potentials[few], others))[0]
            chance[few] *= -np.expm1(np.minimum(without - points.log_likelihood[few], 0))
    return log_mean(np.log(chance + 1e-300))


def _sum(one: Estimate, other: Estimate) -> Estimate:
    return Estimate(one.value + other.value, float(np.hypot(one.standard_error, other.standard_error)))


def _log_orders(count: int) -> float:
    return float(gammaln(count + 1))


def _split(
    conditionals: Conditionals, statistics: Float[Array, "S F"], new: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Each of these statistics, in which the `new` state has a share of another's: from one row to half."""
    for own in map(conditionals.parts, statistics):
        source, share = rng.choice(np.flatnonzero(own.rows >= intervals.HOLDS)), np.eye(len(own.rows))
        share[new, source] = (2 * own.rows[source] + 1) ** -(rng.random() ** 2) / 2
        share[source, source] -= share[new, source]
        yield vector(slots.project(own, share))


@np.errstate(all="ignore")
def evidence_of(fit: Fit, data: Data, symmetry: float | None = None, steps: int | None = None) -> Estimate:
    """log p(rows) around a closed-form fit.

    For the table of sizes, chains take so many `steps`, and each state must also hold a row.
    """
    in_use = steps is not None
    if symmetry is None:
        rule = Rule(Data(data.rows, fit.model, data.scaling), Plan(resize=False))
        rule.fits[fit.model.size] = fit
        symmetry = rule.symmetry(fit) - fit.prior_cost
    offset, has_spare = (
        symmetry - outside_cost(fit),
        intervals.existing_states(fit) > intervals.states_with_rows(fit),
    )
    if not intervals.is_conjugate(fit):
        found = intervals.corrected(fit.relabelled(np.arange(fit.model.size)), data).estimate or Estimate(
            fit.bound, 0.0
        )
    elif has_spare.any() or not (certain := intervals.certain_evidence(fit, data)):
        fit = _padded(fit, int(intervals.existing_states(fit).sum())) if in_use else fit
        live = intervals.existing_states(fit)
        explored = intervals.explored(fit, data, live, steps or MOST_STEPS)
        used = _log_all_used(Conditionals(data, fit.model, live), explored.points if in_use else None)
        found = _sum(explored.evidence, used)
    else:
        found = certain
    return Estimate(found.value + offset, found.standard_error)


@dataclass(eq=False)
class Sizes:
    """The search's `fits` that were not vetoed, and the `tighter` evidences so far.

    `symmetries` are what the rule adds to each bound: the log of its relabellings, less any charge.
    Sizes in `barred` were won by a fit that was vetoed. The first `pinned` states have known labels.
    """

    fits: dict[int, Fit]
    symmetries: dict[int, float]
    barred: set[int]
    limit: int
    pinned: int
    settings: Settings
    tighter: dict[int, Estimate] = field(default_factory=dict)
    grown: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, search: Search) -> Self:
        fits = {size: replace(fit, labels=None) for size, fit in search.fits.items()}
        leader = max(fit.bound for fit in fits.values())
        barred = {size for size, (_, fit) in search.vetoed.items() if fit.bound > leader - REACH}
        symmetries = {size: search.evidence(size) - fit.bound for size, fit in search.fits.items()}
        return cls(
            fits, symmetries, barred, search.limit, search.pinned, replace(search.rough, float32=False)
        )

    @property
    def bounds(self) -> dict[int, float]:
        return {size: fit.bound + self.symmetries[size] for size, fit in self.fits.items()}

    @property
    def evidences(self) -> dict[int, Estimate]:
        return {size: self.tighter.get(size, Estimate(bound, 0.0)) for size, bound in self.bounds.items()}

    def winner(self, data: Data) -> int:
        """The smallest size that the evidence does not reject by odds of twenty, with the least work."""
        bounds = self.bounds
        leader = chosen(bounds, TIE)
        close = [size for size in bounds if bounds[size] > bounds[leader] - CLOSE - (size < leader)]
        if len(close) == 1 or self.fits[leader].model.n_parameters(leader) > MOST_PARAMETERS:
            return leader
        if not intervals.is_conjugate(self.fits[leader]):
            return self._tightest(close, data)
        gaussian = {size: bounds[size] + intervals.glance(self.fits[size], data, 1.0).gap for size in close}
        low, high = (
            chosen({size: gaussian[size] + sign * SLACK * size for size in close}, TIE) for sign in (-1, 1)
        )
        if low == high:
            return low
        contenders, largest = [size for size in close if low <= size <= high], self.fits[high]
        steps = affordable_steps(Conditionals(data, largest.model, intervals.existing_states(largest)))
        if steps < 2:
            # There would be no draws, so the Gaussian estimate is the tightest.
            self.tighter = {size: Estimate(gaussian[size], 0.0) for size in contenders}
            return chosen({size: gaussian[size] for size in contenders}, TIE)
        rough = {
            size: evidence_of(self.fits[size], data, self.symmetries[size], ROUGH_STEPS).value
            for size in contenders
        }
        if (found := chosen(rough, TIE - ROUGH_ERROR)) == chosen(rough, TIE + ROUGH_ERROR):
            return found
        return self._tightest(contenders, data)

    def _tightest(self, sizes: list[int], data: Data) -> int:
        for size in sizes:
            self._tighten(size, data)
        return chosen({size: self.tighter[size].value for size in sizes}, TIE)

    def _keep(self, size: int, evidence: Estimate, offset: float) -> None:
        found = Estimate(evidence.value + offset, evidence.standard_error)
        self.tighter[size] = max(self.tighter.get(size, found), found)

    def _tighten(self, size: int, data: Data) -> None:
        self._keep(size, evidence_of(self.fits[size], data, self.symmetries[size], STEPS), 0.0)

    def _grow(self, winner: int, data: Data) -> None:
        """Each size starts from the draws of the one before. A winner at the cap is tried one beyond it."""
        base, rng = self.fits[winner], np.random.default_rng(0)
        cost, last, earlier = outside_cost(base), self.tighter[winner].value, None
        for size in range(winner + 1, min(winner + MOST_GROWN, max(self.limit, winner + 1)) + 1):
            fit = _padded(base, size)
            holds = intervals.states_with_rows(fit)
            spare = sorted(np.flatnonzero(~holds), key=lambda state: fit.model.position[state])[
                : size - holds.sum()
            ]
            conditionals = Conditionals(data, fit.model, holds | np.isin(np.arange(len(holds)), spare))
            steps = min(affordable_steps(conditionals), STEPS)
            if size in self.barred or steps < FEWEST_STEPS or not spare:
                return
            center = vector(fit.statistics) * conditionals.belongs
            earlier = center[None] if earlier is None or earlier.shape[1] != len(center) else earlier
            starts = _split(
                conditionals, earlier[rng.integers(len(earlier), size=PILOT)], int(spare[-1]), rng
            )
            region = Region(conditionals, center, holds)
            points = Points.of(region, np.array(list(starts)), seeds_from(rng, PILOT))
            possible = np.where(np.isfinite(points.log_likelihood), 0.0, -np.inf)
            if not (found := sampled(region, points, possible, steps, rng)):
                return
            points, evidence, _ = found
            # The states without rows are alike, so the region holds each order of them.
            orders = (
                _log_orders(size - self.pinned)
                - _log_orders(holds.sum() - self.pinned)
                - _log_orders(len(spare))
            )
            symmetry = self.symmetries[winner] + (0.0 if fit.model.weights.is_process else orders)
            self._keep(size, _sum(evidence, _log_all_used(conditionals, points)), symmetry - cost)
            if size not in self.fits:
                likeliest = conditionals.parts(points.expected[points.log_likelihood.argmax()])
                self.fits[size] = self._closed_form(size, likeliest, fit, data)
                self.grown.append(size)
                self.symmetries[size] = symmetry + (
                    0.0 if fit.model.weights.is_process else _log_orders(len(spare))
                )
            here, best = self.tighter[size].value, max(self.tighter.values()).value
            if here + min(here - last, 0) < best - NEGLIGIBLE:
                return
            last, earlier = here, points.expected

    def _closed_form(self, size: int, statistics: Statistics, like: Fit, data: Data) -> Fit:
        """For a size that the search passed over. Where iterations would empty a state, it gets just one."""
        fit = iterate(data, like.model, statistics, self.settings)
        if intervals.states_with_rows(fit).sum() < size:
            fit = iterate(data, like.model, statistics, replace(self.settings, max_iter=1))
        return replace(fit, baseline=like.baseline)

    @np.errstate(all="ignore")
    def complete(self, winner: int, data: Data) -> None:
        """Tighten every size within reach, and add those that are missing."""
        near = set(self.tighter)
        if winner not in near:
            self._tighten(winner, data)
        if intervals.is_conjugate(self.fits[winner]):
            self._grow(winner, data)
        bounds = self.bounds
        for size in sorted(bounds.keys() - near - {winner}, key=bounds.__getitem__, reverse=True)[
            :MOST_GROWN
        ]:
            # Grown chains may have missed a state that the search found, such as a small one that lies apart.
            grown = self.tighter[size].value if size in self.tighter else -np.inf
            is_whole = intervals.states_with_rows(self.fits[size]).sum() >= size
            if is_whole and bounds[size] > max(max(bounds.values()) - REACH, grown - SLACK):
                self._tighten(size, data)
