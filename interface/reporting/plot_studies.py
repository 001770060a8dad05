"""A strip for each subject, the profiles of latent classes, and the states' shares against a covariate."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from ...inference.data.rows import Rows
from ...models.tree import Array
from . import palette
from .picture import Picture
from .result import Result

FEWEST_STRIPS, MOST_STRIPS = 4, 100
MOST_NAMED = 40
"""With more strips, only some have their subject's name."""

STRIP_CELLS = 1200

MOST_ITEMS = 60
MOST_CLASSES = 12
MOST_LEVELS = 9
"""Of an item in a profile. Any later ones are pooled."""

DAY = 86_400
UNITS = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}


def _since_first(rows: Rows, subject: Int[Array, " n"], is_dated: bool) -> tuple[Array, str]:
    """Where each row lies along its strip, and in which unit."""
    first = np.searchsorted(subject, subject)
    sequence_steps = np.zeros(1) if rows.elapsed is None else rows.elapsed
    if rows.time is None or not sequence_steps.any() or (np.diff(rows.time)[np.diff(subject) == 0] < 0).any():
        return np.arange(len(rows)) - first + 0.0, "row of the subject"
    if not is_dated:
        return rows.time, "time"
    # Long gaps would leave nothing to see of the rows, so each shrinks to a twentieth of a record.
    steps = np.where(np.diff(subject) == 0, np.diff(rows.time), 0)
    longest = max(np.bincount(subject, sequence_steps).max() / 20, sequence_steps.max())
    place = np.append(0, np.cumsum(np.minimum(steps, longest)))
    place -= place[first]
    unit = next((name for name, length in UNITS.items() if place.max() >= 3 * length), "seconds")
    note = ", with long gaps shortened" if (steps > longest).any() else ""
    return place / UNITS[unit], f"{unit} from the subject's first row{note}"


def strips_height(rows: Rows) -> float:
    """Inches that `draw_strips` needs, or 0 if the subjects are so few that their rows can be shown."""
    count = 1 if rows.subject is None else len(np.unique(rows.subject))
    return 0.0 if count < FEWEST_STRIPS else 1.2 + 0.14 * min(max(count, 8), MOST_NAMED)


