"""Weights or transitions that are a multinomial logit of covariates."""

import math
from dataclasses import replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from .. import free
from ..emissions.covariates import Covariates
from ..tree import NEVER, TINY, Array, pytree, static, stored
from .coefficients import (
    PRIOR_PRECISION,
    Coefficients,
    Message,
    expected_log_softmax,
    flat,
    softmax_precision,
)
from .varying import RowPotential, VaryingWeights

CHUNK = 256
"""Rows whose logits are worked out together. They then stay in the cache, which is five times as fast."""


@stored("predictors")
@pytree
class Predictors:
    """The columns on which a logit depends, and the prior precision of each of its coefficients."""

    given: Covariates
    precision: float = PRIOR_PRECISION
    columns: tuple[int, ...] = static(())

    @property
    def n_terms(self) -> int:
        """q, with the intercept."""
        return 1 + len(self.columns)

    def standardised(self, rows: Float[Array, "n d"]) -> Float[Array, "n c"]:
        return self.given.design(rows[:, np.array(self.columns)], None)

    def logit(self, intercepts: Float[Array, "*K K"], possible: Bool[Array, "*K K"]) -> "Logit":
        """The prior, in which the slopes are centred on zero."""
        means = intercepts[..., None] * (np.arange(self.n_terms) == 0)
        return Logit(means, softmax_precision(self.precision, possible, self.n_terms), possible)


def message_of(counts: Float[Array, "*K K"], possible: Bool[Array, "*K K"], n_terms: int) -> Message:
    """For a start or a proposal, which has only counts: their log odds, and no slopes."""
    xp, size = (counts * possible).__array_namespace__(), counts.shape[-1]
    counts, smoothed = counts * possible, (counts + 0.5) * possible + TINY**2
    shares = smoothed / smoothed.sum(-1, keepdims=True)
    hessian = counts.sum(-1)[..., None, None] * shares[..., None] * (np.eye(size) - shares[..., None, :])
    linear = (hessian @ xp.log(shares)[..., None]) * (np.arange(n_terms) == 0)
    curvature = hessian[..., :, None, :, None] * np.eye(n_terms)[:, None]
    return Message(linear, curvature.reshape(*counts.shape[:-1], size * n_terms, size * n_terms))


def projected(message: Message, share: Float[Array, "new old"]) -> Message | None:
    """*Host.* The message in other slots, unless states are merged, split or dropped."""
    size, q = message.linear.shape[-2:]
    is_drawn = np.diagonal(message.curvature, 0, -2, -1).reshape(-1, size, q).sum((0, 2)) > TINY
    if not np.isin(share, (0, 1)).all() or share.sum(1).max() > 1 or (is_drawn > share.any(0)).any():
        return None
    wide = np.kron(share, np.eye(q))
    moved = Message(share @ message.linear, wide @ message.curvature @ wide.T)
    return moved if moved.linear.ndim == 2 else jax.tree.map(lambda x: np.tensordot(share, x, 1), moved)


@pytree
class LogitMoments(RowPotential):
    means: Float[Array, "*K K q"]
    covariance: Float[Array, "*K Kq Kq"]
    possible: Bool[Array, "*K K"]

    def _regressors(self, inputs: Float[Array, "m n"]) -> Float[Array, "q n"]:
        count = self.means.shape[-1] - 1
        own = inputs[:count] if self.means.ndim == 2 else inputs[len(inputs) - count :]
        return jnp.concatenate([jnp.ones_like(own[:1]), own])

    def _chunks(self, inputs: Float[Array, "m n"]) -> Float[Array, "chunks q c"]:
        z = self._regressors(inputs)
        size = math.gcd(z.shape[1], CHUNK) if jax.default_backend() == "cpu" else z.shape[1]
        return z.reshape(len(z), -1, size).swapaxes(0, 1)

    def by_row(self, inputs: Float[Array, "m n"]) -> Float[Array, "n *K K"]:
        def of_chunk(z: Float[Array, "q c"]) -> Float[Array, "c *K K"]:
            return jnp.moveaxis(expected_log_softmax(self.means, self.covariance, z, self.possible), -1, 0)

        return jax.lax.map(of_chunk, self._chunks(inputs)).reshape(-1, *self.means.shape[:-1])

    def statistics(self, inputs: Float[Array, "m n"], marginals: Float[Array, "n *K K"]) -> Message:
        def of_chunk(chunk: tuple[Float[Array, "q c"], Float[Array, "c *K K"]]) -> tuple[Array, Array]:
            bound = partial(expected_log_softmax, z=chunk[0], possible=self.possible)
            return jax.vjp(bound, self.means, self.covariance)[1](jnp.moveaxis(chunk[1], 0, -1))

        z = self._chunks(inputs)
        gradients = jax.lax.map(
            of_chunk, (z, marginals.astype(float).reshape(len(z), -1, *marginals.shape[1:]))
        )
        return Message.of_gradient(self.means, *(each.sum(0) for each in gradients))


