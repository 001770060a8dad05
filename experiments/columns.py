"""Families other than the Gaussian: how often "auto" finds the count, and an iteration beside the peers'."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from hmmlearn import hmm
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments.study import Study
from experiments.timings import per_iteration, timed

ROWS = 2000
BLOBS = {
    "lognormal": lambda rng, level: rng.lognormal(5 * level, 0.8),
    "gamma": lambda rng, level: rng.gamma(2, 300.0**level),
    "student": lambda rng, level: rng.standard_t(3, ROWS) + 30 * level,
    "negative-binomial": lambda rng, level: rng.negative_binomial(4, 4 / (4 + 5 * 30.0**level)),
    "outliers": lambda rng, level: np.where(
        rng.random((ROWS, 1)) < 0.01,
        rng.uniform(-100, 100, (ROWS, 2)),
        rng.normal(size=(ROWS, 2)) + 8 * np.eye(3)[level, :2],
    ),
}
"""Synthetic, with a `level` for each source."""

RATINGS = [
    "Performance.rating",
    "Cardiovascular.disease.history",
    "Electrocardiogram.code",
    "Bone.metastases",
]


def counts(name: str, size: int, seeds: int) -> pd.DataFrame:
    found = []
    for seed in range(seeds):
        rows = BLOBS[name](np.random.default_rng(seed), np.arange(ROWS) % size).reshape(ROWS, -1)
        found.append(timed(partial(vbem.GMM(emission="auto").fit, rows))[1].n_components_)
    return pd.DataFrame(
        [{"blobs": name, "true": size, "right": found.count(size), "seeds": seeds, "most": max(found)}]
    )


def byar(table: pd.DataFrame) -> pd.DataFrame:
    stage, features = table["Stage"], table.drop(columns=["Stage", "Observation", "SurvStat"])
    fits = {
        "auto, numbers only": (vbem.GMM(emission="auto"), features.drop(columns=RATINGS)),
        "auto, with categories": (
            vbem.GMM(emission="auto"),
            features.astype(dict.fromkeys(RATINGS, "category")),
        ),
    }
    labels = {name: model.fit_predict(rows) for name, (model, rows) in fits.items()}
    return pd.DataFrame(
        {"fit": name, "clusters": z.max() + 1, "ari": adjusted_rand_score(stage, z)}
        for name, z in labels.items()
    )


def speed(kind: str, n_rows: int, size: int = 20) -> pd.DataFrame:
    """Maximum likelihood in float64, on 12 columns, or the one that hmmlearn's categorical HMM takes."""
    rng, labels = np.random.default_rng(0), np.arange(n_rows) // 20 % size
    rows = {
        "poisson hmm": rng.poisson(rng.gamma(4, 3, (size, 12))[labels]),
        "categorical hmm": (labels + rng.poisson(1, n_rows))[:, None] % size,
        "latent classes": rng.binomial(2, rng.random((size, 12))[labels]),
    }[kind]

    def peer(n: int) -> Any:
        if "hmm" not in kind:
            return import_module("stepmix").StepMix(
                size, measurement="categorical", max_iter=n, abs_tol=0, rel_tol=0, progress_bar=0
            )
        model = hmm.PoissonHMM if "poisson" in kind else hmm.CategoricalHMM
        return model(size, n_iter=n, tol=-np.inf, implementation="scaling")

    ours = partial(vbem.HMM if "hmm" in kind else vbem.GMM, size, method="ml", tol=0, dtype="float64")
    emission = "poisson" if "poisson" in kind else "categorical"
    seconds = (
        per_iteration(lambda n: ours(emission=emission, max_iter=n).fit(rows, initial_labels=labels), 40, 3),
        per_iteration(lambda n: peer(n).fit(rows), 4, 2),
    )
    return pd.DataFrame(
        [
            {
                "work": kind,
                "vbem_ms": 1000 * seconds[0],
                "peer_ms": 1000 * seconds[1],
                "speedup": seconds[1] / seconds[0],
            }
        ]
    )


def speeds(study: Study) -> None:
    kinds = ["poisson hmm", "categorical hmm", *["latent classes"] * bool(find_spec("stepmix"))]
    study.table(
        "speed",
        pd.concat(study.step(kind, partial(speed, kind, 5000 if study.quick else 100_000)) for kind in kinds),
    )


def accuracy(study: Study) -> None:
    cases = [(name, size) for name in BLOBS for size in (1, 3) if (name, size) != ("outliers", 1)]
    steps = (
        study.step(f"{name}-{size}", partial(counts, name, size, 1 if study.quick else 20))
        for name, size in cases
    )
    study.table("counts", pd.concat(steps))
    if study.data:
        study.table(
            "byar", study.step("byar", partial(byar, pd.read_csv(study.data / "columns" / "byar.csv")))
        )


PARTS = {part.__name__: part for part in (speeds, accuracy)}


def main() -> None:
    study = Study.from_command_line(__doc__, PARTS)
    for name in study.only or PARTS:
        PARTS[name](study)


if __name__ == "__main__":
    main()
