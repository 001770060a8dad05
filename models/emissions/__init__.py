"""The emission families, by the names that users give them."""

from collections.abc import Callable

import numpy as np

from .base import RowEmission
from .categorical import Categorical
from .columns import Options, Sample, Scaling
from .covariates import Covariates
from .gamma import Gamma
from .gaussian.defaults import default_gaussian
from .gaussian.student import Student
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


def default_family(sample: Sample, options: Options) -> tuple[Scaling, RowEmission]:
    """The product of `options.families`, in which the columns of one name go together."""
    names = dict.fromkeys(options.families)
    if options.prior is not None and not names.keys() & {"gaussian", "student"}:
        raise ValueError("A GaussianPrior needs Gaussian or Student-t emissions.")
    if options.order and list(names) != ["gaussian"]:
        raise ValueError("Only Gaussian emissions with no covariates have lags. Set ar_order=0.")
    if options.covariates and "gaussian" not in names:
        raise ValueError("covariates are regressors of the Gaussian columns, and there are none.")
    groups = []
    for name in (name for name in names if name != "covariate"):
        own, default = np.flatnonzero(np.array(options.families) == name), FAMILIES[name]
        if name == "gaussian" and options.covariates:
            own = np.append(own, options.covariates)
        groups.append((own, default(sample.of_columns(own), options)))
    if options.drivers:
        # They come last in the design, where the transitions look for them.
        own = np.array(options.drivers)
        groups.append((own, (Scaling.identity(len(own)), Covariates.of(sample.of_columns(own)))))
    return Product.of(groups)
