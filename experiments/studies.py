"""On synthetic data: how often the effects' intervals cover, what covariates cost, and left-to-right fits."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import expit

import vbem
from experiments import panels
from experiments.study import Study

PARTS = ("coverage", "random-effects", "cost", "left-to-right")


class Case(NamedTuple):
    """`truth` holds, for the state with the lower `level` and for the other, a parameter's name and value.

    In a name, {other} stands for the other state's number.
    """

    model: Any
    table: pd.DataFrame
    level: str
    truth: list[tuple[str, float]]


def panel(
    rng: np.random.Generator, n_subjects: int, n_rows: int, leaving: Callable[[Any, Any, Any], Any]
) -> pd.DataFrame:
    """Subjects with a covariate `x`, uneven times `t`, and two states, which they leave as `leaving` says."""
    x, waits = rng.normal(size=(n_rows, n_subjects)), rng.uniform(0.2, 2, (n_rows, n_subjects))
    states = [rng.integers(2, size=n_subjects)]
    for row in range(n_rows - 1):
        states.append(states[-1] ^ (rng.random(n_subjects) < leaving(states[-1], x[row], waits[row + 1])))
    columns = {"x": x, "t": waits.cumsum(0), "state": np.array(states)}
    table = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()})
    return table.assign(id=np.repeat(np.arange(n_subjects), n_rows))


def _driven(state: Any, x: Any, wait: Any) -> Any:
    return expit(-2 + np.where(state, -0.5, 0.8) * x)


def transitions(rng: np.random.Generator) -> Case:
    table = panel(rng, 60, 16, _driven)
    table["y"] = 2.5 * table["state"] + rng.normal(size=len(table))
    model, name = vbem.HMM(2, sequence="id", transition_covariates=["x"]), "transition_coef[to {other}, x]"
    return Case(model, table[["id", "x", "y"]], "mean[y]", [(name, 0.8), (name, -0.5)])


def membership(rng: np.random.Generator) -> Case:
    x = rng.normal(size=500)
    table = pd.DataFrame({"x": x, "y": 2.5 * (rng.random(500) < expit(x)) + rng.normal(size=500)})
    truth = [("class_coef[x]", -1.0), ("class_coef[x]", 1.0)]
    return Case(vbem.GMM(2, class_covariates=["x"]), table, "mean[y]", truth)


def counts(rng: np.random.Generator) -> Case:
    table = panel(rng, 30, 16, lambda *_: 0.1)
    table["y"] = rng.poisson(np.exp(np.where(table["state"], 2 - 0.3 * table["x"], 1 + 0.4 * table["x"])))
    model = vbem.HMM(2, sequence="id", emission="poisson", covariates=["x"])
    return Case(model, table[["id", "x", "y"]], "intercept[y]", [("slope[y, x]", 0.4), ("slope[y, x]", -0.3)])


def intensities(rng: np.random.Generator) -> Case:
    generator = np.array([[-0.2, 0.2], [0.4, -0.4]])

    def leaving(state: Any, x: Any, wait: Any) -> Any:
        return expm(generator * wait[:, None, None])[np.arange(len(state)), state, 1 - state]

    table = panel(rng, 60, 8, leaving)
    table["y"] = 2.5 * table["state"] + rng.normal(size=len(table))
    model, name = vbem.HMM(2, sequence="id", time="t", continuous_time=True), "intensity[to {other}]"
    return Case(model, table[["id", "t", "y"]], "mean[y]", [(name, 0.2), (name, 0.4)])


def _random(rng: np.random.Generator, family: str, level: str, slope: str, shape: tuple[int, int]) -> Case:
    """The slope on a dose that is the same in all of a subject's rows. Subjects also differ at random."""
    columns = {"y": family} | ({"marker": "gaussian"} if family == "categorical" else {})
    table = panels.study(rng.integers(2**32), columns, shape=shape).table
    model = vbem.HMM(2, sequence="id", emission=columns, covariates=["dose", "load"], random_effects=True)
    return Case(model, table, level, [(slope, panels.DOSE * (2.5 if family == "gaussian" else 1))] * 2)


def random_levels(rng: np.random.Generator) -> Case:
    return _random(rng, "gaussian", "intercept[y]", "slope[y, dose]", (60, 16))


def random_rates(rng: np.random.Generator) -> Case:
    return _random(rng, "poisson", "intercept[y]", "slope[y, dose]", (60, 16))


def random_categories(rng: np.random.Generator) -> Case:
    return _random(rng, "categorical", "intercept[marker]", "slope[y=1, dose]", (32, 48))


def random_moves(rng: np.random.Generator) -> Case:
    table = panels.study(rng.integers(2**32), {"y": "gaussian"}, False, "odds", (32, 64)).table
    model = vbem.HMM(2, sequence="id", transition_covariates=["dose"], random_effects=True)
    return Case(
        model,
        table,
        "mean[y]",
        [("transition_coef[to {other}, dose]", each) for each in panels.DOSE_ON_LEAVING],
    )


