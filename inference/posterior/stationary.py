"""The share of the rows that each state would have in the long run, at fixed covariates."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from ...models.factors.base import Sites
from ...models.model import Model
from ...models.tree import Array
from ...models.weights.logit import Predictors

SQUARINGS = 40
"""The long run is 10¹² rows."""


def _logits(predictors: Predictors, coefs: Float[Array, "... q"], row: Float[Array, " d"]) -> Array:
    return coefs @ np.append(1.0, predictors.standardised(row[None]))


def _normalised(shares: Array) -> Array:
    return shares / shares.sum(-1, keepdims=True)


def long_run_shares(
    model: Model, sites: Sites, row: Float[Array, " d"], states: Int[Array, " k"]
) -> Float[Array, "S k"]:
    """Among these `states`, for each draw. Where some moves are forbidden, it depends on the start."""
    if model.weights.membership:
        start = softmax(_logits(model.weights.membership, sites["class_coefs"], row)[:, states], axis=-1)
    else:
        start = _normalised(sites[model.structure.site][:, states] + 1e-300)
    if "transmat" not in sites:
        return start
    moves = sites["transmat"]
    if predictors := model.transition_predictors:
        allowed = True if model.weights.allowed is None else model.weights.allowed
        moves = softmax(
            np.where(allowed, _logits(predictors, sites["transition_coefs"], row), -np.inf), axis=-1
        )
    moves, identity = _normalised(moves[:, states[:, None], states]), np.eye(len(states))
    # The plain chain with the same mean stays, slowed by half so that it has no period.
    stay = np.diagonal(moves, 0, -2, -1)
    shapes = getattr(model.structure, "shapes", np.ones(model.capacity))[states]
    moves = (
        identity
        + (moves - identity) / (2 * (model.structure.duration * (1 - stay) + shapes * stay))[..., None]
    )
    for _ in range(SQUARINGS):
        moves = _normalised(moves @ moves)
    return np.einsum("si,sij->sj", start, moves)
