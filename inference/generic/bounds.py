"""What the log weights log p(x, θ) − log q(θ) of draws from q say about it and about the evidence."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from ...models.tree import Array
from ..data.shards import Data
from ..posterior.fitted import Fitted
from ..posterior.predictive import draw_sites
from . import observed

DRAWS = 1000
"""Draws that are made and scored at once, in one compiled shape."""


class Estimate(NamedTuple):
    """A Monte Carlo estimate, in nats."""

    value: float
    standard_error: float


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


def pareto_shape(log_weights: Float[Array, " S"]) -> float:
    """PSIS k-hat: the shape of a generalised Pareto fitted to the largest weights, after Zhang and Stephens.

    Above 0.7, q misses so much of the posterior that importance sampling cannot correct it.
    """
    n = int(np.ceil(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights)))))
    top = np.exp(np.sort(log_weights)[-n - 1 :] - log_weights.max())
    if 1 - top[0] < 1e-6:
        return 0.0  # q is the posterior itself, and its weights differ by rounding alone.
    excess, grid = top[1:] - top[0], 30 + int(np.sqrt(n))
    quartile = max(excess[int(n / 4 + 0.5) - 1], 1e-300)
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    rate = softmax(n * (np.log(-rates / shapes) - shapes)) @ rates
    # The usual prior of PSIS, worth ten draws at 0.5.
    return float((np.log1p(-rate * excess).sum() + 10 * 0.5) / (n + 10))


def log_weights_of(fitted: Fitted, data: Data, n_draws: int, seed: int) -> Float[Array, " S"]:
    """Under a fit's autoguide, of which only so many draws are held, or else its closed-form posterior."""
    if fitted.draws is not None and "log_ratio" in fitted.draws:
        sites = {name: value[0, :n_draws] for name, value in fitted.draws.items()}
        return sites["log_ratio"] + observed.log_likelihoods(data, fitted.model, sites)
    parts = []
    for done in range(0, n_draws, DRAWS):
        sites = draw_sites(fitted.posterior, seed + done, n_draws=min(n_draws, DRAWS))
        log_ratio = observed.log_ratios(fitted.model, fitted.posterior, sites)
        parts.append(log_ratio + observed.log_likelihoods(data, fitted.model, sites))
    return np.concatenate(parts)[:n_draws]
