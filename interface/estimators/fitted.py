"""What a fitted estimator holds, and the attributes that show it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior.fit import Fit, Outcome
from ...models.tree import Array
from ...models.weights.beta import Weights
from ..reporting.result import Result

if TYPE_CHECKING:
    pass


class Posterior(NamedTuple):
    """`mixing` holds the weights within a state, and `emission` is that of a single component."""

    weights: Weights
    transitions: Weights | None
    mixing: Weights | None
    emission: Any


class Fitted(BaseEstimator):
    _is_series: ClassVar[bool] = False
    method: Any
    tol: float
    emission_: dict[str, str]
    categories_: dict[str, list[str]]
    _fitted: Fit
    _sizes: pd.DataFrame
    _fits: dict[int, Fit]
    _training: Rows | None
    _times: pd.Index | None
    labels_: Int[Array, " n"]
    pruned_: Bool[Array, " K"]
    outcome_: Outcome

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def _rng(self, random_state: Any = None) -> np.random.Generator:
        state = check_random_state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(state.randint(2**31))

    def _seed(self, random_state: Any) -> int:
        return int(self._rng(random_state).integers(2**31))

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)]))

    @property
    def _result(self) -> Result:
        check_is_fitted(self)
        score, trace = (
            (self.bic_, self.objective_trace_) if self._fitted.point else (self.elbo_, self.elbo_trace_)
        )
        fit = replace(self._fitted, trace=tuple(trace), outcome=self.outcome_)
        found = self.labels_, ~self.pruned_, self._sizes, score
        return Result(
            type(self).__name__,
            self._is_series,
            self._columns,
            fit,
            *found,
            self.categories_,
            list(self.emission_.values()),
        )

    @property
    def _n_used(self) -> int:
        return int((~self.pruned_).sum())

    @property
    def converged_(self) -> bool:
        """Whether `outcome_` is "converged"."""
        return self.outcome_ == Outcome.CONVERGED

    @property
    def posterior_(self) -> Posterior:
        """The distributions of the parameters, in the data's units.

        `weights`, `transitions` and `mixing` are sticks from Beta(`concentration`, `remainder`), in the order
        `position`. A Gaussian `emission` has `mean`, `mean_precision`, `precision.dof` and `precision.scale`.
        """
        check_is_fitted(self)
        q = self._fitted.posterior
        mixing, family = self._fitted.in_data_units.split()
        return Posterior(q.weights, q.transitions, mixing, family.shown())

    @property
    def means_(self) -> Array:
        """Posterior means, shaped (K, d), or (K, n_mix, d)."""
        check_is_fitted(self)
        return self._fitted.in_data_units.split()[1].mean

    @property
    def covariances_(self) -> Array:
        """Inverses of the expected precisions: (K, d, d), or (K, d) for "diag" and "spherical".

        For Student-t columns these are the scales.
        """
        return self.posterior_.emission.covariance()
