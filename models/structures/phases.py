"""A chain whose stays are negative binomial, in O(T K (K + R)) however long they are.

After its D forced rows, a stay in state k draws from row k of the transition matrix again and again.
Drawing k adds a row, and the stay ends at the r-th draw of another state, which comes next. Its length
is therefore D + NegativeBinomial(r, a_kk), and r = 1 is the plain chain.

The recursions make the first r − 1 draws at once. If j of them drew k, the stay has j + 1 geometric
*phases* of at least one row each, which count down to phase 0.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jax.scipy.special import gammaln
from jaxtyping import Bool, Float, Int

from ..tree import NEVER, Array, pytree, static, stored
from . import durations
from .base import Marginals, Scores
from .chain import Chain, _prepared
from .durations import _centered, _split
from .windows import window_sums

PHASES = 20
"""R, the largest shape. The deviation of a long stay is then 22% of its mean."""


class Steps(NamedTuple):
    """Log weights: to stay in a phase, to pass to the next, to move from phase 0, and to begin in each."""

    stay: Float[Array, "K 1"]
    onward: Float[Array, "K 1"]
    move: Float[Array, "K K"]
    entry: Float[Array, "K R"]

    @classmethod
    def of(cls, log_transitions: Float[Array, "K K"], shapes: Int[Array, " K"]) -> Self:
        stay, move = _split(jnp.asarray(log_transitions, float))
        stay, onward = stay[:, None], logsumexp(move, axis=1, keepdims=True)
        kept = jnp.arange(PHASES)
        left = jnp.maximum(shapes[:, None] - 1 - kept, 0)
        ways = gammaln(kept + left + 1.0) - gammaln(kept + 1.0) - gammaln(left + 1.0)
        return cls(
            stay, onward, move, jnp.where(kept < shapes[:, None], ways + kept * stay + left * onward, NEVER)
        )

    def options(self, prolonged: Float[Array, "K R"], moved: Float[Array, " K"]) -> tuple[Array, Array]:
        """The log weight of all that follows a row, if its phase goes on and if it ends."""
        return self.stay + prolonged, jnp.concatenate([moved[:, None], self.onward + prolonged[:, :-1]], 1)


class _Backward(NamedTuple):
    """The log weight of all that follows: when a stay begins at a row, and from each phase at a row.

    A stay that begins at row t enters its phases at row `end[t]`.
    """

    begun: Float[Array, "T K"]
    free: Float[Array, "T K R"]
    end: Int[Array, " T"]


def _backward(chain: Scores, steps: Steps, duration: int) -> _Backward:
    window, end = window_sums(chain.log_density, chain.first, duration)
    last, length = chain.last, len(end)

    def step(count: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (here, free, entering), t = carry, length - 1 - count
        entering = entering.at[t].set(logsumexp(steps.entry + here, axis=1))
        moved = logsumexp(steps.move + window[t] + entering[end[t]], axis=1)
        before = jnp.logaddexp(*steps.options(chain.log_density[t][:, None] + here, moved))
        return jnp.where(last[t - 1], 0.0, before), free.at[t].set(here), entering

    start = (jnp.zeros_like(steps.entry), jnp.zeros((*window.shape, PHASES)), jnp.zeros_like(window))
    _, free, entering = jax.lax.fori_loop(0, length, step, start)
    return _Backward(window + entering[end], free, end)


def _forward_backward(chain: Scores, shapes: Int[Array, " K"], duration: int) -> Marginals:
    """Every draw from the matrix is counted. Those that only end a phase are shared among the states."""
    chain, offset = _centered(chain)
    steps = Steps.of(chain.log_transitions, shapes)
    begun, free, end = _backward(chain, steps, duration)
    opens, time = chain.first & chain.real, jnp.arange(len(end))

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        entered, stayed, held, moves, kept, passed = carry
        moving = steps.move + begun[t]
        going_on, ending = steps.options(chain.log_density[t][:, None] + free[t], logsumexp(moving, axis=1))
        held = held * ~chain.first[t]
        ended = held * jax.nn.sigmoid(ending - going_on)
        flow = ended[:, :1] * jax.nn.softmax(moving, axis=1)
        prolonged = held - ended + jnp.pad(ended[:, 1:], ((0, 0), (0, 1)))
        entered = entered.at[t].set(
            jnp.where(opens[t], jax.nn.softmax(chain.log_start + begun[t]), flow.sum(0))
        )
        origin = jnp.maximum(t - duration + 1, 0)
        released = jnp.where((end[origin] == t) & (t >= duration - 1), entered[origin], 0.0)
        now = prolonged + released[:, None] * jax.nn.softmax(steps.entry + free[t], axis=1)
        counts = moves + flow, kept + (held - ended).sum(1), passed + ended[:, 1:].sum(1)
        return entered, stayed.at[t].set(prolonged.sum(1)), now, *counts

    empty = jnp.zeros_like(begun)
    carry = (empty, empty, jnp.zeros_like(steps.entry), jnp.zeros_like(steps.move), empty[0], empty[0])
    entered, stayed, _, moves, kept, passed = jax.lax.fori_loop(0, len(time), step, carry)
    at_entry = jax.lax.map(lambda here: jax.nn.softmax(steps.entry + here, axis=1) @ jnp.arange(PHASES), free)
    kept_at_entry = (entered * at_entry[end]).sum(0)
    passed += entered.sum(0) * (shapes - 1) - kept_at_entry
    diagonal = jnp.eye(len(shapes), dtype=bool)
    leaving = moves + jnp.maximum(passed, 0)[:, None] * jax.nn.softmax(steps.move, axis=1)
    forced = window_sums(entered[::-1], chain.last[::-1], duration)[0][::-1]
    log_normalizer = jnp.where(opens, logsumexp(chain.log_start + begun, axis=1), 0.0).sum()
    transitions = jnp.where(diagonal, kept + kept_at_entry, leaving)
    return Marginals(log_normalizer + offset, opens.astype(float) @ entered, transitions, stayed + forced)


def advance(
    belief: Float[Array, "A K"], steps: Steps, log_start: Array, log_density: Array, first: Array
) -> tuple[Float[Array, "A K"], Float[Array, ""]]:
    """The belief after one more row, and log p(row | rows before). Its rows are forced ages, then phases."""
    forced, phases = jnp.split(jnp.where(first, NEVER, belief), [len(belief) - steps.entry.shape[1]])
    entered = jnp.where(first, log_start, logsumexp(phases[0][:, None] + steps.move, axis=0))
    forced = jnp.concatenate([entered[None], forced])
    passed = jnp.concatenate([phases[1:] + steps.onward.T, jnp.full_like(phases[:1], NEVER)])
    phases = logsumexp(jnp.stack([phases + steps.stay.T, passed, forced[-1] + steps.entry.T]), axis=0)
    peak = log_density.max()
    joint = jnp.concatenate([forced[:-1], phases]) + (log_density - peak)
    log_scale = logsumexp(joint)
    return jnp.maximum(joint - log_scale, NEVER), log_scale + peak


def _forward(chain: Scores, steps: Steps, duration: int) -> tuple[Array, Array, Array]:
    """`Structure.filter`. The belief's rows are the D − 1 forced ages, and then the phases."""
    nothing = jnp.full((duration - 1 + PHASES, len(chain.log_start)), NEVER)

    def step(belief: Float[Array, "A K"], row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        log_density, first, real = row
        joint, log_scale = advance(belief, steps, chain.log_start, log_density, first)
        return jnp.where(real, joint, belief), (jnp.exp(joint).sum(0), log_scale)

    final, (filtered, log_scales) = jax.lax.scan(step, nothing, (chain.log_density, chain.first, chain.real))
    return filtered, log_scales, final


def checked_shapes(shapes: Array, matrix: tuple[int, ...]) -> Int[Array, " K"]:
    """One shape for each state, or one for all, of a transition matrix with these axes."""
    if len(matrix) > 2:
        raise ValueError("Negative-binomial stays need one transition matrix for all rows.")
    if not isinstance(shapes, jax.core.Tracer):
        if np.shape(shapes) not in ((), matrix[:1]) or not np.isin(shapes, np.arange(1, PHASES + 1)).all():
            raise ValueError(
                f"shapes needs a whole number from 1 to {PHASES} for each of the {matrix[0]} states."
            )
        return np.broadcast_to(shapes, matrix[:1]).astype(int)
    return shapes


@stored("negative-binomial chain")
@pytree
class PhasedChain(Chain):
    """`shapes` holds each state's r, from 1 to `PHASES`."""

    duration: int = static(1)
    shapes: Int[Array, " K"] = None
    n_parameters = 1
    streams = False

    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        return _forward_backward(_prepared(scores), jnp.asarray(self.shapes), self.duration)

    def best_path(self, scores: Scores) -> Int[Array, " T"]:
        """Of the labellings that keep the minimum duration, that with the largest product of marginals.

        The most probable one would need a search over the lengths of the stays. The best path through the
        phases is no stand-in, since the shape acts only through the number of such paths.
        """
        logs = jnp.maximum(jnp.log(jnp.maximum(self.marginals(scores).labels, 0)), NEVER)
        free = jnp.zeros(logs.shape[1:] * 2)
        return durations.best_path(
            _prepared(Scores(free[0], free, logs, scores.first, scores.real)), self.duration
        )

    def filter(self, scores: Scores) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "A K"]]:
        return _forward(
            _prepared(scores), Steps.of(scores.log_transitions, jnp.asarray(self.shapes)), self.duration
        )

    def simulate(
        self,
        key: Array,
        log_start: Float[Array, " K"],
        log_transitions: Float[Array, "K K"],
        first: Bool[Array, " T"],
        after: tuple[Array, Array] | None = None,
    ) -> Int[Array, " T"]:
        """An age is a row of the belief, counted from 1: from D on it is D + the phase."""
        steps, least = Steps.of(log_transitions, jnp.asarray(self.shapes)), self.duration

        def step(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            (state, age), (keys, opens) = carry, row
            drawn = jax.random.categorical(
                keys[0], jnp.where(opens, log_start, jnp.asarray(log_transitions)[state])
            )
            ends = (age >= least) & (drawn != state)
            moves = opens | (ends & (age == least))
            state, grown = jnp.where(moves, drawn, state), jnp.where(moves, 1, age + 1)
            phase = jax.random.categorical(keys[1], steps.entry[state])
            age = jnp.where(moves | (age < least), grown + (grown == least) * phase, age - ends)
            return (state, age), state

        start = jax.tree.map(lambda each: jnp.asarray(each, int), after or (0, 0))
        return jax.lax.scan(step, start, (jax.random.split(key, (len(first), 2)), first))[1]

    def reordered(self, order: Int[Array, " size"]) -> Self:
        return replace(self, shapes=self.shapes[order])

    def summary(self, draws: dict[str, Array]) -> dict[str, Float[Array, "draws K"]]:
        phase = super().summary(draws)["dwell"] - self.duration + 1
        return {
            "dwell": self.duration + self.shapes * (phase - 1),
            "dwell_sd": np.sqrt(self.shapes * phase) * np.sqrt(np.maximum(phase - 1, 0)),
            "dwell_shape": np.broadcast_to(self.shapes, phase.shape).astype(float),
        }
