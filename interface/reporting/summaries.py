"""Tables that describe a fit: the states' parameters, and the segments of a labelling."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ...models.tree import Array
from .result import Result

DRAWS = 2000


def quantities(result: Result) -> dict[str, Float[Array, "draws K"]]:
    fit, sites = result.fit, result.fit.parameter_draws(DRAWS, seed=0)
    named = fit.model.structure.summary(sites) | fit.emission.summary(sites, fit.scaling, result.columns)
    spelt = {
        f"share[{column}={code}]": f"share[{column}={level}]"
        for column, levels in result.categories.items()
        for code, level in enumerate(levels)
    }
    return {spelt.get(name, name): draws for name, draws in named.items()}


def parameters(result: Result, level: float, step: Any = None) -> pd.DataFrame:
    """Posterior medians and central intervals. Occupancy and point estimates have no interval.

    `step` is the time between rows.
    """
    occupancy = np.bincount(result.labels, minlength=len(result.used)) / len(result.labels)
    table = {"occupancy": np.stack([occupancy, occupancy * np.nan, occupancy * np.nan])}
    named = quantities(result)
    if step is not None and "dwell" in named:
        is_dated = isinstance(step, pd.Timedelta)
        named["dwell_seconds" if is_dated else "dwell_time"] = named["dwell"] * (
            step.total_seconds() if is_dated else step
        )
    for name, draws in named.items():
        table[name] = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
        if result.fit.point:
            table[name][1:] = np.nan
    index = pd.MultiIndex.from_product([np.flatnonzero(result.used), table], names=["state", "parameter"])
    values = np.stack(list(table.values()))[..., result.used].transpose(2, 0, 1).reshape(-1, 3)
    return pd.DataFrame(values, index, ["estimate", "lower", "upper"])


def segments(labels: Int[Array, " n"], lengths: Int[Array, " S"]) -> pd.DataFrame:
    """One row for each stay. `start` and `stop` count rows within its sequence, as a slice does."""
    offsets = np.cumsum(lengths) - lengths
    starts = np.union1d(offsets, np.flatnonzero(np.diff(labels)) + 1)
    sequence = np.searchsorted(offsets, starts, side="right") - 1
    start, length = starts - offsets[sequence], np.diff(np.append(starts, len(labels)))
    return pd.DataFrame(
        {
            "sequence": sequence,
            "start": start,
            "stop": start + length,
            "length": length,
            "state": labels[starts],
        }
    )
