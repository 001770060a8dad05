"""How sure a fitted estimator is of its parameters, and the checks that go with them."""

import warnings
from abc import abstractmethod
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.generic import bounds, future
from ...inference.generic.methods import settings_of
from ...inference.posterior import intervals, learnt_prior, residuals
from ...inference.posterior.correction import Correction, Method
from ...inference.posterior.weighting import Estimate
from ...inference.selection.policy import Policy
from ...models.factors.base import Sites
from ..files import model_file
from ..reporting import clock, summaries
from .panel import panel_of
from .sizes import Sized

UNTRUSTED = (
    "The data barely determine these parameters, and their posterior could not be explored, so {}. "
    'Try fewer states, or method="nuts".'
)


def _as_given(rows: Rows) -> Rows:
    """The training rows may be held less a baseline, which has seen their future."""
    return getattr(rows, "raw", None) or rows


class Uncertainty(Sized):
    _correction: Correction | None = None

    def _corrected(self, rows: Rows | None = None) -> Correction:
        """Made when it is first asked for, from the training rows or else from these."""
        fit, held = self._fitted, self._correction
        if settings_of(self.method) or fit.statistics is None:
            return Correction(Method.OWN, np.zeros(0))
        if held and np.array_equal(held.of, fit.statistics.emission):
            return held
        padded, total = None, fit.statistics.rows.sum()
        if self._kept and self._kept.total == self._rows_seen:
            rows, padded, total = self._kept.rows, self._as_searched, self._kept.total
        if rows is None:
            return Correction(Method.MEAN_FIELD, np.zeros(0))
        share = 1.0 if abs(rows.total_weight / total - 1) < 1e-4 else rows.total_weight / total
        tune = self._policy().plan(len(rows)).tune if fit.model.structure.n_parameters else ()
        self._correction = intervals.corrected(fit, fit.data(rows), share, padded, tune)
        return self._correction

    @abstractmethod
    def _policy(self) -> Policy: ...

    def _own_evidence(self) -> Estimate | None:
        return self._corrected().estimate

    def _parameter_draws(self, n_draws: int, seed: int) -> Sites:
        """Posterior draws of the program's sites, in scaled units. A point estimate gives itself."""
        if self._fitted.point:
            return self._fitted.parameter_draws(n_draws, seed)
        return self._corrected().draws(self._fitted, n_draws, seed)

    def _widened(self, sites: Sites, seed: int) -> Sites:
        """With the doubt about a learnt prior. The draws of SVI and NUTS stay their own."""
        if settings_of(self.method) or not self._policy().learns_prior:
            return sites
        fit, rng = self._fitted, np.random.default_rng([seed, 2])
        return learnt_prior.widened(sites, fit.model.emission, fit.emission, rng)

    def summary(self, level: float = 0.9, X: Any = None, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """A table of each state's parameters, with the `estimate` and an interval at `level`.

        `occupancy` is the state's share of the rows, and `dwell` its mean stay in rows. With times, there is
        also `dwell_seconds` or `dwell_time`. `start` is the probability that a sequence begins in the state,
        and `to[j]` that of a step to state j. The rest depend on the family, such as `mean[x]` and `sd[x]`.
        For a positive column with zeros, they describe the positive values. ML and MAP add the standard
        error `se`.

        The intervals carry the doubt about the labels, and `attrs["intervals"]` says how they were made.
        That takes the rows. After `partial_fit`, or from a file that holds no correction, give the training
        data as X, or else the table is marked as mean-field. If the correction cannot be trusted, there is
        a warning and no interval.
        """
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        result, correction = self._result, self._corrected(None if X is None else self._read(X, lengths))
        fit, count, method = result.fit, summaries.n_draws(result.fit), Method(str(correction.method))
        step = None if self._times is None else clock.usual_step(self._times, self._lengths)
        if method is Method.UNTRUSTED:
            warnings.warn(UNTRUSTED.format("there are no intervals"), UserWarning, 2)
            table = summaries.parameters(result, lambda _: fit.parameter_draws(count, 0), level, step)
            table.iloc[:, 1:] = np.nan
        else:
            table = summaries.parameters(
                result,
                lambda reach: self._widened(correction.summary_draws(fit, count, reach), 0),
                level,
                step,
            )
        table.attrs["intervals"] = str(method)
        table.columns.name = str(method) if method in (Method.MEAN_FIELD, Method.UNTRUSTED) else None
        return table

    def residuals(self, X: Any = None, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """The one-step pseudo-residual of each cell of X, or of the training data.

        That is the normal quantile of the probability of a value no greater, given the rows before. If the
        model is right, a column's residuals are independent and standard normal. Those of counts and
        categories are drawn within the probability of their value. A missing cell, a covariate and a row
        that lacks its lags have none.
        """
        rows, fit = self._given_or_training(X, lengths), self._fitted
        found = residuals.pseudo_residuals(fit, fit.data(_as_given(rows), causal=True), self._rng())
        panel = panel_of(rows)
        return pd.DataFrame(panel.to_table(found), panel.index, self._columns)

    def elbo(
        self, X: Any, lengths: ArrayLike | None = None, n_draws: int = 1000, n_importance: int = 1
    ) -> Estimate:
        """The bound with the labels summed out, and its standard error: one scale for comparing methods.

        With `n_importance` above 1 it is the importance-weighted bound, from groups of that many draws.
        """
        rows, fit = self._read(X, lengths), self._fitted
        if n_draws < 2:
            raise ValueError("A standard error needs n_draws of at least 2.")
        return bounds.bound_of(
            bounds.log_weights_of(fit, fit.data(rows), n_draws, self._seed(None)), n_importance
        )

    def to_arviz(
        self,
        X: Any = None,
        lengths: ArrayLike | None = None,
        n_draws: int = 1000,
        n_future: int | None = None,
    ) -> Any:
        """Draws for ArviZ, on X or the training data: `InferenceData`, or from ArviZ 1.0 a `DataTree`.

        `posterior` and `prior` hold `weights` or `startprob`, `transmat`, `mixing`, `means`, `covariances`
        and `regression`, where they apply. `observed_data`, `posterior_predictive` and `log_likelihood` hold
        `x`. NUTS exports all its draws, and `sample_stats`. For MAP and ML each draw is the point estimate.

        `az.loo` is not valid for a series. `n_future` adds the group `leave_future_out`, whose `elpd` scores
        each of that many last rows of every sequence under the posterior of the rows before it alone.
        """
        from ..reporting import arviz

        if n_draws < 1:
            raise ValueError("n_draws must be at least 1.")
        rows, seed = _as_given(self._given_or_training(X, lengths)), self._seed(None)
        method = Method.OWN if self._fitted.point else Method(str(self._corrected().method))
        if method is Method.UNTRUSTED:
            warnings.warn(UNTRUSTED.format("the draws may be far too narrow"), UserWarning, 2)
        ahead = (
            None if n_future is None else future.leave_future_out(self._fitted, rows, n_future, n_draws, seed)
        )
        sites = self._widened(self._parameter_draws(n_draws, seed), seed)
        return arviz.export(self._result, rows, sites, method, seed, self.method != "ml", ahead)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. It discloses some of the data: see docs/formats.md.

        The intervals and `selection_` are worked out first, so that the loaded model has the same.
        """
        check_is_fitted(self)
        is_current = self._corrected() is self._correction
        self._correction = self._correction if is_current else None
        model_file.save(self, path)
