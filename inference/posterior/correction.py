"""A closed-form fit, corrected for the doubt about its labels with as little work as it needs.

docs/uncertainty.md explains the steps.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.factors.base import Sites
from ...models.factors.grid import Quadrature
from ...models.model import Model
from ...models.tree import Array, stored
from ..generic import unconstrained
from ..vbem.step import maximize
from . import stay_shapes, truncation
from .chains import Chains, Points, bridged
from .conditionals import BATCH, Conditionals, Region, draw, draw_near, seeds_from
from .fit import Fit
from .response import HIGHEST_RATE, Response, response
from .weighting import MOST_MEMORY, Estimate, effective_share, log_mean, resampled

GAUSSIAN = 0.8
"""Weights that keep this share of the draws would move no quantile by more than their own noise."""

PILOT, KEPT = 2 * BATCH, 24 * BATCH

FEWEST_STEPS, MOST_STEPS = 24, 160
"""Of each chain."""

MIXED = 0.1
"""Chains stop once they remember no more than this of a quarter of their steps ago."""

STUCK = 0.1
"""Chains that accept fewer of their steps are in too many dimensions to add anything."""

MOST_CUT = 0.5
"""If more of the changes of linear response are impossible, the posterior is nothing like Gaussian."""

WORK = 4e9
"""Rows times states times features, summed over the E-steps that one correction may take: a second or so."""

ROWS_PER_DRAW, GRID_WORK, STICK_WORK = 300, 2.5e5, 1e3
"""What a draw costs in those terms, and what a parameter on a grid and a transition each add."""


class Method(StrEnum):
    """Where a fit's intervals come from."""

    MEAN_FIELD = "mean-field"
    CLOSED_FORM = "closed form"
    RESPONSE = "linear response"
    CHAINS = "Markov chains"
    ANNEALING = "annealing"
    OWN = "the method's own"
    UNTRUSTED = "untrusted"


@stored("correction")
@dataclass(frozen=True, eq=False)
class Correction:
    """What gives corrected draws of the fit whose emission has the statistics `of`, without its rows.

    Linear response has a `center` and `directions`, chains have the `proposals` and `seeds` of their draws,
    and annealing has unconstrained `points`. `evidence` is that of one labelling, and then its error.
    Of a process, only the `kept` states are corrected. `shapes` are the probabilities of those of stays.
    """

    method: str
    of: Float[Array, "..."]
    evidence: Float[Array, " 2"] | None = None
    center: Float[Array, " F"] | None = None
    directions: Float[Array, "R F"] | None = None
    proposals: Float[Array, "S F"] | None = None
    seeds: Int[Array, " S"] | None = None
    points: Float[Array, "S P"] | None = None
    kept: Int[Array, " k"] | None = None
    shapes: Float[Array, "K rungs"] | None = None

    @property
    def estimate(self) -> Estimate | None:
        return None if self.evidence is None else Estimate(*self.evidence.tolist())

    def summary_draws(self, fit: Fit, n_draws: int, reach: float = 1.0) -> Sites:
        """With the doubts that the program has no sites for: about a baseline, and the shapes of stays.

        They are the same at each call, but that linear response goes only this share, `reach`, of its way.
        """
        own = self if self.directions is None else replace(self, directions=reach * self.directions)
        sites, rng = fit.reported(own.draws(fit, n_draws, 0), 0), np.random.default_rng(1)
        return (
            sites if self.shapes is None else sites | {"shapes": stay_shapes.drawn(self.shapes, n_draws, rng)}
        )

    def draws(self, fit: Fit, n_draws: int, seed: int) -> Sites:
        """Of the sites. For a point estimate, their spread is its standard error."""
        rng = np.random.default_rng(seed)
        if self.kept is not None:
            short = truncation.resized(fit, np.isin(np.arange(fit.model.capacity), self.kept), len(self.kept))
            short = replace(short, posterior=maximize(short.model, short.statistics, point=False).posterior)
            return truncation.completed(
                replace(self, kept=None).draws(short, n_draws, seed), fit, self.kept, seed
            )
        if self.points is not None:
            return unconstrained.sites_at(fit.model, self.points[_some(len(self.points), n_draws, rng)])
        if self.proposals is not None and self.seeds is not None:
            index = _some(len(self.seeds), n_draws, rng)
            return draw(fit.model, self.proposals[index], self.seeds[index]).sites
        if self.directions is None:
            return replace(fit, point=False).parameter_draws(n_draws, seed)
        changes = _balanced_normal(n_draws, len(self.directions), rng) @ self.directions
        return draw_near(fit.model, self.center, changes, seeds_from(rng, n_draws))[1].sites


def _some(held: int, count: int, rng: np.random.Generator) -> Int[Array, " count"]:
    return np.resize(rng.permutation(held), count)


