"""Kernels for quadratic log densities zᵀ Q z, from which the NaN cells of z = [1, x] are integrated out.

The best q(missing | component) is the Gaussian in exp(zᵀ Q z). Its log normaliser is the row's term in the
bound, entropy included, and its moments fill the statistics. An empty row adds nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float, Int

from ...distributions.normal import LOG_2PI
from ...distributions.special import inverse_factor
from ...tree import Array
from ...triangles import pack, unpack_form
from ..base import Collect, Kernel
from .quadratic import MANY_TERMS, MOST_PATTERNS
from .subsets import MOST_COLUMNS, Subsets


class _Missing(NamedTuple):
    """q(missing | component) for a chunk. `spread` sums its covariances under given responsibilities."""

    means: Float[Array, "C m n"]
    log_volume: Float[Array, "C n"]
    spread: Callable[[Float[Array, "C n"]], Float[Array, "C m m"]]


Conditional = Callable[[Float[Array, "m n"], Int[Array, " n"] | None], _Missing]


def _given_the_rest(form: Float[Array, "C m m"], missing: Bool[Array, " m"]) -> tuple[Array, Array]:
    """The covariance of these cells, and the log of the volume that it spans."""
    both = missing[:, None] & missing
    root = inverse_factor(jnp.where(both, -2 * form, jnp.eye(len(missing), dtype=form.dtype)))
    volume = jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1) + missing.sum() * LOG_2PI / 2
    return jnp.where(both, root.mT @ root, 0).astype(form.dtype), volume.astype(form.dtype)


def _pattern_by_pattern(
    covariance: Float[Array, "P C m m"], pull: Float[Array, "C m n"], pattern: Int[Array, " n"]
) -> Float[Array, "C m n"]:
    """Each row's covariance times its pull, in one product for each pattern of gaps that these rows have."""

    def take_last(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left, means = carry
        has_it = left == left.max()
        return left * ~has_it, jnp.where(has_it, covariance[left.max()] @ pull, means)

    return lax.while_loop(lambda carry: carry[0].max() > 0, take_last, (pattern, jnp.zeros_like(pull)))[1]


def _by_pattern(form: Float[Array, "C m m"], patterns: Bool[Array, "P d"]) -> Conditional:
    """The first pattern is that of a complete row, and so is the padding."""
    missing, given = jnp.pad(patterns, ((0, 0), (1, 0))), partial(_given_the_rest, form)
    if is_wide := form.shape[-1] >= MANY_TERMS:
        nothing = jnp.zeros_like(form), jnp.zeros_like(form[:, 0, 0])
        covariance, volume = lax.map(lambda own: lax.cond(own.any(), given, lambda _: nothing, own), missing)
    else:
        covariance, volume = jax.vmap(given)(missing)

    def conditional(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> _Missing:
        def spread(responsibility: Float[Array, "C n"]) -> Float[Array, "C m m"]:
            totals = jnp.zeros(volume.shape, z.dtype).at[pattern].add(responsibility.T)
            return jnp.einsum("pc,pcij->cij", totals, covariance)

        pull = 2 * form @ jnp.nan_to_num(z)
        if is_wide:
            means = _pattern_by_pattern(covariance, pull, pattern)
        else:
            means = jnp.einsum("ncij,cjn->cin", covariance[pattern], pull)
        return _Missing(means, volume[pattern].T.astype(z.dtype), spread)

    return conditional


def _by_cell(form: Float[Array, "C m m"]) -> Conditional:
    """Gram-Schmidt on a row's missing axes, under the precision. The covariance is Σ v vᵀ of the results."""

    def conditional(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> _Missing:
        missing = jnp.isnan(z) & ~jnp.isnan(z[1:]).all(0)
        rank, pull = jnp.cumsum(missing, 0) * missing, 2 * form @ jnp.nan_to_num(z)

        def add_axis(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (vectors, means, volume), axis = carry, (rank == number + 1).astype(z.dtype)
            image, has = -2 * form @ axis, axis.any(0)

            def remove(earlier: Array, vector: Float[Array, "C m n"]) -> Float[Array, "C m n"]:
                return vector - vectors[earlier] * (vectors[earlier] * image).sum(1, keepdims=True)

            vector = lax.fori_loop(0, number, remove, jnp.broadcast_to(axis, image.shape))
            square = jnp.where(has, (vector * image).sum(1), 1)
            vector *= lax.rsqrt(square)[:, None]
            means += vector * (vector * pull).sum(1, keepdims=True)
            return (
                vectors.at[number].set(vector),
                means,
                volume + has * (float(LOG_2PI) - jnp.log(square)) / 2,
            )

        empty = (
            jnp.zeros((len(z) - 2, *pull.shape), z.dtype),
            jnp.zeros_like(pull),
            jnp.zeros_like(pull[:, 0]),
        )
        vectors, means, volume = lax.fori_loop(0, rank.max(), add_axis, empty)

        def spread(responsibility: Float[Array, "C n"]) -> Float[Array, "C m m"]:
            def add(number: Array, total: Float[Array, "C m m"]) -> Float[Array, "C m m"]:
                return total + (responsibility[:, None] * vectors[number]) @ vectors[number].mT

            return lax.fori_loop(0, rank.max(), add, jnp.zeros_like(form))

        return _Missing(means, volume, spread)

    return conditional


class Gaps:
    def __init__(self, coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> None:
        self.form = unpack_form(coefficients)
        is_scattered = len(patterns) > MOST_PATTERNS and patterns.shape[1] > 1
        self.conditional = _by_cell(self.form) if is_scattered else _by_pattern(self.form, patterns)

    def filled(self, z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> Float[Array, "C m n"]:
        return jnp.nan_to_num(z) + self.conditional(z, pattern).means

    def terms(
        self, z: Float[Array, "m n"], pattern: Int[Array, " n"] | None
    ) -> tuple[Array, Array, Callable[..., Array]]:
        """The form's peak, the volume about it, and a `Collect`."""
        informative, known, missing = (
            ~jnp.isnan(z[1:]).all(0),
            jnp.nan_to_num(z),
            self.conditional(z, pattern),
        )
        filled = known + missing.means

        def collect(responsibility: Float[Array, "C n"], scale: Array = 1) -> Float[Array, "C F"]:
            """`scale` multiplies a row's precision, and so leaves its gaps' share of the moments as it is."""
            responsibility = responsibility * informative
            moments = ((responsibility * scale)[:, None] * filled) @ filled.mT
            return pack(moments + missing.spread(responsibility))

        return (self.form @ known * filled).sum(1) * informative, missing.log_volume * informative, collect


def gap_terms(coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> Callable:
    """`Gaps.terms`, by the quicker way."""
    return (Subsets if patterns.shape[1] <= MOST_COLUMNS else Gaps)(coefficients, patterns).terms


def gap_kernel(coefficients: Float[Array, "C F"], patterns: Bool[Array, "P d"]) -> Kernel:
    terms = gap_terms(coefficients, patterns)

    def kernel(z: Float[Array, "m n"], pattern: Int[Array, " n"] | None) -> tuple[Array, Collect]:
        peak, volume, collect = terms(z, pattern)
        return peak + volume, collect

    return kernel
