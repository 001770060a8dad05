"""NumPyro parameters that move a distribution away from where it starts, for the conjugate guide.

Where a distribution lies and how sure it is should be separate parameters, each in the start's own
units. In the natural ones the bound has a narrow ridge, along which Adam crawls.
"""

import jax.numpy as jnp
import numpyro
from jaxtyping import Float

from .tree import Array


def shift(name: str, like: Array) -> Array:
    return numpyro.param(name, jnp.zeros(jnp.shape(like)))


def scaled(name: str, positive: Array) -> Array:
    return positive * jnp.exp(shift(name, positive))


def stretched(name: str, matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """L T Tᵀ Lᵀ, for the matrix's Cholesky factor L and a free triangular T."""
    free, identity = shift(name, matrix) / 2, jnp.eye(matrix.shape[-1])
    root = jnp.linalg.cholesky(matrix) @ (jnp.tril(free, -1) + identity * jnp.exp(free * identity))
    return root @ root.mT
