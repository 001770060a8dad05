"""The choice of an autoregressive order, by bounds that cover the same rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from ...models.tree import Array
from ..posterior.decode import best_path
from ..posterior.fit import Fit
from ..vbem.starts import first_labels
from .search import Search


def _labels(search: Search, fit: Fit) -> Int[Array, " n"]:
    """The best path through the sample, with the states in use numbered from zero."""
    labels = search.data.sample_of(best_path(search.data, fit.model, fit.potentials))
    return labels if search.pinned else np.unique(labels, return_inverse=True)[1]


def best_order(best: Search, search_for: Callable[[int], Search], highest: int) -> Search:
    """From the search at order 0, raise the order while the bound rises. Only the winner gets moves.

    A new order starts from the labels of the one before, and from stretches of time. If it needs the
    second start to win, that may be luck, so the one before gets to start from its labels in turn.
    """
    plan = best.plan
    if highest == 0:
        return best.run()
    best.plan = replace(plan, moves=False)
    best.run()
    for order in range(1, highest + 1):
        trial = search_for(order)
        trial.plan = best.plan
        wins_at_once = trial.run(_labels(best, best.peak[1])).peak[0] > best.peak[0]
        trial.run(first_labels(trial.data, trial.first_size, 1, trial.rng))
        if not wins_at_once and trial.peak[0] > best.peak[0]:
            best.run(_labels(trial, trial.peak[1]))
        trial.order_lead = trial.peak[0] - best.peak[0]
        if trial.order_lead <= 0:
            best.order_lead = min(-trial.order_lead, best.order_lead or np.inf)
            break
        best = trial
    best.plan = plan
    return best.run(_labels(best, best.best)) if plan.moves else best
