"""The default prior of the Gaussians, read from the data.

Everything here follows a column when it is shifted or rescaled, so no result depends on units.

A column's local variance comes from the median gap between its twentieths. A full covariance's ν0 is d + 2,
plus 3d − N if that is positive. Where a component could gain without limit by narrowing, noise is averaged
into the log density. For a rounded column its variance is step² / 12, or step² / 4 if the step exceeds the
column's deviation. For a pile on one value it is half the mean squared distance to the nearest mode, or more.
Values that a series carries forward count as missing, unless the column has few levels.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import block_diag

from ...tree import Array
from ..base import RowEmission
from ..columns import Options, Sample, Scaling
from .autoregressive import Autoregressive, has_lags
from .diagonal import DiagonalAsFull, DiagonalGaussian
from .full import FullGaussian
from .precision import Gammas, Wishart
from .restricted import SphericalGaussian, TiedGaussian
from .spread import held_columns, measure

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


def _idle(scaled: Float[Array, "n d"], weight: Float[Array, " n"], diagonal: bool) -> Float[Array, "d *d"]:
    """A projection on what the rows never vary in, such as a constant or a repeated column, or its diagonal.

    A component could narrow there without limit, and the larger it is the more, which would
    drown what the other columns say. Noise of the prior's own size makes these directions inert.
    """
    d, complete = scaled.shape[1], ~np.isnan(scaled).any(1) & (weight > 0)
    usable = complete if complete.sum() > d else weight > 0
    values, shares = np.nan_to_num(scaled[usable]), weight[usable] / weight[usable].sum()
    centered = (values - shares @ values) * np.sqrt(shares)[:, None]
    deviation = np.linalg.norm(centered, axis=0)
    standard = centered / np.where(deviation > 1e-10, deviation, np.inf)
    if diagonal:
        # Columns that repeat each other have the same projections, up to their sign.
        marks = np.abs(np.random.default_rng(0).normal(size=(3, len(standard))) @ standard).round(6)
        repeats = ~np.isin(np.arange(d), np.unique(marks, return_index=True, axis=1)[1])
        return np.where(deviation > 1e-10, repeats / SCALE_SHARE, 1.0)
    spectrum, directions = np.linalg.eigh(standard.T @ standard)
    idle = directions[:, spectrum < 1e-10]
    return idle @ idle.T


def _weak(sample: Sample, options: Options) -> tuple[Scaling, FullGaussian | DiagonalGaussian]:
    diagonal = options.covariance_type in ("diag", "spherical")
    scaling, local, step, blur = measure(sample, one_unit=options.covariance_type == "spherical")
    d, variance = len(local), SCALE_SHARE * local**2
    ties = np.maximum(blur**2, options.rounded * step**2 / 12)
    idle = SCALE_SHARE * _idle(scaling.apply(sample.values), sample.weight, diagonal)
    mean_precision = np.asarray(MEAN_SHARE * np.median(variance))
    if diagonal:
        precision = Gammas(np.full(d, 3.0), variance + ties + idle)
        return scaling, DiagonalGaussian(np.zeros(d), np.full(d, mean_precision), precision, ties + idle)
    # d + 2 is the least that gives a covariance a mean. Columns beyond what the rows can
    # support add to it, which shrinks the covariances towards a diagonal.
    dof, noise = d + 2.0 + max(0.0, 3 * d - sample.total_weight), np.diag(ties) + idle
    # A prior that is to be learnt has a diagonal scale.
    scale = np.diag(variance + noise.diagonal()) if options.chosen else np.diag(variance) + noise
    return scaling, FullGaussian(
        np.zeros(d), mean_precision, Wishart(np.asarray(dof), scale * (dof - d - 1)), noise
    )


def _lag_prior(
    runs: Float[Array, "n d"], steps: Int[Array, " n"], gaussian: FullGaussian | DiagonalGaussian, order: int
) -> tuple[Float[Array, "d q"], Float[Array, "q q"]]:
    """Zellner's g-prior, about each column's damped regression on its own past."""
    d, values = runs.shape[1], np.clip(runs, -6, 6)
    later = np.flatnonzero(has_lags(runs, steps, order, np.zeros(d, bool)))
    lags = np.hstack([values[later - lag] for lag in range(1, order + 1)])
    # The ridge keeps the prior proper for constant and repeated columns, and for very short sequences.
    moments = (lags.T @ lags + np.eye(d * order)) / (len(later) + 1)
    slopes = np.zeros((d, d * order))
    for column in range(d):
        own = np.arange(column, d * order, d)
        covariance = lags[:, own].T @ values[later, column] / (len(later) + 1)
        slopes[column, own] = (1 - REVERSION / d) * np.linalg.solve(moments[np.ix_(own, own)], covariance)
    regression = np.column_stack([gaussian.mean - slopes @ np.tile(gaussian.mean, order), slopes])
    return regression, block_diag(gaussian.mean_precision.mean(), LAG_ROWS * moments)


def default_gaussian(sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
    """A weak prior, or the one that corresponds to the user's Normal-Wishart."""
    kind, (scaling, gaussian) = options.covariance_type, _weak(sample, options)
    if options.prior is not None:
        given = options.prior._family(len(scaling.unit), options.n_mix)
        given = given.rescaled(-scaling.center / scaling.unit, 1 / scaling.unit)
        gaussian = given if isinstance(gaussian, FullGaussian) else DiagonalGaussian.marginals_of(given)
    if gaussian.mean.ndim > 1 and (options.order or kind == "tied"):
        raise ValueError(
            "Lags and a tied covariance take one prior for all components. Give its mean one axis."
        )
    if isinstance(gaussian, DiagonalGaussian) and kind == "spherical":
        return scaling, SphericalGaussian.of(gaussian)
    if kind == "tied":
        return scaling, TiedGaussian(**vars(gaussian))
    if options.order == 0:
        return scaling, DiagonalAsFull(**vars(gaussian)) if options.chosen and kind == "diag" else gaussian
    lags = _lag_prior(scaling.apply(sample.runs), sample.steps, gaussian, options.order)
    noise = np.diag(gaussian.noise) if kind == "diag" else gaussian.noise
    return scaling, Autoregressive(*lags, gaussian.precision, noise, held_columns(sample))


def covariance_types(n_rows: float, d: int) -> list[str]:
    """Those among which "auto" chooses, the cheapest first.

    Correlations need more rows than columns, and cost little where there are a hundred rows for each.
    """
    pairs = d * (d - 1) // 2
    if pairs < 10 or n_rows >= 100 * pairs:
        return ["full"]
    return ["diag", "tied", "full"] if n_rows > 2 * d else ["diag"]
