"""Symmetric matrices as their upper triangles, which halves the products of a quadratic kernel."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .tree import Array


def triangle(m: int) -> int:
    return m * (m + 1) // 2


def pack(matrix: Float[Array, "*batch m m"]) -> Float[Array, "*batch F"]:
    rows, columns = np.triu_indices(matrix.shape[-1])
    return matrix[..., rows, columns]


def unpack(packed: Float[Array, "*batch F"]) -> Float[Array, "*batch m m"]:
    m = math.isqrt(2 * packed.shape[-1])
    index = np.zeros((m, m), np.int32)
    index[np.triu_indices(m)] = np.arange(packed.shape[-1])
    return packed[..., np.maximum(index, index.T)]


def pack_form(form: Float[Array, "*batch m m"]) -> Float[Array, "*batch F"]:
    """Coefficients c with c · pack(z zᵀ) = zᵀ form z."""
    return pack(form * (2 - np.eye(form.shape[-1])))


def unpack_form(coefficients: Float[Array, "C F"]) -> Float[Array, "C m m"]:
    doubled = unpack(coefficients)
    return doubled / (2 - jnp.eye(doubled.shape[-1], dtype=doubled.dtype))
