"""Rows from which a baseline has been taken, so that what is left is the states' to explain."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from ...models.tree import Array
from ..data.rows import Rows


@dataclass(frozen=True, eq=False)
class Residuals(Rows):
    """`raw` holds the rows as they came. `log_rest` is their log density less that of the `values`.

    Where it `is_factor`, the `baseline` is the log of one. Further columns may follow the table's own.
    """

    raw: Rows | None = None
    baseline: Float[Array, "n d"] | None = None
    log_rest: Float[Array, " n"] | float = 0.0
    is_factor: Bool[Array, " d"] | bool = False

    def __getattr__(self, name: str) -> Any:
        """What else the rows' reader knows of them."""
        return getattr(self.__dict__.get("raw"), name) if name[0] != "_" else super().__getattribute__(name)

    @classmethod
    def of(
        cls, rows: Rows, values: Array, baseline: Array, log_rest: Array = 0.0, is_factor: Array = False
    ) -> Self:
        own = {field.name: getattr(rows, field.name) for field in fields(Rows)}
        return cls(
            **own | {"values": values}, raw=rows, baseline=baseline, log_rest=log_rest, is_factor=is_factor
        )

    def expected(self, means: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """The means of the rows, given those that they would have with no baseline."""
        assert self.baseline is not None
        return np.where(self.is_factor, means * np.exp(self.baseline * self.is_factor), means + self.baseline)
