"""Labels that follow a Markov chain, and the choice among its recursions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..tree import Array, stored
from . import durations, plain, varying
from .base import Marginals, Scores, Stream, Structure


def _prepared(scores: Scores) -> Scores:
    """In JAX's widest type, with nothing in the rows of padding that could overflow."""
    scores = jax.tree.map(jnp.asarray, scores)
    return replace(scores, log_density=jnp.where(scores.real, scores.log_density.T, 0).T.astype(float))


@stored("chain")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Chain(Structure):
    """A state, once entered, lasts at least `duration` rows. Only the end of a sequence cuts a stay short."""

    duration: int = 1
    is_local = False
    streams = True
    site = "startprob"
    cost = 128

    def _is_plain(self, scores: Scores | Stream) -> bool:
        return self.duration == 1 and scores.log_transitions.ndim == 2

    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        return self.streamed(Stream.of(scores))

    def streamed(self, stream: Stream) -> Marginals:
        if self._is_plain(stream):
            return plain.forward_backward(stream)
        if self.duration == 1:
            return varying.forward_backward(stream)
        return durations.forward_backward(stream, self.duration)

    def best_path(self, scores: Scores) -> Int[Array, " T"]:
        if self._is_plain(scores):
            return plain.best_path(_prepared(scores))
        return durations.best_path(_prepared(scores), self.duration)

    def filter(self, scores: Scores) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "D K"]]:
        return durations.forward(_prepared(scores), self.duration)

    def simulate(
        self,
        key: Array,
        log_start: Float[Array, " K"],
        log_transitions: Float[Array, "*T K K"],
        first: Bool[Array, " T"],
        after: tuple[Array, Array] | None = None,
    ) -> Int[Array, " T"]:
        return durations.simulate(key, log_start, log_transitions, first, self.duration, after)

    def no_transitions(self, size: int) -> Float[Array, "K K"]:
        return np.zeros((size, size))

    def count(
        self, labels: Int[Array, " n"], steps: Int[Array, " n"], weight: Float[Array, " n"], size: int
    ) -> tuple[Float[Array, " K"], Float[Array, "K K"]]:
        pairs = (labels[:-1] * size + labels[1:])[steps[1:] > 0]
        transitions = np.bincount(pairs, minlength=size**2).reshape(size, size).astype(float)
        return np.bincount(labels[steps == 0], weight[steps == 0], size), transitions

    def first_clash(self, known: Int[Array, " n"], steps: Int[Array, " n"]) -> int | None:
        given = np.flatnonzero(known >= 0)
        sequence = np.cumsum(steps == 0)[given]
        earliest_end, previous = 0, -1
        for i in np.flatnonzero((np.diff(known[given]) != 0) & (np.diff(sequence) == 0)):
            begun = earliest_end if sequence[i] == previous else 0
            earliest_end, previous = max(begun + self.duration, steps[given[i]] + 1), sequence[i]
            if earliest_end > steps[given[i + 1]]:
                return given[i + 1]
        return None

    def divisions(self, index: Int[Array, " m"], rng: np.random.Generator) -> Iterator[Bool[Array, " m"]]:
        """One stay from the others, and the early rows from the late."""
        stay = np.cumsum(np.append(0, np.diff(index) > 1))
        yield stay == stay[rng.integers(len(index))]
        yield np.arange(len(index)) > rng.uniform(0.3, 0.7) * len(index)

    def summary(self, draws: dict[str, Array]) -> dict[str, Float[Array, "draws K"]]:
        size = draws["transmat"].shape[-1]
        leaving = (draws["transmat"] * (1 - np.eye(size))).sum(-1)
        return {
            "dwell": self.duration - 1 + 1 / np.maximum(leaving, 1e-300) if size > 1 else leaving + np.inf
        }


@stored("factorized chain")
@jax.tree_util.register_static
@dataclass(frozen=True)
class FactorizedChain(Chain):
    """The plain chain, fitted under a q(labels) that factorises over time. Rows are labelled exactly."""

    keeps_labels = True
    streams = False

    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        return (
            super().marginals(scores) if previous is None else plain.mean_field(_prepared(scores), previous)
        )
