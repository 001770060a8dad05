"""Draws of an emission's sites, moved by errors that a baseline's residuals do not show."""

import numpy as np
from jaxtyping import Float

from ...models.emissions.base import Emission
from ...models.emissions.gamma import Gamma
from ...models.emissions.gaussian.base import Gaussian
from ...models.emissions.gaussian.regression import Regression
from ...models.emissions.gaussian.student import Student
from ...models.emissions.glm.loglinear import LogLinear
from ...models.emissions.lognormal import LogNormal
from ...models.emissions.poisson import Poisson
from ...models.emissions.product import Product
from ...models.emissions.terms.base import Term
from ...models.factors.base import Sites
from ...models.tree import Array


def moved(sites: Sites, family: Emission, errors: Float[Array, "S K d q"], scope: str = "") -> Sites:
    """The errors are those of each column's coefficients on [1, covariates], in scaled units or in logs."""
    if isinstance(family, Term):
        return moved(sites, family.core, errors, scope)
    if isinstance(family, Product):
        for number, (part, columns) in enumerate(zip(family.parts, family.columns, strict=True)):
            sites = moved(sites, part, errors[:, :, columns], f"{scope}part{number}/")
        return sites
    added, logs, levels = {}, {}, errors[..., 0]
    if isinstance(family, Regression):
        own, n_lags = errors[:, :, : len(family.noise)], family.order * len(family.noise)
        added["regression"] = np.insert(own, [1] * n_lags, 0.0, axis=-1).reshape(*own.shape[:2], -1)
    elif isinstance(family, LogLinear):
        added["coefs"] = errors[:, :, : family.n_responses, None]
    elif isinstance(family, Gaussian | Student | LogNormal):
        added["means"] = levels
    elif isinstance(family, Gamma):
        logs = {"means": levels, "inverse_scale": -levels}
    elif isinstance(family, Poisson):
        logs["rates"] = levels
    sites = sites | {scope + name: sites[scope + name] + each for name, each in added.items()}
    return sites | {scope + name: sites[scope + name] * np.exp(each) for name, each in logs.items()}