def draw_strips(
    axes: Axes, rows: Rows, labels: Int[Array, " n"], names: list[Any] | None, is_dated: bool
) -> None:
    """A row's colour lasts until the subject's next row, and a gap is blank. `labels` go with `rows`."""
    assert rows.subject is not None
    subjects = np.unique(rows.subject)
    shown = subjects[np.unique(np.linspace(0, len(subjects) - 1, MOST_STRIPS).round().astype(int))]
    starts, unit = _since_first(rows, rows.subject, is_dated)
    steps, is_inner = np.diff(starts), rows.steps[1:] > 0
    usual = np.median(steps[is_inner & (steps > 0)]) if (is_inner & (steps > 0)).any() else 1.0
    stops = starts + np.append(np.where(is_inner, steps, usual), usual)
    is_shown = np.isin(rows.subject, shown)
    span = starts[is_shown].min(), stops[is_shown].max()
    cells = span[0] + (np.arange(STRIP_CELLS) + 0.5) * np.ptp(span) / STRIP_CELLS
    colours = np.array([to_rgba(palette.colour(k)) for k in range(labels.max() + 1)])
    # Each strip is four lines of the image, and a blank one parts it from the next.
    image = np.zeros((len(shown), 5, STRIP_CELLS, 4))
    for strip, subject in zip(image, shown, strict=True):
        own = np.flatnonzero(rows.subject == subject)
        latest = own[np.maximum(np.searchsorted(starts[own], cells, side="right") - 1, 0)]
        is_covered = (starts[latest] <= cells) & (cells < stops[latest])
        strip[: 4 if len(shown) <= MOST_NAMED else 5, is_covered] = colours[labels[latest[is_covered]]]
    extent = (*span, len(shown) - 0.4, -0.4)
    axes.imshow(image.reshape(-1, STRIP_CELLS, 4), aspect="auto", interpolation="nearest", extent=extent)
    ticks = np.arange(0, len(shown), -(-len(shown) // MOST_NAMED))
    texts = [str(names[each] if names else each)[:20] for each in shown[ticks]]
    axes.set_yticks(ticks, texts, size=7, parse_math=False)
    some = f" ({len(shown)} of {len(subjects):,})" if len(shown) < len(subjects) else ""
    axes.set(title=f"States by subject{some}", xlabel=unit, ylabel="subject")
    handles = [Patch(color=colours[k], label=f"state {k}") for k in np.unique(labels)[:20]]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)


def _items(result: Result) -> list[int]:
    return [place for place, family in enumerate(result.families) if family == "categorical"]


def profiles_height(result: Result) -> float:
    """Inches that `draw_profiles` needs, or 0 unless most of a mixture's columns are categories."""
    count, modelled = len(_items(result)), sum(family != "covariate" for family in result.families)
    return 0.0 if result.is_series or 2 * count <= modelled else 1.8 + 0.25 * min(max(count, 6), MOST_ITEMS)


def draw_profiles(figure: SubFigure | Figure, result: Result, rows: Rows, shares: Array) -> None:
    """A panel for each class, with a bar for each item that divides into its answers.

    `shares` holds the rows' probabilities of the classes, which weight their answers.
    """
    items, classes = _items(result)[:MOST_ITEMS], np.flatnonzero(result.used)[:MOST_CLASSES]
    shares = shares * rows.weights[:, None]
    tables, answers = np.zeros((len(items), MOST_LEVELS, len(classes))), []
    for table, place in zip(tables, items, strict=True):
        column = np.asarray(rows.values[:, place], float)
        levels, codes = np.unique(column[~np.isnan(column)], return_inverse=True)
        np.add.at(table, np.minimum(codes, MOST_LEVELS - 1), shares[~np.isnan(column)][:, classes])
        spelt = result.categories.get(result.columns[place])
        texts = [spelt[int(level)] if spelt else f"{level:g}" for level in levels]
        answers.append(texts if len(texts) <= MOST_LEVELS else [*texts[: MOST_LEVELS - 1], "others"])
    tables /= np.maximum(tables.sum(1, keepdims=True), 1e-300)
    most, is_common = max(map(len, answers)), all(each == answers[0] for each in answers)
    panels = figure.subplots(1, len(classes), sharey=True, squeeze=False)[0]
    for axes, table, k in zip(panels, np.moveaxis(tables, -1, 0), classes, strict=True):
        lefts = np.cumsum(table, axis=1) - table
        for level in range(most):
            depth = 0.15 + 0.7 * level / max(most - 1, 1)
            label = answers[0][level] if is_common and k == classes[0] else None
            bars = axes.barh(
                range(len(items)),
                table[:, level],
                left=lefts[:, level],
                color=colormaps["YlGnBu"](depth),
                label=label,
            )
            if not is_common:
                room = table[:, level] * 130 / len(classes)
                texts = [
                    own[level] if level < len(own) and len(own[level]) < fits else ""
                    for own, fits in zip(answers, room, strict=True)
                ]
                axes.bar_label(
                    bars,
                    texts,
                    label_type="center",
                    size=7,
                    color="w" if depth > 0.55 else "k",
                    parse_math=False,
                )
        axes.set_title(f"cluster {k}: {shares[:, k].sum() / shares.sum():.0%}", color=palette.colour(k))
        axes.set(
            xlim=(0, 1), ylim=(len(items) - 0.5, -0.5), xticks=[0, 0.5, 1], xticklabels=["0", "0.5", "1"]
        )
    panels[0].set_yticks(
        range(len(items)), [result.columns[place][:30] for place in items], size=8, parse_math=False
    )
    some = f", for {len(items)} of {len(_items(result))} items" if len(items) < len(_items(result)) else ""
    figure.supxlabel(f"share of each answer{some}", size=10)
    if is_common:
        handles = panels[0].get_legend_handles_labels()
        legend = panels[-1].legend(
            *handles, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def stationary_figure(table: pd.DataFrame, noun: str, level: float) -> Figure:
    """Of a table by one covariate and the state: lines with bands, or for a few values points with bars."""
    figure = Picture(figsize=(7, 4.2), layout="constrained", dpi=110)
    axes, values = figure.subplots(), table.index.get_level_values(0).unique()
    states = table.index.get_level_values(1).unique()
    is_line = values.dtype.kind in "iuf" and len(values) > 2
    for number, k in enumerate(states):
        own, colour, label = table.xs(k, level=1), palette.colour(k), f"{noun} {k}"
        if is_line:
            own = own.sort_index()
            axes.plot(own.index, own["estimate"], color=colour, label=label)
            axes.fill_between(own.index, own["lower"], own["upper"], color=colour, alpha=0.2, lw=0)
        else:
            places = np.arange(len(values)) + 0.4 * ((number + 0.5) / len(states) - 0.5)
            axes.plot(places, own["estimate"], "o", color=colour, label=label)
            axes.vlines(places, own["lower"], own["upper"], color=colour)
            axes.set_xticks(range(len(values)), map(str, values), parse_math=False)
    axes.set_xlabel(str(table.index.names[0]), parse_math=False)
    what = "Long-run share of each state" if noun == "state" else "Probability of each cluster"
    axes.set(
        ylim=(0, 1),
        ylabel="share",
        title=what if table["lower"].isna().all() else f"{what}, with {level:.0%} intervals",
    )
    axes.legend(frameon=False)
    return figure
