"""The three estimators. `GMM`'s docstring describes the parameters and attributes that they share."""

from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from ...inference.selection.policy import Policy
from ...models.emissions.gaussian.prior import GaussianPrior
from ...models.specification import Specification
from ...models.structures.blocks import Blocks
from ...models.structures.chain import Chain, FactorizedChain
from ...models.structures.phases import ConstrainedChain
from ...models.tree import Array
from ...models.weights.priors import Dirichlet, Sticks
from ...models.weights.shared import SharedSticks
from . import parameters
from .dynamics import ChainEstimator
from .requests import allowed_moves, policy_of
from .tables import TableEstimator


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


class GMM(TableEstimator):
    """A mixture that finds its own number of components, for rows in no particular order.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" tries many sizes and takes the one with the most evidence. A number is an upper limit:
        components that the data do not need stay empty.
    weight_prior : "dirichlet" or "sticks"
        The prior of the components' weights: a symmetric Dirichlet, or a truncated Dirichlet process.
    concentration : float or "auto", optional
        That prior's concentration. Lower values favour fewer components. The default is 1, or 4 / K for a
        Dirichlet of fixed size K above four, so that spare components empty. "auto" estimates it.
    max_components : int, optional
        The largest size that "auto" tries. By default 20, doubled up to 160 while those fill.
    method : "vbem", "svi", "nuts", "map", "ml", SVI or NUTS
        How to fit. "vbem" is the closed form, and the fastest. "map" and "ml" give point estimates, and
        choose the size by BIC.
    emission : str, or dict from column to str, optional
        The columns' distribution: "gaussian", "student", "poisson", "negative-binomial", "categorical",
        "gamma", "lognormal", "von-mises", or "auto" to choose. Columns that a dict omits are Gaussian.
        The default is Gaussian too, but if the size is automatic and the check of fit fails, other families
        and a component for outliers are tried.
    covariates : list of columns, optional
        Columns that are not modelled, but on which each component regresses the others: by a logit for
        categories, and in the logarithm for counts and positive values. Student-t and angles do not depend on
        them.
    class_covariates : list of columns, optional
        Columns that are not modelled, but that predict a row's component, or a sequence's first state.
    covariance_type : "auto", "full", "diag", "tied" or "spherical"
        As in scikit-learn. With "auto" the evidence chooses, and also tunes the prior of the covariances.
        ML, MAP and models with lags or other families then take "full", or "diag" for two rows a column or
        fewer. With a `prior`, "auto" means "full".
    prior : GaussianPrior, optional
        The prior of each Gaussian. The default is weak, and read from the data.
    optimize_prior : bool
        Estimate the prior's strength and scale from the data.
    bic_penalty : float
        Multiplies BIC's penalty, for "ml" and "map".
    moves : bool
        Try merging, deleting, splitting and reordering components, to escape poor local optima.
    n_init : int
        How many starts to try.
    max_iter : int
        The most iterations of one fit.
    tol : float
        Stop when an iteration gains fewer nats a row. With a fixed size, 0 runs exactly `max_iter`.
    dtype : "auto", "float64" or "float32"
        The precision of the heavy products. "auto" uses float32 from 50,000 rows, where that is safe.
    warm_start : bool
        Start each `fit` from the last one, and give the components the numbers that they had there.
    random_state : int, RandomState or None
        The same seed gives the same result.
    verbose : bool
        Show a progress bar on a terminal.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Each training row's component. They are numbered from the largest.
    pruned_ : array of shape (K,)
        Which components label no row. Arrays keep those last, so that probabilities sum to one.
    elbo_, elbo_trace_ : float, array
        The bound on the log evidence, with every constant and in the data's units; and by iteration.
    bic_, log_likelihood_, objective_trace_ : float, float, array
        Their counterparts for "ml" and "map". `bic_` is log L − (λ / 2) p log N, so higher is better.
    n_iter_ : int
        The iterations of the final fit.
    outcome_ : str
        "converged", "out of iterations", "the bound fell", or for NUTS "the chains disagree".
    selection_ : DataFrame
        A row for each size that was tried, with the columns below.
    misfit_ : str
        The text of any `MisfitWarning`.
    emission_ : dict
        Each column's family.
    categories_ : dict
        The levels of each column of text. `sample` and `means_` use positions in these lists.
    left_out_ : dict
        The columns that `emission="auto"` did not model, with the reason.

    Notes
    -----
    The columns of `selection_` are:

    in_use, size
        The components that label a row, and those that the model has.
    elbo or bic, correction
        The fit's score, and the log of the number of ways to relabel it.
    evidence, evidence_error
        A tighter figure than their sum, and its standard error. Sizes out of reach keep that sum.
    q
        The probability of this size by that evidence, if all were equally likely beforehand.
    log_likelihood, n_parameters, AIC, BIC, entropy
        As papers report them: lower AIC and BIC are better, and an entropy of 1 means certain labels.
    veto, forgone
        Why this size cannot win, if it cannot; and by how many nats a vetoed fit of this size was better.
    effort
        "full" if the fit converged. "rough" if it was far behind and stopped early, or "brisk" on large data.
    ar_order, order_lead, covariance, covariance_lead, family_lead
        What else the evidence chose, and by how many nats it led the next best.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        weight_prior: str = "dirichlet",
        concentration: float | str | None = None,
        max_components: int | None = None,
        method: Any = "vbem",
        emission: str | dict[Any, str] | None = None,
        covariates: Any = None,
        class_covariates: Any = None,
        covariance_type: str = "auto",
        prior: GaussianPrior | None = None,
        optimize_prior: bool = False,
        bic_penalty: float = 1.0,
        moves: bool = True,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        dtype: str = "auto",
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _policy(self) -> Policy:
        size, sweep, concentration = _sizes(self.n_components, self.max_components, self.concentration)
        if self.weight_prior == "sticks":
            specification = Specification(Blocks(), Sticks, {"concentration": self.concentration or 1.0})
        else:
            specification = Specification(Blocks(), Dirichlet, {"concentration": concentration})
        return policy_of(self, specification, size, sweep)

    @property
    def n_components_(self) -> int:
        """How many components label at least one row. They come first; `pruned_` marks the others."""
        return self._n_used

    @property
    def weights_(self) -> Float[Array, " K"]:
        """The posterior mean weights, at the means of any `class_covariates`."""
        return self._result.fit.posterior.weights.mean()


class HMM(ChainEstimator):
    """A hidden Markov model of a series, in which any state may follow any other.

    It has the attributes of `GMM` too, such as `labels_`, `elbo_` and `selection_`.

    Parameters
    ----------
    n_states : int or "auto"
        "auto" tries many sizes and takes the one with the most evidence. A number is an upper limit.
    min_duration : int
        The fewest rows that a state lasts. Only the end of a sequence may cut a stay short.
    durations : "geometric" or "negative-binomial"
        How long a state lasts beyond `min_duration`. With the first, short stays are the commonest. With the
        second, each state can learn a typical length. `predict` then joins the rows' most probable states,
        within `min_duration`.
    n_mix : int
        Gaussians in each state.
    blocks : bool
        Valente and Wellekens' form: fixed blocks of `min_duration` rows, each with an independent state.
    concentration : float or "auto", optional
        Of the Dirichlet priors of the start, the transitions and the mixtures. The default is as in `GMM`.
    stickiness : float or "auto"
        Makes states last longer, as if each had already been seen to stay this many times.
    ar_order : int or "auto"
        How many earlier rows each row is regressed on. "auto" adds them, up to 4, while the evidence rises
        and there are ten rows for each regressor.
    max_states : int, optional
        The largest size that "auto" tries. By default it starts at 8, or at 20 from 50,000 rows, and rises
        to at most 160 while those fill.
    sequence, time : column, optional
        The columns that say which subject a row belongs to, and when it was observed. A table with a
        (subject, time) MultiIndex needs neither.
    random_effects : bool or "auto"
        Each subject's parameters vary about the population's, with a spread that is learnt. "auto" tries
        that if the size is automatic, and keeps it if the evidence rises.
    background : bool, "auto", "noise", "drift" or "cycle"
        A signal that all states share and that is no state itself: correlated noise, a drifting baseline or
        a cycle. True lets the evidence choose the kind. "auto" tries one only if the size is automatic.
    transition_covariates : list of columns, optional
        Columns that are not modelled, but whose values in a row govern the move to the next row.
    transitions : table of booleans, n_states × n_states, optional
        Which moves are allowed, from the state of the row to that of the column. Staying always is. This
        fixes the number of states and which is which.
    continuous_time : bool
        The state can change at any moment, and the rows see it at their `time`. See `intensities_`.
    method, emission, covariates, class_covariates, covariance_type, prior, optimize_prior, bic_penalty
        As in `GMM`.
    moves, n_init, max_iter, tol, dtype, warm_start, random_state, verbose
        As in `GMM`.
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
        sequence: Any = None,
        time: Any = None,
        random_effects: bool | str = "auto",
        background: bool | str = "auto",
        method: Any = "vbem",
        emission: str | dict[Any, str] | None = None,
        covariates: Any = None,
        class_covariates: Any = None,
        transition_covariates: Any = None,
        transitions: Any = None,
        continuous_time: bool = False,
        covariance_type: str = "full",
        prior: GaussianPrior | None = None,
        optimize_prior: bool = False,
        bic_penalty: float = 1.0,
        moves: bool = True,
        n_init: int = 1,
        max_iter: int = 1000,
        tol: float = 1e-6,
        dtype: str = "auto",
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _policy(self) -> Policy:
        allowed = None if self.transitions is None else allowed_moves(self.transitions, self.n_states)
        n_states = self.n_states if allowed is None else len(allowed)
        size, sweep, concentration = _sizes(n_states, self.max_states, self.concentration)
        fields = {"concentration": concentration}
        if not self.blocks:
            fields |= {"transition_concentration": concentration, "stickiness": self.stickiness}
        if self.n_mix > 1:
            fields["mixing_concentration"] = self.concentration or 1.0
        structure = (Blocks if self.blocks else Chain)(int(self.min_duration))
        if allowed is not None and not self.blocks:
            structure = ConstrainedChain(structure.duration)
        step = self._time_step if self.continuous_time else None
        specification = Specification(
            structure, Dirichlet, fields, int(self.n_mix), allowed=allowed, time_step=step
        )
        return policy_of(self, specification, size, sweep)

    @property
    def weights_(self) -> Float[Array, "K M"]:
        """The posterior mean weights of each state's Gaussians."""
        mixing = self.posterior_.mixing
        return mixing.mean() if mixing else np.ones((len(self.pruned_), 1))


