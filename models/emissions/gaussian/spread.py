"""Where a column of real numbers lies, how widely, and how coarsely it is rounded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from ...tree import Array
from ..columns import Sample, Scaling


@dataclass(frozen=True)
class Column:
    """`local` is a deviation that ignores the gaps between clusters; `step` is a coarse rounding, or 0."""

    center: float
    deviation: float
    local: float
    step: float

    @classmethod
    def of(cls, values: Float[Array, " n"], weight: Float[Array, " n"]) -> Self:
        seen = np.isfinite(values) & (weight > 0)
        levels, which = np.unique(values[seen], return_inverse=True)
        # Differences within rounding error are no spread.
        if len(levels) < 2 or levels[-1] - levels[0] <= 1e-14 * np.abs(levels).max():
            return cls(float(levels[0]) if len(levels) else 0.0, 0.0, 0.0, 0.0)
        counts = np.bincount(which, weight[seen])
        twentieths = levels[
            np.searchsorted(np.cumsum(counts), (np.arange(1, 20) / 20 - 1e-12) * counts.sum())
        ]
        low, high = twentieths[[0, -1]]
        bulk = (np.abs(levels - (low + high) / 2) <= 3 * (high - low)) | (low == high)
        center = np.average(levels[bulk], weights=counts[bulk])
        reach = np.abs(levels[bulk] - center).max()
        deviation = reach * np.sqrt(np.average(((levels[bulk] - center) / reach) ** 2, weights=counts[bulk]))
        # A Gaussian's median twentieth is 0.15 deviations wide. Gaps between clusters hardly move it.
        local = np.median(np.diff(twentieths)) / 0.15
        local = float(np.clip(local, 1e-3 * deviation, deviation)) if local > 0 else deviation
        # Rounding matters once the rows that share a value could support a component narrower than a step.
        step = np.diff(levels).min()
        is_coarse = (
            len(levels) > 2 and counts.sum() >= 3 * len(levels) and counts.sum() * (step / local) ** 3 > 1
        )
        return cls(center, deviation, local, step if is_coarse else 0.0)


def measure(sample: Sample) -> tuple[Scaling, Float[Array, " d"], Float[Array, " d"]]:
    """A scaling that standardises the columns, and in its units their local deviations and their steps."""
    columns = [Column.of(column, sample.weight) for column in sample.values.T]
    center, deviation, local, step = np.array([list(vars(column).values()) for column in columns]).T
    unit = np.where(deviation > 0, deviation, np.where(center == 0, 1.0, np.abs(center)))
    return Scaling(center, unit), np.where(deviation > 0, local / unit, 1.0), step / unit
