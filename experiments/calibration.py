"""Whether intervals cover as often as they say, and whether q is the probability of the count.

The data are always synthetic, and are drawn here, not by vbem. `--data-sets` is the number for each cell,
and a longer run takes up the batches that a shorter one left. `--cells` is a regular expression that picks
cells by such names as "GMM gaussian near 300".

coverage
    A cell is a structure, a family, an overlap and a length. Two states hold 35 and 65% of the rows, and a
    chain's stays last 12 and 22 rows. Gaussians and Student-t's (5 degrees of freedom) are 2.5 or 6 scales
    apart. Poisson rates, and five items of three levels, overlap as much as those Gaussians do. All settings
    are the defaults, but for the family and for a size of two where one is asked. States are matched by
    their first parameter. The coverage is the share of all parameters' 90% intervals that hold the truth,
    and an interval that vbem withholds counts as a miss. Fits that use another number of states are counted
    apart, since their parameters have no true values.
count
    The size is drawn from one to four, the parameters from the prior, and 100 rows of one column from them.
cost
    Full Gaussians whose nearest means are three deviations apart, on 10,000 rows. Each case runs twice in a
    process of its own, and the second run is timed. NUTS has its default settings.
"""

import argparse
import itertools
import multiprocessing
import re
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import vbem
from experiments.study import Study
from experiments.timings import timed

SHARES = np.array([0.35, 0.65])
MOVES = np.eye(2) + np.array([[-0.65, 0.65], [0.35, -0.35]]) * 0.13
"""Its stationary distribution is `SHARES`."""

DISTANCES = {"near": 2.5, "far": 6.0}
RATES = {"near": np.array([4.0, 10.5]), "far": np.array([4.0, 25.0])}
ITEMS = {"near": np.array([0.635, 0.185, 0.18]), "far": np.array([0.89, 0.08, 0.03])}
"""The levels' shares in one state. The other has them in reverse."""

DOF = 5.0
CELLS = {
    "model": ["GMM", "HMM", "IHMM"],
    "family": ["gaussian", "student", "poisson", "categorical"],
    "overlap": ["near", "far"],
    "rows": [60, 300, 3000, 30_000],
}
BATCH = 5

PRIOR = {"mean": 0.0, "mean_precision": 0.1, "dof": 4.0, "scale": 4.0}
MOST_COMPONENTS, COUNT_ROWS = 4, 100

COSTS = [("GMM", 4, 8, True), ("HMM", 4, 8, False), ("HMM", 10, 30, False)]
"""The model, its size, the columns, and whether NUTS runs too."""


