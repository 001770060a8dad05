"""Steps that each turn the arrays of a model file into those of the next version."""

import numpy as np

Arrays = dict[str, np.ndarray]


def _moved(arrays: Arrays, old: str, new: str) -> Arrays:
    return {
        new + key.removeprefix(old) if key.startswith(old) else key: array for key, array in arrays.items()
    }


def _from_1(arrays: Arrays) -> Arrays:
    """Version 1 had the structure, the weights and a state's mixture as flags of the model."""
    old = {key.removeprefix("fit/model/"): array for key, array in arrays.items()}
    structure, n_mix = old["structure"].item(), int(old["n_mix"])
    new = {
        "model/structure/kind": "factorized chain" if structure == "factorized" else structure,
        "model/structure/duration": old["min_duration"],
        "model/weights/kind": "stick weights" if old["sticks"] else "dirichlet weights",
        **{
            f"model/weights/{name}": old[name]
            for name in ("concentration", "transition_concentration", "stickiness")
        },
    }
    if old["prior/kind"] == "autoregressive":
        held = np.zeros(len(old["prior/noise"]), bool)
        arrays = arrays | {"fit/model/prior/held": held, "fit/posterior/emission/held": held}
    arrays = _moved(arrays, "fit/model/prior/", "fit/model/emission/" + "components/" * (n_mix > 1))
    if (occupancy := arrays.get("fit/statistics/occupancy")) is not None:
        new["statistics/rows"] = occupancy.reshape(len(occupancy), -1).sum(1)
        if n_mix > 1:
            new["statistics/emission"] = np.append(
                occupancy[..., None], arrays["fit/statistics/emission"], -1
            )
    if n_mix > 1:
        arrays = _moved(arrays, "fit/posterior/emission/", "fit/posterior/emission/components/")
        arrays = _moved(arrays, "fit/posterior/mixing/", "fit/posterior/emission/mixing/")
        each, position = np.full(n_mix, old["mixing_concentration"]), np.arange(n_mix)
        mixing = {
            "concentration": each,
            "remainder": each * np.maximum(position[::-1], 1),
            "position": position,
        }
        new |= {
            f"model/emission/mixing/{key}": v
            for key, v in (mixing | {"size": n_mix, "kind": "sticks"}).items()
        }
        new |= dict.fromkeys(["model/emission/kind", "posterior/emission/kind"], "mixture")
    # A single state had no sticks among its draws.
    for name in ("weights", "startprob", "transmat"):
        if f"draws/{name}" in arrays:
            arrays.setdefault(f"draws/{name}_sticks", arrays[f"draws/{name}"][..., :0])
    arrays["notes"] = np.array('{"misfit": "", "emission": null, "categories": {}, "left_out": {}}')
    return arrays | {f"fit/{key}": np.asarray(value) for key, value in new.items()}


def _from_2(arrays: Arrays) -> Arrays:
    """Version 2 had a kind of its own for a regression on lags."""
    return arrays | {
        key: np.array("regression")
        for key, array in arrays.items()
        if key.endswith("/kind") and array == "autoregressive"
    }


def _from_3(arrays: Arrays) -> Arrays:
    """A background of version 3 had no trend."""
    if (origin := arrays.get("fit/baseline/origin")) is None:
        return arrays
    return arrays | {"fit/baseline/slope": np.zeros_like(origin)}


def _from_4(arrays: Arrays) -> Arrays:
    """Effects of version 4 had no covariates, and were those of counts in all the columns or in none."""
    if (are_counts := arrays.get("fit/baseline/are_counts")) is None:
        return arrays
    levels, variances, spread, means = (
        arrays[f"fit/baseline/{name}"] for name in ("levels", "variances", "spread", "means")
    )
    new = {
        "links": np.full(len(spread), 3 if are_counts else 1),
        "covariates": np.zeros(0, int),
        "given/kind": "covariates",
        **dict.fromkeys(["given/center", "given/unit", "given/count"], np.zeros(0)),
        "coefs": (np.log(levels) if are_counts else levels)[..., None],
        "variances": 0 * variances if are_counts else variances,
        "errors": np.tile(spread / np.sqrt(len(means)), (1, 1, len(levels), 1)).T,
        "has_doubt": False,
    }
    return arrays | {f"fit/baseline/{key}": np.asarray(value) for key, value in new.items()}


STEPS = [_from_1, _from_2, _from_3, _from_4]
