"""The course of a level, an amplitude or a correlation over the blocks: steps, a drift, or both.

The model of a course is steps + a random walk + white noise. In the cosine basis the last two are
independent from one frequency to the next, so its likelihood is that of a weighted regression on the steps.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.fft import dct, idct

from ...models.tree import TINY, Array
from ..data.rows import Rows
from .codebooks import filled
from .scales import REACH, edges_of

WALKS = (0.0, *2.0 ** np.arange(-4, 4))
"""The deviations of the walk's moves among which the likelihood chooses, in units of the noise."""


class Course(NamedTuple):
    """`steps` are the blocks at which it steps. The `baseline` is the walk's posterior mean."""

    steps: Int[Array, " s"]
    drifts: bool
    baseline: Float[Array, " B"]


@lru_cache(maxsize=4)
def _steps(length: int) -> tuple[Float[Array, "B-1 A"], Int[Array, " A"]]:
    """The cosine coefficients of a step at every half block, at once or over three blocks, and its block."""
    places = np.arange(1, length - 0.5, 0.5)
    since = np.arange(length)[:, None] + 0.5 - places
    shapes = np.hstack([np.clip(since / blocks + 0.5, 0, 1) for blocks in (1, 3)])
    return dct(shapes, axis=0, norm="ortho")[1:], np.tile(places.astype(int), 2)


def _chosen(values: Array, steps: Array, cost: float, most: int, patience: int) -> tuple[float, list[int]]:
    """Forward selection among the steps: the best log likelihood less their cost, and those that give it."""
    left, norms, floor = values, (steps**2).sum(0), TINY * (values @ values)
    basis, scores, order = np.zeros((most, len(values))), [], []
    for count in range(most):
        scores.append(-len(values) / 2 * np.log(left @ left + floor) - cost * count)
        if count - np.argmax(scores) >= patience or left @ left <= floor:
            break
        order.append(int(((left @ steps) ** 2 / np.maximum(norms, 1e-9)).argmax()))
        new = steps[:, order[-1]] - (basis[:count] @ steps[:, order[-1]]) @ basis[:count]
        basis[count] = new = new / np.linalg.norm(new)
        left, norms = left - new * (new @ left), norms - (new @ steps) ** 2
    return max(scores), order[: np.argmax(scores)]


def course_of(values: Float[Array, " B"], cost: float) -> Course:
    """The likeliest course, if each step costs so many nats."""
    length = len(values)
    if length < 4 or np.ptp(values) <= TINY * np.abs(values).max():
        return Course(np.zeros(0, int), False, np.zeros(length))
    (steps, places), spectrum = _steps(length), dct(values, norm="ortho")[1:]
    frequency, fits = 2 * np.sin(np.pi * np.arange(1, length) / (2 * length)), []
    for walk in WALKS:
        weight = (1 + (walk / frequency) ** 2) ** -0.5
        # With no walk, many steps may pay only once nearly all are in.
        patience = length // 16 + 1 if walk else length
        score, chosen = _chosen(weight * spectrum, weight[:, None] * steps, cost, length // 2, patience)
        fits.append((score + np.log(weight).sum(), walk, weight, chosen))
    _, walk, weight, chosen = max(fits, key=lambda fit: fit[0])
    heights = np.linalg.lstsq(weight[:, None] * steps[:, chosen], weight * spectrum, rcond=None)[0]
    smooth = (spectrum - steps[:, chosen] @ heights) * (1 - weight**2)
    return Course(np.unique(places[chosen]), bool(walk), idct(np.append(0, smooth), norm="ortho"))


def _means(values: Float[Array, " n"], edges: Int[Array, " B+1"]) -> Float[Array, " B"]:
    """Of each block. One that has no value lies between its neighbours."""
    seen = np.add.reduceat(~np.isnan(values), edges[:-1])
    return filled(np.add.reduceat(np.nan_to_num(values), edges[:-1]) / np.where(seen, seen, np.nan))


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a series, with the course of its `level` over the blocks between the `edges`."""

    values: Float[Array, " n"]
    edges: Int[Array, " B+1"]
    level: Course
    cost: float

    @classmethod
    def of(cls, rows: Rows, index: int, block: float, cost: float) -> Self:
        values, edges = np.asarray(rows.values[:, index], float), edges_of(rows.lengths, block)[0]
        level = course_of(_means(values, edges), cost)
        if level.drifts and not len(level.steps):
            # Steps that come every few blocks look like a walk, until the blocks are shorter.
            finer = np.unique(np.linspace(0, len(values), REACH * round(len(values) / block) + 1).astype(int))
            closer = course_of(_means(values, finer), cost)
            if len(closer.steps) and not closer.drifts:
                level = Course(np.searchsorted(edges, finer[closer.steps]), False, 0 * level.baseline)
        return cls(values, edges, level, cost)

    @property
    def without_baseline(self) -> Float[Array, " n"]:
        middles = (self.edges[:-1] + self.edges[1:] - 1) / 2
        return self.values - np.interp(np.arange(len(self.values)), middles, self.level.baseline)

    @cached_property
    def has_steps(self) -> bool:
        """In its level or in its amplitude."""
        values = self.without_baseline
        squares = (values - np.repeat(_means(values, self.edges), np.diff(self.edges))) ** 2
        amplitude = course_of(np.sqrt(_means(squares, self.edges)), self.cost)
        return bool(len(self.level.steps) or len(amplitude.steps))


def _standardised(rows: Rows, start: int, stop: int) -> Float[Array, "m d"]:
    """A block whose columns have no mean and a norm of 1. A missing cell is 0."""
    values = np.asarray(rows.values[start:stop], float)
    mean = np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)
    centered = np.nan_to_num(values - mean)
    return centered / (np.linalg.norm(centered, axis=0) + TINY * np.abs(mean) + 1e-300)


def coupled_pairs(rows: Rows, block: float, cost: float) -> list[tuple[int, int]]:
    """The pairs of columns whose correlation steps, at the same row or one row apart.

    As many are examined as there are columns: those whose correlation varies most over the whole series
    for how little it varies from block to block, which is von Neumann's ratio.
    """
    d, edges = rows.values.shape[1], edges_of(rows.lengths, block)[0]
    if d == 1:
        return []
    total, squares, moves = np.zeros((3, 2, d, d))
    before = None
    for start, stop in pairwise(edges):
        own = _standardised(rows, start, stop)
        now = np.stack([np.triu(own.T @ own, 1), own[1:].T @ own[:-1] * (1 - np.eye(d))])
        total, squares = total + now, squares + now**2
        moves, before = moves + (0 if before is None else (now - before) ** 2), now
    persistence = (squares - total**2 / (len(edges) - 1)) / (moves + TINY)
    lags, firsts, seconds = np.unravel_index(np.argsort(-persistence, axis=None)[:d], persistence.shape)
    courses = np.zeros((d, len(edges) - 1))
    for number, (start, stop) in enumerate(pairwise(edges)):
        own = _standardised(rows, start, stop)
        a, b = own[:, firsts], own[:, seconds]
        courses[:, number] = np.where(lags, (a[1:] * b[:-1]).sum(0), (a * b).sum(0))
    found = {
        (int(min(i, j)), int(max(i, j)))
        for i, j, course in zip(firsts, seconds, courses, strict=True)
        if i != j and len(course_of(course, cost + np.log(d)).steps)
    }
    return sorted(found)
