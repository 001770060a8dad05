"""Conjugate distributions of a Gaussian's precision: the Wishart, and one Gamma per dimension.

The point estimate of either is the mode in the log basis, dof · scale⁻¹, which exists for any dof.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Self, TypeAlias

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float
from scipy import special

from .. import free
from ..distributions import gamma
from ..distributions.normal import LOG_2PI
from ..distributions.special import digamma, gammaln, inverse_factor, log_det
from ..tree import TINY, Array, pytree, stored
from .learning import best_wishart

ROUNDING_GUARD = 1e-14
"""A scatter is a difference of raw moments. This share of them keeps it positive through rounding."""

OfResiduals: TypeAlias = Callable[[Float[Array, "*batch n d"], Array], Float[Array, "*batch n"]]
"""From rows less their means, and the factors by which the scale is inflated, to log densities."""


def log_student_t(distance: Array, log_det_scale: Array, dof: Array, dims: Array, point: bool) -> Array:
    """The log Student-t density, or its Gaussian limit, at a squared Mahalanobis distance."""
    if point:
        return -(dims * LOG_2PI + log_det_scale + distance) / 2
    constant = special.gammaln((dof + dims) / 2) - special.gammaln(dof / 2) - dims / 2 * np.log(np.pi * dof)
    return constant - log_det_scale / 2 - (dof + dims) / 2 * np.log1p(distance / dof)


@stored("wishart")
@pytree
class Wishart:
    """Λ ~ Wishart(dof, scale⁻¹): ν and Φ."""

    dof: Float[Array, "*batch"]
    scale: Float[Array, "*batch d d"]

    @property
    def n_parameters(self) -> int:
        d = self.scale.shape[-1]
        return d * (d + 1) // 2

    @property
    def _half_dofs(self) -> Float[Array, "*batch d"]:
        return (self.dof[..., None] - jnp.arange(self.scale.shape[-1])) / 2

    def absorb(self, count: Float[Array, "*batch"], scatter: Float[Array, "*batch d d"]) -> Self:
        return type(self)(self.dof + count, self.scale + (scatter + scatter.mT) / 2)

    def expected_matrix(self) -> Float[Array, "*batch d d"]:
        factor = inverse_factor(self.scale)
        return self.dof[..., None, None] * factor.mT @ factor

    def expected_log_det(self, point: bool) -> Float[Array, "*batch"]:
        halves = jnp.log(self.dof[..., None] / 2) if point else digamma(self._half_dofs)
        return self.scale.shape[-1] * (halves.mean(-1) + np.log(2)) - log_det(self.scale)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        d = self.scale.shape[-1]
        trace = (prior.scale * self.expected_matrix()).sum((-2, -1))
        if point:
            log_ratio = prior.expected_log_det(point) - self.expected_log_det(point)
            return (prior.dof * (log_ratio - d) + trace) / 2
        return (
            (self.dof - prior.dof) * digamma(self._half_dofs).sum(-1)
            + prior.dof * (log_det(self.scale) - log_det(prior.scale))
            + (trace - self.dof * d)
        ) / 2 + (gammaln(prior._half_dofs) - gammaln(self._half_dofs)).sum(-1)

    def sample_root(self) -> Float[Array, "*batch d d"]:
        """A triangular U with U Uᵀ = Λ⁻¹, from the NumPyro site `precision_factor`."""
        wishart = gamma.WishartCholesky(self.dof, rate_matrix=self.scale, validate_args=False)
        factor = numpyro.sample("precision_factor", wishart)
        identity = jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape)
        upper = solve_triangular(factor, identity, lower=True).mT
        numpyro.deterministic("covariances", upper @ upper.mT)
        return upper

    def predictive(self, point: bool) -> OfResiduals:
        """Student-t with dof + 1 − d degrees of freedom, marginalised over the residual's NaN cells."""
        d = self.scale.shape[-1]
        dof = (self.dof if point else self.dof + 1 - d)[..., None]

        def over(cells: Bool[Array, " d"]) -> OfResiduals:
            factor = np.linalg.cholesky(self.scale[..., cells, :][..., cells] / dof[..., None])
            whitening, dims = np.linalg.inv(factor).mT, int(cells.sum())
            log_det_scale = 2 * np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(-1, keepdims=True)

            def marginal(residual: Array, inflation: Array) -> Float[Array, "*batch n"]:
                distance, spread = ((residual @ whitening) ** 2).sum(-1), 1.0 if point else inflation
                return log_student_t(
                    distance / spread, log_det_scale + dims * np.log(spread), dof, dims, point
                )

            return marginal

        complete = over(np.ones(d, bool))
        # Rows that come singly tend to lack the same cells again.
        remembered = lru_cache(maxsize=8)(lambda key: over(np.frombuffer(key, bool)))

        def density(residual: Float[Array, "*batch n d"], inflation: Array) -> Float[Array, "*batch n"]:
            gaps = np.isnan(residual.reshape(-1, *residual.shape[-2:])[0])
            if not gaps.any():
                return complete(residual, inflation)
            if (gaps == gaps[0]).all():
                return remembered((~gaps[0]).tobytes())(residual[..., ~gaps[0]], inflation)
            patterns, which = np.unique(~gaps, return_inverse=True, axis=0)
            result, inflation = np.zeros(residual.shape[:-1]), np.broadcast_to(inflation, residual.shape[:-1])
            for index, cells in enumerate(patterns):
                rows = np.flatnonzero(which == index)
                result[..., rows] = over(cells)(residual[..., rows, :][..., cells], inflation[..., rows])
            return result

        return density

    def covariance(self) -> Float[Array, "*batch d d"]:
        """(E Λ)⁻¹, as scikit-learn reports it: unlike E Λ⁻¹, it exists under a flat prior."""
        return self.scale / self.dof[..., None, None]

    def rescaled(self, unit: Float[Array, " d"]) -> Self:
        return type(self)(self.dof, self.scale * np.outer(unit, unit))

    def strengthened(self, dof: float, scale: float) -> Self:
        """Multiply the scale, and the degrees of freedom beyond the d − 1 that properness needs."""
        least = self.scale.shape[-1] - 1
        return type(self)(np.asarray(least + (self.dof - least) * dof), self.scale * scale)

    def learnt(self, posterior: Self) -> Self:
        d = len(self.scale)
        count, scatter = (
            (posterior.dof - self.dof).reshape(-1, 1),
            (posterior.scale - self.scale).reshape(-1, 1, d, d),
        )
        dof, scale = best_wishart(count, scatter, float(self.dof), self.diagonal(self.scale)[None])
        return type(self)(np.asarray(dof), np.diag(scale[0]))

    def scaled(self, share: float) -> Self:
        return type(self)(np.asarray(self.dof * share), self.scale * share)

    def guide(self, name: str) -> Self:
        least = self.scale.shape[-1] - 1
        dof = least + free.scaled(f"{name}.dof", self.dof - least)
        return type(self)(dof, dof[..., None, None] * free.stretched(f"{name}.covariance", self.covariance()))

    def moment_matched(self, sites: dict[str, Array]) -> tuple[Self, Float[Array, "S *batch d d"]]:
        """A diagonal element with mean m has the variance 2 m² / ν. Also returns the draws as matrices."""
        matrices = sites["precision_factor"] @ sites["precision_factor"].mT
        diagonal = self.diagonal(matrices)
        dof = np.maximum(2 / ((diagonal / diagonal.mean(0)).var(0).mean(-1) + TINY), diagonal.shape[-1])
        return type(self)(dof, dof[..., None, None] * np.linalg.inv(matrices.mean(0))), matrices

    def diagonal(self, covariances: Float[Array, "... d d"]) -> Float[Array, "... d"]:
        return np.diagonal(covariances, axis1=-2, axis2=-1)

    def marginals(self) -> "Gammas":
        """The distributions of the variances, as independent ones."""
        scale = self.diagonal(self.scale).copy()
        return Gammas(np.broadcast_to(self.dof[..., None] + 1 - scale.shape[-1], scale.shape).copy(), scale)


