"""How many speakers there are: voices are joined two at a time, and each join has odds of being wrong.

A group of voices is one measurement of its speaker's offset, with a drift that no amount of speech
averages out. That gives an exact Bayes factor for "two people" against "one". Real voices fit the model
only roughly, so the factor is one of a few terms in log odds whose weights are fitted to recordings.

A group with the weight n, about its seconds of speech, measures its speaker's offset with the variance

    1 / (trust · n) + drift · (the prior drift) + share · (the variance between speakers).
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Float

from .constants import Constants
from .space import Labels, Space, Vectors, members

Local: TypeAlias = scipy.sparse.csr_array
"""For each row, the seconds in which each of a segmenter's local voices is heard: three to a chunk."""

PLENTY = 100.0
"""The weight, about that of so many seconds, beyond which more talk hardly makes a group a person."""


class Terms(NamedTuple):
    """What speaks for two groups being two people.

    `factor` is the log Bayes factor. `spread` is the log variance of their rows along the line that joins
    them: the halves of one voice run into each other. `size` is the log weight of the smaller group, and
    `contrast` says how often the segmenter heard two voices in them, against one.
    """

    one: float
    factor: float
    spread: float
    size: float
    contrast: float


class Joins(NamedTuple):
    """Row m − 1 of `groups` gives each voice to one of m speakers, and that of `terms` parts m from m + 1."""

    groups: list[Labels]
    terms: Float[np.ndarray, "joins terms"]

    def log_odds(self, weights: Float[np.ndarray, " terms"]) -> Float[np.ndarray, " counts"]:
        """Of each count from 1 up, against a single speaker."""
        return np.r_[0.0, np.cumsum(self.terms @ weights)]


def log_bayes_factors(
    means: Vectors, variances: Vectors, between: Float[np.ndarray, " d"]
) -> Float[np.ndarray, "n n"]:
    """ln p(y_i) p(y_j) / p(y_i, y_j) for measurements y ~ N(μ, variance) of offsets μ ~ N(0, between)."""

    def evidence(weighted: np.ndarray, precision: np.ndarray) -> np.ndarray:
        return (weighted**2 / (precision + 1 / between) - np.log1p(precision * between)).sum(-1) / 2

    weighted, precision = means / variances, 1 / variances
    alone = evidence(weighted, precision)
    return alone[:, None] + alone - evidence(weighted[:, None] + weighted, precision[:, None] + precision)


def join(space: Space, voices: Labels, local: Local | None, constants: Constants) -> Joins:
    """From a speaker for each voice down to one for all, the likeliest pair first."""
    (means, heard), group = space.means(voices), np.arange(voices.max() + 1)
    drift = constants.drift * space.drift.diagonal() + constants.share * space.between
    seconds = np.zeros((len(heard), 3)) if local is None else (members(voices) @ local).toarray()
    together, groups, terms = seconds.reshape(len(heard), -1, 3), [group], []
    while len(heard) > 1:
        variances = drift + 1 / (constants.trust * heard[:, None])
        factors = space.temper * log_bayes_factors(means, variances, constants.breadth * space.between)
        contrasts = _contrasts(together)
        apart = factors + constants.contrast * contrasts + np.diag(np.full(len(heard), np.inf))
        i, j = sorted(np.unravel_index(apart.argmin(), apart.shape))
        spread = _spread(space, group[voices], means, i, j)
        size = -np.log(1 / heard[[i, j]].min() + 1 / PLENTY)
        terms.append(Terms(1.0, factors[i, j], spread, size, contrasts[i, j]))

        means[i] = np.average(means[[i, j]], 0, heard[[i, j]])
        heard[i], together[i] = heard[i] + heard[j], together[i] + together[j]
        means, heard, together = (np.delete(each, j, axis=0) for each in (means, heard, together))
        group = np.where(group == j, i, group - (group > j))
        groups.append(group)
    return Joins(groups[::-1], np.reshape(terms[::-1], (-1, len(Terms._fields))))


def _spread(space: Space, labels: Labels, means: Vectors, i: int, j: int) -> float:
    """Two rows' worth of the unit variance that is expected stand in for what the two means use up."""
    rows, line = np.flatnonzero((labels == i) | (labels == j)), means[i] - means[j]
    along = (space.vectors[rows] - means[labels[rows]]) @ line / (np.linalg.norm(line) + 1e-300)
    return float(np.log((along**2 @ space.precision[rows] + 2) / len(rows)))


def _contrasts(together: Float[np.ndarray, "K chunks 3"]) -> Float[np.ndarray, "K K"]:
    """The log ratio of the chunks in which two groups are different local voices to those with the same."""
    # A group's shares of the local voices, discounted if it is heard for under a second or two.
    shares = together / (together.sum(2, keepdims=True) + 1.0)
    flat, present = shares.reshape(len(shares), -1), shares.sum(2)
    same = flat @ flat.T
    return np.log((present @ present.T - same + 0.5) / (same + 0.5))
