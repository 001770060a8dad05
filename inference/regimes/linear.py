"""Whether a column needs regimes at all, or is Gaussian noise through one linear filter.

Noise with a resonance swells and fades for hundreds of rows, and its patterns with it. What an
autoregression leaves of it, the innovations, does not.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import jarque_bera, rankdata

from ...models.tree import TINY, Array
from .codebooks import LEVELS, filled
from .courses import Column

LAGS = 32

RUN = 512
"""The rows of each block that are read at most, which bounds the time and the memory."""


def _log_bayes_factor(chi_square: float, dof: int) -> float:
    """For effects that are normal about 0 against none, at the variance that suits them best."""
    return (chi_square - dof - dof * np.log(chi_square / dof)) / 2 if chi_square > dof > 0 else 0.0


def _regressors(values: Float[Array, " n"], rows: Int[Array, " m"]) -> Float[Array, "m q"]:
    """A constant, the last values, and the means of ever longer pasts, which give a long memory cheaply."""
    sums = np.append(0, np.cumsum(values))
    spans = np.minimum(LAGS * 2 ** np.arange(1, np.log2(len(values) / LAGS) - 2).astype(int), rows[:, None])
    means = (sums[rows, None] - sums[rows[:, None] - spans]) / spans
    return np.column_stack([np.ones(len(rows)), values[rows[:, None] - np.arange(1, LAGS + 1)], means])


def _explained(regressors: Float[Array, "m q"], values: Float[Array, " m"]) -> Float[Array, " m"]:
    return regressors @ np.linalg.lstsq(regressors.T @ regressors, values @ regressors, rcond=None)[0]


def is_one_linear_process(column: Column, labels: Int[Array, " n"], cost: float) -> bool:
    """Whether the innovations are normal, independent and alike in all regimes, to within `cost` nats."""
    values, place = column.without_baseline, np.arange(len(labels))
    gaps = np.append(0, np.cumsum(np.isnan(values)))
    in_block = place - np.repeat(column.edges[:-1], np.diff(column.edges))
    rows = place[(place >= LAGS) & (in_block < RUN)]
    # An interpolated value would pass for a calm spell, so a row and the two before it must be there.
    rows = rows[gaps[rows + 1] == gaps[rows - 2]]
    if len(rows) < 10 * LAGS or column.has_steps:
        return False
    values = filled(values)
    values = (values - values.mean()) / (values.std() + 1e-300)
    regressors, labels = _regressors(values, rows), np.unique(labels[rows], return_inverse=True)[1]
    innovations = values[rows] - _explained(regressors, values[rows])
    if innovations.var() < TINY:
        return False
    innovations /= innovations.std()
    size = labels.max() + 1

    # Box and Pierce's statistic on the ranks of their sizes: do large innovations come together?
    ranks = rankdata(np.abs(innovations)) - (len(rows) + 1) / 2
    correlations = np.array([ranks[lag:] @ ranks[:-lag] for lag in range(1, LAGS + 1)]) / (
        ranks @ ranks + TINY
    )
    dependence = _log_bayes_factor(len(rows) * (correlations**2).sum(), LAGS)

    # Pearson's statistic: do the regimes draw them from different distributions?
    bins = (rankdata(innovations, "ordinal") - 1).astype(int) * LEVELS // len(rows)
    seen = np.bincount(labels * LEVELS + bins, minlength=size * LEVELS).reshape(size, LEVELS)
    expected = np.outer(seen.sum(1), seen.sum(0)) / len(rows)
    difference = _log_bayes_factor(((seen - expected) ** 2 / expected).sum(), (size - 1) * (LEVELS - 1))

    # The score test: would each regime's own filter predict them?
    own = [_explained(regressors[labels == k], innovations[labels == k]) for k in range(size)]
    filters = _log_bayes_factor(sum(each @ each for each in own), (size - 1) * regressors.shape[1])

    # Rare events leave few and large innovations, and their shapes may differ where no filter does.
    tails = _log_bayes_factor(jarque_bera(innovations).statistic, 2)
    return max(tails, dependence, difference, filters) < cost
