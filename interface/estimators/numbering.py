"""Where a fit's states start from, and which numbers they get."""

from typing import Any

from jaxtyping import Int

from ...inference.data.rows import Rows
from ...inference.posterior.fit import Fit
from ...models.tree import Array
from . import inputs
from .fitted import Fitted


class Numbering(Fitted):
    def _first_labels(self, rows: Rows, initial_labels: Any) -> Int[Array, " n"] | None:
        if initial_labels is None:
            return None
        return inputs.read_labels(initial_labels, "initial_labels", len(rows), 0)

    def _state_order(self, fit: Fit, labels: Int[Array, " n"], rows: Rows) -> Int[Array, " size"]:
        return fit.canonical_order(labels, rows.weight, 0 if rows.known is None else rows.known.max() + 1)
