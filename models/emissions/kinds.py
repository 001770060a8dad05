"""Which families might suit each column, for the bound to choose among."""

import numpy as np
from jaxtyping import Float

from ..tree import Array
from .columns import Sample

FEW_LEVELS = 10

WIDE = 3.0
"""Positive values that span a smaller ratio are as Gaussian as their logarithms."""

CHOICES = {
    "category": ("categorical",),
    "real": ("gaussian", "student"),
    "positive": ("gaussian", "student", "lognormal", "gamma"),
    "zeros": ("lognormal", "gamma"),
    "count": ("poisson", "negative-binomial"),
    "small count": ("poisson", "negative-binomial", "categorical"),
}
"""Those of one kind share a base measure, so that their bounds compare."""

_TRIALS = ("student", "lognormal", "gamma", "negative-binomial", "categorical")


def are_counts(values: Float[Array, " n"]) -> bool:
    """No mixture of Poissons has less variance than its mean."""
    is_whole = len(np.unique(values)) > 2 and values.min() >= 0 and (values == values.round()).all()
    return bool(is_whole and values.var() > 0.7 * values.mean())


def kind_of(sample: Sample, column: int) -> str:
    levels, values = sample.levels(column), sample.values[:, column]
    if len(levels) <= 2:
        return "category" if len(levels) else "real"
    is_whole, is_few = (levels == levels.round()).all(), len(levels) <= FEW_LEVELS
    if is_whole and levels[0] >= 0 and are_counts(values[~np.isnan(values)]):
        return "small count" if is_few else "count"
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
