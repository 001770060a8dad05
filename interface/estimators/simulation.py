"""Draws of rows from a fitted estimator."""

from typing import TYPE_CHECKING, Any

from jaxtyping import Float, Int
from sklearn.utils.validation import check_is_fitted

from ...inference.posterior import predictive
from ...models.layout import Layout
from ...models.tree import Array
from .predictions import Predictions

if TYPE_CHECKING:
    pass


class Simulation(Predictions):
    def _check_simulates(self) -> None:
        check_is_fitted(self)
        if self._fitted.emission.split()[1].is_conditional:
            raise ValueError(
                "A model with covariates cannot draw rows without them. "
                "Append rows that hold only the covariates, and call impute or predict_proba."
            )

    def sample(
        self, n_samples: int = 1, random_state: Any = None
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Rows and their labels from the posterior predictive: one draw of the parameters, then the rows."""
        self._check_simulates()
        if n_samples < 1:
            raise ValueError("n_samples must be at least 1.")
        fit, seed = self._fitted, self._seed(random_state)
        sites = fit.parameter_draws(1, seed)
        rows, labels = predictive.draw_rows(fit.model, sites, seed + 1, layout=Layout((n_samples,)))
        return fit.scaling.undo(rows[0]), labels[0]
