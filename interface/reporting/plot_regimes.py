"""One figure of a series' regimes: where they lie, what each looks like, and how many there may be."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...inference.data.rows import Rows
from ...models.tree import Array
from . import palette, summaries
from .picture import Picture
from .plots import LINE

COLUMNS_SHOWN = 4
PANELS_ACROSS = 7

BINS = 1500
"""About the width of a panel in pixels."""

LONGEST_STRETCH = 600
"""More rows than this would blur in a small panel."""


def _telling(values: Float[Array, "n d"], labels: Int[Array, " n"]) -> list[int]:
    """The columns whose level or steps differ most among the regimes."""
    frame = pd.DataFrame(values)
    explained = [
        each.groupby(labels).transform("mean").var() / each.var() for each in (frame, frame.diff().abs())
    ]
    return pd.concat(explained, axis=1).max(axis=1).sort_values(ascending=False, kind="stable").index.tolist()


def _draw_series(axes: Axes, values: Float[Array, " n"], stays: pd.DataFrame) -> None:
    step = len(values) // BINS
    for start, stop, regime in zip(stays["start"], stays["stop"], stays["state"], strict=True):
        own, colour = values[start:stop], palette.colour(regime)
        if step > 10:
            edges = np.arange(0, len(own), step)
            low, high = np.fmin.reduceat(own, edges), np.fmax.reduceat(own, edges)
            axes.fill_between(start + edges, low, high, color=colour, lw=0.5)
        else:
            axes.plot(np.arange(start, stop), own, color=colour, lw=0.7)


def _draw_band(axes: Axes, stays: pd.DataFrame, intervals: Int[Array, "changes 2"]) -> None:
    for start, stop, regime in zip(stays["start"], stays["stop"], stays["state"], strict=True):
        axes.axvspan(start, stop, color=palette.colour(regime), lw=0)
        if stop - start > stays["stop"].max() / 80:
            axes.text((start + stop) / 2, 0.7, regime, color=palette.ink(regime), ha="center", va="center")
    if 0 < len(intervals) <= 100:
        half = np.diff(intervals)[:, 0] / 2
        axes.errorbar(intervals.mean(1), 0 * half + 0.22, xerr=half, fmt="none", color="k", capsize=3, lw=1)
    axes.set(ylim=(0, 1), yticks=[], xlim=(0, stays["stop"].max()), ylabel="regime")
    axes.set_xlabel("row" + " (bars: 90% intervals of the change points)" * (0 < len(intervals) <= 100))


def overview(
    rows: Rows,
    names: list[str],
    labels: Int[Array, " n"],
    intervals: Int[Array, "changes 2"],
    typical: dict[int, tuple[int, int]],
    selection: pd.DataFrame,
) -> Figure:
    """`typical` has the rows of each regime's typical stretch."""
    # Between dollar signs Matplotlib would read mathematics.
    names = [name[:40].replace("$", r"\$") for name in names]
    columns, stays = _telling(rows.values, labels)[:COLUMNS_SHOWN], summaries.segments(labels, rows.lengths)
    stays[["start", "stop"]] += rows.bounds[stays["sequence"]][:, None]
    count = len(typical) + 1
    lines, heights = -(-count // PANELS_ACROSS), [2.2 if len(columns) == 1 else 1.3] * len(columns) + [0.55]
    parts = [sum(heights) + 0.7, 2.3 * lines]
    figure = Picture(figsize=(14, sum(parts) + 0.4), layout="constrained", dpi=110)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=parts)[:, 0]
    *series, band = top.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, column in zip(series, sorted(columns), strict=True):
        _draw_series(axes, rows.values[:, column], stays)
        axes.set_ylabel(names[column])
    _draw_band(band, stays, intervals)
    for axes in (*series, band) if len(rows.lengths) <= 50 else ():
        axes.vlines(rows.bounds[1:-1], 0, 1, transform=axes.get_xaxis_transform(), colors="k", ls=":", lw=0.8)
    panels = bottom.subplots(lines, -(-count // lines), squeeze=False).ravel()
    for axes, (regime, (start, stop)) in zip(panels, typical.items(), strict=False):
        shown = np.arange(start, min(stop, start + LONGEST_STRETCH))
        axes.plot(shown, rows.values[shown, columns[0]], color=palette.colour(regime), lw=1.1)
        axes.set_title(f"Typical of {regime} ({(labels == regime).mean():.0%} of rows)", size=9)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        if axes is not panels[0]:
            axes.sharey(panels[0])
    panels[0].set_ylabel(names[columns[0]])
    sizes = panels[count - 1]
    sizes.bar(selection["in_use"], selection["q"], color=LINE)
    sizes.set(ylim=(0, 1.05), xlim=(0.3, selection["in_use"].max() + 1.7))
    sizes.set_title("Probability of the count", size=9)
    sizes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    for axes in panels[count:]:
        axes.remove()
    figure.suptitle(f"{len(typical)} regime{'s' * (len(typical) > 1)} in {len(rows):,} rows", size=14)
    return figure
