"""Counts: each column is Poisson, under a Gamma prior on its rate."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy import special

from ..factors.base import Sites
from ..factors.rates import Rates
from ..layout import Layout
from ..tree import Array, pytree, stored
from .base import Density, Kernel, RowEmission, by_column, linear_kernel, refuse
from .columns import Options, Sample, Scaling

MOST_EVENTS = 1e10
"""A count's log probability is a difference of terms near x log x, which beyond this loses its digits."""

LEAST_SHAPE = 0.1
"""A vaguer prior would charge more for a state, and its draws would underflow."""


def _features(design: Float[Array, "d+1 n"]) -> Float[Array, "2*d+1 n"]:
    return jnp.concatenate([(~jnp.isnan(design[:-1])).astype(design.dtype), jnp.nan_to_num(design)])


def check_counts(values: Float[Array, "n d"], columns: Sequence[str]) -> None:
    is_wrong = (values < 0) | (np.floor(values) < values)
    refuse(is_wrong, values, columns, "but counts are whole numbers from 0 up.")
    refuse(
        values > MOST_EVENTS,
        values,
        columns,
        f"and a count may be at most {MOST_EVENTS:g}. Make it Gaussian.",
    )


@stored("poisson")
@pytree
class Poisson(Rates, RowEmission):
    """The features are [is present, x, −Σ log x!]."""

    @classmethod
    def default(cls, sample: Sample, options: Options) -> tuple[Scaling, Self]:
        """Rates scatter about the column's mean as widely as its counts, and no less than an exponential."""
        weight = np.isfinite(sample.values) * sample.weight[:, None]
        values = np.nan_to_num(np.abs(sample.values), posinf=0)
        # One more row with a count of one keeps a column of zeros proper.
        mean = ((weight * values).sum(0) + 1) / (weight.sum(0) + 1)
        variance = (weight * (values - mean) ** 2).sum(0) / (weight.sum(0) + 1)
        shape = np.maximum(mean**2 / np.maximum(variance, mean**2), LEAST_SHAPE)
        return Scaling.identity(len(mean)), cls(shape, shape / mean)

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_counts(values, columns)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.expected

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n d+1"]:
        return np.column_stack([rows, -np.nansum(special.gammaln(rows + 1), axis=1)])

    def locate(self, design: Float[Array, "n d+1"]) -> Float[Array, "n d"]:
        """The root of a count has the same spread at every rate."""
        counts = design[:, :-1]
        return np.sqrt(np.where(np.isnan(counts), self.mean.reshape(-1, counts.shape[1]).mean(0), counts))

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return linear_kernel(coefficients, _features)

    def sites(self, layout: Layout) -> dist.Distribution:
        return dist.Poisson(self.sample_rates(), validate_args=False).to_event(1)

    def predictive(self, point: bool) -> Density:
        """Negative binomial."""
        shape, rate = self.shape[..., None, :], self.rate[..., None, :]

        def density(design: Float[Array, "n d+1"]) -> Float[Array, "*batch n"]:
            x = design[:, :-1]
            if point:
                cells = x * np.log(shape / rate) - shape / rate
            else:
                cells = special.gammaln(shape + x) - special.gammaln(shape) - shape * np.log1p(1 / rate)
                cells -= x * np.log1p(rate)
            return np.nansum(cells, axis=-1) + design[:, -1]

        return density

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.mean

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {"rates": (("feature",), sites["rates"])}

    def moments(self, sites: Sites, scaling: Scaling) -> tuple[Float[Array, "... d"], Float[Array, "... d"]]:
        return sites["rates"], sites["rates"]

    def summary(
        self, sites: Sites, scaling: Scaling, columns: Sequence[str]
    ) -> dict[str, Float[Array, "S K"]]:
        return by_column("rate", sites["rates"], columns)
