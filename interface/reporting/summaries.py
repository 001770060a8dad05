"""Tables that describe a fit: the states' parameters, and the segments of a labelling."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ...inference.posterior.fitted import Fitted
from ...models.tree import Array

DRAWS = 2000


def _quantities(fitted: Fitted, columns: list[str]) -> dict[str, Float[Array, "draws K"]]:
    draws = fitted.in_data_units(fitted.parameter_draws(DRAWS, seed=0))
    model, named = fitted.model, {}
    if model.is_chain:
        leaving = (draws["transmat"] * (1 - np.eye(model.capacity))).sum(-1)
        named["dwell"] = (
            model.duration - 1 + 1 / np.maximum(leaving, 1e-300) if model.capacity > 1 else leaving + np.inf
        )
    else:
        named["weight"] = draws["weights"]
    means, variances = draws["means"], draws["covariances"]
    if variances.ndim > means.ndim:
        variances = np.diagonal(variances, axis1=-2, axis2=-1)
    if model.n_mix > 1:
        mixing = draws["mixing"][..., None]
        overall = (mixing * means).sum(2)
        means, variances = overall, (mixing * (variances + (means - overall[:, :, None]) ** 2)).sum(2)
    named |= {f"mean[{name}]": means[..., i] for i, name in enumerate(columns)}
    named |= {f"sd[{name}]": np.sqrt(variances[..., i]) for i, name in enumerate(columns)}
    if "regression" in draws and model.n_mix == 1:
        slopes = draws["regression"][..., 1:].reshape(*means.shape, -1, len(columns))
        for row, lag, column in np.ndindex(slopes.shape[2:]):
            named[f"lag{lag + 1}[{columns[row]}, {columns[column]}]"] = slopes[:, :, row, lag, column]
    return named


def parameters(
    fitted: Fitted, labels: Int[Array, " n"], used: Bool[Array, " K"], columns: list[str], level: float
) -> pd.DataFrame:
    """Posterior medians and central intervals. Occupancy and point estimates have no interval."""
    occupancy = np.bincount(labels, minlength=len(used)) / len(labels)
    table = {"occupancy": np.stack([occupancy, occupancy * np.nan, occupancy * np.nan])}
    for name, draws in _quantities(fitted, columns).items():
        table[name] = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
        if fitted.point:
            table[name][1:] = np.nan
    index = pd.MultiIndex.from_product([np.flatnonzero(used), table], names=["state", "parameter"])
    values = np.stack(list(table.values()))[..., used].transpose(2, 0, 1).reshape(-1, 3)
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
