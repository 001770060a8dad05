"""Gaussian emissions with independent dimensions, each under a Normal-Inverse-Gamma prior."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ... import free
from ...distributions.gamma import Gamma
from ...distributions.normal import LOG_2PI, DiagonalNormal
from ...distributions.placed import Find, Reading, Spread
from ...layout import Layout
from ...tree import TINY, Array, pytree, stored
from ..base import Collect, Density, Kernel, Sites, linear_kernel
from ..columns import Scaling
from .base import Gaussian
from .full import FullGaussian
from .precision import ROUNDING_GUARD, Gammas, Wishart
from .quadratic import with_ones


def _gap_features(rows: Float[Array, "d n"]) -> Float[Array, "3*d n"]:
    known = jnp.nan_to_num(rows)
    return jnp.concatenate([(~jnp.isnan(rows)).astype(rows.dtype), known, known**2])


@stored("diagonal gaussian")
@pytree
class DiagonalGaussian(Gaussian):
    """`FullGaussian` in one dimension, d times over.

    Each dimension keeps its own count, so that a missing cell drops out exactly.
    """

    mean: Float[Array, "*batch d"]
    mean_precision: Float[Array, "*batch d"]
    precision: Gammas
    noise: Float[Array, " d"]

    @classmethod
    def marginals_of(cls, full: FullGaussian) -> Self:
        """*Host.* The prior whose dimensions are those of a Normal-Wishart, taken one at a time."""
        mean_precision = np.broadcast_to(full.mean_precision[..., None], full.mean.shape).copy()
        return cls(full.mean, mean_precision, full.precision.marginals(), np.diagonal(full.noise).copy())

    @classmethod
    def read(cls, components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
        if not isinstance(components, dist.Normal):
            return None
        variance, means = spread(components.scale) ** 2, find(dist.Normal, spread(components.loc))
        precisions = find(dist.Gamma, 1 / variance)
        if not means or not (spreads := precisions or find(dist.InverseGamma, variance)):
            return None
        kind, power = (Gamma, -0.5) if precisions else (dist.InverseGamma, 0.5)

        def sample(q: DiagonalGaussian) -> dist.Distribution:
            deviation = spreads.sample(kind, q.precision.dof / 2, q.precision.scale / 2) ** power
            mean = means.sample(dist.Normal, q.mean, deviation / jnp.sqrt(q.mean_precision))
            return dist.Normal(mean, deviation).to_event(1)

        gammas = Gammas(2 * spreads.parameter("concentration"), 2 * spreads.parameter("rate"))
        ratio = variance / means.parameter("scale") ** 2
        return Reading(cls(means.parameter("loc"), ratio, gammas, np.zeros(variance.shape[-1])), sample)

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

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        if patterns is not None:
            return linear_kernel(coefficients, _gap_features)
        # Without gaps the d counts are equal, and one feature stands for them all.
        d = len(self.noise)
        folded = jnp.concatenate([coefficients[:, :d].sum(1, keepdims=True), coefficients[:, d:]], axis=1)
        # [1, x, x²] as products of entries of [1, x], which XLA forms far faster than a concatenation.
        first, second = np.r_[np.zeros(d + 1, int), 1 : d + 1], np.r_[: d + 1, 1 : d + 1]
        inner = linear_kernel(folded, lambda z: z[first] * z[second])
        unfold = np.maximum(np.arange(3 * d) - d + 1, 0)

        def kernel(rows: Float[Array, "d n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
            log_density, collect = inner(with_ones(rows), pattern)
            return log_density, lambda responsibility: collect(responsibility)[:, unfold]

        return kernel

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        distance = prior.mean_precision * self.precision.expected() * (self.mean - prior.mean) ** 2
        ratio = prior.mean_precision / self.mean_precision
        spread = 0.0 if point else ratio - 1 - jnp.log(ratio)
        return self.precision.kl_divergence(prior.precision, point) + (distance + spread).sum(-1) / 2

    def sites(self, layout: Layout) -> dist.Distribution:
        deviations = self.precision.sample_deviations()
        spread = deviations / jnp.sqrt(self.mean_precision)
        means = numpyro.sample("means", dist.Normal(self.mean, spread, validate_args=False).to_event(1))
        return DiagonalNormal(dist.Normal(means, deviations, validate_args=False), 1, validate_args=False)

    def guide(self, name: str) -> Self:
        mean = self.mean + jnp.sqrt(self.covariance()) * free.shift(f"{name}.mean", self.mean)
        mean_precision = free.scaled(f"{name}.mean_precision", self.mean_precision)
        return type(self)(mean, mean_precision, self.precision.guide(name), self.noise)

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, offset, pulled = self._moments_of(sites, "means")
        mean_precision = 1 / ((offset * pulled).mean(0)[..., 0] + TINY)
        return self._changed(mean=center[..., 0], mean_precision=mean_precision, precision=precision)

    def predictive(self, point: bool) -> Density:
        density, inflation = self.precision.predictive(point), 1 + 1 / self.mean_precision[..., None, :]
        return lambda design: density(design - self.mean[..., None, :], inflation)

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


@stored("diagonal gaussian, shown in full")
@pytree
class DiagonalAsFull(DiagonalGaussian):
    """For where the bound chooses the covariance, so that results have one shape whichever it chooses."""

    def shown(self) -> FullGaussian:
        dof, identity = self.precision.dof.mean(-1), np.eye(len(self.noise))
        scale = (self.covariance() * dof[..., None])[..., None] * identity
        return FullGaussian(
            self.mean, self.mean_precision.mean(-1), Wishart(dof, scale), self.noise * identity
        )

    def parameters(self, sites: Sites, scaling: Scaling) -> dict[str, tuple[tuple[str, ...], Array]]:
        named = super().parameters(sites, scaling)
        matrices = named["covariances"][1][..., None] * np.eye(len(self.noise))
        return named | {"covariances": (("feature", "other_feature"), matrices)}
