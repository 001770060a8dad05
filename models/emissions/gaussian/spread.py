"""Where a column of real numbers lies, how widely, and how its values are tied."""

from dataclasses import astuple, dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from ...tree import Array
from ..columns import Sample, Scaling


def _quantiles(levels: Float[Array, " m"], counts: Float[Array, " m"], shares: Array) -> Array:
    order = np.argsort(levels, kind="stable")
    return levels[order][np.searchsorted(np.cumsum(counts[order]), (shares - 1e-12) * counts.sum())]


def _step(levels: Float[Array, " m"], counts: Float[Array, " m"]) -> float:
    """The usual distance between values that rows share, if most rows do. Odd values do not move it."""
    tied = counts > 1
    if tied.sum() < 2 or counts[tied].sum() < counts.sum() / 2:
        return 0.0
    gaps = np.diff(levels[tied])
    return float(_quantiles(np.maximum(np.append(gaps, 0), np.append(0, gaps)), counts[tied], np.array(0.5)))


def cell_width(levels: Float[Array, " m"], counts: Float[Array, " m"], index: int) -> float:
    """Of the values that would be recorded as this one: the rounding, or the spacing of the levels nearby."""
    others = np.delete(counts, index)
    if len(others) > 1 and (step := _step(np.delete(levels, index), others)):
        return step
    return float(np.median(np.diff(levels[max(index - 5, 0) : index + 6]))) if len(others) else 1.0


@dataclass(frozen=True)
class Column:
    """`local` is a deviation that ignores the gaps between clusters, and `step` the rounding, or 0.

    `blur` is the deviation of the noise that a component needs so as to gain nothing from the rounding.
    """

    center: float
    deviation: float
    local: float
    step: float
    blur: float

    @classmethod
    def of(cls, values: Float[Array, " n"], weight: Float[Array, " n"]) -> Self:
        seen = np.isfinite(values) & (weight > 0)
        levels, which = np.unique(values[seen], return_inverse=True)
        # Differences within rounding error are no spread.
        if len(levels) < 2 or levels[-1] - levels[0] <= 1e-14 * np.abs(levels).max():
            return cls(float(levels[0]) if len(levels) else 0.0, 0.0, 0.0, 0.0, 0.0)
        counts = np.bincount(which, weight[seen])
        twentieths = _quantiles(levels, counts, np.arange(1, 20) / 20)
        low, high = twentieths[[0, -1]]
        bulk = (np.abs(levels - (low + high) / 2) <= 3 * (high - low)) | (low == high)
        center = np.average(levels[bulk], weights=counts[bulk])
        reach = np.abs(levels[bulk] - center).max()
        deviation = reach * np.sqrt(np.average(((levels[bulk] - center) / reach) ** 2, weights=counts[bulk]))
        # A Gaussian's median twentieth is 0.15 deviations wide. Gaps between clusters hardly move it.
        local = np.median(np.diff(twentieths)) / 0.15
        local = float(np.clip(local, 1e-3 * deviation, deviation)) if local > 0 else deviation
        standard = np.clip((levels - center) / deviation, -1e3, 1e3)
        step = _step(standard, counts)
        # Rounding matters once the rows that share a value could support a component narrower than a step.
        is_coarse = counts.sum() >= 3 * len(counts) and counts.sum() * (step * deviation / local) ** 3 > 1
        # A twelfth is the variance of rounding. A quarter hides two values, whatever their shares.
        blur = step * is_coarse / np.sqrt(4 if step > 1 else 12)
        return cls(center, deviation, local, step * deviation, blur * deviation)


class Spreads(NamedTuple):
    """The fields of each `Column`, in the units of a scaling that standardises them."""

    scaling: Scaling
    local: Float[Array, " d"]
    step: Float[Array, " d"]
    blur: Float[Array, " d"]


def measure(sample: Sample, one_unit: bool = False) -> Spreads:
    columns = [Column.of(column, sample.weight) for column in sample.values.T]
    center, deviation, local, step, blur = np.reshape([astuple(column) for column in columns], (-1, 5)).T
    unit = np.where(deviation > 0, deviation, np.where(center == 0, 1.0, np.abs(center)))
    unit = np.full(len(unit), deviation.max() or 1.0) if one_unit else unit
    return Spreads(
        Scaling(center, unit), np.where(deviation > 0, local / unit, 1.0), step / unit, blur / unit
    )


def held_columns(sample: Sample) -> Bool[Array, " d"]:
    """The columns that repeat the row before more often than chance or rounding explains: a filled log."""
    held = []
    for column in sample.runs.T:
        moves = np.abs(np.diff(column))[sample.steps[1:] > 0]
        moves, (levels, counts) = (
            moves[np.isfinite(moves)],
            np.unique(column[np.isfinite(column)], return_counts=True),
        )
        if len(levels) < 2 or not len(moves):
            held.append(False)
            continue
        repeats, chance = np.mean(moves == 0), ((counts / counts.sum()) ** 2).sum()
        next_door = np.mean(moves <= 1.5 * _step(levels, counts)) - repeats
        held.append(repeats > chance + 0.05 and repeats > 2 * next_door)
    return np.array(held)
