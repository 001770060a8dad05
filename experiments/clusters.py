"""The adjusted Rand index of `GMM()` and `Clusters()` on the tables of a clustering benchmark."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments.study import Study

HEIGHTS = (0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5)
"""Where the hierarchy may be cut. A table is also scored at the height that the other tables prefer."""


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
    cuts = results.filter(regex="^at ")
    results["held_out_ari"] = [cuts.loc[row, cuts.drop(row).mean().idxmax()] for row in cuts.index]
    study.table("clusters", results.drop(columns=cuts.columns))
    study.table("means", results.filter(regex="ari|^at ").mean().to_frame().T)


if __name__ == "__main__":
    main()
