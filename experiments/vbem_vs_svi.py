"""Closed-form VBEM against SVI for all three models, with NUTS as the reference.

Covariances are full. The sizes are 3 for the synthetic GMM and HMM, 2 for `faithful` and `gnp`, and for the
IHMM a truncation of 6 without lags, which `run_log` fills. NUTS has two chains of 400 draws. For the IHMM
each method estimates its own hyperparameters and order of the sticks, and NUTS takes VBEM's, so SVI's shifts
there include a difference of priors. The bound against time comes from whole fits that are cut short after
1, 3 and 10 iterations. It also draws the bound against size and rows, and a posterior predictive check.
"""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import vbem
from experiments.study import Study

MODELS = {
    "GMM": partial(vbem.GMM, covariance_type="full"),
    "HMM": vbem.HMM,
    "IHMM": partial(vbem.IHMM, ar_order=0, n_init=1),
}
SIZES = {"GMM": 3, "HMM": 3, "IHMM": 6}
REAL = {"GMM": ("faithful", 2), "HMM": ("gnp", 2), "IHMM": ("run_log", 6)}
ROWS = 300
BOTH = ("vbem", "svi")


@dataclass(frozen=True)
class Case:
    model: str
    source: str
    size: int
    table: pd.DataFrame

    @property
    def name(self) -> str:
        return f"{self.model} {self.source}"

    def estimator(self, **options: Any) -> Any:
        return MODELS[self.model](self.size, **options)


def synthetic(model: str, n_rows: int) -> Case:
    """Three unit Gaussians, two of which overlap: where labels are certain the methods cannot differ."""
    rng = np.random.default_rng(0)
    moves = (rng.random(n_rows) < (2 / 3 if model == "GMM" else 0.1)) * rng.integers(1, 3, n_rows)
    means = np.array([[0, 0], [3.5 if model == "GMM" else 2, 0], [6, 5]])[np.cumsum(moves) % 3]
    return Case(model, "synthetic", SIZES[model], pd.DataFrame(rng.normal(means), columns=["x", "y"]))


def models(study: Study) -> list[str]:
    """Each model costs its own compilations, and a quick run has time for two."""
    return ["GMM", "HMM"] if study.quick else list(MODELS)


def cases(study: Study) -> Iterator[Case]:
    for model in models(study):
        yield synthetic(model, ROWS)
        if study.data and not study.quick:
            name, size = REAL[model]
            table = pd.read_csv(study.data / "series" / f"{name}.csv")
            yield Case(model, name, size, table.drop(columns=["sequence", "label"], errors="ignore"))


