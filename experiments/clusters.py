"""The adjusted Rand index of `GMM()` and `Clusters()` on the tables of a clustering benchmark."""

import time
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import vbem

from .study import Study


def _scored(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path)
    truth, began = table.pop("label").to_numpy(), time.perf_counter()
    model = vbem.Clusters().fit(table)
    row = {"components": model.mixture_.n_components_, "groups": model.n_clusters_}
    # Label 0 marks noise, which is fitted but not scored.
    for name, each in {"gmm_ari": model.mixture_, "clusters_ari": model}.items():
        row[name] = adjusted_rand_score(truth[truth > 0], each.labels_[truth > 0])
    return pd.DataFrame([row | {"seconds": time.perf_counter() - began}])


def main() -> None:
    study = Study.from_command_line(__doc__)
    if study.data is None:
        raise SystemExit("This experiment needs --data.")
    folder = study.data / "clusters"
    peers = pd.read_csv(folder / "peers.csv")[slice(2, 5) if study.quick else slice(None)].reset_index(
        drop=True
    )
    found = [study.step(name, partial(_scored, folder / f"{name}.csv.gz")) for name in peers["table"]]
    results = peers.join(pd.concat(found, ignore_index=True))
    study.table("clusters", results)
    study.table("means", results.filter(like="ari").mean().to_frame().T)


if __name__ == "__main__":
    main()
