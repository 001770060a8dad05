"""Recursions, in log space, for a chain whose states last at least D rows. D = 1 is the plain chain.

A stay begins with D forced rows, after which the state is *free*: each further row follows the
transition matrix, whose diagonal prolongs the stay. Only the end of a sequence cuts a stay short.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.lax import dynamic_slice_in_dim, dynamic_update_slice_in_dim
from jax.nn import logsumexp
from jaxtyping import Bool, Float, Int

from ..distributions.special import positive_log
from ..tree import NEVER, Array
from .base import Marginals, Scores, Stream
from .loops import over_rows, row, times, turned, with_row
from .plain import floored
from .windows import window_sums

LOG_FLOOR = {"float64": -600.0, "float32": -75.0}
"""Moves are raised to this, so that sums over them need no logarithms, and never vanish."""


def _into(log_transitions: Float[Array, "*T K K"], t: Array) -> Float[Array, "K K"]:
    """The matrix that governs the move into row t."""
    return log_transitions if log_transitions.ndim == 2 else log_transitions[t - 1]


def _split(log_transitions: Float[Array, "*T K K"]) -> tuple[Float[Array, "*T K"], Float[Array, "*T K K"]]:
    """Staying, for each row that a stay is prolonged by, and the moves, for `_into`."""
    log_stay = jnp.diagonal(log_transitions, 0, -2, -1)
    log_move = jnp.where(jnp.eye(log_stay.shape[-1]), NEVER, log_transitions)
    return log_stay if log_stay.ndim == 1 else jnp.roll(log_stay, 1, 0), log_move


def _centered(chain: Scores) -> tuple[Scores, Float[Array, ""]]:
    """Take each row's best density out, which keeps the sums over a long sequence small."""
    peak = chain.log_density.max(1)
    relative = chain.log_density - peak[:, None]
    centered = Scores(chain.log_start, chain.log_transitions, relative, chain.first, chain.real)
    return centered, jnp.where(chain.real, peak, 0.0).sum()


class _Span(NamedTuple):
    """The rows of a chunk, from `low` to `high`, among all those that a stay begun in it is forced to reach.

    `window` is the log density of such a stay's forced rows, and `end` the last of them.
    """

    origin: Array
    low: Array
    high: Array
    first: Bool[Array, " n"]
    prolonging: Float[Array, "n K"]
    window: Float[Array, "n K"]
    end: Int[Array, " n"]
    offset: Float[Array, ""]

    @classmethod
    def of(cls, chain: Stream, start: Array, duration: int) -> Self:
        n = min(chain.chunk + duration - 1, len(chain.first))
        origin = jnp.minimum(start, len(chain.first) - n)
        low, high = start - origin, jnp.minimum(start + chain.chunk, chain.length) - origin
        (relative, peak), first = chain.relative(origin, n), dynamic_slice_in_dim(chain.first, origin, n)
        windows = window_sums(relative, first, duration, jnp.minimum(chain.length - origin, n))
        offset = jnp.where((low <= jnp.arange(n)) & (jnp.arange(n) < high), peak, 0.0).sum()
        return cls(origin, low, high, first, _split(chain.log_transitions)[0] + relative, *windows, offset)

    def options(self, free: Float[Array, "n K"], t: Array) -> tuple[Float[Array, " K"], Float[Array, " K"]]:
        """The log weight of row t and all that follows: if a stay begins at it, and if one is prolonged."""
        begun = row(self.window, t) + row(free, row(self.end, t))
        return jnp.maximum(begun, NEVER), row(self.prolonging, t) + row(free, t)