def against_time(case: Case) -> pd.DataFrame:
    """Whole fits, cut short after ever more iterations. The first only compiles."""
    rows = []
    for method in BOTH:
        for max_iter in (1, 1, 3, 10, 1000):
            wall, cpu = time.perf_counter(), time.process_time()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                fit = case.estimator(method=method, max_iter=max_iter).fit(case.table)
            spent = {"wall_seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
            rows.append({"method": method, "max_iter": max_iter, **spent, "elbo": fit.elbo(case.table).value})
    return pd.DataFrame(rows).drop_duplicates(["method", "max_iter"], keep="last")


def against_size(case: Case) -> pd.DataFrame:
    """Each method's own criterion: F for VBEM, and the summed-out bound for SVI."""
    sweep = case.estimator() if case.model == "IHMM" else MODELS[case.model]("auto")
    fits = {method: clone(sweep).set_params(method=method).fit(case.table) for method in BOTH}
    return pd.concat(fit.selection_.assign(method=method) for method, fit in fits.items())


def against_rows(case: Case) -> pd.DataFrame:
    closed, generic = (case.estimator(method=method).fit(case.table) for method in BOTH)
    common = closed.elbo(case.table).value
    gaps = {"summing_out": common - closed.elbo_, "svi_over_vbem": generic.elbo(case.table).value - common}
    return pd.DataFrame([{"model": case.model, "rows": len(case.table), **gaps}])


def overlay(fits: dict[str, Any]) -> Figure:
    """The posteriors of the first column's means, for the states in use from the lowest up."""
    means = {}
    for name, fit in fits.items():
        draws = fit.to_arviz().posterior["means"].isel(feature=0, drop=True)
        order = np.argsort(np.where(fit.pruned_, np.inf, fit.means_[:, 0]))[: (~fit.pruned_).sum()]
        means[name] = draws[:, :, order].assign_coords({draws.dims[2]: range(len(order))}).to_dataset()
    if az.__version__.startswith("0."):
        az.plot_density(
            list(means.values()),
            data_labels=list(means),
            hdi_prob=0.999,
            backend_kwargs={"layout": "constrained"},
        )
    else:
        az.plot_dist(means, visuals={"credible_interval": False, "point_estimate_text": False}).add_legend(
            "model"
        )
    return plt.gcf()


def predictive_check(case: Case, fits: dict[str, Any]) -> Figure:
    """The first column's histogram and lag-1 correlation, in the data and in each method's simulations."""

    def lag_correlation(values: np.ndarray) -> float:
        return np.corrcoef(values[1:], values[:-1])[0, 1]

    figure, seen = Figure(figsize=(10, 4), layout="constrained"), case.table.iloc[:, 0].to_numpy()
    marginal, lagged = figure.subplots(1, 2)
    edges = marginal.hist(seen, 25, color="0.8", label="data")[1]
    lagged.axvline(lag_correlation(seen), color="0.3")
    for name, fit in fits.items():
        simulated = np.concatenate(fit.to_arviz().posterior_predictive["x"].values[..., 0])
        marginal.stairs(np.histogram(simulated, edges)[0] / len(simulated), edges, label=name)
        lagged.hist([lag_correlation(values) for values in simulated], 30, histtype="step", density=True)
    marginal.set(title=case.name, xlabel=case.table.columns[0], ylabel="rows")
    lagged.set(xlabel="lag-1 correlation; the line is the data's", ylabel="density over simulations")
    marginal.legend()
    return figure


def compared(study: Study, case: Case) -> pd.DataFrame:
    methods: list[Any] = list(BOTH)
    if not study.quick and case.name == "GMM synthetic":
        methods += [vbem.SVI(guide="mean-field"), vbem.SVI(guide="full-rank")]
    is_sampled = not study.quick or case.model == "GMM"
    methods += [vbem.NUTS(n_chains=2, n_warmup=200, n_draws=400)] * is_sampled
    comparison = vbem.compare(case.estimator(), case.table, methods=methods, held_out=0)
    stem = case.name.lower().replace(" ", "_")
    study.figure(f"{stem}_comparison", comparison.plot())
    if is_sampled:
        fits = {name: comparison.fits[name] for name in ("vbem corrected", "svi", "nuts")}
        study.figure(f"{stem}_posteriors", overlay(fits))
        study.figure(f"{stem}_predictive", predictive_check(case, fits))
    return comparison.table.assign(outcome=[fit.outcome_ for fit in comparison.fits.values()]).reset_index()


def panels(table: pd.DataFrame, x: str, y: str, **settings: str) -> Figure:
    """A panel for each case, with a line for each method."""
    groups = table.groupby("case", sort=False)
    height = 2 if len(groups) > 3 else 1
    figure = Figure(figsize=(12, 3.5 * height), layout="constrained")
    for axes, (name, own) in zip(figure.subplots(height, len(groups) // height).T.flat, groups, strict=True):
        for method, line in own.groupby("method", sort=False):
            axes.plot(line[x], line[y], "o-" if method == "vbem" else "x--", label=method)
        axes.set(title=name, **settings)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.tick_params(which="minor", labelbottom=False)
    axes.legend()
    return figure


def gap_figure(gaps: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = {"summing_out": "VBEM's summed-out bound − F", "svi_over_vbem": "SVI − VBEM, both summed out"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for model, line in gaps.groupby("model"):
            axes.semilogx(line["rows"], line[column], "o-", label=model)
        axes.set(title=title, xlabel="rows", ylabel="nats")
    axes.legend()
    return figure


def main() -> None:
    study = Study.from_command_line(__doc__, ["comparison"])

    def over_cases(name: str, work: Any) -> pd.DataFrame:
        parts = {case.name: study.step(f"{name} {case.name}", partial(work, case)) for case in cases(study)}
        table = pd.concat(parts, names=["case"]).reset_index("case")
        study.table(name, table)
        return table

    over_cases("comparison", partial(compared, study))
    if study.only:
        return
    times, sizes = over_cases("time", against_time), over_cases("size", against_size)
    for clock, label in (("wall", "wall seconds"), ("cpu", "CPU seconds")):
        figure = panels(
            times, f"{clock}_seconds", "elbo", xscale="log", xlabel=label, ylabel="summed-out bound"
        )
        study.figure(f"bound_against_{clock}_time", figure)
    near = sizes[sizes["elbo"] > sizes.groupby("case")["elbo"].transform("max") - 60]
    study.figure(
        "bound_against_size", panels(near, "in_use", "elbo", xlabel="size in use", ylabel="own bound")
    )
    gaps = pd.concat(
        study.step(f"rows {model} {n_rows}", partial(against_rows, synthetic(model, n_rows)))
        for model in models(study)
        for n_rows in ([ROWS] if study.quick else [60, ROWS, 1500])
    )
    study.table("gap", gaps)
    study.figure("gap_against_rows", gap_figure(gaps))


if __name__ == "__main__":
    main()
