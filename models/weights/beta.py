"""The conjugate family for probability vectors: a stick broken by independent Beta variables.

Category j takes the share v_j ~ Beta(concentration_j, remainder_j) of what the earlier ones left, and
the last takes it all. Beta(1, α) gives the truncated Dirichlet process; Beta(λ_j, Σ_{i>j} λ_i) is
exactly Dirichlet(λ). One class therefore serves both, and stays in log space where a Dirichlet draw
with small λ would underflow.
"""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Bool, Float, Int
from scipy.special import expit

from .. import free
from ..distributions.special import digamma
from ..distributions.sticks import LogitBeta, log_beta, positive_exp
from ..tree import NEVER, TINY, Array, pytree, stored


@stored("sticks")
@pytree
class Weights:
    """A distribution over probability vectors; leading axes are independent vectors.

    `position[j]` is category j's place along the stick. Places from `size` on are padding, with
    probability zero, so that one compiled shape serves many sizes.
    """

    concentration: Float[Array, "*batch K"]
    remainder: Float[Array, "*batch K"]
    position: Int[Array, " K"]
    size: Int[Array, ""]

    @classmethod
    def dirichlet(
        cls, concentration: Float[Array, "*batch"], position: Int[Array, " K"], size: Array
    ) -> Self:
        """The Dirichlet with this concentration on each weight, or with one for each."""
        xp = position.__array_namespace__()
        each = concentration * xp.ones(position.shape)
        later = (each * (position < size)) @ (position[:, None] > position[None, :])
        return cls(each, xp.where(position < size - 1, later, each), position, xp.asarray(size))

    @classmethod
    def sticks(cls, alpha: Float[Array, ""], position: Int[Array, " K"], size: Array) -> Self:
        """Truncated sticks, v_j ~ Beta(1, alpha)."""
        return cls(jnp.ones(position.shape), jnp.full(position.shape, alpha, float), position, size)

    @property
    def n_categories(self) -> int:
        return len(self.position)

    @property
    def _precedes(self) -> Float[Array, "K K"]:
        return (self.position[:, None] < self.position[None, :]).astype(float)

    @property
    def _is_broken(self) -> Bool[Array, " K"]:
        return self.position < self.size - 1

    @property
    def _is_possible(self) -> Bool[Array, "*batch K"]:
        return self.position < self.size

    def update(self, counts: Float[Array, "*batch K"]) -> Self:
        """q(v_j) = Beta(concentration_j + n_j, remainder_j + Σ_{i>j} n_i)."""
        later = counts @ self._precedes.T
        return replace(self, concentration=self.concentration + counts, remainder=self.remainder + later)

    def _log_shares(self, point: bool) -> Float[Array, "2 *batch K"]:
        log = jnp.log if point else digamma
        terms = log(jnp.stack([self.concentration, self.remainder, self.concentration + self.remainder]))
        return terms[:2] - terms[2]

    def _assemble(self, log_shares: Float[Array, "2 *batch K"]) -> Float[Array, "*batch K"]:
        taken, left = jnp.where(self._is_broken, log_shares, 0.0)
        return jnp.where(self._is_possible, taken + left @ self._precedes, NEVER)

    def expected_log(self, point: bool = False) -> Float[Array, "*batch K"]:
        """E log p; with `point`, log E p, which is also the mode in the softmax basis."""
        return self._assemble(self._log_shares(point))

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, "*batch"]:
        """KL(self ‖ prior); with `point`, how far the log prior at the mode lies below its peak."""
        taken, left = self._log_shares(point)
        if point:
            peak_taken, peak_left = prior._log_shares(point)
            terms = prior.concentration * (peak_taken - taken) + prior.remainder * (peak_left - left)
        else:
            terms = (
                log_beta(prior.concentration, prior.remainder)
                - log_beta(self.concentration, self.remainder)
                + (self.concentration - prior.concentration) * taken
                + (self.remainder - prior.remainder) * left
            )
        return jnp.where(self._is_broken, terms, 0.0).sum(-1)

    def sample(self, name: str, event_dim: int = 1) -> Float[Array, "*batch K"]:
        """Probabilities, from the NumPyro site `{name}_sticks`."""
        broken = jnp.argsort(self.position)[:-1]
        # A stick of the padding is the same under the prior and under q, and so costs nothing.
        ends = (jnp.where(self._is_broken, p, 1.0) for p in (self.concentration, self.remainder))
        shares = LogitBeta(*(jnp.take(p, broken, -1) for p in ends))
        drawn = numpyro.sample(f"{name}_sticks", shares.to_event(event_dim))
        logits = jnp.zeros((*drawn.shape[:-1], len(self.position))).at[..., broken].set(drawn)
        log_p = self._assemble(jax.nn.log_sigmoid(jnp.stack([logits, -logits])))
        return jnp.where(self._is_possible, positive_exp(log_p), 0.0)

    def guide(self, name: str) -> Self:
        odds = free.scaled(f"{name}.odds", self.concentration / self.remainder)
        total = free.scaled(f"{name}.total", self.concentration + self.remainder)
        return replace(self, concentration=total * odds / (1 + odds), remainder=total / (1 + odds))

    def moment_matched(self, sticks: Float[Array, "S *batch K-1"]) -> Self:
        """*Host.* With these draws' moments: a Beta with mean m has variance m (1 − m) / (a + b + 1)."""
        if len(self.position) == 1:
            return self
        taken, left = expit(sticks).mean(0) + TINY, expit(-sticks).mean(0) + TINY
        total = np.maximum(taken * left / (expit(sticks).var(0) + TINY**2) - 1, 0.01)
        stick = np.minimum(self.position, len(self.position) - 2)
        return replace(self, concentration=(taken * total)[..., stick], remainder=(left * total)[..., stick])

    def matched_to(self, name: str, sites: dict[str, Array]) -> Self:
        """*Host.* With the moments of the draws at its own sites."""
        return self.moment_matched(sites[f"{name}_sticks"])

    def mean(self) -> Float[Array, "*batch K"]:
        """*Host.* E p."""
        taken, left = np.where(self._is_broken, [self.concentration, self.remainder], 1.0)
        total = np.where(self._is_broken, self.concentration + self.remainder, 1.0)
        return taken / total * np.exp(np.log(left / total) @ self._precedes) * self._is_possible

    def scaled(self, share: float) -> Self:
        """*Host.* The same mode, with this share of the weight."""
        return replace(self, concentration=self.concentration * share, remainder=self.remainder * share)

    def reordered(self, order: Int[Array, " size"]) -> Self:
        """*Host.* Category k is the former `order[k]`, and keeps its place along the stick."""
        take, leave = self.concentration[..., order], self.remainder[..., order]
        return replace(self, concentration=take, remainder=leave, position=self.position[order])

    def of_states(self, order: Int[Array, " size"]) -> Self:
        """*Host.* `reordered`, for transitions, whose rows are states too."""
        moved = self.reordered(order)
        return replace(moved, concentration=moved.concentration[order], remainder=moved.remainder[order])


