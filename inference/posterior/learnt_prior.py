"""The doubt about a prior that was learnt: how wide the components are on the whole.

The scale Φ0 is fitted to the rows and then lends them its weight, so a posterior that takes it as known
counts the rows twice. Its logarithm is given the Gaussian posterior that the curvature of the evidence
implies, and each component's width follows by the share that Φ0 has in its own scale.
"""

from collections.abc import Iterator
from itertools import product

import jax
import numpy as np
from jaxtyping import Float

from ...models.emissions.base import Emission
from ...models.emissions.gaussian.base import Gaussian
from ...models.emissions.product import Product
from ...models.factors.base import SHARED, Sites
from ...models.factors.precision import Gammas, Wishart
from ...models.tree import Array

HYPERPRIOR_VARIANCE = 25.0
"""Of the logarithm of a learnt hyperparameter, in units of what one state tells of it."""


def _gaussians(emission: Emission, scope: str = "") -> Iterator[tuple[str, Gaussian]]:
    """The states' own, each with the scope of its sites. That of outliers comes after them."""
    parts = jax.tree.leaves(emission, lambda part: isinstance(part, Gaussian | Product))
    first = next((part for part in parts if isinstance(part, Gaussian | Product)), None)
    if isinstance(first, Product):
        for number, part in enumerate(first.parts):
            yield from _gaussians(part, f"{scope}part{number}/")
    elif first is not None:
        yield scope, first


def _log_factors(
    prior: Wishart | Gammas, posterior: Wishart | Gammas, n_draws: int, rng: np.random.Generator
) -> Float[Array, "S *batch d"]:
    """Of the variances."""
    d = prior.scale.shape[-1]
    before, after = prior.diagonal(prior.scale), posterior.diagonal(posterior.scale)
    if isinstance(posterior, Wishart):
        shares = np.linalg.inv(posterior.scale / np.sqrt(np.outer(before, before)))
        dof = posterior.dof[..., None, None]
    else:
        shares, dof = (before / after)[..., None] * np.eye(d), posterior.dof[..., None]
    curvature = (dof / 2 * (shares * np.eye(d) - shares**2)).reshape(-1, d, d).sum(0)
    root = np.linalg.cholesky(np.linalg.inv(curvature + np.eye(d) / HYPERPRIOR_VARIANCE))
    return before / after * (rng.normal(size=(n_draws, *(1,) * (after.ndim - 1), d)) @ root.T)


def widened(sites: Sites, prior: Emission, posterior: Emission, rng: np.random.Generator) -> Sites:
    """These draws, with that doubt in the covariances of each Gaussian group of columns."""
    sites = dict(sites)
    for (scope, before), (_, after) in zip(_gaussians(prior), _gaussians(posterior), strict=True):
        logs = _log_factors(before.precision, after.precision, len(sites[f"{scope}covariances"]), rng)
        factors = {"covariances": logs, "precisions": -logs}
        if isinstance(after.precision, Wishart):
            halves = logs[..., None] / 2
            factors = {"covariances": halves + halves.mT, "precision_factor": -halves}
        for prefix, (name, own) in product((scope, f"{scope}{SHARED}/"), factors.items()):
            if (draws := sites.get(prefix + name)) is not None:
                # A tied covariance has no axis over the components.
                own = np.expand_dims(own, tuple(range(1, 1 + draws.ndim - own.ndim)))
                sites[prefix + name] = draws * np.exp(own)
    return sites
