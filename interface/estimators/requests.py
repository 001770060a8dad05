"""From an estimator's parameters to the search that they ask for."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from ...inference.data.limits import check_lags
from ...inference.generic.methods import SVI, settings_of
from ...inference.selection.policy import Policy
from ...models.specification import Specification
from ...models.tree import Array
from . import coding

SHARED = (
    *("method", "covariance_type", "prior", "optimize_prior", "bic_penalty"),
    *("moves", "n_init", "max_iter", "tol", "dtype"),
)
"""The parameters that a `Policy` takes as they are."""


_NO_CHAIN = "Blocks are drawn afresh, so there are no moves between them"
_FACTORIZED = "A factorized q is for the plain chain"
_BY_ROWS = "It counts a stay in rows, and in continuous time a state can change between them"

REFUSED = {
    ("blocks", "transition_covariates"): _NO_CHAIN,
    ("blocks", "transitions"): _NO_CHAIN,
    ("blocks", "continuous_time"): _NO_CHAIN,
    ("blocks", "durations"): _NO_CHAIN,
    ("factorized", "min_duration"): _FACTORIZED,
    ("factorized", "durations"): _FACTORIZED,
    ("factorized", "transition_covariates"): _FACTORIZED,
    ("min_duration", "continuous_time"): _BY_ROWS,
    ("durations", "continuous_time"): _BY_ROWS,
    ("ar_order", "continuous_time"): "A lag is a fixed number of rows, which is no fixed time",
    ("transition_covariates", "continuous_time"): "The intensities are the same for all rows",
}
"""The pairs of options that do not go together, and why. The manual has the same table."""

_OFF = {"min_duration": 1, "durations": "geometric"}


def _is_on(estimator: Any, name: str) -> bool:
    value = getattr(estimator, name, None)
    if value is None or np.ndim(value):
        return value is not None and len(value) > 0
    return value != _OFF[name] if name in _OFF else bool(value)


def _check_combination(estimator: Any) -> None:
    for (one, other), why in REFUSED.items():
        if _is_on(estimator, one) and _is_on(estimator, other):
            raise ValueError(f"{one} does not go with {other}. {why}. Leave one of them out.")
    if _is_on(estimator, "shared_weights") and estimator.method in ("ml", "map"):
        raise ValueError("shared_weights are a prior to integrate over, which ML and MAP do not do.")


def allowed_moves(transitions: Any, n_states: int | str) -> Bool[Array, "K K"]:
    """The parameter `transitions` as booleans, in which staying is allowed."""
    try:
        table = np.asarray(transitions, float)
    except (TypeError, ValueError):
        table = np.zeros(0)
    if table.ndim != 2 or not 0 < table.shape[0] == table.shape[1] or not np.isin(table, (0, 1)).all():
        raise ValueError(
            "transitions must be a square table of True and False that says which moves are allowed. "
            "For a table of probabilities, pass `table > 0`."
        )
    if n_states not in ("auto", len(table)):
        raise ValueError(f"transitions is for {len(table)} states, but n_states is {n_states}.")
    return (table > 0) | np.eye(len(table), dtype=bool)


def _with_columns(estimator: Any, specification: Specification) -> Specification:
    columns = estimator._columns
    asked = list(estimator.emission_.values()) or coding.asked_of(estimator.emission, columns)
    places = {
        name: coding.places_of(getattr(estimator, name, None), columns, name) for name in coding.COVARIATES
    }
    given = {place for each in places.values() for place in each}
    asked = ["covariate" if place in given else name for place, name in enumerate(asked)]
    if set(asked) == {"covariate"}:
        raise ValueError("Every column is a covariate, which leaves none to model.")
    return replace(specification, families=asked, **places)  # type: ignore[arg-type]


def policy_of(
    estimator: Any, specification: Specification, size: int | None, sweep: bool, distinct: bool = False
) -> Policy:
    _check_combination(estimator)
    is_phased = _is_on(estimator, "durations")
    specification = _with_columns(estimator, replace(specification, learns_durations=is_phased))
    order, shared = getattr(estimator, "ar_order", 0), {name: getattr(estimator, name) for name in SHARED}
    if order == "auto" and estimator._earlier is not None:
        order = estimator._fitted.model.emission.order
    elif order != "auto":
        check_lags(order, sum(name != "covariate" for name in specification.families))
    if is_phased and isinstance(method := settings_of(estimator.method), SVI):
        # The shapes are whole numbers, which only the closed form's search can learn.
        shared["method"] = replace(method, warm_start=True)
    return Policy(
        specification,
        size,
        sweep,
        order,
        distinct,
        estimator._columns,
        estimator._is_series,
        estimator._rng,
        **shared,
        background=getattr(estimator, "background", False),
        random_effects=getattr(estimator, "random_effects", False),
        may_change_family=estimator.emission is None,
    )
