"""`GMM()` and `Clusters()` on the tables of a clustering benchmark, on single blobs and on wide tables."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster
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


def _scored(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path)
    truth, began = table.pop("label").to_numpy(), time.perf_counter()
    model = vbem.Clusters().fit(table)
    row = {"components": model.mixture_.n_components_, "groups": model.n_clusters_}
    # Label 0 marks noise, which is fitted but not scored.
    for name, each in {"gmm_ari": model.mixture_, "clusters_ari": model}.items():
        row[name] = adjusted_rand_score(truth[truth > 0], each.labels_[truth > 0])
    row["seconds"] = time.perf_counter() - began
    shares = model.mixture_.predict_proba(table)[truth > 0][:, model.groups_ >= 0]
    for height in HEIGHTS:
        groups = fcluster(model.hierarchy_, height, "distance") if len(model.hierarchy_) else np.ones(1)
        row[f"at {height}"] = adjusted_rand_score(
            truth[truth > 0], (shares @ (groups[:, None] == np.unique(groups))).argmax(1)
        )
    return pd.DataFrame([row])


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


def benchmark(study: Study) -> None:
    if study.data is None:
        raise SystemExit("The benchmark's tables need --data.")
    folder = study.data / "clusters"
    peers = pd.read_csv(folder / "peers.csv")[slice(2, 5) if study.quick else slice(None)].reset_index(
        drop=True
    )
    found = [study.step(name, partial(_scored, folder / f"{name}.csv.gz")) for name in peers["table"]]
    results = peers.join(pd.concat(found, ignore_index=True))
    cuts = results.filter(regex="^at ")
    results["held_out_ari"] = [cuts.loc[row, cuts.drop(row).mean().idxmax()] for row in cuts.index]
    study.table("clusters", results.drop(columns=cuts.columns))
    study.table("means", results.filter(regex="ari|^at ").mean().to_frame().T)


def blobs(study: Study) -> None:
    steps = (study.step(name, partial(_counted, name, 1 if study.quick else 20)) for name in BLOBS)
    study.table("blobs", pd.concat(steps))


def wide(study: Study) -> None:
    shapes = [(300, 30)] if study.quick else [(1000, 500), (100, 5000)]
    study.table("wide", pd.concat(study.step(f"wide-{d}", partial(_raced, n, d)) for n, d in shapes))


PARTS = {part.__name__: part for part in (benchmark, blobs, wide)}


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    for name in study.only or PARTS:
        PARTS[name](study)


if __name__ == "__main__":
    main()
