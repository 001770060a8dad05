"""`IHMM` with shared weights and negative-binomial stays, beside its defaults.

Each synthetic row is scored by its most probable label, and the errors are means over ten seeds.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments.labels import hamming
from experiments.study import Study
from experiments.tables import Series

SETTINGS = {
    "default": {},
    "shared": {"shared_weights": True},
    "both": {"shared_weights": True, "durations": "negative-binomial"},
}


def regular(shape: int, seed: int) -> Series:
    """Synthetic: 1,000 rows of two unit Gaussians 1.2 apart, whose stays last 20 and 30 rows on average."""
    rng, states = np.random.default_rng(seed), np.arange(200) % 2
    lengths = 1 + rng.negative_binomial(shape, shape / (shape + np.array([19, 29])[states]))
    labels = np.repeat(states, lengths)[:1000]
    return Series((1.2 * labels + rng.normal(size=1000))[:, None], np.array([1000]), labels)


def simulated(shape: int, seeds: int) -> pd.DataFrame:
    """Rows get their most probable label under either model, so that only the stays differ."""
    rows = []
    for seed in range(seeds):
        series = regular(shape, seed)
        for durations in ("geometric", "negative-binomial"):
            model = vbem.HMM(2, durations=durations).fit(series.rows)
            error = hamming(series.labels, model.predict_proba(series.rows).argmax(1))
            rows.append({"shape": shape, "durations": durations, "elbo": model.elbo_, "hamming": error})
    return pd.DataFrame(rows).groupby(["shape", "durations"], as_index=False).mean()


def fitted(series: Series, settings: dict[str, object]) -> pd.DataFrame:
    start = time.process_time()
    model = vbem.IHMM(**settings).fit(series.rows, lengths=series.lengths)
    row = {"states": model.n_states_, "elbo": model.elbo_, "cpu_s": time.process_time() - start}
    ari = adjusted_rand_score(series.labels, model.labels_)
    return pd.DataFrame([row | {"hamming": hamming(series.labels, model.labels_), "ari": ari}])


def main() -> None:
    study = Study.from_command_line(__doc__)
    seeds = 1 if study.quick else 10
    study.table(
        "simulated", pd.concat(study.step(f"shape-{r}", partial(simulated, r, seeds)) for r in (1, 13))
    )
    if study.data:
        names = ["gnp", "run_log", "ring", "ion_5ch", "mocap6"][: 1 if study.quick else None]
        tables = {name: Series.read(study.data, name) for name in names}
    else:
        tables = {"synthetic": Series.simulate(3, 250, 0)}
    runs = pd.concat(
        study.step(f"{name}-{setting}", partial(fitted, series, options)).assign(series=name, setting=setting)
        for name, series in tables.items()
        for setting, options in SETTINGS.items()
    )
    study.table("series", runs)
    study.table("means", runs.groupby("setting", as_index=False, sort=False)[["hamming", "ari"]].mean())


if __name__ == "__main__":
    main()