def _backward(chain: Stream, duration: int, combine: Callable[[Array, Array, Array], Array]) -> Array:
    """The log weight of all that follows each row, if its state is free there.

    `combine` finds it from a row's options and number.
    """
    size = len(chain.log_start)

    def back(start: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        span = _Span.of(chain, start, duration)

        def step(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            t = span.high - 1 - done
            free = with_row(carry[1], t, carry[0])
            return jnp.where(row(span.first, t), 0.0, combine(*span.options(free, t), t)), free

        free = dynamic_slice_in_dim(carry[1], span.origin, len(span.first))
        here, free = over_rows(step, 0, span.high - span.low, (carry[0], free), size)
        return here, dynamic_update_slice_in_dim(carry[1], free, span.origin, 0)

    return chain.fold(back, (jnp.zeros(size), jnp.zeros((len(chain.first), size))), True)[1]


class _Choice(NamedTuple):
    """What a free state j does next: it stays with the odds `stay[j]`, and moves to k with those of
    `leave[j] · moves[j, k] · arrival[k]`. They add up to `total`, in units of exp(`scale`).

    The `best` state to begin cannot move to itself, so its `other_arrival` is relative to the second best.
    That keeps every term that matters within float64, at the cost of a few exponentials for each state.
    """

    stay: Float[Array, " K"]
    leave: Float[Array, " K"]
    best: Int[Array, ""]
    arrival: Float[Array, " K"]
    other_arrival: Float[Array, " K"]
    total: Float[Array, " K"]
    scale: Float[Array, " K"]

    @classmethod
    def of(cls, begun: Array, prolonged: Array, into: Float[Array, "K K"], product: Callable = times) -> Self:
        """`into` is the transpose of the moves."""
        states, top = jnp.arange(len(begun)), begun.max()
        index = jnp.where(begun == top, states, 0).max()
        best = states == index
        second = jnp.where(best, NEVER, begun).max()
        others, lead = jnp.exp(jnp.minimum(begun - second, 0)), jnp.exp(second - top)
        onward = product(others, into)
        onward = jnp.where(best, onward, (1 - lead) * row(into, index) + lead * onward)
        moved = jnp.where(best, second, top)
        lesser = jnp.exp(-jnp.abs(prolonged - moved))
        stay, leave = jnp.where(prolonged >= moved, 1.0, lesser), jnp.where(prolonged >= moved, lesser, 1.0)
        arrival = jnp.where(best, 1.0, lead * others)
        return cls(
            stay,
            leave,
            index,
            arrival,
            others,
            stay + leave * onward,
            jnp.maximum(prolonged, moved),
        )


def forward_backward(chain: Stream, duration: int) -> Marginals:
    """Exact marginals in O(T K²), whatever the duration. Forced rows add no transition counts.

    Transitions that vary by row need a stream of one chunk.
    """
    size = len(chain.log_start)
    diagonal = jnp.eye(size, dtype=bool)
    moves = jnp.where(diagonal, 0.0, floored(chain.log_transitions, LOG_FLOOR))
    into = moves.mT

    def combine(begun: Array, prolonged: Array, t: Array) -> Array:
        choice = _Choice.of(begun, prolonged, _into(into, t))
        return choice.scale + positive_log(choice.total)

    betas = _backward(chain, duration, combine)

    def forth(start: Array, carry: tuple) -> tuple:
        state, log_total, starts, collected = carry
        span = _Span.of(chain, start, duration)
        free, time = dynamic_slice_in_dim(betas, span.origin, len(span.first)), jnp.arange(len(span.first))
        opens, empty = span.first & (span.low <= time) & (time < span.high), jnp.zeros_like(free)
        begun = span.window + free[span.end]

        def openings() -> tuple[Array, Array]:
            joint = chain.log_start + begun
            shares = jnp.where(opens[:, None], jax.nn.softmax(joint, axis=1), 0.0)
            return shares, jnp.where(opens, logsumexp(joint, axis=1), 0.0).sum()

        opened, log_opened = jax.lax.cond(opens.any(), openings, lambda: (empty, jnp.zeros(())))

        def choice_at(t: Array, begun: Array, prolonged: Array) -> _Choice:
            return _Choice.of(begun, prolonged, _into(into, t), jnp.dot)

        choice = jax.vmap(choice_at)(time, jnp.maximum(begun, NEVER), span.prolonging + free)
        staying, leave = (jnp.where(span.first[:, None], 0.0, odds / choice.total) for odds in choice[:2])

        def step(t: Array, carry: tuple) -> tuple:
            """`waiting` is a ring of the stays that are still forced, and `age` counts a sequence's rows."""
            (held, waiting, age, transitions), tables = carry
            best, matrix, age = (
                row(choice.best, t),
                _into(moves, t),
                jnp.where(row(span.first, t), 0, age + 1),
            )
            stay, leaving, arrival = held * row(staying, t), held * row(leave, t), row(choice.arrival, t)
            from_best = row(leaving, best) * row(matrix, best) * row(choice.other_arrival, t)
            leaving = jnp.where(jnp.arange(size) == best, 0.0, leaving)
            entry = row(opened, t) + times(leaving, matrix) * arrival + from_best
            waiting = with_row(waiting, age % duration, entry)
            held = stay + jnp.where(age >= duration - 1, row(waiting, (age + 1) % duration), 0.0)
            if moves.ndim == 2:
                transitions = with_row(transitions, best, row(transitions, best) + from_best)
            else:
                flow = with_row(leaving[:, None] * matrix * arrival, best, from_best)
                transitions = with_row(transitions, (t - 1) % len(moves), jnp.where(diagonal, stay, flow))
            found = zip(tables, (entry, stay, leaving), strict=True)
            return (held, waiting, age, transitions), [with_row(table, t, value) for table, value in found]

        state, (entered, stayed, leaving) = over_rows(step, span.low, span.high, (state, [empty] * 3), size)
        if moves.ndim == 2:
            state = (
                *state[:3],
                state[3] + jnp.diag(stayed.sum(0)) + moves * (turned(leaving) @ choice.arrival),
            )
        forced = window_sums(entered[::-1], jnp.roll(span.first, -1)[::-1], duration)[0][::-1]
        collected = chain.collect(collected, span.origin, stayed + forced)
        return state, log_total + span.offset + log_opened, starts + opened.sum(0), collected

    state = (jnp.zeros(size), jnp.zeros((duration, size)), jnp.asarray(0), 0 * moves)
    state, log_total, starts, collected = chain.fold(forth, (state, 0.0, jnp.zeros(size), chain.nothing))
    return Marginals(log_total, starts, state[3], collected)


def best_path(chain: Scores, duration: int) -> Int[Array, " T"]:
    """The single most probable labelling."""
    stream, log_move = Stream.of(chain), _split(jnp.asarray(chain.log_transitions))[1]
    into, states = log_move.mT, jnp.arange(len(chain.log_start))

    def combine(begun: Array, prolonged: Array, t: Array) -> Array:
        return jnp.maximum(prolonged, (_into(into, t) + begun[:, None]).max(0))

    free, span = _backward(stream, duration, combine), _Span.of(stream, jnp.asarray(0), duration)

    def step(t: Array, carry: tuple) -> tuple:
        ((state, age), path), (begun, prolonged), first = carry, span.options(free, t), row(span.first, t)
        onward = jnp.where(states == state, prolonged, row(_into(log_move, t), state) + begun)
        options = jnp.where(first, stream.log_start + begun, onward)
        choice = jnp.where(options == options.max(), states, states[-1]).min()
        now, state = _advance(state, age, choice, first, duration)
        return now, with_row(path, t, state)

    return over_rows(step, 0, stream.length, ((states[0],) * 2, jnp.zeros(len(free), int)), len(states))[1]


def _advance(state: Array, age: Array, choice: Array, first: Array, duration: Array) -> tuple[tuple, Array]:
    moves = first | ((age >= duration) & (choice != state))
    state = jnp.where(moves, choice, state)
    return (state, jnp.where(moves, 1, age + 1)), state


def forward(
    chain: Scores, duration: int
) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "D K"]]:
    """`Structure.filter`, in O(T K (K + D))."""
    (n, size), nothing = chain.log_density.shape, jnp.full((duration, len(chain.log_start)), NEVER)

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (belief, filtered, log_scales), log_density = carry, row(chain.log_density, t)
        free, (log_stay, log_move) = belief[-1], _split(_into(chain.log_transitions, t))
        aged = jnp.concatenate([logsumexp(free[:, None] + log_move, axis=0)[None], belief[:-1]])
        aged = with_row(aged, duration - 1, jnp.logaddexp(aged[-1], free + log_stay))
        peak, opening = log_density.max(), with_row(nothing, 0, chain.log_start)
        joint = jnp.where(row(chain.first, t), opening, aged) + (log_density - peak)
        log_scale = logsumexp(joint)
        joint = jnp.maximum(joint - log_scale, NEVER)
        return joint, with_row(filtered, t, jnp.exp(joint).sum(0)), with_row(log_scales, t, log_scale + peak)

    start = (nothing, jnp.zeros((n, size)), jnp.zeros(n))
    final, filtered, log_scales = over_rows(step, 0, chain.real.sum(), start, max(size, duration))
    return filtered, log_scales, final


def simulate(
    key: Array,
    log_start: Float[Array, "*T K"],
    log_transitions: Float[Array, "*T K K"],
    first: Bool[Array, " T"],
    duration: int,
    after: tuple[Array, Array] | None = None,
) -> Int[Array, " T"]:
    noise, time = jax.random.gumbel(key, (len(first), log_start.shape[-1])), jnp.arange(len(first))

    def step(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        logs = jnp.where(row[1], row[3], _into(jnp.asarray(log_transitions), row[2])[carry[0]])
        return _advance(*carry, jnp.argmax(logs + row[0]), row[1], duration)

    rows = noise, first, time, jnp.broadcast_to(log_start, noise.shape)
    return jax.lax.scan(step, after or (jnp.array(0), jnp.array(0)), rows)[1]
