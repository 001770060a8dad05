"""Forward-backward in parallel over time, for long chains.

The chain is cut into lanes that advance side by side, so that a step is one matrix product. A chain
forgets where it started: each lane's opening message is guessed from a short run-up in its neighbour,
and afterwards checked against the message that the neighbour really ends with.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Float

from ..tree import Array
from .base import Marginals, Scores
from .plain import floored

STEPS = 1024
RUN_UP = 192
FEWEST_ROWS = 16 * STEPS
"""With fewer lanes a step is too small to gain on the plain recursion."""


def suits(n_rows: int) -> bool:
    return n_rows >= FEWEST_ROWS and n_rows % STEPS == 0


def _agree(guess: Float[Array, "K L"], truth: Float[Array, "K L"], used: Bool[Array, " L"]) -> Array:
    """Entry by entry, since a tiny one may come to matter."""
    precision = jnp.finfo(guess.dtype)
    return ((jnp.abs(guess - truth) <= precision.eps**0.75 * truth + precision.tiny) | ~used).all()


def forward_backward(chain: Scores) -> tuple[Marginals, Bool[Array, ""]]:
    """The marginals, in the precision of the log densities, and whether every guess held."""
    (n_rows, size), dtype = chain.log_density.shape, chain.log_density.dtype
    start, matrix = floored(chain.log_start, dtype)[:, None], floored(chain.log_transitions, dtype)
    peak = chain.log_density.T.max(0)
    evidence = jnp.exp(chain.log_density.T - peak).reshape(size, -1, STEPS).transpose(2, 0, 1)
    first, last, real = (flags.reshape(-1, STEPS).T for flags in (chain.first, chain.last, chain.real))

    def predict(belief: Float[Array, "K L"], t: Array) -> Float[Array, "K L"]:
        return jnp.where(first[t], start, matrix.T @ belief) * evidence[t]

    def retrodict(arriving: Float[Array, "K L"], t: Array) -> Float[Array, "K L"]:
        return jnp.where(last[t], 1.0, matrix @ arriving)

    def normalized(message: Float[Array, "K L"]) -> Float[Array, "K L"]:
        return message / message.sum(0)

    def run_up(i: Array, messages: tuple[Array, Array]) -> tuple[Array, Array]:
        t = RUN_UP - 1 - i
        return normalized(predict(messages[0], STEPS - 1 - t)), normalized(
            retrodict(messages[1], t) * evidence[t]
        )

    def forward(belief: Float[Array, "K L"], t: Array) -> tuple[Array, tuple[Array, Array]]:
        joint = predict(belief, t)
        return normalized(joint), (normalized(joint), joint.sum(0))

    def backward(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Labels replace the filtered beliefs. Reading those a step early lets XLA do so in place."""
        arriving, starts, transitions, belief, table = carry
        t = STEPS - 1 - i
        behind = retrodict(arriving, t)
        leaving = belief * (real[t] / (belief * behind).sum(0))
        labels = leaving * behind
        transitions += (leaving * ~last[t]) @ arriving.T
        table = table.at[t].set(labels)
        return normalized(behind * evidence[t]), starts + labels * first[t], transitions, table[t - 1], table

    flat, steps = jnp.ones_like(evidence[0]), jnp.arange(STEPS)
    before, after = lax.fori_loop(0, RUN_UP, run_up, (flat, flat))
    belief, (filtered, scales) = lax.scan(forward, jnp.roll(before, 1, 1), steps)
    carry = (jnp.roll(after, -1, 1), 0 * flat, jnp.zeros((size, size)), belief, filtered)
    arriving, starts, transitions, _, labels = lax.fori_loop(0, STEPS, backward, carry)
    log_scales = jnp.where(real, jnp.log(scales), 0).sum(dtype=float)
    marginals = Marginals(
        log_normalizer=log_scales + jnp.where(chain.real, peak, 0).sum(dtype=float),
        start=starts.sum(1, dtype=float),
        transitions=matrix * transitions,
        labels=labels.transpose(1, 2, 0).reshape(size, n_rows).T,
    )
    return marginals, _agree(before, belief, ~last[-1]) & _agree(after, arriving, ~first[0])
