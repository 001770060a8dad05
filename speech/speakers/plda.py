"""Embeddings in the space of a two-covariance PLDA, which is given or else estimated from the recording."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from ..timeline import Spans, own_seconds

Vectors = Float[np.ndarray, "n d"]

REFERENCE = 1.5
"""Seconds. An estimated within-speaker variance is that of so long a window, the usual one."""

FOLLOWERS = 8
"""Of this many windows after one, some is likely to be the same speaker's, even in a lively debate."""

MANY_DIMENSIONS = 16
"""From here on a vector's length is all but constant unless the signal's quality changes, and is removed."""


@dataclass(frozen=True, eq=False)
class Space:
    """Speakers scatter around zero with variances `between`, and windows around them with 1 / `precision`.

    Windows that overlap repeat each other, so they share the precision that one of them would have.
    """

    vectors: Vectors
    precision: Float[np.ndarray, " n"]
    between: Float[np.ndarray, " d"]
    is_given: bool

    @classmethod
    def of(cls, embeddings: Vectors, times: Spans, between: Float[np.ndarray, " d"] | None) -> Self:
        lengths = np.diff(times).ravel()
        # A third of the length raises the variance by about half, not threefold: some never averages out.
        alone = np.sqrt(lengths / (REFERENCE if between is None else np.median(lengths)))
        precision = alone * own_seconds(times) / lengths
        if between is not None:
            return cls(embeddings, precision, np.maximum(between, 1e-6), True)
        vectors = embeddings / (np.abs(embeddings).max() or 1.0)
        if vectors.shape[1] >= MANY_DIMENSIONS:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-100)
        vectors -= np.average(vectors, 0, precision)
        total = np.average(vectors**2, 0, precision).mean()
        within = max(_within_variance(vectors, times, alone), 1e-6 * total, 1e-20)
        # One speaker shows no variance between speakers, and another would still lie about a unit away.
        between = np.full(vectors.shape[1], max(total / within - 1, 1.0))
        return cls(vectors / np.sqrt(within), precision, between, False)


def _within_variance(vectors: Vectors, times: Spans, precision: Float[np.ndarray, " n"]) -> float:
    """The median over the windows, each paired with the likeliest of the next few that it does not overlap.

    The even dimensions choose the partner for the odd ones and the reverse, since the least of
    several distances would be too small.
    """
    order = np.argsort(times[:, 0], kind="stable")
    vectors, times, variance, n = vectors[order], times[order], 1 / precision[order], len(order)
    following = np.r_[np.maximum(np.searchsorted(times[:, 0], times[:, 1] - 1e-4), np.arange(n) + 1), n]
    partner, halves = np.arange(n), np.full((FOLLOWERS, 2, n), np.inf)
    for half in halves:
        partner = following[partner]
        own, other = np.flatnonzero(partner < n), partner[partner < n]
        squares = (vectors[own] - vectors[other]) ** 2 / (variance[own] + variance[other])[:, None]
        half[:, own] = squares[:, ::2].sum(1), squares[:, 1::2].sum(1)
    estimates = np.take_along_axis(halves, halves.argmin(0)[None, ::-1], 0).sum((0, 1)) / vectors.shape[1]
    # Where every window overlaps every other, nothing tells the speakers from the noise.
    return float(np.median(estimates[following[:-1] < n])) if following.min() < n else 1.0
