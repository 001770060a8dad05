"""Transitions that are a multinomial logit of covariates, under Böhning's quadratic bound on the softmax."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from ..distributions.normal import RootNormal
from ..tree import NEVER, Array, pytree, stored
from .priors import Dirichlet

PRIOR_PRECISION = 0.25
"""Of each coefficient: odds change by a factor of about e² for a covariate's deviation."""


@stored("logit")
@pytree
class Logit:
    """p(i → j) ∝ exp(w_ij · z), with z = [1, covariates] and w_ij ~ N(means_ij, precision_i⁻¹).

    It stands in for the transitions' `Weights`, whose probabilities are then those at the covariates' means.
    """

    means: Float[Array, "K K q"]
    precision: Float[Array, "K q q"]
    exists: Bool[Array, " K"]

    @property
    def _curvature(self) -> Float[Array, ""]:
        """The diagonal of Böhning's bound on the softmax's Hessian."""
        return (1 - 1 / self.exists.sum()) / 2

    def update(self, counts: Float[Array, "K K"], drive: Float[Array, "K K+q q"] | None = None) -> Self:
        """`drive` is what `statistics` gave. A start or a proposal has only counts, and so no slopes."""
        if drive is None:
            logs = jnp.where(self.exists, jnp.log(counts + 0.5), 0)
            intercepts = logs - logs.sum(1, keepdims=True) / self.exists.sum()
            squares = counts.sum(1)[:, None, None] * np.eye(self.means.shape[-1])
            means = jnp.where(counts.any(), (0 * self.means).at[..., 0].set(intercepts), self.means)
        else:
            pull, squares = jnp.split(drive, [len(counts)], axis=1)
            means = jnp.linalg.solve(self.precision + squares / 2, (self.means @ self.precision + pull).mT).mT
        return type(self)(means, self.precision + self._curvature * squares, self.exists)

    def _logs(self, z: Float[Array, "q T"]) -> Float[Array, "T K K"]:
        return jax.nn.log_softmax(jnp.where(self.exists, jnp.einsum("ijq,qt->tij", self.means, z), NEVER))

    def by_row(self, z: Float[Array, "q T"]) -> Float[Array, "T K K"]:
        """A lower bound on E log p(i → j) after each row."""
        variance = jnp.einsum("qt,iqr,rt->ti", z, jnp.linalg.inv(self.precision), z)
        return self._logs(z) - (self._curvature * self.exists.sum() * variance / 2)[..., None]

    def statistics(self, z: Float[Array, "q T"], moves: Float[Array, "T K K"]) -> Float[Array, "K K+q q"]:
        """The linear and the quadratic term of the bound that touches at these means."""
        leaving = moves.sum(2)
        squares = jnp.einsum("ti,qt,rt->iqr", leaving, z, z)
        slope = jnp.einsum("tij,qt->ijq", moves - leaving[..., None] * jnp.exp(self._logs(z)), z)
        return jnp.concatenate([slope + self.means @ squares / 2, squares], axis=1)

    def expected_log(self, point: bool = False) -> Float[Array, "K K"]:
        return self._logs(np.eye(self.means.shape[-1], 1))[0]

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, " K"]:
        shift, ratio = self.means - prior.means, jnp.linalg.solve(self.precision, prior.precision)
        spread = 0.0 if point else jnp.trace(ratio, 0, 1, 2) - ratio.shape[-1] - jnp.linalg.slogdet(ratio)[1]
        return (
            self.exists
            * ((shift @ prior.precision * shift).sum(-1) @ self.exists + self.exists.sum() * spread)
            / 2
        )

    def sample(self, name: str) -> Float[Array, "K K"]:
        root = jnp.linalg.inv(jnp.linalg.cholesky(self.precision)).mT
        return jax.nn.softmax(numpyro.sample(f"{name}_logits", RootNormal(self.means, root[:, None]))[..., 0])

    def mean(self) -> Float[Array, "K K"]:
        return softmax(np.where(self.exists, self.means[..., 0], -np.inf), axis=1)

    def scaled(self, share: float) -> Self:
        return replace(self, precision=self.precision * share)

    def of_states(self, order: Int[Array, " size"]) -> Self:
        return type(self)(self.means[order][:, order], self.precision[order], self.exists[order])


@stored("driven weights")
@pytree
class InputDependent(Dirichlet):
    """A Dirichlet start, and transitions whose coefficients have these precisions beforehand."""

    precisions: Float[Array, " q"] = None

    def transitions(self, position: Int[Array, " K"], size: Array) -> Logit:  # type: ignore[override]
        k, q = len(position), len(self.precisions)
        means = jnp.log1p(self.stickiness) * np.eye(k)[..., None] * (np.arange(q) == 0)
        return Logit(means, jnp.tile(jnp.diag(self.precisions), (k, 1, 1)), position < size)

    def n_parameters(self, size: int) -> int:
        return len(self.precisions) * size * (size - 1)
