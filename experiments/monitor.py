"""The time that `monitor().update` takes for a row of a synthetic series, beside running the history again.

python -m experiments.monitor --out out/monitor
"""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

import vbem
from experiments.study import Study

STATES, COLUMNS = 8, 12

SETTINGS: dict[str, dict[str, Any]] = {
    "full": {},
    "diagonal": {"covariance_type": "diag"},
    "min_duration=10": {"min_duration": 10},
    "negative-binomial stays": {"durations": "negative-binomial"},
    "ar_order=1": {"ar_order": 1},
    "student": {"emission": "student"},
}


def microseconds(call: Callable[[Any], object], items: Sequence[Any], repeats: int = 5) -> float:
    """The process's CPU time for each item, over all its threads: the median of several passes."""
    passes = []
    for _ in range(repeats):
        start = time.process_time()
        for item in items:
            call(item)
        passes.append((time.process_time() - start) / len(items))
    return 1e6 * float(np.median(passes))


def timings(name: str, n_rows: int = 2000) -> pd.DataFrame:
    """Microseconds a row for an HMM with one of the `SETTINGS`, by the form in which the row comes."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) // 25 % STATES
    rows = 2 * rng.normal(size=(STATES, COLUMNS))[labels] + rng.normal(size=(n_rows, COLUMNS))
    table = pd.DataFrame(rows).add_prefix("x")
    with warnings.catch_warnings(action="ignore"):
        model = vbem.HMM(STATES, moves=False, max_iter=5, **SETTINGS[name]).fit(table, initial_labels=labels)
    update = model.monitor().update
    forms = {
        "array": list(rows),
        "dict": table.to_dict("records"),
        "Series": [row for _, row in table.iterrows()],
        "a missing cell": list(np.where(np.arange(COLUMNS) == labels[:, None], np.nan, rows)),
    }
    found = {form: microseconds(update, items) for form, items in forms.items()}
    found["whole history"] = microseconds(lambda x: (model.filter_proba(x), model.score_samples(x)), [table])
    return pd.DataFrame([{"model": name} | found]).round()


def main() -> None:
    study = Study.from_command_line(__doc__)
    names = list(SETTINGS)[: 2 if study.quick else None]
    study.table("microseconds", pd.concat(map(timings, names)))


if __name__ == "__main__":
    main()
