"""Starts for a chain with forbidden moves, in which it matters which state gets which rows."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.optimize import quadratic_assignment
from scipy.sparse.csgraph import shortest_path
from sklearn.cluster import AgglomerativeClustering

from ...models.structures.chain import Chain
from ...models.tree import Array
from ...models.weights.priors import Dirichlet
from ..data.rows import Rows
from ..data.shards import Data
from ..posterior.decode import best_path
from . import starts
from .loop import Settings, iterate

ATTEMPTS = 4
"""The kinds of start."""

ENUMERATED = 7
"""Up to this many states, every way to number them is tried."""

SEGMENTED, SEGMENTED_POINTS = 16, 2000
"""So many sequences are cut where their level changes, each seen as at most so many points."""


def _placement(
    moves: Float[Array, "K K"], allowed: Bool[Array, "K K"], rng: np.random.Generator
) -> Int[Array, " K"]:
    """A number for each state, under which the most of these moves are allowed."""
    if len(moves) <= ENUMERATED:
        tried = np.array(list(permutations(range(len(moves)))))
    else:
        options = (
            {
                "maximize": True,
                "partial_guess": np.column_stack([range(len(moves)), rng.permutation(len(moves))]),
                "rng": rng,
            }
            for _ in range(20)
        )
        tried = np.array(
            [quadratic_assignment(moves, 1.0 * allowed, "2opt", each).col_ind for each in options]
        )
    return tried[(allowed[tried[:, :, None], tried[:, None]] * moves).sum((1, 2)).argmax()]


def _from_free_chain(data: Data, attempt: int, rng: np.random.Generator) -> Int[Array, " n"]:
    """The labels of a rough fit in which any move is allowed, since those of k-means flicker."""
    model, own = data.model, data.sample
    free = replace(model, weights=Dirichlet(stickiness=10.0), structure=Chain(model.structure.duration))
    rows = Data(own.rows, free, own.scaling)
    labels = starts.first_labels(rows, model.size, attempt, rng)
    fit = iterate(rows, free, starts.statistics_of(rows, free, labels, rng), Settings(30, 1e-4))
    labels = best_path(rows, free, fit.potentials)
    moves = free.structure.count(labels, own.rows.steps, own.rows.weights, model.size)[1]
    return _placement(moves, model.weights.allowed, rng)[labels]


def _segments(points: Float[Array, "n m"], count: int) -> Int[Array, " n"]:
    """Ward's method, which joins only neighbours in time."""
    block = np.arange(len(points)) * min(SEGMENTED_POINTS, len(points)) // len(points)
    means = np.add.reduceat(points, np.flatnonzero(np.diff(block, prepend=-1))) / np.bincount(block)[:, None]
    labels = AgglomerativeClustering(count, connectivity=sparse.eye(len(means), k=1)).fit_predict(means)
    return np.cumsum(np.diff(labels, prepend=labels[0]) != 0)[block]


def _in_turn(data: Data, rows: Rows, at_changes: bool) -> Int[Array, " n"]:
    """Each sequence passes through all the states, from those that lead to most others."""
    model, size = data.model, data.model.size
    parts = rows.steps * size // np.repeat(rows.lengths, rows.lengths)
    if at_changes:
        points = model.emission.locate(rows.values)
        for sequence in np.flatnonzero(rows.lengths > size)[:SEGMENTED]:
            own = slice(*rows.bounds[sequence : sequence + 2])
            parts[own] = _segments(points[own], size)
    reach = np.isfinite(shortest_path(np.asarray(model.weights.allowed, float))).sum(1)
    return np.argsort(-reach, kind="stable")[parts]


def first_labels(data: Data, size: int, attempt: int, rng: np.random.Generator) -> Int[Array, " n"]:
    """A start for the sample, for any model. Known labels already say which state is which."""
    if data.model.weights.allowed is None or data.rows.known is not None or size == 1:
        return starts.first_labels(data, size, attempt, rng)
    if attempt % ATTEMPTS < 2:
        return _from_free_chain(data, attempt, rng)
    return _in_turn(data, data.sample.design, at_changes=attempt % ATTEMPTS == 2)
