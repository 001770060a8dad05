"""A chain whose stays are negative binomial, in O(T K (K + R)) however long they are.

After its D forced rows, a stay in state k draws from row k of the transition matrix again and again.
Drawing k adds a row, and the stay ends at the r-th draw of another state, which comes next. Its length
is therefore D + NegativeBinomial(r, a_kk), and r = 1 is the plain chain.

The recursions make the first r − 1 draws at once. If j of them drew k, the stay has j + 1 geometric
*phases* of at least one row each, which count down to phase 0. Where the matrix varies by row, those
first draws follow that of the last forced row.
"""

from dataclasses import dataclass, replace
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
from .durations import _centered, _into, _split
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
    def of(
        cls, log_transitions: Float[Array, "*T K K"], shapes: Int[Array, " K"], phases: int = PHASES
    ) -> Self:
        """Of a stack of matrices, each field has a leading axis over the rows."""
        logs = jnp.asarray(log_transitions, float)
        stay, move = jnp.diagonal(logs, 0, -2, -1)[..., None], _split(logs)[1]
        onward, kept = logsumexp(move, axis=-1, keepdims=True), jnp.arange(phases)
        left = jnp.maximum(shapes[:, None] - 1 - kept, 0)
        ways = gammaln(kept + left + 1.0) - gammaln(kept + 1.0) - gammaln(left + 1.0)
        return cls(
            stay, onward, move, jnp.where(kept < shapes[:, None], ways + kept * stay + left * onward, NEVER)
        )

    def into(self, t: Array) -> "Steps":
        """Those that lead into row t: the matrix of the row before it, and for the entry its own."""
        if self.move.ndim == 2:
            return self
        return Steps(self.stay[t - 1], self.onward[t - 1], self.move[t - 1], self.entry[t])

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
    last, length = chain.last, chain.real.sum()

    def step(count: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (here, free, entering), t = carry, length - 1 - count
        own = steps.into(t)
        entering = entering.at[t].set(logsumexp(own.entry + here, axis=1))
        moved = logsumexp(own.move + window[t] + entering[end[t]], axis=1)
        before = jnp.logaddexp(*own.options(chain.log_density[t][:, None] + here, moved))
        return jnp.where(last[t - 1], 0.0, before), free.at[t].set(here), entering

    free = jnp.zeros((*window.shape, steps.entry.shape[-1]))
    _, free, entering = jax.lax.fori_loop(0, length, step, (free[0], free, jnp.zeros_like(window)))
    return _Backward(window + entering[end], free, end)


def _forward_backward(
    chain: Scores, shapes: Int[Array, " K"], duration: int, phases: int = PHASES
) -> Marginals:
    """Every draw from a matrix is counted. Those that only end a phase are shared among the states."""
    chain, offset = _centered(chain)
    steps = Steps.of(chain.log_transitions, shapes, phases)
    begun, free, end = _backward(chain, steps, duration)
    opens, varies = chain.first & chain.real, steps.move.ndim > 2

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (entered, stayed, held, *counts), own = carry, steps.into(t)
        moving = own.move + begun[t]
        going_on, ending = own.options(chain.log_density[t][:, None] + free[t], logsumexp(moving, axis=1))
        held = held * ~chain.first[t]
        ended = held * jax.nn.sigmoid(ending - going_on)
        flow = ended[:, :1] * jax.nn.softmax(moving, axis=1)
        prolonged = held - ended + jnp.pad(ended[:, 1:], ((0, 0), (0, 1)))
        entered = entered.at[t].set(
            jnp.where(opens[t], jax.nn.softmax(chain.log_start + begun[t]), flow.sum(0))
        )
        origin = jnp.maximum(t - duration + 1, 0)
        released = jnp.where((end[origin] == t) & (t >= duration - 1), entered[origin], 0.0)
        now = prolonged + released[:, None] * jax.nn.softmax(own.entry + free[t], axis=1)
        found = zip(counts, (flow, (held - ended).sum(1), ended[:, 1:].sum(1)), strict=True)
        counts = [total.at[t - 1].add(new) if varies else total + new for total, new in found]
        return entered, stayed.at[t].set(prolonged.sum(1)), now, *counts

    empty, moves = jnp.zeros_like(begun), jnp.zeros_like(steps.move)
    carry = (empty, empty, jnp.zeros_like(free[0]), moves, moves[..., 0], moves[..., 0])
    entered, stayed, _, moves, kept, passed = jax.lax.fori_loop(0, chain.real.sum(), step, carry)
    entries = empty.at[end].add(entered)
    kept_at_entry = entries * (jax.nn.softmax(steps.entry + free, axis=-1) @ jnp.arange(phases))
    if not varies:
        entries, kept_at_entry = entries.sum(0), kept_at_entry.sum(0)
    passed += entries * (shapes - 1) - kept_at_entry
    diagonal = jnp.eye(len(shapes), dtype=bool)
    leaving = moves + jnp.maximum(passed, 0)[..., None] * jax.nn.softmax(steps.move, axis=-1)
    forced = window_sums(entered[::-1], chain.last[::-1], duration)[0][::-1]
    log_normalizer = jnp.where(opens, logsumexp(chain.log_start + begun, axis=1), 0.0).sum()
    transitions = jnp.where(diagonal, (kept + kept_at_entry)[..., None], leaving)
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
        log_density, first, real, t = row
        joint, log_scale = advance(belief, steps.into(t), chain.log_start, log_density, first)
        return jnp.where(real, joint, belief), (jnp.exp(joint).sum(0), log_scale)

    rows = chain.log_density, chain.first, chain.real, jnp.arange(len(chain.first))
    final, (filtered, log_scales) = jax.lax.scan(step, nothing, rows)
    return filtered, log_scales, final


def checked_shapes(shapes: Array, matrix: tuple[int, ...]) -> Int[Array, " K"]:
    """One shape for each state, or one for all, of a transition matrix with these axes."""
    matrix = matrix[-2:]
    if not isinstance(shapes, jax.core.Tracer):
        if np.shape(shapes) not in ((), matrix[:1]) or not np.isin(shapes, np.arange(1, PHASES + 1)).all():
            raise ValueError(
                f"shapes needs a whole number from 1 to {PHASES} for each of the {matrix[0]} states."
            )
        return np.broadcast_to(shapes, matrix[:1]).astype(int)
    return shapes


@stored("constrained chain")
@jax.tree_util.register_static
@dataclass(frozen=True)
class ConstrainedChain(Chain):
    """A chain with forbidden moves. Its stays have one phase, since these recursions work in log space.

    The quicker ones give every move a tiny probability, which enough rows that call for it can outweigh.
    """

    streams = False

    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        return _forward_backward(_prepared(scores), jnp.ones(len(scores.log_start), int), self.duration, 1)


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
        moves = jnp.where(scores.log_transitions > NEVER / 2, 0.0, NEVER)
        free = Scores(jnp.zeros(logs.shape[1]), moves, logs, scores.first, scores.real)
        return durations.best_path(_prepared(free), self.duration)

    def filter(self, scores: Scores) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "A K"]]:
        return _forward(
            _prepared(scores), Steps.of(scores.log_transitions, jnp.asarray(self.shapes)), self.duration
        )

    def simulate(
        self,
        key: Array,
        log_start: Float[Array, "*T K"],
        log_transitions: Float[Array, "*T K K"],
        first: Bool[Array, " T"],
        after: tuple[Array, Array] | None = None,
    ) -> Int[Array, " T"]:
        """An age is a row of the belief, counted from 1: from D on it is D + the phase."""
        steps, least, n = Steps.of(log_transitions, jnp.asarray(self.shapes)), self.duration, len(first)

        def step(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
            (state, age), (keys, opens, t, opening) = carry, row
            onward = _into(jnp.asarray(log_transitions), t)[state]
            drawn = jax.random.categorical(keys[0], jnp.where(opens, opening, onward))
            ends = (age >= least) & (drawn != state)
            moves = opens | (ends & (age == least))
            state, grown = jnp.where(moves, drawn, state), jnp.where(moves, 1, age + 1)
            phase = jax.random.categorical(keys[1], steps.into(t).entry[state])
            age = jnp.where(moves | (age < least), grown + (grown == least) * phase, age - ends)
            return (state, age), state

        start = jax.tree.map(lambda each: jnp.asarray(each, int), after or (0, 0))
        openings = jnp.broadcast_to(log_start, (n, log_start.shape[-1]))
        return jax.lax.scan(step, start, (jax.random.split(key, (n, 2)), first, jnp.arange(n), openings))[1]

    def reordered(self, order: Int[Array, " size"]) -> Self:
        return replace(self, shapes=order.__array_namespace__().asarray(self.shapes)[order])

    def summary(self, draws: dict[str, Array]) -> dict[str, Float[Array, "draws K"]]:
        phase = super().summary(draws)["dwell"] - self.duration + 1
        return {
            "dwell": self.duration + self.shapes * (phase - 1),
            "dwell_sd": np.sqrt(self.shapes * phase) * np.sqrt(np.maximum(phase - 1, 0)),
            "dwell_shape": np.broadcast_to(self.shapes, phase.shape).astype(float),
        }
