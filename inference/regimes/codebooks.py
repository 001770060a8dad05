"""The patterns of a series: the window around each row, at several widths, named by its nearest centre."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from ...models.tree import Array, stored
from ..data.rows import Rows

LEVEL, SHAPE, SLOPE, SIZE, COUPLING = range(5)
"""How a window is seen: as it is, without its level and size, as its steps without their size, as the size
of its steps alone, and as its correlations with the window of another column."""

WIDTHS = (4, 8, 16, 32, 64, 128)

TAPS = 16
"""A wider window is averaged down to this many values."""

LEVELS = 8
"""The patterns of a codebook that sees a level, a size or a coupling, which vary in few dimensions."""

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


def filled(values: Float[Array, " n"]) -> Float[Array, " n"]:
    seen = np.flatnonzero(~np.isnan(values))
    if len(seen) in (0, len(values)):
        return np.nan_to_num(values)
    return np.interp(np.arange(len(values)), seen, values[seen])


def _moving_mean(values: Array, width: int) -> Float[Array, " m"]:
    sums = np.append(0, np.cumsum(values))
    return (sums[width:] - sums[:-width]) / width


def _windows(column: Float[Array, " n"], bounds: Int[Array, " S+1"], width: int) -> _Windows:
    lengths, step = np.diff(bounds), max(width // TAPS, 1)
    values = np.concatenate([*map(filled, np.split(column, bounds[1:-1])), np.zeros(width)])
    values = _moving_mean(values, step) if step > 1 else values
    place = np.arange(len(column)) - width // 2
    is_seen = (place >= bounds[:-1].repeat(lengths)) & (place + width <= bounds[1:].repeat(lengths))
    place = np.maximum(place, 0)
    is_seen &= _moving_mean(np.pad(np.isnan(column), (0, width)), width)[place] <= 0.5
    # Wide windows see how the rows fall within a cycle, which drifts if its length is nearly a whole number.
    # A random part of a row hides that.
    delay = np.random.default_rng(0).random(len(column)) if step > 1 else None
    return _Windows(sliding_window_view(values, width - step + 1)[:, ::step], place, is_seen, delay)


def _windows_of(
    rows: Rows, center: Array, unit: Array, column: int, partner: int, width: int
) -> tuple[list[_Windows], Bool[Array, " n"]]:
    """Those of a column and of its partner, if that is another, and the rows at which all are seen."""
    windows = [
        _windows((np.asarray(rows.values[:, j], float) - center[j]) / unit[j], rows.bounds, width)
        for j in dict.fromkeys([column, partner])
    ]
    return windows, windows[0].is_seen & windows[-1].is_seen


def _viewed(view: int, windows: Float[Array, "n taps"], partner: Array = None) -> Float[Array, "n m"]:
    if view == LEVEL:
        return windows.astype(np.float32)
    if view == SIZE:
        return np.log(np.abs(np.diff(windows, axis=1)).mean(1, keepdims=True) + FLAT).astype(np.float32)
    if view == COUPLING:
        a, b = _viewed(SHAPE, windows), _viewed(SHAPE, partner)
        lagged = [(a, b), (a[:, 1:], b[:, :-1]), (a[:, :-1], b[:, 1:])]
        return np.column_stack([np.einsum("ij,ij->i", *pair) for pair in lagged])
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

    `center` and `unit` scale the columns of the series. A codebook of couplings also reads `partners[v]`.
    """

    center: Float[Array, " d"]
    unit: Float[Array, " d"]
    columns: Int[Array, " V"]
    widths: Int[Array, " V"]
    views: Int[Array, " V"]
    sizes: Int[Array, " V"]
    centers: Float[Array, "V M taps"]
    partners: Int[Array, " V"] | None = None

    @classmethod
    def learn(cls, rows: Rows, block: float, pairs: list[tuple[int, int]], rng: np.random.Generator) -> Self:
        """For each column that has a value and each of the pairs, at each width that fits in a block."""
        # The square-root rule for a histogram's bins, as a power of two that a byte can hold.
        size = int(np.clip(2 ** np.ceil(np.log2(len(rows)) / 2), LEVELS, (MISSING + 1) // 2))
        # Levels are a power of two too, and no more than the rows of a block could fill.
        levels = int(np.clip(2 ** np.floor(np.log2(block)), 2, LEVELS))
        d, found, books = rows.values.shape[1], [], []
        center, unit = np.zeros(d), np.ones(d)
        present = [j for j in range(d) if not np.isnan(rows.values[:, j]).all()]
        if not present:
            raise ValueError("X holds no values: every cell is missing.")
        for j in present:
            column = np.asarray(rows.values[:, j], float)
            center[j] = np.nanmedian(column)
            unit[j] = np.nanmean(np.abs(column - center[j])) or 1.0
        widths = [1, *(each for each in WIDTHS if each <= max(block, WIDTHS[0]))]
        for (j, partner), width in product([*zip(present, present, strict=True), *pairs], widths):
            if j == partner:
                views = [LEVEL] if width == 1 else [LEVEL, SHAPE, SLOPE, SIZE]
            else:
                views = [] if width == 1 else [COUPLING]
            windows, is_seen = _windows_of(rows, center, unit, j, partner, width)
            seen = np.flatnonzero(is_seen)
            chosen = rng.choice(seen, min(len(seen), SEEN), replace=False)
            some = [each.of(chosen) for each in windows]
            for view in views if len(chosen) else ():
                centers = _centers(_viewed(view, *some), size if view in (SHAPE, SLOPE) else levels)
                found.append((j, partner, width, view, len(centers)))
                books.append(np.pad(centers, [(0, size - len(centers)), (0, TAPS - centers.shape[1])]))
        columns, partners, *rest = np.array(found).T
        return cls(center, unit, columns, rest[0], rest[1], rest[2], np.array(books), partners)

    @property
    def seconds(self) -> Int[Array, " V"]:
        """The partner of each codebook, or its own column. Older model files name no partners."""
        return self.columns if self.partners is None else self.partners

    @property
    def sources(self) -> Bool[Array, "S V"]:
        """The codebooks of each column, and of each pair of columns."""
        source = self.columns * len(self.unit) + self.seconds
        return source == np.unique(source)[:, None]

    def fit_in(self, block: float) -> Bool[Array, " V"]:
        """The codebooks that can tell blocks of so many rows apart, or all if none can."""
        tells = (self.widths <= max(block, WIDTHS[0])) & (self.sizes > 1)
        return tells if tells.any() else np.ones_like(tells)

    def only(self, index: Array) -> Self:
        names = ("columns", "widths", "views", "sizes", "centers")
        return replace(
            self, partners=self.seconds[index], **{name: getattr(self, name)[index] for name in names}
        )

    def by_window(self) -> Iterator[tuple[int, int, int, list[int]]]:
        """A column, its partner and a width, with the codebooks that read those windows."""
        keys = list(zip(self.columns.tolist(), self.seconds.tolist(), self.widths.tolist(), strict=True))
        for key, group in groupby(range(len(keys)), keys.__getitem__):
            yield *key, list(group)

    def name(self, book: int, *windows: Float[Array, "n taps"]) -> Int[Array, " n"]:
        """The patterns of these windows in one codebook."""
        points = _viewed(self.views[book], *windows)
        return _nearest(points, self.centers[book, : self.sizes[book], : points.shape[1]])

    def codes(self, rows: Rows) -> UInt8[Array, "V n"]:
        """Each row's pattern in each codebook, or `MISSING`."""
        codes = np.empty((len(self.sizes), len(rows)), np.uint8)
        for j, partner, width, books in self.by_window():
            windows, is_seen = _windows_of(rows, self.center, self.unit, j, partner, width)
            for start in range(0, len(rows), CHUNK):
                chunk = [each.of(slice(start, start + CHUNK)) for each in windows]
                for v in books:
                    codes[v, start : start + CHUNK] = self.name(v, *chunk)
            codes[np.ix_(books, ~is_seen)] = MISSING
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
