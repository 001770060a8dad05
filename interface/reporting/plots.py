"""One figure of a fit: the rows by their labels, and the evidence for the model."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from ...inference.data.rows import Rows
from . import palette, plot_studies
from .picture import Picture
from .plot_rows import Labelled, draw_lanes, draw_rows, draw_series
from .result import Result

SERIES_SHOWN = 3
CROWDED = 150
"""With more stays than this, single ones cannot be seen, and the start of the series gets a close-up."""

CLOSE_UP = 20
"""Stays in the close-up."""

LINE = "#333333"


def _draw_shares(axes: Axes, data: Labelled) -> None:
    shares = [100 * (data.labels == k).mean() for k in data.states]
    axes.bar(range(len(shares)), shares, color=[palette.colour(k) for k in data.states])
    axes.set_xticks(range(len(shares)), map(str, data.states), fontsize=data.font_size)
    axes.set(title="Share of the rows", xlabel="cluster", ylabel="%")


def _draw_transitions(axes: Axes, result: Result, data: Labelled) -> None:
    matrix = result.transitions[np.ix_(data.states, data.states)]
    # Sticky states leave so rarely that a linear scale would show only the diagonal.
    image = axes.imshow(np.maximum(matrix, 1e-3), cmap="Blues", norm=LogNorm(1e-3, 1), aspect="auto")
    if len(matrix) <= 6:
        for (row, column), value in np.ndenumerate(matrix):
            text = f"{value:.3f}" if len(matrix) <= 4 else f"{value:.2f}"
            axes.text(column, row, text, ha="center", va="center", size=8, color="w" if value > 0.1 else "k")
    else:
        axes.figure.colorbar(image, ax=axes, pad=0.02)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(range(len(matrix)), map(str, data.states), fontsize=data.font_size - 1)
    axes.tick_params("x", rotation=90 * (len(matrix) > 12))
    axes.set(title="Transition probabilities", xlabel="to state", ylabel="from state")


def _draw_sizes(axes: Axes, result: Result, noun: str) -> None:
    sizes, name = result.selection, "bic" if result.fit.point else "elbo"
    evidence = (sizes[name] + sizes["correction"]).to_numpy()
    if "evidence" in sizes:
        evidence = sizes["evidence"].fillna(pd.Series(evidence, sizes.index)).to_numpy()
    vetoed = sizes.reindex(columns=["veto"], fill_value="")["veto"].ne("").to_numpy()
    best = int((sizes["in_use"] - result.used.sum()).abs().to_numpy().argmin())
    below = evidence - evidence[best]
    axes.plot(sizes["in_use"][~vetoed], below[~vetoed], "o-", color=LINE, markersize=4)
    if vetoed.any():
        axes.plot(sizes["in_use"][vetoed], below[vetoed], "x", color="0.6", markersize=4, label="vetoed")
        axes.legend(fontsize=8)
    axes.plot(sizes["in_use"].iloc[best], 0, "*", color=palette.colour(5), markersize=14)
    # The smallest sizes lie so far below that a linear scale would flatten the peak.
    axes.set_yscale("symlog", linthresh=10)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set_ylim(min(2 * below.min(), -12), max(2 * below.max(), 4))
    axes.set_xlim(sizes["in_use"].min() - 1, sizes["in_use"].max() + 1)
    title = f"{'BIC' if name == 'bic' else 'Evidence'} against size (★ q = {sizes['q'].iloc[best]:.2f})"
    axes.set(title=title, xlabel=f"{noun}s in use", ylabel="nats from the chosen size")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


def _draw_trace(axes: Axes, result: Result, trace: Float[np.ndarray, " iterations"]) -> None:
    point = result.fit.point
    axes.plot(np.arange(1, len(trace) + 1), trace, "o-" if len(trace) < 40 else "-", color=LINE, markersize=3)
    axes.set(title=f"{'Objective' if point else 'Bound'} against iteration", ylabel="nats")
    axes.set_xlabel(f"iteration ({result.fit.outcome})")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _draw_timeline(
    figure: SubFigure, result: Result, data: Labelled, heights: list[float], times: pd.Index | None
) -> None:
    changes = np.flatnonzero(np.diff(data.labels))
    stops = [len(data.labels)] + ([int(changes[CLOSE_UP]) + 1] if len(changes) > CROWDED else [])
    grid = figure.subplots(
        len(heights), len(stops), sharex="col", sharey="row", squeeze=False,
        height_ratios=heights, width_ratios=[2, 1][: len(stops)],
    )  # fmt: skip
    for (*series, lanes), stop in zip(grid.T, stops, strict=True):
        for axes, column in zip(series, data.telling_columns, strict=False):
            draw_series(axes, result, data, column, stop)
        draw_lanes(lanes, data, stop)
        if times is not None:
            ticks = np.unique(np.linspace(0, stop - 1, 6 if stop == stops[0] else 3).astype(int))
            lanes.set_xticks(ticks, times[ticks].astype(str), size=8)
            lanes.set_xlabel("time")
        baseline = result.fit.baseline
        title = (
            f"Rows by state, and the levels with their {' and '.join(baseline.parts)}"
            if baseline
            else "Rows by state"
        )
        series[0].set_title(title if stop == stops[0] else f"The first {stop:,} rows")
    for axes in grid.flat:
        axes.label_outer()


def overview(
    result: Result, rows: Rows, times: pd.Index | None = None, subjects: list | None = None
) -> Figure:
    data = Labelled.of(result, rows)
    columns, noun = data.telling_columns, result.noun
    heights = [1.5] * min(len(columns), SERIES_SHOWN) + [0.5 + 0.13 * min(max(len(data.states), 4), 40)]
    top_height = sum(heights) + 0.8 if result.is_series else 5.5
    strips, profiles = (
        result.is_series * plot_studies.strips_height(rows),
        plot_studies.profiles_height(result),
    )
    top_height = strips or profiles or top_height
    figure = Picture(
        figsize=(14 if result.is_series else 11, top_height + 3.6), layout="constrained", dpi=110
    )
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[top_height, 3.3])[:, 0]
    panels: list[Callable[[Axes], None]] = []
    if result.is_series:
        if strips:
            is_dated = times is not None and times.dtype.kind in "Mm"
            plot_studies.draw_strips(top.subplots(), rows, data.labels, subjects, is_dated)
        else:
            _draw_timeline(top, result, data, heights, times)
        # The states of an autoregression differ in how rows move, and overlap in where they lie.
        if not result.fit.model.emission.order:
            panels.append(lambda axes: draw_rows(axes, result, data, columns[:2]))
        panels.append(lambda axes: _draw_transitions(axes, result, data))
    elif profiles:
        plot_studies.draw_profiles(top, result, rows, data.memberships)
        panels.append(lambda axes: _draw_shares(axes, data))
    else:
        pairs = [columns[:2], columns[2:4] if len(columns) > 3 else columns[::2]][: 1 + (len(columns) > 2)]
        for axes, pair in zip(top.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
            draw_rows(axes, result, data, pair)
        panels.append(lambda axes: _draw_shares(axes, data))
    if len(result.selection) > 1:
        panels.append(lambda axes: _draw_sizes(axes, result, noun))
    trace = np.array(result.fit.trace)
    if len(trace) > 1:
        panels.append(lambda axes: _draw_trace(axes, result, trace))
    for draw, axes in zip(panels, bottom.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(axes)
    count = len(data.states)
    figure.suptitle(f"{result.name}: {count} {noun}{'s' * (count > 1)} in {len(rows):,} rows", size=14)
    for axes in figure.axes:
        axes.title.set_fontsize(10)
    return figure
