"""The Gamma factor of rates."""

from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Float

from .. import free
from ..distributions.gamma import Gamma
from ..distributions.special import digamma, gammaln
from ..tree import TINY, Array, pytree
from .base import Factor, Sites


@pytree
class Rates(Factor):
    """λ ~ Gamma(shape, rate) for each column. The statistics are [exposure, events, a constant]."""

    shape: Float[Array, "*batch d"]
    rate: Float[Array, "*batch d"]
    n_hyperparameters = 2

    @property
    def expected(self) -> Float[Array, "*batch d"]:
        return self.shape / self.rate

    @property
    def n_parameters(self) -> int:
        return self.shape.shape[-1]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (2 * self.n_parameters + 1,)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """a = a0 + events, b = b0 + exposure."""
        count, total = jnp.split(statistics[..., :-1], 2, axis=-1)
        return type(self)(self.shape + total, self.rate + count)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """[−E λ, E log λ, 1]."""
        log_rate = (jnp.log if point else digamma)(self.shape) - jnp.log(self.rate)
        return jnp.concatenate([-self.expected, log_rate, jnp.ones_like(log_rate[..., :1])], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        if point:
            return (
                prior.shape * (jnp.log(prior.expected / self.expected) - 1) + prior.rate * self.expected
            ).sum(-1)
        terms = (self.shape - prior.shape) * digamma(self.shape) + gammaln(prior.shape) - gammaln(self.shape)
        return (
            terms + prior.shape * jnp.log(self.rate / prior.rate) + prior.rate * self.expected - self.shape
        ).sum(-1)

    def sample_rates(self) -> Float[Array, "*batch d"]:
        """From the NumPyro site `rates`."""
        return numpyro.sample("rates", Gamma(self.shape, self.rate, validate_args=False).to_event(1))

    def guide(self, name: str) -> Self:
        shape = free.scaled(f"{name}.shape", self.shape)
        # A step of one is a row's own spread, or less where that exceeds the rate itself.
        step = free.shift(f"{name}.mean", self.expected) / jnp.sqrt(1 + self.expected)
        return type(self)(shape, shape / (self.expected * jnp.exp(step)))

    def moment_matched(self, sites: Sites) -> Self:
        mean = sites["rates"].mean(0) + TINY**2
        shape = 1 / ((sites["rates"] / mean).var(0) + TINY)
        return type(self)(shape, shape / mean)

    def traits(self, sites: Sites) -> Float[Array, "... d"]:
        return np.log(sites["rates"] + 1e-300)

    def strengthened(self, *factors: float) -> Self:
        weight, mean = factors
        return type(self)(self.shape * weight, self.rate * weight / mean)

    def scaled(self, share: float) -> Self:
        return self.strengthened(share, 1.0)
