"""`fit_program` with its defaults, against NUTS on synthetic data, and with --data against Stan."""

import json
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import vbem
from experiments.study import Study
from experiments.written_programs import CASES, STAN

ROWS = 200


def against_stan(name: str, posterior: dict[str, Any], seed: int = 0) -> pd.DataFrame:
    """For each parameter, how far its mean lies from Stan's, and its deviation, both in Stan's deviations."""
    data = {key: np.array(value, float) for key, value in posterior["data"].items() if np.ndim(value)}
    draws, rows = vbem.fit_program(STAN[name], **data, random_state=seed).draws, []
    for parameter, reference in posterior["reference"].items():
        site, _, index = parameter.removesuffix("]").partition("[")
        own = draws[site][..., int(index) - 1] if index else draws[site]
        shift, spread = (own.mean() - reference["mean"]) / reference["sd"], own.std() / reference["sd"]
        rows.append({"program": name, "parameter": parameter, "shift": shift, "spread": spread})
    return pd.DataFrame(rows)


def against_nuts(name: str) -> pd.DataFrame:
    """The same two figures against NUTS, whose chains start from the same fit and so share its labelling."""
    (program, arguments, _), rng = CASES[name], np.random.default_rng(0)
    args, began = arguments(np.cumsum(rng.random(ROWS) < 0.1) % 2, rng), time.process_time()
    ours = vbem.fit_program(program, *args).draws
    seconds, theirs = time.process_time() - began, vbem.fit_program(program, *args, method="nuts").draws
    own, reference = (
        np.hstack([np.concatenate(x).reshape(x.shape[0] * x.shape[1], -1) for x in each.values()])
        for each in (ours, theirs)
    )
    shift, spread = (own.mean(0) - reference.mean(0)) / reference.std(0), own.std(0) / reference.std(0)
    return pd.DataFrame({"program": name, "shift": shift, "spread": spread, "cpu_seconds": seconds})


def _extremes(tables: list[pd.DataFrame]) -> pd.DataFrame:
    by_program = pd.concat(tables).groupby("program", sort=False)
    return by_program.agg(
        largest_shift=("shift", lambda shift: shift.abs().max()),
        least_spread=("spread", "min"),
        most_spread=("spread", "max"),
    ).reset_index()


def main() -> None:
    study = Study.from_command_line(__doc__, parts=("nuts", "stan"))
    if "nuts" in (study.only or ["nuts"]):
        names = list(CASES)[: 2 if study.quick else None]
        study.table(
            "programs_nuts", _extremes([study.step(name, partial(against_nuts, name)) for name in names])
        )
    if study.data and "stan" in (study.only or ["stan"]):
        files = {name: json.loads((study.data / "posteriors" / f"{name}.json").read_text()) for name in STAN}
        tables = [
            study.step(f"{name}-{seed}", partial(against_stan, name, files[name], seed))
            for name in STAN
            for seed in range(1 if study.quick else 3)
        ]
        study.table("programs_stan", _extremes(tables))


if __name__ == "__main__":
    main()
