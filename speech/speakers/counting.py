"""How many speakers there are: voices are joined two at a time, and each join has odds of being wrong.

Two things say whether two groups of voices are two people, and neither grows with the length of the talk.

*Their sound.* A group with the weight n, about its seconds of speech, measures its speaker's offset with the
variance

    1 / (trust · n) + drift · (the prior drift) + share · (the variance between speakers).

That gives a Bayes factor, which is sharp within seconds, but takes a second microphone for a second person.

*Their prints*, which need longer, but hold across sittings. The likeness of two prints is about normal, with
one mean for one person and another for two. Its variance is that between sittings plus the noise of the
words, so the log likelihood ratio is (the midpoint − the likeness) / (the variance), up to a factor.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from jaxtyping import Float
from scipy.special import log_softmax

from .constants import Constants
from .prints import Print, likeness
from .space import Labels, Space, Vectors, members

Local: TypeAlias = scipy.sparse.csr_array
"""For each row, the seconds in which each of a segmenter's local voices is heard: three to a chunk."""

Pairs = Float[np.ndarray, "K K"]

PLENTY = 100.0
"""The weight, about that of so many seconds, beyond which more talk hardly makes a group a person."""

SITTING = 8.0
"""Nats. One person's sittings differ by a Bayes factor of any size, so beyond this only its log counts."""

WORDS = 0.15
"""The variance of a likeness for a unit of its noise, relative to the variance between sittings."""

LIVELY = 30
"""Changes from one group to the other that make a conversation. More come of its length alone."""


class Joins(NamedTuple):
    """Row m − 1 of `groups` gives each voice to one of m speakers, and that of `terms` parts m from m + 1."""

    groups: list[Labels]
    terms: Float[np.ndarray, "joins terms"]

    def log_odds(self, weights: Mapping[str, float]) -> Float[np.ndarray, " counts"]:
        """Of each count from 1 up, against a single speaker."""
        return np.r_[0.0, np.cumsum(self.terms @ list(weights.values()))]


def log_bayes_factors(means: Vectors, variances: Vectors, between: Float[np.ndarray, " d"]) -> Pairs:
    """ln p(y_i) p(y_j) / p(y_i, y_j) for measurements y ~ N(μ, variance) of offsets μ ~ N(0, between)."""

    def evidence(weighted: np.ndarray, precision: np.ndarray) -> np.ndarray:
        return (weighted**2 / (precision + 1 / between) - np.log1p(precision * between)).sum(-1) / 2

    weighted, precision = means / variances, 1 / variances
    alone = evidence(weighted, precision)
    return alone[:, None] + alone - evidence(weighted[:, None] + weighted, precision[:, None] + precision)


def join(
    space: Space, voices: Labels, prints: Sequence[Print], local: Local | None, constants: Constants
) -> Joins:
    """From a speaker for each voice down to one for all, the likeliest pair first.

    The constants name the terms that count. Only cepstra come with `prints`.
    """
    (means, heard), group, prints = space.means(voices), np.arange(voices.max() + 1), list(prints)
    drift = constants.drift * space.drift.diagonal() + constants.share * space.between
    seconds = np.zeros((len(heard), 3)) if local is None else (members(voices) @ local).toarray()
    together, groups, rows = seconds.reshape(len(heard), -1, 3), [group], []
    while len(heard) > 1:
        variances = drift + 1 / (constants.trust * heard[:, None])
        factors = space.temper * log_bayes_factors(means, variances, constants.breadth * space.between)
        pairs = {"factor": factors, "sound": np.arcsinh(factors / SITTING), "contrast": _contrasts(together)}
        pairs |= _print_terms(prints, group[voices]) if prints else {}
        apart = sum(weight * pairs[name] for name, weight in constants.order.items())
        i, j = sorted(divmod(int(np.argmin(apart + np.diag(np.full(len(heard), np.inf)))), len(heard)))
        terms = {name: each[i, j] for name, each in pairs.items()}
        terms |= {"one": 1.0, "size": -np.log(1 / heard[[i, j]].min() + 1 / PLENTY)}
        if "spread" in constants.weights:
            terms["spread"] = _spread(space, group[voices], means, i, j)
        rows.append([terms[name] for name in constants.weights])

        means[i] = np.average(means[[i, j]], 0, heard[[i, j]])
        heard[i], together[i] = heard[i] + heard[j], together[i] + together[j]
        means, heard, together = (np.delete(each, j, axis=0) for each in (means, heard, together))
        if prints:
            prints[i] = Print.pooled([prints[i], prints.pop(j)])
        group = np.where(group == j, i, group - (group > j))
        groups.append(group)
    return Joins(groups[::-1], np.reshape(rows[::-1], (-1, len(constants.weights))))


def log_probabilities(
    log_odds: Float[np.ndarray, " counts"], seconds: float, constants: Constants
) -> Float[np.ndarray, " counts+1"]:
    """Of each count from 1 up, from the log odds of the joins in so many seconds of speech.

    Someone with a few words gets no voice of their own, so the joins tell nothing of them. The shorter the
    recording, the likelier it is to hide such a person: the odds are 1 / (1 + (seconds / `brief`)²).
    """
    found = log_softmax(constants.sharpness * log_odds)
    hidden = -np.log1p((seconds / constants.brief) ** 2)
    return log_softmax(np.logaddexp(np.r_[found, -np.inf], np.r_[-np.inf, hidden + found]))


def _print_terms(prints: Sequence[Print], labels: Labels) -> dict[str, Pairs]:
    """The weights of `likeness` and `precision` set the ratio's factor and its midpoint.

    On the telephone two people can be as alike as one person's sittings. But they take turns: `call`.
    """
    (cosines, noise), narrow = likeness(prints), np.array([each.narrow for each in prints])
    precision, changes = 1 / (1 + WORDS * noise), np.zeros(noise.shape)
    np.add.at(changes, (labels[:-1], labels[1:]), 1)
    call = np.outer(narrow, narrow) * np.log1p(np.minimum(changes + changes.T, LIVELY))
    return {"likeness": precision * cosines, "precision": precision, "call": call}


def _spread(space: Space, labels: Labels, means: Vectors, i: int, j: int) -> float:
    """The log variance of two groups along the line that joins them: a voice's halves run into each other.

    Two rows' worth of the unit variance that is expected stand in for what the two means use up.
    """
    rows, line = np.flatnonzero((labels == i) | (labels == j)), means[i] - means[j]
    along = (space.vectors[rows] - means[labels[rows]]) @ line / (np.linalg.norm(line) + 1e-300)
    return float(np.log((along**2 @ space.precision[rows] + 2) / len(rows)))


def _contrasts(together: Float[np.ndarray, "K chunks 3"]) -> Pairs:
    """The log ratio of the chunks in which two groups are different local voices to those with the same."""
    # A group's shares of the local voices, discounted if it is heard for under a second or two.
    shares = together / (together.sum(2, keepdims=True) + 1.0)
    flat, present = shares.reshape(len(shares), -1), shares.sum(2)
    same = flat @ flat.T
    return np.log((present @ present.T - same + 0.5) / (same + 0.5))
