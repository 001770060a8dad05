"""Random effects on the levels: all of a subject's lie higher or lower by its own amount in each column.

For counts and positive values that is a factor. Effects are normal beforehand, with a `spread` that is
learnt. They are inferred under a mixture of regressions in which each subject has weights of its own, so that
it may stay in any one state at no cost. The states' search then runs on the rows with the effects taken out.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import digamma, gammaln, xlogy

from ...models.emissions.base import RowEmission
from ...models.emissions.columns import Scaling
from ...models.emissions.covariates import Covariates
from ...models.emissions.terms.effects import WithEffects
from ...models.tree import Array, pytree, static, stored
from ..data.rows import Rows
from .residuals import Residuals

ROUNDS = 6

SHIFT, SCALE, RATE = 1, 2, 3
"""An effect is added to a value, or its exponential multiplies a value or a rate."""

LINKS = {
    "gaussian": SHIFT,
    "student": SHIFT,
    "lognormal": SCALE,
    "gamma": SCALE,
    "poisson": RATE,
    "negative-binomial": RATE,
}

FARTHEST = 4.0
"""The deviations at which a drawn effect ends."""


class Cells(NamedTuple):
    """The columns that have effects, with logs for positive values and zeros in gaps, and [1, covariates]."""

    x: Float[Array, "... d"]
    seen: Float[Array, "... d"]
    z: Float[Array, "... q"]

    def at(self, index: object) -> "Cells":
        return Cells(*(each[index] for each in self))


class Panel(NamedTuple):
    """`totals` is a matrix that sums the rows by subject."""

    cells: Cells
    subject: Int[Array, " n"]
    totals: sparse.csr_array

    @classmethod
    def of(cls, cells: Cells, subject: Int[Array, " n"]) -> "Panel":
        return cls(
            cells, subject, sparse.csr_array((np.ones(len(subject)), (subject, np.arange(len(subject)))))
        )


class Inferred(NamedTuple):
    """Each subject's effects, with their variances, its rows in each state, and its term of the bound."""

    means: Float[Array, "S d"]
    variances: Float[Array, "S d"]
    counts: Float[Array, "S K"]
    bounds: Float[Array, " S"]


def _times(table: Float[Array, "*n a b"], vectors: Float[Array, "... b"]) -> Float[Array, "... a"]:
    return vectors @ table.T if table.ndim == 2 else np.einsum("...ab,...b->...a", table, vectors)


