"""The patterns of a series: the window around each row, at several widths, named by its nearest centre."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from ...models.tree import Array, stored
from ..data.rows import Rows

LEVEL, SHAPE, SLOPE = range(3)
"""How a window is seen: as it is, without its level and size, and as its steps without their size."""

WIDTHS = (4, 8, 16, 32, 64, 128)

TAPS = 16
"""A wider window is averaged down to this many values."""

LEVELS = 8
"""The patterns of a codebook that sees the level. With more, a slow drift would pass for a row of regimes."""

ROWS_PER_LEVEL = 128
"""A short series has fewer levels, since it takes many rows to tell a drift from a change."""

ROWS_PER_PATTERN = 48
FEWEST_PATTERNS, MOST_PATTERNS = 32, 128

SEEN = 2048
"""The windows from which the centres are placed. They only have to divide the windows about evenly."""

CHUNK = 4096
MISSING = 255

FLAT = 1e-5
"""A window that varies by less than this share of its column's spread has no shape."""


class _Windows(NamedTuple):
    """Row t's window is `taps[place[t]]`. It `is_seen` if it lies in one sequence, and is mostly there."""

    taps: Float[Array, "m taps"]
    place: Int[Array, " n"]
    is_seen: Array
    delay: Float[Array, " n"] | None

    def of(self, rows: slice | Array) -> Float[Array, "r taps"]:
        windows = self.taps[self.place[rows]]
        if self.delay is not None:
            windows += self.delay[rows, None] * (self.taps[self.place[rows] + 1] - windows)
        return windows


def _filled(values: Float[Array, " n"]) -> Float[Array, " n"]:
    seen = np.flatnonzero(~np.isnan(values))
    if len(seen) in (0, len(values)):
        return np.nan_to_num(values)
    return np.interp(np.arange(len(values)), seen, values[seen])


def _moving_mean(values: Array, width: int) -> Float[Array, " m"]:
    sums = np.append(0, np.cumsum(values))
    return (sums[width:] - sums[:-width]) / width


