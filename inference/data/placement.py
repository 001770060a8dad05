"""Rows are sharded where they lie: on this machine, or on a Dask cluster."""

from ...models.emissions.columns import Scaling
from ...models.model import Model
from .rows import Rows
from .shards import Data


def prepare(rows: Rows, model: Model, scaling: Scaling) -> Data:
    if hasattr(rows.values, "dask"):
        from .distributed import DistributedData

        return DistributedData(rows, model, scaling)
    return Data(rows, model, scaling)
