"""What the log weights log p(x, θ) − log q(θ) of draws from q say about it and about the evidence."""

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from ...models.tree import Array
from ..data.shards import Data
from ..posterior.fit import Fit
from ..posterior.predictive import draw_sites
from ..posterior.weighting import Estimate
from . import observed

DRAWS = 1000
"""Draws that are made and scored at once, in one compiled shape."""


def mean_of(values: Float[Array, " S"]) -> Estimate:
    return Estimate(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))


def bound_of(log_weights: Float[Array, " S"], n_importance: int = 1) -> Estimate:
    """The mean, over groups of `n_importance` draws, of the log of their mean weight.

    Groups of one give the ELBO. Larger ones give Burda's importance-weighted bound, which is tighter.
    """
    if not 1 <= n_importance <= len(log_weights) // 2:
        raise ValueError(
            f"n_importance must lie between 1 and half the draws, of which there are {len(log_weights)}."
        )
    if not np.isfinite(log_weights).all():
        raise ValueError(
            "The bound cannot be estimated, since draws of a state that holds no rows overflow under so "
            "vague a prior. Raise the prior's dof and mean_precision, or use fewer states."
        )
    groups = log_weights[: len(log_weights) // n_importance * n_importance].reshape(-1, n_importance)
    return mean_of(logsumexp(groups, axis=1) - np.log(n_importance))


def log_weights_of(fit: Fit, data: Data, n_draws: int, seed: int) -> Float[Array, " S"]:
    """Under a fit's autoguide, of which only so many draws are held, or else its closed-form posterior."""
    if fit.point:
        raise ValueError("A point estimate has no bound on the evidence. Compare such fits by `bic_`.")
    if fit.draws is not None and "log_ratio" in fit.draws:
        sites = {name: value[0, :n_draws] for name, value in fit.draws.items()}
        return sites["log_ratio"] + observed.log_likelihoods(data, fit.model, sites) - fit.prior_cost
    parts = []
    for done in range(0, n_draws, DRAWS):
        sites = draw_sites(fit.posterior, seed + done, n_draws=min(n_draws, DRAWS))
        log_ratio = observed.log_ratios(fit.model, fit.posterior, sites)
        parts.append(log_ratio + observed.log_likelihoods(data, fit.model, sites))
    return np.concatenate(parts)[:n_draws] - fit.prior_cost
