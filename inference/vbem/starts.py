"""Starting points: hard labels for the sample's rows, and the statistics that such labels imply."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from ...models.emissions.base import Emission
from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.rows import Rows, pack
from ..data.shards import Data
from ..kmeans import KMEANS_ROWS, kmeans, some
from .estep import assign
from .step import maximize, state_evidences

BATCH = 2048
"""Rows per call of the kernel that sums assigned rows: one shape for all data."""

ROWS_PER_COMPONENT = 512
"""Enough to place a component. The statistics of more rows are scaled up from these."""


STRETCHES = 64
"""Enough that most stretches of a short series lie within one stay."""


def cluster_groups(
    points: Float[Array, "n m"],
    weight: Float[Array, " n"],
    group: Int[Array, " n"],
    k: int,
    rng: np.random.Generator,
) -> Int[Array, " n"]:
    """k-means on the means of runs of rows, so that the rows of a run share a label."""
    opens = np.append(True, np.diff(group) != 0)
    if opens.all():
        return kmeans(points, weight, k, rng)
    starts = np.flatnonzero(opens)
    sizes = np.add.reduceat(weight, starts)
    return kmeans(np.add.reduceat(points, starts) / sizes[:, None], sizes, k, rng)[np.cumsum(opens) - 1]


def _pooled_stretches(rows: Rows, model: Model, size: int, rng: np.random.Generator) -> Int[Array, " n"]:
    """Cut time into stretches, and pool the pair that gains most evidence until `size` are left."""
    count = max(min(STRETCHES, len(rows) // 12), size)
    cuts = np.cumsum(rng.dirichlet(np.full(count, 20.0)))[:-1] * len(rows)
    labels = np.searchsorted(cuts, np.arange(len(rows)))
    if count == size or not (model.emission.statistics_correspond and model.weights.is_elastic):
        return labels * size // count
    seen = some(np.arange(len(rows)), KMEANS_ROWS, rng)
    unused = np.zeros((max(STRETCHES, size), *model.emission.statistics_shape))
    pooled = sum_assigned(rows, seen, model.emission, unused, labels[seen])[2]
    prior = model.emission.apart(model.emission)
    alone = state_evidences(prior, pooled, model.capacity)
    gains = np.full((count, count), -np.inf)

    def compare(one: int, others: Int[Array, " m"]) -> None:
        together = state_evidences(prior, pooled[others] + pooled[one], model.capacity)
        gains[one, others] = gains[others, one] = together - alone[others] - alone[one]

    for stretch in range(1, count):
        compare(stretch, np.arange(stretch))
    owner = np.arange(count)
    for _ in range(count - size):
        keep, drop = np.unravel_index(gains.argmax(), gains.shape)
        alone[keep] += alone[drop] + gains[keep, drop]
        pooled[keep] += pooled[drop]
        owner[owner == drop], gains[drop], gains[:, drop] = keep, -np.inf, -np.inf
        compare(int(keep), np.flatnonzero((owner == np.arange(count)) & (owner != keep)))
    return np.unique(owner, return_inverse=True)[1][labels]


def first_labels(data: Data, size: int, attempt: int, rng: np.random.Generator) -> Int[Array, " n"]:
    """A start for the sample. Chains alternate between k-means and stretches of time.

    Stretches find the states that differ in their spread or dynamics rather than in their place.
    """
    model, rows = data.model, data.sample.design
    if attempt % 2 and not model.structure.is_local:
        labels = _pooled_stretches(rows, model, size, rng)
    else:
        points = model.emission.locate(rows.values)
        labels = cluster_groups(points, rows.weights, rows.blocks(model.structure.duration), size, rng)
    if rows.known is None:
        return labels
    given = rows.known >= 0
    agreement = np.zeros((size, size))
    np.add.at(agreement, (labels[given], rows.known[given]), 1)
    return np.where(given, rows.known, linear_sum_assignment(agreement, maximize=True)[1][labels])


def sum_assigned(
    rows: Rows, index: Int[Array, " m"], emission: Emission, coefficients: Float[Array, "K *F"], state: Array
) -> list[Array]:
    """`estep.assign` over the rows at `index`."""
    state, parts = np.broadcast_to(state, index.shape), []
    for start in range(0, len(index), BATCH):
        batch = slice(start, start + BATCH)
        shard = pack(replace(rows.take(index[batch]), known=None), least=BATCH)
        parts.append(assign(shard, emission, coefficients, np.resize(state[batch], BATCH)))
    return [np.sum(terms, axis=0) for terms in zip(*parts, strict=True)]


def are_alike(coefficients: Float[Array, "K *F"]) -> bool:
    """Whether a prior with these coefficients treats all of them the same."""
    return bool(np.allclose(coefficients, coefficients[0], 1e-9, 1e-9))


def statistics_of(
    data: Data, model: Model, labels: Int[Array, " n"], rng: np.random.Generator, point: bool = False
) -> Statistics:
    """The statistics of all the data, if the sample has these labels.

    A state's mixture starts from k-means, unless the prior tells its components apart.
    """
    rows, capacity, parts = data.sample.design, model.capacity, model.emission.n_components
    prior = maximize(model, model.no_statistics(), point=point).potentials.coefficients
    limit = len(rows) if len(rows) <= KMEANS_ROWS else ROWS_PER_COMPONENT * parts
    groups = [some(np.flatnonzero(labels == state), limit, rng) for state in np.unique(labels)]
    index = np.concatenate(groups)
    if parts > 1 and are_alike(prior[0]):
        points = (model.emission.locate(rows.values[group]) for group in groups)
        within = np.concatenate(
            [kmeans(p, rows.weights[g], parts, rng) for p, g in zip(points, groups, strict=True)]
        )
        flat = prior.reshape(capacity * parts, -1)[:, 1:]
        _, *sums = sum_assigned(rows, index, model.emission.split()[1], flat, labels[index] * parts + within)
        emission = np.column_stack(sums).reshape(prior.shape)
        seen = emission[..., 0].sum(1)
    else:
        _, seen, emission = sum_assigned(rows, index, model.emission, prior, labels[index])
    totals = np.bincount(labels, rows.weights, capacity)
    emission = np.tensordot(np.diag(totals / np.maximum(seen, 1e-300)), emission, 1)
    counts = model.structure.count(labels, rows.steps, rows.weights, capacity)
    return Statistics(*counts, totals, emission) * (data.n_rows / rows.total_weight)
