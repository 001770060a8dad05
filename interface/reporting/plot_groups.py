"""One figure of clusters that are groups of components."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram

from ...inference.data.rows import Rows
from ...models.tree import Array
from .palette import colour
from .plot_rows import Labelled, draw_rows
from .plots import LINE, Picture
from .result import Result


def draw(result: Result, rows: Rows, groups: Int[Array, " K"], merges: Float[Array, "C-1 4"]) -> Figure:
    data, count = Labelled.of(result, rows), groups.max() + 1
    memberships = data.memberships @ (groups[:, None] == np.arange(count))
    data = replace(data, labels=memberships.argmax(1), memberships=memberships, groups=groups)
    figure = Picture(figsize=(12, 5.5), layout="constrained", dpi=110)
    left, right = figure.subplots(1, 2, width_ratios=[1.3, 1])
    draw_rows(left, result, data, data.telling_columns[:2])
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
        f"{count} cluster{'s' * int(count > 1)} from {len(merges) + 1} components, in {len(rows):,} rows",
        size=14,
    )
    return figure
