"""Stick-breaking in log space.

NumPyro clips Beta and Dirichlet draws. For Beta(1, 0.01) the mean of log(1 − v) then comes out at −30,
not −100, so a stick is drawn as its logit.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Float

from ..tree import Array
from .gamma import log_gamma
from .special import gammaln


def log_beta(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    # jax.scipy's betaln loses eight digits for arguments near 8.
    terms = gammaln(jnp.stack([a, b, a + b]))
    return terms[0] + terms[1] - terms[2]


class LogitBeta(dist.Distribution):
    """The logit of v ~ Beta(take, leave), which keeps log v and log(1 − v) exact far into the tails."""

    arg_constraints: ClassVar = {"take": dist.constraints.positive, "leave": dist.constraints.positive}
    support = dist.constraints.real
    reparametrized_params: ClassVar = ["take", "leave"]

    def __init__(self, take: Float[Array, "..."], leave: Float[Array, "..."]) -> None:
        self.take, self.leave = jnp.broadcast_arrays(jnp.asarray(take, float), jnp.asarray(leave, float))
        super().__init__(batch_shape=self.take.shape, validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        both = jnp.stack([self.take, self.leave], axis=-1)
        draws = log_gamma(key, jnp.broadcast_to(both, sample_shape + both.shape))
        return draws[..., 0] - draws[..., 1]

    def log_prob(self, value: Float[Array, "..."], intermediates: object = None) -> Float[Array, "..."]:
        kernel = self.take * jax.nn.log_sigmoid(value) + self.leave * jax.nn.log_sigmoid(-value)
        return kernel - log_beta(self.take, self.leave)


def positive_exp(logs: Float[Array, "..."]) -> Float[Array, "..."]:
    """Probabilities that stop short of zero, so that their logarithms have a gradient."""
    return jnp.exp(jnp.maximum(logs, 0.8 * jnp.log(jnp.finfo(logs.dtype).tiny)))


def break_sticks(logits: Float[Array, "*batch K-1"]) -> Float[Array, "*batch K"]:
    """Probabilities from the logits of the shares v that each category takes of what is left.

    That is p_j = v_j (1 − v_1) … (1 − v_(j−1)). The last category takes the rest.
    """
    nothing = jnp.zeros((*logits.shape[:-1], 1))
    left = jnp.append(nothing, jnp.cumsum(jax.nn.log_sigmoid(-logits), axis=-1), axis=-1)
    return positive_exp(jnp.append(jax.nn.log_sigmoid(logits), nothing, axis=-1) + left)
