"""Gaussian emissions with a full covariance, under the Normal-Wishart prior."""

from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from ... import free
from ...distributions.normal import LOG_2PI, RootNormal
from ...distributions.placed import Find, Reading, Spread
from ...layout import Layout
from ...tree import Array, pytree, stored
from ..base import Density, Kernel, Sites
from . import quadratic
from .base import Gaussian, coefficient_precision
from .gaps import gap_kernel
from .precision import ROUNDING_GUARD, Wishart


def _outer(vector: Float[Array, "*batch d"]) -> Float[Array, "*batch d d"]:
    return vector[..., :, None] * vector[..., None, :]


_MATRICES: list[tuple[type, str, Any, Any]] = [
    (dist.Wishart, "rate_matrix", lambda precision: precision, lambda value: value),
    (dist.WishartCholesky, "rate_matrix", np.linalg.cholesky, lambda value: value @ value.mT),
    (dist.InverseWishart, "scale_matrix", np.linalg.inv, jnp.linalg.inv),
]
"""How NumPyro can state a Wishart precision: the argument that is Φ, and from Λ to the value and back."""


@stored("gaussian")
@pytree
class FullGaussian(Gaussian):
    """Λ ~ `precision`, μ | Λ ~ N(mean, (mean_precision · Λ)⁻¹): ρ and ξ."""

    mean: Float[Array, "*batch d"]
    mean_precision: Float[Array, "*batch"]
    precision: Wishart
    noise: Float[Array, "d d"]

    @classmethod
    def read(cls, components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
        if not isinstance(components, dist.MultivariateNormal):
            return None
        drawn = spread(components.precision_matrix, matrix=True)
        found: list[Any] = [(find(form[0], form[2](drawn), 2), *form) for form in _MATRICES]
        means, usable = find(dist.MultivariateNormal, spread(components.loc), 1), [f for f in found if f[0]]
        if not means or not usable:
            return None
        (matrices, kind, scale, _, undo), d = usable[0], drawn.shape[-1]

        def sample(q: FullGaussian) -> dist.Distribution:
            precision = undo(matrices.sample(lambda a, b: kind(a, **{scale: b}), *vars(q.precision).values()))
            tighter = q.mean_precision[..., None, None] * precision
            mean = means.sample(lambda a, b: dist.MultivariateNormal(a, precision_matrix=b), q.mean, tighter)
            return dist.MultivariateNormal(mean, precision_matrix=precision)

        wishart = Wishart(matrices.parameter("concentration"), matrices.parameter(scale, (d, d)))
        ratio = means.parameter("precision_matrix", (d, d))[..., 0, 0] / drawn[..., 0, 0]
        return Reading(cls(means.parameter("loc", (d,)), ratio, wishart, np.zeros((d, d))), sample)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (quadratic.triangle(len(self.noise) + 1),)

    @property
    def n_parameters(self) -> int:
        return len(self.noise) + self.precision.n_parameters

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """ξ = ξ0 + N, ν = ν0 + N, ρ = (ξ0 ρ0 + Σx) / ξ, Φ = Φ0 + Σxxᵀ + ξ0 ρ0 ρ0ᵀ − ξ ρ ρᵀ."""
        moments = quadratic.unpack(statistics)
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
        return quadratic.pack_form(form.at[..., 0, 0].add(constant))

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        if patterns is None:
            inner = quadratic.complete_kernel(coefficients)
        else:
            inner = gap_kernel(coefficients, patterns)
        return lambda rows, pattern: inner(quadratic.with_ones(rows), pattern)

    def floats_per_row(self, n_components: int, n_patterns: int) -> int:
        return quadratic.floats_per_row(len(self.noise) + 1, n_components, n_patterns)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        distance = (_outer(self.mean - prior.mean) * self.precision.expected_matrix()).sum((-2, -1))
        ratio = prior.mean_precision / self.mean_precision
        spread = 0.0 if point else len(self.noise) * (ratio - 1 - jnp.log(ratio))
        return (
            self.precision.kl_divergence(prior.precision, point)
            + (prior.mean_precision * distance + spread) / 2
        )

    def sites(self, layout: Layout) -> dist.Distribution:
        return self._sites_given(self.precision.sample_root(), layout)

    def _sites_given(self, root: Float[Array, "... d d"], layout: Layout) -> RootNormal:
        spread = root / jnp.sqrt(self.mean_precision)[..., None, None]
        return RootNormal(numpyro.sample("means", RootNormal(self.mean, spread)), root)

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

    def predictive(self, point: bool) -> Density:
        """Student-t about ρ, with the scale (ξ + 1) Φ / (ξ (ν + 1 − d))."""
        density, inflation = self.precision.predictive(point), 1 + 1 / self.mean_precision[..., None]
        return lambda design: density(design - self.mean[..., None, :], inflation)

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        precision = self.precision.rescaled(unit)
        return type(self)(
            center + unit * self.mean, self.mean_precision, precision, self.noise * _outer(unit)
        )

    def filled(self, rows: Float[Array, "n d"], shares: Float[Array, "n C"]) -> Float[Array, "n d"]:
        """Each component regresses the missing cells on the others."""
        d, result = rows.shape[1], rows.copy()
        means, covariances = self.mean.reshape(-1, d), self.covariance().reshape(-1, d, d)
        patterns, which = np.unique(np.isnan(rows), return_inverse=True, axis=0)
        for number, gaps in enumerate(patterns):
            index, above = np.flatnonzero(which == number), covariances[:, ~gaps]
            slopes = np.linalg.solve(above[..., ~gaps], above[..., gaps])
            guesses = means[:, None, gaps] + (rows[index][:, ~gaps] - means[:, None, ~gaps]) @ slopes
            result[np.ix_(index, gaps)] = np.einsum("nc,cnm->nm", shares[index], guesses)
        return result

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
