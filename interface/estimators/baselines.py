"""What a fitted chain found beneath its states: a background, or its subjects' effects."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from ...inference.background.effects import Effects
from ...inference.background.residuals import Residuals
from ...inference.data.rows import Rows
from ...inference.posterior import decode, predictive
from ...models.structures.subjects import Vectors
from ...models.tree import NEVER, TINY, Array
from .panel import panel_of
from .predictions import Predictions


class _Effect(NamedTuple):
    """Each subject's estimate and the ends of its interval, and the deviation among subjects."""

    values: Float[Array, "S 3"]
    spread: float


def _share(
    prior: Float[Array, " M"], gap: Float[Array, " M"], counts: Float[Array, "S M"], index: int, level: float
) -> _Effect:
    """Of one category of a Dirichlet, as a Beta that also has the doubt about the population's share p.

    `gap` is log E p − E log p, which is half of p's relative variance.
    """
    own, ends = prior + counts, (1 + level * np.array([-1, 1])) / 2
    total, usual = own.sum(1, keepdims=True), prior[index] / prior.sum()
    mean, doubt = own[:, index, None] / total, min(2 * gap[index] * usual**2, usual * (1 - usual) / 2)
    variance = mean * (1 - mean) / (total + 1) + (prior.sum() / total) ** 2 * max(doubt, 0)
    weight = np.maximum(mean * (1 - mean) / (variance + TINY) - 1, TINY)
    values = np.hstack([mean, stats.beta.ppf(ends, weight * mean + TINY, weight * (1 - mean) + TINY)])
    return _Effect(values, np.sqrt(usual * (1 - usual) / (prior.sum() + 1)))


class Baselines(Predictions):
    def baseline(self, X: Any = None, lengths: ArrayLike | None = None) -> Float[Array, "n d"]:
        """What the background or the subject adds to the state's level in each row of X or the training data.

        For counts it is the log of a factor on the rate. A model that has neither gives zeros.
        """
        rows = self._fitted.residuals(self._given_or_training(X, lengths))
        found = rows.baseline if isinstance(rows, Residuals) else np.zeros(rows.values.shape)
        return panel_of(rows).to_table(found)

    def effects(self, X: Any = None, lengths: ArrayLike | None = None, level: float = 0.9) -> pd.DataFrame:
        """How each subject differs from the population, with an interval at `level`.

        The table has a row for each subject and effect, and the columns `estimate`, `lower` and `upper`.
        An effect that is named for a column is added to its levels, or for counts multiplies its rates.
        `move[0 to 1]` and `share[x=a in 0]` are the subject's own probabilities of a move, and of a category
        in a state. With X, the table is of the subjects there, who may be new.

        `attrs["spread"]` holds the deviation of each effect in the population, for counts that of its log.
        """
        check_is_fitted(self)
        has_levels, has_own = isinstance(self._fitted.baseline, Effects), self._fitted.model.subjects
        if not (has_levels or has_own):
            raise ValueError("This model has no random effects. Fit it with random_effects=True.")
        if not 0 < level < 1:
            raise ValueError("level must lie between 0 and 1.")
        rows = self._given_or_training(X, lengths) if has_own or X is not None else None
        found = self._levels(None if X is None else rows, level) if has_levels else {}
        found |= self._probabilities(rows, level) if rows and has_own else {}
        subjects = self.subjects_ if X is None or rows is None else panel_of(rows).subjects
        table = pd.DataFrame(
            np.stack([values for values, _ in found.values()], axis=1).reshape(-1, 3),
            pd.MultiIndex.from_product([subjects, list(found)], names=["subject", "column"]),
            ["estimate", "lower", "upper"],
        )
        table.attrs["spread"] = {name: float(spread) for name, (_, spread) in found.items()}
        return table

    def _levels(self, rows: Rows | None, level: float) -> dict[str, _Effect]:
        effects = self._fitted.baseline
        assert isinstance(effects, Effects)
        means, variances = (effects.means, effects.deviations**2) if rows is None else effects.of(rows)[:2]
        # The population's own levels are known only from so many subjects.
        width = stats.norm.isf((1 - level) / 2) * np.sqrt(variances + effects.spread**2 / len(effects.means))
        values = np.stack([means, means - width, means + width], axis=-1).swapaxes(0, 1)
        found = map(_Effect, np.exp(values) if effects.are_counts else values, effects.spread)
        return dict(zip(self._columns, found, strict=True))

    def _probabilities(self, rows: Rows, level: float) -> dict[str, _Effect]:
        fit, states = self._fitted, np.flatnonzero(~self.pruned_).tolist()
        subjects, means = fit.model.subjects, predictive.mean_potentials(fit.model, fit.posterior)
        assert subjects and means.log_transitions is not None
        counts = decode.subject_counts(fit.data(rows), fit.model, fit.labelling)
        logs = subjects.population(means.log_transitions, means.coefficients)
        expected = subjects.population(fit.potentials.log_transitions, fit.potentials.coefficients)
        priors, gaps, found = subjects.priors(logs), Vectors(*map(np.subtract, logs, expected)), {}
        for origin, target in product(states, states):
            if origin != target and means.log_transitions[origin, target] > NEVER / 2:
                effect = _share(
                    priors.moves[origin], gaps.moves[origin], counts.moves[:, origin], target, level
                )
                found[f"move[{origin} to {target}]"] = effect
        for (column, place), state in product(np.argwhere(subjects.places >= 0), states):
            name, value = self._columns[subjects.columns[column]], subjects.levels[column, place]
            spelt = self.categories_[name][int(value)] if name in self.categories_ else f"{value:.15g}"
            prior, gap = priors.shares[state, column], gaps.shares[state, column]
            effect = _share(prior, gap, counts.shares[:, state, column], place, level)
            found[f"share[{name}={spelt} in {state}]"] = effect
        return found
