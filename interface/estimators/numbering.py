"""Where a fit's states start from, and which numbers they get."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path

from ...inference.data.rows import Rows
from ...inference.posterior.fit import Fit
from ...models.tree import Array
from . import inputs
from .panel import TableRows, panel_of
from .predictions import Predictions
from .requests import allowed_moves


def _check_known(rows: Rows, allowed: Bool[Array, "K K"], is_continuous: bool) -> None:
    """Refuse known labels between which the allowed moves lead in no time, or not in the rows there are."""
    if rows.known is None or rows.known.max() >= len(allowed):
        return
    given = np.flatnonzero(rows.known >= 0)
    labels, apart = rows.known[given], np.diff(given)
    moves = shortest_path(allowed.astype(float))[labels[:-1], labels[1:]]
    is_wrong = (np.diff(rows.steps[given]) == apart) & (moves > (len(allowed) if is_continuous else apart))
    if is_wrong.any():
        i = int(is_wrong.argmax())
        row = panel_of(rows).to_model(np.arange(len(rows)))[given[i + 1]]
        raise ValueError(
            f"known_labels go from state {labels[i]} to {labels[i + 1]} at data row {row + 1}, "
            "which transitions does not allow."
        )


def _like(
    earlier: Int[Array, " n"], labels: Int[Array, " n"], order: Int[Array, " size"]
) -> Int[Array, " size"]:
    """`order`, changed so that the most rows keep their label. New states take the lowest free numbers."""
    size = len(order)
    overlap = np.zeros((max(size, earlier.max() + 1), size))
    np.add.at(overlap, (earlier, np.argsort(order)[labels]), 1)
    nearness = -(np.abs(np.arange(len(overlap))[:, None] - np.arange(size)) ** 2) / len(overlap) ** 3
    return order[linear_sum_assignment(overlap + nearness, maximize=True)[1]]


class Numbering(Predictions):
    _earlier: Int[Array, " n"] | None = None
    """For a warm start, the labels that the last fit gives the rows."""

    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> TableRows:
        is_warm = reset and getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        labels = self.predict(X, lengths) if is_warm else None
        rows = super()._read(X, lengths, reset)
        if labels is not None:
            self._earlier = panel_of(rows).to_model(labels)
        elif reset:
            self.__dict__.pop("_earlier", None)
        return rows

    def _first_labels(self, rows: Rows, initial_labels: Any) -> Int[Array, " n"] | None:
        if (transitions := getattr(self, "transitions", None)) is not None:
            _check_known(rows, allowed_moves(transitions, "auto"), self.continuous_time)
        if initial_labels is None:
            return self._earlier
        return inputs.read_labels(initial_labels, "initial_labels", len(rows), 0)

    def _state_order(self, fit: Fit, labels: Int[Array, " n"], rows: Rows) -> Int[Array, " size"]:
        if fit.model.weights.allowed is not None:
            return np.arange(fit.model.size)
        order = fit.canonical_order(labels, rows.weight, 0 if rows.known is None else rows.known.max() + 1)
        if self._earlier is None or rows.known is not None or len(self._earlier) != len(labels):
            return order
        return _like(self._earlier, labels, order)
