"""The Matrix-Normal-Wishart factor of a regression and its noise."""

from dataclasses import KW_ONLY, replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .. import free
from ..distributions.normal import LOG_2PI
from ..distributions.special import inverse_factor, log_det
from ..tree import Array, pytree, static
from ..triangles import pack_form, triangle, unpack
from .base import Sites
from .normal import NormalFactor, coefficient_precision
from .precision import ROUNDING_GUARD, Gammas, Wishart


@pytree
class MatrixNormalWishart(NormalFactor):
    """Λ ~ `precision`, A | Λ ~ MN(regression, Λ⁻¹, regression_precision⁻¹), for x ~ N(A z, Λ⁻¹).

    If it `is_tied`, all components have the one Λ.
    """

    regression: Float[Array, "*batch d q"]
    regression_precision: Float[Array, "*batch q q"]
    precision: Wishart | Gammas
    noise: Float[Array, "d d"]
    _: KW_ONLY
    is_tied: bool | None = static(None)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (triangle(sum(self.regression.shape[-2:])) + 1,)

    @property
    def n_shared(self) -> int:
        return self.precision.n_parameters if self.is_tied else 0

    @property
    def n_parameters(self) -> int:
        d, q = self.regression.shape[-2:]
        return d * q + self.precision.n_parameters - self.n_shared

    def update(self, statistics: Float[Array, "*batch F"]) -> Self:
        """V = V0 + Σzzᵀ, M = (M0 V0 + Σxzᵀ) V⁻¹, Φ = Φ0 + Σxxᵀ + M0 V0 M0ᵀ − M V Mᵀ, ν = ν0 + N."""
        q = self.regression.shape[-1]
        moments = unpack(statistics[..., :-1])
        moments = moments * (1 + ROUNDING_GUARD * np.eye(moments.shape[-1]))
        count, pull = moments[..., 0, 0], self.regression @ self.regression_precision
        regression_precision = self.regression_precision + moments[..., :q, :q]
        root = inverse_factor(regression_precision)
        explained = (pull + moments[..., q:, :q]) @ root.mT
        scatter = moments[..., q:, q:] + pull @ self.regression.mT - explained @ explained.mT
        scatter += count[..., None, None] * self.noise
        if self.is_tied:
            count, scatter = count.sum(), scatter.reshape(-1, *self.noise.shape).sum(0)
        return replace(
            self,
            regression=explained @ root,
            regression_precision=regression_precision,
            precision=self.precision.absorb(count, scatter),
        )

    def coefficients(self, point: bool) -> Float[Array, "*batch F"]:
        """E log N = ½ E log|Λ| − (d/2) log 2π − (d/2) zᵀ V⁻¹ z − ½ (x − M z)ᵀ EΛ (x − M z)."""
        *batch, d, q = self.regression.shape
        precision = self.precision.expected_matrix()
        blur = (precision * self.noise).sum((-2, -1))
        residual = jnp.concatenate([-self.regression, jnp.broadcast_to(jnp.eye(d), (*batch, d, d))], -1)
        form = -residual.mT @ precision @ residual / 2
        form = form.at[..., 0, 0].add((self.precision.expected_log_det(point) - d * LOG_2PI - blur) / 2)
        if not point:
            root = inverse_factor(self.regression_precision)
            form = form.at[..., :q, :q].add(-d / 2 * root.mT @ root)
        return jnp.concatenate([pack_form(form), jnp.ones((*batch, 1))], axis=-1)

    def kl_divergence(self, prior: Self, point: bool) -> Float[Array, "*batch"]:
        d, q = self.regression.shape[-2:]
        shift = self.regression - prior.regression
        pulled = shift @ prior.regression_precision @ shift.mT
        total = (pulled * self.precision.expected_matrix()).sum((-2, -1))
        if not point:
            root = inverse_factor(self.regression_precision)
            trace = (root @ prior.regression_precision * root).sum((-2, -1))
            log_ratio = log_det(self.regression_precision) - log_det(prior.regression_precision)
            total += d * (trace - q + log_ratio)
        of_precision = self.precision.kl_divergence(prior.precision, point)  # type: ignore[arg-type]
        return of_precision / (total.size if self.is_tied else 1) + total / 2

    def apart(self, posterior: Self) -> Self:
        return replace(self, precision=posterior.precision, is_tied=None) if self.is_tied else self

    def guide(self, name: str) -> Self:
        lags = self.regression_precision
        step = self._width @ free.shift(f"{name}.regression", self.regression)
        return replace(
            self,
            regression=self.regression + step @ inverse_factor(lags / lags[..., :1, :1]),
            regression_precision=free.stretched(f"{name}.regression_precision", lags),
            precision=self.precision.guide(name),
        )

    def moment_matched(self, sites: Sites) -> Self:
        precision, center, *offsets = self._moments_of(sites, "regression")
        return replace(
            self, regression=center, regression_precision=coefficient_precision(*offsets), precision=precision
        )

    def strengthened(self, *factors: float) -> Self:
        precision = self.precision.strengthened(*factors[1:])
        return replace(self, regression_precision=self.regression_precision * factors[0], precision=precision)

    def scaled(self, share: float) -> Self:
        precision = self.precision.scaled(share)
        return replace(self, regression_precision=self.regression_precision * share, precision=precision)
