"""Embeddings as measurements, in the space of a PLDA that is given, or else scaled by the recording."""

from functools import partial

import numpy as np
from jaxtyping import Bool, Float

from ..timeline import Spans, own_seconds
from .model import Heard
from .prints import Print
from .space import Space, Vectors

REFERENCE = 1.5
"""Seconds. An estimated within-speaker variance is that of so long a window, the usual one."""

FOLLOWERS = 8
"""Of this many windows after one, some is likely to be the same speaker's, even in a lively debate."""

MANY_DIMENSIONS = 16
"""From here on a vector's length is all but constant unless the signal's quality changes, and is removed."""


def measure(embeddings: Vectors, times: Spans, between: Float[np.ndarray, " d"] | None) -> Heard:
    """A row for each window. They come in the order of their middles."""
    lengths, seconds, (n, d) = np.diff(times).ravel(), own_seconds(times), embeddings.shape
    # A third of the length raises the variance by about half, not threefold: some never averages out.
    precision = np.sqrt(lengths / (REFERENCE if between is None else np.median(lengths)))
    share, vectors = seconds / lengths, embeddings
    if between is None:
        vectors = embeddings / (np.abs(embeddings).max() or 1.0)
        if d >= MANY_DIMENSIONS:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-100)
        vectors -= np.average(vectors, 0, precision * share)
        total = np.average(vectors**2, 0, precision * share).mean()
        within = max(_within_variance(vectors, times, precision), 1e-6 * total, 1e-20)
        # One speaker shows no variance between speakers, and another would still lie about a unit away.
        vectors, between = vectors / np.sqrt(within), np.full(d, max(total / within - 1, 1.0))
    space = Space(vectors, precision, share, seconds, np.maximum(between, 1e-6), np.eye(d))
    return Heard("embeddings", space, times, np.arange(n), partial(_print_of, embeddings, seconds))


def _print_of(
    embeddings: Vectors, seconds: Float[np.ndarray, " n"], is_kept: Bool[np.ndarray, " n"]
) -> Print:
    """The mean direction, as the extractor gave it, since no other recording shares this one's space."""
    vectors = embeddings[is_kept] / (np.abs(embeddings).max() or 1.0)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-100)
    total = float(seconds[is_kept].sum()) + 1e-3
    return Print(seconds[is_kept] @ vectors / total, total)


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
