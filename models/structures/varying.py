"""Recursions for a chain with no minimum duration, whose transition matrix varies by row."""

import jax.numpy as jnp

from ..tree import Array
from .base import Marginals, Stream
from .loops import over_rows, row, times, with_row
from .plain import floored


def forward_backward(chain: Stream) -> Marginals:
    """Exact marginals in O(T K²), by Rabiner's scaled recursions. It needs a stream of one chunk.

    The move into a sequence's first row leads from any state to the start, so all the rows are one chain.
    """
    n, size = len(chain.first), len(chain.log_start)
    relative, peak = chain.relative(jnp.asarray(0), n)
    logs = jnp.where(chain.first[:, None, None], chain.log_start, jnp.roll(chain.log_transitions, 1, 0))
    steps = floored(logs) * jnp.exp(relative)[:, None]

    def forth(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        joint = times(carry[0], row(steps, t))
        scale = joint.sum()
        return joint * (1 / scale), with_row(carry[1], t, carry[0]), with_row(carry[2], t, scale)

    def back(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        t = chain.length - 1 - done
        beta = carry[0] * (1 / row(scales, t))
        return (row(steps, t) * beta).sum(1), with_row(carry[1], t, beta)

    empty = jnp.zeros((n, size))
    _, before, scales = over_rows(forth, 0, chain.length, (jnp.eye(size)[0], empty, jnp.ones(n)), size)
    betas = over_rows(back, 0, chain.length, (jnp.ones(size), empty), size)[1]
    pairs = before[:, :, None] * steps * betas[:, None]
    labels, moves = pairs.sum(1), jnp.roll(jnp.where(chain.first[:, None, None], 0.0, pairs), -1, 0)
    collected = chain.collect(chain.nothing, jnp.asarray(0), labels)
    return Marginals((jnp.log(scales) + peak).sum(), chain.first.astype(float) @ labels, moves, collected)