class IHMM(ChainEstimator):
    """An infinite hidden Markov model of a series, which uses as many states as the data need.

    It has the attributes of `GMM` too, such as `labels_`, `elbo_` and `selection_`.

    Parameters
    ----------
    max_states : int
        The most states. A warning says when 90% of them are in use.
    alpha : float or "auto"
        The concentration of the transitions: higher values spread them over more states.
    alpha_start : float or "auto"
        The same for a sequence's first state.
    stickiness, ar_order, min_duration, durations, sequence, time, random_effects, background
        As in `HMM`. "auto" estimates a value from the data.
    distinct_states : bool
        Reject a fit if two of its states produce nearly the same values. Such a pair can predict a little
        better, by imitating stays of a typical length, but gives one source two labels.
    factorized : bool
        Treat neighbouring labels as independent in the posterior, which is less accurate.
    shared_weights : bool
        The sticky HDP-HMM, in which a state that is often entered from some states is expected from the
        others too.
    transition_covariates : list of columns, optional
        As in `HMM`. They replace the stick-breaking prior by a search over sizes.
    method, emission, covariates, class_covariates, covariance_type, prior, optimize_prior, bic_penalty
        As in `GMM`.
    moves, n_init, max_iter, tol, dtype, warm_start, random_state, verbose
        As in `GMM`.

    Notes
    -----
    `IHMM(alpha=a, stickiness=0, ar_order=0, moves=False, factorized=True, covariance_type="diag")` is the
    model of Sokursky's slides.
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
        sequence: Any = None,
        time: Any = None,
        random_effects: bool | str = "auto",
        background: bool | str = "auto",
        method: Any = "vbem",
        emission: str | dict[Any, str] | None = None,
        covariates: Any = None,
        class_covariates: Any = None,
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
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        _keep_arguments(locals())

    def _policy(self) -> Policy:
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
            weights, fields["shared_concentration"] = SharedSticks, "auto"
        return policy_of(
            self, Specification(structure, weights, fields), self.max_states, sweep, self.distinct_states
        )

    @property
    def alpha_(self) -> float:
        """The concentration of the transitions, as given or estimated."""
        check_is_fitted(self)
        return float(vars(self._fitted.model.weights)["transition_concentration"])
