"""Groups of a mixture's components: two belong together unless a dip in density between them is sure.

Gaussians that tile a ring leave ripples in their own density, of which their posterior is sure. So the
mixture only says where to look, and the rows say how dense it is there. `Clusters` states the rules.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform
from scipy.special import betainc, expit, ndtri
from sklearn.neighbors import NearestNeighbors

from ...models.tree import Array
from .cloud import Cloud

ROWS = 20_000
"""Dips are looked for among at most these."""

NEIGHBOURS = 16
"""Components touch if rows of one are among this many nearest to a row of the other."""

DOUBT = 0.02
"""A dip is sure if its doubt is below this, shared out among all the borders."""

DEEP = 1.0
"""Groups that meet only where the log density is this far below both their peaks stay apart."""

SLOPE = 12.0
"""The log odds of a gap for each unit of sureness above 1, as the merges in labelled tables show them."""

LEAST_DOUBT = 1e-100
"""It keeps the sureness of an empty slab finite."""


def _dip(cloud: Cloud, values: Float[Array, "n d"], i: int, j: int) -> float:
    """How sure it is, in deviations, that some slab across the border is emptier than both centres.

    The rows of the two are projected on their discriminant. Counts in two stretches are Poisson, so under
    Jeffreys' priors the posterior of one's share of the rate is a Beta.
    """
    step, spreads = cloud.means[j] - cloud.means[i], cloud.covariances[[i, j]]
    is_full = spreads.ndim == 3
    direction = np.linalg.solve(spreads.sum(0), step) if is_full else step / spreads.sum(0)
    deviations = np.sqrt((spreads @ direction if is_full else spreads * direction) @ direction) + 1e-300
    along, centers = (values - cloud.means[i]) @ direction, np.array([0, step @ direction])
    order = np.argsort(along)
    below = np.cumsum(cloud.shares[order][:, [i, j]].sum(1))

    def count(center: Array, reach: Array) -> Array:
        return np.interp(center + reach, along[order], below, 0) - np.interp(
            center - reach, along[order], below, 0
        )

    grid = np.linspace(0, centers[1], 200)
    logs = (
        np.log(cloud.shares[:, [i, j]].sum(0) / deviations)
        - ((grid[:, None] - centers) / deviations) ** 2 / 2
    )
    border, peaks = grid[np.abs(logs[:, 0] - logs[:, 1]).argmin()], count(centers, deviations)
    lower, unit = (peaks / deviations).argmin(), deviations.min()
    # A wide empty slab is sure even beside a handful of rows. None is narrower than a deviation, since the
    # mixture puts its borders into whatever narrow gaps chance has left.
    reach = unit * 2 ** np.arange(-1, np.log2(max(centers[1] / unit, 2)))[:, None]
    places = border + np.maximum(unit, reach) * np.linspace(-0.75, 0.75, 13)
    slabs, is_between = count(places, reach), (places > reach) & (places + reach < centers[1])
    doubt = betainc(peaks[lower] + 0.5, slabs + 0.5, deviations[lower] / (deviations[lower] + reach))
    return float(-ndtri(max(doubt.min(initial=0.5, where=is_between), LEAST_DOUBT)))


def _sureness(cloud: Cloud) -> Float[Array, "C C"]:
    """Of a dip between each two components, on a scale where 1 is sure enough."""
    labels, size = cloud.labels, len(cloud.means)
    values = np.where(np.isnan(cloud.values), cloud.means[labels], cloud.values)
    k = min(NEIGHBOURS, len(values) - 1)
    distances, neighbours = NearestNeighbors(n_neighbors=k).fit(values).kneighbors()
    distances = np.maximum(distances, 1e-3 * distances[:, -1].mean() + 1e-300)
    # Levina and Bickel's estimate of the dimension in which the rows lie.
    dimension = (k - 1) / (np.log(distances[:, -1:] / distances).sum(1).mean() + 1e-300)
    height = -np.clip(dimension, 1, values.shape[1]) * np.log(distances[:, -1])
    rows, peak = np.bincount(labels), np.array([np.median(height[labels == c]) for c in range(size)])

    ends = np.column_stack([np.repeat(np.arange(len(values)), k), neighbours.ravel()])
    ends = ends[labels[ends[:, 0]] != labels[ends[:, 1]]]
    pairs, which = np.unique(np.sort(labels[ends], axis=1), axis=0, return_inverse=True)
    borders, sure = [], -ndtri(DOUBT / max(len(pairs), 1))
    # Components that do not touch are as surely apart as any, and the farther the more so.
    sureness = squareform(pdist(cloud.means)) - ndtri(LEAST_DOUBT) / sure
    for number, (i, j) in enumerate(pairs):
        across = ends[which == number]
        thinness = max(np.log(k * k / 2 / len(across)), 0)
        local = max(_dip(cloud, values, i, j) / sure, 0)
        sureness[i, j] = sureness[j, i] = local if local > 1 else sureness[i, j]
        if local <= 1:
            saddle = np.median(height[across].min(1)) - thinness / 2
            borders.append((saddle, max(len(np.unique(across)), k / 2), local, i, j))

    # From the densest border down, so that a sparse background cannot join two dense groups.
    summit = np.arange(size)
    for saddle, seen, local, i, j in sorted(borders, reverse=True):
        low, high = sorted((summit[i], summit[j]), key=peak.__getitem__)
        if low != high:
            depth = peak[low] - saddle - sure * np.sqrt(1 / seen + 1 / rows[low])
            sureness[i, j] = sureness[j, i] = max(local, depth / DEEP)
            summit[summit == low] = high
    return sureness


def hierarchy(cloud: Cloud) -> Float[Array, "C-1 4"]:
    """SciPy's linkage over the components. A merge's height is the sureness of a dip."""
    return linkage(squareform(_sureness(cloud), checks=False)) if len(cloud.means) > 1 else np.zeros((0, 4))


def groups(merges: Float[Array, "C-1 4"], count: int | None = None) -> Int[Array, " C"]:
    """Each component's group, after the merges that cross no sure dip, or that leave `count` groups."""
    node = np.arange(len(merges) + 1)
    for step, merge in enumerate(merges[: (merges[:, 2] <= 1).sum() if count is None else len(node) - count]):
        node[np.isin(node, merge[:2])] = len(node) + step
    return np.unique(node, return_inverse=True)[1]


def count_probabilities(merges: Float[Array, "C-1 4"]) -> Float[Array, " C"]:
    """Of 1, 2, … groups, if each merge crosses a true gap by its own chance."""
    probabilities = np.ones(1)
    for is_gap in expit(SLOPE * (merges[:, 2] - 1)):
        probabilities = np.convolve(probabilities, [1 - is_gap, is_gap])
    return probabilities
