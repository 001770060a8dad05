"""Short stays, such as faults, that stand out from the regime around them.

The blocks are too long for these, and the prior too strong. So stretches of every shorter length are
scored by the likelihood ratio of their own frequencies against their regime's. That score is high wherever a
cycle outlasts the stretch, so a stretch is judged against the others of its length.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import maximum_filter1d
from scipy.special import xlogy

from ...models.tree import TINY, Array
from .codebooks import SHAPE, SLOPE
from .coded import SHORTEST, Coded
from .scales import MOST_BLOCKS, dispersion_of, edges_of

LONGEST = 2 * SHORTEST
"""Blocks. The chain finds longer stays by itself."""

MOST_EPISODES = 8
"""Of one length. More than these are part of their regime."""

STANDS_OUT = 5.0
"""An episode scores this many times as much as the best of the ordinary stretches."""


class Episode(NamedTuple):
    """The rows `start:stop` differ from their regime in these `books`, by `score` nats."""

    score: float
    start: int
    stop: int
    books: Bool[Array, " V"]


def _outstanding(scores: Float[Array, " m"], length: int, cost: float) -> list[tuple[float, int]]:
    """The peaks that are far above all the rest, each with its lead over those and its place."""
    peaks: list[tuple[float, int]] = []
    while len(peaks) <= MOST_EPISODES and scores.max() > 0:
        place = int(scores.argmax())
        peaks.append((scores[place], place))
        scores[max(place - length, 0) : place + length + 1] = 0
    for count in range(len(peaks) - 1, 0, -1):
        least, rest = peaks[count - 1][0], peaks[count][0]
        # An episode takes two changes.
        if least > STANDS_OUT * rest and least - rest > 2 * cost:
            return [(score - rest, place) for score, place in peaks[:count]]
    return []


def without_short_stays(labels: Int[Array, " n"], block: float) -> Int[Array, " n"]:
    """A regime whose stays are all short goes to the one before it, since it may be an episode, blurred."""
    opens = np.flatnonzero(np.diff(labels, prepend=-1))
    lengths = np.diff(opens, append=len(labels))
    hosts = np.flatnonzero(np.isin(labels[opens], labels[opens][lengths > 2 * LONGEST * block]))
    if not len(hosts):
        return labels
    before = np.maximum(np.searchsorted(hosts, np.arange(len(opens)), "right") - 1, 0)
    return np.repeat(labels[opens[hosts[before]]], lengths)


def episodes_of(
    coded: Coded, sources: Bool[Array, "S V"], labels: Int[Array, " n"], cost: float
) -> list[Episode]:
    """Those that any one source shows, given the regime of each row. None spans a change or two sequences."""
    edges = edges_of(coded.lengths, max(len(labels) / MOST_BLOCKS, 1.0))[0]
    bins, regime = np.repeat(np.arange(len(edges) - 1), np.diff(edges)), labels[edges[:-1]]
    sequence = np.searchsorted(np.cumsum(coded.lengths), edges[:-1], "right")
    # Windows that span a change have patterns of their own, so each bin near one counts as a stay.
    is_mixed = maximum_filter1d(np.diff(labels, prepend=labels[0]) != 0, 2 * coded.books.widths.max())
    stay = np.cumsum(np.logical_or.reduceat(is_mixed, edges[:-1]) | (np.diff(sequence, prepend=0) != 0))
    longest = min(LONGEST * coded.block / len(labels), 1) * len(regime)
    lengths = np.unique((2 ** np.arange(2, np.log2(max(longest, 1)), 0.5)).astype(int))
    members, dispersion = regime == np.arange(labels.max() + 1)[:, None], dispersion_of(coded.table)
    found = []
    # A change of size alone would be lost among the many patterns that are blind to it.
    is_shape = np.isin(coded.books.views, (SHAPE, SLOPE))
    sources = np.vstack([sources & is_shape, sources & ~is_shape])
    for source in (sources := sources[sources.any(1)]):
        scores = {length: np.zeros(len(regime) - length + 1) for length in lengths}
        for v in np.flatnonzero(source):
            counts = coded.books.count(coded.codes[[v]], [(bins, None)], len(regime))[
                :, 0, : coded.books.sizes[v]
            ]
            usual = members @ counts + TINY
            logs = np.log(usual / usual.sum(1, keepdims=True))
            before = np.vstack([0 * counts[:1], counts.cumsum(0)]).astype(int)
            ordinary = np.append(0, np.cumsum((counts * logs[regime]).sum(1)))
            table = xlogy(*[np.arange(int(np.diff(edges).max() * longest) + 1)] * 2)
            for length, score in scores.items():
                own = before[length:] - before[:-length]
                fitted = table[own].sum(1) - table[own.sum(1)]
                score += (fitted - ordinary[length:] + ordinary[:-length]) / dispersion[v] / source.sum()
        for length, score in scores.items():
            score -= np.median(score)
            score[stay[length - 1 :] != stay[: len(score)]] = 0
            found += [
                Episode(lead, edges[place], edges[place + length], source)
                for lead, place in _outstanding(score, length, cost + np.log(len(sources)))
            ]
    kept: list[Episode] = []
    for one in sorted(found, key=lambda each: -each.score):
        if all(one.stop < other.start or other.stop < one.start for other in kept):
            kept.append(one)
    return kept
