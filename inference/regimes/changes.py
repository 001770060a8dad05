"""From the labels of blocks to those of rows: the posterior of each change point, given its two stays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ...models.emissions.patterns import Patterns
from ...models.tree import Array
from .coded import Coded
from .partition import evidence_of
from .scales import REACH

PLACES = 32
"""Candidates in one round. The next round looks more closely at those that are plausible."""

PLAUSIBLE = 8.0
"""Nats below the best."""


class Change(NamedTuple):
    """The regime `after` begins at one of the `rows`, by these chances. Its block began at `edge`."""

    before: int
    after: int
    edge: int
    rows: Int[Array, " m"]
    chances: Float[Array, " m"]

    def quantile(self, share: float) -> int:
        return int(self.rows[min(np.searchsorted(np.cumsum(self.chances), share), len(self.rows) - 1)])


def _posterior(
    coded: Coded, prior: Patterns, start: int, stop: int, low: int, high: int
) -> tuple[Int[Array, " m"], Float[Array, " m"]]:
    """Of a change from `low` to `high` within the rows `start:stop`, with the frequencies integrated out."""
    whole, before = coded.count(np.array([start, stop])), 0.0
    while True:
        places = np.unique(np.linspace(low, high, PLACES).round().astype(int))
        early = before + np.cumsum(coded.count(np.append(start, places)), 0)
        logs = evidence_of(prior, early, float) + evidence_of(prior, whole - early, float)
        first, last = np.flatnonzero(logs > logs.max() - PLAUSIBLE)[[0, -1]]
        first, last = max(first - 1, 0), min(last + 1, len(places) - 1)
        if len(places) > high - low or 4 * (last - first) > len(places):
            rows = np.arange(low, high + 1)
            return rows, softmax(np.interp(rows, places, logs))
        start, low, high, before = places[first], places[first], places[last], early[first]


def changes_of(coded: Coded, prior: Patterns, labels: Int[Array, " B"]) -> list[Change]:
    """Each change may move as far as the middle of either stay, so that they keep their order."""
    opens = np.flatnonzero((coded.blocks.steps == 0) | (labels != np.roll(labels, 1)))
    bounds, reach, found = np.append(coded.edges[opens], coded.edges[-1]), round(REACH * coded.block), []
    for stay in np.flatnonzero(coded.blocks.steps[opens] > 0):
        start, edge, stop = bounds[stay - 1 : stay + 2]
        low, high = max((start + edge) // 2 + 1, edge - reach), min((edge + stop) // 2, edge + reach)
        sides = labels[opens[stay - 1]], labels[opens[stay]]
        found.append(Change(*sides, edge, *_posterior(coded, prior, start, stop, low, high)))
    return found


def row_labels(coded: Coded, labels: Int[Array, " B"], changes: list[Change]) -> Int[Array, " n"]:
    """With each change at its posterior median."""
    by_row = np.repeat(labels, np.diff(coded.edges))
    for change in changes:
        row = change.quantile(0.5)
        by_row[change.edge : row], by_row[row : change.edge] = change.before, change.after
    return by_row


def row_memberships(coded: Coded, shares: Float[Array, "B K"], changes: list[Change]) -> Float[Array, "n K"]:
    """Those of the blocks, except that around a change its two regimes divide theirs by its posterior."""
    by_row = np.repeat(shares, np.diff(coded.edges), axis=0)
    for before, after, edge, rows, chances in changes:
        around = np.arange(min(rows[0], edge), max(rows[-1], edge))
        has_come = np.interp(around, rows, np.minimum(np.cumsum(chances), 1), 0, 1)
        both = by_row[around, before] + by_row[around, after]
        by_row[around, before], by_row[around, after] = both * (1 - has_come), both * has_come
    return by_row
