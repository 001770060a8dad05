"""Model files: a versioned .npz with no pickle. docs/formats.md lists the keys.

Every later release must open these files, so the names in them are written out here. To rename a
field in the code, change only the right-hand side of its pair.
"""

import json
import zipfile
from collections.abc import Iterator
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd

from ...inference.compiled import exact
from ...inference.data.shards import Scaling
from ...inference.generic.methods import NUTS, SVI
from ...inference.posterior.fitted import Fitted
from ...inference.vbem.loop import Outcome
from ...models.emissions.autoregressive import Autoregressive
from ...models.emissions.diagonal import DiagonalGaussian
from ...models.emissions.gaussian import FullGaussian
from ...models.emissions.precision import Gammas, Wishart
from ...models.model import Factors, Model, Statistics
from ...models.weights.beta import Weights
from ..estimators.estimators import GMM, HMM, IHMM
from ..estimators.predictor import Predictor
from ..estimators.prior import GaussianPrior
from ..version import __version__
from .atomic import atomic

FORMAT = "vbem model"
VERSION = 1

Arrays = dict[str, np.ndarray]


def _fields(same: str, **renamed: str) -> dict[str, str]:
    """From keys in the file to attributes. A key that ends in "?" is absent where its value is None."""
    return {key: key.rstrip("?") for key in same.split()} | renamed


ESTIMATORS: dict[str, Any] = {"GMM": GMM, "HMM": HMM, "IHMM": IHMM}
SETTINGS: dict[str, Any] = {"gaussian prior": GaussianPrior, "svi": SVI, "nuts": NUTS}
"""Parameters that are objects."""

GROUPS: dict[str, tuple[type, dict[str, str]]] = {
    "fit": (Fitted, _fields("model posterior scaling point statistics?")),
    "scaling": (Scaling, _fields("center unit")),
    "model": (
        Model,
        _fields(
            "structure sticks n_mix position size concentration transition_concentration "
            "mixing_concentration stickiness",
            min_duration="duration",
            prior="emission",
        ),
    ),
    "posterior": (Factors, _fields("weights transitions? mixing? emission")),
    "statistics": (Statistics, _fields("weights transitions? occupancy emission")),
    "sticks": (Weights, _fields("concentration remainder position size")),
    "gaussian": (FullGaussian, _fields("mean mean_precision precision noise")),
    "diagonal gaussian": (DiagonalGaussian, _fields("mean mean_precision precision noise")),
    "autoregressive": (Autoregressive, _fields("regression regression_precision precision noise")),
    "wishart": (Wishart, _fields("dof scale")),
    "gammas": (Gammas, _fields("dof scale")),
}
"""Each kind of group, with the class that holds it and its members."""

RESULTS = _fields(
    "", labels="labels_", pruned="pruned_", n_iter="n_iter_", lengths="_lengths", rows="_rows_seen"
)
SCORES = {
    False: _fields("", elbo="elbo_", trace="elbo_trace_"),
    True: _fields("", bic="bic_", log_likelihood="log_likelihood_", trace="objective_trace_"),
}
"""By whether the fit is a point estimate."""


