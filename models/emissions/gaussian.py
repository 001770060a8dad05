"""Gaussian emissions with a full covariance, under the Normal-Wishart prior."""

import math
from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float

from ..tree import Array, pytree
from . import quadratic
from .base import Kernel, Layout, RowEmission
from .precision import LOG_2PI, ROUNDING_GUARD, Wishart


def _outer(vector: Float[Array, "*batch d"]) -> Float[Array, "*batch d d"]:
    return vector[..., :, None] * vector[..., None, :]


class RootNormal(dist.Distribution):
    """N(loc, U Uᵀ) for an upper triangular U. With `gaps`, NaN cells of a value are integrated out."""

    arg_constraints: ClassVar = {"loc": dist.constraints.real_vector, "root": dist.constraints.real_matrix}
    support = dist.constraints.real_vector
    reparametrized_params: ClassVar = ["loc", "root"]
    pytree_aux_fields = ("gaps",)

    def __init__(
        self, loc: Float[Array, "*batch d"], root: Float[Array, "*batch d d"], gaps: bool = False
    ) -> None:
        self.loc, self.root, self.gaps = loc, root, gaps
        batch_shape = jnp.broadcast_shapes(loc.shape[:-1], root.shape[:-2])
        super().__init__(batch_shape, loc.shape[-1:], validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d"]:
        shape = self.shape(sample_shape)
        # A flat draw compiles several times faster than one with many axes.
        white = jax.random.normal(key, (math.prod(shape),)).reshape(shape)
        return self.loc + jnp.einsum("...ij,...j->...i", self.root, white)

    def log_prob(self, value: Float[Array, "... d"], intermediates: object = None) -> Float[Array, "..."]:
        identity = jnp.eye(self.event_shape[0])
        root, seen = self.root, ~jnp.isnan(value)
        if self.gaps:
            root = jnp.linalg.cholesky(jnp.where(_outer(seen), root @ root.mT, identity))
        whiten = solve_triangular(root, jnp.broadcast_to(identity, root.shape), lower=self.gaps)
        residual = jnp.where(seen, value - self.loc, 0.0) if self.gaps else value - self.loc
        white = jnp.einsum("...ij,...j->...i", whiten, residual)
        log_volume = jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1)
        return -((white**2).sum(-1) + seen.sum(-1) * LOG_2PI) / 2 - log_volume


@pytree
class FullGaussian(RowEmission):
    """Λ ~ `precision`, μ | Λ ~ N(mean, (mean_precision · Λ)⁻¹): ρ and ξ.

    `noise` is the covariance of an error that each row is taken to carry, such as its rounding. The
    log density is averaged over that error, so no component gains by becoming narrower than it.
    """

    mean: Float[Array, "*batch d"]
    mean_precision: Float[Array, "*batch"]
    precision: Wishart
    noise: Float[Array, "d d"]

    @property
    def n_statistics(self) -> int:
        return quadratic.triangle(len(self.noise) + 1)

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
        return type(self)(mean, mean_precision, self.precision.absorb(count, scatter), self.noise)

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log N(x) = ½ E log|Λ| − (d/2) log 2π − d/(2ξ) − ½ (x − ρ)ᵀ EΛ (x − ρ)."""
        d = len(self.noise)
        precision = self.precision.expected_matrix()
        blur = (precision * self.noise).sum((-2, -1)) + (0.0 if point else d / self.mean_precision)
        constant = (self.precision.expected_log_det(point) - d * LOG_2PI - blur) / 2
        residual = jnp.concatenate([-self.mean[..., None], jnp.broadcast_to(jnp.eye(d), precision.shape)], -1)
        form = -residual.mT @ precision @ residual / 2
        return quadratic.pack_form(form.at[..., 0, 0].add(constant))

    def kernel(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"] | None) -> Kernel:
        if patterns is None:
            inner = quadratic.complete_kernel(coefficients)
        else:
            inner = quadratic.gap_kernel(coefficients, patterns)
        return lambda rows, pattern: inner(quadratic.with_ones(rows), pattern)

    def floats_per_row(self, n_components: int, gaps: bool) -> int:
        return quadratic.floats_per_row(len(self.noise) + 1, n_components, gaps)

    def penalty(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        distance = (_outer(self.mean - prior.mean) * self.precision.expected_matrix()).sum((-2, -1))
        ratio = prior.mean_precision / self.mean_precision
        spread = 0.0 if point else len(self.noise) * (ratio - 1 - jnp.log(ratio))
        return self.precision.penalty(prior.precision, point) + (prior.mean_precision * distance + spread) / 2

    def sample(self, layout: Layout) -> dist.Distribution:
        root = self.precision.sample_root()
        spread = root / jnp.sqrt(self.mean_precision)[..., None, None]
        return RootNormal(
            numpyro.sample("means", RootNormal(self.mean, spread).to_event()), root, layout.gaps
        )

    def log_predictive(self, design: Float[Array, "n d"], point: bool) -> Float[Array, "*batch n"]:
        """Student-t about ρ, with the scale (ξ + 1) Φ / (ξ (ν + 1 − d))."""
        inflation = 1 + 1 / self.mean_precision[..., None]
        return self.precision.log_predictive(design - self.mean[..., None, :], inflation, point)

    def covariance(self) -> Float[Array, "*batch d d"]:
        return self.precision.covariance()

    def rescaled(self, center: Float[Array, " d"], unit: Float[Array, " d"]) -> Self:
        precision = self.precision.rescaled(unit)
        return type(self)(
            center + unit * self.mean, self.mean_precision, precision, self.noise * _outer(unit)
        )

    def rescaled_draws(self, sites: dict[str, Array], center: Array, unit: Array) -> dict[str, Array]:
        return {"means": center + unit * sites["means"], "covariances": sites["covariances"] * _outer(unit)}

    def strengthened(self, mean_precision: float, dof: float, scale: float) -> Self:
        precision = self.precision.strengthened(dof, scale)
        return replace(
            self, mean_precision=np.asarray(self.mean_precision * mean_precision), precision=precision
        )

    def vanishing(self, share: float) -> Self:
        precision = self.precision.vanishing(share)
        return replace(self, mean_precision=np.asarray(self.mean_precision * share), precision=precision)
