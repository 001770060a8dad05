"""What importance weights and parallel chains say, whatever they were drawn from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logsumexp, softmax
from scipy.stats import rankdata

from ...models.tree import Array

MOST_MEMORY = 0.6
"""Chains have mixed if no quantity's rank at their end correlates more than this with that at their start."""


class Estimate(NamedTuple):
    """A Monte Carlo estimate: its `value` and `standard_error`, in nats."""

    value: float
    standard_error: float


def effective_share(log_weights: Float[Array, " S"]) -> float:
    """Kish's effective sample size, as a share of the draws."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / (softmax(log_weights) ** 2).sum() / len(log_weights))


def log_mean(log_weights: Float[Array, " S"]) -> Estimate:
    """The log of the mean weight. Its expectation is a lower bound on the log evidence."""
    count, share = len(log_weights), effective_share(log_weights)
    error = np.sqrt(max(1 / share - 1, 0) / count) if share else np.inf
    return Estimate(float(logsumexp(log_weights) - np.log(count)), float(error))


def resampled(log_weights: Float[Array, " S"], count: int, rng: np.random.Generator) -> Int[Array, " count"]:
    """Systematic resampling, in a random order."""
    places = np.searchsorted(np.cumsum(softmax(log_weights)), (rng.random() + np.arange(count)) / count)
    return rng.permutation(np.minimum(places, len(log_weights) - 1))


def memory(first: Float[Array, "chain P"], last: Float[Array, "chain P"]) -> float:
    """How much the chains remember of where they were: the largest rank correlation of any quantity.

    The largest that chance would give among so many quantities is taken off, as Fisher's z.
    """
    a, b = (rankdata(each, axis=0) - (len(each) + 1) / 2 for each in (first, last))
    correlation = (a * b).sum(0) / (np.sqrt((a**2).sum(0) * (b**2).sum(0)) + 1e-9)
    chance = np.sqrt(2 * np.log(first.shape[1]) / len(first))
    return float(np.tanh(np.arctanh(min(correlation.max(), 1 - 1e-9)) - chance))
