"""What a fitted chain found beneath its states: a background, or its subjects' effects."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from ...inference.background.effects import SHIFT, Effects
from ...inference.background.residuals import Residuals
from ...inference.data.rows import Rows
from ...inference.posterior import decode, predictive
from ...models.structures.odds import Odds
from ...models.structures.subjects import Vectors
from ...models.tree import TINY, Array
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


def _normal(
    means: Float[Array, " S"], variances: Float[Array, " S"], spread: float, n_subjects: int, level: float
) -> Float[Array, "S 3"]:
    """With the doubt about the population's own value, which is known only from so many subjects."""
    width = stats.norm.isf((1 - level) / 2) * np.sqrt(variances + spread**2 / n_subjects)
    return np.column_stack([means, means - width, means + width])


class Baselines(Predictions):
    def baseline(self, X: Any = None, lengths: ArrayLike | None = None) -> Float[Array, "n d"]:
        """What the background or the subject adds to the state's level in each row of X or the training data.

        For counts and positive values it is the log of a factor. A model that has neither gives zeros.
        """
        rows = self._fitted.residuals(self._given_or_training(X, lengths))
        found = rows.baseline if isinstance(rows, Residuals) else np.zeros(rows.values.shape)
        return panel_of(rows).to_table(found)

    def effects(self, X: Any = None, lengths: ArrayLike | None = None, level: float = 0.9) -> pd.DataFrame:
        """How each subject differs from the population, with an interval at `level`.

        The table has a row for each subject and effect, and the columns `estimate`, `lower` and `upper`.
        An effect that is named for a column is added to its levels, or multiplies those of counts and
        positive values. `move[0 to 1]` and `share[x=a in 0]` are the subject's own probabilities of a move,
        and of a category in a state. Where those vary by row, `odds[0 to 1]`, `intensity[0 to 1]` and
        `odds[x=a in 0]` are factors on the population's. With X, the table is of the subjects there, who may
        be new.

        `attrs["spread"]` holds the deviation of each effect in the population, for a factor that of its log.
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
        found = {}
        for number, column in enumerate(effects.columns):
            spread = effects.spread[number]
            own = _normal(means[:, number], variances[:, number], spread, len(effects.means), level)
            found[self._columns[column]] = _Effect(
                own if effects.links[column] == SHIFT else np.exp(own), spread
            )
        return found

    def _moves_and_categories(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """The part of `Vectors` that holds each, its name, and its index there."""
        fit, states = self._fitted, np.flatnonzero(~self.pruned_).tolist()
        subjects, allowed = fit.model.subjects, fit.model.weights.allowed
        assert subjects
        for origin, target in product(states, states):
            if origin != target and (allowed is None or allowed[origin, target]):
                yield "moves", f"{origin} to {target}", (origin, target)
        for (column, place), state in product(np.argwhere(subjects.places >= 0), states):
            name, value = self._columns[subjects.columns[column]], subjects.levels[column, place]
            spelt = self.categories_[name][int(value)] if name in self.categories_ else f"{value:.15g}"
            yield "shares", f"{name}={spelt} in {state}", (state, column, place)

    def _odds(self, subjects: Odds, counts: Vectors, level: float) -> dict[str, _Effect]:
        found = {}
        for part, name, index in self._moves_and_categories():
            if part == "moves" or index[-1]:
                precision = subjects.concentration[0 if part == "moves" else 1 + index[1]]
                means, added = getattr(counts, part)[:, *index].T
                logs = _normal(means, 1 / (precision + added), precision**-0.5, len(self.subjects_), level)
                kind = "intensity" if part == "moves" and subjects.is_continuous else "odds"
                found[f"{kind}[{name}]"] = _Effect(np.exp(logs), precision**-0.5)
        return found

    def _probabilities(self, rows: Rows, level: float) -> dict[str, _Effect]:
        fit, subjects = self._fitted, self._fitted.model.subjects
        assert subjects
        counts = decode.subject_counts(fit.data(rows), fit.model, fit.labelling)
        if isinstance(subjects, Odds):
            return self._odds(subjects, counts, level)
        means = predictive.mean_potentials(fit.model, fit.posterior)
        logs = subjects.population(means.log_transitions, means.coefficients)
        expected = subjects.population(fit.potentials.log_transitions, fit.potentials.coefficients)
        priors, gaps, found = subjects.priors(logs), Vectors(*map(np.subtract, logs, expected)), {}
        for part, name, (*row, place) in self._moves_and_categories():
            prior, gap, own = (getattr(each, part)[..., *row, :] for each in (priors, gaps, counts))
            found[f"{'move' if part == 'moves' else 'share'}[{name}]"] = _share(prior, gap, own, place, level)
        return found
