"""Recursions, in log space, for a chain whose states last at least D rows. D = 1 is the plain chain.

A stay begins with D forced rows, after which the state is *free*: each further row follows the
transition matrix, whose diagonal prolongs the stay. Only the end of a sequence cuts a stay short.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Bool, Float, Int

from ..tree import NEVER, Array
from .base import Marginals, Scores


def _running_sum(values: Float[Array, "T K"], restart: Bool[Array, " T"], reverse: bool = False) -> Array:
    def step(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(row[1], 0.0, total) + row[0]
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(values[0]), (values, restart), reverse=reverse)[1]


def _window_sums(
    values: Float[Array, "T K"], first: Bool[Array, " T"], duration: Array
) -> tuple[Array, Array]:
    """Sums over the `duration` rows from each row on, cut at the end of its sequence, and those last rows.

    A window is the tail of one block of `duration` rows and the head of the next. No sum is ever
    subtracted from another, so an outlier costs the other windows no precision.
    """
    time = jnp.arange(len(first))
    opens_block = (time - jax.lax.cummax(jnp.where(first, time, 0))) % duration == 0
    sequence_end = jax.lax.cummin(jnp.where(jnp.roll(first, -1), time, len(first)), reverse=True)
    end = jnp.minimum(time + duration - 1, sequence_end)
    block = jnp.cumsum(opens_block)
    heads = _running_sum(values, opens_block)
    tails = _running_sum(values, jnp.roll(opens_block, -1), reverse=True)
    return tails + jnp.where((block[end] > block)[:, None], heads[end], 0.0), end


def _into(log_transitions: Float[Array, "*T K K"], t: Array) -> Float[Array, "K K"]:
    """The matrix that governs the move into row t."""
    return log_transitions if log_transitions.ndim == 2 else log_transitions[t - 1]


def _split(log_transitions: Float[Array, "*T K K"]) -> tuple[Float[Array, "*T K"], Float[Array, "*T K K"]]:
    """Staying, for each row that a stay is prolonged by, and the moves, for `_into`."""
    log_stay = jnp.diagonal(log_transitions, 0, -2, -1)
    log_move = jnp.where(jnp.eye(log_stay.shape[-1]), NEVER, log_transitions)
    return log_stay if log_stay.ndim == 1 else jnp.roll(log_stay, 1, 0), log_move


def _backward(chain: Scores, duration: Array, combine: Callable[..., Array]) -> tuple[Array, Array, Array]:
    """The log weight of all that follows: when a stay begins at a row, and when it is prolonged by it.

    Also the row where a stay that begins at each row becomes free.
    """
    window, end = _window_sums(chain.log_density, chain.first, duration)
    log_stay, log_move = _split(chain.log_transitions)
    diagonal, last, length = jnp.eye(window.shape[1], dtype=bool), chain.last, len(end)
    staying = log_stay + chain.log_density

    def step(count: Array, free: Float[Array, "T K"]) -> Array:
        t = length - 1 - count
        moves = _into(log_move, t).T + (window[t] + free[end[t]])[:, None]
        options = jnp.where(diagonal, staying[t] + free[t], moves)
        return free.at[t - 1].set(jnp.where(last[t - 1], 0.0, combine(options, axis=0)))

    free = jax.lax.fori_loop(0, length - 1, step, jnp.zeros_like(window))
    return window + free[end], staying + free, end


def _centered(chain: Scores) -> tuple[Scores, Float[Array, ""]]:
    """Take each row's best density out, which keeps the sums over a long sequence small."""
    peak = chain.log_density.max(1)
    relative = chain.log_density - peak[:, None]
    centered = Scores(chain.log_start, chain.log_transitions, relative, chain.first, chain.real)
    return centered, jnp.where(chain.real, peak, 0.0).sum()


