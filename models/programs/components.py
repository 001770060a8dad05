"""Components that a program wrote in NumPyro's own terms, read as a family that has a kernel."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..distributions.gamma import Gamma
from ..distributions.placed import Find, Reading, Spread
from ..emissions.gaussian.diagonal import DiagonalGaussian
from ..emissions.gaussian.full import FullGaussian
from ..emissions.poisson import Poisson
from ..factors.precision import Gammas, Wishart

_MATRICES: list[tuple[type, str, Any, Any]] = [
    (dist.Wishart, "rate_matrix", lambda precision: precision, lambda value: value),
    (dist.WishartCholesky, "rate_matrix", np.linalg.cholesky, lambda value: value @ value.mT),
    (dist.InverseWishart, "scale_matrix", np.linalg.inv, jnp.linalg.inv),
]
"""How NumPyro can state a Wishart precision: the argument that is Φ, and from Λ to the value and back."""


def _poisson(components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
    if not isinstance(components, dist.Poisson) or not (rates := find(dist.Gamma, spread(components.rate))):
        return None
    return Reading(
        Poisson(rates.parameter("concentration"), rates.parameter("rate")),
        lambda q: dist.Poisson(rates.sample(Gamma, q.shape, q.rate)).to_event(1),
    )


def _full_gaussian(components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
    if not isinstance(components, dist.MultivariateNormal):
        return None
    drawn = spread(components.precision_matrix, matrix=True)
    found: list[Any] = [(find(form[0], form[2](drawn), 2), *form) for form in _MATRICES]
    means, usable = find(dist.MultivariateNormal, spread(components.loc), 1), [f for f in found if f[0]]
    if not means or not usable:
        return None
    (matrices, kind, scale, _, undo), d = usable[0], drawn.shape[-1]

    def sample(q: FullGaussian) -> dist.Distribution:
        precision = undo(matrices.sample(lambda a, b: kind(a, **{scale: b}), *vars(q.precision).values()))
        tighter = q.mean_precision[..., None, None] * precision
        mean = means.sample(lambda a, b: dist.MultivariateNormal(a, precision_matrix=b), q.mean, tighter)
        return dist.MultivariateNormal(mean, precision_matrix=precision)

    wishart = Wishart(matrices.parameter("concentration"), matrices.parameter(scale, (d, d)))
    ratio = means.parameter("precision_matrix", (d, d))[..., 0, 0] / drawn[..., 0, 0]
    return Reading(FullGaussian(means.parameter("loc", (d,)), ratio, wishart, np.zeros((d, d))), sample)


def _diagonal_gaussian(components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
    if not isinstance(components, dist.Normal):
        return None
    variance, means = spread(components.scale) ** 2, find(dist.Normal, spread(components.loc))
    precisions = find(dist.Gamma, 1 / variance)
    if not means or not (spreads := precisions or find(dist.InverseGamma, variance)):
        return None
    kind, power = (Gamma, -0.5) if precisions else (dist.InverseGamma, 0.5)

    def sample(q: DiagonalGaussian) -> dist.Distribution:
        deviation = spreads.sample(kind, q.precision.dof / 2, q.precision.scale / 2) ** power
        mean = means.sample(dist.Normal, q.mean, deviation / jnp.sqrt(q.mean_precision))
        return dist.Normal(mean, deviation).to_event(1)

    gammas = Gammas(2 * spreads.parameter("concentration"), 2 * spreads.parameter("rate"))
    ratio = variance / means.parameter("scale") ** 2
    return Reading(
        DiagonalGaussian(means.parameter("loc"), ratio, gammas, np.zeros(variance.shape[-1])), sample
    )


def read_family(components: dist.Distribution, spread: Spread, find: Find) -> Reading | None:
    """*Host.* Their prior, if they are of such a family."""
    readings = (read(components, spread, find) for read in (_poisson, _full_gaussian, _diagonal_gaussian))
    return next(filter(None, readings), None)
