"""Whether two regimes differ by more than the stretches within one do.

The evidence rests on dispersions that are only estimates, and over hundreds of patterns a small error in
them pays for a regime. Bai and Saranadasa's test of two means in many dimensions needs no such estimate.
"""

from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from ...models.tree import TINY, Array
from .scales import REACH

DISTINCT = 3.0
"""Standard errors. The changes were placed where the regimes differ most, which alone gives about two."""


def _least_distinct(points: Float[Array, "B F"], labels: Int[Array, " B"]) -> tuple[float, int, int]:
    stays = np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1)
    stretches = [part for stay in stays for part in np.array_split(stay, max(len(stay) // REACH, 1))]
    sizes = np.bincount(labels)
    means = (labels == np.arange(len(sizes))[:, None]) @ points / sizes[:, None]
    if (dof := len(stretches) - len(sizes)) < 2:
        return np.inf, 0, 0
    left = np.array([(points[part] - means[labels[part]]).sum(0) / np.sqrt(len(part)) for part in stretches])
    gram = left @ left.T
    trace = np.trace(gram) / dof
    trace_of_square = ((gram**2).sum() - dof * trace**2) / ((dof + 2) * (dof - 1))
    error = np.sqrt(2 * max(trace_of_square, TINY) * (dof + 1) / dof)
    return min(
        ((((means[i] - means[j]) ** 2).sum() / (1 / sizes[i] + 1 / sizes[j]) - trace) / error, i, j)
        for i, j in combinations(range(len(sizes)), 2)
    )


def distinct_labels(
    table: Float[Array, "B V M"], weight: Float[Array, " V"], labels: Int[Array, " B"]
) -> Int[Array, " B"]:
    """The labels, once regimes that are not distinct are one. `weight` is that of each codebook's counts."""
    table, weight = table[:, weight > 0], weight[weight > 0, None]
    totals = table.sum(2, keepdims=True)
    usual = table.sum(0) / (totals.sum(0) + TINY)
    pearson = (table - totals * usual) * np.sqrt(weight / (totals.mean(0) * usual + TINY))
    while (labels := np.unique(labels, return_inverse=True)[1]).max():
        errors, keep, drop = _least_distinct(pearson.reshape(len(table), -1), labels)
        if errors > DISTINCT:
            break
        labels = np.where(labels == drop, keep, labels)
    return labels
