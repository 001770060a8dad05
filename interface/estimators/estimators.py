"""The three estimators. docs/api.md describes the parameters and attributes that they share."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from ...inference.selection.search import Plan
from ...models.tree import Array
from . import inputs
from .base import AUTO, COUNT, NOT_NEGATIVE, POSITIVE
from .predictor import Predictor
from .prior import GaussianPrior
from .series import SeriesEstimator

_SERIES_CONSTRAINTS = Predictor._parameter_constraints | {
    "min_duration": [COUNT],
    "stickiness": [NOT_NEGATIVE, AUTO],
    "ar_order": [Interval(Integral, 0, None, closed="left"), AUTO],
}


def _keep_arguments(arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments untouched under their own names, as scikit-learn requires."""
    vars(arguments["self"]).update({name: value for name, value in arguments.items() if name != "self"})


class GMM(Predictor):
    """A Gaussian mixture that finds its own number of components.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" sweeps from too many components down to one and takes the size with the most evidence.
        A number is an upper limit: components that the data do not need fall back to the prior.
    weight_prior : "dirichlet" or "sticks"
        A symmetric Dirichlet, or a truncated Dirichlet process.
    concentration : float or "auto", optional
        The Dirichlet's concentration of each weight, or the process's α. The default is 1, or 4 / K
        for a Dirichlet of fixed size K above four, so that spare components empty.
    max_components : int, optional
        Where "auto" starts: by default at 20, and again at 40 if those fill up.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = Predictor._parameter_constraints | {
        "n_components": [COUNT, AUTO],
        "weight_prior": [StrOptions({"dirichlet", "sticks"})],
        "concentration": [POSITIVE, AUTO, None],
        "max_components": [COUNT, None],
    }
    _is_series = False
    n_components: int | str
    weight_prior: str
    concentration: float | str | None
    max_components: int | None

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        weight_prior: str = "dirichlet",
        concentration: float | str | None = None,
        max_components: int | None = None,
        method: Any = "vbem",
        covariance_type: str = "full",
        prior: GaussianPrior | None = None,
        optimize_prior: bool = False,
        bic_penalty: float = 1.0,
        moves: bool = True,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        dtype: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _sizes(self) -> tuple[int | None, bool]:
        return (
            (self.max_components, True) if isinstance(self.n_components, str) else (self.n_components, False)
        )

    def _assumptions(self) -> dict[str, Any]:
        sticks = self.weight_prior == "sticks"
        concentration = (self.concentration or 1.0) if sticks else self._concentration(self.concentration)
        return {"structure": "blocks", "sticks": sticks, "concentration": concentration}

    def fit(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        known_labels: ArrayLike | None = None,
        initial_labels: ArrayLike | None = None,
    ) -> Self:
        """Fit to the rows of an array, a DataFrame, a memory-mapped array or a Dask array.

        NaN marks a missing cell. `y` is ignored. A `sample_weight` counts its row that many times.
        `known_labels` fixes the component of each row where it is not −1; `initial_labels` only says
        where to start.
        """
        self._validate_params()
        return self._fit(
            inputs.annotated(self._read(X, reset=True), sample_weight, known_labels), initial_labels
        )

    def partial_fit(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        total_rows: float | None = None,
    ) -> Self:
        """Take one natural-gradient step on a batch. The first batch gets a whole `fit`, which sets the size.

        Give `total_rows` if rows come by more than once; otherwise each batch counts as new data.
        """
        return self._partial_fit(X, None, sample_weight, total_rows)

    @property
    def n_components_(self) -> int:
        """How many components label at least one row. They come first; `pruned_` marks the others."""
        return self._n_used

    @property
    def weights_(self) -> Float[Array, " K"]:
        """The posterior mean weights."""
        return self._mean_weights("log_weights")


class HMM(SeriesEstimator):
    """An ergodic hidden Markov model with a minimum duration, whose states emit Gaussian mixtures.

    Parameters
    ----------
    n_states : int or "auto"
        As `n_components` in `GMM`.
    min_duration : int
        The fewest rows that a state lasts. Only the end of a sequence may cut a stay short.
    n_mix : int
        Gaussians in each state.
    blocks : bool
        Valente and Wellekens' form: fixed blocks of `min_duration` rows, each with an independent state.
    concentration : float or "auto", optional
        Of each weight in every Dirichlet prior: start, transitions and mixtures. The default is as in `GMM`.
    stickiness : float or "auto"
        Pseudo-counts added to each self-transition.
    ar_order : int or "auto"
        How many earlier rows each row is regressed on.
    max_states : int, optional
        As `max_components` in `GMM`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = _SERIES_CONSTRAINTS | {
        "n_states": [COUNT, AUTO],
        "n_mix": [COUNT],
        "blocks": ["boolean"],
        "concentration": [POSITIVE, AUTO, None],
        "max_states": [COUNT, None],
    }
    n_states: int | str
    n_mix: int
    blocks: bool
    concentration: float | str | None
    stickiness: float | str
    max_states: int | None

    def __init__(
        self,
        n_states: int | str = "auto",
        *,
        min_duration: int = 1,
        n_mix: int = 1,
        blocks: bool = False,
        concentration: float | str | None = None,
        stickiness: float | str = 0.0,
        ar_order: int | str = 0,
        max_states: int | None = None,
        method: Any = "vbem",
        covariance_type: str = "full",
        prior: GaussianPrior | None = None,
        optimize_prior: bool = False,
        bic_penalty: float = 1.0,
        moves: bool = True,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        dtype: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _sizes(self) -> tuple[int | None, bool]:
        return (self.max_states, True) if isinstance(self.n_states, str) else (self.n_states, False)

    def _assumptions(self) -> dict[str, Any]:
        concentration = self._concentration(self.concentration)
        fields: dict[str, Any] = {"structure": "blocks", "concentration": concentration}
        if not self.blocks:
            fields |= {
                "structure": "chain",
                "transition_concentration": concentration,
                "stickiness": self.stickiness,
            }
        if self.n_mix > 1:
            fields["mixing_concentration"] = self.concentration or 1.0
        return fields | {"duration": int(self.min_duration), "n_mix": int(self.n_mix)}

    @property
    def weights_(self) -> Float[Array, "K M"]:
        """The posterior mean weights of each state's Gaussians."""
        check_is_fitted(self)
        return (
            self._mean_weights("log_mixing")
            if self._fitted.model.n_mix > 1
            else self.startprob_[:, None] ** 0
        )


class IHMM(SeriesEstimator):
    """A hidden Markov model with a stick-breaking prior, which uses as many states as the data need.

    `IHMM(alpha=a, stickiness=0, ar_order=0, moves=False, factorized=True, covariance_type="diag")` is the
    model of Sokursky's slides.

    Parameters
    ----------
    max_states : int
        The truncation. A warning says when it is nearly full.
    alpha : float or "auto"
        The concentration α_t of each row of the transition matrix. "auto" estimates it on the bound.
    alpha_start : float or "auto"
        The concentration α_π of the first state.
    stickiness : float or "auto"
        Pseudo-counts added to each self-transition.
    ar_order : int or "auto"
        How many earlier rows each row is regressed on. "auto" takes the order with the best bound.
    distinct_states : bool
        Pass over fits in which two states emit alike. Such twins only mimic stays that are not
        geometric, and would give one source two labels.
    factorized : bool
        Let q(labels) factorise over time, which gives a looser bound than forward-backward.
    min_duration : int
        The fewest rows that a state lasts.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = _SERIES_CONSTRAINTS | {
        "max_states": [COUNT],
        "alpha": [POSITIVE, AUTO],
        "alpha_start": [POSITIVE, AUTO],
        "distinct_states": ["boolean"],
        "factorized": ["boolean"],
    }
    max_states: int
    alpha: float | str
    alpha_start: float | str
    stickiness: float | str
    distinct_states: bool
    factorized: bool

    def __init__(
        self,
        max_states: int = 20,
        *,
        alpha: float | str = "auto",
        alpha_start: float | str = 1.0,
        stickiness: float | str = "auto",
        ar_order: int | str = "auto",
        distinct_states: bool = True,
        factorized: bool = False,
        min_duration: int = 1,
        method: Any = "vbem",
        covariance_type: str = "full",
        prior: GaussianPrior | None = None,
        optimize_prior: bool = False,
        bic_penalty: float = 1.0,
        moves: bool = True,
        n_init: int = 2,
        max_iter: int = 1000,
        tol: float = 1e-6,
        dtype: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _sizes(self) -> tuple[int | None, bool]:
        return self.max_states, bool(self.moves and self.tol > 0)

    def _assumptions(self) -> dict[str, Any]:
        if self.factorized and self.min_duration > 1:
            raise ValueError(
                "A factorized q cannot keep a minimum duration. Set factorized=False or min_duration=1."
            )
        return {
            "structure": "factorized" if self.factorized else "chain",
            "duration": int(self.min_duration),
            "sticks": True,
            "concentration": self.alpha_start,
            "transition_concentration": self.alpha,
            "stickiness": self.stickiness,
        }

    def _plan(self, n_rows: int) -> Plan:
        plan = super()._plan(n_rows)
        return replace(plan, distinct=plan.sweep and self.distinct_states)

    @property
    def alpha_(self) -> float:
        """The concentration of the transitions, as given or estimated."""
        check_is_fitted(self)
        return float(self._fitted.model.transition_concentration)
