"""Tables that describe a fit: the states' parameters, and the segments of a labelling."""

import re
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ...inference.posterior.fit import Fit
from ...models.factors.base import SHARED, Sites
from ...models.tree import Array
from . import predictors
from .result import Result

DRAWS = 2000

MOST_FLOATS = 2**22
"""Draws times parameters. Larger models get fewer draws, down to a quarter."""

NUDGE = 0.05

BOUNDED = ("weight", "start", "to[", "share[", "rate[")
"""Parameters whose estimate can be zero or one, where curvature says nothing of their error."""


def n_draws(fit: Fit) -> int:
    return int(np.clip(MOST_FLOATS // fit.model.n_parameters(fit.model.capacity), DRAWS // 4, DRAWS))


def _of_chain(sites: Sites, states: Int[Array, " k"]) -> dict[str, Float[Array, "draws K"]]:
    if "transmat" not in sites:
        return {}
    return {"start": sites["startprob"]} | {f"to[{j}]": sites["transmat"][..., j] for j in states}


def _correlations(family: Any, sites: Sites, columns: Sequence[str], scope: str = "") -> dict[str, Array]:
    """Within each group of columns that has a full covariance."""
    if hasattr(family, "parts"):
        named: dict[str, Array] = {}
        for number, (part, own) in enumerate(zip(family.parts, family.columns, strict=True)):
            named |= _correlations(part, sites, [columns[i] for i in own], f"{scope}part{number}/")
        return named
    if not {f"{scope}precision_factor", f"{scope}{SHARED}/precision_factor"} & sites.keys():
        return {}
    matrices = sites[f"{scope}covariances"]
    deviations = np.sqrt(np.diagonal(matrices, 0, -2, -1))
    return {
        f"corr[{columns[i]}, {columns[j]}]": matrices[..., i, j] / deviations[..., i] / deviations[..., j]
        for i, j in combinations(range(matrices.shape[-1]), 2)
    }


def _of_emission(fit: Fit, sites: Sites, columns: Sequence[str]) -> dict[str, Float[Array, "draws K"]]:
    """A state that emits a mixture has its overall moments, and then each component's own rows."""
    named, (mixing, family) = fit.emission.summary(sites, fit.scaling, columns), fit.emission.split()
    correlations = _correlations(family, sites, columns)
    if not mixing:
        return named | correlations
    own = {"weight": sites["mixing"]} | family.summary(sites, fit.scaling, columns) | correlations
    for component in range(mixing.n_categories):
        for name, draws in own.items():
            named[f"{name} of component {component}"] = draws[..., component] if draws.ndim == 3 else draws
    return named


def _spelt(name: str, categories: dict[str, list[str]]) -> str:
    """Such as `share[plan=free]` for `share[plan=0]`, and so too in `slope[plan=0, age]`."""
    for column, levels in categories.items():
        if found := re.fullmatch(rf"(\w+\[{re.escape(column)}=)(\d+)([],].*)", name):
            # The contrasts of a covariate already bear their level's name.
            return name if name.startswith("class_coef") else f"{found[1]}{levels[int(found[2])]}{found[3]}"
    return name


def quantities(result: Result, sites: Sites, step: Any = None) -> dict[str, Float[Array, "draws K"]]:
    """Each parameter as users know it, at these draws. `step` is the time between rows."""
    fit = result.fit
    named = fit.model.structure.summary(sites) | _of_emission(fit, sites, result.columns)
    if "shapes" in sites:
        shapes, beyond = sites["shapes"], named["dwell"] - fit.model.structure.duration
        named |= {"dwell_sd": np.sqrt(beyond) * np.sqrt(1 + beyond / shapes), "dwell_shape": shapes}
    if "intensities" in sites:
        # Continuous time has its own dwell_time, and no stay in rows.
        del named["dwell"]
    if step is not None and "dwell" in named:
        if isinstance(step, pd.Timedelta):
            named["dwell_seconds"] = named["dwell"] * step.total_seconds()
        else:
            named["dwell_time"] = named["dwell"] * step
    named |= _of_chain(sites, np.flatnonzero(result.used))
    named |= predictors.summary(result, sites)
    return {_spelt(name, result.categories): draws for name, draws in named.items()}


@np.errstate(all="ignore")
def parameters(
    result: Result, sites_at: Callable[[float], Sites], level: float, step: Any = None
) -> pd.DataFrame:
    """Medians and central intervals of these draws, or a point estimate with them and its standard error.

    `sites_at` is `Correction.summary_draws` as a function of its reach.
    Occupancy has no interval, nor has a point estimate on the edge of its range.
    """
    named, columns = quantities(result, sites_at(1.0), step), ["estimate", "lower", "upper"]
    levels = [0.5, (1 - level) / 2, (1 + level) / 2]
    table = {name: np.quantile(draws, levels, axis=0, method="nearest") for name, draws in named.items()}
    if result.fit.point:
        columns.append("se")
        # The delta method: the same draws with a little of the labels' doubt and with none give its slope.
        still, nudged = (quantities(result, sites_at(reach), step) for reach in (0.0, NUDGE))
        for name, point in quantities(
            result, result.fit.parameter_draws(n_draws(result.fit), 0), step
        ).items():
            median, *interval = table[name]
            is_on_edge = name.startswith(BOUNDED) & (np.minimum(median, np.abs(1 - median)) < 1e-7)
            error = (still[name] + (nudged[name] - still[name]) / NUDGE).std(0)
            spread = np.where(is_on_edge, np.nan, [*interval, error])
            table[name] = np.vstack([np.median(point, axis=0), spread])
    occupancy = np.full((len(columns), len(result.used)), np.nan)
    occupancy[0] = np.bincount(result.labels, minlength=len(result.used)) / len(result.labels)
    table = {"occupancy": occupancy} | table
    index = pd.MultiIndex.from_product([np.flatnonzero(result.used), table], names=["state", "parameter"])
    values = np.stack(list(table.values()))[..., result.used].transpose(2, 0, 1).reshape(-1, len(columns))
    return pd.DataFrame(values, index, columns).dropna(how="all")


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
