"""Data that lie on a Dask cluster. Shards stay on the workers; potentials go out and statistics come back.

Each shard keeps the recipe that made it, so Dask rebuilds those of a worker that dies.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import dask
import dask.array
import numpy as np

from ...models.tree import Array
from .rows import Rows
from .shards import SHARD_ROWS, Data, make_shard, total_log_jacobian

R = TypeVar("R")

MOST_ROWS = 2**20
"""A larger chunk is cut, which bounds a worker's memory."""


def _on_rows(function: Callable[[Rows], R], rows: Rows, values: Array) -> R:
    return function(replace(rows, values=values))


def _on_shard(function: Callable[..., R], args: tuple, options: dict[str, Any], shard: Any) -> R:
    return function(shard, *args, **options)


class DistributedData(Data):
    """`Data` whose values are a Dask array, computed by whichever scheduler is current."""

    loops_on_device = False

    @property
    def shard_rows(self) -> int:
        """The array's own chunks where they are large enough, so that rows need not move."""
        least = max(min(SHARD_ROWS, len(self.rows) // 8), 1)
        return int(np.clip(self.rows.values.chunksize[0], least, MOST_ROWS))

    def _delayed(self, function: Callable[[Rows], Any]) -> list[Any]:
        parts = (self.rows.between(*cut) for cut in self.cuts)
        return [dask.delayed(partial(_on_rows, function, replace(p, values=None)))(p.values) for p in parts]

    @cached_property
    def _shards(self) -> tuple[Any, ...]:
        prepare = partial(make_shard, model=self.model, scaling=self.scaling, least=self.least)
        return dask.persist(*self._delayed(prepare))

    def map(self, function: Callable[..., R], *args: Any, **options: Any) -> list[R]:
        task = dask.delayed(partial(_on_shard, function, args, options))
        return list(dask.compute(*(task(shard) for shard in self._shards)))

    @cached_property
    def log_jacobian(self) -> float:
        return sum(dask.compute(*self._delayed(partial(total_log_jacobian, scaling=self.scaling))))


def _tables(sequences: Any) -> list[Array]:
    return [np.asarray(sequence, float).reshape(len(sequence), -1) for sequence in sequences]


def rows_of(collection: Any) -> Rows:
    """Sequences that stay where they are: a Dask bag of them, or a list of delayed ones or of futures."""
    groups = collection.to_delayed() if hasattr(collection, "to_delayed") else [[item] for item in collection]
    groups = dask.persist(*(dask.delayed(_tables)(group) for group in groups))
    shapes = dask.compute(
        *(dask.delayed(lambda tables: [t.shape for t in tables])(group) for group in groups)
    )
    lengths, widths = np.array([shape for group in shapes for shape in group], int).reshape(-1, 2).T
    if len(set(widths)) != 1 or lengths.min() < 1:
        raise ValueError("The collection needs at least one sequence, each with rows and the same columns.")
    arrays = [
        dask.array.from_delayed(
            dask.delayed(np.concatenate)(group), (sum(n for n, _ in sizes), int(widths[0])), float
        )
        for group, sizes in zip(groups, shapes, strict=True)
        if sizes
    ]
    return Rows(dask.array.concatenate(arrays), lengths)
