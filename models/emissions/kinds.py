"""Which families might suit each column, for the bound to choose among."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ..tree import Array
from .columns import Sample
from .gaussian.spread import Column, cell_width
from .poisson import MOST_EVENTS

FEW_LEVELS = 10

WIDE = 3.0
"""Positive values that span a smaller ratio are as Gaussian as their logarithms."""

LARGE = 100
"""Whole numbers above this are seldom counts of events, and a Poisson would need many states for them."""

CHOICES = {
    "category": ("categorical",),
    "real": ("gaussian", "student"),
    "positive": ("gaussian", "student", "lognormal", "gamma"),
    "zeros": ("lognormal", "gamma"),
    "count": ("poisson", "negative-binomial", "gaussian"),
    "large count": ("gaussian", "student", "lognormal", "gamma", "negative-binomial", "poisson"),
    "small count": ("poisson", "negative-binomial", "categorical"),
}
"""The first of each is where the search starts."""

_TRIALS = ("student", "lognormal", "gamma", "negative-binomial", "poisson", "categorical", "gaussian")


def are_counts(values: Float[Array, " n"]) -> bool:
    """No mixture of Poissons has less variance than its mean."""
    is_whole = len(np.unique(values)) > 2 and values.min() >= 0 and (values == values.round()).all()
    return bool(is_whole and values.var() > 0.7 * values.mean())


def kind_of(sample: Sample, column: int) -> str:
    levels, values = sample.levels(column), sample.values[:, column]
    if len(levels) <= 2:
        return "category" if len(levels) else "real"
    is_whole, is_few = (levels == levels.round()).all(), len(levels) <= FEW_LEVELS
    if is_whole and levels[0] >= 0 and levels[-1] <= MOST_EVENTS and are_counts(values[~np.isnan(values)]):
        return "small count" if is_few else "count" if np.nanmedian(values) < LARGE else "large count"
    if is_whole and is_few and len(values) >= 3 * len(levels):
        return "category"
    if levels[0] == 0 and (values == 0).sum() > 1:
        return "zeros"
    return "positive" if 0 < WIDE * levels[0] < levels[-1] else "real"


def candidates(sample: Sample, asked: list[str]) -> list[tuple[str, ...]]:
    """The families of the columns under each model to try. Columns that can take a family do so together."""
    choices = [CHOICES[kind_of(sample, i)] if name == "auto" else (name,) for i, name in enumerate(asked)]
    trials = [tuple(trial if trial in own else own[0] for own in choices) for trial in ("", *_TRIALS)]
    return list(dict.fromkeys(trials))


def remedies(
    sample: Sample, is_mixture: bool, ties: list[int], skew: list[int], tails: list[int]
) -> list[dict[int, str]]:
    """Changes of family to try in turn, for the Gaussian columns that have these symptoms."""
    every = range(len(sample.names))
    kinds = [kind_of(sample, column) for column in every] if ties or skew else []

    def those(columns: Sequence[int], family: str) -> dict[int, str]:
        return {column: family for column in columns if family in CHOICES[kinds[column]]}

    # One or two categorical columns fit a mixture of any size equally well, and so can find none.
    is_identified = not is_mixture or len(ties) < len(every) or len(ties) > 2
    in_ones = [column for column in ties if np.diff(sample.levels(column)).min() == 1]
    changes = [dict.fromkeys(ties if is_identified else [], "categorical"), those(in_ones, "poisson")]
    skew = [column for column in skew if column not in ties]
    if skew:
        changes += [those([c for c in every if c not in ties], "lognormal"), those(skew, "lognormal")]
        changes += [those(skew, family) for family in ("gamma", "negative-binomial")]
    if set(tails) - set(ties):
        changes.append(dict.fromkeys(every, "student"))
    return [change for number, change in enumerate(changes) if change and change not in changes[:number]]


def log_measure(sample: Sample, families: Sequence[str]) -> float:
    """What turns the probabilities of levels and of zeros into densities, so that all families compare."""
    total, scale = 0.0, sample.total_weight / sample.weight.sum()
    for values, name in zip(sample.values.T, families, strict=True):
        seen = np.isfinite(values)
        if name == "categorical":
            total -= sample.weight[seen].sum() * np.log(Column.of(values, sample.weight).step or 1.0)
        elif name in ("lognormal", "gamma") and (values == 0).any():
            levels, which = np.unique(values[seen], return_inverse=True)
            counts = np.bincount(which, sample.weight[seen])
            total -= counts[0] * np.log(cell_width(levels, counts, 0))
    return float(total * scale)
