"""`GMM()` and `Clusters()` on a clustering benchmark, and on untidy, unclear or wide synthetic tables."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import vbem
from experiments.study import Study
from experiments.timings import timed

HEIGHTS = (0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5)
"""Where the hierarchy may be cut. A table is also scored at the height that the other tables prefer."""

ROWS = 900
BLOBS = {
    "uniform": lambda rng: rng.random((ROWS, 2)),
    "skewed": lambda rng: rng.lognormal(size=(ROWS, 2)),
    "ring": lambda rng: (
        np.cos(rng.uniform(0, 2 * np.pi, (ROWS, 1)) - [0, np.pi / 2]) + rng.normal(0, 0.08, (ROWS, 2))
    ),
}
"""Synthetic, and each one cluster to a person."""


Labelled = tuple[np.ndarray, np.ndarray]


def towns(rng: np.random.Generator) -> Labelled:
    """Eight towns, each with four to twelve addresses that its rows share unevenly."""
    centers = rng.permutation(np.indices((3, 3)).reshape(2, -1).T)[:8] + rng.uniform(-0.2, 0.2, (8, 2))
    town = np.repeat(np.arange(8), rng.integers(4, 13, 8))
    rows = np.repeat(np.arange(len(town)), rng.geometric(0.07, len(town)))
    return (centers[town] + rng.normal(0, 0.02, (len(town), 2)))[rows], town[rows]


def repeated_moons(rng: np.random.Generator) -> Labelled:
    values, labels = make_moons(500, noise=0.06, random_state=int(rng.integers(2**31)))
    rows = np.repeat(np.arange(500), rng.integers(1, 6, 500))
    return values[rows], labels[rows]


def far_rows(rng: np.random.Generator) -> Labelled:
    """Two blobs, and three rows hundreds of deviations away, together or each on its own."""
    labels = np.repeat([0, 1, -1], [200, 200, 3])
    values = rng.normal(size=(403, 2)) + 10 * labels[:, None]
    values[400:] += 500 * rng.normal(size=(rng.choice([1, 3]), 2))
    return values, labels


def rounded_blobs(rng: np.random.Generator) -> Labelled:
    """Whole numbers, whose repeats are all that shows the density."""
    labels = np.arange(3000) % 2
    return (rng.normal(0, 1.5, (3000, 2)) + np.outer(labels, [9, 0])).round(), labels


UNTIDY = (towns, repeated_moons, far_rows, rounded_blobs)


def unclear(rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """A row of up to four blobs, 3.5 to 6 deviations apart, or a uniform bar. With their count."""
    count, n_rows = int(rng.integers(1, 5)), int(rng.integers(40, 150))
    if count == 1:
        return rng.random((3 * n_rows, 2)) * [10, 1], 1
    places = np.cumsum(rng.uniform(3.5, 6, count)).repeat(n_rows)
    return rng.normal(size=(len(places), 2)) + np.outer(places, [1, 1]) / np.sqrt(2), count


def _untidy(kind: Callable[[np.random.Generator], Labelled], seeds: int) -> pd.DataFrame:
    right = 0
    for seed in range(seeds):
        values, truth = kind(np.random.default_rng(seed))
        labels = vbem.Clusters().fit_predict(values)
        are_apart = not np.isin(labels[truth < 0], labels[(truth >= 0) & (labels >= 0)]).any()
        right += are_apart and adjusted_rand_score(truth, labels) > 0.95
    return pd.DataFrame([{"kind": kind.__name__, "right": right, "seeds": seeds}])


def _claims(seeds: int) -> pd.DataFrame:
    rows = []
    for seed in range(seeds):
        values, count = unclear(np.random.default_rng(seed))
        model = vbem.Clusters().fit(values)
        claimed = model.selection_.set_index("n_clusters").q.get(model.n_clusters_, 0.0)
        rows.append({"claimed": claimed, "right": model.n_clusters_ == count})
    return pd.DataFrame(rows)


def _scored(path: Path, copies: int = 1) -> pd.DataFrame:
    table = pd.concat([pd.read_csv(path)] * copies)
    truth, began = table.pop("label").to_numpy(), time.perf_counter()
    model = vbem.Clusters().fit(table)
    row = {"components": model.mixture_.n_components_, "groups": model.n_clusters_}
    # Label 0 marks noise, which is fitted but not scored.
    row["q"] = model.selection_.set_index("n_clusters").q.get(model.n_clusters_, 0.0)
    row["clusters_ari"] = adjusted_rand_score(truth[truth > 0], model.labels_[truth > 0])
    row["seconds"] = time.perf_counter() - began
    shares = model.mixture_.predict_proba(table)[truth > 0][:, model.groups_ >= 0]
    for height in HEIGHTS:
        groups = fcluster(model.hierarchy_, height, "distance") if len(model.hierarchy_) else np.ones(1)
        labels = (shares @ (groups[:, None] == np.unique(groups))).argmax(1)
        labels[model.labels_[truth > 0] < 0] = -1
        row[f"at {height}"] = adjusted_rand_score(truth[truth > 0], labels)
    return pd.DataFrame([row])


def _mixed(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path)
    truth = table.pop("label").to_numpy()
    seconds, model = timed(partial(vbem.GMM().fit, table))
    row = {"components": model.n_components_, "families": " ".join(sorted(set(model.emission_.values())))}
    row["gmm_ari"] = adjusted_rand_score(truth[truth > 0], model.labels_[truth > 0])
    return pd.DataFrame([row | {"seconds": seconds}])


def _counted(name: str, seeds: int) -> pd.DataFrame:
    tables = (BLOBS[name](np.random.default_rng(seed)) for seed in range(seeds))
    found = [vbem.Clusters().fit(rows).n_clusters_ for rows in tables]
    return pd.DataFrame([{"blob": name, "right": found.count(1), "seeds": seeds, "most": max(found)}])


def _raced(n: int, d: int) -> pd.DataFrame:
    """Three synthetic clusters, whose number only the peer is told. Each time is the best of three."""
    rng, truth = np.random.default_rng(0), np.arange(n) % 3
    rows = rng.normal(size=(n, d)) + 3 * rng.normal(size=(3, d))[truth]
    row = {"rows": n, "columns": d}
    for name, model in {"vbem": vbem.GMM(), "sklearn": GaussianMixture(3, random_state=0)}.items():
        row[f"{name}_seconds"] = min(timed(partial(model.fit, rows))[0] for _ in range(3))
        row[f"{name}_ari"] = adjusted_rand_score(truth, model.predict(rows))
    return pd.DataFrame([row])


def _by_table(study: Study, suffix: str, measure: Callable[[Path], pd.DataFrame]) -> pd.DataFrame:
    if study.data is None:
        raise SystemExit("The benchmark's tables need --data.")
    folder = study.data / "clusters"
    peers = pd.read_csv(folder / "peers.csv")
    peers = peers[2:5].reset_index(drop=True) if study.quick else peers
    steps = (
        study.step(name + suffix, partial(measure, folder / f"{name}.csv.gz")) for name in peers["table"]
    )
    return peers.join(pd.concat(steps, ignore_index=True))


def mixtures(study: Study) -> None:
    results = _by_table(study, "_gmm", _mixed)
    study.table("mixtures", results)
    study.table("mixture_means", results.filter(regex="ari").mean().to_frame().T)


def benchmark(study: Study, copies: int = 1) -> None:
    suffix = "" if copies == 1 else f"_times_{copies}"
    results = _by_table(study, suffix, partial(_scored, copies=copies))
    cuts = results.filter(regex="^at ")
    results["held_out_ari"] = [cuts.loc[row, cuts.drop(row).mean().idxmax()] for row in cuts.index]
    study.table("clusters" + suffix, results.drop(columns=cuts.columns))
    study.table("means" + suffix, results.filter(regex="ari|^at ").mean().to_frame().T)


def tripled(study: Study) -> None:
    benchmark(study, 3)


def untidy(study: Study) -> None:
    steps = (study.step(kind.__name__, partial(_untidy, kind, 1 if study.quick else 20)) for kind in UNTIDY)
    study.table("untidy", pd.concat(steps))


def calibration(study: Study) -> None:
    """The probability that is claimed for the count found, beside how often that count is right."""
    claims = study.step("claims", partial(_claims, 3 if study.quick else 100))
    bands = claims.groupby(pd.cut(claims.claimed.rename("band"), [-1, 0.7, 0.9, 1]), observed=True)
    study.table("calibration", bands.mean().assign(tables=bands.size()).reset_index())


def blobs(study: Study) -> None:
    steps = (study.step(name, partial(_counted, name, 1 if study.quick else 20)) for name in BLOBS)
    study.table("blobs", pd.concat(steps))


def wide(study: Study) -> None:
    shapes = [(300, 30)] if study.quick else [(1000, 500), (100, 5000)]
    study.table("wide", pd.concat(study.step(f"wide-{d}", partial(_raced, n, d)) for n, d in shapes))


PARTS = {part.__name__: part for part in (benchmark, mixtures, tripled, untidy, calibration, blobs, wide)}


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    for name in study.only or PARTS:
        PARTS[name](study)


if __name__ == "__main__":
    main()
