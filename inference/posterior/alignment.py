"""The relabelling of draws, so that a state means the same in each of them."""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.special import log_expit

from ...models.emissions.base import RowEmission
from ...models.factors.base import SHARED, Sites
from ...models.model import Model
from ...models.tree import Array

_WEIGHTS = ("weights", "startprob", "transmat")

_PAIRED = ("transition_coefs", "intensities")
"""Sites whose second axis is also over the states."""

_UNORDERED = (*_WEIGHTS[:2], "transmat_shared")
"""Sticks of these have no axis over the states."""


def pooled(draws: dict[str, Float[Array, "chain draw ..."]]) -> dict[str, Float[Array, "S ..."]]:
    return {name: np.concatenate(values) for name, values in draws.items()}


def _picked(values: Array, order: Int[Array, "... K"], axis: int) -> Array:
    """`values` along `axis` in each draw's own order, whose leading axes are the first of `values`."""
    shape = [*order.shape[:-1], *[1] * (values.ndim - order.ndim + 1)]
    shape[axis] = order.shape[-1]
    return np.take_along_axis(values, order.reshape(shape), axis)


def log_weights(sticks: Float[Array, "... K-1"], position: Int[Array, " K"]) -> Float[Array, "... K"]:
    nothing = np.zeros((*sticks.shape[:-1], 1))
    left = np.append(nothing, np.cumsum(log_expit(-sticks), axis=-1), axis=-1)
    return (np.append(log_expit(sticks), nothing, axis=-1) + left)[..., position]


def _sticks(log_weights: Float[Array, "... K"], position: Int[Array, " K"]) -> Float[Array, "... K-1"]:
    in_turn = log_weights[..., np.argsort(position)]
    return in_turn[..., :-1] - np.logaddexp.accumulate(in_turn[..., :0:-1], axis=-1)[..., ::-1]


def _with_columns(sites: Sites, name: str, order: Array, position: Array) -> Sites:
    """The probability vectors `name` in another order, and the sticks at `position` that give them."""
    if name not in sites or order.shape[-1] == 1:
        return sites
    if f"{name}_sticks" not in sites:
        return sites | {name: _picked(sites[name], order, -1)}
    logs = _picked(log_weights(sites[f"{name}_sticks"], position), order, -1)
    return sites | {name: np.exp(logs), f"{name}_sticks": _sticks(logs, position)}


def _along(sites: Sites, order: Int[Array, "... K"], axis: int, but: tuple[str, ...]) -> Sites:
    """Reorder an axis of the sites that have it."""
    names = [name for name, values in sites.items() if values.ndim > axis and not name.startswith(but)]
    names = [name for name in names if SHARED not in name.split("/")]
    return sites | {name: _picked(sites[name], order, axis) for name in names}


def _of_states(draws: Sites, order: Int[Array, "chain draw K"]) -> Sites:
    draws = _along(draws, order, 2, _UNORDERED)
    return draws | {name: _picked(draws[name], order, 3) for name in _PAIRED if name in draws}


def reordered(draws: Sites, order: Int[Array, " K"]) -> Sites:
    """The same draws, in which state k is the former `order[k]` and keeps its place along the stick."""
    draws = _of_states(draws, order[None, None])
    return draws | {name: draws[name][..., order] for name in _WEIGHTS if name in draws}


def features(draws: Sites, model: Model) -> Float[Array, "chain draw K M F"]:
    assert isinstance(model.emission, RowEmission)
    traits = model.emission.traits(draws)
    return traits.reshape(*traits.shape[:3], model.emission.n_components, -1)


def aligned(draws: Sites, reference: Sites, model: Model) -> Sites:
    """Relabel each draw's states, and the components within them, to lie nearest to the reference's.

    Distance is in the reference's own spreads, and grows as a logarithm: a state that holds no rows
    wanders far, and must not decide where the others go.
    """
    if model.weights.allowed is not None:
        # The moves that are allowed say which state is which.
        return draws
    cloud = np.concatenate(features(reference, model))
    low, center, high = np.quantile(cloud, [0.16, 0.5, 0.84], axis=0)
    points, spread = features(draws, model), np.maximum(high - low, 1e-12)
    states = np.zeros(points.shape[:3], int)
    within = np.zeros(points.shape[:4], int)
    for draw in np.ndindex(points.shape[:2]):
        offset = (points[draw][None, :, None] - center[:, None, :, None]) / spread[:, None, :, None]
        cost = np.log1p(offset**2).sum(-1)
        states[draw] = linear_sum_assignment(cost.min(3).sum(2))[1]
        within[draw] = [linear_sum_assignment(cost[k, state])[1] for k, state in enumerate(states[draw])]
    draws = _of_states(draws, states)
    if "transmat_shared_sticks" in draws and states.shape[-1] > 1:
        logs = _picked(log_weights(draws["transmat_shared_sticks"], model.position), states, -1)
        draws["transmat_shared_sticks"] = _sticks(logs, model.position)
    for name in _WEIGHTS:
        draws = _with_columns(draws, name, states, model.position)
    if "mixing" in draws:
        draws = _along(
            draws, within, 3, (*_WEIGHTS, *_PAIRED, "class_coefs", "destination_effects", "mixing")
        )
    return _with_columns(draws, "mixing", within, np.arange(within.shape[-1]))
