"""Starts for the chain: the best partition of the blocks into stays, and those pooled into regimes.

A regime's frequencies are so many that each block clings to the regime which already holds it. VBEM
therefore hardly moves a change point, and must start from the right ones.
"""

import copy
from dataclasses import replace
from itertools import pairwise
from typing import Self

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
def _evidence(prior: Patterns, counts: Float[Array, "BATCH F"]) -> Float[Array, "BATCH V"]:
    return jax.tree.map(lambda leaf: leaf.astype(counts.dtype), prior).log_evidence(counts)


def _by_codebook(
    prior: Patterns, counts: Float[Array, "n F"], dtype: type = np.float32
) -> Float[Array, "n V"]:
    padded = np.zeros((-(-len(counts) // BATCH), BATCH, counts.shape[1]), dtype)
    padded.reshape(-1, counts.shape[1])[: len(counts)] = counts
    return np.concatenate([_evidence(prior, batch) for batch in padded])[: len(counts)].astype(float)


def evidence_of(prior: Patterns, counts: Float[Array, "n F"], dtype: type = np.float32) -> Float[Array, " n"]:
    """The log evidence of each row of counts as a regime of its own. Float32 is enough for a start."""
    return _by_codebook(prior, counts, dtype) @ prior.share


def pooled(prior: Patterns, stays: Float[Array, "stays F"], size: int | None) -> Int[Array, " stays"]:
    """Labels for stays with these counts. Those that gain most evidence by it pool first.

    That goes on until `size` are left or, with None, until no two would gain.
    """
    stays, owner = stays.copy(), np.arange(len(stays))
    alone, live = evidence_of(prior, stays), owner[:0]
    gains = np.full((len(stays), len(stays)), -np.inf, np.float32)

    def compare(one: int) -> None:
        if len(others := live[live != one]):
            together = evidence_of(prior, stays[others] + stays[one])
            gains[one, others] = gains[others, one] = together - alone[others] - alone[one]

    def is_too_many(is_last: bool) -> bool:
        if size is None:
            return is_last and gains[np.ix_(live, live)].max() > 0
        return len(live) > (size if is_last else max(size, 2 * BATCH - 1))

    # Stays join a few at a time, so that the work grows only in proportion to their number.
    for stay in range(len(stays) if len(stays) > (size or 1) else 0):
        live = np.append(live, stay)
        compare(stay)
        while is_too_many(stay == len(stays) - 1):
            keep, drop = live[list(divmod(gains[np.ix_(live, live)].argmax(), len(live)))]
            alone[keep] += alone[drop] + gains[keep, drop]
            stays[keep] += stays[drop]
            owner[owner == drop], live = keep, live[live != drop]
            compare(keep)
    return np.unique(owner, return_inverse=True)[1]


class Partitions:
    """Of blocks with these `counts`, in sequences of these `lengths`, into stays of at least `shortest`."""

    def __init__(
        self, prior: Patterns, counts: Float[Array, "B F"], lengths: Int[Array, " S"], shortest: int
    ) -> None:
        self.prior, self.counts, self.shortest = prior, counts, shortest
        self.bounds = np.append(0, np.cumsum(lengths))
        longest = max(CANDIDATES // len(counts), BATCH)
        self.ending: dict[int, Float[Array, "m V"]] = {}
        """For each block's end, the evidence of the last one, two, … blocks before it."""
        before = np.zeros((len(counts) + 1, counts.shape[1]))
        np.cumsum(counts, 0, out=before[1:])
        for first, last in pairwise(self.bounds):
            for end in range(first + 1, last + 1):
                recent = before[end] - before[max(first, end - longest) : end][::-1]
                self.ending[end] = _by_codebook(prior, recent)

    def sharing(self, share: Float[Array, " V"]) -> Self:
        """The same, with these weights on the codebooks."""
        other = copy.copy(self)
        other.prior = replace(self.prior, share=share)
        return other

    def best(self, cost: float) -> Int[Array, " stays"]:
        """Where the stays begin, if each costs so many nats."""
        starts = []
        for first, last in pairwise(self.bounds):
            best, length = np.full(last - first + 1, -np.inf), np.zeros(last - first + 1, int)
            best[0], shortest = 0.0, min(self.shortest, last - first)
            for end in range(shortest, last - first + 1):
                own = self.ending[first + end] @ self.prior.share
                totals = (best[end - len(own) : end][::-1] + own)[shortest - 1 :]
                best[end], length[end] = totals.max() - cost, totals.argmax() + shortest
            end = last - first
            while end:
                end -= length[end]
                starts.append(first + end)
        return np.sort(starts)

    def has_change(self, cost: float) -> bool:
        """Whether the best partition cuts a sequence, or two sequences differ by more than the cost."""
        starts = self.best(cost)
        if len(starts) > len(self.bounds) - 1:
            return True
        stays = np.add.reduceat(self.counts, starts)
        apart = evidence_of(self.prior, stays) + evidence_of(self.prior, stays.sum(0) - stays)
        return bool(apart.max() - evidence_of(self.prior, stays.sum(0, keepdims=True))[0] > cost)

    def pooled(self, starts: Int[Array, " stays"], size: int) -> Int[Array, " B"]:
        """Labels for the blocks, with the stays pooled into at most `size` regimes."""
        labels = pooled(self.prior, np.add.reduceat(self.counts, starts), size)
        return np.repeat(labels, np.diff([*starts, len(self.counts)]))
