"""Hyperparameters that maximise the bound, with q(labels) held and q(θ) at its best for each trial."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

from ...models.emissions.base import Emission, RowEmission
from ...models.emissions.mixture import Mixture
from ...models.model import Model, Statistics
from ...models.tree import Array
from ..compiled import compiled
from .step import maximize

RANGES = {
    # With one state in use the bound keeps rising as α falls, and a tiny α would bar every new state.
    "concentration": (0.1, 100.0),
    "transition_concentration": (0.1, 100.0),
    "shared_concentration": (1.0, 100.0),
    "mixing_concentration": (1e-3, 1e3),
    "stickiness": (1e-2, 1e5),
}

EMISSION_RANGE = 1e4
"""How far one round may move the emission prior. On tied values the bound has no maximum."""


@compiled(on="parameters")
def _label_evidence(model: Model, statistics: Statistics) -> Float[Array, ""]:
    prior = model.prior()
    pairs = [(prior.weights, statistics.weights), (prior.transitions, statistics.transitions)]
    updated = [(p.update(counts), p, counts) for p, counts in pairs if p is not None]
    return sum((q.expected_log() * counts).sum() - q.kl_divergence(p).sum() for q, p, counts in updated)


def label_evidence(model: Model, statistics: Statistics) -> float:
    """Without the emission, one compiled function serves every family and width."""
    return float(_label_evidence(replace(model, emission=None), replace(statistics, emission=None)))  # type: ignore[arg-type]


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
    """The model with these hyperparameters estimated.

    "emission" stands for the strength of that prior, and "spread" for what the family itself learns.
    """
    if "spread" in names:
        posterior = maximize(model, statistics, point=False).posterior
        model = replace(model, emission=model.emission.learnt(posterior.emission))
    if scalars := [name for name in names if name in vars(model.weights)]:

        def weights(values: Float[Array, " m"]) -> Any:
            return replace(model.weights, **dict(zip(scalars, values, strict=True)))  # type: ignore[type-var]

        def objective(values: Float[Array, " m"]) -> float:
            return label_evidence(replace(model, weights=weights(values)), statistics)

        start = np.array([getattr(model.weights, name) for name in scalars], float)
        model = replace(model, weights=weights(_climb(objective, start, [RANGES[name] for name in scalars])))

    def best(emission: Callable[..., Emission], start: Array, limits: tuple[float, float]) -> Model:
        def evidence(values: Float[Array, " m"]) -> float:
            return maximize(
                replace(model, emission=emission(*values)), statistics, point=False
            ).evidence.sum()

        return replace(model, emission=emission(*_climb(evidence, start, [limits] * len(start))))

    mixing, family = model.emission.split()
    if mixing and "mixing_concentration" in names:
        mixture = partial(Mixture.of, family, mixing.n_categories)
        model = best(mixture, mixing.concentration[:1], RANGES["mixing_concentration"])
    if "emission" in names:
        assert isinstance(model.emission, RowEmission)
        model = best(
            model.emission.strengthened,
            np.ones(family.n_hyperparameters),
            (1 / EMISSION_RANGE, EMISSION_RANGE),
        )
    return model
