"""Edits of a model's states, made on its statistics alone: drop, merge, pad and reorder.

States that exist fill the first `size` slots. Sticks break in the order `position`, whatever the slots.
"""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.model import Factors, Model, Statistics
from ...models.tree import Array


def capacity_for(size: int) -> int:
    """Sizes share compiled code in steps of four."""
    return -(-size // 4) * 4


def project(statistics: Statistics, share: Float[Array, "new old"]) -> Statistics:
    """Give each new slot a share of the statistics of each old one."""
    transitions = None if statistics.transitions is None else share @ statistics.transitions @ share.T
    occupancy, emission = (np.tensordot(share, x, 1) for x in (statistics.occupancy, statistics.emission))
    return Statistics(share @ statistics.weights, transitions, occupancy, emission)


def merged(statistics: Statistics, keep: int, drop: int) -> Statistics:
    share = np.eye(len(statistics.weights))
    share[keep, drop], share[drop, drop] = 1, 0
    return project(statistics, share)


def ranks(key: Float[Array, " K"]) -> Int[Array, " K"]:
    return np.argsort(np.argsort(key, kind="stable"))


def resized(
    model: Model, statistics: Statistics, keep: Bool[Array, " K"], size: int, capacity: int
) -> tuple[Model, Statistics]:
    """Keep these states, in their order, and follow them with empty ones."""
    kept = np.flatnonzero(keep)
    share = np.zeros((capacity, model.capacity))
    share[np.arange(len(kept)), kept] = 1
    position = np.append(ranks(model.position[kept]), np.arange(len(kept), capacity))
    return replace(model, position=position, size=size), project(statistics, share)


def relabelled(model: Model, posterior: Factors, order: Int[Array, " size"]) -> tuple[Model, Factors]:
    """The same posterior without padding, in which state k is the former `order[k]`."""

    def columns(weights: Array) -> Array:
        return replace(
            weights,
            concentration=weights.concentration[..., order],
            remainder=weights.remainder[..., order],
            position=weights.position[order],
        )

    def rows(weights: Array) -> Array:
        return replace(
            weights, concentration=weights.concentration[order], remainder=weights.remainder[order]
        )

    # A leaf has a state axis if it has gained one over the prior's; the others are settings.
    emission = jax.tree.map(
        lambda leaf, prior: leaf[order] if np.ndim(leaf) > np.ndim(prior) else leaf,
        posterior.emission,
        model.emission,
    )
    transitions = posterior.transitions and rows(columns(posterior.transitions))
    factors = Factors(
        columns(posterior.weights), transitions, posterior.mixing and rows(posterior.mixing), emission
    )
    return replace(model, position=model.position[order]), factors
