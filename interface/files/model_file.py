"""Model files are a compressed, versioned .npz with no pickle, which `numpy.load` opens too.

Every later release must open these files. A record's kind and the names of its fields are its keys, so
to rename one, raise `VERSION` and add a step to `migrations.py`. The keys are:

format, version, written_by
    `"vbem model"`, 3, and the release that wrote it
estimator
    `"GMM"`, `"HMM"`, `"IHMM"` or `"Regimes"`
parameters
    the constructor's arguments as JSON; an object has a `kind` of `"gaussian prior"`, `"svi"`, `"nuts"` or
    `"columns"`
notes
    `misfit_`, `emission_`, `categories_` and `left_out_`, as JSON; also the table's column labels and, for
    chains, the subjects' names, their sizes and the rows' order
own/…
    for `Regimes`: its codebooks `books`, `block_length`, and the change points' `intervals`
clusters/…
    for `Clusters`, beside its `GMM`: `parameters`, `hierarchy`, `groups` and `labels`
columns
    the column names; empty if there were none
result/labels, pruned, n_iter, outcome
    the attributes of those names
result/elbo, or result/bic and log_likelihood; result/trace
    the final score, and the objective at each iteration
result/lengths, result/rows
    the training sequences' lengths, and the weight of all rows seen
selection/…
    the columns of `selection_`
draws/…
    draws of each NumPyro site, shaped (chain, draw, …), for NUTS and Gaussian guides
correction/…
    what corrects the intervals for the doubt about the labels
fit/…
    the group below

A group is the keys under one prefix. Its key `kind` says which members it has. Members in italics are
groups, and those in brackets are absent where they do not apply. Parameters describe the scaled rows, (x −
`center`) / `unit`.

fit
    *model*, *posterior*, *scaling*, [*statistics*], [*baseline*], `prior_cost`, and `point`: whether the
    posterior stands for its mode
scaling
    `center`, `unit`
model
    the priors *emission* and *weights*; *structure*, `size`, `position`, [*subjects*]
subjects, subjects' odds
    the `concentration` of their own probabilities, and the categorical `columns`, `levels` and `places`; the
    last also says whether it `is_continuous` and `is_regressed`
blocks, chain, factorized chain
    `duration`
dirichlet weights, stick weights, driven weights
    `concentration`, `transition_concentration`, `stickiness`; the last also has `precisions`
negative-binomial chain; shared stick weights
    `duration`, `shapes`; those of `stick weights`, and `shared_concentration`
shared sticks; patterns
    those of `sticks`, *top*, `alpha`, `extra`; `concentration`, `dispersion`, `share`
posterior
    *weights* of components or first states, [*transitions*], *emission*
statistics
    expected sufficient statistics: `weights`, [`transitions`], `rows`, `emission`
logit
    transitions with covariates: `means`, `precision`, `exists`
mixture
    *mixing* within a state, and its *components*
product, with zeros
    *parts* 0, 1, …; their columns `places`, how many each has in `sizes`, and `spans`
sticks
    state k breaks the stick at `position[k]` of `size`, with a share from Beta(`concentration[k]`,
    `remainder[k]`)
gaussian; diagonal, tied or spherical gaussian; diagonal gaussian, shown in full
    `mean` ρ, `mean_precision` ξ, *precision*, and `noise`: the covariance of a row's rounding
regression
    `regression` on [1, lags, covariates], `regression_precision`, *precision*, `noise`, `held`, [*given*],
    [`lag_moments`], [`is_tied`]
piles, dropouts, rounding, outliers, exposure, with effects, reported as gaussian
    a *core* family, and the term's own *shares*, `values`, `steps` or *wide* component, at its `places`
box
    the `center` and `width` of a *wide* component that is flat
background, effects
    the `levels` and the filter of a baseline, or the subjects' effects, in the data's units
covariates
    their `center` and `unit`, and an empty `count`
poisson; categorical
    `shape`, `rate`; *shares*, `levels`
student; lognormal
    *core*, *tails*; *logs*
gamma, negative binomial, von mises, tails
    `natural`: the prior's and the rows' features, summed
wishart, gammas
    `dof` ν and `scale` Φ: one matrix, or one value for each column

The records of forbidden moves, continuous time, logits and generalised linear emissions have the fields of
their classes in `models/`. Files of versions 1 and 2 are converted as they open.
`tests/interface/model_files/` holds files of each version with their predictions, which the tests check.
"""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Iterator
from itertools import count, takewhile
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd

from ...inference.compiled import exact
from ...inference.generic.methods import NUTS, SVI
from ...inference.posterior.fit import Fit, Outcome
from ...models.emissions.gaussian.prior import GaussianPrior
from ...models.emissions.product import Product
from ...models.model import Model
from ...models.structures.base import Structure
from ...models.tree import KINDS
from ..version import __version__
from .atomic import atomic
from .migrations import STEPS, Arrays

