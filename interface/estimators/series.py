"""Fitting and labelling sequences."""

from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior.fit import Fit
from ...models.emissions.base import CellError, refuse
from ...models.tree import Array
from . import inputs
from .base import Estimator
from .baselines import Baselines
from .panel import KeepsPanel, panel_of


class SeriesEstimator(Estimator, Baselines, KeepsPanel):
    _is_series = True
    _notes = (*Estimator._notes, *KeepsPanel._panel_notes)

    def _store(self, fit: Fit, labels: Int[Array, " n"], rows: Rows) -> None:
        panel = panel_of(rows)
        super()._store(fit, panel.to_table(labels), rows)
        self._keep_panel(panel)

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

        With `sequence` and `time`, or an index that holds them, the rows may come in any order, and results
        follow that order. `subjects_` then lists the subjects' names as they first appear.

        NaN marks a missing cell. `y` is ignored. `known_labels` fixes the state of each row where it
        is not −1; `initial_labels` only says where to start.
        """
        with inputs.unchanged_on_failure(self):
            rows = inputs.annotated(self._read(X, lengths, reset=True), None, known_labels)
            if isinstance(y, list | tuple | np.ndarray) and len(y) < len(rows) and np.ndim(y[0]) == 0:
                raise ValueError(
                    "The second argument is scikit-learn's y, which is ignored. Did you mean lengths=...?"
                )
            if initial_labels is not None:
                labels = inputs.read_labels(initial_labels, "initial_labels", len(rows), 0)
                initial_labels = panel_of(rows).to_model(labels)
            try:
                return self._fit(rows, initial_labels)
            except CellError as error:
                # Name the row by its place in the user's table.
                if (panel := panel_of(rows)).order is not None and len(error.values) == len(rows):
                    refuse(
                        panel.to_table(error.is_wrong), panel.to_table(error.values), error.columns, error.why
                    )
                raise

    def partial_fit(
        self, X: Any, y: object = None, *, lengths: ArrayLike | None = None, total_rows: float | None = None
    ) -> Self:
        """Update the model with a batch of sequences. The first batch gets a whole `fit`.

        Give `total_rows` if rows come by more than once; otherwise each batch counts as new data.
        """
        with inputs.unchanged_on_failure(self):
            return self._partial_fit(X, lengths, None, total_rows)

    def filter_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each state at each row, given only the rows up to it."""
        return self._memberships(self._read(X, lengths), causal=True)

    def proba_table(self, X: Any, lengths: ArrayLike | None = None, filtered: bool = False) -> pd.DataFrame:
        """`predict_proba`, or with `filtered` `filter_proba`, as a table with the columns `p_state_0`, ….

        Its index is that of X, or the subject and the time if columns of X hold those.
        """
        rows = self._read(X, lengths)
        return pd.DataFrame(
            self._memberships(rows, filtered), panel_of(rows).index, self.get_feature_names_out()
        )

    def segments(self, X: Any = None, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """A table with a row for each stay in a state, in X or in the training data.

        `sequence` is the subject. `start` and `stop` count its rows from 0 in time order, and `stop` is the
        row after the last. Times add `start_time`, `end_time` and `duration`. A gap in time ends a stay.
        """
        check_is_fitted(self)
        if X is None:
            return self._panel.segments(self.labels_)
        rows = self._read(X, lengths)
        return panel_of(rows).segments(self._best_path(rows))
