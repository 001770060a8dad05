"""Pseudo-residuals against the normal, and for a series against time and their own past."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from ...models.tree import Array
from . import palette
from .picture import Picture

MOST_POINTS, MOST_LAGS = 2000, 30
BAND = "0.88"


def _quantiles(axes: Axes, residuals: Float[Array, " n"]) -> None:
    """The band holds 95% of each order statistic."""
    n = len(residuals)
    ranks = np.unique(np.ceil(n * stats.norm.cdf(np.linspace(-6, 6, MOST_POINTS))).astype(int))
    normal = stats.norm.ppf((ranks - 0.5) / n)
    axes.fill_between(normal, *stats.norm.ppf(stats.beta(ranks, n + 1 - ranks).interval(0.95)), color=BAND)
    axes.plot(normal, np.sort(residuals)[ranks - 1], ".", color=palette.colour(0), markersize=3)
    axes.set_xlabel("normal quantile")


def _in_time(axes: Axes, residuals: Float[Array, " n"]) -> None:
    """Of many rows, some, and the most extreme."""
    extreme = np.argsort(-np.nan_to_num(np.abs(residuals)))[: MOST_POINTS // 20]
    rows = np.union1d(np.linspace(0, len(residuals) - 1, MOST_POINTS).astype(int), extreme)
    axes.axhspan(-1.96, 1.96, color=BAND)
    axes.plot(rows, residuals[rows], ".", color=palette.colour(0), markersize=2)
    axes.set_xlabel("row")


def _autocorrelation(axes: Axes, residuals: Float[Array, " n"]) -> None:
    centered, count = np.nan_to_num(residuals - np.nanmean(residuals)), np.isfinite(residuals).sum()
    lags = np.arange(1, min(MOST_LAGS, len(residuals) - 1) + 1)
    found = [centered[lag:] @ centered[:-lag] / (centered @ centered + 1e-300) for lag in lags]
    axes.axhspan(-1.96 / np.sqrt(count), 1.96 / np.sqrt(count), color=BAND)
    axes.vlines(lags, 0, found, color=palette.colour(0))
    axes.set(xlabel="lag", ylabel="autocorrelation")


def draw(residuals: pd.DataFrame, is_series: bool) -> Figure:
    """A row of panels for each column of a series, or one panel for each column of a table."""
    count = residuals.shape[1]
    figure = Picture(figsize=(10, 2.3 * count) if is_series else (3.3 * count, 2.8), layout="constrained")
    panels = figure.subplots(*((count, 3) if is_series else (1, count)), squeeze=False).reshape(count, -1)
    for (name, column), own in zip(residuals.items(), panels, strict=True):
        _quantiles(own[0], column.dropna().to_numpy())
        own[0].set_ylabel(f"residual of {name}", parse_math=False)
        if is_series:
            _in_time(own[1], column.to_numpy())
            _autocorrelation(own[2], column.to_numpy())
    return figure
