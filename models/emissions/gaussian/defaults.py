"""The default prior of the Gaussians, read from the data.

Everything here follows a column when it is shifted or rescaled, so no result depends on units.

A column's local variance comes from the median gap between its twentieths; under a regression it is that of
the residuals. A full covariance's ν0 is d + 2, plus 3d − N if that is positive. A rounded value lies anywhere
in its interval, which adds step² / 12 to the rows' scatter, or step² / 4 if the step exceeds the deviation.
"""

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from ...factors.precision import Gammas, Wishart
from ...tree import Array
from ..base import RowEmission
from ..columns import Options, Sample, Scaling
from ..covariates import Covariates
from .diagonal import DiagonalAsFull, DiagonalGaussian
from .full import FullGaussian
from .regression import LAG_ROWS, Regression
from .regressors import Regressors
from .restricted import SphericalGaussian, TiedGaussian
from .spread import Column, held_columns, measure

SCALE_SHARE = 0.25
"""A component's expected variance, as a share of its column's local variance."""

MEAN_SHARE = 0.1
"""The precision of a component's mean, as a share of its column's: means may lie beyond the bulk."""

LEAST_RESIDUAL = 1e-5
"""In the column's deviations. The kernels subtract raw moments, which leaves too few digits below this."""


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


def _weak(sample: Sample, options: Options, most: Array) -> tuple[Scaling, FullGaussian | DiagonalGaussian]:
    """`most` limits each column's local deviation, in scaled units."""
    diagonal = options.covariance_type in ("diag", "spherical")
    scaling, local, step, blur = measure(sample, one_unit=options.covariance_type == "spherical")
    d, variance = len(local), SCALE_SHARE * np.minimum(local, most) ** 2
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
    scale = np.diag(variance + noise.diagonal())
    return scaling, FullGaussian(
        np.zeros(d), mean_precision, Wishart(np.asarray(dof), scale * (dof - d - 1)), noise
    )


def _weak_or_given(
    sample: Sample, options: Options, most: Array = np.inf
) -> tuple[Scaling, FullGaussian | DiagonalGaussian]:
    scaling, gaussian = _weak(sample, options, most)
    if options.prior is None:
        return scaling, gaussian
    given = options.prior._family(len(scaling.unit), options.n_mix)
    given = given.rescaled(-scaling.center / scaling.unit, 1 / scaling.unit)
    if given.mean.ndim > 1 and (options.order or options.covariates or options.covariance_type == "tied"):
        raise ValueError(
            "Lags, covariates and a tied covariance take one prior for all components. Give it one mean."
        )
    return scaling, given if isinstance(gaussian, FullGaussian) else DiagonalGaussian.marginals_of(given)


def _pooled(z: Float[Array, "n q"], x: Float[Array, "n d"], order: int) -> tuple[Array, Array, Array]:
    """Of all rows together: each column's slopes on its own lags, its noise, the lags' moments."""
    d, seen, known = x.shape[1], ~np.isnan(z), np.nan_to_num(z)
    slopes, spread = np.zeros((d, z.shape[1])), np.ones(d)
    for column in range(d):
        own = np.arange(1 + column, 1 + d * order, d)
        # The ridge keeps the prior proper for constant columns, and for very short sequences.
        rows = seen[:, own].all(1) & ~np.isnan(x[:, column])
        lags, values = known[rows][:, own], x[rows, column]
        slopes[column, own] = np.linalg.solve(lags.T @ lags + np.eye(order), lags.T @ values)
        used = known[rows][:, np.r_[0, own, 1 + d * order : z.shape[1]]]
        if len(values) > 2 * used.shape[1]:
            residuals = values - used @ np.linalg.lstsq(used, values)[0]
            spread[column] = max(Column.of(residuals, np.ones(len(values))).local, LEAST_RESIDUAL)
    # A missing lag takes the nearest later one's value, which keeps the lags as alike as they are.
    lags = z[:, 1 : 1 + d * order].reshape(len(z), order, d).copy()
    for lag in [*range(1, order), *range(1 - order, 0)][::-1]:
        lags = np.where(np.isnan(lags), np.roll(lags, lag, axis=1), lags)
    counts = (~np.isnan(lags)).sum(0).ravel()
    lags = np.nan_to_num(lags).reshape(len(z), d * order) / np.sqrt(counts + 1)
    return slopes, spread, lags.T @ lags + np.diag(1 / (counts + 1))


def _regression(sample: Sample, options: Options) -> tuple[Scaling, Regression]:
    """Zellner's g-prior on the lags, about each column's own. Covariates' slopes are as free as a mean."""
    if options.covariance_type == "spherical":
        raise ValueError('Lags and covariates take covariance_type="full", "diag" or "tied".')
    c, order = len(options.covariates), options.order
    d = len(sample.names) - c
    own = sample.of_columns(np.arange(d))
    given = Covariates.of(sample.of_columns(d + np.arange(c))) if c else None
    scaling = measure(own).scaling
    scaling = Scaling(np.append(scaling.center, np.zeros(c)), np.append(scaling.unit, np.ones(c)))
    held = held_columns(own) if order else np.zeros(d, bool)
    runs = scaling.apply(sample.runs)
    runs[:, :d] = np.clip(runs[:, :d], -6, 6)
    z, x, is_regressed = Regressors(order, held, given, np.eye(d * order)).of(runs, sample.steps)
    slopes, spread, moments = _pooled(z[is_regressed], x[is_regressed], order)
    gaussian = _weak_or_given(own, options, spread)[1]
    slopes[:, 0] = gaussian.mean - slopes[:, 1 : 1 + d * order] @ np.tile(gaussian.mean, order)
    weight = gaussian.mean_precision.mean()
    precision = block_diag(weight, LAG_ROWS * min(spread.min(), 1) ** 2 * moments, weight * np.eye(c))
    noise = gaussian.noise if isinstance(gaussian, FullGaussian) else np.diag(gaussian.noise)
    is_tied = options.covariance_type == "tied" or None
    return scaling, Regression(
        slopes, precision, gaussian.precision, noise, held, given, moments, is_tied=is_tied
    )


def default_gaussian(sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
    """A weak prior, or the one that corresponds to the user's Normal-Wishart. Covariates end the sample."""
    if options.order or options.covariates:
        return _regression(sample, options)
    kind, (scaling, gaussian) = options.covariance_type, _weak_or_given(sample, options)
    if isinstance(gaussian, DiagonalGaussian) and kind == "spherical":
        return scaling, SphericalGaussian.of(gaussian)
    if kind == "tied":
        return scaling, TiedGaussian(**vars(gaussian))
    return scaling, DiagonalAsFull(**vars(gaussian)) if options.chosen and kind == "diag" else gaussian


def covariance_types(n_rows: float, d: int) -> list[str]:
    """Those among which "auto" chooses, the cheapest first.

    Correlations need more rows than columns, and cost little where there are a hundred rows for each.
    """
    pairs = d * (d - 1) // 2
    if pairs < 10 or n_rows >= 100 * pairs:
        return ["full"]
    return ["diag", "tied", "full"] if n_rows > 2 * d else ["diag"]
