"""Recursions for a chain with one transition matrix and no minimum duration."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from ..tree import Array
from .base import Marginals, Scores

LOG_FLOOR = -230.0
"""The scaled recursion raises start and transition probabilities to e^−230 = 10^−100.

Every message then stays within float64, whatever zeros the matrix and whatever outliers the data
hold. It matters only to a path that pays 230 nats for a step, and the next M-step ends that.
"""


LOG_FLOOR_32 = -34.0
"""The same for messages in float32."""


def floored(logs: Float[Array, "..."], dtype: jnp.dtype) -> Float[Array, "..."]:
    """Probabilities, for messages of this type."""
    return jnp.exp(jnp.maximum(logs, LOG_FLOOR_32 if dtype == jnp.float32 else LOG_FLOOR)).astype(dtype)


def _step_by_step(
    opening: Array, matrix: Array, evidence: Array, restart: Array, length: Array, reverse: bool
) -> Array:
    """The message into each row: `opening` at a restart, else the last row's belief times `matrix`."""

    def step(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        t = length - 1 - count if reverse else count
        message = jnp.where(restart[t], opening, carry[0])
        belief = message * evidence[t]
        # A sum of products fuses with the rest of the step, where a dot would be a call of its own.
        return (belief[:, None] * matrix).sum(0) / belief.sum(), carry[1].at[t].set(message)

    return jax.lax.fori_loop(0, length, step, (opening, jnp.ones_like(evidence)))[1]


def forward_backward(chain: Scores) -> Marginals:
    """Exact marginals and expected transition counts, in O(T K²)."""
    start, matrix = (
        floored(logs, chain.log_density.dtype) for logs in (chain.log_start, chain.log_transitions)
    )
    peak = chain.log_density.max(1)
    evidence = jnp.exp(chain.log_density - peak[:, None])
    ahead = _step_by_step(start, matrix, evidence, chain.first, chain.real.sum(), False)
    behind = _step_by_step(jnp.ones_like(start), matrix.T, evidence, chain.last, chain.real.sum(), True)

    filtered = ahead * evidence
    scale = filtered.sum(1, keepdims=True)
    arriving = evidence * behind
    arriving *= chain.real[:, None] / (ahead * arriving).sum(1, keepdims=True)
    labels = ahead * arriving
    leaving = filtered * (~chain.last[:, None] / scale)
    return Marginals(
        log_normalizer=jnp.where(chain.real, jnp.log(scale[:, 0]) + peak, 0.0).sum(),
        start=chain.first.astype(float) @ labels,
        transitions=matrix * (leaving[:-1].T @ arriving[1:]),
        labels=labels,
    )


def best_path(chain: Scores) -> Int[Array, " T"]:
    """The single most probable labelling."""

    def back(after: Float[Array, " K"], row: tuple[Array, Array]) -> tuple[Array, Array]:
        onward = (chain.log_transitions.T + after[:, None]).max(0)
        best = row[0] + jnp.where(row[1], 0.0, onward)
        return best, best

    def forth(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        state = jnp.argmax(row[0] + jnp.where(row[1], chain.log_start, chain.log_transitions[state]))
        return state, state

    relative = chain.log_density - chain.log_density.max(1, keepdims=True)
    best = jax.lax.scan(back, chain.log_start, (relative, chain.last), reverse=True)[1]
    return jax.lax.scan(forth, jnp.argmax(chain.log_start), (best, chain.first))[1]


def mean_field(chain: Scores, labels: Float[Array, "T K"]) -> Marginals:
    """Improve a q(labels) that factorises over time; zeros are a valid start.

    Given the even rows the odd ones are independent, and the reverse, so each half-step is exact
    coordinate ascent. The "log normaliser" is E_q log potential + entropy.
    """
    log_transitions = jnp.maximum(chain.log_transitions, LOG_FLOOR)
    own = chain.log_density + chain.first[:, None] * chain.log_start
    parity = (jnp.arange(len(labels)) % 2)[:, None]
    for half in (0, 1):
        before = jnp.roll(labels, 1, 0) * ~chain.first[:, None] @ log_transitions
        after = jnp.roll(labels, -1, 0) * ~chain.last[:, None] @ log_transitions.T
        labels = jnp.where(parity == half, jax.nn.softmax(own + before + after) * chain.real[:, None], labels)
    transitions = (labels * ~chain.last[:, None])[:-1].T @ labels[1:]
    energy = (labels * own).sum() + (transitions * log_transitions).sum()
    entropy = jax.scipy.special.entr(labels).sum()
    return Marginals(energy + entropy, chain.first.astype(float) @ labels, transitions, labels)
