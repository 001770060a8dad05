"""What the three estimators share: keeping what a fit found, and answering from it."""

import copy
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.data.shards import SAMPLE_ROWS, Data
from ...inference.generic import bounds
from ...inference.generic.methods import settings_of
from ...inference.posterior import checks, decode, predictive
from ...inference.posterior.fit import Fit, Outcome
from ...inference.selection.search import NEARLY_FULL, Search
from ...inference.vbem.stream import natural_step
from ...models.layout import Layout
from ...models.tree import Array
from ...models.weights.beta import Weights
from ..files import model_file
from ..reporting import clock, summaries
from ..reporting.notebook import summary_html
from ..reporting.progress import progress_bar
from ..reporting.result import Result
from . import coding, inputs, parameters
from .monitor import Monitor
from .task import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


REMEDIES = {
    "ties": 'emission="auto" (--emission auto)',
    "skew": 'emission="auto" (--emission auto), or vbem.Clusters (--any-shape)',
    "tails": 'emission="student" (--emission student)',
    "cycle": "vbem.Regimes (vbem regimes)",
}


class MisfitWarning(UserWarning):
    """The data show something that the fitted Gaussians would not produce, so the count may be too high.

    The check sees at most 2,000 rows and 100 columns. It looks for a column with at most ten values or a
    tenth of its rows on one, for a cycle that repeats eight times or more, and for skew or heavy tails.
    """


class Posterior(NamedTuple):
    """`mixing` holds the weights within a state, and `emission` is that of a single component."""

    weights: Weights
    transitions: Weights | None
    mixing: Weights | None
    emission: Any


