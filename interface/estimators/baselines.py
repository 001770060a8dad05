"""What a fitted chain found beneath its states: a background, or its subjects' effects."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from ...inference.background.effects import Effects
from ...inference.background.residuals import Residuals
from ...models.tree import Array
from .panel import panel_of
from .predictions import Predictions


class Baselines(Predictions):
    def baseline(self, X: Any = None, lengths: ArrayLike | None = None) -> Float[Array, "n d"]:
        """What the background or the subject adds to the state's level in each row of X or the training data.

        For counts it is the log of a factor on the rate. A model that has neither gives zeros.
        """
        rows = self._fitted.residuals(self._given_or_training(X, lengths))
        found = rows.baseline if isinstance(rows, Residuals) else np.zeros(rows.values.shape)
        return panel_of(rows).to_table(found)

    def effects(self, X: Any = None, lengths: ArrayLike | None = None, level: float = 0.9) -> pd.DataFrame:
        """How far each subject's levels lie from the population's, with an interval at `level`.

        The table has a row for each subject and column, and the columns `estimate`, `lower` and `upper`. For
        counts an effect is a factor on the rates. With X, it is of the subjects there, who may be new.
        `attrs["spread"]` holds the deviation of the effects in the population, for counts of their logs.
        """
        check_is_fitted(self)
        if not isinstance(effects := self._fitted.baseline, Effects):
            raise ValueError("This model has no random effects. Fit it with random_effects=True.")
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        means, variances, subjects = effects.means, effects.deviations**2, getattr(self, "subjects_", None)
        if X is not None:
            rows = self._read(X, lengths)
            (means, variances, *_), subjects = effects.of(rows), panel_of(rows).subjects
        # The population's own levels are known only from so many subjects.
        width = stats.norm.isf((1 - level) / 2) * np.sqrt(variances + effects.spread**2 / len(effects.means))
        values = np.stack([means, means - width, means + width], axis=-1).reshape(-1, 3)
        index = pd.MultiIndex.from_product([subjects, list(self._columns)], names=["subject", "column"])
        table = pd.DataFrame(
            np.exp(values) if effects.are_counts else values, index, ["estimate", "lower", "upper"]
        )
        table.attrs["spread"] = dict(zip(self._columns, effects.spread.tolist(), strict=True))
        return table
