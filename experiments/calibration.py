"""Simulation-based calibration of NUTS on a small GMM and HMM, with the coverage of VBEM's intervals.

Parameters are drawn from the prior and rows from them, here and not by vbem. If a method's posterior is
right, the rank of the true value among its draws is uniform. The data are always synthetic.

Each model gets 100 data sets of 60 rows, one column and two states, under `GaussianPrior(0, 0.1, 6, 4)` and
`concentration=2`. Each method gives 99 draws: for NUTS every fourth of one chain, after 200 of warm-up. Fits
on which NUTS warns count like the others. States are named by their means, and the quantities are both
means and the lower state's variance and weight or self-transition. p is from a χ² test of the ranks in ten
bins. A coverage has a standard error of 0.03 to 0.05. The split into states that are apart or overlap
selects on the true parameters, so even an exact posterior need not cover 90% within each half.
"""

import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import vbem
from experiments.study import Study

ROWS = 60
MEAN_PRECISION, DOF, SCALE = 0.1, 6.0, 4.0
"""Means about three deviations from zero, so that some pairs of states overlap and others lie apart."""

CONCENTRATION = 2.0
KEPT, THINNING = 99, 4
"""Ranks must be taken among nearly independent draws."""

METHODS = {"nuts": vbem.NUTS(n_chains=1, n_warmup=200, n_draws=KEPT * THINNING), "vbem": "vbem"}
LEVELS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.96])
BINS = 10


def simulate(model: str, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
    variances = SCALE / rng.chisquare(DOF, 2)
    means = rng.normal(0, np.sqrt(variances / MEAN_PRECISION))
    start, *transitions = rng.dirichlet([CONCENTRATION] * 2, 3)
    labels = [rng.choice(2, p=start)]
    while len(labels) < ROWS:
        labels.append(rng.choice(2, p=transitions[labels[-1]] if model == "HMM" else start))
    truth = {"means": means, "covariances": variances, "weights": start, "transmat": np.array(transitions)}
    return truth, rng.normal(means[labels], np.sqrt(variances[labels]))[:, None]


def quantities(model: str, draws: dict[str, np.ndarray]) -> pd.DataFrame:
    """Functions of the parameters that do not depend on the labels, for one set of them or many."""
    means, variances = draws["means"].reshape(-1, 2), draws["covariances"].reshape(-1, 2)
    lower = np.arange(len(means)), means.argmin(1)
    share = draws["transmat"].reshape(-1, 4)[:, [0, 3]] if model == "HMM" else draws["weights"].reshape(-1, 2)
    named = {"lower mean": means[lower], "upper mean": means.max(1), "lower variance": variances[lower]}
    return pd.DataFrame(named | {"lower stay" if model == "HMM" else "lower weight": share[lower]})


def replicate(model: str, seed: int) -> pd.DataFrame:
    truth, x = simulate(model, np.random.default_rng(seed))
    prior = vbem.GaussianPrior(0.0, MEAN_PRECISION, DOF, SCALE)
    estimator = getattr(vbem, model)(2, concentration=CONCENTRATION, prior=prior, random_state=seed)
    gap = np.ptp(truth["means"]) / np.sqrt(truth["covariances"].mean())
    tables = []
    for name, method in METHODS.items():
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            estimator.set_params(method=method).fit(x)
        posterior = estimator.to_arviz(n_draws=KEPT * THINNING).posterior
        draws = quantities(
            model, {key: each.values[0, ::THINNING] for key, each in posterior.data_vars.items()}
        )
        ranks = (
            (draws < quantities(model, truth).iloc[0]).sum().rename_axis("quantity").reset_index(name="rank")
        )
        tables.append(ranks.assign(model=model, method=name, seed=seed, gap=gap, warned=bool(complaints)))
    return pd.concat(tables)


def coverage(ranks: pd.Series, level: float) -> float:
    """The share of true values inside the central interval."""
    return (np.abs((ranks + 0.5) / (KEPT + 1) - 0.5) < level / 2).mean()


def histogram(ranks: pd.Series) -> np.ndarray:
    return np.bincount(ranks * BINS // (KEPT + 1), minlength=BINS)


def rank_figure(ranks: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    panels = figure.subplots(2, 4, sharex=True, sharey=True).flat
    for axes, ((method, quantity), group) in zip(panels, ranks.groupby(["method", "quantity"]), strict=True):
        axes.axhspan(*stats.binom(len(group), 1 / BINS).interval(0.99), color="0.88")
        axes.stairs(histogram(group["rank"]), np.linspace(0, KEPT + 1, BINS + 1), linewidth=2)
        axes.set_title(f"{method}: {quantity}")
    figure.suptitle(f"{ranks['model'].iloc[0]}. A uniform rank keeps 99% of the bars in the grey band.")
    figure.supxlabel("rank of the true value among the draws")
    figure.supylabel("data sets")
    return figure


def coverage_figure(ranks: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for axes, (model, own) in zip(figure.subplots(1, 2, sharey=True), ranks.groupby("model"), strict=True):
        axes.plot(LEVELS, LEVELS, color="0.5", linewidth=1)
        for (method, states), group in own.groupby(["method", "states"]):
            style = ("C0" if method == "nuts" else "C1") + ("o-" if states == "apart" else "s--")
            axes.plot(
                LEVELS,
                [coverage(group["rank"], p) for p in LEVELS],
                style,
                label=f"{method}, states {states}",
            )
        axes.set(title=model, xlabel="level of the central interval", ylabel="share of true values inside")
    axes.legend()
    return figure


def main() -> None:
    study = Study.from_command_line(__doc__)
    batches, batch = (1, 10) if study.quick else (4, 25)
    ranks = pd.concat(
        study.step(
            f"{model}-{first}",
            lambda model=model, first=first: pd.concat(replicate(model, first + i) for i in range(batch)),
        )
        for first in range(0, batches * batch, batch)
        for model in ("GMM", "HMM")
    )
    ranks["states"] = np.where(ranks["gap"] < 3, "overlapping", "apart")
    measures = {
        "uniformity_p": lambda r: stats.chisquare(histogram(r)).pvalue,
        "coverage_50": lambda r: coverage(r, 0.5),
        "coverage_90": lambda r: coverage(r, 0.9),
    }
    study.table(
        "calibration", ranks.groupby(["model", "quantity", "method"])["rank"].agg(**measures).reset_index()
    )
    by_overlap = ranks.groupby(["model", "states", "method"]).agg(
        data_sets=("seed", "nunique"),
        coverage_90=("rank", measures["coverage_90"]),
        warned=("warned", "mean"),
    )
    study.table("coverage_by_overlap", by_overlap.reset_index())
    for model, own in ranks.groupby("model"):
        study.figure(f"ranks_{model.lower()}", rank_figure(own))
    study.figure("coverage", coverage_figure(ranks))


if __name__ == "__main__":
    main()
