"""Labels that are drawn independently, each for a block of rows. With blocks of one row, a mixture."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ..distributions.special import negative_exp
from ..tree import NEVER, Array, stored
from .base import Marginals, Scores, Structure


def softmax(logits: Float[Array, "..."], axis: int) -> tuple[Array, Array]:
    """Probabilities along an axis, and their log normaliser."""
    peak = logits.max(axis, keepdims=True)
    odds = negative_exp(logits - peak)
    total = odds.sum(axis, keepdims=True)
    return odds * (1 / total), (jnp.log(total) + peak).squeeze(axis)


@stored("blocks")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Blocks(Structure):
    """In its `Scores`, each sequence is padded to a whole number of blocks."""

    duration: int = 1
    is_local = True
    site = "weights"
    cost = 32

    @property
    def block(self) -> int:
        return self.duration

    def _joint(self, scores: Scores) -> Float[Array, "K B"]:
        """States run along the first axis, so that sums over them vectorise."""
        log_density = scores.log_density.T
        if self.duration > 1:
            by_block = jnp.where(scores.real, log_density, 0).reshape(len(log_density), -1, self.duration)
            log_density = by_block.sum(2, dtype=float)
        return log_density + scores.log_start[:, None].astype(log_density.dtype)

    def shares(self, scores: Scores) -> tuple[Float[Array, "K B"], Float[Array, " B"]]:
        """q(label) of each block, and its log normaliser."""
        return softmax(self._joint(scores), axis=0)

    def marginals(self, scores: Scores, previous: Float[Array, "T K"] | None = None) -> Marginals:
        labels, log_totals = self.shares(scores)
        real = scores.real[:: self.duration]
        by_row = jnp.repeat(labels.T, self.duration, axis=0)
        return Marginals((log_totals * real).sum(), (labels * real).sum(1), None, by_row)

    def best_path(self, scores: Scores) -> Int[Array, " T"]:
        return jnp.repeat(self._joint(scores).argmax(0), self.duration)

    def filter(self, scores: Scores) -> tuple[Float[Array, "T K"], Float[Array, " T"], Float[Array, "D K"]]:
        size = len(scores.log_start)
        so_far = jnp.cumsum(scores.log_density.T.reshape(size, -1, self.duration), axis=2).reshape(size, -1)
        labels, log_totals = softmax(so_far + scores.log_start[:, None], axis=0)
        end = jnp.where(scores.real, jnp.arange(len(log_totals)), 0).max()
        belief = jnp.full((self.duration, size), NEVER).at[end % self.duration].set(jnp.log(labels[:, end]))
        return labels.T, jnp.diff(log_totals.reshape(-1, self.duration), prepend=0.0).ravel(), belief

    def simulate(
        self,
        key: Array,
        log_start: Float[Array, " K"],
        log_transitions: None,
        first: Bool[Array, " T"],
        after: tuple[Array, Array] | None = None,
    ) -> Int[Array, " T"]:
        state, age = after or (0, 0)
        time = np.arange(len(first))
        steps = time - np.maximum.accumulate(np.where(first, time, 0))
        count = int((steps % self.duration == 0).sum())
        drawn = jax.random.categorical(key, log_start, shape=(count,))
        return jnp.append(state, drawn)[jnp.cumsum((steps + age) % self.duration == 0)]

    def no_transitions(self, size: int) -> None:
        return None

    def count(
        self, labels: Int[Array, " n"], steps: Int[Array, " n"], weight: Float[Array, " n"], size: int
    ) -> tuple[Float[Array, " K"], None]:
        opens = steps % self.duration == 0
        return np.bincount(labels[opens], weight[opens], size), None

    def first_clash(self, known: Int[Array, " n"], steps: Int[Array, " n"]) -> int | None:
        given = np.flatnonzero(known >= 0)
        block = np.cumsum(steps % self.duration == 0)[given]
        return next(iter(given[1:][(np.diff(known[given]) != 0) & (np.diff(block) == 0)]), None)

    def summary(self, draws: dict[str, Array]) -> dict[str, Float[Array, "draws K"]]:
        return {"weight": draws["weights"]}
