"""Random effects on the emissions: all of a subject's levels lie higher or lower by its own amount.

For counts that is a factor on the rates. Effects are normal beforehand, with a `spread` that is learnt. They
are inferred under a mixture of the states in which each subject has weights of its own, so that it may stay
in any one state at no cost. The states' search then runs on the rows with the effects taken out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import digamma, gammaln, xlogy

from ...models.emissions.gaussian.spread import measure
from ...models.tree import Array, pytree, static, stored
from ..data.rows import Rows
from ..kmeans import kmeans
from .residuals import Residuals

FITTED_ROWS = 10_000
"""The subjects in the first so many rows settle the levels and the spread."""

MOST_LEVELS = 8
ROUNDS = 6


class _Panel(NamedTuple):
    """The rows with zeros in their gaps, and a matrix that sums them by subject."""

    x: Float[Array, "n d"]
    seen: Float[Array, "n d"]
    subject: Int[Array, " n"]
    totals: sparse.csr_array

    @classmethod
    def of(cls, rows: Rows) -> "_Panel":
        values, subject = np.asarray(rows.values, float), rows.subjects
        totals = sparse.csr_array((np.ones(len(values)), (subject, np.arange(len(values)))))
        return cls(np.nan_to_num(values), 1.0 * ~np.isnan(values), subject, totals)


class Inferred(NamedTuple):
    """Each subject's effects, with their variances, its rows in each state, and its term of the bound."""

    means: Float[Array, "S d"]
    variances: Float[Array, "S d"]
    counts: Float[Array, "S K"]
    bounds: Float[Array, " S"]


