"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari, 2020).

Each of the last rows is scored under the posterior of the rows before it alone. Importance weights carry a
posterior forward, and where they grow uneven the model is fitted again.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax

from ...models.tree import Array
from ..data.rows import Rows
from ..posterior import intervals
from ..posterior.fit import Fit
from ..posterior.weighting import effective_share
from ..vbem.loop import Settings
from . import observed

UNEVEN = 0.25
"""The effective share of the draws below which the model is fitted again."""


class Future(NamedTuple):
    """For these `rows`: log p(row | rows before, θ), θ's normalised log weights, and where it is new."""

    rows: Int[Array, " m"]
    log_likelihood: Float[Array, "S m"]
    log_weights: Float[Array, "S m"]
    refitted: Bool[Array, " m"]


def leave_future_out(fit: Fit, rows: Rows, n_future: int, n_draws: int, seed: int) -> Future:
    """For the last `n_future` rows of each sequence. The sequences move forward together."""
    if fit.model.structure.block > 1:
        raise ValueError("n_future needs a label for each row, which blocks do not have.")
    if not 0 < n_future < rows.lengths.max():
        raise ValueError(
            f"n_future must lie between 1 and {rows.lengths.max() - 1}, so that some rows are left to fit."
        )
    rows = fit.residuals(rows, causal=True)
    left, data = np.repeat(rows.lengths, rows.lengths) - rows.steps, fit.data(rows)
    chosen = np.flatnonzero(left <= n_future)
    shape = n_draws, len(chosen)
    found = Future(chosen, np.zeros(shape), np.zeros(shape), np.zeros(len(chosen), bool))
    log_weights = np.full(n_draws, -np.inf)
    for distance in range(n_future, 0, -1):
        now = left[chosen] == distance
        if effective_share(log_weights) < UNEVEN:
            past = fit.data(rows.take(np.flatnonzero(left > distance)))
            earlier = intervals.refitted(fit, past, Settings(point=fit.point))
            draws = (
                earlier.parameter_draws
                if fit.point
                else partial(intervals.corrected(earlier, past).draws, earlier)
            )
            sites = draws(n_draws, seed)
            terms = observed.log_likelihoods(data, fit.model, sites, pointwise=True)[:, chosen]
            log_weights, found.refitted[now] = np.zeros(n_draws), True
        found.log_likelihood[:, now], found.log_weights[:, now] = (
            terms[:, now],
            log_softmax(log_weights)[:, None],
        )
        log_weights = log_weights + terms[:, now].sum(1)
    return found
