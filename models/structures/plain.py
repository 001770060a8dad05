"""Recursions for a chain with one transition matrix and no minimum duration."""

import jax
import jax.numpy as jnp
from jax.lax import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from jaxtyping import Float, Int

from ..tree import Array
from . import scans
from .base import Marginals, Scores, Stream
from .loops import over_rows, row, times, turned, with_row

LOG_FLOOR = {"float64": -230.0, "float32": -34.0}
"""The scaled recursion raises start and transition probabilities to e^−230 = 10^−100.

Every message then stays within its type, whatever zeros the matrix and whatever outliers the data
hold. It matters only to a path that pays 230 nats for a step, and the next M-step ends that.
"""


def floored(logs: Float[Array, "..."], floor: dict[str, float] = LOG_FLOOR) -> Float[Array, "..."]:
    """Probabilities, in JAX's widest type."""
    logs = logs.astype(float)
    return jnp.exp(jnp.maximum(logs, floor[logs.dtype.name]))


def forward_backward(chain: Stream) -> Marginals:
    """Exact marginals and expected transition counts, in O(T K²).

    The backward pass stores β_t = p(row t and all after it | its state), normalised to sum to one.
    Given those the labels are a Markov chain, so the forward pass needs no densities.
    """
    start, matrix, n = floored(chain.log_start), floored(chain.log_transitions), chain.chunk
    size, transposed, is_parallel = len(start), matrix.T, scans.suits(n, len(start))

    def back(origin: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        message, log_total, betas = carry
        relative, peak = chain.relative(origin, n)
        evidence, first = jnp.exp(relative), dynamic_slice_in_dim(chain.first, origin, n)
        count = jnp.minimum(chain.length - origin, n)

        def step(done: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (message, table, scales), t = carry, count - 1 - done
            joint = message * row(evidence, t)
            scale = joint.sum()
            message = jnp.where(row(first, t), 1.0, times(joint, transposed) * (1 / scale))
            return message, with_row(table, t, joint * (1 / scale)), with_row(scales, t, scale)

        def at_once() -> tuple[Array, ...]:
            moves = jnp.where(jnp.append(first[1:], False)[:, None, None], 1.0, transposed)
            steps = moves.at[-1].set(jnp.eye(size)) * evidence[:, None]
            table = scans.propagated(message, steps[::-1])[::-1]
            messages = jnp.concatenate([jnp.where(first[:, None], 1.0, table @ transposed), message[None]])
            return messages[0], table, jnp.where(jnp.arange(n) < count, (messages[1:] * evidence).sum(1), 1.0)

        empty = (message, jnp.ones((n, size)), jnp.ones(n))
        message, table, scales = at_once() if is_parallel else over_rows(step, 0, count, empty, size)
        opening = jnp.where(first & (jnp.arange(n) < count), table @ start, 1.0)
        log_total += (jnp.log(scales * opening) + peak).sum()
        return message, log_total, dynamic_update_slice_in_dim(betas, table, origin, 0)

    def forth(origin: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        label, starts, pairs, collected = carry
        beta, first = (dynamic_slice_in_dim(each, origin, n) for each in (betas, chain.first))
        normalizers = jnp.where(first[:, None], 0.0, 1 / (beta @ transposed))
        opening = first / (beta @ start)

        def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            leaving = carry[0] * row(normalizers, t)
            label = (times(leaving, matrix) + start * row(opening, t)) * row(beta, t)
            return label, with_row(carry[1], t, leaving), with_row(carry[2], t, label)

        empty, count = jnp.zeros((n, size)), jnp.minimum(chain.length - origin, n)
        if is_parallel:
            steps = (normalizers[:, :, None] * matrix + start * opening[:, None, None]) * beta[:, None]
            labels = scans.propagated(label, steps) * (jnp.arange(n) < count)[:, None]
            label, leaving = labels[-1], jnp.concatenate([label[None], labels[:-1]]) * normalizers
        else:
            label, leaving, labels = over_rows(step, 0, count, (label, empty, empty), size)
        starts, pairs = starts + first.astype(float) @ labels, pairs + turned(leaving) @ beta
        return label, starts, pairs, chain.collect(collected, origin, labels)

    _, log_total, betas = chain.fold(back, (jnp.ones(size), 0.0, jnp.empty((len(chain.first), size))), True)
    _, starts, pairs, collected = chain.fold(forth, (start, 0 * start, 0 * matrix, chain.nothing))
    return Marginals(log_total, starts, matrix * pairs, collected)


def best_path(chain: Scores) -> Int[Array, " T"]:
    """The single most probable labelling."""
    (n, size), length, last = chain.log_density.shape, chain.real.sum(), chain.last
    if scans.suits(n, size):
        return scans.best_path(chain)
    transposed, states = chain.log_transitions.T, jnp.arange(size)

    def back(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        t = length - 1 - done
        own, onward = row(chain.log_density, t), (transposed + carry[0][:, None]).max(0)
        best = own - own.max() + jnp.where(row(last, t), 0.0, onward)
        return best, with_row(carry[1], t, best)

    def forth(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        moves = jnp.where(row(chain.first, t), chain.log_start, row(chain.log_transitions, carry[0]))
        options = row(best, t) + moves
        state = jnp.where(options == options.max(), states, size - 1).min()
        return state, with_row(carry[1], t, state)

    best = over_rows(back, 0, length, (jnp.zeros(size), jnp.zeros((n, size))), size)[1]
    return over_rows(forth, 0, length, (states[0], jnp.zeros(n, int)), size)[1]


def mean_field(chain: Scores, labels: Float[Array, "T K"]) -> Marginals:
    """Improve a q(labels) that factorises over time; zeros are a valid start.

    Given the even rows the odd ones are independent, and the reverse, so each half-step is exact
    coordinate ascent. The "log normaliser" is E_q log potential + entropy.
    """
    log_transitions = jnp.maximum(chain.log_transitions, LOG_FLOOR["float64"])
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
