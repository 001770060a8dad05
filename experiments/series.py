"""`IHMM()` with no options, beside hmmlearn and scikit-learn, on series with known labels.

Columns are standardised and covariances full. hmmlearn starts from flat transitions, with two seeds at each
of 11 sizes up to 20. scikit-learn's `BayesianGaussianMixture` has 20 components. `ring` is synthetic, and cut
to its first 8 sequences. Where vbem runs with several seeds, the one with the best bound counts.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

import vbem
from experiments.labels import hamming
from experiments.study import Study
from experiments.tables import Series, best_of_hmmlearn

LABELLED = ["ring", "mocap6", "ion_5ch", "run_log", "gnp"]
SIZES = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20]


def agreement(series: Series, labels: np.ndarray) -> dict[str, float]:
    return {
        "states": len(np.unique(labels)),
        "hamming": hamming(series.labels, labels),
        "ari": adjusted_rand_score(series.labels, labels),
    }


def ours(series: Series, seed: int) -> pd.DataFrame:
    model = vbem.IHMM(random_state=seed).fit(series.rows, lengths=series.lengths)
    row = {"method": "vbem", "seed": seed, "order": model.ar_order_, "elbo": model.elbo_}
    return pd.DataFrame([row | agreement(series, model.labels_)])


def peers(series: Series, sizes: list[int]) -> pd.DataFrame:
    mixture = BayesianGaussianMixture(n_components=20, n_init=2, max_iter=500, random_state=0)
    labels = {"scikit-learn": mixture.fit_predict(series.rows)}
    for name, variational in (("hmmlearn VB", True), ("hmmlearn BIC", False)):
        labels[name] = best_of_hmmlearn(series, variational, sizes, 2).predict(series.rows, series.lengths)
    return pd.DataFrame([{"method": name} | agreement(series, found) for name, found in labels.items()])


def our_prediction(series: Series) -> pd.DataFrame:
    model = vbem.IHMM().fit(series.early.rows, lengths=series.early.lengths)
    return pd.DataFrame([{"method": "vbem", "log_density": series.held_out(model)}])


def peer_prediction(series: Series, sizes: list[int]) -> pd.DataFrame:
    model, early = best_of_hmmlearn(series.early, False, sizes, 2), series.early
    gain = model.score(series.rows, series.lengths) - model.score(early.rows, early.lengths)
    return pd.DataFrame([{"method": "hmmlearn BIC", "log_density": gain / (~series.is_early).sum()}])


def grouped_bars(table: pd.DataFrame, value: str, title: str) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    wide = table.pivot_table(value, "series", "method", sort=False)
    wide.plot.bar(ax=axes, rot=0, color=["#0072B2", "#E69F00", "#999999", "#000000"], xlabel="", ylabel=title)
    return figure


def main() -> None:
    study = Study.from_command_line(__doc__)
    warnings.filterwarnings("ignore", module="sklearn|hmmlearn")
    if study.data:
        names = ["gnp"] if study.quick else [*LABELLED, "well_log"]
        tables = {name: Series.read(study.data, name) for name in names}
    else:
        tables = {f"synthetic-{size}": Series.simulate(size, 250, size) for size in (2, 4)}
    sizes = SIZES[:4] if study.quick else SIZES
    runs, predictions = [], []
    for name, series in tables.items():
        steps = {
            "prediction": partial(our_prediction, series),
            "peer-prediction": partial(peer_prediction, series, sizes),
        }
        predictions += [
            study.step(f"{name}-{step}", work).assign(series=name) for step, work in steps.items()
        ]
        if series.labels is not None:
            seeds = range({"ring": 10, "mocap6": 3}.get(name, 1))
            steps = {f"seed-{seed}": partial(ours, series, seed) for seed in seeds} | {
                "peers": partial(peers, series, sizes)
            }
            runs += [study.step(f"{name}-{step}", work).assign(series=name) for step, work in steps.items()]

    every, predicted = pd.concat(runs, ignore_index=True), pd.concat(predictions)
    preferred = every.sort_values("elbo", ascending=False).drop_duplicates(["series", "method"]).sort_index()
    study.table("seeds", every[every.method == "vbem"])
    study.table("labels", preferred[["series", "method", "states", "hamming", "ari"]])
    study.table("means", preferred.groupby("method", as_index=False)[["hamming", "ari"]].mean())
    study.table(
        "prediction", predicted.pivot_table("log_density", "series", "method", sort=False).reset_index()
    )
    if study.data and not study.quick:
        study.table("drift", study.step("ion_drift", partial(ours, Series.read(study.data, "ion_drift"), 0)))
    study.figure("hamming", grouped_bars(preferred, "hamming", "Hamming error"))
    study.figure("ari", grouped_bars(preferred, "ari", "adjusted Rand index"))
    study.figure("prediction", grouped_bars(predicted, "log_density", "held-out log density, nats a row"))


if __name__ == "__main__":
    main()