def forward_backward(chain: Scores, duration: Int[Array, ""]) -> Marginals:
    """Exact marginals in O(T K²), whatever the duration. Forced rows add no transition counts."""
    chain, offset = _centered(chain)
    begun, prolonged, end = _backward(chain, duration, logsumexp)
    _, log_move = _split(chain.log_transitions)
    diagonal, opens = jnp.eye(begun.shape[1], dtype=bool), chain.first & chain.real

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        entered, stayed, free, transitions = carry
        options = jnp.where(diagonal, prolonged[t], _into(log_move, t).T + begun[t][:, None])
        flow = jax.nn.softmax(options, axis=0) * free * ~chain.first[t]
        stay = jnp.where(diagonal, flow, 0.0).sum(0)
        move = jnp.where(diagonal, 0.0, flow).sum(1)
        entered = entered.at[t].set(jnp.where(opens[t], jax.nn.softmax(chain.log_start + begun[t]), move))
        origin = jnp.maximum(t - duration + 1, 0)
        released = jnp.where((end[origin] == t) & (t >= duration - 1), entered[origin], 0.0)
        transitions = transitions + flow.T if transitions.ndim == 2 else transitions.at[t - 1].set(flow.T)
        return entered, stayed.at[t].set(stay), stay + released, transitions

    empty = jnp.zeros_like(begun)
    carry = (empty, empty, empty[0], jnp.zeros_like(log_move))
    entered, stayed, _, transitions = jax.lax.fori_loop(0, len(end), step, carry)
    forced = _window_sums(entered[::-1], chain.last[::-1], duration)[0][::-1]
    log_normalizer = jnp.where(opens, logsumexp(chain.log_start + begun, axis=1), 0.0).sum()
    return Marginals(log_normalizer + offset, opens.astype(float) @ entered, transitions, stayed + forced)


def best_path(chain: Scores, duration: Int[Array, ""]) -> Int[Array, " T"]:
    """The single most probable labelling."""
    begun, prolonged, _ = _backward(_centered(chain)[0], duration, jnp.max)
    _, log_move = _split(chain.log_transitions)
    states, time = jnp.arange(begun.shape[1]), jnp.arange(len(begun))

    def step(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (state, age), (begin, prolong, first, t) = carry, row
        onward = jnp.where(states == state, prolong, _into(log_move, t)[state] + begin)
        choice = jnp.argmax(jnp.where(first, chain.log_start + begin, onward))
        return _advance(state, age, choice, first, duration)

    return jax.lax.scan(step, (states[0], states[0]), (begun, prolonged, chain.first, time))[1]


def _advance(state: Array, age: Array, choice: Array, first: Array, duration: Array) -> tuple[tuple, Array]:
    moves = first | ((age >= duration) & (choice != state))
    state = jnp.where(moves, choice, state)
    return (state, jnp.where(moves, 1, age + 1)), state


def forward(
    chain: Scores, duration: int
) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "D K"]]:
    """`Structure.filter`, in O(T K (K + D))."""
    nothing, time = jnp.full((duration, len(chain.log_start)), NEVER), jnp.arange(len(chain.first))

    def step(belief: Float[Array, "D K"], row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        log_density, first, real, t = row
        free, (log_stay, log_move) = belief[-1], _split(_into(chain.log_transitions, t))
        aged = jnp.concatenate([logsumexp(free[:, None] + log_move, axis=0)[None], belief[:-1]])
        aged = aged.at[-1].set(jnp.logaddexp(aged[-1], free + log_stay))
        peak = log_density.max()
        joint = jnp.where(first, nothing.at[0].set(chain.log_start), aged) + (log_density - peak)
        log_scale = logsumexp(joint)
        joint = jnp.maximum(joint - log_scale, NEVER)
        return jnp.where(real, joint, belief), (jnp.exp(joint).sum(0), log_scale + peak)

    rows = (chain.log_density, chain.first, chain.real, time)
    final, (filtered, log_scales) = jax.lax.scan(step, nothing, rows)
    return filtered, log_scales, final


def simulate(
    key: Array,
    log_start: Float[Array, " K"],
    log_transitions: Float[Array, "*T K K"],
    first: Bool[Array, " T"],
    duration: int,
    after: tuple[Array, Array] | None = None,
) -> Int[Array, " T"]:
    noise, time = jax.random.gumbel(key, (len(first), len(log_start))), jnp.arange(len(first))

    def step(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        logs = jnp.where(row[1], log_start, _into(log_transitions, row[2])[carry[0]])
        return _advance(*carry, jnp.argmax(logs + row[0]), row[1], duration)

    return jax.lax.scan(step, after or (jnp.array(0), jnp.array(0)), (noise, first, time))[1]