FORMAT = "vbem model"
VERSION = len(STEPS) + 1

SETTINGS: dict[str, Any] = {"gaussian prior": GaussianPrior, "svi": SVI, "nuts": NUTS}
"""Parameters that are objects."""

NOTES = ("misfit", "emission", "categories", "left_out")
"""Attributes that are kept as JSON. An estimator lists any others in `_notes`."""

FIT = ("model", "posterior", "scaling", "point", "statistics", "prior_cost", "baseline")
RESULTS = {
    "labels": "labels_",
    "pruned": "pruned_",
    "n_iter": "n_iter_",
    "lengths": "_lengths",
    "rows": "_rows_seen",
}
SCORES = {
    False: {"elbo": "elbo_", "trace": "elbo_trace_"},
    True: {"bic": "bic_", "log_likelihood": "log_likelihood_", "trace": "objective_trace_"},
}
"""By whether the fit is a point estimate."""

POSITIVE = ("/unit", "/concentration", "/remainder", "/mean_precision", "/dof", "/duration", "/size")
"""Any other value out of range shows as a logarithm that is not finite."""

OPTIONAL = ("/transitions", "fit/statistics", "fit/prior_cost", "fit/baseline")
"""Keys that end so are absent where they do not apply."""


def _flattened(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if dataclasses.is_dataclass(value):
        yield f"{path}/kind", next(kind for kind, cls in KINDS.items() if type(value) is cls)
        for field in dataclasses.fields(value):
            yield from _flattened(getattr(value, field.name), f"{path}/{field.name}")
    elif isinstance(value, tuple) and dataclasses.is_dataclass(value[0]):
        for number, part in enumerate(value):
            yield from _flattened(part, f"{path}/{number}")
    elif value is not None:
        yield path, value


def _unwrapped(array: np.ndarray) -> Any:
    return array if array.ndim else array.item()


def _is_left_out(arrays: Arrays, path: str, field: dataclasses.Field) -> bool:
    """A field whose default is None has no key where it does not apply."""
    key = f"{path}/{field.name}"
    return field.default is None and not any(each == key or each.startswith(f"{key}/") for each in arrays)


def _rebuilt(arrays: Arrays, path: str) -> Any:
    if f"{path}/0/kind" in arrays:
        numbers = takewhile(lambda number: f"{path}/{number}/kind" in arrays, count())
        return tuple(_rebuilt(arrays, f"{path}/{number}") for number in numbers)
    if f"{path}/kind" not in arrays:
        if path not in arrays and path.endswith(OPTIONAL):
            return None
        if arrays[path].dtype.kind == "f" and not np.isfinite(arrays[path]).all():
            raise ValueError(f"{path} is not finite")
        return arrays[path]
    cls = KINDS[arrays[f"{path}/kind"].item()]
    fields = [field for field in dataclasses.fields(cls) if not _is_left_out(arrays, path, field)]
    values = {field.name: _rebuilt(arrays, f"{path}/{field.name}") for field in fields}
    values |= {
        f.name: tuple(values[f.name].tolist()) if values[f.name].ndim else values[f.name].item()
        for f in fields
        if f.metadata.get("static")
    }
    if issubclass(cls, Model | Structure):
        # Their scalars select code, and so must be Python's own.
        values |= {name: _unwrapped(value) for name, value in values.items() if isinstance(value, np.ndarray)}
    record = cls(**values)
    if isinstance(record, Product):
        # The widths of the parts' designs belong to the code, which may have changed since.
        return dataclasses.replace(record, spans=Product.over(record.parts, record.columns).spans)
    return record


def _below(arrays: Arrays, prefix: str) -> Arrays:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def to_json(value: Any) -> Any:
    for kind, cls in SETTINGS.items():
        if isinstance(value, cls):
            return {"kind": kind} | vars(value)
    return None if isinstance(value, np.random.RandomState) else np.asarray(value).tolist()


def _listed(emission: Any) -> Any:
    """JSON would turn a column's index into text."""
    return {"kind": "columns", "pairs": list(emission.items())} if isinstance(emission, dict) else emission


def _from_json(fields: dict[str, Any]) -> Any:
    if fields.get("kind") == "columns":
        return dict(fields["pairs"])
    return SETTINGS[fields.pop("kind")](**fields) if "kind" in fields else fields


def _records(cls: type) -> list[tuple[str, str]]:
    """The keys and attributes of what an estimator keeps beside its fit."""
    return [(f"own/{name.strip('_')}", name) for name in getattr(cls, "_records", ())]


def save(estimator: Any, path: str | PathLike[str], more: dict[str, Any] | None = None) -> None:
    fit = estimator._fitted
    # A user's subclass is saved as the estimator that it extends.
    cls = next(cls for cls in type(estimator).__mro__ if cls.__module__.startswith("vbem."))
    parameters = {key: getattr(estimator, key) for key in cls().get_params()}
    results = RESULTS | SCORES[fit.point]
    arrays = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"vbem {__version__}",
        "estimator": cls.__name__,
        "parameters": json.dumps({key: _listed(value) for key, value in parameters.items()}, default=to_json),
        "columns": np.array(getattr(estimator, "feature_names_in_", []), str),
        "notes": json.dumps(
            {name: getattr(estimator, f"{name}_") for name in NOTES + getattr(cls, "_notes", ())}
        ),
        "result/outcome": str(estimator.outcome_),
        **{f"result/{key}": getattr(estimator, attribute) for key, attribute in results.items()},
        **{f"selection/{key}": np.array(column.tolist()) for key, column in estimator.selection_.items()},
        **{f"draws/{key}": draws for key, draws in (fit.draws or {}).items()},
        **dict(pair for name in FIT for pair in _flattened(getattr(fit, name), f"fit/{name}")),
        **dict(_flattened(getattr(estimator, "_correction", None), "correction")),
        **dict(pair for key, name in _records(cls) for pair in _flattened(getattr(estimator, name), key)),
    }
    # Given a name, NumPy would append ".npz" to it.
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays, **more or {})


