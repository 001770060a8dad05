"""Panels that show the rows themselves, in the colours of their labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.ticker import MultipleLocator
from scipy.stats import norm

from ...inference.background.residuals import Residuals
from ...inference.data.rows import Rows
from ...inference.posterior import decode
from ...models.tree import Array
from .palette import colour, ink
from .result import Result

POINTS = 20_000
"""More would only cover each other."""

BINS = 1500
"""About the width of a panel in pixels."""

MARKERS = "osv^DPX"
"""Seven shares no factor with the twenty colours, so that no two of 140 labels look alike."""

COUNTS = ("poisson", "negative-binomial")

ELLIPSE = np.sqrt(-2 * np.log(1 - 0.9))
"""The radius, in deviations, that holds 90% of a Gaussian in the plane."""


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows with their best labels and memberships. `starts` are those of the sequences.

    With `groups`, a label stands for all the states of that group. Under a baseline, the `values` are
    what it leaves of the `raw` rows, and `expected` is the baseline at each row's state.
    """

    values: Float[Array, "n d"]
    labels: Int[Array, " n"]
    memberships: Float[Array, "n K"]
    starts: Int[Array, " S"]
    names: list[str]
    groups: Int[Array, " K"] | None = None
    raw: Float[Array, "n d"] | None = None
    expected: Float[Array, "n d"] | None = None

    @classmethod
    def of(cls, result: Result, rows: Rows) -> Self:
        if not result.is_series:
            rows = rows.thinned(POINTS)
        rows = result.fit.residuals(rows)
        arguments = result.fit.data(rows), result.fit.model, result.fit.labelling
        # Between dollar signs Matplotlib would read mathematics.
        names = [name[:40].replace("$", r"\$") for name in result.columns]
        labels, memberships = decode.best_path(*arguments), decode.memberships(*arguments)
        found = cls(np.asarray(rows.values[:, : len(names)]), labels, memberships, rows.bounds[:-1], names)
        if not isinstance(rows, Residuals) or rows.raw is None or rows.baseline is None:
            return found
        expected = rows.expected(result.fit.in_data_units.mean[labels])
        return replace(found, raw=np.asarray(rows.raw.values), expected=expected)

    @cached_property
    def states(self) -> Int[Array, " used"]:
        return np.unique(self.labels)

    @property
    def font_size(self) -> int:
        return 9 if len(self.states) <= 12 else 7 if len(self.states) <= 24 else 5

    def sample(self, stop: int) -> Int[Array, " m"]:
        """Rows before `stop`, at random, since every nth could keep step with a cycle."""
        return np.sort(np.random.default_rng(0).choice(stop, min(stop, POINTS), replace=False))

    @cached_property
    def telling_columns(self) -> list[int]:
        """The columns, by the share of their variance that the labels explain. Two keep their own order."""
        shown = self.sample(len(self.labels))
        frame = pd.DataFrame(self.values[shown])
        explained = frame.groupby(self.labels[shown]).transform("mean").var() / frame.var()
        order = explained.sort_values(ascending=False, kind="stable").index.tolist()
        return sorted(order[:2]) + order[2:]


def _gaussians(
    result: Result, data: Labelled, state: int, columns: list[int]
) -> list[tuple[float, Array, Array]]:
    """The weight, mean and covariance of each of a state's components, over these columns."""
    weights, means, covariances = (part[state] for part in result.components)
    if data.groups is not None:
        own = data.groups == state
        weights, (means, covariances) = (
            result.fit.posterior.weights.mean()[own],
            (x[own, 0] for x in result.components[1:]),
        )
        weights = weights / weights.sum()
    if covariances.ndim == means.ndim:
        covariances = covariances[..., None] * np.eye(means.shape[-1])
    parts = zip(weights, means[:, columns], covariances[:, columns][..., columns], strict=True)
    return [part for part in parts if part[0] > 0.1 / len(means)]


def _are_gaussian(result: Result, columns: list[int]) -> bool:
    return {result.families[column] for column in columns} == {
        "gaussian"
    } and "covariate" not in result.families


def _badge(axes: Axes, state: int, x: float, y: float, size: int) -> None:
    box = {"boxstyle": "circle,pad=0.25", "facecolor": colour(state), "edgecolor": "white"}
    axes.text(x, y, str(state), color=ink(state), size=size, ha="center", va="center", bbox=box, zorder=5)