@stored("multinomial logit")
@pytree
class Logit(Coefficients, VaryingWeights):
    """p(j) ∝ exp(w_j · [1, covariates]) among the `possible` states. Transitions have a w for each origin.

    No state is the reference, so that all are alike beforehand. Only differences of the w_j mean anything.
    """

    possible: Bool[Array, "*K K"]

    @property
    def _site(self) -> str:
        return "class_coefs" if self.means.ndim == 2 else "transition_coefs"

    def update(self, counts: Float[Array, "*K K"], message: Message | None = None) -> Self:
        return self.absorb(message or message_of(counts, self.possible, self.means.shape[-1]))

    def potential(self, point: bool) -> LogitMoments:
        # On the host, a point needs no JAX.
        covariance = np.zeros(self.precision.shape) if point else self.covariance()
        return LogitMoments(self.means, covariance, self.possible)

    def expected_log(self, point: bool = False) -> Float[Array, "*K K"]:
        return jax.nn.log_softmax(jnp.where(self.possible, self.means[..., 0], NEVER))

    def _distribution(self) -> dist.Distribution:
        return self.distribution()

    def sample(self, name: str) -> Float[Array, "*K K"]:
        drawn = numpyro.sample(self._site, self._distribution().to_event())
        return jax.nn.softmax(jnp.where(self.possible, drawn[..., 0], NEVER))

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        return self.with_moments_of(sites[self._site])

    def mean(self) -> Float[Array, "*K K"]:
        return softmax(np.where(self.possible, self.means[..., 0], -np.inf), axis=-1)

    def reordered(self, order: Int[Array, " size"]) -> Self:
        q = self.means.shape[-1]
        cells = (order[:, None] * q + np.arange(q)).ravel()
        return replace(
            self,
            means=self.means[..., order, :],
            precision=self.precision[..., cells[:, None], cells],
            possible=self.possible[..., order],
        )

    def of_states(self, order: Int[Array, " size"]) -> Self:
        moved = self.reordered(order)
        return replace(
            moved, means=moved.means[order], precision=moved.precision[order], possible=moved.possible[order]
        )


@stored("shared logit")
@pytree
class SharedLogit(Logit):
    """The intercepts of all the moves into state j share a term u_j ~ N(shared_j, shared_precision⁻¹).

    `means` and `precision` are those of w given that u lies at its mean, and `response` is ∂ E w / ∂u.
    """

    shared: Coefficients
    response: Float[Array, "K Kq K"]

    @classmethod
    def of(cls, logit: Logit, precision: float) -> Self:
        size, q = logit.means.shape[1:]
        response = jnp.tile(np.kron(np.eye(size), np.eye(q, 1)), (size, 1, 1))
        shared = Coefficients(jnp.zeros((size, 1)), precision * jnp.eye(size))
        return cls(logit.means, logit.precision, logit.possible, shared, response)

    def absorb(self, message: Message) -> Self:
        """Integrate w out for the message to u, and then move w by its response to u's mean."""
        given = Logit.absorb(self, message)
        coupling = self.precision @ self.response
        response = Coefficients.covariance(given) @ coupling
        linear = jnp.vecmat(flat(given.means - self.means), coupling).sum(0)
        shared = self.shared.absorb(
            Message(linear[:, None], (coupling.mT @ (self.response - response)).sum(0))
        )
        shift = (response @ (shared.means - self.shared.means)).reshape(self.means.shape)
        return replace(given, means=given.means + shift, shared=shared, response=response)

    def covariance(self, point: bool = False) -> Float[Array, "K Kq Kq"]:
        return (
            Logit.covariance(self, point) + self.response @ self.shared.covariance(point) @ self.response.mT
        )

    def _given(self, shared: Float[Array, "K 1"]) -> Coefficients:
        shift = (self.response @ (shared - self.shared.means)).reshape(self.means.shape)
        return Coefficients(self.means + shift, self.precision)

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, " K"]:
        """Each origin's expected KL given u, and an equal share of that of u."""
        rows = self._given(self.shared.means).kl_divergence(prior._given(self.shared.means), point)
        gap = self.response - prior.response
        rows += (gap.mT @ prior.precision @ gap * self.shared.covariance(point)).sum((1, 2)) / 2
        return rows + self.shared.kl_divergence(prior.shared, point) / len(rows)

    def _distribution(self) -> dist.Distribution:
        return self._given(numpyro.sample("destination_effects", self.shared.distribution())).distribution()

    def guide(self, name: str) -> Self:
        response = self.response + free.shift(f"{name}.response", self.response) / 10
        return replace(Logit.guide(self, name), shared=self.shared.guide(f"{name}.shared"), response=response)

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        shared = self.shared.with_moments_of(sites["destination_effects"])
        return replace(Logit.matched_to(self, name, sites), shared=shared, response=0 * self.response)

    def scaled(self, share: float) -> Self:
        return replace(Logit.scaled(self, share), shared=self.shared.scaled(share))

    def of_states(self, order: Int[Array, " size"]) -> Self:
        size, q = self.means.shape[1:]
        response = self.response.reshape(size, size, q, size)[np.ix_(order, order, np.arange(q), order)]
        shared = Coefficients(self.shared.means[order], self.shared.precision[np.ix_(order, order)])
        return replace(
            Logit.of_states(self, order), shared=shared, response=response.reshape(len(order), -1, len(order))
        )