@stored("gammas")
@pytree
class Gammas:
    """Independent precisions λ_i ~ Gamma(dof_i / 2, scale_i / 2), each a Wishart of one dimension."""

    dof: Float[Array, "*batch d"]
    scale: Float[Array, "*batch d"]

    @property
    def n_parameters(self) -> int:
        return self.scale.shape[-1]

    def absorb(self, count: Float[Array, "*batch"], scatter: Float[Array, "*batch d d"]) -> Self:
        return type(self)(self.dof + count[..., None], self.scale + jnp.diagonal(scatter, 0, -2, -1))

    def expected(self) -> Float[Array, "*batch d"]:
        return self.dof / self.scale

    def expected_log(self, point: bool) -> Float[Array, "*batch d"]:
        return (jnp.log if point else digamma)(self.dof / 2) - jnp.log(self.scale / 2)

    def expected_matrix(self) -> Float[Array, "*batch d d"]:
        return self.expected()[..., None] * jnp.eye(self.scale.shape[-1])

    def expected_log_det(self, point: bool) -> Float[Array, "*batch"]:
        return self.expected_log(point).sum(-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        trace = prior.scale * self.expected()
        if point:
            return (prior.dof * (jnp.log(prior.expected() / self.expected()) - 1) + trace).sum(-1) / 2
        terms = (self.dof - prior.dof) * digamma(self.dof / 2) + prior.dof * jnp.log(self.scale / prior.scale)
        return ((terms + trace - self.dof) / 2 + gammaln(prior.dof / 2) - gammaln(self.dof / 2)).sum(-1)

    def sample_deviations(self) -> Float[Array, "*batch d"]:
        """Standard deviations, from the NumPyro site `precisions`."""
        precisions = gamma.Gamma(self.dof / 2, self.scale / 2, validate_args=False)
        return jnp.sqrt(
            numpyro.deterministic("covariances", 1 / numpyro.sample("precisions", precisions.to_event(1)))
        )

    def sample_root(self) -> Float[Array, "*batch d d"]:
        return self.sample_deviations()[..., None] * jnp.eye(self.scale.shape[-1])

    def predictive(self, point: bool) -> OfResiduals:
        """A product of Student-t densities over the cells that are not NaN.

        The inflation of the scale is per row, or per row and dimension.
        """
        covariance, dof = self.covariance()[..., None, :], self.dof[..., None, :]

        def density(residual: Float[Array, "*batch n d"], inflation: Array) -> Float[Array, "*batch n"]:
            inflation = inflation if inflation.ndim == residual.ndim else inflation[..., None]
            variance = covariance if point else covariance * inflation
            return np.nansum(log_student_t(residual**2 / variance, np.log(variance), dof, 1, point), axis=-1)

        return density

    def covariance(self) -> Float[Array, "*batch d"]:
        return self.scale / self.dof

    def rescaled(self, unit: Float[Array, " d"]) -> Self:
        return type(self)(self.dof, self.scale * unit**2)

    def strengthened(self, dof: float, scale: float) -> Self:
        return type(self)(self.dof * dof, self.scale * scale)

    def learnt(self, posterior: Self) -> Self:
        d = len(self.scale)
        count, scatter = (
            (posterior.dof - self.dof).reshape(-1, d),
            (posterior.scale - self.scale).reshape(-1, d, 1, 1),
        )
        dof, scale = best_wishart(count, scatter, float(self.dof[0]), self.scale[:, None])
        return type(self)(np.full(d, dof), scale[:, 0])

    def scaled(self, share: float) -> Self:
        return self.strengthened(share, share)

    def guide(self, name: str) -> Self:
        dof = free.scaled(f"{name}.dof", self.dof)
        return type(self)(dof, dof * free.scaled(f"{name}.covariance", self.covariance()))

    def moment_matched(self, sites: dict[str, Array]) -> tuple[Self, Float[Array, "S *batch d d"]]:
        draws = sites["precisions"]
        dof = 2 / ((draws / draws.mean(0)).var(0) + TINY)
        return type(self)(dof, dof / draws.mean(0)), draws[..., None] * np.eye(draws.shape[-1])

    def diagonal(self, covariances: Float[Array, "... d"]) -> Float[Array, "... d"]:
        return covariances

    def marginals(self) -> Self:
        return self