def labelled(model: str, n: int, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The labels, and each state's parameters that govern them."""
    if model == "GMM":
        return rng.choice(2, n, p=SHARES), {"weight": SHARES}
    order, leaving = (rng.choice(2, p=SHARES) + np.arange(n)) % 2, 1 - MOVES.diagonal()
    return np.repeat(order, rng.geometric(leaving[order]))[:n], {"dwell": 1 / leaving}


def emitted(
    family: str, overlap: str, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows, and each state's parameters, of which the first rises with the state."""
    if family == "poisson":
        return rng.poisson(RATES[overlap][labels])[:, None], {"rate[x0]": RATES[overlap]}
    if family == "categorical":
        shares = np.array([ITEMS[overlap][::-1], ITEMS[overlap]])
        x = (rng.random((len(labels), 5, 1)) > shares[labels].cumsum(1)[:, None, :2]).sum(2)
        return x, {f"share[x{item}={level}]": shares[:, level] for item in range(5) for level in range(3)}
    means = np.array([0, DISTANCES[overlap]])
    if family == "gaussian":
        return rng.normal(means[labels])[:, None], {"mean[x0]": means, "sd[x0]": np.ones(2)}
    x = means[labels] + rng.standard_t(DOF, len(labels))
    return x[:, None], {"mean[x0]": means, "scale[x0]": np.ones(2), "dof": np.full(2, DOF)}


def covered(model: str, family: str, overlap: str, rows: int, seed: int) -> dict[str, object]:
    rng = np.random.default_rng([seed, rows, *f"{model}{family}{overlap}".encode()])
    labels, governing = labelled(model, rows, rng)
    x, truth = emitted(family, overlap, labels, rng)
    estimator, began = getattr(vbem, model)(*[2] * (model != "IHMM"), emission=family), time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(x)
        fitted = time.process_time()
        summary = estimator.summary()
    found = {"fit_seconds": fitted - began, "interval_seconds": time.process_time() - fitted}
    found["method"], wide = summary.attrs["intervals"], summary.unstack("parameter")
    if len(wide) != 2 or getattr(estimator, "ar_order_", 0):
        return found | {"coverage": np.nan}
    wide, true = wide.sort_values(("estimate", next(iter(truth)))), pd.DataFrame(truth | governing)
    # A few rows may lack a level altogether.
    true = true[true.columns.intersection(wide["lower"].columns)]
    lower, upper = (wide[end][true.columns].to_numpy() for end in ("lower", "upper"))
    return found | {"coverage": ((lower < true) & (true < upper)).mean(axis=None)}


def counted(seed: int) -> dict[str, object]:
    rng = np.random.default_rng(seed)
    size = rng.integers(1, MOST_COMPONENTS + 1)
    variances = PRIOR["scale"] / rng.chisquare(PRIOR["dof"], size)
    means = rng.normal(PRIOR["mean"], np.sqrt(variances / PRIOR["mean_precision"]))
    labels = rng.choice(size, COUNT_ROWS, p=rng.dirichlet(np.ones(size)))
    x = rng.normal(means[labels], np.sqrt(variances[labels]))[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = vbem.GMM(
            prior=vbem.GaussianPrior(**PRIOR), max_components=MOST_COMPONENTS, emission="gaussian"
        )
        q = model.fit(x).selection_.set_index("in_use")["q"]
    return {
        "size": size,
        "top": q.idxmax(),
        "top_q": q.max(),
        "true_q": q.get(size, 0.0),
        "winner": model.n_components_,
    }


def replicated(study: Study, name: str, one: partial, first: int) -> pd.DataFrame:
    return study.step(f"{name} {first}", lambda: pd.DataFrame(one(first + i) for i in range(BATCH)))


def pooled(sets: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Each cell counts as much as it has data sets with two states."""
    return sets.groupby(by, as_index=False).agg(
        data_sets=("coverage", "size"),
        with_two_states=("coverage", "count"),
        coverage=("coverage", "mean"),
        error=("coverage", "sem"),
        withheld=("method", lambda methods: (methods == "untrusted").sum()),
        fit_seconds=("fit_seconds", "median"),
        interval_seconds=("interval_seconds", "median"),
    )


def coverage_figure(cells: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(12, 4), layout="constrained")
    groups = cells.groupby("model")
    for axes, (model, own) in zip(
        figure.subplots(1, len(groups), sharey=True, squeeze=False).flat, groups, strict=True
    ):
        axes.axhspan(0.87, 0.93, color="0.88")
        for (family, overlap), line in own.groupby(["family", "overlap"]):
            style = f"C{CELLS['family'].index(family)}" + ("o-" if overlap == "near" else "s--")
            axes.semilogx(line["rows"], line["coverage"], style, label=f"{family}, {overlap}")
        axes.set(title=model, xlabel="rows", ylabel="share of true values in the 90% interval")
    axes.legend(fontsize=8)
    return figure


def time_figure(sets: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for method, own in sets.groupby("method"):
        axes.loglog(own["fit_seconds"], own["interval_seconds"], ".", markersize=3, label=method)
    axes.set(xlabel="CPU seconds of the fit", ylabel="CPU seconds of summary()")
    axes.legend(markerscale=3)
    return figure


def count_figure(sets: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(5, 4.5), layout="constrained")
    axes, fifths = (
        figure.subplots(),
        sets.groupby(pd.qcut(sets["top_q"], 5, duplicates="drop"), observed=True),
    )
    axes.plot([0, 1], [0, 1], color="0.5", linewidth=1)
    axes.errorbar(fifths["top_q"].mean(), fifths["is_right"].mean(), fifths["is_right"].sem(), fmt="o")
    axes.set(xlabel="mean of the highest q", ylabel="share of data sets in which that size is right")
    return figure


def coverage(study: Study, n_sets: int, pattern: str) -> None:
    names = {" ".join(map(str, cell)): cell for cell in itertools.product(*CELLS.values())}
    cells = [dict(zip(CELLS, cell, strict=True)) for name, cell in names.items() if re.search(pattern, name)]
    sets = pd.concat(
        replicated(study, " ".join(map(str, cell.values())), partial(covered, *cell.values()), first).assign(
            **cell
        )
        for cell in cells
        for first in range(0, n_sets, BATCH)
    )
    study.table("coverage_by_cell", by_cell := pooled(sets, list(CELLS)))
    study.table("coverage_by_rows", pooled(sets, ["rows"]))
    for factor in ("model", "family"):
        study.table(f"coverage_by_{factor}", pooled(sets[sets["rows"] >= 300], [factor]))
    study.figure("coverage", coverage_figure(by_cell))
    study.figure("time", time_figure(sets))


def count(study: Study, n_sets: int) -> None:
    sets = pd.concat(replicated(study, "count", partial(counted), first) for first in range(0, n_sets, BATCH))
    sets["is_right"] = sets["top"] == sets["size"]
    found = {
        "data_sets": len(sets),
        "mean_top_q": sets["top_q"].mean(),
        "top_is_right": sets["is_right"].mean(),
        "true_under_1%": (sets["true_q"] < 0.01).mean(),
        "winner_is_right": (sets["winner"] == sets["size"]).mean(),
        "winner_too_large": (sets["winner"] > sets["size"]).mean(),
    }
    study.table("count", pd.DataFrame([found]))
    study.figure("count", count_figure(sets))


def _timed(model: str, size: int, columns: int, with_nuts: bool) -> dict[str, object]:
    rng = np.random.default_rng(0)
    labels = np.cumsum(
        (rng.random(10_000) < (1 if model == "GMM" else 0.1)) * rng.integers(size, size=10_000)
    )
    x = rng.normal(size=(10_000, columns)) + 3 / np.sqrt(2) * np.eye(size, columns)[labels % size]
    estimator, row = partial(getattr(vbem, model), size, covariance_type="full"), {}
    for _ in range(2):
        row["fit_seconds"], fitted = timed(partial(estimator().fit, x))
        row["interval_seconds"], summary = timed(fitted.summary)
    row |= {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}
    if with_nuts:
        row["nuts_seconds"] = timed(partial(estimator(method="nuts").fit, x))[0]
    own = {"parameters": fitted.selection_["n_parameters"].item(), "method": summary.attrs["intervals"]}
    return {"model": model} | own | row


def cost(*case: object) -> pd.DataFrame:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pd.DataFrame([pool.submit(_timed, *case).result()])


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--cells", default="")
    own, sys.argv[1:] = parser.parse_known_args()
    study = Study.from_command_line(__doc__, ("coverage", "count", "cost"))
    n_sets, pattern = (BATCH, "^[GH]MM gaussian .* 300$") if study.quick else (own.data_sets, own.cells)
    parts = study.only or ["coverage", "count", *([] if study.quick else ["cost"])]
    if "coverage" in parts:
        coverage(study, n_sets, pattern)
    if "count" in parts:
        count(study, n_sets)
    if "cost" in parts:
        study.table("cost", pd.concat(study.step(f"cost {case}", partial(cost, *case)) for case in COSTS))


if __name__ == "__main__":
    main()
