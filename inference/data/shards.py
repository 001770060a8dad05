"""A data set as shards over which the kernels are mapped. Statistics add, so shards are independent."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, TypeVar

import jax
import numpy as np

from ...models.emissions.columns import Scaling
from ...models.model import Model
from ...models.tree import Array
from ..compiled import exact
from ..machine import cores
from .rows import FEWEST_ROWS, SMALL_ROWS, Rows, Shard, bucket, lanes_of, pack

R = TypeVar("R")

SHARD_ROWS = 2**15
"""Long enough to hide the cost of a call, short enough to spread mid-sized data over the cores."""

GPU_SHARD_ROWS = 2**20

RESIDENT_BYTES = 2**28
"""On a CPU, larger data are not copied: each shard is prepared from the caller's array as it is needed."""

SAMPLE_ROWS = 2**18
"""Starts and proposals look at the rows themselves, but at no more than these."""

SUBSAMPLE_ROWS = 2**14

FEWEST_SUBJECTS = 32
"""Up to so many share compiled code."""

NARROW = 32
"""Up to this many columns, a small table's padding takes no time to fill."""


def encode(rows: Rows, model: Model, scaling: Scaling) -> Rows:
    """The rows as the model's kernel reads them."""
    values = scaling.apply(rows.values)
    inputs = model.inputs(values, rows.elapsed) if model.weights.has_inputs or model.subjects else None
    return replace(rows, values=model.emission.design(values, rows.steps), inputs=inputs)


def make_shard(rows: Rows, model: Model, scaling: Scaling, least: int) -> Shard:
    shard = pack(encode(rows, model, scaling), model.structure.block, least)
    if model.subjects:
        firsts = rows.layout.openings
        spare = bucket(len(firsts), FEWEST_SUBJECTS) - len(firsts)
        openings = np.pad(firsts, (0, spare), constant_values=len(shard.weight))
        return replace(shard, openings=openings, category_places=model.category_places(rows.values.shape[1]))
    takes_lanes = (
        model.structure.takes_lanes and not model.weights.has_inputs and len(shard.weight) > SMALL_ROWS
    )
    lanes = lanes_of(rows.lengths, len(shard.weight)) if takes_lanes else None
    return shard if lanes is None else shard.with_lanes(lanes)


def total_log_jacobian(rows: Rows, scaling: Scaling) -> float:
    if rows.has_gaps:
        return float(rows.weights @ scaling.log_jacobian(rows.values))
    return -rows.total_weight * float(np.log(scaling.unit).sum())


def _resident_bytes() -> int:
    """A GPU keeps rows that take up to half of its memory, which leaves room for their padding and labels."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0) // 2 or RESIDENT_BYTES


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(min(cores(), 8))


class Data:
    """Rows on this machine, prepared for the structure and the emission of `model`."""

    def __init__(self, rows: Rows, model: Model, scaling: Scaling | None = None) -> None:
        self.rows, self.model = rows, model
        self.scaling = scaling or Scaling.identity(rows.values.shape[1])
        self.n_rows = rows.total_weight
        target = len(rows) if model.structure.keeps_labels or model.subjects else self.shard_rows
        self.cuts = rows.cuts(target, model.structure.block if model.is_independent else None)
        skips = model.structure.skips_padding and not (model.weights.has_inputs or model.subjects)
        fewest = SMALL_ROWS if skips and rows.values.shape[1] <= NARROW else FEWEST_ROWS
        self.least = fewest if len(self.cuts) == 1 else target
        self._plain: set[tuple[int, int]] = set()
        """The cuts that turned out to need nothing but scaling."""

    @property
    def shard_rows(self) -> int:
        return SHARD_ROWS if jax.default_backend() == "cpu" else GPU_SHARD_ROWS

    def _shard(self, cut: tuple[int, int]) -> Shard:
        return make_shard(self.rows.between(*cut), self.model, self.scaling, self.least)

    def _streamed(self, cut: tuple[int, int]) -> Shard:
        """A shard for one use. Preparing it costs more than an E-step, unless the kernel scales it."""
        rows, emission = self.rows.between(*cut), self.model.emission
        if cut in self._plain:
            frame = pack(replace(rows, values=rows.values[:, :0]), self.model.structure.block, self.least)
            center, unit = self.scaling.center[:, None], self.scaling.unit[:, None]
            return replace(frame, values=np.asarray(rows.values, float).T, center=center, unit=unit)
        shard = self._shard(cut)
        is_full = shard.pattern is None and shard.lanes is None and len(shard.weight) == len(rows)
        probe = np.zeros((1, rows.values.shape[1]))
        if is_full and shard.inputs is None and emission.design(probe, np.zeros(1, int)) is probe:
            self._plain.add(cut)
        return shard

    @cached_property
    def _resident(self) -> list[Shard] | None:
        if len(self.cuts) > 1 and 8 * np.prod(self.rows.values.shape) > _resident_bytes():
            return None
        with exact():
            return jax.device_put(self._each(self._shard, self.cuts))

    @property
    def loops_on_device(self) -> bool:
        """On a CPU, such a loop takes longer to compile than the round trips that it would save."""
        return jax.default_backend() != "cpu"

    @property
    def whole_shard(self) -> Shard | None:
        """All the rows, if they are one shard that iterations should loop over on the device."""
        return self._resident[0] if self.loops_on_device and len(self.cuts) == 1 and self._resident else None

    def work(self, model: Model) -> float:
        """Of an E-step: rows times states times features."""
        return len(self.rows) * model.capacity * model.cost

    @staticmethod
    def _each(function: Callable[[Any], R], items: list[Any]) -> list[R]:
        return list((map if len(items) == 1 else _threads(os.getpid()).map)(function, items))

    def map(self, function: Callable[..., R], *args: Any, **options: Any) -> list[R]:
        """`function(shard, *args, **options)` for each shard, in order."""
        if self._resident is None:
            return self._each(lambda cut: function(self._streamed(cut), *args, **options), self.cuts)
        return self._each(lambda shard: function(shard, *args, **options), self._resident)

    @cached_property
    def log_jacobian(self) -> float:
        """What takes a bound from the scaled to the data's units."""
        return sum(total_log_jacobian(self.rows.between(*cut), self.scaling) for cut in self.cuts)

    @property
    def is_sampled_whole(self) -> bool:
        return len(self.rows) <= SAMPLE_ROWS

    @property
    def sample(self) -> "Data":
        """These data, or as many of them as starts and proposals look at."""
        return self if type(self) is Data and self.is_sampled_whole else self._thinned

    @cached_property
    def _thinned(self) -> "Data":
        return Data(self.rows.thinned(SAMPLE_ROWS, self._run), self.model, self.scaling)

    @cached_property
    def subsample(self) -> "Data":
        """Few enough rows to label at every step of a sweep."""
        rows = self.sample.rows
        if len(rows) <= 2 * SUBSAMPLE_ROWS:
            return self.sample
        return Data(rows.thinned(SUBSAMPLE_ROWS, self._run), self.model, self.scaling)

    @property
    def _run(self) -> int:
        duration = self.model.structure.duration
        return duration * (1 if self.model.is_independent else max(1024 // duration, 8))

    def sample_of(self, column: Array) -> Array:
        """The entries of a column over all the rows that belong to the sample."""
        return Rows(column, self.rows.lengths).thinned(SAMPLE_ROWS, self._run).values

    @cached_property
    def design(self) -> Rows:
        """All the rows, encoded. Ask only the `sample` for it."""
        return encode(self.rows, self.model, self.scaling)
