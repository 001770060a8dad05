"""How the states of a fitted chain follow each other, and its forecasts."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.posterior import predictive
from ...models.tree import Array
from .series import SeriesEstimator


class ChainEstimator(SeriesEstimator):
    def forecast(
        self, X: Any, n_steps: int, n_draws: int = 200, random_state: Any = None
    ) -> tuple[Float[Array, "draws steps d"], Int[Array, "draws steps"]]:
        """Draws of the `n_steps` rows that follow the sequence X, and of their states."""
        self._check_simulates()
        rows, fit, seed = self._read(X), self._fitted, self._seed(random_state)
        if len(rows.lengths) > 1 or min(n_steps, n_draws) < 1:
            raise ValueError("forecast takes one sequence, and at least one step and one draw.")
        past, sites = fit.scaling.apply(np.asarray(rows.values)), fit.parameter_draws(n_draws, seed)
        future, states = predictive.forecast(past, fit.model, fit.labelling, sites, n_steps, seed + 1)
        return fit.scaling.undo(future), states

    def forecast_table(
        self,
        X: Any,
        n_steps: int,
        quantiles: ArrayLike = (0.05, 0.5, 0.95),
        n_draws: int = 2000,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """What the `n_steps` rows after the sequence X may be, with a row for each step.

        The columns are `p_state_0`, … for the states in use, then such as `price 5%` for the `quantiles`
        of each column, or `p_plan=free` for a category. All are estimated from `n_draws` draws of `forecast`.
        """
        if not all(0 <= q <= 1 for q in np.ravel(quantiles)):
            raise ValueError(f"quantiles must lie between 0 and 1, such as (0.05, 0.95). Got {quantiles!r}.")
        future, states = self.forecast(X, n_steps, n_draws, random_state)
        table = {f"p_state_{k}": (states == k).mean(0) for k in range(self.n_states_)}
        for name, draws in zip(self._columns, np.moveaxis(future, -1, 0), strict=True):
            if self.emission_[name] == "categorical":
                spelt = self.categories_.get(name)
                for level in np.unique(draws):
                    table[f"p_{name}={spelt[int(level)] if spelt else format(level, 'g')}"] = (
                        draws == level
                    ).mean(0)
            else:
                table |= {
                    f"{name} {100 * q:g}%": np.quantile(draws, q, 0, method="nearest")
                    for q in np.ravel(quantiles)
                }
        return pd.DataFrame(table, pd.RangeIndex(1, n_steps + 1, name="step"))

    @property
    def n_states_(self) -> int:
        """How many states label at least one row. They come first; `pruned_` marks the others."""
        return self._n_used

    @property
    def startprob_(self) -> Float[Array, " K"]:
        """The posterior mean probability of each state at the start of a sequence, or of any block."""
        return self.posterior_.weights.mean()

    @property
    def transmat_(self) -> Float[Array, "K K"]:
        """Posterior mean transition probabilities, once the minimum duration is over, or between blocks."""
        return self._result.transitions

    @property
    def transition_coefs_(self) -> Float[Array, "K K q"]:
        """The log odds of each move against staying, as a regression on [1, the `transition_covariates`]."""
        if (logit := self._result.fit.potentials.drive) is None:
            raise AttributeError("This model has no transition_covariates.")
        own = np.diagonal(logit.means).T[:, None]
        return self._fitted.emission.split()[1].parts[-1].in_data_units(logit.means - own)

    @property
    def stickiness_(self) -> float:
        """The pseudo-count on self-transitions, as given or estimated."""
        check_is_fitted(self)
        return float(vars(self._fitted.model.weights)["stickiness"])

    @property
    def ar_order_(self) -> int:
        """The autoregressive order, as given or chosen."""
        return self.posterior_.emission.order

    @property
    def ar_coefs_(self) -> Float[Array, "K d q"]:
        """Each state's regression of a row on [1, the row before, the one before that, …]."""
        emission = self.posterior_.emission
        return emission.regression if emission.order else emission.mean[..., None]