@stored("effects")
@pytree
class Effects:
    """In the data's units. The mixture has these `levels` and `variances`, or for counts these rates.

    The training subjects' own effects have these `means` and `deviations`.
    """

    levels: Float[Array, "K d"]
    variances: Float[Array, "K d"]
    spread: Float[Array, " d"]
    means: Float[Array, "S d"]
    deviations: Float[Array, "S d"]
    are_counts: bool = static(False)

    parts = ("random effects",)

    def _log_densities(self, x: Array, seen: Array, effects: Float[Array, "... d"]) -> Float[Array, "... K"]:
        if self.are_counts:
            return (
                x @ np.log(self.levels).T
                - (seen * np.exp(effects)) @ self.levels.T
                + (x * effects).sum(-1)[..., None]
            )
        center = self.levels.mean(0)
        left, levels = (x - effects - center) * seen, self.levels - center
        constant = np.log(2 * np.pi * self.variances) + levels**2 / self.variances
        return left @ (levels / self.variances).T - (left**2 @ (1 / self.variances).T + seen @ constant.T) / 2

    def _statistics(self, x: Array, seen: Array, shares: Float[Array, "... K"]) -> Float[Array, "2 ... d"]:
        """What rows say of their subject's effect: a total, and what it is to be divided by."""
        if self.are_counts:
            return np.stack([x, seen * (shares @ self.levels)])
        precision = seen * (shares @ (1 / self.variances))
        return np.stack([x * precision - seen * (shares @ (self.levels / self.variances)), precision])

    def _posterior(self, total: Array, weight: Array) -> tuple[Array, Array]:
        """The mean and the variance of an effect. For counts, by Laplace's method."""
        prior = self.spread**-2
        if not self.are_counts:
            return total / (weight + prior), 1 / (weight + prior)
        mean = np.log((total + prior) / (weight + prior))
        for _ in range(3):
            curvature = weight * np.exp(mean) + prior
            mean = mean + ((total - weight * np.exp(mean) - prior * mean) / curvature).clip(-1, 1)
        return mean, 1 / curvature

    def cost(self, means: Float[Array, "S d"], variances: Float[Array, "S d"]) -> Float[Array, " S"]:
        """Occam's factor of each subject's effects."""
        return ((means / self.spread) ** 2 - np.log(variances / self.spread**2)).sum(1) / 2

    def _step(self, panel: _Panel, means: Array, counts: Array) -> tuple[Inferred, Float[Array, "n K"]]:
        """An E-step at these effects and rows in each state, whose bounds it gives, and the next effects."""
        log_weights = digamma(counts + 1) - digamma((counts + 1).sum(1, keepdims=True))
        logs = self._log_densities(panel.x, panel.seen, means[panel.subject]) + log_weights[panel.subject]
        odds = np.exp(logs - (peak := logs.max(1, keepdims=True)))
        shares = odds / (total := odds.sum(1, keepdims=True))
        later, variances = self._posterior(
            *(panel.totals @ each for each in self._statistics(panel.x, panel.seen, shares))
        )
        log_beta = gammaln(counts + 1).sum(1) - gammaln((counts + 1).sum(1)) + gammaln(counts.shape[1])
        bounds = panel.totals @ (peak + np.log(total))[:, 0] + log_beta - (counts * log_weights).sum(1)
        return Inferred(later, variances, panel.totals @ shares, bounds - self.cost(means, variances)), shares

    def _inferred(self, panel: _Panel) -> Inferred:
        """The best of several starts: no effect, and the subject's mean at each level or amid them all."""
        size, rows = len(self.levels), (panel.totals @ panel.seen).clip(1e-9)
        centers, average = np.vstack([self.levels, self.levels.mean(0)]), panel.totals @ panel.x / rows
        starts = (
            np.log((average + 0.5 / rows.clip(1)) / centers[:, None])
            if self.are_counts
            else average - centers[:, None]
        )
        tried = []
        for means in [0 * average, *starts]:
            found = Inferred(means, means, np.zeros((len(means), size)), means[:, 0])
            for _ in range(ROUNDS):
                found = self._step(panel, found.means, found.counts)[0]
            tried.append(found)
        best = np.argmax([each.bounds for each in tried], axis=0)
        found = Inferred(*(np.array(part)[best, np.arange(len(best))] for part in zip(*tried, strict=True)))
        for _ in range(ROUNDS):
            found = self._step(panel, found.means, found.counts)[0]
        return found

    def _learnt(
        self, panel: _Panel, found: Inferred, shares: Array, least: Array
    ) -> tuple["Effects", Inferred]:
        """An M-step, after which the effects average zero."""
        means = found.means - found.means.mean(0)
        spread = np.sqrt((means**2 + found.variances).mean(0))
        own, doubt, rows = means[panel.subject], found.variances[panel.subject], shares.T @ panel.seen + 1e-9
        if self.are_counts:
            levels = variances = (shares.T @ panel.x + 0.5) / (
                shares.T @ (panel.seen * np.exp(own + doubt / 2)) + 0.5
            )
        else:
            center = self.levels.mean(0)
            left = (panel.x - own - center) * panel.seen
            levels = shares.T @ left / rows
            scatter = shares.T @ (left**2 + doubt * panel.seen) - rows * levels**2
            # One row with the pooled variance keeps a small state from narrowing without limit.
            levels, variances = (
                levels + center,
                (scatter + scatter.sum(0) / rows.sum(0)) / (rows + 1) + least**2,
            )
        return replace(self, levels=levels, variances=variances, spread=spread), found._replace(means=means)

    def of(self, rows: Rows) -> Inferred:
        return self._inferred(_Panel.of(rows))

    def labels(self, rows: Rows) -> Int[Array, " n"]:
        found = self.of(rows)
        shares = self._step(_Panel.of(rows), found.means, found.counts)[1]
        return np.unique(shares.argmax(1), return_inverse=True)[1]

    def _taken_from(self, values: Array, baseline: Array) -> Array:
        return np.concatenate([values, baseline], axis=-1) if self.are_counts else values - baseline

    def residuals(self, rows: Rows, causal: bool = False) -> Residuals:
        """If `causal`, each row's effect is the one that its subject's earlier rows suggest."""
        panel = _Panel.of(rows)
        baseline = self._so_far(panel) if causal else self._inferred(panel).means[panel.subject]
        return Residuals.of(rows, self._taken_from(np.asarray(rows.values, float), baseline), baseline)

    def _so_far(self, panel: _Panel) -> Float[Array, "n d"]:
        """All subjects advance side by side."""
        order, lengths = np.argsort(panel.subject, kind="stable"), np.bincount(panel.subject)
        follower, baseline = self.follower(len(lengths)), np.zeros(panel.x.shape)
        for step in range(lengths.max()):
            index = order[np.cumsum(lengths) - lengths + np.minimum(step, lengths - 1)]
            baseline[index[step < lengths]] = follower.baseline[step < lengths]
            follower = follower.advanced(panel.x[index], panel.seen[index])
        return baseline

    def continued(self, rows: Rows | None, left: Float[Array, "S n d"]) -> Float[Array, "S n d"]:
        """Draws for the population as draws for this subject, or for new ones."""
        rng, means, deviations = np.random.default_rng(0), 0.0, self.spread
        if rows is not None:
            found = self.of(rows)
            means, deviations = found.means[-1], np.sqrt(found.variances[-1])
        effects = means + deviations * rng.normal(size=(len(left), 1, len(self.spread)))
        if not self.are_counts:
            return left + effects
        # Thinning lowers a Poisson's rate exactly, and so does adding further events raise it.
        factors = np.exp(effects)
        nearest = np.abs(np.sqrt(left)[..., None, :] - np.sqrt(self.levels)).sum(-1).argmin(-1)
        kept = rng.binomial(left.astype(int), np.minimum(factors, 1))
        return kept + rng.poisson(self.levels[nearest] * np.maximum(factors - 1, 0)).astype(float)

    def follower(self, *batch: int) -> "Follower":
        size, d = self.levels.shape
        return Follower(
            self, np.zeros((2, *batch, size, d)), np.ones((*batch, size, size)), np.zeros((*batch, size))
        )

    def level_draws(self, means: Float[Array, "K d"], n_draws: int, rng: np.random.Generator) -> Array:
        """Of the error in all the levels that comes from having seen only so many subjects."""
        shifts = self.spread / np.sqrt(len(self.means)) * rng.normal(size=(n_draws, 1, len(self.spread)))
        return means * np.expm1(shifts) if self.are_counts else shifts + 0 * means


