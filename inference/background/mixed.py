"""Learning the subjects' `Effects`: a mixture of generalised linear mixed models, by EM.

The coefficients and the effects move together, by Henderson's equations. One after the other they would
crawl, since a covariate that is the same throughout a subject trades off against its effect.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import block_diag
from scipy.special import gammaln

from ...models.emissions import REGRESSIONS
from ...models.emissions.covariates import Covariates
from ...models.emissions.gaussian.spread import measure
from ...models.tree import Array
from ..data.rows import Rows
from ..kmeans import kmeans
from .effects import LINKS, RATE, ROUNDS, Effects, Inferred, Panel

FITTED_ROWS, FEWEST_FITTED = 10_000, 10
"""Subjects with about so many rows, and at least so many of them, settle the number of levels."""

MOST_LEVELS = 8

RIDGE = 1e-3
"""Rows' worth of damping on a step, for a level whose rows leave a coefficient undetermined."""

LEAST_DISPERSION = 1e-6


class _Columns(NamedTuple):
    """Which columns depend on the covariates, which are negative binomial, and their least deviations."""

    are_regressed: Bool[Array, " d"]
    are_dispersed: Bool[Array, " d"]
    least: Float[Array, " d"]


class _Equations(NamedTuple):
    """Of one column: the information and the score of its coefficients and of the subjects' effects."""

    information: Float[Array, "Kq Kq"]
    crossed: Float[Array, "S Kq"]
    precisions: Float[Array, " S"]
    score: Float[Array, " Kq"]
    own_scores: Float[Array, " S"]

    @classmethod
    def of(
        cls, effects: Effects, panel: Panel, found: Inferred, shares: Array, column: int, q: int
    ) -> "_Equations":
        x, z, variances = panel.cells.x[:, column, None], panel.cells.z[:, :q], effects.variances[:, column]
        means, shares = found.means[:, column], shares * panel.cells.seen[:, column, None]
        predictors = z @ effects.coefs[:, column, :q].T + means[panel.subject, None]
        if effects.are_counts[column]:
            rates = np.exp(predictors + found.variances[panel.subject, column, None] / 2)
            worth = shares / (1 + variances * rates)
            weights, scores = worth * rates, worth * (x - rates)
        else:
            weights, scores = shares / variances, shares / variances * (x - predictors)
        ridge, prior = (
            RIDGE * weights.sum(1).mean() + 1e-12 * effects.spread[column] ** -2,
            effects.spread[column] ** -2,
        )
        return cls(
            block_diag(*((z.T * each) @ z + ridge * np.eye(q) for each in weights.T)),
            np.hstack([panel.totals @ (each[:, None] * z) for each in weights.T]),
            panel.totals @ weights.sum(1) + prior,
            (scores.T @ z).ravel(),
            panel.totals @ scores.sum(1) - prior * means,
        )

    @property
    def covariance(self) -> Float[Array, "Kq Kq"]:
        """Of the coefficients, with the effects integrated out."""
        return np.linalg.inv(self.information - self.crossed.T / self.precisions @ self.crossed)

    @property
    def hidden(self) -> Float[Array, "Kq Kq"]:
        """A square root of the part of that which a fit with the effects taken out does not show."""
        variances, axes = np.linalg.eigh(self.covariance - np.linalg.inv(self.information))
        return axes * np.sqrt(variances.clip(0))


def _equations(
    effects: Effects, panel: Panel, found: Inferred, shares: Array, columns: _Columns
) -> Iterator[tuple[int, int, _Equations]]:
    """Each column, with its number of coefficients."""
    for column, is_regressed in enumerate(columns.are_regressed):
        q = effects.coefs.shape[-1] if is_regressed else 1
        yield column, q, _Equations.of(effects, panel, found, shares, column, q)


