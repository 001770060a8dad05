"""One figure of a comparison of methods."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from . import palette
from .picture import Picture

MARKERS = "osD^v"
MOST_LABELS = 48
"""Beyond this many parameters their names would overlap."""


def _by_method(axes: Axes, values: pd.Series, errors: pd.Series | None = None, fill: str = "full") -> None:
    for place, value in enumerate(values):
        style: dict[str, Any] = {
            "color": palette.colour(place),
            "marker": MARKERS[place % len(MARKERS)],
            "fillstyle": fill,
        }
        axes.errorbar(value, place, xerr=None if errors is None else 2 * errors.iloc[place], **style)
    axes.set_yticks(range(len(values)), values.index)
    axes.set_ylim(len(values) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.ticklabel_format(axis="x", useOffset=False)


def _by_parameter(axes: Axes, parameters: pd.DataFrame, reference: str, column: str, neutral: float) -> None:
    names = parameters.loc[reference].index
    for place, method in enumerate(parameters.index.unique("method")):
        if method != reference:
            values, marker = (
                parameters.loc[method, column].reindex(names),
                MARKERS[place % len(MARKERS)],
            )
            axes.plot(
                np.arange(len(names)), values, marker, color=palette.colour(place), alpha=0.8, label=method
            )
    axes.axhline(neutral, color="0.3", linewidth=0.8, label=reference)
    if len(names) <= MOST_LABELS:
        axes.set_xticks(
            range(len(names)),
            [f"{state}: {name}".lstrip(": ") for state, name in names],
            size=8,
            rotation=90,
            parse_math=False,
        )


def draw(table: pd.DataFrame, parameters: pd.DataFrame, reference: str) -> Figure:
    figure = Picture(figsize=(11, 8), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=[1, 2.8], squeeze=False).flat
    bound, khat, held_out, seconds, agreement = top.subplots(
        1, 5, sharey=True, width_ratios=[1.6, 1, 1.2, 1, 1]
    )
    _by_method(bound, table["elbo"], table["elbo_error"])
    _by_method(bound, table["importance_bound"], table["importance_error"], fill="none")
    bound.set(title="ELBO", xlabel="nats; hollow: importance-weighted")
    for axes, column, title, unit in (
        (khat, "khat", "PSIS k-hat", "reliable below 0.7"),
        (held_out, "held_out", "Held-out density", "nats a row"),
        (seconds, "seconds", "Time to converge", "s, without compiling"),
        (agreement, "agreement", "Labels", f"share as in {reference}"),
    ):
        _by_method(axes, table[column])
        axes.set(title=title, xlabel=unit)
        if table[column].isna().all():
            axes.set(xticks=[], xlabel="not measured")
    khat.axvline(0.7, color="0.3", linewidth=0.8)
    seconds.set_xlim(left=0)

    shift, spread = bottom.subplots(2, 1, sharex=True)
    _by_parameter(shift, parameters, reference, "shift", 0)
    _by_parameter(spread, parameters, reference, "spread_ratio", 1)
    shift.set(title=f"Each parameter against {reference}", ylabel="shift of the mean, in SDs")
    spread.set(ylabel="ratio of SDs", xlabel="state: parameter")
    shift.legend(ncols=len(table), fontsize=9)
    return figure
