"""The closed-form posterior with the moments of a set of draws, through which they answer as VBEM does."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from ...models.emissions.autoregressive import Autoregressive
from ...models.emissions.diagonal import DiagonalGaussian
from ...models.emissions.precision import Gammas, Wishart
from ...models.model import Factors
from ...models.tree import Array
from ...models.weights.beta import Weights

TINY = 1e-12
"""Keeps the moments of a chain that never moved, or of a stick that is always whole, finite."""


def _weights(like: Weights, sticks: Float[Array, "S ... K-1"] | None) -> Weights:
    """A Beta with mean m has the variance m (1 − m) / (a + b + 1)."""
    if sticks is None:
        return like
    taken, left = expit(sticks).mean(0) + TINY, expit(-sticks).mean(0) + TINY
    total = np.maximum(taken * left / (expit(sticks).var(0) + TINY**2) - 1, 0.01)
    stick = np.minimum(like.position, len(like.position) - 2)
    return replace(like, concentration=(taken * total)[..., stick], remainder=(left * total)[..., stick])


def _precision(sites: dict[str, Array]) -> tuple[Wishart | Gammas, Float[Array, "S ... d d"]]:
    """A diagonal element with mean m has the variance 2 m² / ν. Also returns the draws as matrices."""
    if "precisions" in sites:
        diagonal = sites["precisions"]
        dof = 2 / ((diagonal / diagonal.mean(0)).var(0) + TINY)
        return Gammas(dof, dof / diagonal.mean(0)), diagonal[..., None] * np.eye(diagonal.shape[-1])
    matrices = sites["precision_factor"] @ sites["precision_factor"].mT
    diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
    dof = np.maximum(2 / ((diagonal / diagonal.mean(0)).var(0).mean(-1) + TINY), diagonal.shape[-1])
    return Wishart(dof, dof[..., None, None] * np.linalg.inv(matrices.mean(0))), matrices


def _emission(like: Any, sites: dict[str, Array]) -> Any:
    """For coefficients A with mean M, E (A − M)ᵀ Λ (A − M) = d V⁻¹. A mean is a regression on 1."""
    precision, matrices = _precision(sites)
    coefficients = sites["means" if "means" in sites else "regression"].reshape(*matrices.shape[:-1], -1)
    center = coefficients.mean(0)
    offset = coefficients - center
    if isinstance(like, DiagonalGaussian):
        assert isinstance(precision, Gammas)
        spread = (offset * (matrices @ offset)).mean(0)[..., 0] + TINY
        return replace(like, mean=center[..., 0], mean_precision=1 / spread, precision=precision)
    d, q = center.shape[-2:]
    sureness = d * np.linalg.inv((offset.mT @ matrices @ offset).mean(0) + TINY * np.eye(q))
    if isinstance(like, Autoregressive):
        return replace(like, regression=center, regression_precision=sureness, precision=precision)
    return replace(like, mean=center[..., 0], mean_precision=sureness[..., 0, 0], precision=precision)


def matched(like: Factors, draws: dict[str, Float[Array, "chain draw ..."]]) -> Factors:
    """The member of the family of `like`, which has no padding, that has the moments of these draws."""
    sites = {name: np.concatenate(values) for name, values in draws.items()}
    return Factors(
        _weights(like.weights, sites.get("startprob_sticks" if like.transitions else "weights_sticks")),
        like.transitions and _weights(like.transitions, sites.get("transmat_sticks")),
        like.mixing and _weights(like.mixing, sites["mixing_sticks"]),
        _emission(like.emission, sites),
    )