@stored("effects")
@pytree
class Effects:
    """Each of the table's w columns has one of the `links`, or else 0. Those with a link are the d below.

    The mixture has `coefs` on [1, the `given` `covariates`] and `variances`, on the scale of the link. A
    count with the mean μ has the variance μ + `variances` μ². The training subjects' own effects have these
    `means` and `deviations`. `errors` is a square root of the covariance that the effects add to that of the
    `coefs`. If it `has_doubt`, the subjects' rows are so few that the states' fit must allow for that.
    """

    links: Int[Array, " w"]
    covariates: Int[Array, " c"]
    given: Covariates
    coefs: Float[Array, "K d q"]
    variances: Float[Array, "K d"]
    spread: Float[Array, " d"]
    means: Float[Array, "S d"]
    deviations: Float[Array, "S d"]
    errors: Float[Array, "d K q r"]
    has_doubt: bool = static(False)

    parts = ("random effects",)

    @property
    def columns(self) -> Int[Array, " d"]:
        return np.flatnonzero(self.links)

    @property
    def are_counts(self) -> Bool[Array, " d"]:
        return self.links[self.columns] == RATE

    @property
    def width(self) -> int:
        """Of the residuals, which are laid out as `WithEffects` reads them."""
        return len(self.links) * (1 + int(self.are_counts.any()) + self.has_doubt)

    def around(self, emission: RowEmission, scaling: Scaling) -> RowEmission:
        """The emission as it reads the residuals."""
        if self.width == len(self.links):
            return emission
        added, multiplied = (self.links == SHIFT) / scaling.unit, 1.0 * (self.links == SCALE)
        if self.are_counts.any():
            added, multiplied = np.append(added, self.links == RATE), np.append(multiplied, 0 * multiplied)
        return WithEffects(emission, added, multiplied, len(self.links), self.has_doubt)

    def cells(self, values: Float[Array, "... w"]) -> Cells:
        x, is_scaled = values[..., self.columns], self.links[self.columns] == SCALE
        x = np.where(is_scaled, np.log(np.where(x > 0, x, np.nan)), x)
        z = np.append(np.ones((*x.shape[:-1], 1)), self.given.design(values[..., self.covariates], None), -1)
        return Cells(np.nan_to_num(x), 1.0 * ~np.isnan(x), z)

    def panel(self, rows: Rows) -> Panel:
        return Panel.of(self.cells(np.asarray(rows.values, float)), rows.subjects)

    def predictors(self, z: Float[Array, "... q"]) -> Float[Array, "*n K d"]:
        """With no covariates, they have no axis over the rows."""
        return np.tensordot(z, self.coefs, (-1, -1)) if len(self.covariates) else self.coefs[..., 0]

    @property
    def _precisions(self) -> Float[Array, "K d"]:
        return 1 / np.where(self.are_counts, 1.0, self.variances)

    def _log_densities(self, cells: Cells, effects: Float[Array, "... d"]) -> Float[Array, "... K"]:
        """Those of counts lack the terms in which no mean occurs."""
        counts, center, precisions = self.are_counts, self.coefs[..., 0].mean(0), self._precisions
        seen, predictors = cells.seen * ~counts, self.predictors(cells.z)
        left, levels = (cells.x - effects - center) * seen, predictors - center
        constant = np.log(2 * np.pi / precisions) + levels**2 * precisions
        logs = _times(levels * precisions, left) - (left**2 @ precisions.T + _times(constant, seen)) / 2
        if not counts.any():
            return logs
        x, log_means = cells.x[..., None, counts], predictors[..., counts] + effects[..., None, counts]
        shape = 1 / np.maximum(self.variances[:, counts], 1e-20)
        terms = x * log_means - (x + shape) * np.log1p(np.exp(log_means) / shape)
        return logs + (cells.seen[..., None, counts] * terms).sum(-1)

    def _statistics(
        self, cells: Cells, effects: Float[Array, "... d"], shares: Float[Array, "... K"]
    ) -> Float[Array, "2 ... d"]:
        """What rows say of their subject's effect: a total, and what it is to be divided by."""
        counts, predictors = self.are_counts, self.predictors(cells.z)
        weight = cells.seen * (shares @ self._precisions)
        total = cells.x * weight - cells.seen * _times((predictors * self._precisions).mT, shares)
        if counts.any():
            rates = np.exp(predictors[..., counts])
            worth = shares[..., None] / (
                1 + self.variances[:, counts] * rates * np.exp(effects[..., None, counts])
            )
            total[..., counts] = cells.x[..., counts] * worth.sum(-2)
            weight[..., counts] = cells.seen[..., counts] * (worth * rates).sum(-2)
        return np.stack([total, weight])

    def _posterior(self, total: Array, weight: Array) -> tuple[Array, Array]:
        """The mean and the variance of an effect. For counts, by Laplace's method."""
        prior, counts = self.spread**-2, self.are_counts
        means, variances = total / (weight + prior), 1 / (weight + prior)
        if counts.any():
            total, weight, prior = total[..., counts], weight[..., counts], prior[counts]
            mean = np.log((total + prior) / (weight + prior))
            for _ in range(3):
                curvature = weight * np.exp(mean) + prior
                mean = mean + ((total - weight * np.exp(mean) - prior * mean) / curvature).clip(-1, 1)
            means[..., counts], variances[..., counts] = mean, 1 / curvature
        return means, variances

    def cost(self, means: Float[Array, "S d"], variances: Float[Array, "S d"]) -> Float[Array, " S"]:
        """Occam's factor of each subject's effects."""
        return ((means / self.spread) ** 2 - np.log(variances / self.spread**2)).sum(1) / 2

    def step(self, panel: Panel, means: Array, counts: Array) -> tuple[Inferred, Float[Array, "n K"]]:
        """An E-step at these effects and rows in each state, whose bounds it gives, and the next effects."""
        log_weights = digamma(counts + 1) - digamma((counts + 1).sum(1, keepdims=True))
        effects = means[panel.subject]
        logs = self._log_densities(panel.cells, effects) + log_weights[panel.subject]
        odds = np.exp(logs - (peak := logs.max(1, keepdims=True)))
        shares = odds / (total := odds.sum(1, keepdims=True))
        later, variances = self._posterior(
            *(panel.totals @ each for each in self._statistics(panel.cells, effects, shares))
        )
        log_beta = gammaln(counts + 1).sum(1) - gammaln((counts + 1).sum(1)) + gammaln(counts.shape[1])
        bounds = panel.totals @ (peak + np.log(total))[:, 0] + log_beta - (counts * log_weights).sum(1)
        return Inferred(later, variances, panel.totals @ shares, bounds - self.cost(means, variances)), shares

    def starts(self, panel: Panel) -> list[Float[Array, "S d"]]:
        """The effects that put each subject's mean at each level, and those that put it amid them all."""
        (x, seen, z), counts, starts = panel.cells, self.are_counts, []
        predictors, totals, rows = self.predictors(z), panel.totals @ x, (panel.totals @ seen).clip(1e-9)
        means = np.where(counts, np.exp(predictors * counts), predictors)
        for level in [*np.moveaxis(means, -2, 0), means.mean(-2)]:
            expected = panel.totals @ (seen * level)
            starts.append((totals - expected) / rows)
            starts[-1][:, counts] = np.log((totals[:, counts] + 0.5) / expected[:, counts].clip(1e-9))
        return starts

    def inferred(self, panel: Panel) -> Inferred:
        """The best of several starts, among which is that of no effect."""
        starts, tried = self.starts(panel), []
        for means in [0 * starts[0], *starts]:
            found = Inferred(means, means, np.zeros((len(means), len(self.coefs))), means[:, 0])
            for _ in range(ROUNDS):
                found = self.step(panel, found.means, found.counts)[0]
            tried.append(found)
        best = np.argmax([each.bounds for each in tried], axis=0)
        found = Inferred(*(np.array(part)[best, np.arange(len(best))] for part in zip(*tried, strict=True)))
        for _ in range(ROUNDS):
            found = self.step(panel, found.means, found.counts)[0]
        return found

    def of(self, rows: Rows) -> Inferred:
        return self.inferred(self.panel(rows))

    def labels(self, rows: Rows) -> Int[Array, " n"]:
        found = self.inferred(panel := self.panel(rows))
        return np.unique(self.step(panel, found.means, found.counts)[1].argmax(1), return_inverse=True)[1]

    def by_column(self, own: Float[Array, "... d"]) -> Float[Array, "... w"]:
        """With zeros for the columns that have no effect."""
        result = np.zeros((*own.shape[:-1], len(self.links)))
        result[..., self.columns] = own
        return result

    def _laid_out(self, left: Array, baseline: Array, deviations: Array) -> Float[Array, "... width"]:
        exposures = [baseline] if self.are_counts.any() else []
        return np.concatenate([left, *exposures, *([deviations] if self.has_doubt else [])], axis=-1)

    def taken_from(self, values: Array, baseline: Array, deviations: Array) -> tuple[Array, Array]:
        """The residuals, and the log of their Jacobian."""
        logs = baseline * (self.links == SCALE)
        left = values * np.exp(-logs) - baseline * (self.links == SHIFT)
        return self._laid_out(left, baseline, deviations), -(logs * (values > 0)).sum(-1)

    def residuals(self, rows: Rows, causal: bool = False) -> Residuals:
        """If `causal`, each row's effect is the one that its subject's earlier rows suggest."""
        panel = self.panel(rows)
        if causal:
            effects, deviations = self._so_far(panel), np.zeros(panel.cells.x.shape)
        else:
            found = self.inferred(panel)
            # Walsh's signs, under which the doubts about two columns are uncorrelated over the subjects.
            signs = (-1.0) ** np.bitwise_count(panel.subject[:, None] & np.arange(len(self.spread)))
            effects, deviations = found.means[panel.subject], signs * np.sqrt(found.variances)[panel.subject]
        baseline = self.by_column(effects)
        values, log_rest = self.taken_from(
            np.asarray(rows.values, float), baseline, self.by_column(deviations)
        )
        return Residuals.of(rows, values, baseline, log_rest, self.links > SHIFT)

    def _so_far(self, panel: Panel) -> Float[Array, "n d"]:
        """All subjects advance side by side."""
        order, lengths = np.argsort(panel.subject, kind="stable"), np.bincount(panel.subject)
        follower, baseline = self.follower(len(lengths)), np.zeros(panel.cells.x.shape)
        for step in range(lengths.max()):
            index = order[np.cumsum(lengths) - lengths + np.minimum(step, lengths - 1)]
            baseline[index[step < lengths]] = follower.baseline[step < lengths]
            follower = follower.advanced(panel.cells.at(index))
        return baseline

    def _belief(self, rows: Rows | None) -> tuple[Float[Array, " w"], Float[Array, " w"]]:
        """The means and the deviations of the effects of the last of these subjects, or of a new one."""
        if rows is None:
            return np.zeros(len(self.links)), self.by_column(self.spread)
        found = self.of(rows)
        return self.by_column(found.means[-1]), self.by_column(np.sqrt(found.variances[-1]))

    def to_draw(self, rows: Rows | None, blank: Float[Array, "n w"]) -> Float[Array, "n width"]:
        """What draws are given. Counts are drawn at the highest effect, and `continued` thins them."""
        means, deviations = self._belief(rows)
        return self._laid_out(
            blank, np.broadcast_to(means + FARTHEST * deviations, blank.shape), np.zeros(blank.shape)
        )

    def restored(self, left: Float[Array, "... w"], effects: Float[Array, "... w"]) -> Float[Array, "... w"]:
        """Counts were never changed."""
        return left * np.exp(effects * (self.links == SCALE)) + effects * (self.links == SHIFT)

    def continued(self, rows: Rows | None, left: Float[Array, "S n w"], seed: int) -> Float[Array, "S n w"]:
        """Draws for the population as draws for this subject, or for new ones."""
        rng, (means, deviations), counts = np.random.default_rng(seed), self._belief(rows), self.links == RATE
        noise = rng.normal(size=(len(left), 1, len(means))).clip(-FARTHEST, FARTHEST)
        drawn, kept = self.restored(left, means + deviations * noise), np.exp(deviations * (noise - FARTHEST))
        drawn[..., counts] = rng.binomial(left[..., counts].astype(int), kept[..., counts])
        return drawn

    def follower(self, *batch: int) -> "Follower":
        size, d = self.variances.shape
        return Follower(
            self, np.zeros((2, *batch, size, d)), np.ones((*batch, size, size)), np.zeros((*batch, size))
        )

    def level_draws(
        self, means: Float[Array, "K w"], n_draws: int, rng: np.random.Generator
    ) -> Float[Array, "S K w q"]:
        """Of the errors that states at these means share with the nearest levels, which residuals hide."""
        levels, own = self.coefs[..., 0], means[:, self.columns]
        own = np.where(self.links[self.columns] == SHIFT, own, np.log(np.abs(own) + 1e-300))
        precisions = np.where(self.are_counts, np.exp(levels * self.are_counts), self._precisions)
        nearest = ((own[:, None] - levels) ** 2 * precisions.mean(0)).sum(-1).argmin(1)
        draws = rng.normal(size=(n_draws, len(self.errors), self.errors.shape[-1]))
        return self.by_column(np.einsum("dkqr,sdr->skqd", self.errors[:, nearest], draws)).mT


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

    def advanced(self, cells: Cells) -> "Follower":
        own, size, cells = self.effects, self.counts.shape[-1], cells.at(np.s_[..., None, :])
        means, variances = own._posterior(*self.statistics)
        is_first = self.counts.sum(-1, keepdims=True) == size
        log_weights = np.log(self.counts / self.counts.sum(-1, keepdims=True))
        logs = own._log_densities(cells, means) + log_weights
        shares = np.where(is_first, np.eye(size), np.exp(logs - np.logaddexp.reduce(logs, -1, keepdims=True)))
        statistics = self.statistics + own._statistics(cells, means, shares)
        later, later_variances = own._posterior(*statistics)
        # The row's predictive, by Laplace's method about the effect that it leads to.
        fit = (shares * (own._log_densities(cells, later) + log_weights) - xlogy(shares, shares)).sum(-1)
        moved = ((later - means) ** 2 / variances + np.log(variances / later_variances)).sum(-1) / 2
        return Follower(own, statistics, self.counts + shares, self.log_odds + fit - moved)

    def after(self, row: Float[Array, " w"]) -> tuple["Follower", Float[Array, " width"], float]:
        """The next follower, the row's residual, and the log of its Jacobian."""
        own = self.effects
        left, log_rest = own.taken_from(row, own.by_column(self.baseline), np.zeros(len(row)))
        return self.advanced(own.cells(row)), left, float(log_rest)
