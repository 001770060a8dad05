"""The blocks in which patterns are counted, and how much the counts vary while nothing changes."""

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from ...models.tree import TINY, Array
from .codebooks import WIDTHS, Codebooks

BLOCKS = 96
"""A series is cut into this many, unless its regimes turn out to be too short for that."""

MOST_BLOCKS = 3072

REACH = 4
"""Dispersion is measured between neighbouring stretches of this many blocks."""

LOCAL = 0.25
"""How far a pattern's variance follows its frequency nearby. With none, a drift looks like regimes."""

LEAST_DISPERSION = 0.25
"""Whole cycles hold the same counts every time, but a block cuts its cycles anywhere."""

MARKED = 1.4
"""The least ratio of two dispersions that counts as a difference."""


def edges_of(lengths: Int[Array, " S"], block: float) -> tuple[Int[Array, " B+1"], Int[Array, " S"]]:
    """Each sequence in equal blocks of about this many rows: their edges, and how many each sequence has."""
    counts = np.clip(np.round(lengths / block).astype(int), 1, lengths)
    ends = [
        start + np.arange(1, count + 1) * length // count
        for start, length, count in zip(np.cumsum(lengths) - lengths, lengths, counts, strict=True)
    ]
    return np.concatenate([[0], *ends]), counts


def block_counts(
    books: Codebooks, codes: UInt8[Array, "V n"], lengths: Int[Array, " S"], block: float
) -> Float[Array, "B V M"]:
    """Each row counts for the two nearest blocks of its sequence, the more for the nearer.

    Hard edges would beat against a cycle about as long as a block, and the beat would pass for regimes.
    """
    edges, n_blocks = edges_of(lengths, block)
    own, ends = np.repeat(np.arange(len(edges) - 1), np.diff(edges)), np.cumsum(n_blocks)
    offset = (np.arange(len(own)) + 0.5 - edges[own]) / np.diff(edges)[own] - 0.5
    other = np.clip(
        own + np.sign(offset).astype(int), np.repeat(ends - n_blocks, lengths), np.repeat(ends - 1, lengths)
    )
    return books.count(codes, [(own, 1 - np.abs(offset)), (other, np.abs(offset))], len(edges) - 1)


def _tapered(values: Float[Array, "B M"], taper: Float[Array, " reach"]) -> Float[Array, "m M"]:
    return sliding_window_view(values, len(taper), axis=0) @ taper


def dispersion_of(
    counts: Float[Array, "B V M"], reach: int = REACH, labels: Int[Array, " B"] | None = None
) -> Float[Array, " V"]:
    """Pearson's χ² between neighbouring stretches, per degree of freedom: 1 for independent windows.

    The median over all places passes over those where the regime changes. With `labels`, only what their
    regimes leave unexplained counts. The stretches are tapered, so that it matters little where they cut
    a cycle.
    """
    reach, found = min(reach, len(counts) // 4), np.ones(counts.shape[1])
    taper = np.sin(np.pi * (np.arange(reach) + 0.5) / max(reach, 1))
    members = None if labels is None else (labels[:, None] == np.unique(labels)).astype(float)
    for v, own in enumerate(counts.swapaxes(0, 1) if reach else ()):
        own, totals = own[:, own.any(0)], own.sum(1, keepdims=True)
        sizes = _tapered(totals, taper)
        early = np.flatnonzero(sizes[:-reach] * sizes[reach:])
        if not len(early) or own.shape[1] < 2:
            continue
        late, sizes = early + reach, np.maximum(sizes, TINY)
        shares = left = _tapered(own, taper) / sizes
        if members is not None:
            explained = totals * (members @ (members.T @ own / np.maximum(members.T @ totals, 1)))
            left = shares - _tapered(explained, taper) / sizes
        expected = LOCAL * (shares[early] + shares[late]) / 2 + (1 - LOCAL) * own.sum(0) / own.sum()
        variance = expected * (1 / sizes[early] + 1 / sizes[late]) * (taper @ taper) / taper.sum()
        found[v] = np.median(((left[early] - left[late]) ** 2 / variance).sum(1)) / (own.shape[1] - 1)
    return np.maximum(found, LEAST_DISPERSION)


def ratio(above: Float[Array, " V"], below: Float[Array, " V"]) -> float:
    """Of two sets of dispersions, as the geometric mean over the codebooks."""
    return float(np.exp(np.log(above / below).mean()))


def finer_block(
    books: Codebooks, codes: UInt8[Array, "V n"], lengths: Int[Array, " S"], block: float
) -> float | None:
    """The shorter block at which the dispersion, having begun to fall, levels off. None if it never falls.

    It falls where changes of regime were within its reach, and need do so in only one column.
    """

    def dispersion(block: float) -> Float[Array, " V"]:
        return dispersion_of(block_counts(books, codes, lengths, block))

    least = max(min(WIDTHS[0], block / 2), books.widths.max() / 8, lengths.sum() / MOST_BLOCKS, 1)
    above, found = dispersion(block), None
    while (block := block / 2) >= least:
        below, fits = dispersion(block), books.fit_in(block)
        sources = [each for each in books.sources & fits if each.any()]
        if max(ratio(above[each], below[each]) for each in sources) >= MARKED:
            found = block
        elif found:
            break
        above = below
    return found
