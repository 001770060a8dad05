"""k-means, from which every search starts."""

import warnings

import numpy as np
from jaxtyping import Float, Int
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..models.tree import Array

KMEANS_ROWS = 8192
"""A start need only be near: k-means sees at most these rows."""


def some(index: Int[Array, " n"], limit: int, rng: np.random.Generator) -> Int[Array, " m"]:
    return index if len(index) <= limit else np.sort(rng.choice(index, limit, replace=False))


def kmeans(
    points: Float[Array, "n m"], weight: Float[Array, " n"], k: int, rng: np.random.Generator
) -> Array:
    """Labels below `k`. Some stay unused if there are too few distinct points."""
    seen = some(np.flatnonzero(weight > 0), KMEANS_ROWS, rng)
    if min(k, len(seen)) < 2:
        return np.zeros(len(points), int)
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusterer = KMeans(min(k, len(seen)), n_init=1, max_iter=30, random_state=int(rng.integers(2**31)))
        clusterer.fit(points[seen], sample_weight=weight[seen])
        return (clusterer.labels_ if len(seen) == len(points) else clusterer.predict(points)).astype(int)
