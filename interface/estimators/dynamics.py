"""How the states of a fitted chain follow each other, and its forecasts."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ...inference.data.limits import check_draws
from ...inference.data.rows import Rows
from ...inference.posterior import predictive
from ...models.tree import Array
from ...models.weights.priors import ContinuousTime
from ..reporting import predictors
from .panel import TableRows, panel_of
from .series import SeriesEstimator


def _following(times: pd.Index, n_steps: int) -> pd.Index:
    """The next times: on the same calendar if the last ones follow one, or else the median step apart."""
    if isinstance(times, pd.DatetimeIndex) and (
        frequency := pd.DatetimeIndex(times[-100:], freq="infer").freq
    ):
        return pd.date_range(times[-1], periods=n_steps + 1, freq=frequency, name=times.name)[1:]
    if len(times) < 2:
        raise ValueError("One row does not say how far apart rows are. Give the times in covariates.")
    step = pd.Series(times).diff().median()
    is_daily = isinstance(times, pd.DatetimeIndex) and step == pd.Timedelta(days=1)
    if is_daily and len(times) > 7 and (times.dayofweek < 5).all():
        return pd.bdate_range(times[-1], periods=n_steps + 1, normalize=False, name=times.name)[1:]
    return pd.Index(times[-1] + step * np.arange(1, n_steps + 1), name=times.name)


class ChainEstimator(SeriesEstimator):
    _time_step: float | None = None
    """While a chain in continuous time is being fitted, the median time between its rows."""

    def _read(self, X: Any, lengths: ArrayLike | None = None, reset: bool = False) -> TableRows:
        rows = super()._read(X, lengths, reset)
        order = getattr(self, "ar_order", 0)
        if reset and order != "auto" and order >= rows.lengths.max() > 1:
            raise ValueError(
                f"ar_order={order} is too high: the longest sequence has {rows.lengths.max():,} rows."
            )
        if reset and getattr(self, "continuous_time", False):
            if rows.elapsed is None or not rows.elapsed.any():
                raise ValueError(
                    "continuous_time needs a subject with rows at different times. Name their column as "
                    "time=, or give the table an index of dates."
                )
            self._time_step = float(np.median(rows.elapsed[rows.elapsed > 0]))
        return rows

    def _forecast(
        self,
        X: Any,
        n_steps: int,
        n_draws: int,
        random_state: Any,
        covariates: Any,
        needs_times: bool = False,
    ) -> tuple[Float[Array, "draws steps d"], Int[Array, "draws steps"], pd.Index | None]:
        rows, fit, seed = self._read(X), self._fitted, self._seed(random_state)
        panel, weights = panel_of(rows), fit.model.weights
        if len(panel.sizes) > 1 or min(n_steps, n_draws) < 1:
            raise ValueError("forecast takes one sequence, and at least one step and one draw.")
        check_draws(fit.model, len(self._columns), n_steps, n_draws, "n_steps or n_draws")
        blank, times = self._to_draw(covariates, n_steps)
        # A subject's own probabilities outlast a gap.
        lengths = rows.lengths.copy() if fit.model.subjects else rows.lengths[-1:].copy()
        past, lengths[-1] = fit.residuals(rows).values[-lengths.sum() :], lengths[-1] + n_steps
        if needs_times and times is None and panel.times is None:
            raise ValueError("X has no times. Give it an index of dates, or name their column as time=.")
        if times is None and panel.times is not None and isinstance(weights, ContinuousTime):
            step = pd.Timedelta(seconds=weights.step) if panel.times.dtype.kind in "Mm" else weights.step
            times = pd.Index(panel.times[-1] + step * np.arange(1, n_steps + 1), name=panel.times.name)
        elif times is None and needs_times and panel.times is not None:
            times = _following(panel.times, n_steps)
        both = None if times is None or panel.times is None else panel.times[-len(past) :].append(times)
        values = np.vstack([past, self._laid_out(blank, rows)])
        whole = Rows(values, lengths, subject=np.zeros(len(values), int), time=self._ordered_seconds(both))
        sites = self._parameter_draws(n_draws, seed)
        future, states = predictive.forecast(
            whole, n_steps, fit.model, fit.labelling, fit.scaling, sites, seed + 1
        )
        return self._recorded(future, rows, seed + 2), states, times

    def forecast(
        self, X: Any, n_steps: int, n_draws: int = 200, random_state: Any = None, covariates: Any = None
    ) -> tuple[Float[Array, "draws steps d"], Int[Array, "draws steps"]]:
        """Draws of the `n_steps` rows that follow the sequence X, and of their states.

        A model with covariates needs their future values, as a table with a row for each step, or one row for
        all. In continuous time the steps are the usual time apart, unless that table has their times.
        """
        return self._forecast(X, n_steps, n_draws, random_state, covariates)[:2]

    def forecast_table(
        self,
        X: Any,
        n_steps: int,
        quantiles: ArrayLike = (0.05, 0.5, 0.95),
        n_draws: int = 2000,
        random_state: Any = None,
        covariates: Any = None,
        dated: bool = False,
    ) -> pd.DataFrame:
        """What the `n_steps` rows after the sequence X may be, with a row for each step.

        The columns are `p_state_0`, … for the states in use, then such as `price 5%` for the `quantiles`
        of each column, or `p_plan=free` for a category. All are estimated from `n_draws` draws of `forecast`.

        The index counts the steps from 1. If `dated`, it holds their times: those of `covariates`, or else
        those that continue the calendar of X, in which business days skip weekends but not holidays.
        """
        if not all(0 <= q <= 1 for q in np.ravel(quantiles)):
            raise ValueError(f"quantiles must lie between 0 and 1, such as (0.05, 0.95). Got {quantiles!r}.")
        future, states, times = self._forecast(X, n_steps, n_draws, random_state, covariates, dated)
        table = {f"p_state_{k}": (states == k).mean(0) for k in np.flatnonzero(~self.pruned_)}
        for name, draws in zip(self._columns, np.moveaxis(future, -1, 0), strict=True):
            if self.emission_[name] == "categorical":
                spelt = self.categories_.get(name)
                for level in np.unique(draws):
                    table[f"p_{name}={spelt[int(level)] if spelt else format(level, '.15g')}"] = (
                        draws == level
                    ).mean(0)
            elif self.emission_[name] != "covariate":
                table |= {
                    f"{name} {100 * q:g}%": np.quantile(draws, q, 0, method="nearest")
                    for q in np.ravel(quantiles)
                }
        return pd.DataFrame(table, times if dated else pd.RangeIndex(1, n_steps + 1, name="step"))

    @property
    def n_states_(self) -> int:
        """How many states label at least one row. They come first; `pruned_` marks the others."""
        return self._n_used

    @property
    def startprob_(self) -> Float[Array, " K"]:
        """The posterior mean probability of each state at the start of a sequence, or of any block.

        It holds at the means of any `class_covariates`.
        """
        return self.posterior_.weights.mean()

    @property
    def transmat_(self) -> Float[Array, "K K"]:
        """Posterior mean transition probabilities, once the minimum duration is over, or between blocks.

        They hold at the means of any `transition_covariates` in the training rows, as does `dwell` in
        `summary`. In continuous time they are those over the median time between the training rows.
        """
        return self._result.transitions

    @property
    def transition_coefs_(self) -> Float[Array, "K K q"]:
        """The log odds of each move against staying, as a regression on [1, the `transition_covariates`].

        They are NaN for a move that `transitions` forbids.
        """
        check_is_fitted(self)
        if self._fitted.model.transition_predictors is None:
            raise AttributeError("This model has no transition_covariates.")
        return predictors.transition_coefs(self._fitted.model, self._fitted.posterior.transitions.means)  # type: ignore[union-attr]

    @property
    def intensities_(self) -> Float[Array, "K K"]:
        """The posterior mean rate of each move, for a unit of `time`, or a second if that has dates.

        Each row sums to zero, so that `scipy.linalg.expm(intensities_ * t)` gives the transitions over a time
        t.
        """
        check_is_fitted(self)
        if not isinstance(self._fitted.model.weights, ContinuousTime):
            raise AttributeError("This model has no continuous_time.")
        return predictors.intensities(self._fitted.model, self._fitted.posterior.transitions.rates)  # type: ignore[union-attr]

    @property
    def stickiness_(self) -> float:
        """The pseudo-count on self-transitions, as given or estimated."""
        check_is_fitted(self)
        return float(vars(self._fitted.model.weights)["stickiness"])

    @property
    def ar_order_(self) -> int:
        """The autoregressive order, as given or chosen."""
        return self.posterior_.emission.order

    @property
    def ar_coefs_(self) -> Float[Array, "K d q"]:
        """Each state's regression of a row on [1, the row before, the one before that, …]."""
        emission = self.posterior_.emission
        return emission.regression if emission.order else emission.mean[..., None]
