"""Stochastic variational inference for streams: natural-gradient steps, one batch at a time."""

from ..data.shards import Data
from ..posterior.fit import Fit
from .loop import Settings, iterate
from .step import maximize

FORGETTING = 0.7
"""Steps shrink as t^−0.7. Any exponent in (0.5, 1] converges; a lower one forgets a poor start sooner."""


def natural_step(fit: Fit, batch: Data, total_rows: float, batches_seen: float) -> Fit:
    """Move the statistics towards those of `total_rows` rows like this batch.

    In a conjugate model that is a step along the natural gradient. `batches_seen` counts all rows so far
    in units of this batch. The trace gains the batch's estimate of the bound before the step.
    """
    model, held = fit.model, fit.statistics
    step = iterate(batch, model, held, Settings(max_iter=1, point=fit.point))
    growth, rate = total_rows / batch.n_rows, batches_seen**-FORGETTING
    statistics = held * ((1 - rate) * total_rows / held.rows.sum()) + step.statistics * (rate * growth)
    posterior = maximize(model, statistics, point=fit.point).posterior
    trace = (*fit.trace, (step.bound + step.kl_divergence) * growth - step.kl_divergence - fit.prior_cost)
    return Fit.of(
        model,
        posterior,
        fit.scaling,
        fit.point,
        statistics,
        trace=trace,
        outcome=fit.outcome,
        prior_cost=fit.prior_cost,
    )
