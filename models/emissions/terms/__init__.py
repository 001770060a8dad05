"""What is not a state, as terms around a family: piles, rounding, outliers and dropouts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from ...tree import Array
from ..base import RowEmission
from ..columns import Options, Sample
from ..gaussian.diagonal import DiagonalGaussian
from ..gaussian.full import FullGaussian
from ..gaussian.student import Student
from ..mixture import Mixture
from ..negative_binomial import NegativeBinomial
from ..poisson import Poisson
from ..product import Product
from .dropouts import ZeroInflated
from .exposure import Exposed
from .outliers import Contaminated
from .piles import Pile, Piled, find_piles
from .rounding import Rounded


def _each_part(
    family: RowEmission, columns: Int[Array, " d"], change: Callable[[RowEmission, Array], RowEmission]
) -> RowEmission:
    if isinstance(family, Mixture):
        return replace(family, components=_each_part(family.components, columns, change))
    if type(family) is not Product:
        return change(family, columns)
    parts = zip(family.parts, family.columns, strict=True)
    return Product.over(tuple(_each_part(part, columns[own], change) for part, own in parts), family.columns)


def piles_of(sample: Sample, options: Options) -> list[Pile]:
    """In the columns of real numbers. The families of positive values have their own mass at zero."""
    positive = ("lognormal", "gamma") if not options.covariates else ()
    columns = [i for i, name in enumerate(options.families) if name in ("gaussian", "student", *positive)]
    piles = find_piles(sample, columns, options.marks)
    return [pile for pile in piles if pile.value or options.families[pile.column] not in positive]


def with_terms(
    family: RowEmission, sample: Sample, piles: list[Pile], options: Options, prior_share: float
) -> RowEmission:
    """The prior with the terms of `options`. The piles, and the sample without them, are scaled."""

    def change(part: RowEmission, columns: Int[Array, " m"]) -> RowEmission:
        plain, own = part, sample.of_columns(columns)
        if options.intervals and isinstance(plain, FullGaussian | DiagonalGaussian):
            part = Rounded.around(plain, own)
        if options.outliers and isinstance(plain, FullGaussian | DiagonalGaussian | Student):
            part = Contaminated.around(part, own, options.has_flat_outliers)
        if options.dropouts and isinstance(plain, Poisson | NegativeBinomial):
            part = ZeroInflated.around(part, own, prior_share)
        if options.exposure and isinstance(plain, Poisson):
            part = Exposed(plain)
        places = columns.tolist()
        here = [pile._replace(column=places.index(pile.column)) for pile in piles if pile.column in places]
        return Piled.around(part, here, prior_share) if here else part

    return _each_part(family, np.arange(len(sample.names)), change)
