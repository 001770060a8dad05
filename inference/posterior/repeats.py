"""The rows that say where a table is dense: each once, and without those that lie far from all others.

A repeated row is a spike of density with a dip on every side, and a stray one stretches a component over
everything. Only on a lattice do repeats come by chance, and there they are all that shows the density.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.neighbors import NearestNeighbors

from ...models.tree import Array
from ..data.rows import Rows
from .dips import NEIGHBOURS, ROWS

FAR = 5.0
"""A stray's neighbours lie this many times as far from it as theirs from them."""


class Distinct(NamedTuple):
    """The distinct `rows` with their weights. On a lattice, `step` is its spacing in each column."""

    rows: Rows
    step: Float[Array, " d"] | None = None

    def evenly_weighted(self, rng: np.random.Generator) -> Rows:
        """Rows of one weight and the same density. Those on a lattice are spread over their cells."""
        values, weight = self.rows.values, self.rows.weight
        if weight is None:
            return self.rows
        if self.step is None:
            return Rows.single(values[rng.random(len(values)) * np.quantile(weight, 0.9) <= weight])
        times = weight * min(ROWS / weight.sum(), 1) + rng.random(len(values))
        values = values.repeat(times.astype(int), 0)
        return Rows.single(values + self.step * (rng.random(values.shape) - 0.5))


def _standardised(values: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """By a spread that strays cannot inflate. A missing cell is at the median."""
    values = values[:, ~np.isnan(values).all(0)]
    low, middle, high = np.nanquantile(values, [0.05, 0.5, 0.95], axis=0, method="nearest")
    unit = np.where(high > low, high - low, np.nanmax(values, 0) - np.nanmin(values, 0))
    return np.nan_to_num((values - middle) / np.where(unit > 0, unit, 1))


def _some(points: Float[Array, "n d"]) -> Int[Array, " m"]:
    """All rows or, of a large table, a sample and those that lie farthest out."""
    if len(points) <= ROWS:
        return np.arange(len(points))
    outermost = np.argpartition(-np.abs(points).max(1), ROWS // 20)[: ROWS // 20]
    return np.union1d(np.random.default_rng(0).choice(len(points), ROWS, replace=False), outermost)


def _are_strays(points: Float[Array, "n d"], weight: Float[Array, " n"]) -> Bool[Array, " n"]:
    """By a local outlier factor: under a quarter of a stray's neighbours are within reach.

    A place that holds many rows is no stray, though they be repeats.
    """
    strays, some = np.zeros(len(points), bool), _some(points)
    distances, neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points[some]).kneighbors()
    reach = FAR * np.median(distances[neighbours, -1], axis=1)
    held = weight[some] + (weight[some][neighbours] * (distances <= reach[:, None])).sum(1)
    strays[some] = (distances[:, NEIGHBOURS // 4 - 1] > reach) & (held < NEIGHBOURS)
    return strays


def _lattice(values: Float[Array, "n d"], weight: Float[Array, " n"]) -> Float[Array, " d"] | None:
    """The spacing of the columns, if most of the weight lies in cells that touch another cell with a row."""
    gaps = [np.diff(np.unique(column[~np.isnan(column)])) for column in values.T]
    step = np.array([each[each > 1e-9 * each.max()].min() if len(each) else 0.0 for each in gaps])
    cells = np.nan_to_num(values - values[0]) / np.where(step > 0, step, 1)
    some = np.random.default_rng(0).choice(len(cells), 200, p=weight / weight.sum())
    distances = NearestNeighbors(n_neighbors=2, metric="chebyshev").fit(cells).kneighbors(cells[some])[0]
    return step if np.median(distances[:, 1]) < 1.5 else None


def _effective(weight: Float[Array, " n"]) -> Float[Array, " n"]:
    """Scaled to add up to Kish's effective number of rows."""
    weight = weight / weight.max()
    return weight * weight.sum() / (weight @ weight)


def distinct(rows: Rows) -> Distinct:
    """Of rows in memory. Neither their order nor giving each of them several times changes the result."""
    is_kept = (rows.weights > 0) & ~np.isnan(rows.values).all(1)
    if not is_kept.any():
        raise ValueError("X holds no values: every cell is missing.")
    # NaN is not equal to itself, and the data hold no infinity.
    keys = np.where(np.isnan(rows.values), np.inf, rows.values)[is_kept]
    _, first, which, copies = np.unique(keys, True, True, True, axis=0)
    values, total = rows.values[is_kept][first], np.bincount(which.ravel(), rows.weights[is_kept])
    points = _standardised(np.asarray(values, float))
    if len(values) > NEIGHBOURS:
        is_kept = ~_are_strays(points, total)
        values, points, total, copies = values[is_kept], points[is_kept], total[is_kept], copies[is_kept]
    if np.ptp(total) > 0 and (step := _lattice(np.asarray(values, float), total)) is not None:
        is_whole = (total == total.round()).all() and total.max() < 2**53
        weight = total / np.gcd.reduce(total.astype(int)) if is_whole else _effective(total)
        return Distinct(Rows(values, np.array([len(values)]), weight), step)
    weight = total / copies
    if np.ptp(weight) <= 1e-9 * weight.max():
        return Distinct(Rows.single(values))
    # One row's weight is as much a spike as its repeats. That of a region is density.
    around = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(points))).fit(points[some := _some(points)])
    weight = np.median(weight[some][around.kneighbors(points, return_distance=False)], axis=1)
    return Distinct(Rows(values, np.array([len(values)]), _effective(weight)))
