"""The effects of covariates on the labels, and the intensities, in the data's units."""

import numpy as np
from jaxtyping import Float

from ...models.factors.base import Sites
from ...models.model import Model
from ...models.tree import Array
from ...models.weights.intensities import generator_of
from ...models.weights.logit import Predictors
from ...models.weights.priors import ContinuousTime
from .result import Result


def _allowed(model: Model) -> Array:
    return np.ones((model.capacity,) * 2, bool) if model.weights.allowed is None else model.weights.allowed


def class_coefs(model: Model, coefs: Float[Array, "... K q"]) -> Float[Array, "... K q"]:
    """The log odds of each state against state 0."""
    assert model.weights.membership is not None
    return model.weights.membership.given.in_data_units(coefs - coefs[..., :1, :])


def transition_coefs(model: Model, coefs: Float[Array, "... K K q"]) -> Float[Array, "... K K q"]:
    """The log odds of each move against staying, or NaN for one that is forbidden."""
    assert model.transition_predictors is not None
    staying = np.einsum("...iiq->...iq", coefs)[..., None, :]
    return np.where(
        _allowed(model)[..., None], model.transition_predictors.given.in_data_units(coefs - staying), np.nan
    )


def intensities(model: Model, rates: Float[Array, "... K K"]) -> Float[Array, "... K K"]:
    """Q, for a unit of the rows' time."""
    assert isinstance(model.weights, ContinuousTime)
    return generator_of(rates * _allowed(model) * (1 - np.eye(model.capacity))) / model.weights.step


def _terms(predictors: Predictors, columns: list[str]) -> list[str]:
    return ["intercept", *(columns[place] for place in predictors.columns)]


def parameters(model: Model, sites: Sites) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Each with the names of its axes after the state's."""
    named: dict[str, tuple[tuple[str, ...], Array]] = {}
    if "class_coefs" in sites:
        named["class_coefs"] = ("class_term",), class_coefs(model, sites["class_coefs"])
    if "transition_coefs" in sites:
        named["transition_coefs"] = (
            ("to_state", "transition_term"),
            transition_coefs(model, sites["transition_coefs"]),
        )
    if "intensities" in sites:
        named["intensities"] = ("to_state",), intensities(model, sites["intensities"])
    return named


def coordinates(result: Result) -> dict[str, list[str]]:
    """The labels of those axes."""
    model = result.fit.model
    found = {"class_term": model.weights.membership, "transition_term": model.transition_predictors}
    return {axis: _terms(each, result.columns) for axis, each in found.items() if each}


def summary(result: Result, sites: Sites) -> dict[str, Float[Array, "S K"]]:
    """The rows of a state's summary. They are NaN for a reference, and for a move that cannot be made."""
    model, terms, named = result.fit.model, coordinates(result), {}
    found = {name: draws for name, (_, draws) in parameters(model, sites).items()}
    states, moves = np.arange(model.capacity), _allowed(model) & ~np.eye(model.capacity, dtype=bool)
    for i, term in enumerate(terms.get("class_term", ())):
        named[f"class_coef[{term}]"] = np.where(states > 0, found["class_coefs"][..., i], np.nan)
    for j in states[result.used]:
        for i, term in enumerate(terms.get("transition_term", ())):
            named[f"transition_coef[to {j}, {term}]"] = np.where(
                moves[:, j], found["transition_coefs"][..., j, i], np.nan
            )
        if "intensities" in found:
            named[f"intensity[to {j}]"] = np.where(moves[:, j], found["intensities"][..., j], np.nan)
    if "intensities" in found:
        with np.errstate(divide="ignore"):
            named["dwell_time"] = 1 / np.abs(np.diagonal(found["intensities"], 0, -2, -1))
    return named
