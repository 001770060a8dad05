"""Fitting an estimator: running the search, and keeping what it found."""

import copy
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from ...inference.data.limits import check_memory
from ...inference.data.rows import Rows
from ...inference.data.shards import SAMPLE_ROWS, Data
from ...inference.generic.methods import settings_of
from ...inference.posterior import decode
from ...inference.posterior.drawn import DrawnFit
from ...inference.posterior.fitted import Fitted, prepare
from ...inference.priors import Profile
from ...inference.selection import orders
from ...inference.selection.search import NEARLY_FULL, Plan, Progress, Search
from ...inference.vbem.loop import Fit, Outcome
from ...inference.vbem.stream import natural_step
from ...models.tree import Array
from ..reporting.progress import progress_bar
from . import inputs
from .base import Estimator

FIRST_LIMIT = 20
"""Where a sweep starts unless told. If the data fill it, the sweep starts again from twice as many."""


class Learner(Estimator):
    _fits: dict[int, Fit]

    def _fit(self, rows: Rows, initial_labels: Any) -> Self:
        for name in [name for name in vars(self) if name.endswith("_") and not name.endswith("_in_")]:
            delattr(self, name)
        profile = Profile.of(rows)
        start = None
        if initial_labels is not None:
            start = inputs.read_labels(initial_labels, "initial_labels", len(rows), 0)
        given, sweep = self._sizes()
        needed = max(
            [int(labels.max()) + 1 for labels in (rows.known, start) if labels is not None], default=1
        )
        if given is not None and needed > given:
            raise ValueError(f"The labels name {needed} states, but the model has room for {given}.")
        size = given or max(FIRST_LIMIT, needed)
        with progress_bar(self.verbose) as progress:
            plan = self._plan(len(rows))
            search = self._search(rows, profile, size, start, replace(plan, may_give_up=not given), progress)
            if given is None and search.is_full:
                search = self._search(rows, profile, 2 * size, start, plan, progress)
            self._adopt(search)
            if method := settings_of(self.method):
                from ...inference.generic.training import refined

                if fit := refined(method, search):
                    self._fits = {}
                    self._take(fit, search.data, fit.bound)
        self._warn(search, sweep or search.data.model.sticks)
        return self

    def _search(
        self, rows: Rows, profile: Profile, size: int, start: Array | None, plan: Plan, progress: Progress
    ) -> Search:
        rng = self._rng()

        def search_for(order: int) -> Search:
            data = prepare(rows, self._model(profile, size, order), profile.scaling)
            check_memory(data)
            if method := settings_of(self.method):
                from ...inference.generic.training import search_by

                return search_by(method, data, plan, rng, progress)
            return Search(data, plan, rng, progress)

        order = self._order()
        if isinstance(order, str) and start is None:
            return orders.best_order(search_for, orders.highest_order(rows))
        search = search_for(0 if isinstance(order, str) else order)
        return search.run(None if start is None else search.data.sample_of(start))

    def _adopt(self, search: Search) -> None:
        sizes = sorted(search.fits)
        name = "bic" if self._is_point else "elbo"
        self.selection_ = pd.DataFrame(
            {
                "size": [int(search.fits[size].model.size) for size in sizes],
                "in_use": sizes,
                name: [search.score(search.fits[size], size) for size in sizes],
                "correction": [search.symmetry(size) for size in sizes],
                "q": softmax([search.evidence(size) for size in sizes]),
            }
        )
        # Only the posteriors are kept, since q(labels) is as large as the data.
        self._fits = {size: replace(fit, labels=None) for size, fit in search.fits.items()}
        self._take(search.best, search.data, search.score(search.best, search.best_size))
        if not search.plan.sweep:
            self.selection_["in_use"], self._fits = self._n_used, {self._n_used: self._fits[search.best_size]}

    def _take(self, fit: Fit, data: Data, score: float) -> None:
        fitted = Fitted(fit.model, fit.posterior, data.scaling, self._is_point, fit.statistics)
        labels = decode.best_path(data, fit.model, fitted.potentials)
        known = data.rows.known
        order = fitted.canonical_order(labels, data.rows.weight, 0 if known is None else known.max() + 1)
        fitted = fitted.relabelled(order)
        if isinstance(fit, DrawnFit):
            fitted = fit.completed(fitted, order)
        self._store(fitted, np.argsort(order)[labels], data.rows)
        self.n_iter_, self.outcome_ = len(fit.trace), fit.outcome
        if self._is_point:
            self.bic_, self.objective_trace_ = score, np.array(fit.trace)
            self.log_likelihood_ = fit.bound + fit.penalty
        else:
            self.elbo_, self.elbo_trace_ = score, np.array(fit.trace)

    def _store(self, fitted: Fitted, labels: Int[Array, " n"], rows: Rows) -> None:
        """Keep a fit, with the labels of the rows that it was fitted to."""
        self._fitted, self.labels_ = fitted, labels
        self._lengths, self._rows_seen = rows.lengths, rows.total_weight
        self.pruned_ = np.bincount(labels, rows.weight, fitted.model.capacity) == 0
        # Small data stay at hand for `plot` and `to_arviz`.
        self._training = replace(rows, values=np.array(rows.values)) if len(rows) <= SAMPLE_ROWS else None

    def _warn(self, search: Search, is_truncated: bool) -> None:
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
        if is_truncated and self._n_used >= NEARLY_FULL * search.limit > 1:
            name = "max_states" if self._is_series else "max_components"
            message = (
                f"The truncation is nearly full: {self._n_used} of {search.limit} are in use. Raise {name}."
            )
            warnings.warn(message, UserWarning, 4)

    def _partial_fit(self, X: Any, lengths: Any, sample_weight: Any, total_rows: float | None) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        self._validate_params()
        rows = inputs.annotated(self._read(X, lengths, reset=is_first), sample_weight, None)
        if is_first:
            return self._fit(rows, None)
        if self._fitted.statistics is None:
            raise ValueError('partial_fit needs method="vbem", "map" or "ml".')
        data, seen = self._fitted.data(rows), self._rows_seen + rows.total_weight
        fitted, estimate = natural_step(self._fitted, data, total_rows or seen, seen / data.n_rows)
        self._store(fitted, decode.best_path(data, fitted.model, fitted.potentials), rows)
        assert fitted.statistics is not None
        self._rows_seen, self._fits, self.pruned_ = seen, {}, self.pruned_ & (fitted.statistics.rows < 0.5)
        self.n_iter_ += 1
        if not self._is_point:
            self.elbo_, self.elbo_trace_ = estimate, np.append(self.elbo_trace_, estimate)
        return self

    def _at_size(self, size: int, rows: Rows) -> Self:
        if size not in self._fits:
            raise ValueError(f"No fit with {size} in use is held. There are: {sorted(self._fits)}.")
        other, fit = copy.copy(self), self._fits[size]
        score = self.selection_.set_index("in_use").loc[size, "bic" if self._is_point else "elbo"]
        other._take(fit, prepare(rows, fit.model, self._fitted.scaling), float(score))
        return other
