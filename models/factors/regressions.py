"""The Gaussian factor of the coefficients of generalised linear models.

Its moments are the `coefficients` of the E-step, and the statistics are a Gaussian message: the quadratic
that has the value and the gradient of the expected log likelihood at those moments.
"""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float

from ..tree import Array, pytree
from ..weights.coefficients import PRIOR_PRECISION, Coefficients, Message, flat, softmax_precision
from .base import Sites
from .composite import Composite

MOST_LOG_DISPERSION = 16.0
"""Beyond it a negative binomial is a Poisson, and its log density loses its digits."""


def _vector(cells: Float[Array, "*batch d a b"]) -> Float[Array, "*batch F"]:
    return flat(flat(cells))


def packed_moments(q: Coefficients, point: bool) -> Float[Array, "*batch F"]:
    """E w and −E[w wᵀ] / 2, whose product with a packed message is its expected value."""
    means = flat(q.means)
    second = q.covariance(point) + means[..., :, None] * means[..., None, :]
    return jnp.concatenate([_vector(q.means), -_vector(second) / 2], axis=-1)


def packed_message(message: Message) -> Float[Array, "*batch F"]:
    return jnp.concatenate([_vector(message.linear), _vector(message.curvature)], axis=-1)


def packed_size(like: Coefficients) -> int:
    d, size, q = like.means.shape[-3:]
    return d * size * q * (1 + size * q)


def unpacked(packed: Float[Array, "*batch F"], like: Coefficients) -> Message:
    first, second = jnp.split(packed, [np.prod(like.means.shape[-3:])], axis=-1)
    batch = packed.shape[:-1]
    return Message(
        first.reshape(batch + like.means.shape[-3:]), second.reshape(batch + like.precision.shape[-3:])
    )


def moments_in(packed: Float[Array, "*batch F"], like: Coefficients) -> tuple[Array, Array]:
    """The means and the covariance, from `packed_moments`."""
    parts = unpacked(packed, like)
    means = flat(parts.linear)
    return parts.linear, -2 * parts.curvature - means[..., :, None] * means[..., None, :]


@pytree
class Regressions(Composite):
    """The statistics begin with the rows' `count`, and the message's constant.

    That constant's coefficient is zero in a component that has seen no rows, which tells the kernel that its
    moments are no place to expand about.
    """

    coefs: Coefficients
    count: Float[Array, "*batch"]

    @property
    def at_sites(self) -> dict[str, str]:
        return {"coefs": "coefs"}

    @property
    def n_responses(self) -> int:
        return self.coefs.means.shape[-3]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (2 + packed_size(self.coefs),)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        message = unpacked(statistics[..., 2 : 2 + packed_size(self.coefs)], self.coefs)
        return replace(self, coefs=self.coefs.absorb(message), count=self.count + statistics[..., 0])

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        head = jnp.stack([0 * self.count, self.count > 0], axis=-1)
        return jnp.concatenate([head, packed_moments(self.coefs, point)], axis=-1)

    def _sample(self) -> tuple[Array, ...]:
        return (numpyro.sample("coefs", self.coefs.distribution().to_event(1)),)

    def strengthened(self, *factors: float) -> Self:
        return replace(self, coefs=self.coefs.scaled(factors[0]))


class WithDispersion(Regressions):
    """`dispersion` is the Gaussian of its logarithm u, with the shape of one coefficient."""

    dispersion: Coefficients | None

    @property
    def at_sites(self) -> dict[str, str]:
        return {"coefs": "coefs"} | ({"dispersion": "log_dispersion"} if self.dispersion else {})

    @property
    def n_parameters(self) -> int:
        return self.n_responses * (self.coefs.means.shape[-1] + bool(self.dispersion))

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        """A dispersion adds its message, and the rows that sent it with the sum of the u that they saw."""
        return (2 + packed_size(self.coefs) + (3 * self.n_responses + 1 if self.dispersion else 0),)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """Newton's step in u can be far too long, so a long one is cut to about its logarithm."""
        posterior = Regressions.update(self, statistics)
        if self.dispersion is None:
            return posterior
        d, own = self.n_responses, statistics[..., 2 + packed_size(self.coefs) :]
        linear, curvature, rows, total = (
            each[..., None, None] for each in jnp.split(own, [d, 2 * d, 2 * d + 1], -1)
        )
        last = jnp.where(rows > 0, total / jnp.where(rows > 0, rows, 1.0), self.dispersion.means)
        slope = linear - curvature * last - self.dispersion.precision * (last - self.dispersion.means)
        precision = self.dispersion.precision + jnp.maximum(curvature, 0)
        means = jnp.minimum(last + jnp.arcsinh(slope / precision), MOST_LOG_DISPERSION)
        return posterior._with_factors([], dispersion=Coefficients(means, precision))

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        own = Regressions.coefficients(self, point)
        if self.dispersion is None:
            return own
        unused = jnp.zeros((*own.shape[:-1], 1 + self.n_responses))
        return jnp.concatenate([own, packed_moments(self.dispersion, point), unused], axis=-1)

    def _sample(self) -> tuple[Array, ...]:
        coefs = Regressions._sample(self)
        if self.dispersion is None:
            return coefs
        u = dist.Normal(self.dispersion.means[..., 0, 0], self.dispersion.precision[..., 0, 0] ** -0.5)
        return *coefs, numpyro.sample("log_dispersion", u.to_event(1))

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        coefs = flat(flat(sites["coefs"]))
        return np.append(coefs, sites["log_dispersion"], axis=-1) if self.dispersion else coefs


class Logits(Regressions):
    """The coefficients of a column's levels matter only by their differences."""

    @property
    def n_parameters(self) -> int:
        d, size, q = self.coefs.means.shape[-3:]
        return d * (size - 1) * q

    @staticmethod
    def _log_odds(sites: Sites) -> Float[Array, "... d L q"]:
        return sites["coefs"] - sites["coefs"][..., :1, :]

    def scaled(self, share: float) -> Self:
        """Only a prior is ever weakened."""
        if share >= 1:
            return self.strengthened(share)
        precision = softmax_precision(
            PRIOR_PRECISION * share, np.ones(self.coefs.means.shape[-3:-1], bool), self.coefs.means.shape[-1]
        )
        return replace(self, coefs=replace(self.coefs, precision=precision))

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        return flat(flat(self._log_odds(sites)))
