"""Covariates that are given without the rows, and what a fitted model says of the labels at them."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior.correction import Correction, Method
from ...inference.posterior.stationary import long_run_shares
from ...models.factors.base import Sites
from ...models.tree import Array
from ..reporting.predictors import class_coefs
from . import coding
from .predictions import Predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 1000

MOST_SETTINGS = 1000
"""Rows of covariates at which `stationary` is worked out, each for every draw."""


class WithCovariates(Predictions):
    @abstractmethod
    def _parameter_draws(self, n_draws: int, seed: int) -> Sites: ...

    @abstractmethod
    def _corrected(self, rows: Rows | None = None) -> Correction: ...

    def _source(self, column: str) -> str:
        """The table's column that one of the model's comes from. They differ for a contrast."""
        names = [name for name in coding.sources(self) if column == name or column.startswith(f"{name}=")]
        return column if column in names else max(names, key=len)

    @property
    def _covariates(self) -> list[str]:
        given = (self._source(name) for name, family in self.emission_.items() if family == "covariate")
        return list(dict.fromkeys(given))

    def _covariate_table(self, covariates: Any) -> pd.DataFrame:
        if isinstance(covariates, Mapping):
            table = pd.DataFrame(covariates, None if any(map(np.ndim, covariates.values())) else [0])
        elif isinstance(covariates, pd.Series | pd.DataFrame):
            table = pd.DataFrame(covariates)
        else:
            table = pd.DataFrame(np.asarray(covariates))
        names, labels = self._covariates, list(table.columns)
        if labels == list(range(len(names))):
            return table.set_axis(names, axis=1)
        return table.rename(columns=dict(self._given_ or []))

    def _covariate_rows(self, table: pd.DataFrame, defaults: Array = np.nan) -> Float[Array, "n d"]:
        """Rows of the model's columns, which hold the table's covariates and elsewhere the `defaults`."""
        own = table[[name for name in self._covariates if name in table]]
        numbers, unseen = coding.encoded(own, self.categories_, self.emission_, False)
        values = np.full((len(table), len(self._columns)), defaults, float)
        for name in numbers:
            values[:, self._columns.index(name)] = column = np.asarray(numbers[name], float)
            if (is_wrong := ~np.isfinite(column) | unseen.get(name, False)).any():
                row, source = int(is_wrong.argmax()), self._source(name)
                raise ValueError(
                    f"The covariate {source!r} holds {str(table[source].iloc[row])!r} in row {row + 1}, "
                    "but needs a number, or a category that the model has seen."
                )
        return values

    @property
    def _label_covariates(self) -> dict[int, float]:
        """The place and the mean of each column on which the long-run shares depend."""
        model = self._fitted.model
        return {
            place: center
            for each in filter(None, (model.weights.membership, model.transition_predictors))
            for place, center in zip(each.columns, each.given.center, strict=True)
        }

    @property
    def class_coefs_(self) -> Float[Array, "K q"]:
        """The log odds of each component or first state against 0, regressed on [1, `class_covariates`]."""
        check_is_fitted(self)
        if self._fitted.model.weights.membership is None:
            raise AttributeError("This model has no class_covariates.")
        return class_coefs(self._fitted.model, self._fitted.posterior.weights.means)  # type: ignore[attr-defined]

    def stationary(self, covariates: Any = None, level: float = 0.9) -> pd.DataFrame:
        """The long-run share of the rows in each state, if the covariates stayed at given values.

        For a mixture that is the probability of each component.

        Parameters
        ----------
        covariates : DataFrame or dict, optional
            Values of `transition_covariates` and `class_covariates`, with a row for each setting. Those that
            it leaves out are at their means, which for categories are their shares of the training rows.
        level : float
            The probability within the band.

        Returns
        -------
        DataFrame
            The posterior mean, or ML's or MAP's `estimate`, with `lower` and `upper`, by the covariates and
            the state. As in `summary`, those two are NaN where the correction of the intervals cannot be
            trusted.
        """
        check_is_fitted(self)
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        means, fit = self._label_covariates, self._fitted
        names = list(dict.fromkeys(self._source(self._columns[place]) for place in means))
        table = pd.DataFrame(index=[0]) if covariates is None else self._covariate_table(covariates)
        if covariates is not None and not set(names) & set(table):
            raise ValueError(f"The states depend on the covariates {names}, but these are {list(table)}.")
        if others := [
            name for name in table if name not in (*self._columns, *self.categories_, *self.left_out_)
        ]:
            raise ValueError(f"The model has no columns {others}. Its states depend on {names}.")
        table = table[[name for name in table if name in names]]
        table = table.drop_duplicates() if table.size else table
        if not 0 < len(table) <= MOST_SETTINGS:
            raise ValueError(f"stationary takes from 1 to {MOST_SETTINGS:,} settings, not {len(table):,}.")
        values = self._covariate_rows(table, [means.get(place, 0.0) for place in range(len(self._columns))])
        used, correction = np.flatnonzero(~self.pruned_), self._corrected()
        is_trusted = Method(str(correction.method)) is not Method.UNTRUSTED
        sites = correction.draws(fit, DRAWS, 0) if is_trusted else fit.parameter_draws(DRAWS, 0)
        point, found = fit.parameter_draws(DRAWS, 0) if fit.point else None, []
        for row in values:
            shares = long_run_shares(fit.model, sites, row, used)
            band = np.quantile(shares, [(1 - level) / 2, (1 + level) / 2], 0)
            estimate = long_run_shares(fit.model, point, row, used) if point else shares
            found.append(np.vstack([estimate.mean(0), band if is_trusted else np.nan * band]).T)
        keys = table.iloc[np.repeat(np.arange(len(table)), len(used))].reset_index(drop=True)
        keys.insert(len(keys.columns), "state", np.tile(used, len(table)), allow_duplicates=True)
        index = pd.MultiIndex.from_frame(keys) if table.size else pd.Index(used, name="state")
        return pd.DataFrame(np.concatenate(found), index, ["estimate", "lower", "upper"])

    def plot_stationary(self, covariate: Any = None, values: Any = None, level: float = 0.9) -> "Figure":
        """A figure of `stationary` against a covariate, by default the first, with others at their means.

        The `values` are by default its categories, or its range in the training data. Once a model is loaded,
        that is its mean ± 2 deviations.
        """
        from ..reporting.plot_studies import stationary_figure

        check_is_fitted(self)
        places = {self._source(self._columns[place]): place for place in self._label_covariates}
        if not places:
            raise ValueError("This model has no transition_covariates or class_covariates to plot against.")
        name = next(iter(places)) if covariate is None else dict(self._given_ or []).get(covariate, covariate)
        if name not in places:
            raise ValueError(f"The states depend on the covariates {list(places)}, and not on {covariate!r}.")
        if values is None and name in self.categories_:
            values = self.categories_[name]
        elif values is None and self._training is not None:
            seen = np.unique(self._training.values[:, places[name]])
            values = seen if len(seen) == 2 else np.linspace(seen[0], seen[-1], 60)
        elif values is None:
            family = self._fitted.in_data_units.split()[1]
            variance = family.covariance()[..., places[name], places[name]].flat[0]
            values = self._label_covariates[places[name]] + np.sqrt(variance) * np.linspace(-2, 2, 60)
        return stationary_figure(self.stationary({name: list(values)}, level), self._result.noun, level)
