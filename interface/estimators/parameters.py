"""What the estimators' parameters may be."""

from collections.abc import Callable
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ...inference.generic.methods import NUTS, SVI
from ...models.emissions import FAMILIES
from ...models.emissions.columns import COVARIANCE_TYPES
from ...models.emissions.gaussian.prior import GaussianPrior


class ParameterError(ValueError, TypeError):
    """Both, as in scikit-learn."""


class Allowed(NamedTuple):
    words: str
    holds: Callable[[Any], bool]


def _named(*names: str) -> Allowed:
    return Allowed(", ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names)


def _kind(words: str, *kinds: type) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, kinds))


COUNT = Allowed("a whole number from 1 up", lambda value: isinstance(value, Integral) and int(value) >= 1)
WHOLE = Allowed("a whole number from 0 up", lambda value: isinstance(value, Integral) and int(value) >= 0)
POSITIVE = Allowed("a positive number", lambda value: isinstance(value, Real) and 0 < float(value) < inf)
NOT_NEGATIVE = Allowed(
    "a number from 0 up", lambda value: isinstance(value, Real) and 0 <= float(value) < inf
)
AUTO, NONE, FLAG = _named("auto"), _kind("None", type(None)), _kind("True or False", bool, np.bool_)
EMISSION = _named("auto", *FAMILIES)

ALLOWED = {
    **dict.fromkeys(["n_components", "n_states", "n_clusters", "n_regimes"], (COUNT, AUTO)),
    **dict.fromkeys(["max_components", "max_states"], (COUNT, NONE)),
    **dict.fromkeys(["min_duration", "n_mix", "n_init", "max_iter"], (COUNT,)),
    **dict.fromkeys(["alpha", "alpha_start"], (POSITIVE, AUTO)),
    **dict.fromkeys(["bic_penalty", "tol"], (NOT_NEGATIVE,)),
    **dict.fromkeys(["blocks", "distinct_states", "factorized", "optimize_prior", "moves"], (FLAG,)),
    "durations": (_named("geometric", "negative-binomial"),),
    **dict.fromkeys(["shared_weights", "continuous_time", "warm_start"], (FLAG,)),
    "random_effects": (FLAG, AUTO),
    "background": (FLAG, _named("auto", "noise", "drift", "cycle")),
    "weight_prior": (_named("dirichlet", "sticks"),),
    "concentration": (POSITIVE, AUTO, NONE),
    "stickiness": (NOT_NEGATIVE, AUTO),
    "ar_order": (WHOLE, AUTO),
    "method": (_named("vbem", "svi", "nuts", "map", "ml"), _kind("a vbem.SVI or vbem.NUTS", SVI, NUTS)),
    "emission": (
        EMISSION,
        Allowed(
            "a dict from columns to those",
            lambda value: isinstance(value, dict) and all(map(EMISSION.holds, value.values())),
        ),
        NONE,
    ),
    "covariance_type": (_named("auto", *COVARIANCE_TYPES),),
    "prior": (_kind("a vbem.GaussianPrior", GaussianPrior), NONE),
    "dtype": (_named("auto", "float32", "float64"),),
    "random_state": (WHOLE, _kind("a RandomState", np.random.RandomState), NONE),
    "verbose": (FLAG, WHOLE),
}


def check(estimator: Any, own: dict[str, Any] | None = None) -> None:
    """`own` says what is allowed where the estimator differs from the others."""
    allowed = ALLOWED | (own or {})
    for name, value in estimator.get_params(deep=False).items():
        if name in allowed and not any(each.holds(value) for each in allowed[name]):
            words = " or ".join(each.words for each in allowed[name])
            raise ParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {words}. Got {value!r}."
            )