def _draw_histogram(axes: Axes, result: Result, data: Labelled, column: int) -> None:
    values = data.values[:, column]
    seen = ~np.isnan(values)
    edges = np.histogram_bin_edges(values[seen], int(np.clip(2 * np.sqrt(seen.sum()), 10, 200)))
    family = result.families[column]
    if family in COUNTS:
        # Bins of a fractional width would hold different numbers of values.
        width = np.ceil(np.diff(edges)[0] + 1e-9)
        edges = np.arange(np.floor(edges[0]) - 0.5, edges[-1] + width, width)
    grid = np.linspace(edges[0], edges[-1], 1000)
    for state in data.states:
        counts = np.histogram(values[seen & (data.labels == state)], edges)[0]
        axes.stairs(counts, edges, fill=True, color=colour(state), alpha=0.55)
        for weight, mean, variance in (
            _gaussians(result, data, state, [column]) if _are_gaussian(result, [column]) else []
        ):
            mass = norm.cdf(
                grid + np.diff(edges)[0] * np.array([[-0.5], [0.5]]), mean[0], np.sqrt(variance[0, 0])
            )
            expected = weight * counts.sum() * (mass[1] - mass[0])
            axes.plot(grid, np.where(expected > 0.01 * expected.max(), expected, np.nan), color=colour(state))
        if counts.any():
            _badge(axes, state, edges[counts.argmax() :][:2].mean(), counts.max(), data.font_size)
    axes.margins(y=0.1)
    axes.locator_params("x", nbins=6)
    axes.set(xlabel=data.names[column], ylabel="rows", title="Values by label")


def _spelt(result: Result, column: int, levels: Array) -> list[str]:
    names = result.categories.get(result.columns[column])
    return [(names[int(level)][:20] if names else f"{level:g}").replace("$", r"\$") for level in levels]


def _draw_categories(axes: Axes, result: Result, data: Labelled, column: int) -> None:
    shares = pd.crosstab(data.values[:, column], data.labels, normalize="columns")
    width = 0.8 / shares.shape[1]
    for place, state in enumerate(shares):
        left = np.arange(len(shares)) - 0.4 + place * width
        axes.bar(left, 100 * shares[state], width, align="edge", color=colour(int(state)), label=str(state))
    axes.set_xticks(range(len(shares)), _spelt(result, column, shares.index), rotation=90 * (len(shares) > 6))
    axes.set(xlabel=data.names[column], ylabel="% of the label's rows", title="Categories by label")
    axes.legend(fontsize=8, ncols=1 + shares.shape[1] // 8)


def _suit(axis: Axis, result: Result, data: Labelled, column: int) -> None:
    """Name categories, mark angles, and spread out positive values."""
    family, values = result.families[column], data.values[:, column]
    if family == "categorical":
        levels = np.unique(values[~np.isnan(values)])
        axis.set_ticks(levels, _spelt(result, column, levels))
    elif family == "von-mises":
        axis.set_major_locator(MultipleLocator(np.pi / 2))
        axis.set_major_formatter(lambda angle, _: f"{angle / np.pi:g}π")
    elif family in ("gamma", "lognormal") and not (values == 0).any():
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]


