"""Kernels for log densities zᵀ Q z that are quadratic in z = [1, x]."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ...tree import Array
from ...triangles import pack, triangle, unpack_form
from ..base import Collect, Kernel, linear_kernel

WIDE = 64
"""From this many terms on, a row's products outgrow the cache and one product per component is faster."""

MOST_PATTERNS = 64
"""Each pattern of gaps costs a component a factorisation. With more, a row has few gaps of its own."""

MANY_TERMS = 12
"""From this many on, it pays to pass over the patterns that a chunk does not have."""


def with_ones(rows: Float[Array, "d n"]) -> Float[Array, "d+1 n"]:
    return jnp.concatenate([jnp.ones_like(rows[:1]), rows])


def floats_per_row(m: int, n_components: int, n_patterns: int) -> int:
    if n_patterns:
        return n_components * m * (4 if m >= MANY_TERMS and n_patterns <= MOST_PATTERNS else m)
    return n_components * m if m >= WIDE else triangle(m) + n_components


def complete_kernel(coefficients: Float[Array, "C F"]) -> Kernel:
    """The kernel for rows z with every cell present."""
    m = math.isqrt(2 * coefficients.shape[-1])
    if m < WIDE:
        first, second = np.triu_indices(m)
        return linear_kernel(coefficients, lambda z: z[first] * z[second])
    form = unpack_form(coefficients)

    def kernel(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
        return ((form @ z) * z).sum(1), lambda responsibility: pack((responsibility[:, None] * z) @ z.T)

    return kernel
