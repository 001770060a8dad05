"""The three estimators. docs/api.md describes the parameters and attributes that they share."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...models.emissions.gaussian.prior import GaussianPrior
from ...models.structures.blocks import Blocks
from ...models.structures.chain import Chain, FactorizedChain
from ...models.tree import Array
from ...models.weights.priors import Dirichlet, Sticks
from ...models.weights.shared import SharedSticks
from . import inputs, parameters
from .base import Estimator
from .series import SeriesEstimator
from .task import Task


def _sizes(
    size: int | str, most: int | None, concentration: float | str | None
) -> tuple[int | None, bool, Any]:
    """The size or the largest, whether to sweep, and the concentration of a Dirichlet.

    That is flat by default, but sparse enough under a large fixed size that spare states empty.
    """
    if isinstance(size, str):
        return most, True, concentration or 1.0
    return size, False, concentration or min(1.0, 4 / size)


def _keep_arguments(arguments: dict[str, Any]) -> None:
    """Store a constructor's arguments untouched under their own names, as scikit-learn requires."""
    vars(arguments["self"]).update({name: value for name, value in arguments.items() if name != "self"})


class GMM(Estimator):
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
        Where "auto" starts: by default at 20, and again at twice as many, up to 160, while those fill up.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        weight_prior: str = "dirichlet",
        concentration: float | str | None = None,
        max_components: int | None = None,
        method: Any = "vbem",
        emission: str | dict[Any, str] = "gaussian",
        covariates: Any = None,
        covariance_type: str = "auto",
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

    def _task(self) -> Task:
        size, sweep, concentration = _sizes(self.n_components, self.max_components, self.concentration)
        if self.weight_prior == "sticks":
            return Task(self, size, sweep, Blocks(), Sticks, {"concentration": self.concentration or 1.0})
        return Task(self, size, sweep, Blocks(), Dirichlet, {"concentration": concentration})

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
        return self._result.fit.posterior.weights.mean()


class HMM(SeriesEstimator):
    """An ergodic hidden Markov model with a minimum duration, whose states emit Gaussian mixtures.

    Parameters
    ----------
    n_states : int or "auto"
        As `n_components` in `GMM`.
    min_duration : int
        The fewest rows that a state lasts. Only the end of a sequence may cut a stay short.
    durations : "geometric" or "negative-binomial"
        The distribution of the rows by which a stay outlasts `min_duration`. The second has a shape for
        each state, which the bound chooses, and so can have a typical length.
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

    def __init__(
        self,
        n_states: int | str = "auto",
        *,
        min_duration: int = 1,
        durations: str = "geometric",
        n_mix: int = 1,
        blocks: bool = False,
        concentration: float | str | None = None,
        stickiness: float | str = 0.0,
        ar_order: int | str = 0,
        max_states: int | None = None,
        method: Any = "vbem",
        emission: str | dict[Any, str] = "gaussian",
        covariates: Any = None,
        transition_covariates: Any = None,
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

    def _task(self) -> Task:
        size, sweep, concentration = _sizes(self.n_states, self.max_states, self.concentration)
        fields = {"concentration": concentration}
        if not self.blocks:
            fields |= {"transition_concentration": concentration, "stickiness": self.stickiness}
        if self.n_mix > 1:
            fields["mixing_concentration"] = self.concentration or 1.0
        structure = (Blocks if self.blocks else Chain)(int(self.min_duration))
        return Task(self, size, sweep, structure, Dirichlet, fields, int(self.n_mix), self.ar_order)

    @property
    def weights_(self) -> Float[Array, "K M"]:
        """The posterior mean weights of each state's Gaussians."""
        mixing = self.posterior_.mixing
        return mixing.mean() if mixing else np.ones((len(self.pruned_), 1))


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
    durations : "geometric" or "negative-binomial"
        As in `HMM`.
    shared_weights : bool
        The HDP-HMM: the rows of the transition matrix scatter about weights that all share, so that a state
        which is often entered from some states is expected from the others too.
    """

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
        durations: str = "geometric",
        shared_weights: bool = False,
        method: Any = "vbem",
        emission: str | dict[Any, str] = "gaussian",
        covariates: Any = None,
        transition_covariates: Any = None,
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

    def _task(self) -> Task:
        if self.factorized and self.min_duration > 1:
            raise ValueError(
                "A factorized q cannot keep a minimum duration. Set factorized=False or min_duration=1."
            )
        if self.max_states is None:
            raise parameters.ParameterError(
                "The 'max_states' parameter of IHMM must be a whole number from 1 up."
            )
        structure = (FactorizedChain if self.factorized else Chain)(int(self.min_duration))
        fields = {
            "concentration": self.alpha_start,
            "transition_concentration": self.alpha,
            "stickiness": self.stickiness,
        }
        sweep, weights = bool(self.moves and self.tol > 0), Sticks
        if self.shared_weights:
            if self.method != "vbem":
                raise ValueError('shared_weights=True needs method="vbem".')
            weights, fields["shared_concentration"] = SharedSticks, "auto"
        return Task(
            self, self.max_states, sweep, structure, weights, fields, 1, self.ar_order, self.distinct_states
        )

    @property
    def alpha_(self) -> float:
        """The concentration of the transitions, as given or estimated."""
        check_is_fitted(self)
        return float(vars(self._fitted.model.weights)["transition_concentration"])
