"""What the three estimators share: keeping what a fit found, and answering from it."""

import warnings
from abc import ABC
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_html_repr

from ...inference.data.rows import Rows
from ...inference.data.shards import SAMPLE_ROWS, Data
from ...inference.generic.methods import settings_of
from ...inference.posterior import checks, decode
from ...inference.posterior.fit import Fit, Outcome
from ...inference.selection.search import NEARLY_FULL, Search
from ...inference.vbem.stream import natural_step
from ...models.emissions.columns import Options
from ...models.tree import Array
from ..reporting.notebook import summary_html
from ..reporting.progress import progress_bar
from . import inputs, parameters
from .numbering import Numbering
from .panel import panel_of
from .simulation import Simulation
from .uncertainty import Uncertainty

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

    The check sees at most 2,000 rows and 100 columns. It looks for a column with at most ten values, for a
    cycle that repeats eight times or more, and for skew or heavy tails. With an automatic size and no
    `emission`, vbem tries other families for such columns, and the warning names any that it kept.
    """


class Estimator(Uncertainty, Simulation, Numbering, DensityMixin, ABC):
    """Subclasses say what the model is. Chains take a list of sequences, or one table with `lengths`."""

    def _fit(self, rows: Rows, initial_labels: Any) -> Self:
        for name in ("elbo_", "elbo_trace_", "bic_", "objective_trace_", "log_likelihood_"):
            self.__dict__.pop(name, None)
        policy, start = self._policy(), self._first_labels(rows, initial_labels)
        with progress_bar(self.verbose) as progress:
            search, options, misfits = policy.run(rows, start, progress)
            self._select(search)
            fit = policy.refined(search)
        self.emission_ = dict(zip(self._columns, options.families, strict=True))
        self._take(
            fit,
            search.data if search.data.rows is rows or fit.baseline else fit.data(rows),
            search.score(fit, search.best_size),
        )
        self._keep_sizes(search, fit)
        self._warn(search)
        self.misfit_ = self._misfit(misfits, options)
        if self.misfit_:
            warnings.warn(self.misfit_, MisfitWarning, 3)
        return self

    def _take(self, fit: Fit, data: Data, score: float) -> None:
        """Keep a fit, with its states in their canonical order."""
        labels = decode.best_path(data, fit.model, fit.labelling)
        order = self._state_order(fit, labels, data.rows)
        fit = replace(fit, statistics=None) if settings_of(self.method) else fit  # type: ignore[arg-type]
        if not fit.point:
            cost = fit.bound - score
            fit = replace(
                fit, prior_cost=fit.prior_cost + cost, trace=tuple(each - cost for each in fit.trace)
            )
        self._store(fit.relabelled(order), np.argsort(order)[labels], data.rows)
        self.n_iter_, self.outcome_ = len(fit.trace), fit.outcome
        if fit.point:
            self.bic_, self.objective_trace_ = score, np.array(fit.trace)
            self.log_likelihood_ = fit.bound + fit.kl_divergence + np.sum(getattr(data.rows, "log_rest", 0))
        else:
            self.elbo_, self.elbo_trace_ = score, np.array(fit.trace)

    def _store(self, fit: Fit, labels: Int[Array, " n"], rows: Rows) -> None:
        self._fitted, self.labels_, self._times = fit, labels, None
        self._lengths, self._rows_seen = rows.lengths, rows.total_weight
        self.pruned_ = np.bincount(labels, rows.weight, fit.model.capacity) == 0
        # Small data stay at hand for `plot` and `to_arviz`.
        self._training = replace(rows, values=np.array(rows.values)) if len(rows) <= SAMPLE_ROWS else None

    def _misfit(self, misfits: list[checks.Misfit], options: Options) -> str:
        """What the check found first and what was done about it, and the first symptom that is left."""
        cured, left = [], []
        for found in misfits:
            family = options.families[found.column]
            symptom = f"Column {self._columns[found.column]!r} has {found.symptom}"
            symptom += ", which Gaussian sources do not explain."
            if family != "gaussian" and found.kind != "cycle":
                cured.append(f'{symptom} It is fitted as {family}, as emission="auto" would: see emission_.')
            elif options.outliers and found.kind != "cycle":
                cured.append(f"{symptom} Some rows are fitted as outliers.")
            elif found.kind != "tails" or not options.is_remedy:
                left.append(f"{symptom} Try {REMEDIES[found.kind]}.")
        return " ".join(cured[:1] + left[:1])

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
        own = self._fitted.statistics
        if own is None or (self._fitted.potentials.varying and own.varying is None):
            raise ValueError(
                'partial_fit needs method="vbem", "map" or "ml", and a new fit of an older model.'
            )
        data, seen = self._fitted.data(rows), self._rows_seen + rows.total_weight
        fit = natural_step(self._fitted, data, total_rows or seen, seen / data.n_rows)
        self._store(fit, decode.best_path(data, fit.model, fit.labelling), rows)
        self._rows_seen, self._fits, self.pruned_ = seen, {}, self.pruned_ & (fit.statistics.rows < 0.5)
        self.n_iter_ += 1
        if not fit.point:
            self.elbo_, self.elbo_trace_ = fit.bound, np.append(self.elbo_trace_, fit.bound)
        return self

    def plot(self, X: Any = None, lengths: ArrayLike | None = None) -> "Figure":
        """A figure of the fit and its evidence, on X or the training data."""
        from ..reporting import plots

        rows = self._given_or_training(X, lengths)
        result, panel = replace(self._result, selection=self.selection_), panel_of(rows)
        return plots.overview(result, rows, panel.times, panel.subjects)

    def _repr_html_(self) -> str:
        return (
            summary_html(self._result, repr(self))
            if self.__sklearn_is_fitted__()
            else estimator_html_repr(self)
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