def _checked_fit(arrays: Arrays) -> Fit:
    model, posterior, scaling, point, statistics, cost, baseline = (
        _rebuilt(arrays, f"fit/{name}") for name in FIT
    )
    with exact():
        expected = [jax.eval_shape(Model.priors, model), statistics and model.no_statistics()]
    held, due = (
        [leaf.shape for leaf in jax.tree.leaves(tree)] for tree in ([posterior, statistics], expected)
    )
    if (
        held != due
        or not scaling.center.shape == posterior.emission.split()[1].mean.shape[-1:] == scaling.unit.shape
    ):
        raise ValueError("the shapes of its arrays disagree")
    fit = Fit.of(model, posterior, scaling, bool(point), statistics, draws=_below(arrays, "draws/") or None)
    fit = dataclasses.replace(fit, prior_cost=float(cost or 0), baseline=baseline)
    is_positive = all(
        (array > 0).all()
        for key, array in arrays.items()
        if key.startswith("fit/") and key.endswith(POSITIVE)
    )
    if not is_positive or not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fit.potentials)):
        raise ValueError("a scale or a count in it is not positive")
    return fit


def _restored(arrays: Arrays, classes: dict[str, Any], finish: Callable[[Any, Arrays], Any]) -> Any:
    fitted = _checked_fit(arrays)
    estimator = classes[arrays["estimator"].item()](
        **json.loads(arrays["parameters"].item(), object_hook=_from_json)
    )
    for key, attribute in (RESULTS | SCORES[fitted.point]).items():
        setattr(estimator, attribute, _unwrapped(arrays[f"result/{key}"]))
    estimator._fitted, estimator._fits, estimator._training, estimator._times = fitted, {}, None, None
    estimator.outcome_ = Outcome(arrays["result/outcome"].item())
    estimator.selection_ = pd.DataFrame(_below(arrays, "selection/"))
    for key, name in _records(type(estimator)):
        value = _rebuilt(arrays, key)
        setattr(estimator, name, _unwrapped(value) if isinstance(value, np.ndarray) else value)
    if "correction/kind" in arrays:
        estimator._correction = _rebuilt(arrays, "correction")
    estimator.n_features_in_ = getattr(estimator, "_width", len(fitted.scaling.unit))
    if len(arrays["columns"]):
        estimator.feature_names_in_ = arrays["columns"].astype(object).reshape(estimator.n_features_in_)
    notes = json.loads(arrays["notes"].item())
    notes["emission"] = notes["emission"] or dict.fromkeys(estimator._columns, "gaussian")
    vars(estimator).update({f"{name}_": note for name, note in notes.items()})
    return finish(estimator, arrays)


def load(path: str | PathLike[str], classes: dict[str, Any], finish: Callable[[Any, Arrays], Any]) -> Any:
    """The estimator in a file, of one of these `classes`, as `finish` checks and completes it."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a vbem model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                is_ours = "format.npy" in archive.namelist()
            file.seek(0)
            with np.load(file, allow_pickle=False) as stored:
                version = int(stored["version"]) if is_ours and str(stored["format"]) == FORMAT else None
                if version and 0 < version <= VERSION:
                    arrays = dict(stored)
                    for step in STEPS[version - 1 :]:
                        arrays = step(arrays)
                    return _restored(arrays, classes, finish)
        except MemoryError:
            raise
        except Exception as error:
            # Damage surfaces in zipfile, zlib, NumPy, json or JAX, each with errors of its own.
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged: {cause}.") from error
    if version is None or version < VERSION:
        raise ValueError(f"{path} is not a vbem model file.")
    raise ValueError(
        f"{path} has format version {version}, from a newer vbem; this one reads up to {VERSION}. "
        "Upgrade vbem."
    )
