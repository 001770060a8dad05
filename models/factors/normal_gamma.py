"""The Normal-Gamma factor of means and independent variances."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import free
from ..distributions.normal import LOG_2PI
from ..tree import TINY, Array, pytree
from .base import Sites
from .normal import NormalFactor
from .precision import ROUNDING_GUARD, Gammas


@pytree
class NormalGamma(NormalFactor):
    """`NormalWishart` in one dimension, d times over.

    Each dimension keeps its own count, so that a missing cell drops out exactly.
    """

    mean: Float[Array, "*batch d"]
    mean_precision: Float[Array, "*batch d"]
    precision: Gammas
    noise: Float[Array, " d"]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (3 * len(self.noise),)

    @property
    def n_parameters(self) -> int:
        return 2 * len(self.noise)

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        count, total, squares = jnp.split(statistics, 3, axis=-1)
        mean_precision = self.mean_precision + count
        mean = (self.mean_precision * self.mean + total) / mean_precision
        scatter = (
            squares * (1 + ROUNDING_GUARD) + self.mean_precision * self.mean**2 - mean_precision * mean**2
        )
        return type(self)(
            mean, mean_precision, self._absorbed(count, scatter + count * self.noise), self.noise
        )

    def _absorbed(self, count: Float[Array, "*batch d"], scatter: Float[Array, "*batch d"]) -> Gammas:
        return Gammas(self.precision.dof + count, self.precision.scale + scatter)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        precision = jnp.broadcast_to(self.precision.expected(), self.mean.shape)
        blur = precision * (self.mean**2 + self.noise) + (0.0 if point else 1 / self.mean_precision)
        constant = (self.precision.expected_log(point) - LOG_2PI - blur) / 2
        return jnp.concatenate([constant, precision * self.mean, -precision / 2], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        distance = prior.mean_precision * self.precision.expected() * (self.mean - prior.mean) ** 2
        ratio = prior.mean_precision / self.mean_precision
        spread = 0.0 if point else ratio - 1 - jnp.log(ratio)
        return self.precision.kl_divergence(prior.precision, point) + (distance + spread).sum(-1) / 2

    def guide(self, name: str) -> Self:
        mean = self.mean + jnp.sqrt(self.covariance()) * free.shift(f"{name}.mean", self.mean)
        mean_precision = free.scaled(f"{name}.mean_precision", self.mean_precision)
        return type(self)(mean, mean_precision, self.precision.guide(name), self.noise)

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, offset, pulled = self._moments_of(sites, "means")
        mean_precision = 1 / ((offset * pulled).mean(0)[..., 0] + TINY)
        return self._changed(mean=center[..., 0], mean_precision=mean_precision, precision=precision)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        precision = self.precision.rescaled(unit)
        return type(self)(center + unit * self.mean, self.mean_precision, precision, self.noise * unit**2)

    def learnt(self, posterior: Self) -> Self:
        return self._with_learnt_means(posterior, lambda q: q.expected() * (posterior.mean - self.mean) ** 2)

    def strengthened(self, *factors: float) -> Self:
        precision = self.precision.strengthened(*factors[1:])
        return replace(self, mean_precision=self.mean_precision * factors[0], precision=precision)

    def scaled(self, share: float) -> Self:
        return self.strengthened(share, share, share)


class SphericalNormalGamma(NormalGamma):
    """A component has one precision for all columns, which must therefore be scaled alike."""

    @property
    def n_parameters(self) -> int:
        return len(self.noise) + 1

    def _absorbed(self, count: Float[Array, "*batch d"], scatter: Float[Array, "*batch d"]) -> Gammas:
        return super()._absorbed(count.sum(-1, keepdims=True), scatter.sum(-1, keepdims=True))

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.precision.covariance() * np.ones(len(self.noise))

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        return replace(super().rescaled(center, unit), precision=self.precision.rescaled(unit[:1]))

    def moment_matched(self, sites: Sites) -> Self:
        offset = sites["means"] - sites["means"].mean(0)
        mean_precision = 1 / ((sites["precisions"] * offset**2).mean(0) + TINY)
        return type(self)(
            sites["means"].mean(0), mean_precision, self.precision.moment_matched(sites)[0], self.noise
        )