def _flattened(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    kind = next((kind for kind, (cls, _) in GROUPS.items() if type(value) is cls), None)
    if kind is not None:
        yield f"{path}/kind", kind
        for key, attribute in GROUPS[kind][1].items():
            yield from _flattened(getattr(value, attribute), f"{path}/{key.rstrip('?')}")
    elif value is not None:
        yield path, value


def _unwrapped(array: np.ndarray) -> Any:
    return array if array.ndim else array.item()


def _rebuilt(arrays: Arrays, path: str) -> Any:
    if path.endswith("?"):
        path = path[:-1]
        if path not in arrays and f"{path}/kind" not in arrays:
            return None
    if f"{path}/kind" not in arrays:
        if arrays[path].dtype.kind == "f" and not np.isfinite(arrays[path]).all():
            raise ValueError(f"{path} is not finite")
        return arrays[path]
    cls, members = GROUPS[arrays[f"{path}/kind"].item()]
    values = {attribute: _rebuilt(arrays, f"{path}/{key}") for key, attribute in members.items()}
    if cls in (Fitted, Model):
        # Their scalars select code, and so must be Python's own.
        values |= {name: _unwrapped(value) for name, value in values.items() if isinstance(value, np.ndarray)}
    if cls is Fitted:
        values["draws"] = _below(arrays, "draws/") or None
    return cls(**values)


def _below(arrays: Arrays, prefix: str) -> Arrays:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _to_json(value: Any) -> Any:
    for kind, cls in SETTINGS.items():
        if isinstance(value, cls):
            return {"kind": kind} | vars(value)
    return None if isinstance(value, np.random.RandomState) else np.asarray(value).tolist()


def _from_json(fields: dict[str, Any]) -> Any:
    return SETTINGS[fields.pop("kind")](**fields) if "kind" in fields else fields


def save(estimator: Predictor, path: str | PathLike[str]) -> None:
    fitted = estimator._fitted
    name, cls = next((name, cls) for name, cls in ESTIMATORS.items() if isinstance(estimator, cls))
    parameters = {key: getattr(estimator, key) for key in cls().get_params()}
    results = RESULTS | SCORES[fitted.point]
    arrays = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"vbem {__version__}",
        "estimator": name,
        "parameters": json.dumps(parameters, default=_to_json),
        "columns": np.array(getattr(estimator, "feature_names_in_", []), str),
        "result/outcome": str(estimator.outcome_),
        **{f"result/{key}": getattr(estimator, attribute) for key, attribute in results.items()},
        **{f"selection/{key}": column.to_numpy() for key, column in estimator.selection_.items()},
        **{f"draws/{key}": draws for key, draws in (fitted.draws or {}).items()},
        **dict(_flattened(fitted, "fit")),
    }
    # Given a name, NumPy would append ".npz" to it.
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _check_shapes(fitted: Fitted) -> None:
    model, d = fitted.model, len(fitted.scaling.unit)
    with exact():
        expected = [jax.eval_shape(Model.priors, model), fitted.statistics and model.no_statistics()]
    found = [fitted.posterior, fitted.statistics]
    held, due = ([leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (found, expected))
    if held != due or not fitted.scaling.center.shape == fitted.emission.mean.shape[-1:] == (d,):
        raise ValueError("the shapes of its arrays disagree")


def _restored(arrays: Arrays) -> Predictor:
    fitted = _rebuilt(arrays, "fit")
    _check_shapes(fitted)
    estimator = ESTIMATORS[arrays["estimator"].item()](
        **json.loads(arrays["parameters"].item(), object_hook=_from_json)
    )
    estimator._validate_params()
    for key, attribute in (RESULTS | SCORES[fitted.point]).items():
        setattr(estimator, attribute, _unwrapped(arrays[f"result/{key}"]))
    estimator._fitted, estimator._fits, estimator._training = fitted, {}, None
    estimator.outcome_ = Outcome(arrays["result/outcome"].item())
    estimator.selection_ = pd.DataFrame(_below(arrays, "selection/"))
    estimator.n_features_in_ = len(fitted.scaling.unit)
    if len(arrays["columns"]):
        estimator.feature_names_in_ = arrays["columns"].astype(object).reshape(estimator.n_features_in_)
    return estimator


def load(path: str | PathLike[str]) -> Predictor:
    """Open a model that `save` wrote. Nothing in the file is run as code."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a vbem model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                is_ours = "format.npy" in archive.namelist()
            file.seek(0)
            with np.load(file, allow_pickle=False) as stored:
                version = int(stored["version"]) if is_ours and str(stored["format"]) == FORMAT else None
                if version == VERSION:
                    return _restored(dict(stored))
        except MemoryError:
            raise
        except Exception as error:
            # Damage surfaces in zipfile, zlib, NumPy, json or JAX, each with errors of its own.
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged: {cause}.") from error
    if version is None or version < VERSION:
        raise ValueError(f"{path} is not a vbem model file.")
    raise ValueError(
        f"{path} has format version {version}, from a newer vbem; this one reads {VERSION}. Upgrade vbem."
    )
