"""Gaussian emissions with independent dimensions, each under a Normal-Inverse-Gamma prior."""

from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ...distributions.normal import DiagonalNormal
from ...factors.base import Sites
from ...factors.normal_gamma import NormalGamma
from ...factors.precision import Wishart
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Collect, Density, Kernel, linear_kernel
from ..columns import Scaling
from .base import Gaussian
from .full import FullGaussian
from .quadratic import with_ones


def _gap_features(rows: Float[Array, "d n"]) -> Float[Array, "3*d n"]:
    known = jnp.nan_to_num(rows)
    return jnp.concatenate([(~jnp.isnan(rows)).astype(rows.dtype), known, known**2])


@stored("diagonal gaussian")
@pytree
class DiagonalGaussian(NormalGamma, Gaussian):
    @classmethod
    def marginals_of(cls, full: FullGaussian) -> Self:
        """*Host.* The prior whose dimensions are those of a Normal-Wishart, taken one at a time."""
        mean_precision = np.broadcast_to(full.mean_precision[..., None], full.mean.shape).copy()
        return cls(full.mean, mean_precision, full.precision.marginals(), np.diagonal(full.noise).copy())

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

    def sites(self, layout: Layout) -> dist.Distribution:
        deviations = self.precision.sample_deviations()
        spread = deviations / jnp.sqrt(self.mean_precision)
        means = numpyro.sample("means", dist.Normal(self.mean, spread, validate_args=False).to_event(1))
        return DiagonalNormal(dist.Normal(means, deviations, validate_args=False), 1, validate_args=False)

    def predictive(self, point: bool) -> Density:
        density, inflation = self.precision.predictive(point), 1 + 1 / self.mean_precision[..., None, :]
        return lambda design: density(design - self.mean[..., None, :], inflation)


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