@stored("constrained sticks")
@pytree
class ConstrainedWeights(Weights):
    """Vectors with structural zeros: each breaks its stick among its own `allowed` categories alone."""

    allowed: Bool[Array, "*batch K"]

    @classmethod
    def among(
        cls, allowed: Bool[Array, "*batch K"], concentration: Float[Array, "*batch K"], position: Array
    ) -> Self:
        """The Dirichlet over the allowed categories."""
        later = (concentration * allowed) @ (position[:, None] > position[None, :])
        size = position.__array_namespace__().asarray(len(position))
        return cls(concentration + ~allowed, later + (later == 0), position, size, allowed)

    @property
    def _is_possible(self) -> Bool[Array, "*batch K"]:
        return self.allowed

    @property
    def _is_broken(self) -> Bool[Array, "*batch K"]:
        return self.allowed & (self.allowed @ self._precedes.T > 0)

    def update(self, counts: Float[Array, "*batch K"]) -> Self:
        """A start or a proposal may count moves that cannot be."""
        return Weights.update(self, counts * self.allowed)

    def reordered(self, order: Int[Array, " size"]) -> Self:
        return replace(Weights.reordered(self, order), allowed=self.allowed[..., order])

    def of_states(self, order: Int[Array, " size"]) -> Self:
        moved = Weights.of_states(self, order)
        return replace(moved, allowed=moved.allowed[order])


@pytree
class Constant:
    """Probabilities that a program states and does not learn. It stands in for `Weights`."""

    log_p: Float[Array, "*batch K"]

    @property
    def n_categories(self) -> int:
        return self.log_p.shape[-1]

    def update(self, counts: Float[Array, "*batch K"]) -> Self:
        return type(self)(jnp.broadcast_to(self.log_p, counts.shape))

    def expected_log(self, point: bool = False) -> Float[Array, "*batch K"]:
        return self.log_p

    def kl_divergence(self, prior: Self, point: bool = False) -> Float[Array, "*batch"]:
        return jnp.zeros(self.log_p.shape[:-1])

    def guide(self, name: str) -> Self:
        return self
