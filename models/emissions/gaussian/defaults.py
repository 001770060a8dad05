"""The default prior of the Gaussians, read from the data.

Everything here follows a column when it is shifted or rescaled, so no result depends on units.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from ...tree import Array
from ..base import RowEmission
from ..columns import Options, Sample, Scaling
from .autoregressive import Autoregressive
from .diagonal import DiagonalGaussian
from .full import FullGaussian
from .precision import Wishart
from .spread import measure

SCALE_SHARE = 0.25
"""A component's expected variance, as a share of its column's local variance."""

MEAN_SHARE = 0.1
"""The precision of a component's mean, as a share of its column's: means may lie beyond the bulk."""

LAG_ROWS = 10.0
"""How many rows of the series the prior on a state's lags is worth."""

REVERSION = 0.5
"""How much of the columns' persistence, summed over them, is put down to staying in a state.

Without it, one smooth column is best told as a random walk, whose states have no levels.
"""


def _idle(scaled: Float[Array, "n d"], weight: Float[Array, " n"], diagonal: bool) -> Float[Array, "d d"]:
    """A projection on what the rows never vary in, such as a constant or a repeated column.

    A component could narrow there without limit, and the larger it is the more, which would
    drown what the other columns say. Noise of the prior's own size makes these directions inert.
    """
    d, complete = scaled.shape[1], ~np.isnan(scaled).any(1) & (weight > 0)
    usable = complete if complete.sum() > d else weight > 0
    covariance = np.cov(np.nan_to_num(scaled[usable]).T, aweights=weight[usable], ddof=0).reshape(d, d)
    variance = np.diagonal(covariance)
    deviation = np.sqrt(np.where(variance > 1e-20, variance, np.inf))
    correlation = covariance / np.outer(deviation, deviation)
    if diagonal:
        repeats = np.tril(np.abs(correlation) > 1 - 1e-10, -1).any(1)
        return np.diag(np.isinf(deviation) + repeats / SCALE_SHARE)
    spectrum, directions = np.linalg.eigh(correlation)
    idle = directions[:, spectrum < 1e-10]
    return idle @ idle.T


def _normal_wishart(sample: Sample, diagonal: bool) -> tuple[Scaling, FullGaussian]:
    scaling, local, step = measure(sample)
    d, variance = len(local), SCALE_SHARE * local**2
    noise = np.diag(step**2 / 12) + SCALE_SHARE * _idle(scaling.apply(sample.values), sample.weight, diagonal)
    # d + 2 is the least that gives a covariance a mean. Columns beyond what the rows can
    # support add to it, which shrinks the covariances towards a diagonal.
    dof = d + 2.0 + max(0.0, 3 * d - sample.total_weight) * (not diagonal)
    precision = Wishart(np.asarray(dof), (np.diag(variance) + noise) * (dof - d - 1))
    return scaling, FullGaussian(np.zeros(d), np.asarray(MEAN_SHARE * np.median(variance)), precision, noise)


def _lag_prior(
    runs: Float[Array, "n d"], steps: Int[Array, " n"], gaussian: FullGaussian, order: int
) -> tuple[Float[Array, "d q"], Float[Array, "q q"]]:
    """Zellner's g-prior, about each column's damped regression on its own past."""
    d, values, later = runs.shape[1], np.clip(runs, -6, 6), np.flatnonzero(steps >= order)
    lags = np.hstack([values[later - lag] for lag in range(1, order + 1)])
    # The ridge keeps the prior proper for constant and repeated columns, and for very short sequences.
    moments = (lags.T @ lags + np.eye(d * order)) / (len(later) + 1)
    slopes = np.zeros((d, d * order))
    for column in range(d):
        own = np.arange(column, d * order, d)
        covariance = lags[:, own].T @ values[later, column] / (len(later) + 1)
        slopes[column, own] = (1 - REVERSION / d) * np.linalg.solve(moments[np.ix_(own, own)], covariance)
    regression = np.column_stack([gaussian.mean - slopes @ np.tile(gaussian.mean, order), slopes])
    return regression, block_diag(gaussian.mean_precision, LAG_ROWS * moments)


def default_gaussian(sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
    """The prior that corresponds to a weak Normal-Wishart, or to the user's."""
    diagonal = options.covariance_type == "diag"
    scaling, gaussian = _normal_wishart(sample, diagonal)
    if options.prior is not None:
        given = options.prior._family(len(scaling.unit), options.n_mix)
        gaussian = given.rescaled(-scaling.center / scaling.unit, 1 / scaling.unit)
    if options.order == 0:
        return scaling, DiagonalGaussian.marginals_of(gaussian) if diagonal else gaussian
    if gaussian.mean.ndim > 1:
        raise ValueError("Autoregression takes one prior for all components. Give its mean one axis.")
    precision = gaussian.precision.marginals() if diagonal else gaussian.precision
    lags = _lag_prior(scaling.apply(sample.runs), sample.steps, gaussian, options.order)
    return scaling, Autoregressive(*lags, precision, gaussian.noise)
