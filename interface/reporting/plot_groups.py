"""One figure of clusters that are groups of components."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster.hierarchy import dendrogram

from ...inference.data.rows import Rows
from ...models.tree import Array
from .palette import colour
from .picture import Picture
from .plot_rows import Labelled, draw_rows
from .plots import LINE
from .result import Result


def draw(
    result: Result,
    rows: Rows,
    is_noise: Bool[Array, " n"],
    groups: Int[Array, " K"],
    merges: Float[Array, "C-1 4"],
    selection: pd.DataFrame,
) -> Figure:
    """Noise is drawn as crosses where it falls among the clusters, and does not stretch the axes."""
    is_noise = is_noise & ~is_noise.all()
    data, count = Labelled.of(result, rows.take(np.flatnonzero(~is_noise))), groups.max() + 1
    memberships = data.memberships @ (groups[:, None] == np.arange(count))
    data = replace(data, labels=memberships.argmax(1), memberships=memberships, groups=groups)
    figure = Picture(figsize=(14, 5.5), layout="constrained", dpi=110)
    left, right, last = figure.subplots(1, 3, width_ratios=[1.5, 1, 0.5])
    draw_rows(left, result, data, columns := data.telling_columns[:2])
    if len(columns) == 2:
        left.plot(
            *np.asarray(rows.values)[is_noise][:, columns].T, "x", color="0.3", scalex=False, scaley=False
        )
    last.bar(selection["n_clusters"], selection["q"], color=LINE)
    last.set(title="Probability of the count", xlabel="clusters", ylim=(0, 1.05))
    last.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    if len(merges):
        leaves = dendrogram(merges, ax=right, link_color_func=lambda node: LINE, no_labels=True)["leaves"]
        shades = [colour(group) for group in groups[groups >= 0][leaves]]
        right.scatter(
            5 + 10 * np.arange(len(leaves)), np.zeros(len(leaves)), 50, shades, clip_on=False, zorder=3
        )
    right.axhline(1, color="0.5", linestyle="--", linewidth=0.8)
    right.set_yscale("symlog", linthresh=1)
    right.yaxis.set_major_formatter("{x:g}")
    right.set(title="Hierarchy", xlabel="components", ylabel="sureness of a dip (1 is sure)", xticks=[])
    right.set_ylim(0, 1.5 * merges[:, 2].max(initial=1))
    figure.suptitle(
        f"{count} cluster{'s' * int(count > 1)} from {len(merges) + 1} components, in {len(rows):,} rows"
        + f", {is_noise.sum():,} of them noise" * int(is_noise.any()),
        size=14,
    )
    return figure
