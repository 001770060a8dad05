"""A fit as ArviZ takes it: `InferenceData` for 0.23, and a `DataTree` from 1.0 on."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import xarray as xr

from ...inference.compiled import compiled
from ...inference.data.rows import Rows
from ...inference.generic import nuts, observed
from ...inference.posterior import predictive
from ...inference.posterior.fitted import Fitted
from ...models.model import Model
from ...models.tree import Array

if TYPE_CHECKING:
    from ..estimators.predictor import Predictor

DRAW = ("chain", "draw")

INDEPENDENT_DRAWS = (
    "Independent draws in one chain. Neither R-hat nor ESS says anything of their convergence."
)
DEPENDENT_ROWS = (
    "Each term is a density given the rows before it. The rows depend on each other, so LOO on these terms "
    "is no cross-validation. Score the rows that follow instead, as vbem.compare does."
)

_priors = compiled()(Model.priors)


def container(groups: dict[str, Any]) -> Any:
    """The one place that knows ArviZ's version."""
    import arviz

    if int(arviz.__version__.split(".")[0]) < 1:
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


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


def _parameters(fitted: Fitted, sites: dict[str, Array], chains: int, state: str) -> dict[str, tuple]:
    each = (state, "gaussian") if fitted.model.n_mix > 1 else (state,)
    dims = {
        "transmat": (state, "to_state"),
        "mixing": each,
        "means": (*each, "feature"),
        "covariances": (*each, "feature", "other_feature"),
        "regression": (*each, "feature", "regressor"),
    }
    return {
        name: (DRAW + dims.get(name, (state,))[: value.ndim - 1], _by_chain(value, chains))
        for name, value in fitted.in_data_units(sites).items()
    }


def _by_chain(values: Array, chains: int) -> Array:
    return values.reshape(chains, -1, *values.shape[1:])


def export(estimator: "Predictor", rows: Rows, n_draws: int) -> Any:
    if n_draws < 1:
        raise ValueError("n_draws must be at least 1.")
    fitted, seed, columns = estimator._fitted, estimator._seed(None), estimator._columns
    model, groups = fitted.model, sampler_groups(fitted.draws or {})
    is_sampled = bool(groups)
    if is_sampled and fitted.draws:
        chains = len(fitted.draws["diverging"])
        sites = {name: np.concatenate(values) for name, values in fitted.draws.items()}
    else:
        chains, sites = 1, fitted.parameter_draws(n_draws, seed)
    # Simulating draws every component for every row before it picks one.
    needed = 8 * len(sites["covariances"]) * len(rows) * len(columns) * (model.capacity * model.n_mix + 3)
    if needed > psutil.virtual_memory().total / 2:
        raise MemoryError(
            f"These draws need about {needed / 2**30:,.0f} GiB. Pass fewer rows, or lower n_draws."
        )

    lags = [f"{name} lag {lag + 1}" for lag in range(model.emission.order) for name in columns]
    labels = {"feature": columns, "other_feature": columns, "regressor": ["intercept", *lags]}
    state = "state" if estimator._is_series else "component"
    note = None if is_sampled else "Every draw is the point estimate." if fitted.point else INDEPENDENT_DRAWS
    groups["posterior"] = dataset(_parameters(fitted, sites, chains, state), labels, note)
    if estimator.method != "ml":
        prior = predictive.draw_sites(_priors(model), seed + 1, n_draws=n_draws)
        groups["prior"] = dataset(_parameters(fitted, prior, 1, state), labels)

    rows = replace(rows, values=np.asarray(rows.values, float), weight=None, known=None)
    simulated = fitted.scaling.undo(predictive.draw_rows(model, sites, seed + 2, layout=rows.layout)[0])
    cells = ("row", "feature")
    groups["posterior_predictive"] = dataset({"x": (DRAW + cells, _by_chain(simulated, chains))}, labels)
    groups["observed_data"] = dataset({"x": (cells, rows.values)}, labels)
    terms = _by_chain(observed.log_likelihoods(fitted.data(rows), model, sites, pointwise=True), chains)
    unit = "row" if model.is_chain or model.duration == 1 else "block"
    note = None if observed.is_independent(model) else DEPENDENT_ROWS
    groups["log_likelihood"] = dataset({"x": ((*DRAW, unit), terms)}, labels, note)
    return container(groups)
