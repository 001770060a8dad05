"""What a fitted estimator answers, whichever of the three it is."""

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior import decode, predictive
from ...models.emissions.base import Layout
from ...models.tree import Array
from ..reporting import summaries
from .learner import Learner

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ...inference.generic.bounds import Estimate


class Predictor(Learner):
    """For chains, X may be a list of sequences or one table with `lengths`; results are concatenated."""

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for chains, the best path."""
        rows, fitted = self._read(X, lengths), self._fitted
        return decode.best_path(fitted.data(rows), fitted.model, fitted.potentials)

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each label for each row, given all the rows."""
        rows, fitted = self._read(X, lengths), self._fitted
        return decode.memberships(fitted.data(rows), fitted.model, fitted.potentials)

    def fit_predict(self, X: Any, y: object = None, **options: Any) -> Int[Array, " n"]:
        """Fit, and return `labels_`."""
        return self.fit(X, y, **options).labels_

    def score_samples(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, " n"]:
        """The log posterior predictive density of each row; for chains, given the rows before it."""
        rows, fitted = self._read(X, lengths), self._fitted
        data = fitted.data(rows)
        scaled = predictive.log_predictive(data, fitted.model, fitted.posterior, fitted.point)
        return scaled + np.concatenate([fitted.scaling.log_jacobian(rows.values[a:b]) for a, b in data.cuts])

    def score(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, lengths).mean())

    def sample(
        self, n_samples: int = 1, random_state: Any = None
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Rows and their labels from the posterior predictive: one draw of the parameters, then the rows."""
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError("n_samples must be at least 1.")
        fitted, seed = self._fitted, self._seed(random_state)
        sites = fitted.parameter_draws(1, seed)
        rows, labels = predictive.draw_rows(fitted.model, sites, seed + 1, layout=Layout((n_samples,)))
        return fitted.scaling.undo(rows[0]), labels[0]

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """Each state in use: its occupancy, dwell time and parameters, with credible intervals at `level`."""
        check_is_fitted(self)
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        return summaries.parameters(self._fitted, self.labels_, ~self.pruned_, self._columns, level)

    def at_size(self, size: int, X: Any, lengths: ArrayLike | None = None) -> "Predictor":
        """A copy that holds the sweep's fit with `size` in use. X is the training data."""
        return self._at_size(size, self._read(X, lengths))

    def elbo(
        self, X: Any, lengths: ArrayLike | None = None, n_draws: int = 1000, n_importance: int = 1
    ) -> "Estimate":
        """The bound with the labels summed out, and its standard error: one scale for comparing methods.

        With `n_importance` above 1 it is the importance-weighted bound, from groups of that many draws.
        """
        from . import generic

        return generic.elbo(self, self._read(X, lengths), n_draws, n_importance)

    def to_arviz(self, X: Any = None, lengths: ArrayLike | None = None, n_draws: int = 1000) -> Any:
        """Draws of the posterior, the prior and the predictive for ArviZ, on X or the training data."""
        from ..reporting import arviz

        return arviz.export(self, self._given_or_training(X, lengths), n_draws)

    def plot(self, X: Any = None, lengths: ArrayLike | None = None) -> "Figure":
        """A figure of the fit and its evidence, on X or the training data."""
        from ..reporting import plots

        return plots.overview(self, self._given_or_training(X, lengths))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. The training data are not in it."""
        from ..files import model_file

        check_is_fitted(self)
        model_file.save(self, path)

    def _repr_html_inner(self) -> str:
        from ..reporting.notebook import summary_html

        return summary_html(self) if self.__sklearn_is_fitted__() else super()._repr_html_inner()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_inner()}

    def _given_or_training(self, X: Any, lengths: ArrayLike | None) -> Rows:
        check_is_fitted(self)
        if X is not None:
            return self._read(X, lengths)
        if self._training is None:
            raise ValueError(
                "Pass X: a model holds no training data once it is loaded, or if they were large."
            )
        return self._training

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)]))

    def _seed(self, random_state: Any) -> int:
        return int(self._rng(random_state).integers(2**31))
