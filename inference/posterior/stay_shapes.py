"""The doubt about the shapes of negative-binomial stays, which a fit holds at their best rungs."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from ...models.structures.phases import PhasedChain
from ...models.tree import Array
from ..data.shards import Data
from ..selection.stays import COST, LADDER, TRIAL_ITERATIONS, with_shapes
from ..vbem.loop import Settings, iterate
from .fit import Fit

NEGLIGIBLE = 6.0
"""Nats behind the fitted shape, beyond which no further rung is tried."""


def probabilities(
    fit: Fit, data: Data, states: Bool[Array, " K"], share: float, tune: tuple[str, ...]
) -> Float[Array, "K rungs"] | None:
    """Of each rung for each of these states, from the bound with the others' shapes as fitted."""
    structure, own = fit.model.structure, fit.statistics * share
    if not isinstance(structure, PhasedChain) or fit.point:
        return None

    def log_odds(state: int, rung: int) -> float:
        shapes = np.where(np.arange(len(states)) == state, LADDER[rung], structure.shapes)
        trial = iterate(data, *with_shapes(fit.model, own, shapes, tune), Settings(TRIAL_ITERATIONS, 0))
        return trial.bound / share - COST[rung]

    logs = np.where(structure.shapes[:, None] == LADDER, 0.0, -np.inf)
    for state in np.flatnonzero(states).tolist():
        fitted = int(logs[state].argmax())
        level = log_odds(state, fitted)
        for rungs in (range(fitted + 1, len(LADDER)), range(fitted - 1, -1, -1)):
            for rung in rungs:
                logs[state, rung] = log_odds(state, rung) - level
                if logs[state, rung] < -NEGLIGIBLE:
                    break
    return softmax(logs, axis=1)


def drawn(shares: Float[Array, "K rungs"], count: int, rng: np.random.Generator) -> Float[Array, "count K"]:
    return np.column_stack([rng.choice(LADDER, count, p=each) for each in shares]).astype(float)
