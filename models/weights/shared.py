"""The HDP's prior on transitions: row k is Dirichlet(α β + κ e_k), and the shared weights β break a stick.

β is not conjugate. For whole counts n, log Γ(a + n) / Γ(a) is convex in log β, so the evidence of any
labelling is bounded below by putting G = exp E log β in the place of β (as in Teh, Kurihara and Welling's
collapsed bound). G adds up to less than one. What it lacks goes to one more category, which is never drawn.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma
from jaxtyping import Bool, Float, Int

from .. import free
from ..tree import Array, pytree, stored
from .beta import Weights
from .priors import Sticks

ROUNDS = 200
SETTLED = 1e-9

LEAST = 1e-100
"""Keeps the digamma of a concentration finite."""

LEAST_COUNT = 1e-6
"""Lets a guide move a count that starts at zero."""


def _rows(shared: Float[Array, " K"], extra: Float[Array, "K K"], like: Weights) -> Weights:
    return Weights.dirichlet(jnp.maximum(shared, LEAST) + extra, like.position, like.size)


@stored("shared sticks")
@pytree
class SharedRows(Weights):
    """The rows, with `top`, the distribution of β. `extra` holds the stickiness and any counts."""

    top: Weights
    alpha: Float[Array, ""]
    extra: Float[Array, "K K"]

    @classmethod
    def given(cls, top: Weights, alpha: Float[Array, ""], extra: Float[Array, "K K"]) -> Self:
        typical = jnp.exp(top.expected_log())
        rows = _rows(alpha * typical, extra, top)
        later = jnp.where(top.position < top.size - 1, rows.remainder, 0.0)
        lacking = jnp.maximum(alpha * (1 - typical.sum()), LEAST)
        return cls(rows.concentration, later + lacking, top.position, top.size, top, alpha, extra)

    @property
    def _is_broken(self) -> Bool[Array, " K"]:
        """The last state too leaves a share, to the category that is never drawn."""
        return self.position < self.size

    def mean(self) -> Float[Array, "K K"]:
        shares = super().mean()
        return shares / shares.sum(-1, keepdims=True)

    def _pull(self, top: Weights, counts: Float[Array, "K K"]) -> Float[Array, " K"]:
        """∂F / ∂ E log β_j: the expected tables that serve state j, α G_j Σ_k [ψ(a_kj + n_kj) − ψ(a_kj)]."""
        shared = jnp.maximum(self.alpha * jnp.exp(top.expected_log()), LEAST)
        return shared * (digamma(shared + self.extra + counts) - digamma(shared + self.extra)).sum(0)

    def update(self, counts: Float[Array, "K K"]) -> Self:
        """q(β) is the prior updated by the tables, which depend on it in turn."""

        def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            tables, _, done = carry
            return self._pull(self.top.update(tables), counts), tables, done + 1

        def moves(carry: tuple[Array, ...]) -> Array:
            return (jnp.abs(carry[0] - carry[1]).max() > SETTLED) & (carry[2] < ROUNDS)

        guess = jnp.minimum(counts, 1.0).sum(0)
        tables = jax.lax.while_loop(moves, improve, (guess, guess + 1, 0))[0]
        return self.given(self.top.update(tables), self.alpha, self.extra + counts)

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, " K"]:
        """Each row's KL from its prior at G, and an equal share of that of β."""
        rows = Weights.kl_divergence(self, self.given(self.top, prior.alpha, prior.extra), point)
        return rows + self.top.kl_divergence(prior.top, point) / len(rows)

    def sample(self, name: str, event_dim: int = 1) -> Float[Array, "K K"]:
        """β, and then the rows given β, which is their exact conditional."""
        return _rows(self.alpha * self.top.sample(f"{name}_shared"), self.extra, self).sample(name, event_dim)

    def guide(self, name: str) -> Self:
        extra = free.scaled(f"{name}.extra", self.extra + LEAST_COUNT)
        return self.given(self.top.guide(f"{name}.shared"), self.alpha, extra)

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        """The rows' Beta parameters are their own, so that `mean` is that of the draws. `extra` stays."""
        rows = Weights(self.concentration, self.remainder, self.position, self.size).matched_to(name, sites)
        left = np.where(self.position < self.size - 1, rows.remainder, LEAST)
        top = self.top.matched_to(f"{name}_shared", sites)
        return replace(self, concentration=rows.concentration, remainder=left, top=top)

    def reordered(self, order: Int[Array, " size"]) -> Self:
        """*Host.* As for any `Weights`, the caller reorders the rows of the Beta parameters."""
        take, leave = self.concentration[..., order], self.remainder[..., order]
        own = replace(self, top=self.top.reordered(order), extra=self.extra[order][:, order])
        return replace(own, concentration=take, remainder=leave, position=self.position[order])


@stored("shared stick weights")
@pytree
class SharedSticks(Sticks):
    """β's sticks are Beta(1, shared_concentration), and `transition_concentration` is α."""

    shared_concentration: float = 1.0

    def transitions(self, position: Int[Array, " K"], size: Array) -> Weights:
        top = Weights.sticks(self.shared_concentration, jnp.asarray(position), size)
        return SharedRows.given(top, self.transition_concentration, self.stickiness * jnp.eye(len(position)))
