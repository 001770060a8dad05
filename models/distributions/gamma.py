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
    log_cube = 3 * jnp.log1p(normal / jnp.sqrt(9 * center))
    accepted = jnp.log(tests) < normal**2 / 2 + center * (log_cube - jnp.expm1(log_cube))
    chosen = jnp.take_along_axis(normal, accepted.argmax(-1, keepdims=True), -1, mode="clip")
    boosted = jnp.log(center) + 3 * jnp.log1p(chosen / jnp.sqrt(9 * center))
    return boosted[..., 0] + (jnp.log(boosts) / (shape + np.arange(BOOST))).sum(-1)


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
