"""The emission families, by the names that users give them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .base import RowEmission
from .categorical import Categorical
from .columns import Options, Sample, Scaling
from .covariates import Covariates
from .gamma import Gamma
from .gaussian.defaults import default_gaussian
from .gaussian.student import Student
from .glm.categorical import CategoricalRegression
from .glm.hurdle import positive_regression
from .glm.loglinear import GammaRegression, LogNormalRegression, NegativeBinomialRegression, PoissonRegression
from .lognormal import LogNormal
from .negative_binomial import NegativeBinomial
from .poisson import Poisson
from .product import Product
from .von_mises import VonMises

FAMILIES: dict[str, Callable[[Sample, Options], tuple[Scaling, RowEmission]]] = {
    "gaussian": default_gaussian,
    "student": Student.default,
    "poisson": Poisson.default,
    "negative-binomial": NegativeBinomial.default,
    "categorical": Categorical.default,
    "gamma": Gamma.default,
    "lognormal": LogNormal.default,
    "von-mises": VonMises.default,
}
"""Each gives the units in which to fit such rows, and the default prior in those units."""

REGRESSIONS: dict[str, Callable[[Sample, Options], tuple[Scaling, RowEmission]]] = {
    "gaussian": default_gaussian,
    "poisson": PoissonRegression.default,
    "negative-binomial": NegativeBinomialRegression.default,
    "categorical": CategoricalRegression.default,
    "gamma": partial(positive_regression, GammaRegression),
    "lognormal": partial(positive_regression, LogNormalRegression),
}
"""The same for the families that can depend on covariates, which follow their own columns."""


def default_family(
    sample: Sample, options: Options, inputs: tuple[int, ...] = ()
) -> tuple[Scaling, RowEmission]:
    """The product of `options.families`, in which the columns of one name go together.

    The `inputs` are the covariates of the weights, which no family emits.
    """
    names = dict.fromkeys(options.families)
    if options.prior is not None and not names.keys() & {"gaussian", "student"}:
        raise ValueError("A GaussianPrior needs Gaussian or Student-t emissions.")
    if options.order and "gaussian" not in names:
        raise ValueError("Only Gaussian emissions have lags. Set ar_order=0.")
    if options.covariates and not names.keys() & REGRESSIONS.keys():
        raise ValueError("Student-t and von Mises columns take no covariates, and there are no others.")
    groups = []
    for name in (name for name in names if name != "covariate"):
        own, default = np.flatnonzero(np.array(options.families) == name), FAMILIES[name]
        # Only as a regression does a negative binomial take an exposure.
        if (name in REGRESSIONS and options.covariates) or (name == "negative-binomial" and options.exposure):
            own, default = np.array([*own, *options.covariates]), REGRESSIONS[name]
        groups.append((own, default(sample.of_columns(own), options)))
    if inputs:
        own = np.unique(inputs)
        groups.append((own, (Scaling.identity(len(own)), Covariates.of(sample.of_columns(own)))))
    return Product.of(groups)