def draw_rows(axes: Axes, result: Result, data: Labelled, columns: list[int]) -> None:
    """Two columns against each other with each Gaussian's ellipse, or a histogram or bars of one."""
    if categorical := [column for column in columns if result.families[column] == "categorical"]:
        return _draw_categories(axes, result, data, categorical[0])
    if len(columns) == 1:
        return _draw_histogram(axes, result, data, columns[0])
    shown = data.sample(len(data.labels))
    points, labels = data.values[shown][:, columns], data.labels[shown]
    jitter = np.isin([result.families[column] for column in columns], COUNTS)
    points = points + jitter * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)
    complete, sureness = ~np.isnan(points).any(1), data.memberships[shown, labels]
    area = np.clip(12_000 / len(shown), 2, 18) * (0.6 if result.is_series else 1.5)
    angles = np.linspace(0, 2 * np.pi, 100)
    for state in data.states:
        own = complete & (labels == state)
        if own.any():
            axes.scatter(
                points[own, 0], points[own, 1], area, colour(state), marker=MARKERS[state % len(MARKERS)],
                alpha=np.clip(0.8 * sureness[own] ** 2, 0.1, 1), linewidths=0, rasterized=True,
            )  # fmt: skip
            # The middle of a ring is no part of it.
            offsets = (points[own] - np.median(points[own], axis=0)) / (
                np.ptp(points[complete], axis=0) + 1e-300
            )
            x, y = points[own][(offsets**2).sum(1).argmin()]
            _badge(axes, state, x, y, data.font_size)
    _suit(axes.xaxis, result, data, columns[0])
    _suit(axes.yaxis, result, data, columns[1])
    # The rows set the limits: a wide ellipse would shrink them to a dot.
    axes.margins(0.08)
    axes.set(
        xlim=axes.get_xlim(),
        ylim=axes.get_ylim(),
        xlabel=data.names[columns[0]],
        ylabel=data.names[columns[1]],
    )
    for state in data.states if _are_gaussian(result, columns) else ():
        for _, mean, covariance in _gaussians(result, data, state, columns):
            deviation = np.sqrt(np.diagonal(covariance))
            phase = np.arccos(np.clip(covariance[0, 1] / deviation.prod(), -1, 1))
            outline = mean + ELLIPSE * deviation * np.cos(angles[:, None] + [0, phase])
            axes.plot(*outline.T, color=colour(state), linewidth=1.2)
    gaps = f"\n{1 - complete.mean():.1%} of rows lack a value and are not shown" * (not complete.all())
    axes.set_title(
        ("90% ellipses; p" if _are_gaussian(result, columns) else "P") + f"ale rows are in doubt{gaps}"
    )


def _mark_sequences(axes: Axes, data: Labelled, stop: int) -> None:
    starts = data.starts[(data.starts > 0) & (data.starts < stop)]
    if len(starts) <= 50:
        axes.vlines(
            starts - 0.5, 0, 1, transform=axes.get_xaxis_transform(), colors="k", linestyles=":", lw=0.8
        )
    axes.set_xlim(-0.5, stop - 0.5)


def draw_series(axes: Axes, result: Result, data: Labelled, column: int, stop: int) -> None:
    """A column's first `stop` rows against time."""
    values, shown = (data.values if data.raw is None else data.raw)[:stop, column], data.sample(stop)
    if stop > POINTS:
        # The range of each bin keeps the spikes that the sample misses.
        edges = np.linspace(0, stop, BINS, endpoint=False).astype(int)
        axes.fill_between(
            edges, np.fmin.reduceat(values, edges), np.fmax.reduceat(values, edges), color="0.88", lw=0
        )
    else:
        breaks = data.starts[data.starts < stop]
        axes.plot(
            np.insert(shown, breaks, breaks), np.insert(values, breaks, np.nan), color="0.8", lw=0.6, zorder=0
        )
    colours = np.array([to_rgb(colour(state)) for state in range(data.labels.max() + 1)])
    area = np.clip(6000 / len(shown), 1.5, 12)
    axes.scatter(shown, values[shown], area, colours[data.labels[shown]], linewidths=0, rasterized=True)
    if data.expected is not None:
        # Within a stay the line is the baseline. It breaks where the state or the sequence changes.
        breaks = (
            np.flatnonzero(
                np.diff(data.labels[shown]) | np.diff(np.searchsorted(data.starts, shown, "right"))
            )
            + 1
        )
        line = np.insert(data.expected[shown, column], breaks, np.nan)
        axes.plot(np.insert(shown, breaks, 0), line, color="k", lw=0.7)
    axes.set_ylabel(data.names[column])
    _suit(axes.yaxis, result, data, column)
    _mark_sequences(axes, data, stop)


def draw_lanes(axes: Axes, data: Labelled, stop: int) -> None:
    """A lane for each state, filled as far up as the state is probable."""
    edges = np.linspace(0, stop, min(stop, BINS) + 1).astype(int)
    shares = np.add.reduceat(data.memberships[:stop], edges[:-1]) / np.diff(edges)[:, None]
    for lane, state in enumerate(data.states):
        floor = lane + 0.43
        axes.axhspan(floor - 0.86, floor, color="0.95", lw=0, zorder=0)
        axes.stairs(
            floor - 0.86 * shares[:, state], edges - 0.5, baseline=floor, fill=True, color=colour(state)
        )
    axes.set_yticks(range(len(data.states)), map(str, data.states), fontsize=data.font_size)
    axes.set(ylim=(len(data.states) - 0.5, -0.5), ylabel="P(state)", xlabel="row")
    _mark_sequences(axes, data, stop)