def _variances(effects: Effects, panel: Panel, found: Inferred, shares: Array, columns: _Columns) -> Array:
    variances, (x, seen, z) = effects.variances.copy(), panel.cells
    for column, is_count in enumerate(effects.are_counts):
        own, doubt = shares * seen[:, column, None], found.variances[panel.subject, column, None]
        predictors = z @ effects.coefs[:, column].T + found.means[panel.subject, column, None]
        if not is_count:
            scatter, rows = (own * ((x[:, column, None] - predictors) ** 2 + doubt)).sum(0), own.sum(0) + 1e-9
            # One row with the pooled variance keeps a small state from narrowing without limit.
            variances[:, column] = (scatter + scatter.sum() / rows.sum()) / (rows + 1) + columns.least[
                column
            ] ** 2
        elif columns.are_dispersed[column]:
            rates = np.exp(predictors)
            own = own / (1 + variances[:, column] * rates) ** 2
            excess = (own * ((x[:, column, None] - rates) ** 2 + rates**2 * doubt - rates)).sum()
            variances[:, column] = max(excess / ((own * rates**2).sum() + 1e-300), LEAST_DISPERSION)
    return variances


def _learnt(
    effects: Effects, panel: Panel, found: Inferred, shares: Array, columns: _Columns
) -> tuple[Effects, Inferred]:
    """An M-step. The spread allows for the doubt about the coefficients, as REML does."""
    coefs, spread, means, variances = (each.copy() for each in (effects.coefs, effects.spread, *found[:2]))
    for column, q, own in _equations(effects, panel, found, shares, columns):
        covariance, pull = own.covariance, own.crossed / own.precisions[:, None]
        step = covariance @ (own.score - own.own_scores @ pull)
        own_steps = own.own_scores / own.precisions - pull @ step
        if effects.are_counts[column]:
            # Newton's step can be far too long, so a long one is cut to about its logarithm.
            step, own_steps = np.arcsinh(step), np.arcsinh(own_steps)
        coefs[:, column, :q] += step.reshape(-1, q)
        means[:, column], variances[:, column] = means[:, column] + own_steps, 1 / own.precisions
        squares = means[:, column] ** 2 + variances[:, column] + (pull @ covariance * pull).sum(1)
        spread[column] = np.sqrt(squares.mean())
    effects, found = (
        replace(effects, coefs=coefs, spread=spread),
        found._replace(means=means, variances=variances),
    )
    return replace(effects, variances=_variances(effects, panel, found, shares, columns)), found


def _bic(effects: Effects, panel: Panel, found: Inferred, columns: _Columns) -> float:
    x, shape = panel.cells.x[:, columns.are_dispersed], 1 / effects.variances[0, columns.are_dispersed]
    constant = (gammaln(x + shape) - gammaln(shape) - x * np.log(shape)).sum()
    each = (1 + columns.are_regressed * len(effects.covariates) + ~effects.are_counts).sum()
    return found.bounds.sum() + constant - len(effects.coefs) * each / 2 * np.log(len(x))


