"""Fitting rows that are in no particular order."""

from typing import Any, Self

from numpy.typing import ArrayLike

from . import inputs
from .base import Estimator


class TableEstimator(Estimator):
    def fit(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        known_labels: ArrayLike | None = None,
        initial_labels: ArrayLike | None = None,
    ) -> Self:
        """Fit to the rows of an array, a DataFrame, a memory-mapped array or a Dask array.

        NaN marks a missing cell. `y` is ignored. A `sample_weight` counts its row that many times.
        `known_labels` fixes the component of each row where it is not −1; `initial_labels` only says
        where to start.
        """
        with inputs.unchanged_on_failure(self):
            rows = inputs.annotated(self._read(X, reset=True), sample_weight, known_labels)
            return self._fit(rows, initial_labels)

    def partial_fit(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        total_rows: float | None = None,
    ) -> Self:
        """Update the model with a batch of rows. The first batch gets a whole `fit`, which sets the size.

        Give `total_rows` if rows come by more than once; otherwise each batch counts as new data.
        """
        with inputs.unchanged_on_failure(self):
            return self._partial_fit(X, None, sample_weight, total_rows)
