"""Gamma draws without a loop, and NumPyro's distributions drawing from them.

JAX's own sampler nests three loops and differentiates through a fourth, which takes seconds to compile
at each site and most of the time of a step of SVI. The draws here are all but exact. Their gradient in the
shape is slightly biased, which can only move where SVI stops: its bound is always scored on such draws.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from ..tree import Array
from .special import gammaln, log_det, positive_log

BOOST = 3
"""Draws are made at a shape this much larger, where under 1% of proposals are rejected."""

PROPOSALS = 3
"""All of them fail once in a million draws, and the first then stands."""

STRIDE = 6
"""Of the random numbers. Model files hold draws as their seeds, so it is part of the format."""


def log_gamma(key: Array, shape: Float[Array, "..."]) -> Float[Array, "..."]:
    """The logs of Gamma(shape, 1) draws, by Marsaglia and Tsang's method. They never underflow.

    The gradient follows the accepted proposal. That the rare rejections depend on the shape is left
    out of it, as in Naesseth's shape augmentation.
    """
    shape = jnp.asarray(shape, float)[..., None]
    # Random numbers in one axis compile eight times as fast as in four.
    uniform = jax.random.uniform(key, (shape.size * (2 * STRIDE + BOOST),), minval=1e-37)
    uniform = uniform.reshape(*shape.shape[:-1], 2 * STRIDE + BOOST)
    proposals, tests = uniform[..., :PROPOSALS], uniform[..., STRIDE : STRIDE + PROPOSALS]
    boosts = uniform[..., 2 * STRIDE :]
    normal, center = np.sqrt(2) * jax.lax.erf_inv(2 * proposals - 1), shape + BOOST - 1 / 3
    root = 1 + normal / jnp.sqrt(9 * center)
    log_ratio = normal**2 / 2 + center * (3 * positive_log(root) + 1 - root**3)
    accepted, chosen = (root > 0) & (positive_log(tests) < log_ratio), normal[..., :1]
    for index in reversed(range(PROPOSALS)):
        chosen = jnp.where(accepted[..., index, None], normal[..., index, None], chosen)
    boosted = jnp.log(center) + 3 * jnp.log1p(chosen / jnp.sqrt(9 * center))
    return boosted[..., 0] + (positive_log(boosts) / (shape + np.arange(BOOST))).sum(-1)


class Gamma(dist.Gamma):
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return (
            jnp.exp(log_gamma(key, jnp.broadcast_to(self.concentration, self.shape(sample_shape))))
            / self.rate
        )


class WishartCholesky(dist.WishartCholesky):
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... d d"]:
        """Bartlett's decomposition: roots of χ² variables on the diagonal, and normal ones below it."""
        shape, (diagonal_key, key) = self.shape(sample_shape), jax.random.split(key)
        halves = jnp.broadcast_to((self.concentration[..., None] - np.arange(shape[-1])) / 2, shape[:-1])
        roots = jnp.exp((log_gamma(diagonal_key, halves) + np.log(2)) / 2)
        below = jnp.tril(jax.random.normal(key, (math.prod(shape),)).reshape(shape), -1)
        return self.scale_tril @ (below + roots[..., None] * np.eye(shape[-1]))

    def log_prob(self, value: Float[Array, "... d d"], intermediates: object = None) -> Float[Array, "..."]:
        """From the rate, which needs no triangular solve, and so compiles and differentiates quickly."""
        d, dof = value.shape[-1], self.concentration[..., None]
        halves, logs = (dof - np.arange(d)) / 2, jnp.log(jnp.diagonal(value, 0, -2, -1))
        by_column = (2 * halves - 1) * logs + (1 - dof / 2) * np.log(2) - gammaln(halves)
        trace = (self.rate_matrix * (value @ value.mT)).sum((-2, -1))
        volume = self.concentration * log_det(self.rate_matrix) - d * (d - 1) / 2 * np.log(np.pi)
        return by_column.sum(-1) + (volume - trace) / 2