def _fitted(panel: Panel, one: Effects, labels: Array, columns: _Columns) -> tuple[float, Effects]:
    """From a fit of one level, which holds the effects of these subjects."""
    shares = np.eye(labels.max() + 1)[labels]
    effects = replace(
        one, coefs=one.coefs.repeat(shares.shape[1], 0), variances=one.variances.repeat(shares.shape[1], 0)
    )
    found = Inferred(one.means, one.deviations**2, panel.totals @ shares, one.means[:, 0])
    for _ in range(ROUNDS // 2):
        effects, found = _learnt(effects, panel, found, shares, columns)
    for number in range(4 * ROUNDS):
        if number in (ROUNDS, 3 * ROUNDS):
            found = effects.inferred(panel)
        effects, found = _learnt(effects, panel, *effects.step(panel, found.means, found.counts), columns)
    return _bic(effects, panel, found, columns), replace(
        effects, means=found.means, deviations=np.sqrt(found.variances)
    )


def _points(panel: Panel, one: Effects) -> Iterator[Float[Array, "n m"]]:
    """Where k-means looks for levels: in what one leaves, and in how that leans on the covariates."""
    (x, seen, z), counts = panel.cells, one.are_counts
    expected = one.predictors(z)[..., 0, :] + one.means[panel.subject]
    left = seen * np.where(counts, np.sqrt(x * counts / np.exp(expected * counts)) - 1, x - expected)
    left /= left.std(0) + 1e-300
    yield left
    if len(one.covariates):
        yield (left[:, :, None] * np.sign(z[:, None, 1:])).reshape(len(left), -1)


def _first(rows: Rows, families: Sequence[str], covariates: Int[Array, " c"]) -> tuple[Effects, _Columns]:
    """One level, at the columns' means."""
    links, sample = np.array([LINKS.get(name, 0) for name in families]), rows.profile()
    names, counts, nothing = np.array(families)[links > 0], links[links > 0] == RATE, np.zeros(0)
    effects = Effects(
        links,
        covariates,
        Covariates.of(sample.of_columns(covariates)),
        nothing,
        nothing,
        nothing,
        nothing,
        nothing,
        nothing,
    )
    cells = effects.cells(sample.values)
    scaling, _, step, _ = measure(replace(sample, values=np.where(cells.seen, cells.x, np.nan)))
    coefs = np.zeros((1, len(names), 1 + len(covariates)))
    coefs[..., 0] = np.where(counts, np.log(np.abs(scaling.center) + 0.1), scaling.center)
    are_dispersed = names == "negative-binomial"
    variances = np.where(counts, are_dispersed * LEAST_DISPERSION, scaling.unit**2)[None]
    columns = _Columns(
        np.isin(names, list(REGRESSIONS)), are_dispersed, scaling.unit * np.maximum(step / 2, 1e-6)
    )
    return replace(
        effects, coefs=coefs, variances=variances, spread=np.where(counts, 1.0, scaling.unit)
    ), columns


def _some(panel: Panel, rng: np.random.Generator) -> Panel:
    sizes = np.bincount(panel.subject)
    order = rng.permutation(len(sizes))
    count = max(int(np.searchsorted(sizes[order].cumsum(), FITTED_ROWS)) + 1, FEWEST_FITTED)
    index = np.flatnonzero(np.isin(panel.subject, order[:count]))
    return Panel.of(panel.cells.at(index), np.unique(panel.subject[index], return_inverse=True)[1])


def _completed(effects: Effects, panel: Panel, columns: _Columns) -> tuple[Effects, float]:
    """On all the subjects."""
    found = effects.inferred(panel)
    if len(found.means) > len(effects.means):
        for _ in range(2 * ROUNDS):
            effects, found = _learnt(effects, panel, *effects.step(panel, found.means, found.counts), columns)
        found = effects.inferred(panel)
    size, d, most = effects.coefs.shape
    errors, shares = np.zeros((d, size, most, size * most)), effects.step(panel, found.means, found.counts)[1]
    for column, q, own in _equations(effects, panel, found, shares, columns):
        errors[column, :, :q, : size * q] = own.hidden.reshape(size, q, -1)
    # Each effect takes this share of a degree of freedom from a variance, whose own error is √(2 / n).
    taken, n = (1 - found.variances / effects.spread**2).sum(0), panel.cells.seen.sum(0)
    has_doubt = bool((taken > np.sqrt(2 * n) / 2).any())
    cost = effects.cost(found.means, found.variances).sum() + d / 2 * np.log(2 * len(found.means))
    effects = replace(effects, means=found.means, deviations=np.sqrt(found.variances), errors=errors)
    # A bound that averages over the effects has paid for those degrees of freedom already.
    return replace(effects, has_doubt=has_doubt), float(cost - has_doubt * taken.sum() / 2)


def find_effects(
    rows: Rows,
    families: Sequence[str],
    covariates: Sequence[int],
    size: int,
    tries_all: bool,
    rng: np.random.Generator,
) -> tuple[Effects, float]:
    """With the number of levels that BIC prefers, up to `size`, and what the bound must pay for them."""
    first, columns = _first(rows, families, np.array(covariates, int))
    some = _some(panel := first.panel(rows), rng)
    means = first.starts(some)[0]
    first = replace(first, means=means, deviations=0 * means + first.spread / 10)
    best = _fitted(some, first, np.zeros(len(some.subject), int), columns)
    one, weights = best[1], np.ones(len(some.subject))
    for count in range(2, min(size, MOST_LEVELS) + 1):
        tried = [
            _fitted(some, one, kmeans(each, weights, count, rng), columns) for each in _points(some, one)
        ]
        # Between two groups of subjects, any pairing of the levels fits alike, and parallel ones come first.
        found = tried[-1] if tried[-1][0] > tried[0][0] + np.log(len(weights)) else tried[0]
        if count > len(best[1].coefs) + 1 and found[0] <= best[0] and not tries_all:
            break
        best = max(best, found, key=lambda each: each[0])
    return _completed(best[1], panel, columns)
