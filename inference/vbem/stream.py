"""Stochastic variational inference for streams: natural-gradient steps, one batch at a time."""

from dataclasses import replace

from ..data.shards import Data
from ..posterior.fitted import Fitted
from .loop import Settings, iterate, maximize

FORGETTING = 0.7
"""Steps shrink as t^−0.7. Any exponent in (0.5, 1] converges; a lower one forgets a poor start sooner."""


def natural_step(fitted: Fitted, batch: Data, total_rows: float, batches_seen: float) -> tuple[Fitted, float]:
    """Move the statistics towards those of `total_rows` rows like this batch.

    In a conjugate model that is a step along the natural gradient. `batches_seen` counts all rows so far
    in units of this batch. Also returns the batch's estimate of the bound before the step.
    """
    model, held = fitted.model, fitted.statistics
    assert held is not None
    fit = iterate(batch, model, held, Settings(max_iter=1, point=fitted.point))
    growth, rate = total_rows / batch.n_rows, batches_seen**-FORGETTING
    statistics = held * ((1 - rate) * total_rows / held.rows.sum()) + fit.statistics * (rate * growth)
    posterior = maximize(model, statistics, point=fitted.point).posterior
    return replace(fitted, posterior=posterior, statistics=statistics), (
        fit.bound + fit.penalty
    ) * growth - fit.penalty
