"""Reading rows, and what a fitted estimator says of each."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior import decode, predictive
from ...models.tree import Array
from . import inputs, parameters
from .fitted import Fitted
from .monitor import Monitor

if TYPE_CHECKING:
    pass


class Predictions(Fitted):
    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> Rows:
        (parameters.check if reset else check_is_fitted)(self)
        rows = inputs.read_rows(self, X, lengths, reset, self._is_series)
        if not reset:
            self._fitted.emission.split()[1].check(rows.values, self._columns)
        return rows

    def _given_or_training(self, X: Any, lengths: ArrayLike | None) -> Rows:
        check_is_fitted(self)
        if X is None and self._training is None:
            raise ValueError(
                "Pass X: a model holds no training data once it is loaded, or if they were large."
            )
        return self._training if X is None and self._training else self._read(X, lengths)

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for chains, the best path."""
        rows, fit = self._read(X, lengths), self._fitted
        return decode.best_path(fit.data(rows), fit.model, fit.labelling)

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each label for each row, given all the rows."""
        rows, fit = self._read(X, lengths), self._fitted
        return decode.memberships(fit.data(rows), fit.model, fit.labelling)

    def fit_predict(self, X: Any, y: object = None, **options: Any) -> Int[Array, " n"]:
        """Fit, and return `labels_`."""
        return self.fit(X, y, **options).labels_

    def score_samples(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, " n"]:
        """The log posterior predictive density of each row; for chains, given the rows before it."""
        rows, fit = self._read(X, lengths), self._fitted
        data = fit.data(rows)
        scaled = predictive.log_predictive(data, fit.model, fit.posterior, fit.point)
        return scaled + np.concatenate([fit.scaling.log_jacobian(rows.values[a:b]) for a, b in data.cuts])

    def score(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, lengths).mean())

    def monitor(self) -> Monitor:
        """A monitor at the start of a new sequence, to be given its rows one at a time.

        Its `update(row)` returns the probability of each state and the row's log predictive density, as
        `filter_proba` and `score_samples` would on the whole history. All compiling happens here.
        """
        check_is_fitted(self)
        return Monitor(self._fitted, self._columns, hasattr(self, "feature_names_in_"), self.categories_)

    def impute(self, X: Any, lengths: ArrayLike | None = None) -> Any:
        """A copy of the table X whose missing cells hold their predictive mean, or likeliest category."""
        if isinstance(X, pd.Series):
            return self.impute(X.to_frame(), lengths).iloc[:, 0].rename(X.name)
        rows, fit = self._read(X, lengths), self._fitted
        shares = decode.memberships(fit.data(rows), fit.model, fit.labelling)
        values = np.asarray(rows.values, float)
        guesses = fit.scaling.undo(fit.emission.filled(fit.scaling.apply(values), shares))
        if not isinstance(X, pd.DataFrame):
            return np.where(np.isnan(values), guesses, values)
        result, places = X.copy(), [i for i, name in enumerate(X.columns) if name not in self.left_out_]
        for place, name, guess, gaps in zip(
            places, self._columns, guesses.T, np.isnan(values).T, strict=True
        ):
            if gaps.any():
                levels, column = self.categories_.get(name), X.iloc[:, place].astype(object)
                result.isetitem(
                    place,
                    column.mask(
                        gaps, np.array(levels, object)[guess.astype(int)] if levels else guess
                    ).infer_objects(),
                )
        return result
