"""What halving and doubling each constant of `Clusters` and `Regimes` does to their accuracy.

`Clusters` is scored on the benchmark's tables and on five seeds of each untidy kind. `Regimes` is scored on
the shorter half of the series of three benchmarks, and on one of each untidy kind. A result has `changed`
if its score moves by more than 0.01. Constants that only size a batch or a sample are left out.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import vbem
from experiments import clusters, regimes
from experiments.study import Study

CONSTANTS = {
    "Clusters": {
        "posterior.dips": "NEIGHBOURS DOUBT DEEP",
        "posterior.repeats": "FAR",
    },
    "Regimes": {
        "regimes.fitting": "RECURRENCE FINE_CONCENTRATION",
        "regimes.codebooks": "TAPS LEVELS",
        "regimes.coded": "SHORTEST",
        "regimes.distinct": "DISTINCT",
        "regimes.episodes": "LONGEST MOST_EPISODES STANDS_OUT",
        "regimes.linear": "LAGS",
        "regimes.scales": "BLOCKS REACH LOCAL LEAST_DISPERSION MARKED",
    },
}

Labelled = tuple[np.ndarray, np.ndarray]


@contextmanager
def varied(module: str, name: str, factor: float) -> Iterator[None]:
    """In its own module, and in those beside it that have imported it."""
    home = import_module(f"vbem.inference.{module}")
    value = getattr(home, name)
    new = max(round(value * factor), 1) if isinstance(value, int) else value * factor
    with ExitStack() as stack:
        for title, each in list(sys.modules.items()):
            if title.startswith("vbem.") and vars(each).get(name) is value:
                stack.enter_context(patch.object(each, name, new))
        yield


@contextmanager
def one_mixture() -> Iterator[None]:
    """The mixture takes nearly all the time, and depends on the constants only through the rows it gets."""
    policy, found = import_module("vbem.inference.selection.policy").Policy, {}
    search = policy.run

    def run(self: Any, rows: Any, *rest: Any) -> Any:
        key = rows.values.tobytes(), rows.weights.tobytes()
        found[key] = found.get(key) or search(self, rows, *rest)
        return found[key]

    with patch.object(policy, "run", run):
        yield


def scores(estimator: str, case: Callable[[], Labelled]) -> pd.DataFrame:
    values, truth = case()

    def score() -> float:
        labels = getattr(vbem, estimator)().fit_predict(values)
        if estimator == "Regimes":
            return adjusted_mutual_info_score(truth, labels)
        return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])

    with one_mixture():
        usual, rows = score(), []
        for module, names in CONSTANTS[estimator].items():
            for name, factor in ((name, factor) for name in names.split() for factor in (0.5, 2)):
                with varied(module, name, factor):
                    rows.append({"constant": name, "factor": factor, "usual": usual, "gain": score() - usual})
    return pd.DataFrame(rows)


def _table(path: Any) -> Labelled:
    table = pd.read_csv(path)
    # Label 0 marks noise.
    return table.drop(columns="label").to_numpy(float), table["label"].to_numpy() - 1


def cases(study: Study, estimator: str) -> Iterator[tuple[str, str, Callable[[], Labelled]]]:
    """The group, the name and the maker of each."""
    if estimator == "Clusters":
        for kind, seed in ((kind, seed) for kind in clusters.UNTIDY for seed in range(5)):
            yield "untidy", f"{kind.__name__}-{seed}", partial(kind, np.random.default_rng(seed))
        for path in sorted((study.data / "clusters").glob("*.csv.gz")) if study.data else ():
            yield "benchmark", path.name.split(".")[0], partial(_table, path)
        return
    for kind, case in regimes.untidy(0).items():
        yield "untidy", kind, lambda case=case: case
    for name in regimes.BENCHMARKS[:3] if study.data else ():
        paths = sorted((study.data / "regimes" / name).iterdir(), key=lambda path: path.stat().st_size)
        for path in paths[: len(paths) // 2]:
            yield "benchmark", f"{name}-{path.name.split('.')[0]}", partial(regimes.read, path)


def main() -> None:
    study = Study.from_command_line(__doc__, CONSTANTS)
    warnings.simplefilter("ignore")
    for estimator in study.only or CONSTANTS:
        runs = pd.concat(
            study.step(f"{estimator}-{name}", partial(scores, estimator, case)).assign(group=group)
            for group, name, case in list(cases(study, estimator))[: 1 if study.quick else None]
        )
        runs["changed"] = runs["gain"].abs() > 0.01
        table = (
            runs.groupby(["constant", "factor", "group"]).agg({"gain": "mean", "changed": "sum"}).unstack()
        )
        study.table(estimator, table.set_axis(map(" in ".join, table.columns), axis=1).reset_index())


if __name__ == "__main__":
    main()
