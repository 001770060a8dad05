"""Sokursky's study of the infinite HMM: its prior, the choice of α, and maximum likelihood beside it.

Every model is fitted to the first 70% of each sequence, and judged by log p(test | train) per row.

The model is that of the slides: diagonal Gaussians, no stickiness, lags or moves, truncated at 20. Each
setting gets ten starts from k-means. α takes 0.1, 0.5, 2, 10 and 50, and the maximum-likelihood HMM 1 to 20
states. The synthetic chains have 700 rows, and unit Gaussians three deviations apart. The slides give no
numbers and do not name their data, so only their conclusions can be compared.

The figures show transition matrices from the prior, each sweep, and the fit at the best α.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import vbem
from experiments.study import Study
from experiments.tables import Series

REAL = ["well_log", "run_log", "gnp", "mocap6", "ring", "ion_5ch"]

PLAIN = {"covariance_type": "diag", "moves": False, "n_init": 1, "tol": 1e-5, "max_iter": 300}
"""The slides' setting: diagonal Gaussians, and each start simply iterated."""


def infinite(alpha: float, factorized: bool, seed: int) -> vbem.IHMM:
    return vbem.IHMM(
        20, alpha=alpha, stickiness=0, ar_order=0, factorized=factorized, random_state=seed, **PLAIN
    )


MODELS = {
    "factorised": lambda alpha, seed: infinite(alpha, True, seed),
    "forward-backward": lambda alpha, seed: infinite(alpha, False, seed),
    "maximum likelihood": lambda size, seed: vbem.HMM(int(size), method="ml", random_state=seed, **PLAIN),
}


def sweep(series: Series, name: str, settings: list[float], starts: int) -> pd.DataFrame:
    rows = []
    for setting in settings:
        for seed in range(starts):
            model = MODELS[name](setting, seed).fit(series.early.rows, lengths=series.early.lengths)
            found = {"held_out": series.held_out(model), "states": model.n_states_}
            rows.append({"setting": setting, "seed": seed, "elbo": getattr(model, "elbo_", np.nan)} | found)
    return pd.DataFrame(rows)


def prior_matrices(alphas: list[float], size: int = 20) -> Figure:
    """Each row breaks a stick by Beta(1, α) shares, and its last entry takes what is left."""
    figure, rng = Figure(figsize=(11, 3), layout="constrained"), np.random.default_rng(0)
    for axes, alpha in zip(figure.subplots(1, len(alphas)), alphas, strict=True):
        shares = np.column_stack([rng.beta(1, alpha, (size, size - 1)), np.ones(size)])
        left = np.column_stack([np.ones(size), np.cumprod(1 - shares[:, :-1], axis=1)])
        image = axes.imshow(shares * left, vmin=0, vmax=1, cmap="Blues")
        axes.set(title=f"α = {alpha}", xlabel="to", ylabel="from", xticks=[0, size - 1], yticks=[0, size - 1])
    figure.colorbar(image, label="probability")
    return figure


def curves(summary: pd.DataFrame, title: str) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    by_alpha, by_size, states = figure.subplots(1, 3)
    by_size.sharey(by_alpha)
    for (name, rows), colour in zip(summary.groupby("model"), ["#D55E00", "#0072B2", "#555555"], strict=True):
        axes = by_size if name == "maximum likelihood" else by_alpha
        axes.plot(rows.setting, rows["mean"], "o-", color=colour, label=name)
        axes.fill_between(rows.setting, rows.worst, rows.best, color=colour, alpha=0.2)
        axes.legend()
        if axes is by_alpha:
            states.plot(rows.setting, rows.states, "o-", color=colour)
    by_alpha.set(xscale="log", xlabel="α", ylabel="log p(test | train) per row")
    by_size.set(xlabel="states")
    states.set(xscale="log", xlabel="α", ylabel="mean states in use")
    figure.suptitle(f"{title}: the mean over starts, and their extremes")
    return figure


def best_fit(series: Series, runs: pd.DataFrame) -> Figure:
    """The transition matrix and the segmentation at the best α, from the start with the best bound."""
    runs = runs[runs.model == "factorised"]
    alpha = runs.groupby("setting").held_out.mean().idxmax()
    seed = runs[runs.setting == alpha].sort_values("elbo").seed.iloc[-1]
    model = infinite(alpha, True, int(seed)).fit(series.early.rows, lengths=series.early.lengths)
    return model.plot(series.rows, series.lengths)


def claims(summary: pd.DataFrame) -> pd.DataFrame:
    """Each model at its best setting, and what its worst setting loses against that."""
    groups = summary.groupby(["series", "model"], sort=False)["mean"]
    best = summary.loc[groups.idxmax(), ["series", "model", "setting", "states", "mean"]]
    return best.assign(loss_at_worst=(groups.max() - groups.min()).to_numpy())


def main() -> None:
    study = Study.from_command_line(__doc__)
    warnings.filterwarnings("ignore", "The (truncation|fit had not)")
    tables = {"synthetic-3": Series.simulate(3, 700, 0)}
    if not study.quick:
        tables["synthetic-6"] = Series.simulate(6, 700, 1)
    if study.data:
        names = ["well_log"] if study.quick else REAL
        tables |= {name: Series.read(study.data, name) for name in names}
    alphas, sizes, starts = (
        ([0.5, 5], [2, 5], 2) if study.quick else ([0.1, 0.5, 2, 10, 50], [1, 2, 3, 4, 6, 8, 12, 20], 10)
    )

    study.figure("prior", prior_matrices([0.1, 0.5, 2, 10]))
    summaries = []
    for name, series in tables.items():
        runs = pd.concat(
            study.step(f"{name}-{model}", partial(sweep, series, model, settings, starts)).assign(model=model)
            for model, settings in zip(MODELS, (alphas, alphas, sizes), strict=True)
        )
        extremes = {"mean": ("held_out", "mean"), "worst": ("held_out", "min"), "best": ("held_out", "max")}
        summary = runs.groupby(["model", "setting"], as_index=False).agg(
            **extremes, states=("states", "mean"), elbo=("elbo", "max")
        )
        summaries.append(summary.assign(series=name))
        study.figure(f"{name}-sweep", curves(summary, name))
        study.figure(f"{name}-best", best_fit(series, runs))
    everything = pd.concat(summaries, ignore_index=True)
    study.table("sweeps", everything)
    study.table("claims", claims(everything))


if __name__ == "__main__":
    main()
