"""From an estimator's parameters to the search that they ask for."""

from dataclasses import replace
from typing import Any

from ...inference.generic.methods import settings_of
from ...inference.selection.policy import Policy
from ...models.specification import Specification
from ...models.structures.chain import Chain
from . import coding

SHARED = (
    *("method", "covariance_type", "prior", "optimize_prior", "bic_penalty"),
    *("moves", "n_init", "max_iter", "tol", "dtype"),
)
"""The parameters that a `Policy` takes as they are."""


def _with_columns(estimator: Any, specification: Specification) -> Specification:
    columns = estimator._columns
    asked = list(estimator.emission_.values()) or coding.asked_of(estimator.emission, columns)
    covariates, drivers = (
        coding.places_of(getattr(estimator, name, None), columns, name)
        for name in ("covariates", "transition_covariates")
    )
    asked = ["covariate" if place in covariates + drivers else name for place, name in enumerate(asked)]
    if set(asked) == {"covariate"}:
        raise ValueError("Every column is a covariate, which leaves none to model.")
    return replace(specification, families=asked, covariates=covariates, drivers=drivers)


def _check_combination(estimator: Any, specification: Specification) -> None:
    structure, is_phased = specification.structure, specification.learns_durations
    if specification.drivers and (structure.is_local or structure.keeps_labels):
        raise ValueError("transition_covariates need a chain. Set blocks=False and factorized=False.")
    if is_phased and (type(structure) is not Chain or settings_of(estimator.method)):
        raise ValueError(
            'durations="negative-binomial" needs method="vbem", "map" or "ml", '
            "and goes with neither blocks=True nor factorized=True."
        )
    if (is_phased or getattr(estimator, "shared_weights", False)) and specification.drivers:
        raise ValueError("transition_covariates go with neither negative-binomial stays nor shared weights.")


def policy_of(
    estimator: Any, specification: Specification, size: int | None, sweep: bool, distinct: bool = False
) -> Policy:
    is_phased = getattr(estimator, "durations", None) == "negative-binomial"
    specification = _with_columns(estimator, replace(specification, learns_durations=is_phased))
    _check_combination(estimator, specification)
    return Policy(
        specification,
        size,
        sweep,
        getattr(estimator, "ar_order", 0),
        distinct,
        estimator._columns,
        estimator._is_series,
        estimator._rng,
        **{name: getattr(estimator, name) for name in SHARED},
        background=getattr(estimator, "background", False),
        random_effects=getattr(estimator, "random_effects", False),
        may_change_family=estimator.emission is None,
    )
