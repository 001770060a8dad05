"""Guides for SVI: NumPyro's Gaussian autoguides, and the closed-form posterior's family set free.

Each is made from a program and a start: values of its sites, or for the family one of its members.
"""

from collections.abc import Callable
from typing import Any

from numpyro import handlers
from numpyro.infer import autoguide, init_to_value

from ...models.factors.base import Sites
from ...models.model import Factors
from ..compiled import compiled


@compiled()
def posterior_at(start: Factors, parameters: Sites) -> Factors:
    """The distribution that the conjugate guide stands for, at these values of its parameters."""
    return handlers.substitute(start.guide, parameters)()


def conjugate(program: Callable[[], Any], start: Factors) -> Callable[[], None]:
    return lambda: start.guide().sample()


def mean_field(program: Callable[[], Any], start: Sites) -> Callable[[], Any]:
    return autoguide.AutoDiagonalNormal(program, init_loc_fn=init_to_value(values=start))


def full_rank(program: Callable[[], Any], start: Sites) -> Callable[[], Any]:
    return autoguide.AutoMultivariateNormal(program, init_loc_fn=init_to_value(values=start))


AUTOGUIDES = {"mean-field": mean_field, "full-rank": full_rank}
