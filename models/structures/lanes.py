"""The plain chain's recursions for many sequences side by side, in which a step is a matrix product.

Whole sequences lie end to end in each of B lanes, and row t · B + b is the t-th of lane b.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax.lax import dynamic_index_in_dim, dynamic_slice_in_dim, dynamic_update_index_in_dim, fori_loop
from jaxtyping import Bool, Float

from ..distributions.special import negative_exp
from ..tree import Array
from .base import Marginals, Stream
from .loops import UNROLLED, over_rows, row, with_row
from .plain import floored


def _at(table: Float[Array, "K T B"], t: Array) -> Float[Array, "K B"]:
    return dynamic_index_in_dim(table, t, 1, keepdims=False, allow_negative_indices=False)


def _with(table: Float[Array, "K T B"], t: Array, value: Float[Array, "K B"]) -> Float[Array, "K T B"]:
    return dynamic_update_index_in_dim(table, value, t, 1, allow_negative_indices=False)


def _times(matrix: Float[Array, "J K"], columns: Float[Array, "K B"]) -> Float[Array, "J B"]:
    if len(columns) > UNROLLED:
        return matrix @ columns
    return sum(matrix[:, k, None] * columns[k] for k in range(len(columns)))


def _over_steps(step: Callable, depth: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
    """XLA cannot call a matrix product from within a kernel, so only unrolled steps become one."""
    if (size := len(carry[0])) > UNROLLED:
        return fori_loop(0, depth, step, carry)
    return over_rows(step, 0, jnp.asarray(depth), carry, size)


def forward_backward(chain: Stream, real: Bool[Array, " T"], n_lanes: int) -> Marginals:
    """As `plain.forward_backward`, but that the stream collects labels with the states on the first axis."""
    start, matrix, n = floored(chain.log_start), floored(chain.log_transitions), chain.chunk
    size, depth = len(start), n // n_lanes
    by_lane, ones = (size, depth, n_lanes), jnp.ones((1, size))

    def flags(origin: Array) -> list[Bool[Array, " n"]]:
        return [dynamic_slice_in_dim(each, origin, n) for each in (chain.first, real)]

    def back(origin: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (message, log_total, betas), (first, is_real) = carry, flags(origin)
        log_density = chain.read(origin, n)[0].astype(float)
        peak, opens = log_density.max(0), first.reshape(depth, n_lanes)
        evidence = negative_exp(jnp.where(is_real, log_density - peak, 0.0)).reshape(by_lane)

        def step(done: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (message, table, scales), t = carry, depth - 1 - done
            joint = message * _at(evidence, t)
            scales = with_row(scales, t, _times(ones, joint)[0])
            table = _with(table, t, joint * (1 / row(scales, t)))
            return jnp.where(row(opens, t), 1.0, _times(matrix, _at(table, t))), table, scales

        empty = (message, jnp.ones(by_lane), jnp.ones(opens.shape))
        message, table, scales = _over_steps(step, depth, empty)
        table = table.reshape(size, n)
        logs = jnp.log(scales.ravel() * jnp.where(first, start @ table, 1.0)) + peak
        return message, log_total + jnp.where(is_real, logs, 0.0).sum(), with_row(betas, origin // n, table)

    def forth(origin: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (label, starts, pairs, collected), (first, is_real) = carry, flags(origin)
        beta = row(betas, origin // n)
        normalizers = jnp.where(first, 0.0, 1 / (matrix @ beta)).reshape(by_lane)
        opening, weights = ((first & is_real) / (start @ beta)).reshape(depth, -1), beta.reshape(by_lane)

        def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            leaving = _with(carry[1], t, carry[0] * _at(normalizers, t))
            label = (_times(matrix.T, _at(leaving, t)) + start[:, None] * row(opening, t)) * _at(weights, t)
            return label, leaving, _with(carry[2], t, label)

        empty = (label, jnp.zeros(by_lane), jnp.zeros(by_lane))
        label, *tables = _over_steps(step, depth, empty)
        leaving, labels = (each.reshape(size, n) for each in tables)
        starts, pairs = starts + labels @ first.astype(float), pairs + leaving @ beta.T
        return label, starts, pairs, chain.collect(collected, origin, labels)

    everything = jnp.ones((size, n_lanes))
    _, log_total, betas = chain.fold(back, (everything, 0.0, jnp.empty((len(real) // n, size, n))), True)
    _, starts, pairs, collected = chain.fold(forth, (everything, 0 * start, 0 * matrix, chain.nothing))
    return Marginals(log_total, starts, matrix * pairs, collected)
