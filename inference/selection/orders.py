"""Choices among models of the same rows, by their evidence: the order of the lags, and the family."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import numpy as np
from jaxtyping import Int

from ...models.tree import Array
from ..compiled import is_cold
from ..data.rows import PROFILE_ROWS, Rows
from ..machine import cores
from ..posterior.decode import best_path
from ..posterior.fit import Fit
from ..vbem.starts import first_labels
from .search import Search

MAX_ORDER = 4

MAX_TERMS = 100
"""The most regressors and columns together. Beyond it a state has over 5,000 statistics."""

ROWS_PER_LAG = 10
"""An order is tried only if the data hold this many rows for each of its regressors."""

GAP_CELLS = 2**20
"""Each pattern of missing cells and lags costs a state a matrix, and lags are tried up to so many cells."""

FRESH_TERMS = 600
"""A family with more statistics than this a state starts only from the labels of a cheaper one."""


def highest_order(rows: Rows) -> int:
    """The most lags worth a try."""
    d, gaps = rows.values.shape[1], np.isnan(rows.thinned(PROFILE_ROWS, run=200).values)

    def n_patterns(order: int) -> int:
        lagged = np.hstack([np.roll(gaps, lag, axis=0) for lag in range(order + 1)])
        return len(np.unique(lagged[lagged.any(1)], axis=0))

    orders = [
        order
        for order in range(1, MAX_ORDER + 1)
        if d * (order + 1) < MAX_TERMS
        and n_patterns(order) * (d * (order + 1)) ** 2 < GAP_CELLS
        and np.maximum(rows.lengths - order, 0).sum() > ROWS_PER_LAG * d * order
    ]
    return max(orders, default=0)


def labels_of(search: Search, fit: Fit) -> Int[Array, " n"]:
    """The best path through the sample, with the states in use numbered from zero."""
    labels = search.data.sample_of(best_path(search.data, fit.model, fit.potentials))
    return labels if search.pinned else np.unique(labels, return_inverse=True)[1]


def best_order(searches: Iterator[Search], highest: int) -> Search:
    """From the search at order 0, raise the order while the bound rises. Only the winner gets moves.

    A new order starts from the labels of the one before, and from stretches of time. If it needs the
    second start to win, that may be luck, so the one before gets to start from its labels in turn.
    """
    best = next(searches)
    plan, lead = best.plan, np.inf
    if highest == 0:
        return best.run()
    best.plan = replace(plan, moves=False)
    first = next(searches)
    with ThreadPoolExecutor(1) as spare_core:
        if is_cold() and cores() > 1 and not first.is_heavy and first.data.model.emission.n_components == 1:
            spare_core.submit(first.rehearse)
        best.run()
    for trial in chain([first], searches):
        trial.plan = best.plan
        wins_at_once = trial.run(labels_of(best, best.peak[1])).peak[0] > best.peak[0]
        trial.run(first_labels(trial.data, trial.first_size, 1, trial.rng))
        if not wins_at_once and trial.peak[0] > best.peak[0]:
            best.run(labels_of(trial, trial.peak[1]))
        if (gain := trial.peak[0] - best.peak[0]) <= 0:
            lead = min(lead, -gain)
            break
        best, lead = trial, gain
    best.plan = plan
    best.choices |= {"ar_order": best.data.model.emission.order, "order_lead": lead}
    return best.run(labels_of(best, best.best)) if plan.moves else best


def challenge(leader: Search, search: Search, afresh: bool) -> Search:
    """Survey another model: from the leader's labels and, if asked and cheap, afresh."""
    search.survey(labels_of(leader, leader.best))
    is_cheap = search.data.model.emission.n_statistics <= FRESH_TERMS and not search.is_heavy
    return search.survey() if afresh and is_cheap else search