def _windows(column: Float[Array, " n"], bounds: Int[Array, " S+1"], width: int) -> _Windows:
    lengths, step = np.diff(bounds), max(width // TAPS, 1)
    values = np.concatenate([*map(_filled, np.split(column, bounds[1:-1])), np.zeros(width)])
    values = _moving_mean(values, step) if step > 1 else values
    place = np.arange(len(column)) - width // 2
    is_seen = (place >= bounds[:-1].repeat(lengths)) & (place + width <= bounds[1:].repeat(lengths))
    place = np.maximum(place, 0)
    is_seen &= _moving_mean(np.pad(np.isnan(column), (0, width)), width)[place] <= 0.5
    # Wide windows see how the rows fall within a cycle, which drifts if its length is nearly a whole number.
    # A random part of a row hides that.
    delay = np.random.default_rng(0).random(len(column)) if step > 1 else None
    return _Windows(sliding_window_view(values, width - step + 1)[:, ::step], place, is_seen, delay)


def _viewed(windows: Float[Array, "n taps"], view: int) -> Float[Array, "n m"]:
    if view == LEVEL:
        return windows.astype(np.float32)
    points = windows - windows.mean(1, keepdims=True) if view == SHAPE else np.diff(windows, axis=1)
    return (points / (np.sqrt(np.einsum("ij,ij->i", points, points))[:, None] + FLAT)).astype(np.float32)


def _nearest(points: Float[Array, "n m"], centers: Float[Array, "M m"]) -> Int[Array, " n"]:
    closeness = points @ centers.T
    closeness -= (centers**2).sum(1) / 2
    return closeness.argmax(1)


def _centers(points: Float[Array, "n m"], size: int) -> Float[Array, "M m"]:
    """A few rounds of k-means from the first points, which are in random order. Equal centres become one."""
    centers = points[:size]
    # Where one of only a few centres lies matters more, and is cheap to settle.
    for _ in range(3 if size > LEVELS else 12):
        members = (_nearest(points, centers) == np.arange(len(centers))[:, None]).astype(np.float32)
        members = members[members.any(1)]
        centers = members @ points / members.sum(1, keepdims=True)
    return centers


@stored("codebooks")
@dataclass(frozen=True, eq=False)
class Codebooks:
    """Codebook v takes windows of `widths[v]` rows of `columns[v]`, and has the first `sizes[v]` centres.

    `center` and `unit` scale the columns of the series.
    """

    center: Float[Array, " d"]
    unit: Float[Array, " d"]
    columns: Int[Array, " V"]
    widths: Int[Array, " V"]
    views: Int[Array, " V"]
    sizes: Int[Array, " V"]
    centers: Float[Array, "V M taps"]

    @classmethod
    def learn(cls, rows: Rows, block: float, rng: np.random.Generator) -> Self:
        """For each column that has a value, and each width that fits in a block of so many rows."""
        size = int(np.clip(2 ** round(np.log2(len(rows) / ROWS_PER_PATTERN)), FEWEST_PATTERNS, MOST_PATTERNS))
        levels = int(np.clip(len(rows) // ROWS_PER_LEVEL, 2, LEVELS))
        d, found, books = rows.values.shape[1], [], []
        center, unit = np.zeros(d), np.ones(d)
        for j in range(d):
            column = np.asarray(rows.values[:, j], float)
            if np.isnan(column).all():
                continue
            center[j] = np.nanmedian(column)
            unit[j] = np.nanmean(np.abs(column - center[j])) or 1.0
            for width in (1, *(each for each in WIDTHS if each <= max(block, WIDTHS[0]))):
                windows = _windows((column - center[j]) / unit[j], rows.bounds, width)
                seen = np.flatnonzero(windows.is_seen)
                some = windows.of(rng.choice(seen, min(len(seen), SEEN), replace=False))
                for view in (LEVEL, SHAPE, SLOPE)[: 1 if width == 1 else 3] if len(some) else ():
                    centers = _centers(_viewed(some, view), levels if view == LEVEL else size)
                    found.append((j, width, view, len(centers)))
                    books.append(np.pad(centers, [(0, size - len(centers)), (0, TAPS - centers.shape[1])]))
        if not books:
            raise ValueError("X holds no values: every cell is missing.")
        columns, widths, views, sizes = np.array(found).T
        return cls(center, unit, columns, widths, views, sizes, np.array(books))

    def fit_in(self, block: float) -> Bool[Array, " V"]:
        """The codebooks that can tell blocks of so many rows apart, or all if none can."""
        tells = (self.widths <= max(block, WIDTHS[0])) & (self.sizes > 1)
        return tells if tells.any() else np.ones_like(tells)

    def only(self, index: Array) -> Self:
        _, _, *by_codebook = vars(self).values()
        return type(self)(self.center, self.unit, *(each[index] for each in by_codebook))

    def codes(self, rows: Rows) -> UInt8[Array, "V n"]:
        """Each row's pattern in each codebook, or `MISSING`."""
        codes = np.empty((len(self.sizes), len(rows)), np.uint8)
        for (j, width), group in groupby(range(len(codes)), lambda v: (self.columns[v], self.widths[v])):
            column = (np.asarray(rows.values[:, j], float) - self.center[j]) / self.unit[j]
            windows, books = _windows(column, rows.bounds, width), list(group)
            for start in range(0, len(rows), CHUNK):
                chunk = windows.of(slice(start, start + CHUNK))
                for v in books:
                    points = _viewed(chunk, self.views[v])
                    centers = self.centers[v, : self.sizes[v], : points.shape[1]]
                    codes[v, start : start + CHUNK] = _nearest(points, centers)
            codes[np.ix_(books, ~windows.is_seen)] = MISSING
        return codes

    def count(
        self, codes: UInt8[Array, "V n"], shares: list[tuple[Int[Array, " n"], Array | None]], n_bins: int
    ) -> Float[Array, "n_bins V M"]:
        """How often each pattern occurs in each bin. `shares` pairs a bin for each row with its weight."""
        size = self.centers.shape[1]
        counts = np.zeros((n_bins, len(codes), size))
        for bins, weight in shares:
            offset = bins * (size + 1)
            for v, own in enumerate(codes):
                cells = np.bincount(offset + np.minimum(own, size), weight, n_bins * (size + 1))
                counts[:, v] += cells.reshape(n_bins, -1)[:, :size]
        return counts