def deviations(rng: np.random.Generator) -> Case:
    """Of the rows, where each subject's own level takes up much of its few."""
    table = panels.study(rng.integers(2**32), {"y": "gaussian"}, False, shape=(250, 8)).table
    return Case(vbem.HMM(2, sequence="id", random_effects=True), table, "mean[y]", [("sd[y]", 1.0)] * 2)


FIXED = (membership, transitions, counts, intensities)
RANDOM = (random_levels, random_rates, random_moves, random_categories, deviations)


def covered(make: Callable[[np.random.Generator], Case], first: int, count: int) -> pd.DataFrame:
    """`error` is the estimate's, in the deviations that its interval implies."""
    rows = []
    for seed in range(first, first + count):
        case = make(np.random.default_rng(seed))
        summary = case.model.fit(case.table).summary(0.9)
        order = summary["estimate"].xs(case.level, level=1).sort_values().index
        for state, (name, value) in zip(order, case.truth, strict=False):
            if (key := (state, name.format(other=1 - state))) in summary.index:
                estimate, lower, upper = summary.loc[key, ["estimate", "lower", "upper"]]
                error = 3.29 * (estimate - value) / (upper - lower)
                rows.append({"effect": make.__name__, "is_covered": lower <= value <= upper, "error": error})
    return pd.DataFrame(rows)


def coverage(study: Study, name: str, makers: tuple, seeds: int) -> None:
    batch = 2 if study.quick else 10
    runs = pd.concat(
        study.step(f"{make.__name__}-{first}", partial(covered, make, first, batch))
        for first in range(0, batch if study.quick else seeds, batch)
        for make in makers[: 1 if study.quick else None]
    )
    figures = {"intervals": ("error", "size"), "coverage": ("is_covered", "mean")}
    figures |= {"mean_error": ("error", "mean"), "sd_of_errors": ("error", "std")}
    study.table(name, runs.groupby("effect", sort=False, as_index=False).agg(**figures))


def cost(n_subjects: int, n_states: int, has_covariates: bool) -> pd.DataFrame:
    """An iteration is the difference in CPU time between fits of 5 and 25, at the best of three tries."""
    rng = np.random.default_rng(0)
    table = panel(rng, n_subjects, 8, _driven)
    table["y"] = 2.5 * table["state"] + rng.normal(size=len(table))
    table = table[["id", "x", "y"] if has_covariates else ["id", "y"]]
    options = {"transition_covariates": ["x"] if has_covariates else None, "tol": 0, "moves": False}

    def seconds(iterations: int) -> float:
        start = time.process_time()
        vbem.HMM(n_states, sequence="id", max_iter=iterations, **options).fit(table)
        return time.process_time() - start

    seconds(2)
    few, many = (min(seconds(iterations) for _ in range(3)) for iterations in (5, 25))
    tracemalloc.start()
    seconds(2)
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    row = {"subjects": n_subjects, "states": n_states, "covariates": has_covariates}
    return pd.DataFrame([row | {"iteration_ms": 50 * (many - few), "fit_s": many, "numpy_mib": peak}])


def left_to_right(n_states: int, n_subjects: int, seeds: int) -> pd.DataFrame:
    """Unit Gaussians three deviations apart, passed in a random order, in stays of 5 to 30 rows."""
    right = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        levels = 3.0 * rng.permutation(n_states)
        paths = [np.repeat(np.arange(n_states), rng.integers(5, 31, n_states)) for _ in range(n_subjects)]
        model = vbem.HMM(transitions=np.eye(n_states, k=1))
        model.fit([levels[path, None] + rng.normal(size=(len(path), 1)) for path in paths])
        right.append((model.labels_ == np.concatenate(paths)).mean())
    return pd.DataFrame(
        [{"states": n_states, "subjects": n_subjects, "mean": np.mean(right), "worst": min(right)}]
    )


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    parts = study.only or PARTS

    def run(name: str, function: Callable[..., pd.DataFrame], settings: list[tuple]) -> None:
        chosen = enumerate(settings[:1] if study.quick else settings)
        study.table(
            name, pd.concat(study.step(f"{name}-{i}", partial(function, *each)) for i, each in chosen)
        )

    if "coverage" in parts:
        coverage(study, "coverage", FIXED, 100)
    if "random-effects" in parts:
        coverage(study, "random-effects", RANDOM, 60)
    if "cost" in parts:
        sizes = [(70 if study.quick else 7000, 2), (7000, 4), (7000, 8), (70_000, 2)]
        run("cost", cost, [(*size, has_covariates) for size in sizes for has_covariates in (True, False)])
    if "left-to-right" in parts:
        seeds = 1 if study.quick else 5
        run("left-to-right", left_to_right, [(size, count, seeds) for size in (3, 6) for count in (1, 20)])


if __name__ == "__main__":
    main()
