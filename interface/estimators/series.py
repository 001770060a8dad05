"""Fitting and labelling sequences."""

from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.posterior import decode
from ...models.tree import Array
from ..reporting import clock, summaries
from . import inputs
from .base import Estimator


class SeriesEstimator(Estimator):
    _is_series = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        lengths: ArrayLike | None = None,
        known_labels: ArrayLike | None = None,
        initial_labels: ArrayLike | None = None,
    ) -> Self:
        """Fit to one sequence, a list of sequences, or a table of sequences with their `lengths`.

        NaN marks a missing cell. `y` is ignored. `known_labels` fixes the state of each row where it
        is not −1; `initial_labels` only says where to start.
        """
        rows = inputs.annotated(self._read(X, lengths, reset=True), None, known_labels)
        if isinstance(y, list | tuple | np.ndarray) and len(y) < len(rows) and np.ndim(y[0]) == 0:
            raise ValueError(
                "The second argument is scikit-learn's y, which is ignored. Did you mean lengths=...?"
            )
        if (times := clock.times_of(X)) is not None:
            clock.warn_of_jumps(times, rows.lengths)
        self._fit(rows, initial_labels)._times = times
        return self

    def partial_fit(
        self, X: Any, y: object = None, *, lengths: ArrayLike | None = None, total_rows: float | None = None
    ) -> Self:
        """Update the model with a batch of sequences. The first batch gets a whole `fit`.

        Give `total_rows` if rows come by more than once; otherwise each batch counts as new data.
        """
        return self._partial_fit(X, lengths, None, total_rows)

    def filter_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each state at each row, given only the rows up to it."""
        rows, fit = self._read(X, lengths), self._fitted
        return decode.memberships(fit.data(rows), fit.model, fit.labelling, causal=True)

    def segments(self, X: Any = None, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """A table with a row for each stay in a state, in X or in the training data.

        `start` and `stop` count a sequence's rows from 0, and `stop` is the row after the last. An index of
        dates or durations, or one named "time", adds `start_time`, `end_time` and `duration`.
        """
        check_is_fitted(self)
        labels, times, counts = self.labels_, self._times, self._lengths
        if X is not None:
            labels, times, counts = (
                self.predict(X, lengths),
                clock.times_of(X),
                self._read(X, lengths).lengths,
            )
        return clock.timed(summaries.segments(labels, counts), times, counts)
