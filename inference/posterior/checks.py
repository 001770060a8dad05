"""Posterior predictive checks of a Gaussian fit: what the rows show, and the model's own draws would not."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats
from scipy.special import logsumexp

from ...models.emissions.gaussian.spread import Column
from ...models.emissions.kinds import FEW_LEVELS
from ...models.emissions.terms.piles import without_piles
from ...models.tree import Array
from ..data.rows import Rows
from . import dips
from .cloud import Cloud
from .fit import Fit

ROWS = 2000
FEWEST_ROWS = 50
MOST_COLUMNS = 100

LEVEL = 0.005
"""The share of the model's own data sets that a test of the residuals may fail, over all the columns."""

SKEW, KURTOSIS = 0.7, 1.5
"""Less than this is not worth a word, however sure."""

PERIODS = 8
"""Fewer repeats are states that recur, and no cycle."""


class Misfit(NamedTuple):
    """`kind` is "ties", "skew", "tails" or "cycle"."""

    column: int
    kind: str
    symptom: str


def _ties(values: Float[Array, "n d"]) -> Iterator[Misfit]:
    """A Gaussian repeats no value. Ties count if a component could gain by them."""
    for index, column in enumerate(values.T):
        levels = np.unique(column[~np.isnan(column)])
        if 1 < len(levels) <= FEW_LEVELS and Column.of(column, np.ones(len(column))).blur:
            yield Misfit(index, "ties", f"few distinct values ({len(levels)})")


def _shape(column: int, values: Float[Array, " n"]) -> Misfit | None:
    """Skew is judged by quantiles too, since one far row gives heavy tails a large third moment."""
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    standard = (values - values.mean()) / values.std()
    if abs((standard**3).mean()) > SKEW and abs(high + low - 2 * middle) > 0.15 * (high - low):
        return Misfit(column, "skew", "skew")
    return Misfit(column, "tails", "heavy tails") if (standard**4).mean() - 3 > KURTOSIS else None


def _residuals(residuals: Float[Array, "n d"]) -> Iterator[Misfit]:
    """Rows less their own component's mean, in its deviations, which the model says are standard normal."""
    for index, column in enumerate(residuals.T):
        seen = column[~np.isnan(column)]
        if len(seen) >= FEWEST_ROWS and seen.std() > 1e-6 and (misfit := _shape(index, seen)):
            test = stats.skewtest if misfit.kind == "skew" else stats.kurtosistest
            if test(seen).pvalue < LEVEL / residuals.shape[1]:
                yield misfit


def _best_single(values: Float[Array, " n"]) -> float:
    """The log likelihood of the best Student-t or shifted log-normal on a grid."""
    offset = (values - np.median(values)) * np.sign(stats.skew(values))
    unit = np.quantile(np.abs(offset), 0.68) + 1e-300
    tailed = stats.t.logpdf(
        offset, np.geomspace(1, 12, 8)[:, None, None], 0, unit * np.linspace(0.5, 1, 8)[:, None]
    )
    logs = np.log(offset - offset.min() + unit * np.geomspace(1e-3, 10, 16)[:, None])
    skewed = stats.norm.logpdf(logs, logs.mean(1, keepdims=True), logs.std(1, keepdims=True)) - logs
    return max(tailed.sum(-1).max(), skewed.sum(-1).max())


def _persist(fit: Fit, components: Int[Array, " m"]) -> bool:
    """Whether the chain moves among these components' states under half as often as chance would."""
    if fit.statistics.transitions is None:
        return False
    states = np.unique(components // fit.emission.n_components)
    moves = fit.statistics.transitions[np.ix_(states, states)]
    by_chance = moves.sum() - moves.sum(0) @ moves.sum(1) / (moves.sum() + 1e-300)
    return len(states) > 1 and moves.sum() - moves.trace() < by_chance / 2


def _absorbed(fit: Fit, cloud: Cloud) -> Iterator[Misfit]:
    """Components with no dip between them that do no better, by BIC, than one skewed or heavy-tailed one.

    Calm and volatile stretches have heavy tails together, but time tells them apart.
    """
    group, labels, deviations = dips.groups(dips.hierarchy(cloud)), cloud.labels, cloud.deviations
    for members in (np.flatnonzero(group == each) for each in np.flatnonzero(np.bincount(group) > 1)):
        weights = np.bincount(labels)[members] / np.isin(labels, members).sum()
        for index, column in enumerate(cloud.values[np.isin(labels, members)].T):
            seen = column[~np.isnan(column)]
            if len(seen) >= FEWEST_ROWS and seen.std() > 1e-6 and (misfit := _shape(index, seen)):
                if misfit.kind == "tails" and _persist(fit, cloud.index[members]):
                    continue
                terms = stats.norm.logpdf(
                    seen[:, None], cloud.means[members, index], deviations[members, index]
                )
                spare = (3 * len(members) - 4) / 2 * np.log(len(seen))
                if _best_single(seen) > logsumexp(terms, 1, weights).sum() - spare:
                    yield misfit


def _cycle(values: Float[Array, "T d"]) -> Iterator[Misfit]:
    """A chain forgets its phase, so its autocorrelation does not return as high after many periods."""
    centered = np.nan_to_num(
        values - np.nan_to_num(values).sum(0) / np.maximum((~np.isnan(values)).sum(0), 1)
    )
    products = np.fft.irfft(np.abs(np.fft.rfft(centered, 2 * len(values), 0)) ** 2, axis=0)[
        : len(values) // 2
    ]
    correlations = products / (products[0] + 1e-300) / (1 - np.arange(len(products)) / len(values))[:, None]
    for index, each in enumerate(correlations.T):
        later = np.where(np.minimum.accumulate(each) < -0.2, each, 0)[: len(values) // PERIODS]
        period = int((later > 0.9 * later.max()).argmax())
        period += int(later[period : period + period // 4 + 1].argmax())
        if later[period] > 0.5 and each[5 * period // 2 : 7 * period // 2 + 1].max() > 0.5:
            yield Misfit(index, "cycle", f"a cycle of about {period} rows")


def misfits(fit: Fit, rows: Rows, is_series: bool) -> list[Misfit]:
    """For a Gaussian fit that has statistics. Beyond ties and cycles, it looks only at fits with no lags."""
    if len(rows) < FEWEST_ROWS:
        return []

    def found() -> Iterator[Misfit]:
        yield from _ties(np.asarray(rows.thinned(ROWS).values[:, :MOST_COLUMNS], float))
        longest = rows.bounds[rows.lengths.argmax()]
        if is_series and rows.lengths.max() >= FEWEST_ROWS and (fit.statistics.rows >= 1).sum() > 1:
            stop = longest + min(rows.lengths.max(), 10 * ROWS)
            yield from _cycle(np.asarray(rows.values[longest:stop, :MOST_COLUMNS], float))
        if fit.emission.order == 0 and rows.values.shape[1] <= MOST_COLUMNS:
            cloud = Cloud.of(fit, rows, ROWS)
            piles = getattr(fit.emission.split()[1], "piles", [])
            cloud = replace(cloud, values=without_piles(cloud.values, piles))
            chance = np.random.default_rng(0).random((len(cloud.values), 1))
            drawn = (cloud.shares.cumsum(1)[:, :-1] < chance).sum(1)
            yield from _residuals((cloud.values - cloud.means[drawn]) / cloud.deviations[drawn])
            yield from _absorbed(fit, cloud)

    return list(found())