class Follower(NamedTuple):
    """A subject's effect given its rows so far, for each state that it may have begun in."""

    effects: Effects
    statistics: Float[Array, "2 ... K d"]
    counts: Float[Array, "... K K"]
    log_odds: Float[Array, "... K"]

    @property
    def baseline(self) -> Float[Array, "... d"]:
        best = self.log_odds.argmax(-1)[..., None, None]
        return np.take_along_axis(self.effects._posterior(*self.statistics)[0], best, -2)[..., 0, :]

    def advanced(self, x: Float[Array, "... d"], seen: Float[Array, "... d"]) -> "Follower":
        own, size = self.effects, self.counts.shape[-1]
        x, seen, (means, variances) = x[..., None, :], seen[..., None, :], own._posterior(*self.statistics)
        is_first = self.counts.sum(-1, keepdims=True) == size
        logs = own._log_densities(x, seen, means) + np.log(self.counts / self.counts.sum(-1, keepdims=True))
        shares = np.where(is_first, np.eye(size), np.exp(logs - np.logaddexp.reduce(logs, -1, keepdims=True)))
        statistics = self.statistics + own._statistics(x + 0 * means, seen, shares)
        later, later_variances = own._posterior(*statistics)
        # The row's predictive, by Laplace's method about the effect that it leads to.
        fit = (
            shares
            * (own._log_densities(x, seen, later) + np.log(self.counts / self.counts.sum(-1, keepdims=True)))
            - xlogy(shares, shares)
        ).sum(-1)
        moved = ((later - means) ** 2 / variances + np.log(variances / later_variances)).sum(-1) / 2
        return Follower(own, statistics, self.counts + shares, self.log_odds + fit - moved)

    def after(self, row: Float[Array, " d"]) -> tuple["Follower", Float[Array, " w"], float]:
        """The next follower, the row's residual, and the log density of the cells that it leaves out."""
        return (
            self.advanced(np.nan_to_num(row), 1.0 * ~np.isnan(row)),
            self.effects._taken_from(row, self.baseline),
            0.0,
        )


def _fitted(
    panel: _Panel, start: Effects, labels: Array, means: Array, least: Array
) -> tuple[float, Effects]:
    shares = np.eye(labels.max() + 1)[labels]
    found = Inferred(means, 0 * means + start.spread**2 / 100, panel.totals @ shares, means[:, 0])
    effects, found = start._learnt(panel, found, shares, least)
    for number in range(4 * ROUNDS):
        if number in (ROUNDS, 3 * ROUNDS):
            found = effects._inferred(panel)
        effects, found = effects._learnt(panel, *effects._step(panel, found.means, found.counts), least)
    return found.bounds.sum() - effects.levels.size * np.log(len(labels)) / (1 + effects.are_counts), effects


def find_effects(
    rows: Rows, are_counts: bool, size: int, tries_all: bool, rng: np.random.Generator
) -> tuple[Effects, float]:
    """With the number of levels that BIC prefers, up to `size`, and Occam's factor of all the effects."""
    end = np.searchsorted(rows.subjects, max(rows.subjects[:FITTED_ROWS][-1], 9), side="right")
    some = rows.between(0, int(end))
    panel, (scaling, _, step, _) = _Panel.of(some), measure(some.profile())
    average = (panel.totals @ panel.x + scaling.center) / (panel.totals @ panel.seen + 1)
    if are_counts:
        means, unit = np.log((average + 0.1) / (scaling.center + 0.1)), np.ones(len(step))
        points = np.sqrt(panel.x / np.exp(means[panel.subject]))
    else:
        means, unit = average - scaling.center, scaling.unit
        points = (panel.x - means[panel.subject] - scaling.center) / unit * panel.seen
    start = Effects(scaling.center[None], unit[None], unit, means, means, are_counts)
    best, least = (-np.inf, start), scaling.unit * np.maximum(step / 2, 1e-6)
    for count in range(1, min(size, MOST_LEVELS) + 1):
        found = _fitted(panel, start, kmeans(points, some.weights, count, rng), means, least)
        if count > len(best[1].levels) + 1 and found[0] <= best[0] and not tries_all:
            break
        best = max(best, found, key=lambda each: each[0])
    effects, own = best[1], best[1].of(rows)
    cost = effects.cost(own.means, own.variances).sum() + len(step) / 2 * np.log(2 * len(own.means))
    return replace(effects, means=own.means, deviations=np.sqrt(own.variances)), float(cost)
