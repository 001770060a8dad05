"""How sure a fitted estimator is: of its parameters, and of its size."""

import copy
from abc import abstractmethod
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.shards import Data
from ...inference.generic import bounds
from ...inference.posterior.fit import Fit
from ...inference.selection.search import Search
from ...models.emissions.base import Sites
from ..files import model_file
from ..reporting import clock, summaries
from .predictions import Predictions

if TYPE_CHECKING:
    pass


class Uncertainty(Predictions):
    @abstractmethod
    def _take(self, fit: Fit, data: Data, score: float) -> None: ...

    @property
    def selection_(self) -> pd.DataFrame:
        """A row for each size that was tried."""
        check_is_fitted(self)
        return self._sizes

    @selection_.setter
    def selection_(self, table: pd.DataFrame) -> None:
        self._sizes = table

    def _parameter_draws(self, n_draws: int, seed: int) -> Sites:
        """Posterior draws of the program's sites, in scaled units."""
        return self._fitted.parameter_draws(n_draws, seed)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """A table of each state's parameters, with the `estimate` and a credible interval at `level`.

        `occupancy` is the state's share of the rows, and `dwell` its mean stay in rows. With times, there is
        also `dwell_seconds` or `dwell_time`. The rest depend on the family, such as `mean[x]` and `sd[x]`.
        For a positive column with zeros, they describe the positive values.
        """
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        result = self._result
        return summaries.parameters(
            result, level, None if self._times is None else clock.usual_step(self._times, self._lengths)
        )

    def elbo(
        self, X: Any, lengths: ArrayLike | None = None, n_draws: int = 1000, n_importance: int = 1
    ) -> bounds.Estimate:
        """The bound with the labels summed out, and its standard error: one scale for comparing methods.

        With `n_importance` above 1 it is the importance-weighted bound, from groups of that many draws.
        """
        rows, fit = self._read(X, lengths), self._fitted
        if n_draws < 2:
            raise ValueError("A standard error needs n_draws of at least 2.")
        return bounds.bound_of(
            bounds.log_weights_of(fit, fit.data(rows), n_draws, self._seed(None)), n_importance
        )

    def to_arviz(self, X: Any = None, lengths: ArrayLike | None = None, n_draws: int = 1000) -> Any:
        """Draws for ArviZ, on X or the training data: `InferenceData`, or from ArviZ 1.0 a `DataTree`.

        `posterior` and `prior` hold `weights` or `startprob`, `transmat`, `mixing`, `means`, `covariances`
        and `regression`, where they apply. `observed_data`, `posterior_predictive` and `log_likelihood` hold
        `x`. NUTS exports all its draws, and `sample_stats`. For MAP and ML each draw is the point estimate.
        """
        from ..reporting import arviz

        return arviz.export(
            self._result, self._given_or_training(X, lengths), n_draws, self._seed(None), self.method != "ml"
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. The training data are not in it."""
        check_is_fitted(self)
        model_file.save(self, path)

    def _select(self, search: Search) -> None:
        """Settle which of the search's sizes wins, and keep the table of them."""
        self.selection_ = pd.DataFrame(search.table())

    def _keep_sizes(self, search: Search, fit: Fit) -> None:
        # Only the posteriors are kept, since q(labels) is as large as the data.
        held = search.shown if search.plan.sweep else {self._n_used: fit}
        self._fits = {size: replace(each, labels=None) for size, each in held.items() if fit is search.best}
        self.selection_["in_use"] = list(held)

    def at_size(self, size: int, X: Any, lengths: ArrayLike | None = None) -> Self:
        """A copy that holds the best fit with `size` states in use. X is the training data.

        Sizes more than 50 nats behind the best got only a few iterations, so their fits are rough.
        """
        rows = self._read(X, lengths)
        if size not in self._fits:
            raise ValueError(f"No fit with {size} in use is held. There are: {sorted(self._fits)}.")
        other, fit = copy.copy(self), self._fits[size]
        score = self.selection_.set_index("in_use").loc[size, "bic" if fit.point else "elbo"]
        other._take(fit, fit.data(rows), float(score))
        return other
