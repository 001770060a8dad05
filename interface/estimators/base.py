"""What the three estimators share: their parameters as a model and a plan, and the fitted parameters."""

from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.generic.methods import NUTS, SVI
from ...inference.posterior import decode
from ...inference.posterior.fitted import Fitted
from ...inference.priors import LIKELIHOOD_SHARE, Profile
from ...inference.selection.search import Plan
from ...inference.vbem.loop import Outcome, Settings
from ...models.emissions.base import RowEmission
from ...models.model import Factors, Model
from ...models.tree import Array
from . import inputs
from .prior import GaussianPrior

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})

FLOAT32_ROWS = 50_000
"""Below this an exact iteration takes milliseconds, and float32 would save nothing worth its error."""


class Estimator(DensityMixin, BaseEstimator, ABC):
    """Subclasses say what the model is."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "method": [StrOptions({"vbem", "svi", "nuts", "map", "ml"}), SVI, NUTS],
        "covariance_type": [StrOptions({"full", "diag"})],
        "prior": [GaussianPrior, None],
        "optimize_prior": ["boolean"],
        "bic_penalty": [NOT_NEGATIVE],
        "moves": ["boolean"],
        "n_init": [COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "dtype": [StrOptions({"auto", "float32", "float64"})],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _is_series: ClassVar[bool]

    method: Any
    covariance_type: str
    prior: GaussianPrior | None
    optimize_prior: bool
    bic_penalty: float
    moves: bool
    n_init: int
    max_iter: int
    tol: float
    dtype: str
    random_state: Any
    verbose: bool
    _fitted: Fitted
    labels_: Int[Array, " n"]
    pruned_: Bool[Array, " K"]
    outcome_: Outcome

    @abstractmethod
    def _sizes(self) -> tuple[int | None, bool]:
        """The size, or the largest if it is given, and whether to sweep down from it."""

    @abstractmethod
    def _assumptions(self) -> dict[str, Any]:
        """Fields of the `Model`. A value of "auto" is estimated on the bound."""

    def _concentration(self, given: float | str | None) -> float | str:
        """Flat by default, but sparse enough under a large fixed size that spare states empty."""
        size, sweep = self._sizes()
        return given or (1.0 if sweep or size is None else min(1.0, 4 / size))

    def _order(self) -> int | str:
        return 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._order() in (0, "auto")
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    @property
    def _is_point(self) -> bool:
        return self.method in ("ml", "map")

    def _model(self, profile: Profile, size: int, order: int) -> Model:
        fields = self._assumptions()
        starts = {"stickiness": 0.0 if self._is_point else 10.0}
        fields = {name: starts.get(name, 1.0) if value == "auto" else value for name, value in fields.items()}
        fields |= {
            name: float(value) for name, value in fields.items() if name.endswith(("concentration", "ness"))
        }
        diagonal, likelihood_only = self.covariance_type == "diag", self.method == "ml"
        if likelihood_only:
            weights = ("concentration", "transition_concentration", "mixing_concentration")
            fields |= dict.fromkeys(weights, LIKELIHOOD_SHARE) | {"sticks": False, "stickiness": 0.0}
        if self.prior is None or likelihood_only:
            gaussian = profile.default_prior(diagonal)
        else:
            gaussian = self.prior._scaled(profile.scaling, fields.get("n_mix", 1))
        emission = profile.emission_prior(gaussian, diagonal, order)
        return Model.of_size(
            size, emission.vanishing(LIKELIHOOD_SHARE) if likelihood_only else emission, **fields
        )

    def _plan(self, n_rows: int) -> Plan:
        assumptions, sweep = self._assumptions(), self._sizes()[1]
        tune = [name for name, value in assumptions.items() if value == "auto"]
        tune += ["emission"] * self.optimize_prior
        float32 = self.dtype == "float32" or (self.dtype == "auto" and n_rows >= FLOAT32_ROWS)
        return Plan(
            Settings(self.max_iter, self.tol, self._is_point, float32),
            sweep=sweep,
            resize=sweep and not (assumptions.get("sticks") and self.method != "ml"),
            moves=self.moves,
            n_init=self.n_init,
            tune=() if self._is_point else tuple(tune),
            bic_penalty=self.bic_penalty,
        )

    def _rng(self, random_state: Any = None) -> np.random.Generator:
        state = check_random_state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(state.randint(2**31))

    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> Rows:
        if not reset:
            check_is_fitted(self)
        rows = inputs.read_rows(self, X, lengths, reset, self._is_series)
        order = self._order() if reset else self._fitted.model.emission.order
        if order not in (0, "auto") and rows.has_gaps:
            raise ValueError(
                f"X has missing values (NaN), which autoregression of order {order} cannot use as lags. "
                "Fit with ar_order=0, or fill them."
            )
        return rows

    @property
    def _n_used(self) -> int:
        return int((~self.pruned_).sum())

    @property
    def converged_(self) -> bool:
        """Whether `outcome_` is "converged"."""
        return self.outcome_ == Outcome.CONVERGED

    @property
    def _emission(self) -> RowEmission:
        check_is_fitted(self)
        return self._fitted.emission.rescaled(self._fitted.scaling.center, self._fitted.scaling.unit)

    @property
    def posterior_(self) -> Factors:
        """The distributions of the parameters, in the data's units. docs/api.md lists their fields."""
        emission = self._emission
        return replace(self._fitted.posterior, emission=emission)

    @property
    def means_(self) -> Array:
        """Posterior means, shaped (K, d), or (K, n_mix, d)."""
        return self._emission.mean

    @property
    def covariances_(self) -> Array:
        """Inverses of the expected precisions, as in scikit-learn: (K, d, d), or (K, d) if diagonal."""
        return self._emission.covariance()

    def _mean_weights(self, name: str) -> Array:
        check_is_fitted(self)
        logs = getattr(decode.potentials_of(self._fitted.posterior, point=True), name)
        if logs is None:
            raise AttributeError(f"This model has no {name.removeprefix('log_')}.")
        return np.exp(logs)
