"""The conjugate family for probability vectors: a stick broken by independent Beta variables.

Category j takes the share v_j ~ Beta(concentration_j, remainder_j) of what the earlier ones left, and
the last takes it all. Beta(1, α) gives the truncated Dirichlet process; Beta(λ_j, Σ_{i>j} λ_i) is
exactly Dirichlet(λ). One class therefore serves both, and stays in log space where a Dirichlet draw
with small λ would underflow.
"""

from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import digamma, gammaln
from jaxtyping import Bool, Float, Int

from ..distributions.gamma import log_gamma
from ..tree import NEVER, Array, pytree


def _log_beta(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    # jax.scipy's betaln loses eight digits for arguments near 8.
    terms = gammaln(jnp.stack([a, b, a + b]))
    return terms[0] + terms[1] - terms[2]


class LogitBeta(dist.Distribution):
    """The logit of a Beta variable, which keeps log v and log(1 − v) exact far into the tails."""

    arg_constraints: ClassVar = {"take": dist.constraints.positive, "leave": dist.constraints.positive}
    support = dist.constraints.real
    reparametrized_params: ClassVar = ["take", "leave"]

    def __init__(self, take: Float[Array, "..."], leave: Float[Array, "..."]) -> None:
        self.take, self.leave = jnp.broadcast_arrays(take, leave)
        super().__init__(batch_shape=self.take.shape, validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        both = jnp.stack([self.take, self.leave], axis=-1)
        draws = log_gamma(key, jnp.broadcast_to(both, sample_shape + both.shape))
        return draws[..., 0] - draws[..., 1]

    def log_prob(self, value: Float[Array, "..."], intermediates: object = None) -> Float[Array, "..."]:
        kernel = self.take * jax.nn.log_sigmoid(value) + self.leave * jax.nn.log_sigmoid(-value)
        return kernel - _log_beta(self.take, self.leave)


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
    def dirichlet(cls, concentration: Float[Array, ""], position: Int[Array, " K"], size: Array) -> Self:
        """The symmetric Dirichlet with this concentration on each weight."""
        later = jnp.maximum(size - 1 - position, 1)
        return cls(jnp.full(position.shape, concentration, float), concentration * later, position, size)

    @classmethod
    def sticks(cls, alpha: Float[Array, ""], position: Int[Array, " K"], size: Array) -> Self:
        """Truncated sticks, v_j ~ Beta(1, alpha)."""
        return cls(jnp.ones(position.shape), jnp.full(position.shape, alpha, float), position, size)

    @property
    def _precedes(self) -> Float[Array, "K K"]:
        return (self.position[:, None] < self.position[None, :]).astype(float)

    @property
    def _is_broken(self) -> Bool[Array, " K"]:
        return self.position < self.size - 1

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
        return jnp.where(self.position < self.size, taken + left @ self._precedes, NEVER)

    def expected_log(self, point: bool = False) -> Float[Array, "*batch K"]:
        """E log p; with `point`, log E p, which is also the mode in the softmax basis."""
        return self._assemble(self._log_shares(point))

    def penalty(self, prior: Self, point: bool = False) -> Float[Array, "*batch"]:
        """KL(self ‖ prior); with `point`, how far the log prior at the mode lies below its peak."""
        taken, left = self._log_shares(point)
        if point:
            peak_taken, peak_left = prior._log_shares(point)
            terms = prior.concentration * (peak_taken - taken) + prior.remainder * (peak_left - left)
        else:
            terms = (
                _log_beta(prior.concentration, prior.remainder)
                - _log_beta(self.concentration, self.remainder)
                + (self.concentration - prior.concentration) * taken
                + (self.remainder - prior.remainder) * left
            )
        return jnp.where(self._is_broken, terms, 0.0).sum(-1)

    def sample(self, name: str) -> Float[Array, "*batch K"]:
        """Log probabilities, from the NumPyro site `{name}_sticks`; the site `name` records them unlogged.

        Only for weights without padding.
        """
        logits = jnp.zeros(self.concentration.shape)
        if len(self.position) > 1:
            broken = jnp.argsort(self.position)[:-1]
            shares = LogitBeta(*(jnp.take(p, broken, -1) for p in (self.concentration, self.remainder)))
            logits = logits.at[..., broken].set(numpyro.sample(f"{name}_sticks", shares.to_event()))
        log_p = self._assemble(jax.nn.log_sigmoid(jnp.stack([logits, -logits])))
        numpyro.deterministic(name, jnp.exp(log_p))
        return log_p
