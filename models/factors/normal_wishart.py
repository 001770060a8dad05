"""The Normal-Wishart factor of a mean and a full covariance."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import free
from ..distributions.normal import LOG_2PI
from ..tree import Array, pytree
from ..triangles import pack_form, triangle, unpack
from .base import Sites
from .normal import NormalFactor, coefficient_precision
from .precision import ROUNDING_GUARD, Wishart


def _outer(vector: Float[Array, "*batch d"]) -> Float[Array, "*batch d d"]:
    return vector[..., :, None] * vector[..., None, :]


@pytree
class NormalWishart(NormalFactor):
    """Λ ~ `precision`, μ | Λ ~ N(mean, (mean_precision · Λ)⁻¹): ρ and ξ."""

    mean: Float[Array, "*batch d"]
    mean_precision: Float[Array, "*batch"]
    precision: Wishart
    noise: Float[Array, "d d"]

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (triangle(len(self.noise) + 1),)

    @property
    def n_parameters(self) -> int:
        return len(self.noise) + self.precision.n_parameters

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """ξ = ξ0 + N, ν = ν0 + N, ρ = (ξ0 ρ0 + Σx) / ξ, Φ = Φ0 + Σxxᵀ + ξ0 ρ0 ρ0ᵀ − ξ ρ ρᵀ."""
        moments = unpack(statistics)
        count, total, squares = moments[..., 0, 0], moments[..., 0, 1:], moments[..., 1:, 1:]
        mean_precision = self.mean_precision + count
        mean = (self.mean_precision[..., None] * self.mean + total) / mean_precision[..., None]
        scatter = (
            squares * (1 + ROUNDING_GUARD * np.eye(len(self.noise)))
            + self.mean_precision[..., None, None] * _outer(self.mean)
            - mean_precision[..., None, None] * _outer(mean)
            + count[..., None, None] * self.noise
        )
        return type(self)(mean, mean_precision, self._absorbed(count, scatter), self.noise)

    def _absorbed(self, count: Float[Array, "*batch"], scatter: Float[Array, "*batch d d"]) -> Wishart:
        return self.precision.absorb(count, scatter)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log N(x) = ½ E log|Λ| − (d/2) log 2π − d/(2ξ) − ½ (x − ρ)ᵀ EΛ (x − ρ)."""
        d = len(self.noise)
        precision = self.precision.expected_matrix()
        blur = (precision * self.noise).sum((-2, -1)) + (0.0 if point else d / self.mean_precision)
        constant = (self.precision.expected_log_det(point) - d * LOG_2PI - blur) / 2
        residual = jnp.concatenate(
            [-self.mean[..., None], jnp.broadcast_to(jnp.eye(d), (*self.mean.shape, d))], -1
        )
        form = -residual.mT @ precision @ residual / 2
        return pack_form(form.at[..., 0, 0].add(constant))

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        distance = (_outer(self.mean - prior.mean) * self.precision.expected_matrix()).sum((-2, -1))
        ratio = prior.mean_precision / self.mean_precision
        spread = 0.0 if point else len(self.noise) * (ratio - 1 - jnp.log(ratio))
        return (
            self.precision.kl_divergence(prior.precision, point)
            + (prior.mean_precision * distance + spread) / 2
        )

    def guide(self, name: str) -> Self:
        mean = self.mean + jnp.matvec(self._width, free.shift(f"{name}.mean", self.mean))
        mean_precision = free.scaled(f"{name}.mean_precision", self.mean_precision)
        return type(self)(mean, mean_precision, self.precision.guide(name), self.noise)

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, *offsets = self._moments_of(sites, "means")
        return self._changed(
            mean=center[..., 0],
            mean_precision=coefficient_precision(*offsets)[..., 0, 0],
            precision=precision,
        )

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        precision = self.precision.rescaled(unit)
        return type(self)(
            center + unit * self.mean, self.mean_precision, precision, self.noise * _outer(unit)
        )

    def learnt(self, posterior: Self) -> Self:
        offset = posterior.mean - self.mean
        return self._with_learnt_means(
            posterior, lambda q: (offset * np.matvec(np.linalg.inv(q.covariance()), offset)).mean(-1)
        )

    def strengthened(self, *factors: float) -> Self:
        mean_precision = np.asarray(self.mean_precision * factors[0])
        return replace(
            self, mean_precision=mean_precision, precision=self.precision.strengthened(*factors[1:])
        )

    def scaled(self, share: float) -> Self:
        mean_precision = np.asarray(self.mean_precision * share)
        return replace(self, mean_precision=mean_precision, precision=self.precision.scaled(share))


class TiedNormalWishart(NormalWishart):
    """All components have the one precision, whose posterior therefore has no axis over them."""

    @property
    def n_parameters(self) -> int:
        return len(self.noise)

    @property
    def n_shared(self) -> int:
        return self.precision.n_parameters

    def _absorbed(self, count: Float[Array, "*batch"], scatter: Float[Array, "*batch d d"]) -> Wishart:
        return self.precision.absorb(count.sum(), scatter.reshape(-1, *self.noise.shape).sum(0))

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        """Each component bears an equal part of the precision's."""
        once = self.precision.kl_divergence(prior.precision, point)
        return super().kl_divergence(prior, point) - once + once / self.mean_precision.size

    def covariance(self) -> Float[Array, "*batch d d"]:
        return np.broadcast_to(self.precision.covariance(), (*self.mean.shape, len(self.noise))).copy()
