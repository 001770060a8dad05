"""A process cut short after its states in use. Later sticks do not bear on those, and cost most of a draw."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Int

from ...models.factors.base import Sites
from ...models.tree import Array
from ..vbem import slots
from .alignment import log_weights
from .fit import Fit
from .predictive import draw_sites

SPARE_DRAWS = 64
"""Of the states that were cut, which are at their prior."""


def resized(fit: Fit, keep: Bool[Array, " K"], size: int, room: int = 1) -> Fit:
    """The model and the statistics of these states, followed by empty ones. The fit's posterior is void.

    Sizes up to `room` share their compiled code.
    """
    model, statistics = slots.resized(
        fit.model, fit.statistics, keep, size, slots.capacity_for(max(size, room))
    )
    structure = model.structure.reordered(np.resize(np.flatnonzero(keep), model.capacity))
    return replace(fit, model=replace(model, structure=structure), statistics=statistics)


def first_sticks(fit: Fit, holds: Bool[Array, " K"], least: int = 1) -> Bool[Array, " K"]:
    """The states in use, or at least so many, then one that is not, and as many more as cost nothing."""
    needed = max(least, fit.model.position[holds].max() + 1) + 1
    return fit.model.position < min(slots.capacity_for(needed), fit.model.size)


def completed(short: Sites, fit: Fit, kept: Int[Array, " k"], seed: int) -> Sites:
    """Draws of all the fit's sites, from those of the `kept` states."""
    count, spare = len(next(iter(short.values()))), draw_sites(fit.posterior, seed, n_draws=SPARE_DRAWS)
    sites = {name: np.resize(values, (count, *values.shape[1:])) for name, values in spare.items()}
    vectors = [name for name in ("weights", "startprob", "transmat") if name in sites]
    for name in short.keys() - vectors:
        if name == "transmat_sticks":
            sites[name][:, kept, : len(kept) - 1] = short[name]
        elif name.startswith(tuple(vectors)):
            sites[name][:, : len(kept) - 1] = short[name]
        else:
            sites[name][:, kept if sites[name].shape != short[name].shape else ...] = short[name]
    return sites | {
        name: np.exp(log_weights(sites[f"{name}_sticks"], fit.model.position)) for name in vectors
    }
