"""Kernels for log densities zᵀ Q z that are quadratic in z = [1, x].

Symmetric matrices travel as their upper triangles, which halves both matrix products.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ...distributions.normal import LOG_2PI
from ...tree import Array
from ..base import Collect, Kernel, linear_kernel
from .precision import inverse_factor

WIDE = 64
"""From this many terms on, a row's products outgrow the cache and one product per component is faster."""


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


def with_ones(rows: Float[Array, "d n"]) -> Float[Array, "d+1 n"]:
    return jnp.concatenate([jnp.ones_like(rows[:1]), rows])


def floats_per_row(m: int, n_components: int, gaps: bool) -> int:
    if gaps:
        return n_components * m * m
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


class Gaps:
    """For rows z whose NaN cells are integrated out of the form.

    The best q(missing | component) is the Gaussian in exp(zᵀ Q z). Its log normaliser is the row's
    term in the bound, entropy included, and its moments fill the statistics. An empty row adds nothing.
    """

    def __init__(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> None:
        self.form = form = unpack_form(coefficients)
        missing = jnp.pad(patterns, ((0, 0), (1, 0)))
        both = (missing[:, :, None] & missing[:, None, :])[:, None]
        root = inverse_factor(jnp.where(both, -2 * form, jnp.eye(form.shape[-1], dtype=form.dtype)))
        self.covariance = jnp.where(both, root.mT @ root, 0).astype(form.dtype)
        self.volume = (
            jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1) + missing.sum(-1, keepdims=True) * LOG_2PI / 2
        )

    def filled(self, z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> Float[Array, "C m n"]:
        known = jnp.nan_to_num(z)
        return known + 2 * jnp.einsum("ncij,cjn->cin", self.covariance[pattern], self.form @ known)

    def terms(
        self, z: Float[Array, "m n"], pattern: Int[Array, " n"] | None
    ) -> tuple[Array, Array, Callable[..., Array]]:
        """The form's peak, the volume about it, and a `Collect`."""
        informative, filled = ~jnp.isnan(z[1:]).all(0), self.filled(z, pattern)

        def collect(responsibility: Float[Array, "C n"], scale: Array = 1) -> Float[Array, "C F"]:
            """`scale` multiplies a row's precision, and so leaves its gaps' share of the moments as it is."""
            responsibility = responsibility * informative
            by_pattern = jnp.zeros(self.volume.shape, z.dtype).at[pattern].add(responsibility.T)
            spread = jnp.einsum("pc,pcij->cij", by_pattern, self.covariance)
            return pack(((responsibility * scale)[:, None] * filled) @ filled.mT + spread)

        peak = (self.form @ jnp.nan_to_num(z) * filled).sum(1)
        return peak * informative, self.volume[pattern].T.astype(z.dtype) * informative, collect


def gap_kernel(coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> Kernel:
    terms = Gaps(coefficients, patterns).terms

    def kernel(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
        peak, volume, collect = terms(z, pattern)
        return peak + volume, collect

    return kernel
