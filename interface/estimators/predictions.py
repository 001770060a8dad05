"""Reading rows, and what a fitted estimator says of each."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ...inference.background.residuals import Residuals
from ...inference.data.rows import Rows
from ...inference.posterior import decode, predictive
from ...models.tree import Array
from ..cells.spelling import spelt
from . import coding, inputs, parameters, unseen
from .fitted import Fitted
from .monitor import Monitor
from .panel import TableRows, panel_of


def _filled(
    column: pd.Series, gaps: Bool[Array, " n"], guesses: Float[Array, " m"], levels: list[str] | None
) -> pd.Series:
    """The column in its own type, so that whole numbers get rounded guesses."""
    cells = column.to_numpy(object, copy=True)
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if levels is not None:
        own = {spelt(cell): cell for cell in (column.cat.categories if is_declared else column.unique())}
        cells[gaps] = [own.get(levels[int(code)], levels[int(code)]) for code in guesses]
    elif column.dtype.kind in "iub":
        cells[gaps] = guesses.round().astype(bool if column.dtype.kind == "b" else int)
    else:
        cells[gaps] = guesses
    filled = pd.Series(cells, column.index, object)
    if is_declared:
        new = [cell for cell in pd.unique(cells[gaps]) if cell not in column.cat.categories]
        return filled.astype(column.cat.add_categories(new).dtype)
    # A column with no value at all has no type of its own.
    return filled.infer_objects() if column.isna().all() else filled.astype(column.dtype)


class Predictions(TransformerMixin, DensityMixin, Fitted):
    _notes: ClassVar[tuple[str, ...]] = ("_given",)
    _given_: list[list[Any]] | None = None
    """The label and the name of each column of the training table. It is empty for an array."""

    @property
    def _columns(self) -> list[str]:
        return coding.Columns(super()._columns, self._given_)

    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> TableRows:
        (parameters.check if reset else check_is_fitted)(self)
        rows = inputs.read_rows(self, X, lengths, reset, self._is_series)
        if reset:
            return rows
        panel = panel_of(rows)
        values, cells = unseen.without_impossible(
            self._fitted,
            panel.to_table(rows.values),
            self._columns,
            None if rows.unseen is None else panel.to_table(rows.unseen),
        )
        if cells is None:
            return rows
        unseen.warn(cells, self._columns)
        return replace(rows, values=panel.to_model(values), unseen=panel.to_model(cells))

    def _given_or_training(self, X: Any, lengths: ArrayLike | None) -> Rows:
        check_is_fitted(self)
        if X is None and self._training is None:
            raise ValueError(
                "Pass X: a model holds no training data once it is loaded, or if they were large."
            )
        return self._training if X is None and self._training else self._read(X, lengths)

    def _best_path(self, rows: Rows) -> Int[Array, " n"]:
        """In the table's order."""
        fit = self._fitted
        return panel_of(rows).to_table(decode.best_path(fit.data(rows), fit.model, fit.labelling))

    def _memberships(self, rows: Rows, causal: bool = False) -> Float[Array, "n K"]:
        """In the table's order."""
        fit = self._fitted
        shares = decode.memberships(fit.data(rows, causal), fit.model, fit.labelling, causal=causal)
        return panel_of(rows).to_table(shares)

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for chains, the best path.

        A cell that the model rules out, such as a new category, counts as missing and gets a warning.
        """
        return self._best_path(self._read(X, lengths))

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each label for each row, given all the rows."""
        return self._memberships(self._read(X, lengths))

    def fit_predict(self, X: Any, y: object = None, **options: Any) -> Int[Array, " n"]:
        """Fit, and return `labels_`."""
        return self.fit(X, y, **options).labels_

    def transform(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """`predict_proba`, for the next step of a Pipeline. `set_output` can make it a DataFrame."""
        return self.predict_proba(X, lengths)

    def fit_transform(self, X: Any, y: object = None, **options: Any) -> Float[Array, "n K"]:
        """Fit, and return `transform` of the same rows."""
        return self.fit(X, y, **options).predict_proba(X, options.get("lengths"))

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of `transform`'s columns: `p_cluster_0`, … or `p_state_0`, …."""
        check_is_fitted(self)
        noun = "state" if self._is_series else "cluster"
        return np.array([f"p_{noun}_{k}" for k in range(len(self.pruned_))], object)

    def score_samples(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, " n"]:
        """The log posterior predictive density of each row; for chains, given the rows before it.

        A cell that the model rules out counts as an event of probability 10⁻¹².
        """
        rows, fit = self._read(X, lengths), self._fitted
        data = fit.data(rows, causal=True)
        scaled = predictive.log_predictive(data, fit.model, fit.posterior, fit.point)
        jacobians = [fit.scaling.log_jacobian(data.rows.values[a:b]) for a, b in data.cuts]
        logs = scaled + np.concatenate(jacobians) + getattr(data.rows, "log_rest", 0)
        if rows.unseen is not None:
            logs = logs + unseen.log_density(fit, rows.unseen, list(self.emission_.values()))
        return panel_of(rows).to_table(logs)

    def score(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, lengths).mean())

    def monitor(self) -> Monitor:
        """A monitor at the start of a new sequence, to be given its rows one at a time.

        Its `update(row)` returns the probability of each state and the row's log predictive density, as
        `filter_proba` and `score_samples` would on the whole history. All compiling happens here.
        """
        check_is_fitted(self)
        return Monitor(self)

    def _guesses(self, rows: Rows) -> Float[Array, "n d"]:
        """For the missing cells, in the model's order."""
        fit, width = self._fitted, rows.values.shape[1]
        left = fit.residuals(rows)
        shares = decode.memberships(fit.data(left), fit.model, fit.labelling)
        values = fit.scaling.apply(np.asarray(left.values[:, :width], float))
        guesses = fit.scaling.undo(fit.emission.filled(values, shares))
        return left.expected(guesses) if isinstance(left, Residuals) else guesses

    def impute(self, X: Any, lengths: ArrayLike | None = None) -> Any:
        """A copy of the table X whose missing cells hold their predictive mean, or likeliest category.

        Columns keep their types, so the mean is rounded in a column of whole numbers.
        """
        if isinstance(X, pd.Series):
            return self.impute(X.to_frame(), lengths).iloc[:, 0].rename(X.name)
        rows = self._read(X, lengths)
        panel = panel_of(rows)
        values = panel.to_table(np.asarray(rows.values, float))
        guesses = panel.to_table(self._guesses(rows))
        gaps = np.isnan(values) if rows.unseen is None else np.isnan(values) & ~panel.to_table(rows.unseen)
        if not isinstance(X, pd.DataFrame):
            if getattr(X, "dtype", None) is not None and X.dtype.kind in "OUS":
                return self.impute(pd.DataFrame(X), lengths).to_numpy().reshape(X.shape)
            if not isinstance(X, np.ndarray) or X.size != values.size:
                return np.where(np.isnan(values), guesses, values)
            given = np.asarray(X).reshape(values.shape)
            filled = np.where(gaps, guesses, given).astype(X.dtype if X.dtype.kind == "f" else float)
            return filled.ravel() if X.ndim == 1 else filled
        result, names = X.copy(), inputs.names_in(self, X)
        for column in np.flatnonzero(gaps.any(0)):
            name, own = self._columns[column], gaps[:, column]
            place = names.index(name) if name in names else column
            filled = _filled(X.iloc[:, place], own, guesses[own, column], self.categories_.get(name))
            result.isetitem(place, filled.array)
        return result
