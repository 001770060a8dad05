"""Sums over the D rows from each row on, at a cost that does not grow with D."""

import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from ..tree import Array
from .loops import over_rows, row, with_row


def window_sums(
    values: Float[Array, "T K"], first: Bool[Array, " T"], duration: int, length: Array | None = None
) -> tuple[Float[Array, "T K"], Int[Array, " T"]]:
    """The sums, cut at the end of each sequence, and their last rows. Rows from `length` on are left out.

    A window is the tail of one block of `duration` rows and the head of the next. No sum is ever
    subtracted from another, so an outlier costs the other windows no precision.
    """
    (n, size), time = values.shape, jnp.arange(len(first))
    if duration == 1:
        return values, time
    length, last, nothing = n if length is None else length, jnp.roll(first, -1), jnp.zeros_like(values[0])

    def tail(count: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (total, stop, sums, stops), t = carry, length - 1 - count
        stop = jnp.where(row(last, t), t, stop)
        total = jnp.where((stop == t) | ((t + 1) % duration == 0), 0.0, total) + row(values, t)
        return total, stop, with_row(sums, t, total), with_row(stops, t, stop)

    *_, sums, stops = over_rows(tail, 0, length, (nothing, length - 1, jnp.zeros_like(values), time), size)

    def head(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (total, sums), end = carry, t + duration - 1
        block_end = end - t % duration
        is_joined = (block_end < length) & (end <= row(stops, block_end))
        total = jnp.where(end == block_end, 0.0, total + jnp.where(is_joined, row(values, end), 0.0))
        return total, with_row(sums, t, row(sums, t) + jnp.where(row(stops, t) >= block_end, total, 0.0))

    return over_rows(head, 0, length, (nothing, sums), size)[1], jnp.minimum(time + duration - 1, stops)
