"""Counts: each column is Poisson, under a Gamma prior on its rate."""

from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import digamma, gammaln
from jaxtyping import Bool, Float, Int
from scipy import special

from .. import free
from ..distributions.gamma import Gamma
from ..distributions.placed import Find, Reading, Spread
from ..layout import Layout
from ..tree import TINY, Array, pytree, stored
from .base import Density, Kernel, RowEmission, Sites, by_column, linear_kernel, refuse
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
class Poisson(RowEmission):
    """λ ~ Gamma(shape, rate) for each column. The features are [is present, x, −Σ log x!]."""

    shape: Float[Array, "*batch d"]
    rate: Float[Array, "*batch d"]
    n_hyperparameters = 2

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

    @classmethod
    def read(cls, components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
        if not isinstance(components, dist.Poisson) or not (
            rates := find(dist.Gamma, spread(components.rate))
        ):
            return None
        return Reading(
            cls(rates.parameter("concentration"), rates.parameter("rate")),
            lambda q: dist.Poisson(rates.sample(Gamma, q.shape, q.rate)).to_event(1),
        )

    def check(self, values: Float[Array, "n d"], columns: Sequence[str]) -> None:
        check_counts(values, columns)

    @property
    def mean(self) -> Float[Array, "*batch d"]:
        return self.shape / self.rate

    @property
    def n_parameters(self) -> int:
        return self.shape.shape[-1]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (2 * self.n_parameters + 1,)

    def design(self, rows: Float[Array, "n d"], steps: Int[Array, " n"]) -> Float[Array, "n d+1"]:
        return np.column_stack([rows, -np.nansum(special.gammaln(rows + 1), axis=1)])

    def locate(self, design: Float[Array, "n d+1"]) -> Float[Array, "n d"]:
        """The root of a count has the same spread at every rate."""
        counts = design[:, :-1]
        return np.sqrt(np.where(np.isnan(counts), self.mean.reshape(-1, counts.shape[1]).mean(0), counts))

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """a = a0 + Σx, b = b0 + N."""
        count, total = jnp.split(statistics[..., :-1], 2, axis=-1)
        return type(self)(self.shape + total, self.rate + count)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log p(x) = −E λ + x E log λ − log x!."""
        log_rate = (jnp.log if point else digamma)(self.shape) - jnp.log(self.rate)
        return jnp.concatenate([-self.mean, log_rate, jnp.ones_like(log_rate[..., :1])], axis=-1)

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P w"] | None) -> Kernel:
        return linear_kernel(coefficients, _features)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        if point:
            return (prior.shape * (jnp.log(prior.mean / self.mean) - 1) + prior.rate * self.mean).sum(-1)
        terms = (self.shape - prior.shape) * digamma(self.shape) + gammaln(prior.shape) - gammaln(self.shape)
        return (
            terms + prior.shape * jnp.log(self.rate / prior.rate) + prior.rate * self.mean - self.shape
        ).sum(-1)

    def sites(self, layout: Layout) -> dist.Distribution:
        rates = numpyro.sample("rates", Gamma(self.shape, self.rate, validate_args=False).to_event(1))
        return dist.Poisson(rates, validate_args=False).to_event(1)

    def guide(self, name: str) -> Self:
        shape = free.scaled(f"{name}.shape", self.shape)
        # A step of one is a row's own spread, or less where that exceeds the rate itself.
        step = free.shift(f"{name}.mean", self.mean) / jnp.sqrt(1 + self.mean)
        return type(self)(shape, shape / (self.mean * jnp.exp(step)))

    def moment_matched(self, sites: Sites) -> Self:
        mean = sites["rates"].mean(0) + TINY**2
        shape = 1 / ((sites["rates"] / mean).var(0) + TINY)
        return type(self)(shape, shape / mean)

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

    def traits(self, sites: Sites) -> Float[Array, "... d"]:
        return np.log(sites["rates"] + 1e-300)

    def strengthened(self, *factors: float) -> Self:
        weight, mean = factors
        return type(self)(self.shape * weight, self.rate * weight / mean)

    def scaled(self, share: float) -> Self:
        return self.strengthened(share, 1.0)
