"""The scaling of a table's columns, and the default prior, both read from the data.

Everything here follows a column when it is shifted or rescaled, so no result depends on units.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from ..models.emissions.autoregressive import Autoregressive
from ..models.emissions.base import RowEmission
from ..models.emissions.diagonal import DiagonalGaussian
from ..models.emissions.gaussian import FullGaussian
from ..models.emissions.precision import Wishart
from ..models.tree import Array
from .data.rows import Rows
from .data.shards import Scaling

PROFILE_ROWS = 20_000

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

LIKELIHOOD_SHARE = 1e-6
"""Maximum likelihood keeps this share of the prior, as a floor under the variances."""


@dataclass(frozen=True)
class _Column:
    """`local` is a deviation that ignores the gaps between clusters; `step` is a coarse rounding, or 0."""

    center: float
    deviation: float
    local: float
    step: float

    @classmethod
    def of(cls, values: Float[Array, " n"], weight: Float[Array, " n"]) -> Self:
        seen = np.isfinite(values) & (weight > 0)
        levels, which = np.unique(values[seen], return_inverse=True)
        # Differences within rounding error are no spread.
        if len(levels) < 2 or levels[-1] - levels[0] <= 1e-14 * np.abs(levels).max():
            return cls(float(levels[0]) if len(levels) else 0.0, 0.0, 0.0, 0.0)
        counts = np.bincount(which, weight[seen])
        twentieths = levels[
            np.searchsorted(np.cumsum(counts), (np.arange(1, 20) / 20 - 1e-12) * counts.sum())
        ]
        low, high = twentieths[[0, -1]]
        bulk = (np.abs(levels - (low + high) / 2) <= 3 * (high - low)) | (low == high)
        center = np.average(levels[bulk], weights=counts[bulk])
        reach = np.abs(levels[bulk] - center).max()
        deviation = reach * np.sqrt(np.average(((levels[bulk] - center) / reach) ** 2, weights=counts[bulk]))
        # A Gaussian's median twentieth is 0.15 deviations wide. Gaps between clusters hardly move it.
        local = np.median(np.diff(twentieths)) / 0.15
        local = float(np.clip(local, 1e-3 * deviation, deviation)) if local > 0 else deviation
        # Rounding matters once the rows that share a value could support a component narrower than a step.
        step = np.diff(levels).min()
        is_coarse = (
            len(levels) > 2 and counts.sum() >= 3 * len(levels) and counts.sum() * (step / local) ** 3 > 1
        )
        return cls(center, deviation, local, step if is_coarse else 0.0)


@dataclass(frozen=True, eq=False)
class Profile:
    """What the default prior needs of the data, in scaled units."""

    scaling: Scaling
    local_variance: Float[Array, " d"]
    rounding: Float[Array, " d"]
    covariance: Float[Array, "d d"]
    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> Self:
        sample = rows.thinned(PROFILE_ROWS)
        values, weight = np.asarray(sample.values, float), sample.weights
        columns = [_Column.of(column, weight) for column in values.T]
        center, deviation, local, step = np.array([list(vars(column).values()) for column in columns]).T
        scaling = Scaling(
            center, np.where(deviation > 0, deviation, np.where(center == 0, 1.0, np.abs(center)))
        )
        scaled = scaling.apply(values)
        complete = ~np.isnan(scaled).any(1) & (weight > 0)
        usable = complete if complete.sum() > len(columns) else weight > 0
        spread = np.cov(np.nan_to_num(scaled[usable]).T, aweights=weight[usable], ddof=0).reshape(
            len(columns), -1
        )
        local_variance = np.where(deviation > 0, local / scaling.unit, 1.0) ** 2
        return cls(scaling, local_variance, (step / scaling.unit) ** 2 / 12, spread, rows)

    def _idle(self, diagonal: bool) -> Float[Array, "d d"]:
        """A projection on what the rows never vary in, such as a constant or a repeated column.

        A component could narrow there without limit, and the larger it is the more, which would
        drown what the other columns say. Noise of the prior's own size makes these directions inert.
        """
        variance = np.diagonal(self.covariance)
        deviation = np.sqrt(np.where(variance > 1e-20, variance, np.inf))
        correlation = self.covariance / np.outer(deviation, deviation)
        if diagonal:
            repeats = np.tril(np.abs(correlation) > 1 - 1e-10, -1).any(1)
            return np.diag(np.isinf(deviation) + repeats / SCALE_SHARE)
        spectrum, directions = np.linalg.eigh(correlation)
        idle = directions[:, spectrum < 1e-10]
        return idle @ idle.T

    def default_prior(self, diagonal: bool) -> FullGaussian:
        """A weak Normal-Wishart prior, in scaled units."""
        d = len(self.local_variance)
        variance = SCALE_SHARE * self.local_variance
        noise = np.diag(self.rounding) + SCALE_SHARE * self._idle(diagonal)
        # d + 2 is the least that gives a covariance a mean. Columns beyond what the rows can
        # support add to it, which shrinks the covariances towards a diagonal.
        dof = d + 2.0 + max(0.0, 3 * d - self.rows.total_weight) * (not diagonal)
        scale = (np.diag(variance) + noise) * (dof - d - 1)
        precision = Wishart(np.asarray(dof), scale)
        return FullGaussian(np.zeros(d), np.asarray(MEAN_SHARE * np.median(variance)), precision, noise)

    def _lag_prior(
        self, gaussian: FullGaussian, order: int
    ) -> tuple[Float[Array, "d q"], Float[Array, "q q"]]:
        """Zellner's g-prior, about each column's damped regression on its own past."""
        d, sample = len(self.rounding), self.rows.thinned(PROFILE_ROWS, run=200)
        values = np.clip(self.scaling.apply(sample.values), -6, 6)
        later = np.flatnonzero(sample.steps >= order)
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

    def emission_prior(self, gaussian: FullGaussian, diagonal: bool, order: int) -> RowEmission:
        """The prior of the chosen family that corresponds to a Normal-Wishart in scaled units."""
        if order == 0:
            return DiagonalGaussian.marginals_of(gaussian) if diagonal else gaussian
        if gaussian.mean.ndim > 1:
            raise ValueError("Autoregression takes one prior for all components. Give its mean one axis.")
        precision = gaussian.precision.marginals() if diagonal else gaussian.precision
        return Autoregressive(*self._lag_prior(gaussian, order), precision, gaussian.noise)
