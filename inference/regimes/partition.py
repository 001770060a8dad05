"""Starts for the chain: the best partition of the blocks into stays, and those pooled into regimes.

A regime's frequencies are so many that each block clings to the regime which already holds it. VBEM
therefore hardly moves a change point, and must start from the right ones.
"""

from itertools import pairwise

import jax
import numpy as np
from jaxtyping import Float, Int

from ...models.emissions.patterns import Patterns
from ...models.tree import Array
from ..compiled import compiled

BATCH = 16

CANDIDATES = 2**14
"""The most stays that are scored. Where that limits their length, pooling joins the pieces again."""


@compiled(on="rows")
def _evidence(prior: Patterns, counts: Float[Array, "BATCH F"]) -> Float[Array, " BATCH"]:
    return jax.tree.map(lambda leaf: leaf.astype(counts.dtype), prior).log_evidence(counts)


def evidence_of(prior: Patterns, counts: Float[Array, "n F"], dtype: type = np.float32) -> Float[Array, " n"]:
    """The log evidence of each row of counts as a regime of its own. Float32 is enough for a start."""
    padded = np.zeros((-(-len(counts) // BATCH), BATCH, counts.shape[1]), dtype)
    padded.reshape(-1, counts.shape[1])[: len(counts)] = counts
    return np.concatenate([_evidence(prior, batch) for batch in padded])[: len(counts)].astype(float)


class Partitions:
    """Of blocks with these `counts`, in sequences of these `lengths`, into stays of at least `shortest`."""

    def __init__(
        self, prior: Patterns, counts: Float[Array, "B F"], lengths: Int[Array, " S"], shortest: int
    ) -> None:
        self.prior, self.counts, self.shortest = prior, counts, shortest
        self.bounds = np.append(0, np.cumsum(lengths))
        longest = max(CANDIDATES // len(counts), BATCH)
        self.ending: dict[int, Float[Array, " m"]] = {}
        """For each block's end, the evidence of the last one, two, … blocks before it."""
        before = np.zeros((len(counts) + 1, counts.shape[1]))
        np.cumsum(counts, 0, out=before[1:])
        for first, last in pairwise(self.bounds):
            for end in range(first + 1, last + 1):
                recent = before[end] - before[max(first, end - longest) : end][::-1]
                self.ending[end] = evidence_of(prior, recent)

    def best(self, cost: float) -> Int[Array, " stays"]:
        """Where the stays begin, if each costs so many nats."""
        starts = []
        for first, last in pairwise(self.bounds):
            best, length = np.full(last - first + 1, -np.inf), np.zeros(last - first + 1, int)
            best[0], shortest = 0.0, min(self.shortest, last - first)
            for end in range(shortest, last - first + 1):
                own = self.ending[first + end]
                totals = (best[end - len(own) : end][::-1] + own)[shortest - 1 :]
                best[end], length[end] = totals.max() - cost, totals.argmax() + shortest
            end = last - first
            while end:
                end -= length[end]
                starts.append(first + end)
        return np.sort(starts)

    def pooled(self, starts: Int[Array, " stays"], size: int) -> Int[Array, " B"]:
        """Labels for the blocks: stays pool, those that gain most evidence first, until `size` are left."""
        stays, owner = np.add.reduceat(self.counts, starts), np.arange(len(starts))
        alone, live = evidence_of(self.prior, stays), owner[:0]
        gains = np.full((len(starts), len(starts)), -np.inf, np.float32)

        def compare(one: int) -> None:
            if len(others := live[live != one]):
                together = evidence_of(self.prior, stays[others] + stays[one])
                gains[one, others] = gains[others, one] = together - alone[others] - alone[one]

        # Stays join a few at a time, so that the work grows only in proportion to their number.
        for stay in range(len(starts) if len(starts) > size else 0):
            live = np.append(live, stay)
            compare(stay)
            while len(live) > (size if stay == len(starts) - 1 else max(size, 2 * BATCH - 1)):
                keep, drop = live[list(divmod(gains[np.ix_(live, live)].argmax(), len(live)))]
                alone[keep] += alone[drop] + gains[keep, drop]
                stays[keep] += stays[drop]
                owner[owner == drop], live = keep, live[live != drop]
                compare(keep)
        return np.repeat(np.unique(owner, return_inverse=True)[1], np.diff([*starts, len(self.counts)]))
