"""The choice of an autoregressive order, by bounds that cover the same rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from ...models.tree import Array
from ..data.rows import Rows
from ..posterior.decode import best_path
from ..vbem.loop import Fit
from ..vbem.starts import first_labels
from .search import Search

MAX_ORDER = 4

MAX_TERMS = 100
"""The most regressors and columns together. Beyond it a state has over 5,000 statistics."""


def highest_order(rows: Rows) -> int:
    """The highest order worth a try. Missing lags would break conjugacy, so gaps allow none."""
    d = rows.values.shape[1]
    fits = [
        order
        for order in range(1, MAX_ORDER + 1)
        if d * (order + 1) < MAX_TERMS and np.maximum(rows.lengths - order, 0).sum() > 10 * d * order
    ]
    return 0 if rows.has_gaps else max(fits, default=0)


def _labels(search: Search, fit: Fit) -> Int[Array, " n"]:
    """The best path through the sample, with the states in use numbered from zero."""
    labels = search.data.sample_of(best_path(search.data, fit.model, fit.potentials))
    return labels if search.pinned else np.unique(labels, return_inverse=True)[1]


def _peak(search: Search) -> tuple[float, Fit]:
    """Fits with twins count, or lags would win by standing in for the twins that are passed over."""
    best, twinned = search.evidence(search.best_size), search.twinned
    if twinned and not search.plan.settings.point and twinned.bound > best:
        return twinned.bound, twinned
    return best, search.best


def best_order(search_for: Callable[[int], Search], highest: int) -> Search:
    """Raise the order while the bound rises. Only the winner is searched with moves.

    A new order starts from the labels of the one before, and from stretches of time. If it needs the
    second start to win, that may be luck, so the one before gets to start from its labels in turn.
    """
    best = search_for(0)
    plan = best.plan
    if highest == 0:
        return best.run()
    best.plan = replace(plan, moves=False)
    best.run()
    for order in range(1, highest + 1):
        trial = search_for(order)
        trial.plan = best.plan
        wins_at_once = _peak(trial.run(_labels(best, _peak(best)[1])))[0] > _peak(best)[0]
        trial.run(first_labels(trial.data, trial.first_size, 1, trial.rng))
        if not wins_at_once and _peak(trial)[0] > _peak(best)[0]:
            best.run(_labels(trial, _peak(trial)[1]))
        if _peak(trial)[0] <= _peak(best)[0]:
            break
        best = trial
    best.plan = plan
    return best.run(_labels(best, best.best)) if plan.moves else best
