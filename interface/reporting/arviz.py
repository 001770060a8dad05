"""A fit as ArviZ takes it: `InferenceData` for 0.23, and a `DataTree` from 1.0 on."""

from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy.special import logsumexp

from ...inference.background.effects import Effects
from ...inference.background.residuals import Residuals
from ...inference.compiled import compiled
from ...inference.data.rows import Rows
from ...inference.generic import nuts, observed
from ...inference.generic.future import Future
from ...inference.machine import memory
from ...inference.posterior import alignment, predictive
from ...inference.posterior.correction import Method
from ...inference.posterior.fit import Fit
from ...models.factors.base import Sites
from ...models.model import Model
from ...models.tree import Array
from . import predictors
from .result import Result

DRAW = ("chain", "draw")

INDEPENDENT_DRAWS = (
    "Independent draws in one chain. Neither R-hat nor ESS says anything of their convergence."
)
SHUFFLED_DRAWS = "Draws of many short chains, shuffled into one. Neither R-hat nor ESS applies."
NOTES = {
    Method.CHAINS: SHUFFLED_DRAWS,
    Method.ANNEALING: SHUFFLED_DRAWS,
    Method.MEAN_FIELD: "Mean-field draws, too narrow where states overlap. summary(X=X) corrects them.",
    Method.UNTRUSTED: "The posterior could not be explored, and these draws may be far too narrow.",
}
DEPENDENT_ROWS = (
    "Each term is a density given the rows before it. The rows depend on each other, so LOO on these terms "
    "is no cross-validation. Give to_arviz n_future, for leave-future-out instead."
)

_priors = compiled()(Model.priors)


IS_OLD = version("arviz").startswith("0.")
"""ArviZ takes seconds to import, so only what needs it does."""


def container(groups: dict[str, Any]) -> Any:
    return import_module("arviz").InferenceData(**groups) if IS_OLD else xr.DataTree.from_dict(groups)


def pareto_shape(log_weights: Float[Array, " S"]) -> float:
    """PSIS k-hat. Above 0.7, q misses so much of the posterior that importance sampling cannot correct it."""
    if np.ptp(log_weights) < 1e-6:
        return 0.0  # q is the posterior itself, and its weights differ by rounding alone.
    with np.errstate(all="ignore"):
        if IS_OLD:
            return float(import_module("arviz").psislw(log_weights.copy())[1])
        # From 1.0 on it takes log likelihoods, which it negates.
        return float(import_module("arviz_stats.base").array_stats.psislw(-log_weights)[1])


def dataset(variables: dict[str, tuple], labels: dict[str, list[str]], note: str | None = None) -> xr.Dataset:
    """Each variable is (dimensions, values). Dimensions that have no labels are numbered."""
    data = xr.Dataset(variables, attrs={"inference_library": "vbem"} | ({"note": note} if note else {}))
    return data.assign_coords(
        {dim: labels.get(str(dim), np.arange(size)) for dim, size in data.sizes.items()}
    )


def sampler_groups(draws: dict[str, Array]) -> dict[str, xr.Dataset]:
    """What NUTS recorded, if the draws are its own."""
    if "diverging" not in draws:
        return {}
    return {"sample_stats": dataset({name: (DRAW, draws[name]) for name in nuts.STATISTICS}, {})}


def _parameters(fit: Fit, sites: dict[str, Array], chains: int, state: str) -> dict[str, tuple]:
    axes = {"weights": (), "startprob": (), "transmat": ("to_state",)}
    named = {name: (axes[name], sites[name]) for name in axes if name in sites} | fit.emission.parameters(
        sites, fit.scaling
    )
    named |= predictors.parameters(fit.model, sites)
    return {name: ((*DRAW, state, *own), _by_chain(values, chains)) for name, (own, values) in named.items()}


def _by_chain(values: Array, chains: int) -> Array:
    return values.reshape(chains, -1, *values.shape[1:])


def _ahead(future: Future) -> xr.Dataset:
    variables = {
        "elpd": (("row",), logsumexp(future.log_likelihood + future.log_weights, axis=0)),
        "refitted": (("row",), future.refitted),
        "log_likelihood": ((*DRAW, "row"), future.log_likelihood[None]),
        "log_weights": ((*DRAW, "row"), future.log_weights[None]),
    }
    return dataset(variables, {"row": future.rows.tolist()})


def export(
    result: Result,
    rows: Rows,
    sites: Sites,
    method: Method,
    seed: int,
    has_prior: bool,
    future: Future | None,
) -> Any:
    """`sites` are the draws, which came by this `method`. Those of NUTS are exported whole instead."""
    fit, columns, n_draws = result.fit, result.columns, len(next(iter(sites.values())))
    model, groups, chains = fit.model, sampler_groups(fit.draws or {}), 1
    is_sampled = bool(groups)
    if is_sampled and fit.draws:
        chains, sites = len(fit.draws["diverging"]), alignment.pooled(fit.draws)
    # Simulating draws every component for every row before it picks one.
    needed = (
        8
        * len(sites[model.structure.site])
        * len(rows)
        * len(columns)
        * (model.capacity * model.emission.n_components + 3)
    )
    if needed > memory() / 2:
        raise MemoryError(
            f"These draws need about {needed / 2**30:,.0f} GiB. Pass fewer rows, or lower n_draws."
        )

    lags = [f"{name} lag {lag + 1}" for lag in range(model.emission.order) for name in columns]
    labels = {"feature": columns, "other_feature": columns, "regressor": ["intercept", *lags]}
    labels |= predictors.coordinates(result)
    state = "state" if result.is_series else "component"
    note = (
        None
        if is_sampled
        else "Every draw is the point estimate."
        if fit.point
        else NOTES.get(method, INDEPENDENT_DRAWS)
    )
    reported = sites if fit.point else fit.reported(sites, seed)
    groups["posterior"] = dataset(_parameters(fit, reported, chains, state), labels, note)
    if has_prior:
        prior = predictive.draw_sites(_priors(model), seed + 1, n_draws=n_draws)
        groups["prior"] = dataset(_parameters(fit, prior, 1, state), labels)

    rows = replace(rows, values=np.asarray(rows.values, float), weight=None, known=None)
    cells = ("row", "feature")
    left = fit.residuals(rows)
    given = predictive.Conditions.of(left, model, fit.scaling)
    simulated = fit.scaling.undo(predictive.draw_rows(model, sites, seed + 2, given, layout=rows.layout)[0])
    if isinstance(left, Residuals) and isinstance(fit.baseline, Effects):
        simulated = fit.baseline.restored(simulated, left.baseline)
    elif isinstance(left, Residuals):
        simulated = left.expected(simulated)
    groups["posterior_predictive"] = dataset({"x": (DRAW + cells, _by_chain(simulated, chains))}, labels)
    groups["observed_data"] = dataset({"x": (cells, rows.values)}, labels)
    terms = _by_chain(observed.log_likelihoods(fit.data(left), model, sites, pointwise=True), chains)
    unit = "row" if model.structure.block == 1 else "block"
    note = None if model.is_independent else DEPENDENT_ROWS
    groups["log_likelihood"] = dataset({"x": ((*DRAW, unit), terms)}, labels, note)
    return container(groups | ({"leave_future_out": _ahead(future)} if future else {}))