class Estimator(DensityMixin, BaseEstimator, ABC):
    """Subclasses say what the model is. Chains take a list of sequences, or one table with `lengths`."""

    _is_series: ClassVar[bool] = False
    method: Any
    tol: float
    emission_: dict[str, str]
    categories_: dict[str, list[str]]
    _fitted: Fit
    _fits: dict[int, Fit]
    _training: Rows | None
    _times: pd.Index | None
    labels_: Int[Array, " n"]
    pruned_: Bool[Array, " K"]
    outcome_: Outcome

    @abstractmethod
    def _task(self) -> Task: ...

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

    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> Rows:
        (parameters.check if reset else check_is_fitted)(self)
        rows = inputs.read_rows(self, X, lengths, reset, self._is_series)
        if not reset:
            self._fitted.emission.split()[1].check(rows.values, self._columns)
        return rows

    def _check_simulates(self) -> None:
        check_is_fitted(self)
        if self._fitted.emission.split()[1].is_conditional:
            raise ValueError(
                "A model with covariates cannot draw rows without them. "
                "Append rows that hold only the covariates, and call impute or predict_proba."
            )

    def _given_or_training(self, X: Any, lengths: ArrayLike | None) -> Rows:
        check_is_fitted(self)
        if X is None and self._training is None:
            raise ValueError(
                "Pass X: a model holds no training data once it is loaded, or if they were large."
            )
        return self._training if X is None and self._training else self._read(X, lengths)

    def _fit(self, rows: Rows, initial_labels: Any) -> Self:
        for name in ("elbo_", "elbo_trace_", "bic_", "objective_trace_", "log_likelihood_"):
            self.__dict__.pop(name, None)
        asked = list(self.emission_.values()) or coding.asked_of(self.emission, self._columns)
        covariates, drivers = (
            coding.places_of(getattr(self, name, None), self._columns, name)
            for name in ("covariates", "transition_covariates")
        )
        asked = ["covariate" if place in covariates + drivers else name for place, name in enumerate(asked)]
        if set(asked) == {"covariate"}:
            raise ValueError("Every column is a covariate, which leaves none to model.")
        task = replace(self._task(), families=asked, covariates=covariates, drivers=drivers)
        if drivers and (task.structure.is_local or task.structure.keeps_labels):
            raise ValueError("transition_covariates need a chain. Set blocks=False and factorized=False.")
        start = (
            None
            if initial_labels is None
            else inputs.read_labels(initial_labels, "initial_labels", len(rows), 0)
        )
        with progress_bar(self.verbose) as progress:
            search, fit, families = task.run(rows, start, progress)
        self.emission_ = dict(zip(self._columns, families, strict=True))
        self.selection_ = pd.DataFrame(search.table())
        self._take(
            fit,
            search.data if search.data.rows is rows else fit.data(rows),
            search.score(fit, search.best_size),
        )
        # Only the posteriors are kept, since q(labels) is as large as the data.
        held = search.shown if search.plan.sweep else {self._n_used: fit}
        self._fits = {size: replace(each, labels=None) for size, each in held.items() if fit is search.best}
        self.selection_["in_use"] = list(held)
        self._warn(search)
        self.misfit_ = self._misfit(search.best, rows)
        if self.misfit_:
            warnings.warn(self.misfit_, MisfitWarning, 3)
        return self

    def _take(self, fit: Fit, data: Data, score: float) -> None:
        """Keep a fit, with its states in their canonical order."""
        labels, known = decode.best_path(data, fit.model, fit.labelling), data.rows.known
        order = fit.canonical_order(labels, data.rows.weight, 0 if known is None else known.max() + 1)
        fit = replace(fit, statistics=None) if settings_of(self.method) else fit  # type: ignore[arg-type]
        self._store(fit.relabelled(order), np.argsort(order)[labels], data.rows)
        self.n_iter_, self.outcome_ = len(fit.trace), fit.outcome
        if fit.point:
            self.bic_, self.objective_trace_ = score, np.array(fit.trace)
            self.log_likelihood_ = fit.bound + fit.penalty
        else:
            self.elbo_, self.elbo_trace_ = score, np.array(fit.trace)

    def _store(self, fit: Fit, labels: Int[Array, " n"], rows: Rows) -> None:
        self._fitted, self.labels_, self._times = fit, labels, None
        self._lengths, self._rows_seen = rows.lengths, rows.total_weight
        self.pruned_ = np.bincount(labels, rows.weight, fit.model.capacity) == 0
        # Small data stay at hand for `plot` and `to_arviz`.
        self._training = replace(rows, values=np.array(rows.values)) if len(rows) <= SAMPLE_ROWS else None

    def _misfit(self, fit: Fit, rows: Rows) -> str:
        found = (
            set(self.emission_.values()) == {"gaussian"}
            and self.tol > 0
            and checks.first_misfit(fit, rows, self._is_series)
        )
        if not found:
            return ""
        symptom = f"Column {self._columns[found.column]!r} has {found.symptom}"
        return f"{symptom}, which Gaussian sources do not explain. Try {REMEDIES[found.kind]}."

    def _warn(self, search: Search) -> None:
        if search.fell:
            self.outcome_ = Outcome.BOUND_FELL
            warnings.warn(
                "The bound fell during the fit, which is a fault in vbem. Please report it.",
                RuntimeWarning,
                4,
            )
        elif self.outcome_ is Outcome.OUT_OF_ITERATIONS and self.tol > 0:
            message = (
                f"The fit had not converged after max_iter={self.max_iter} iterations. Raise max_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, 4)
        is_truncated = search.plan.sweep or search.data.model.weights.is_process
        if is_truncated and self._n_used >= NEARLY_FULL * search.limit > 1:
            name = "max_states" if self._is_series else "max_components"
            message = (
                f"The truncation is nearly full: {self._n_used} of {search.limit} are in use. Raise {name}."
            )
            warnings.warn(message, UserWarning, 4)

    def _partial_fit(self, X: Any, lengths: Any, sample_weight: Any, total_rows: float | None) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        parameters.check(self)
        rows = inputs.annotated(self._read(X, lengths, reset=is_first), sample_weight, None)
        if is_first:
            return self._fit(rows, None)
        if self._fitted.statistics is None or self._fitted.potentials.drive:
            raise ValueError('partial_fit needs method="vbem", "map" or "ml", and no transition_covariates.')
        data, seen = self._fitted.data(rows), self._rows_seen + rows.total_weight
        fit = natural_step(self._fitted, data, total_rows or seen, seen / data.n_rows)
        self._store(fit, decode.best_path(data, fit.model, fit.labelling), rows)
        self._rows_seen, self._fits, self.pruned_ = seen, {}, self.pruned_ & (fit.statistics.rows < 0.5)
        self.n_iter_ += 1
        if not fit.point:
            self.elbo_, self.elbo_trace_ = fit.bound, np.append(self.elbo_trace_, fit.bound)
        return self

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The most probable labelling of the rows: for chains, the best path."""
        rows, fit = self._read(X, lengths), self._fitted
        return decode.best_path(fit.data(rows), fit.model, fit.labelling)

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each label for each row, given all the rows."""
        rows, fit = self._read(X, lengths), self._fitted
        return decode.memberships(fit.data(rows), fit.model, fit.labelling)

    def fit_predict(self, X: Any, y: object = None, **options: Any) -> Int[Array, " n"]:
        """Fit, and return `labels_`."""
        return self.fit(X, y, **options).labels_

    def score_samples(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, " n"]:
        """The log posterior predictive density of each row; for chains, given the rows before it."""
        rows, fit = self._read(X, lengths), self._fitted
        data = fit.data(rows)
        scaled = predictive.log_predictive(data, fit.model, fit.posterior, fit.point)
        return scaled + np.concatenate([fit.scaling.log_jacobian(rows.values[a:b]) for a, b in data.cuts])

    def score(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X, lengths).mean())

    def monitor(self) -> Monitor:
        """A monitor at the start of a new sequence, to be given its rows one at a time.

        Its `update(row)` returns the probability of each state and the row's log predictive density, as
        `filter_proba` and `score_samples` would on the whole history. All compiling happens here.
        """
        check_is_fitted(self)
        return Monitor(self._fitted, self._columns, hasattr(self, "feature_names_in_"), self.categories_)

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

    def impute(self, X: Any, lengths: ArrayLike | None = None) -> Any:
        """A copy of the table X whose missing cells hold their predictive mean, or likeliest category."""
        if isinstance(X, pd.Series):
            return self.impute(X.to_frame(), lengths).iloc[:, 0].rename(X.name)
        rows, fit = self._read(X, lengths), self._fitted
        shares = decode.memberships(fit.data(rows), fit.model, fit.labelling)
        values = np.asarray(rows.values, float)
        guesses = fit.scaling.undo(fit.emission.filled(fit.scaling.apply(values), shares))
        if not isinstance(X, pd.DataFrame):
            return np.where(np.isnan(values), guesses, values)
        result, places = X.copy(), [i for i, name in enumerate(X.columns) if name not in self.left_out_]
        for place, name, guess, gaps in zip(
            places, self._columns, guesses.T, np.isnan(values).T, strict=True
        ):
            if gaps.any():
                levels, column = self.categories_.get(name), X.iloc[:, place].astype(object)
                result.isetitem(
                    place,
                    column.mask(
                        gaps, np.array(levels, object)[guess.astype(int)] if levels else guess
                    ).infer_objects(),
                )
        return result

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

    def plot(self, X: Any = None, lengths: ArrayLike | None = None) -> "Figure":
        """A figure of the fit and its evidence, on X or the training data."""
        from ..reporting import plots

        return plots.overview(
            self._result, self._given_or_training(X, lengths), self._times if X is None else clock.times_of(X)
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. The training data are not in it."""
        check_is_fitted(self)
        model_file.save(self, path)

    def _repr_html_(self) -> str:
        return (
            summary_html(self._result, repr(self))
            if self.__sklearn_is_fitted__()
            else estimator_html_repr(self)
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _result(self) -> Result:
        check_is_fitted(self)
        score, trace = (
            (self.bic_, self.objective_trace_) if self._fitted.point else (self.elbo_, self.elbo_trace_)
        )
        fit = replace(self._fitted, trace=tuple(trace), outcome=self.outcome_)
        found = self.labels_, ~self.pruned_, self.selection_, score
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
