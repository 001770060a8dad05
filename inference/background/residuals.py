"""Rows from which a baseline has been taken, so that what is left is the states' to explain."""

from dataclasses import dataclass, fields
from typing import Any, Self

from jaxtyping import Float

from ...models.tree import Array
from ..data.rows import Rows


@dataclass(frozen=True, eq=False)
class Residuals(Rows):
    """`raw` holds the rows as they came. `log_rest` is the log density of any cells that `values` leave out.

    Counts keep their values, which are followed by the `baseline`: the log of a factor on their rates.
    """

    raw: Rows | None = None
    baseline: Float[Array, "n d"] | None = None
    log_rest: Float[Array, " n"] | float = 0.0

    def __getattr__(self, name: str) -> Any:
        """What else the rows' reader knows of them."""
        return getattr(self.__dict__.get("raw"), name) if name[0] != "_" else super().__getattribute__(name)

    @classmethod
    def of(cls, rows: Rows, values: Array, baseline: Array, log_rest: Array = 0.0) -> Self:
        own = {field.name: getattr(rows, field.name) for field in fields(Rows)}
        return cls(**own | {"values": values}, raw=rows, baseline=baseline, log_rest=log_rest)
