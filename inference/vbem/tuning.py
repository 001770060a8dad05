"""Hyperparameters that maximise the bound, with q(labels) held and q(θ) at its best for each trial."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ...models.emissions.base import RowEmission
from ...models.model import Model, Statistics
from ...models.tree import Array
from ..compiled import compiled
from .loop import maximize

RANGES = {
    # With one state in use the bound keeps rising as α falls, and a tiny α would bar every new state.
    "concentration": (0.1, 100.0),
    "transition_concentration": (0.1, 100.0),
    "mixing_concentration": (1e-3, 1e3),
    "stickiness": (1e-2, 1e5),
}

EMISSION_RANGE = 1e4
"""How far one round may move the emission prior. On tied values the bound has no maximum."""


@compiled()
def _label_evidence(model: Model, statistics: Statistics) -> Float[Array, ""]:
    prior = model.prior()
    pairs = [
        (prior.weights, statistics.weights),
        (prior.transitions, statistics.transitions),
        (prior.mixing, statistics.occupancy),
    ]
    updated = [(p.update(counts), p, counts) for p, counts in pairs if p is not None]
    return sum((q.expected_log() * counts).sum() - q.penalty(p).sum() for q, p, counts in updated)


def _climb(objective: Callable[[Array], float], start: Array, ranges: list[tuple[float, float]]) -> Array:
    """The best positive values near `start`, which are never worse than it."""
    bounds = np.log(ranges)
    origin = np.clip(np.log(np.maximum(start, 1e-300)), *bounds.T)
    inward = np.where(origin < bounds.mean(1), 1.0, -1.0)
    options = {"xatol": 0.2, "fatol": 0.03, "initial_simplex": np.vstack([origin, origin + np.diag(inward)])}
    result = minimize(
        lambda x: -objective(np.exp(x)), origin, method="Nelder-Mead", bounds=bounds, options=options
    )
    return np.exp(result.x) if -result.fun > objective(start) else start


def tuned(model: Model, statistics: Statistics, names: tuple[str, ...]) -> Model:
    """The model with these of its fields estimated. "emission" stands for the strength of that prior."""
    scalars = [name for name in names if name != "emission"]
    if scalars:

        def with_scalars(values: Float[Array, " m"]) -> Model:
            return replace(model, **dict(zip(scalars, values, strict=True)))

        # Without the emission, one compiled function serves every family and width.
        counts = replace(statistics, emission=None)

        def label_evidence(values: Float[Array, " m"]) -> float:
            return float(_label_evidence(replace(with_scalars(values), emission=None), counts))  # type: ignore[arg-type]

        start = np.array([getattr(model, name) for name in scalars], float)
        ranges = [RANGES[name] for name in scalars]
        model = with_scalars(_climb(label_evidence, start, ranges))
    if "emission" in names:
        family = model.emission
        assert isinstance(family, RowEmission)

        def evidence(factors: Float[Array, " 3"]) -> float:
            return maximize(
                replace(model, emission=family.strengthened(*factors)), statistics, point=False
            ).evidence.sum()

        factors = _climb(evidence, np.ones(3), [(1 / EMISSION_RANGE, EMISSION_RANGE)] * 3)
        model = replace(model, emission=family.strengthened(*factors))
    return model
