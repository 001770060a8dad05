"""First labellings of a program's rows, and changes to a fit's labels that may lead to a better optimum."""

import itertools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import rankdata
from sklearn.cluster import k_means

from ...models.structures.base import Marginals
from ...models.tree import Array
from .target import Target

Labelling = list[Int[Array, " T"]]
"""For each set of labels."""


def _standardised(features: Float[Array, "T F"]) -> Float[Array, "T F"]:
    """A missing cell takes its column's mean."""
    seen = np.ma.masked_invalid(features)
    return ((seen - seen.mean(0)) / seen.std(0)).filled(0.0)


def _clusters(features: Float[Array, "T F"], size: int, rng: np.random.Generator) -> Int[Array, " T"]:
    """Numbered as their first column rises, which is what ordered priors ask for."""
    if not features.size or len(features) < size:
        return rng.integers(size, size=len(features))
    with warnings.catch_warnings(action="ignore"):  # Of fewer distinct rows than clusters.
        centres, labels, _ = k_means(features, size, n_init=1, max_iter=30, random_state=rng.integers(2**31))
    return np.argsort(np.argsort(centres[:, 0]))[labels]


def _pooled(target: Target, label: Callable[[Float[Array, "T F"], int], Int[Array, " T"]]) -> Labelling:
    """Sets of labels whose data look alike, such as subjects, are labelled together."""
    kinds = [
        (q.labels.shape[1], u.features.shape[1]) for q, u in zip(target.no_labels, target.units, strict=True)
    ]
    found: dict[int, Array] = {}
    for kind in dict.fromkeys(kinds):
        own = {i: target.units[i].features for i in range(len(kinds)) if kinds[i] == kind}
        labels = label(_standardised(np.concatenate(list(own.values()))), kind[0])
        found |= dict(zip(own, np.split(labels, np.cumsum(list(map(len, own.values())))[:-1]), strict=True))
    return [found[i] for i in range(len(kinds))]


def _in_time(target: Target) -> Labelling:
    """Each sequence passes through the states in turn, as in a left-to-right chain."""
    found = []
    for marginals, units in zip(target.no_labels, target.units, strict=True):
        (n_rows, size), progress = marginals.labels.shape, [np.arange(n) / n for n in units.lengths]
        found.append(np.zeros(n_rows, int))
        found[-1][units.rows] = size * np.concatenate(progress)
    return found


def labellings(target: Target, rng: np.random.Generator) -> Iterator[Labelling | None]:
    """Without end, and the likeliest to succeed first. None asks for the labels of a draw from the prior."""

    def ranks(features: Float[Array, "T F"]) -> Float[Array, "T F"]:
        return rankdata(features, axis=0)

    while True:
        yield _pooled(target, lambda x, size: _clusters(x, size, rng))
        yield _in_time(target)
        yield _pooled(target, lambda x, size: size - 1 - _clusters(ranks(x), size, rng))
        yield None
        yield _pooled(target, lambda x, size: _clusters(ranks(np.abs(x - np.median(x, 0))), size, rng))
        yield _pooled(target, lambda x, size: rng.integers(size, size=len(x)))
        yield None
        yield _pooled(target, lambda x, size: rng.permutation(size)[_clusters(x, size, rng)])


def moves(target: Target, fitted: list[Marginals], rng: np.random.Generator) -> Iterator[Labelling]:
    """Two states trade places, or one gives up its rows and takes half of another's."""
    best = [each.labels.argmax(1) for each in fitted]
    for size in {each.labels.shape[1] for each in fitted}:
        own = [i for i, each in enumerate(fitted) if each.labels.shape[1] == size]
        shares, labels = (
            np.concatenate([each[i] for i in own]) for each in ([q.labels for q in fitted], best)
        )
        width = min(target.units[i].features.shape[1] for i in own)
        features = _standardised(np.concatenate([target.units[i].features[:, :width] for i in own]))

        def proposal(changed: Int[Array, " T"], own: list[int] = own) -> Labelling:
            parts = dict(
                zip(own, np.split(changed, np.cumsum([len(best[i]) for i in own])[:-1]), strict=True)
            )
            return [parts.get(i, each) for i, each in enumerate(best)]

        for a, b in itertools.combinations(range(size), 2) if size < 5 else itertools.pairwise(range(size)):
            yield proposal(np.where(labels == a, b, np.where(labels == b, a, labels)))
        # The state that is freed is the one whose rows the others would most readily take.
        freed = int((shares**2).sum(0).argmin())
        others = np.where(np.arange(size) == freed, -1.0, shares).argmax(1)
        for state in np.argsort(-shares.sum(0))[: 6 if size > 2 else 0]:
            if state != freed and (rows := np.flatnonzero(others == state)).size > 1:
                changed = others.copy()
                changed[rows[_clusters(features[rows], 2, rng) == 1]] = freed
                yield proposal(changed)