def _balanced_normal(count: int, size: int, rng: np.random.Generator) -> Float[Array, "count size"]:
    half = rng.normal(size=(-(-count // 2), size))
    return rng.permutation(np.concatenate([half, -half]))[:count]


class Found(NamedTuple):
    """`evidence` is that of one labelling's region. `points` are posterior draws, if any were scored."""

    method: Method
    evidence: Estimate
    linear: Response
    points: Points | None = None

    def record(self, of: Float[Array, "..."]) -> Correction:
        record = Correction(str(self.method), of, np.array(self.evidence))
        if self.method is Method.RESPONSE:
            return replace(record, center=self.linear.center, directions=self.linear.directions)
        if self.points is None:
            return record
        return replace(record, proposals=self.points.proposals, seeds=self.points.seeds)


def affordable_steps(conditionals: Conditionals) -> int:
    """Of all the chains, within the work that is allowed."""
    model = conditionals.model
    parts = jax.tree.leaves(model.emission, lambda part: isinstance(part, Quadrature))
    grids = sum(part.natural.shape[-2] for part in parts if isinstance(part, Quadrature))
    each: float = (len(conditionals.data.rows) + ROWS_PER_DRAW) * model.cost
    each += GRID_WORK * grids * model.emission.n_components
    each += STICK_WORK * model.capacity * (not model.structure.is_local)
    return int(min(WORK / (BATCH * model.capacity * each), MOST_STEPS))


def _weighted(
    region: Region, linear: Response, count: int, rng: np.random.Generator
) -> tuple[Points, Array, float]:
    """Draws by linear response, their log importance weights, and the share whose changes were cut.

    The weights are those of θ and ε together, with the density of ε given θ that a Gaussian posterior would
    have. They are then all equal, however many the parameters, and their mean is the evidence in any case.
    """
    conditionals, seeds = region.conditionals, seeds_from(rng, count)
    noise, precision = _balanced_normal(count, len(linear.rates), rng), 1 / (1 - linear.rates)
    proposals, drawn, cut = draw_near(conditionals.model, linear.center, noise @ linear.directions, seeds)
    points = Points.of(region, proposals, seeds, drawn)
    implied = (points.expected - linear.center) @ linear.loadings.T
    log_ratio = (noise**2 - precision * (noise - implied) ** 2 + np.log(precision)).sum(1) / 2
    return points, points.log_weights(conditionals, proposals) + log_ratio, cut


def is_sound(model: Model, linear: Response) -> bool:
    """Whether the response is that of a maximum, and labels could make most of its changes."""
    rng = np.random.default_rng(0)
    changes = _balanced_normal(BATCH, len(linear.rates), rng) @ linear.directions
    return (
        linear.largest_rate < HIGHEST_RATE
        and draw_near(model, linear.center, changes, seeds_from(rng, BATCH))[2] < MOST_CUT
    )


def _starts(log_weights: Float[Array, " S"], rng: np.random.Generator) -> Int[Array, " chain"]:
    """Weights that are tempered until they start the chains apart. None starts at an impossible draw."""
    while effective_share(log_weights) < 0.4 * np.isfinite(log_weights).mean():
        log_weights = log_weights / 2
    return resampled(log_weights, BATCH, rng)


def sampled(
    region: Region, points: Points, log_weights: Float[Array, " S"], steps: int, rng: np.random.Generator
) -> tuple[Points, Estimate, bool] | None:
    """Draws by chains from among these points, the evidence, and whether they mixed. None if stuck."""
    if not np.isfinite(log_weights).any():
        return None
    chains = Chains(region, points.at(_starts(log_weights, rng)), rng)
    for step in range(1, steps + 1):
        chains.step()
        if step == 8 and chains.acceptance < STUCK:
            return None
        if step >= 2 * FEWEST_STEPS and step % 8 == 0 and chains.memory(0.15) < MIXED:
            break
    kept = chains.kept(KEPT)
    return kept, bridged(region, kept, 8 * BATCH, rng), chains.memory(1.0) < MOST_MEMORY


@np.errstate(all="ignore")
def correct(
    conditionals: Conditionals,
    statistics: Float[Array, " F"],
    holds: Bool[Array, " K"],
    most_steps: int = MOST_STEPS,
) -> Found:
    """From the statistics of a fit, in which the states that `holds` marks have rows."""
    rng, linear = np.random.default_rng(0), response(conditionals, statistics)
    region, steps = (
        Region(conditionals, linear.center, holds),
        min(affordable_steps(conditionals), most_steps),
    )
    bound, is_peak = Estimate(linear.bound, 0.0), linear.largest_rate < HIGHEST_RATE
    if steps < 2:
        method = Method.RESPONSE if is_sound(conditionals.model, linear) else Method.UNTRUSTED
        return Found(method, Estimate(linear.bound + linear.gap, 0.0), linear)
    points, log_weights, cut = _weighted(region, linear, PILOT, rng)
    has_spare = (conditionals.live & ~holds).any()
    is_gaussian = is_peak and not has_spare and effective_share(log_weights) > GAUSSIAN
    if (
        not is_gaussian
        and steps >= FEWEST_STEPS
        and (found := sampled(region, points, log_weights, steps, rng))
    ):
        kept, evidence, has_mixed = found
        return Found(Method.CHAINS if has_mixed else Method.UNTRUSTED, max(evidence, bound), linear, kept)
    method = Method.RESPONSE if is_peak and cut < MOST_CUT else Method.UNTRUSTED
    return Found(method, max(log_mean(log_weights), bound), linear)
