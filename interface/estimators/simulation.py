"""Draws of rows from a fitted estimator."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.utils.validation import check_is_fitted

from ...inference.background.effects import Effects
from ...inference.data.limits import check_draws
from ...inference.data.rows import Rows
from ...inference.posterior import predictive
from ...models.layout import Layout
from ...models.tree import Array
from ..reporting import clock
from .covariates import WithCovariates
from .panel import TIME, remembered


class Simulation(WithCovariates):
    def _to_draw(self, covariates: Any, n_rows: int | None) -> tuple[Float[Array, "n d"], pd.Index | None]:
        """Rows that hold only the covariates, and their times if those are given too."""
        table = (
            pd.DataFrame(index=range(n_rows or 1))
            if covariates is None
            else self._covariate_table(covariates)
        )
        if absent := [name for name in self._covariates if name not in table]:
            raise ValueError(
                f"The rows to draw need their covariates {absent}. "
                "Pass covariates=, a table with a row for each, or one row for all."
            )
        if len(table) not in (1, n_rows or max(len(table), 1)):
            raise ValueError(f"covariates has {len(table)} rows, but there are {n_rows or 1} to draw.")
        name = remembered(self, TIME)
        times = pd.Index(table[name]) if name in table else clock.index_of_times(table.index)
        if times is not None and times.dtype.kind not in "Mmiuf":
            times = pd.to_datetime(times)
        values = self._covariate_rows(table)
        return (
            (np.repeat(values, n_rows, axis=0), None) if n_rows and len(table) < n_rows else (values, times)
        )

    def _laid_out(self, blank: Float[Array, "n d"], past: Rows | None) -> Float[Array, "n w"]:
        """Rows to draw, as the fit reads them."""
        baseline = self._fitted.baseline
        return baseline.to_draw(past, blank) if isinstance(baseline, Effects) else blank

    def _recorded(self, drawn: Float[Array, "S n w"], past: Rows | None, seed: int) -> Float[Array, "S n d"]:
        """Scaled draws in the data's units, on any baseline, which goes on from the `past`."""
        fit = self._fitted
        rows = fit.scaling.undo(drawn)
        if isinstance(fit.baseline, Effects):
            return fit.baseline.continued(past, rows, seed)
        return rows if fit.baseline is None else fit.baseline.continued(past, rows)

    def _ordered_seconds(self, times: pd.Index | None) -> Float[Array, " n"] | None:
        """The times of rows to draw, if the model goes by them."""
        if times is None or not getattr(self, "continuous_time", False):
            return None
        seconds = clock.seconds(times)
        if not (np.diff(seconds) >= 0).all():
            raise ValueError("The times of the rows to draw must rise, and follow those of any rows before.")
        return seconds

    def sample(
        self, n_samples: int | None = None, random_state: Any = None, covariates: Any = None
    ) -> tuple[Float[Array, "n d"], Int[Array, " n"]]:
        """Rows and their labels from the posterior predictive: one draw of the parameters, then the rows.

        A model with covariates needs them, as a table with a row for each to draw, or one row for all.
        `n_samples` is by default the length of that table, or 1. In continuous time the rows are the usual
        step apart, unless the table has their times.
        """
        check_is_fitted(self)
        fit, seed = self._fitted, self._seed(random_state)
        if n_samples is not None and n_samples < 1:
            raise ValueError("n_samples must be at least 1.")
        check_draws(fit.model, len(self._columns), n_samples or 1, 1, "n_samples")
        values, times = self._to_draw(covariates, n_samples)
        blank = Rows(self._laid_out(values, None), np.array([len(values)]), time=self._ordered_seconds(times))
        given, sites = predictive.Conditions.of(blank, fit.model, fit.scaling), self._parameter_draws(1, seed)
        rows, labels = predictive.draw_rows(fit.model, sites, seed + 1, given, layout=Layout((len(values),)))
        return self._recorded(rows, None, seed + 2)[0], labels[0]
