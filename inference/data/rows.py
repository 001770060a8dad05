"""Rows on the host, and their padded form for the kernels."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.emissions.columns import Sample
from ...models.layout import Layout
from ...models.tree import Array, pytree

PROFILE_ROWS = 20_000
"""A family reads its default prior from at most these."""

FEWEST_ROWS = 256
"""Smaller shapes would save no time that can be measured, and each costs a compilation."""

SMALL_ROWS = 4096
"""Where the kernels skip the padding, all data up to this size have one shape."""

LANES, GPU_LANES = 16, 2048
"""Sequences that advance side by side: two vectors of a CPU, and enough to occupy a GPU."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Sequences laid end to end. NaN marks a missing cell, and −1 a label that is not known.

    `values` only needs to be sliceable, so it may be memory-mapped or a Dask array. A `subject`, numbered
    from 0, may have several sequences in a row. `time` is in seconds, or in its column's own unit.
    Rows that are encoded for a model also hold the `inputs` on which its weights depend.
    """

    values: Float[Array, "n d"]
    lengths: Int[Array, " S"]
    weight: Float[Array, " n"] | None = None
    known: Int[Array, " n"] | None = None
    subject: Int[Array, " n"] | None = None
    time: Float[Array, " n"] | None = None
    inputs: Float[Array, "n m"] | None = None

    @classmethod
    def single(cls, values: Float[Array, "n d"]) -> Self:
        return cls(values, np.array([len(values)]))

    def __len__(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def bounds(self) -> Int[Array, " S+1"]:
        return np.append(0, np.cumsum(self.lengths))

    @cached_property
    def steps(self) -> Int[Array, " n"]:
        """Each row's index within its sequence."""
        return np.arange(len(self)) - np.repeat(self.bounds[:-1], self.lengths)

    @property
    def elapsed(self) -> Float[Array, " n"] | None:
        """The time from each row to the next, which is zero at the end of a sequence."""
        if self.time is None:
            return None
        return np.append(np.where(self.steps[1:] > 0, np.diff(self.time), 0.0), 0.0)

    @property
    def weights(self) -> Float[Array, " n"]:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def total_weight(self) -> float:
        return float(len(self) if self.weight is None else self.weight.sum())

    @property
    def has_gaps(self) -> bool:
        """Whether any cell is missing. A sum finds that out without an array the size of the data."""
        return bool(np.isnan(self.values.sum(dtype=float)))

    @property
    def layout(self) -> Layout:
        subjects = None if self.subject is None else tuple(self.subject[self.bounds[:-1]].tolist())
        return Layout(tuple(self.lengths.tolist()), self.has_gaps, subjects)

    @property
    def subjects(self) -> Int[Array, " n"]:
        """Each row's subject, numbered in turn. Unless they are named, each sequence is one."""
        if self.subject is None:
            return np.repeat(np.arange(len(self.lengths)), self.lengths)
        return np.cumsum(np.diff(self.subject, prepend=self.subject[0]) != 0)

    def blocks(self, duration: int) -> Int[Array, " n"]:
        """The block of `duration` rows that each row lies in. No block spans two sequences."""
        return np.cumsum(self.steps % duration == 0) - 1

    def between(self, start: int, stop: int) -> Self:
        """A view of these rows. A sequence that is cut begins anew."""
        lengths = np.diff(np.clip(self.bounds, start, stop))
        return self._pick(slice(start, stop), lengths[lengths > 0])

    def take(self, index: Int[Array, " m"]) -> Self:
        """A copy of these rows, in which each run of consecutive ones is a sequence."""
        sequence = np.searchsorted(self.bounds, index, side="right")
        opens = np.flatnonzero(np.append(True, (np.diff(index) != 1) | (np.diff(sequence) != 0)))
        picked = self._pick(index, np.diff(np.append(opens, len(index))))
        return replace(picked, values=np.asarray(picked.values))

    def _pick(self, index: slice | Array, lengths: Int[Array, " S"]) -> Self:
        columns = (self.weight, self.known, self.subject, self.time, self.inputs)
        return type(self)(self.values[index], lengths, *(c if c is None else c[index] for c in columns))

    def without_repeats(self, columns: Bool[Array, " d"]) -> Self:
        """Without the rows that repeat the one before in any of these columns. The sequences stay whole."""
        values = np.asarray(self.values[:, columns])
        index = np.flatnonzero((self.steps == 0) | (values != np.roll(values, 1, axis=0)).all(1))
        return self._pick(index, np.diff(np.searchsorted(index, self.bounds)))

    def with_repeats_missing(self, columns: Bool[Array, " d"]) -> Self:
        repeats = (self.values == np.roll(self.values, 1, axis=0)) & columns & (self.steps > 0)[:, None]
        return replace(self, values=np.where(repeats, np.nan, self.values)) if repeats.any() else self

    def thinned(self, limit: int, run: int = 1) -> Self:
        """At most about `limit` rows in memory, as runs of `run` rows from all over the data."""
        if len(self) <= limit:
            return replace(self, values=np.asarray(self.values))
        # Random places, since even ones could fall in step with a period of the data.
        starts = np.random.default_rng(0).choice(len(self) // run, max(limit // run, 1), replace=False)
        return self.take((np.sort(starts)[:, None] * run + np.arange(run)).ravel())

    def profile(self, names: Sequence[str] = ()) -> Sample:
        """What a family is shown before the fit."""
        some, runs = self.thinned(PROFILE_ROWS), self.thinned(PROFILE_ROWS, run=200)
        values, in_runs = (np.asarray(rows.values, float) for rows in (some, runs))
        return Sample(
            values,
            some.weights,
            self.total_weight,
            in_runs,
            runs.steps,
            self.values,
            names or [f"x{i}" for i in range(values.shape[1])],
        )

    def cuts(self, target: int, block: int | None) -> list[tuple[int, int]]:
        """Ranges of about `target` rows that end between blocks, or with `None` between sequences."""
        cuts = [0]
        while cuts[-1] + target < len(self):
            sequence = np.searchsorted(self.bounds, cuts[-1] + target, side="right") - 1
            if block is None and (count := sequence - np.searchsorted(self.bounds, cuts[-1])) > LANES:
                # Sequences of one length then fill every lane.
                sequence -= count % LANES
            start, stop = self.bounds[sequence : sequence + 2]
            cut = start if block is None else start + (cuts[-1] + target - start) // block * block
            cuts.append(int(cut if cut > cuts[-1] else stop if block is None else min(stop, cut + block)))
        return list(pairwise(cuts if cuts[-1] == len(self) else [*cuts, len(self)]))


@pytree
class Shard:
    """Rows along the last axis, padded to one of a few shapes. Only the first `length` hold anything.

    For blocks, each sequence is padded to a whole number of them. A row of padding has no weight.
    With a `center` and a `unit`, the values are still in the data's units: read them through `scaled`.
    If its sequences are many, `lanes` says where they lie when they advance side by side. The values are
    then in that order, which every iteration needs, and `places` says where each row went.
    `openings` are the first rows of subjects who have probabilities of their own, and `category_places` are
    the model's.
    """

    values: Float[Array, "w n"]
    weight: Float[Array, " n"]
    first: Bool[Array, " n"]
    real: Bool[Array, " n"]
    known: Int[Array, " n"] | None
    pattern: Int[Array, " n"] | None
    patterns: Bool[Array, "P w"] | None
    length: Int[Array, ""]
    center: Float[Array, "w 1"] | None = None
    unit: Float[Array, "w 1"] | None = None
    inputs: Float[Array, "m n"] | None = None
    lanes: Int[Array, "T B"] | None = None
    places: Int[Array, " n"] | None = None
    openings: Int[Array, " S"] | None = None
    category_places: Bool[Array, "c w"] | None = None

    def with_lanes(self, lanes: Int[Array, "T B"]) -> "Shard":
        index, places = lanes.ravel(), np.zeros(len(self.weight), int)
        places[index[index >= 0]] = np.flatnonzero(index >= 0)
        return replace(self, values=self.values.take(index.clip(0), axis=1), lanes=lanes, places=places)

    def in_order(self) -> "Shard":
        """One sequence after another."""
        if self.places is None:
            return self
        return replace(self, values=self.values[:, self.places], lanes=None, places=None)

    def side_by_side(self) -> "Shard":
        """All of each row in the order of their `lanes`. Padding then lies at the end of each. Traced."""
        assert self.lanes is not None
        index = self.lanes.ravel()
        real, source = index >= 0, index.clip(0)
        names = ("weight", "first", "known", "pattern")
        own = {name: jax.tree.map(lambda column: column[..., source], getattr(self, name)) for name in names}
        own |= {"first": own["first"] | ~real, "real": real}
        return replace(self, **own, length=(self.lanes >= 0).any(1).sum() * self.lanes.shape[1])

    def scaled(self, values: Float[Array, "w m"]) -> Float[Array, "w m"]:
        return values if self.center is None else (values - self.center) / self.unit

    def unpadded(self, result: Array) -> Array:
        return result[np.asarray(self.real)]


def bucket(count: int, least: int) -> int:
    """The next power of two, or above 4,096, where padding takes time, of four steps a doubling."""
    power = 1 << (max(count, least, 1) - 1).bit_length()
    step = power if power <= 4096 else power // 8
    return -(-max(count, least) // step) * step


def lanes_of(lengths: Int[Array, " S"], capacity: int) -> Int[Array, "T B"] | None:
    """The row at each step of each lane, or −1. From the longest down, a sequence goes to the shortest lane.

    There are as many lanes as leave under a third of them empty, and none if that is fewer than `LANES`.
    """
    room, most = capacity * 3 // 2, LANES if jax.default_backend() == "cpu" else GPU_LANES
    count = min(most, 1 << (max(room // (2 * int(lengths.max())), 1).bit_length()))
    while count >= LANES:
        ends, places = [(0, lane) for lane in range(count)], np.zeros((len(lengths), 2), int)
        for sequence in np.argsort(-lengths, kind="stable"):
            places[sequence] = depth, lane = ends[0]
            heapq.heapreplace(ends, (depth + int(lengths[sequence]), lane))
        if max(ends)[0] * count <= min(room, lengths.sum() * 3 // 2) and room % count == 0:
            lanes, rows = np.full((room // count, count), -1), np.arange(lengths.sum())
            places[:, 0] -= np.cumsum(lengths) - lengths
            lanes[rows + places[:, 0].repeat(lengths), places[:, 1].repeat(lengths)] = rows
            return lanes
        count //= 2
    return None


def pack(rows: Rows, block: int = 1, least: int = FEWEST_ROWS) -> Shard:
    """Pad rows to at least `least`."""
    padded_lengths = -(-rows.lengths // block) * block
    length = int(padded_lengths.sum())
    capacity = bucket(length // block, max(least // block, 1)) * block
    place: Array = slice(0, length)
    if length > len(rows):
        place = np.repeat(np.cumsum(padded_lengths) - padded_lengths, rows.lengths) + rows.steps

    def spread(column: Array, padding: float) -> Array:
        if len(rows) == capacity:
            return column
        result = np.full((*column.shape[:-1], capacity), padding, column.dtype)
        result[..., place] = column
        return result

    pattern = patterns = None
    if rows.has_gaps:
        missing = np.isnan(rows.values)
        patterns, which = np.unique(np.vstack([missing[:1] & False, missing]), return_inverse=True, axis=0)
        patterns = np.pad(patterns, ((0, bucket(len(patterns), 16) - len(patterns)), (0, 0)))
        pattern = spread(which[1:], 0)
    return Shard(
        values=spread(np.asarray(rows.values, float).T, 0),
        weight=spread(rows.weights, 0),
        first=spread(rows.steps == 0, True),
        real=spread(np.ones(len(rows), bool), False),
        known=None if rows.known is None else spread(rows.known, -1),
        pattern=pattern,
        patterns=patterns,
        length=np.asarray(length),
        inputs=None if rows.inputs is None else spread(rows.inputs.T, 0),
    )
