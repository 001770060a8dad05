"""Guides for SVI: NumPyro's Gaussian autoguides, and the closed-form posterior's family set free.

Each is made from a program and a start: values of its sites, or for the family one of its members.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from typing import Any

import jax.numpy as jnp
import numpyro
from jaxtyping import Float
from numpyro import handlers
from numpyro.infer import autoguide, init_to_value

from ...models import programs
from ...models.emissions.autoregressive import Autoregressive
from ...models.emissions.base import Layout
from ...models.emissions.diagonal import DiagonalGaussian
from ...models.emissions.gaussian import FullGaussian
from ...models.emissions.precision import Gammas, Wishart, inverse_factor
from ...models.model import Factors
from ...models.tree import Array
from ...models.weights.beta import Weights
from ..compiled import compiled


def _shift(name: str, like: Array) -> Array:
    return numpyro.param(name, jnp.zeros(jnp.shape(like)))


def _factor(name: str, like: Array) -> Array:
    return jnp.exp(_shift(name, like))


def _stretched(name: str, matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """L T Tᵀ Lᵀ, for the matrix's Cholesky factor L and a free triangular T."""
    free, identity = _shift(name, matrix) / 2, jnp.eye(matrix.shape[-1])
    root = jnp.linalg.cholesky(matrix) @ (jnp.tril(free, -1) + identity * jnp.exp(free * identity))
    return root @ root.mT


@singledispatch
def freed(start: Any, name: str) -> Any:
    """A member of the same family, whose distance from `start` lies in NumPyro parameters.

    Where a distribution lies and how sure it is are separate parameters, each in the start's own units.
    In the natural ones the bound has a narrow ridge, along which Adam crawls.
    """
    raise ValueError(f'{type(start).__name__} has no conjugate guide. Use guide="mean-field" or "full-rank".')


@freed.register
def _(start: Weights, name: str) -> Weights:
    take, leave = start.concentration, start.remainder
    odds, total = (
        _factor(f"{name}.odds", take) * take / leave,
        _factor(f"{name}.total", take) * (take + leave),
    )
    return replace(start, concentration=total * odds / (1 + odds), remainder=total / (1 + odds))


@freed.register
def _(start: Wishart, name: str) -> Wishart:
    least = start.scale.shape[-1] - 1
    dof = least + (start.dof - least) * _factor(f"{name}.dof", start.dof)
    return Wishart(dof, dof[..., None, None] * _stretched(f"{name}.covariance", start.covariance()))


@freed.register
def _(start: Gammas, name: str) -> Gammas:
    dof = start.dof * _factor(f"{name}.dof", start.dof)
    return Gammas(dof, dof * start.covariance() * _factor(f"{name}.covariance", dof))


@freed.register(FullGaussian)
@freed.register(DiagonalGaussian)
def _(start: FullGaussian | DiagonalGaussian, name: str) -> FullGaussian | DiagonalGaussian:
    step = _width(start.precision) @ _shift(f"{name}.mean", start.mean)[..., None]
    return replace(
        start,
        mean=start.mean + step[..., 0],
        mean_precision=start.mean_precision * _factor(f"{name}.mean_precision", start.mean_precision),
        precision=freed(start.precision, f"{name}.precision"),
    )


@freed.register
def _(start: Autoregressive, name: str) -> Autoregressive:
    lags = start.regression_precision
    step = _width(start.precision) @ _shift(f"{name}.regression", start.regression)
    return replace(
        start,
        regression=start.regression + step @ inverse_factor(lags / lags[..., :1, :1]),
        regression_precision=_stretched(f"{name}.regression_precision", lags),
        precision=freed(start.precision, f"{name}.precision"),
    )


@freed.register
def _(start: Factors, name: str) -> Factors:
    return Factors(**{field: part and freed(part, f"{name}.{field}") for field, part in vars(start).items()})


def _width(precision: Wishart | Gammas) -> Float[Array, "*batch d d"]:
    """A square root of the components' covariance."""
    return inverse_factor(precision.expected_matrix()).mT


@compiled()
def posterior_at(start: Factors, parameters: dict[str, Array]) -> Factors:
    """The distribution that the conjugate guide stands for, at these values of its parameters."""
    return handlers.substitute(freed, parameters)(start, "q")


def conjugate(program: Callable[[], Any], start: Factors) -> Callable[[], None]:
    return lambda: programs.guide(freed(start, "q"), Layout((1,)))


def mean_field(program: Callable[[], Any], start: dict[str, Array]) -> Callable[[], Any]:
    return autoguide.AutoDiagonalNormal(program, init_loc_fn=init_to_value(values=start))


def full_rank(program: Callable[[], Any], start: dict[str, Array]) -> Callable[[], Any]:
    return autoguide.AutoMultivariateNormal(program, init_loc_fn=init_to_value(values=start))


AUTOGUIDES = {"mean-field": mean_field, "full-rank": full_rank}
