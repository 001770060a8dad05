"""Edits of a model's states, made on its statistics alone: drop, merge, pad and reorder.

States that exist fill the first `size` slots. Sticks break in the order `position`, whatever the slots.
"""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ...models.model import Factors, Model, Statistics
from ...models.tree import Array
from ...models.weights import logit
from ...models.weights.coefficients import Message
from ...models.weights.intensities import Jumps
from ...models.weights.varying import Varying


def capacity_for(size: int) -> int:
    """Sizes share compiled code in steps of four."""
    return -(-size // 4) * 4


def _projected(own: Jumps | Message | None, share: Float[Array, "new old"]) -> Jumps | Message | None:
    if not isinstance(own, Jumps):
        return own and logit.projected(own, share)
    # The halves of a state have no jumps between them yet, which `Model.completed` will guess at.
    return Jumps(share @ own.counts @ share.T, share @ own.time) if np.isin(share, (0, 1)).all() else None


def project(statistics: Statistics, share: Float[Array, "new old"]) -> Statistics:
    """Give each new slot a share of the statistics of each old one."""
    transitions = None if statistics.transitions is None else share @ statistics.transitions @ share.T
    emission = np.tensordot(share, statistics.emission, 1)
    varying = statistics.varying and Varying(
        *(_projected(each, share) for each in (statistics.varying.weights, statistics.varying.transitions))
    )
    return Statistics(share @ statistics.weights, transitions, share @ statistics.rows, emission, varying)


def merged(statistics: Statistics, keep: int, drop: int) -> Statistics:
    share = np.eye(len(statistics.weights))
    share[keep, drop], share[drop, drop] = 1, 0
    return project(statistics, share)


def ranks(key: Float[Array, " K"]) -> Int[Array, " K"]:
    return np.argsort(np.argsort(key, kind="stable"))


def resized(
    model: Model, statistics: Statistics, keep: Bool[Array, " K"], size: int, capacity: int
) -> tuple[Model, Statistics]:
    """Keep these states, in their order, and follow them with empty ones. Under given weights, none moves."""
    if not model.weights.is_elastic:
        return model, project(statistics, np.diag(keep.astype(float)))
    kept = np.flatnonzero(keep)
    share = np.zeros((capacity, model.capacity))
    share[np.arange(len(kept)), kept] = 1
    position = np.append(ranks(model.position[kept]), np.arange(len(kept), capacity))
    return replace(model, position=position, size=size), project(statistics, share)


def relabelled(model: Model, posterior: Factors, order: Int[Array, " size"]) -> tuple[Model, Factors]:
    """The same posterior, in which state k is the former `order[k]`. Slots that it leaves out go."""
    # A leaf has a state axis if it has gained one over the prior's; the others are settings.
    emission = jax.tree.map(
        lambda leaf, prior: leaf[order] if np.ndim(leaf) > np.ndim(prior) else leaf,
        posterior.emission,
        model.emission,
    )
    moves = posterior.transitions and posterior.transitions.of_states(order)
    model = replace(model, structure=model.structure.reordered(order), weights=model.weights.reordered(order))
    return replace(model, position=model.position[order]), Factors(
        posterior.weights.reordered(order), moves, emission
    )
