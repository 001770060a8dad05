"""What the factors of Gaussian components share: a precision, and means whose prior is relative to it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from ..distributions.special import inverse_factor
from ..tree import TINY, Array
from .base import SHARED, Factor, Sites
from .precision import Gammas, Wishart

LEAST_SPREAD = 64.0
"""Means are expected at least eight deviations from the centre, or a skewed cluster splits too cheaply."""


class NormalFactor(Factor):
    """`noise` is the covariance of an error that each row is taken to carry, such as its rounding.

    The log density is averaged over that error, so no component gains by becoming narrower than it.
    """

    precision: Wishart | Gammas
    noise: Float[Array, "..."]
    n_hyperparameters = 3

    def _changed(self, **fields: Array) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def without_noise(self) -> Self:
        return self._changed(noise=0 * self.noise)

    @property
    def n_learnt(self) -> int:
        """The diagonal of Φ0, ν0 and ξ0."""
        return self.precision.scale.shape[-1] + 2

    def _learnt_precision(self, posterior: Self) -> tuple[Any, Any]:
        """The best prior of the precision, and the posterior that the same rows give under it."""
        prior, before, after = self.precision.learnt(posterior.precision), self.precision, posterior.precision  # type: ignore[arg-type]
        moved = type(prior)(after.dof - before.dof + prior.dof, after.scale - before.scale + prior.scale)
        return prior, moved

    def _with_learnt_means(self: Any, posterior: Any, distances: Callable[[Any], Array]) -> Any:
        """A step of EM for ξ0 = 1 / E (μ − ρ0)ᵀ Λ (μ − ρ0) a column, after one for the precision's prior."""
        precision, moved = self._learnt_precision(posterior)
        holds = posterior.mean_precision - self.mean_precision > 1e-6
        if not holds.any():
            return self
        spread = (distances(moved) + 1 / posterior.mean_precision)[holds].mean()
        return self._changed(
            precision=precision,
            mean_precision=np.full_like(self.mean_precision, 1 / max(spread, LEAST_SPREAD)),
        )

    @property
    def is_tame(self) -> bool:
        return bool(self.precision.marginals().dof.min() >= 1)

    def covariance(self) -> Float[Array, "..."]:
        return self.precision.covariance()

    @property
    def _width(self) -> Float[Array, "*batch d d"]:
        """A square root of the components' covariance."""
        return inverse_factor(self.precision.expected_matrix()).mT

    def _moments_of(self, sites: Sites, name: str) -> tuple[Wishart | Gammas, Array, Array, Array]:
        """The precision, the mean M of the coefficients A, each draw's A − M, and Λ times that."""
        is_tied = f"{SHARED}/precision_factor" in sites
        own = {"precision_factor": sites[f"{SHARED}/precision_factor"]} if is_tied else sites
        precision, matrices = self.precision.moment_matched(own)
        if is_tied:
            matrices = np.expand_dims(matrices, tuple(range(1, sites[name].ndim - 1)))
        coefficients = sites[name].reshape(*sites[name].shape[:-1], matrices.shape[-1], -1)
        offset = coefficients - coefficients.mean(0)
        return precision, coefficients.mean(0), offset, matrices @ offset

    def traits(self, sites: Sites) -> Float[Array, "... F"]:
        """Their place or dynamics, and their log variances."""
        place = sites["means" if "means" in sites else "regression"]
        return np.append(place, np.log(self.precision.diagonal(sites["covariances"])), axis=-1)


def coefficient_precision(
    offset: Float[Array, "S ... d q"], pulled: Float[Array, "S ... d q"]
) -> Float[Array, "... q q"]:
    """V, from E (A − M)ᵀ Λ (A − M) = d V⁻¹. A mean is a regression on 1."""
    d, q = offset.shape[-2:]
    return d * np.linalg.inv((offset.mT @ pulled).mean(0) + TINY * np.eye(q))
