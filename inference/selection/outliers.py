"""Whether a fit spends a state on outliers, which heavy tails should explain instead."""

import warnings

import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.tree import Array
from ..data.shards import Data
from ..posterior.decode import best_path
from ..posterior.fit import Fit

SMALL = 0.05
"""A state with a smaller share of the rows is no source, if it lies all around the others."""

MAD_TO_SD = 1.4826


def _lies_around(
    centre: Float[Array, "K d"], variance: Float[Array, "K d"], large: Float[Array, " K"]
) -> Bool[Array, " K"]:
    """Whether a state covers the large ones, which have these weights, and is twice as wide in a column."""
    offset = (centre - np.average(centre, 0, large)) ** 2
    width = np.average((variance + offset)[large > 0], 0, large[large > 0])
    return ((variance > 4 * width) & (offset < 4 * variance)).any(1)


def _collects(values: Float[Array, "n d"], labels: Int[Array, " n"], is_small: Bool[Array, " K"]) -> bool:
    """A narrow state can hold the outliers in its tails. It is a source only if it has a core of its own."""
    states, counts = np.unique(labels, return_counts=True)
    groups, small = [values[labels == state] for state in states], is_small[states]
    if small.all():
        return False
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        centre = np.array([np.nanmedian(group, 0) for group in groups])
        gaps = [np.abs(group - middle) for group, middle in zip(groups, centre, strict=True)]
        core = np.array([MAD_TO_SD * np.nanmedian(gap, 0) for gap in gaps]) ** 2
        whole = np.where(small[:, None], [np.nanmean(gap**2, 0) for gap in gaps], core)
    is_inside = ((centre[:, None] - centre[~small]) ** 2 < 9 * core[~small]).all(-1).any(-1)
    spread = np.where(is_inside[:, None], whole, core)
    return bool((_lies_around(centre, spread, counts * ~small) & small & (counts > 2)).any())


def has_outliers(data: Data, fit: Fit, columns: tuple[int, ...], holds: Bool[Array, " K"]) -> bool:
    """Whether a small state lies all around the others, several are tiny, or two differ only in tails."""
    spread, rows, means = fit.emission.covariance(), fit.statistics.rows, fit.emission.mean[:, columns]
    variance = (spread if spread.ndim == 2 else np.diagonal(spread, 0, 1, 2))[:, columns]
    is_small = rows < min(SMALL * rows.sum(), rows.max())
    if (holds & (rows < SMALL / 10 * rows.sum())).sum() > 2:
        return True
    if (_lies_around(means, variance, rows * ~is_small) & is_small & holds).any():
        return True
    if fit.model.structure.is_local and means.shape == fit.emission.mean.shape:
        is_near = (means[:, None] - means) ** 2 < variance[:, None] + variance
        is_alike = (variance[:, None] < 4 * variance) & (variance < 4 * variance[:, None])
        if np.triu((is_near & is_alike).all(-1) & holds & holds[:, None], 1).any():
            return True
    return bool((is_small & holds).any()) and _collects(
        data.sample.rows.values[:, columns], best_path(data.sample, fit.model, fit.potentials), is_small
    )
