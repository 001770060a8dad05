"""Add the model files that the current format version lacks, with their predictions on synthetic rows.

    python tests/interface/model_files/make.py

Together with those of earlier versions they show every kind of record. They are never written again: they
stand for files on users' disks.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import vbem
from vbem.interface.files.model_file import VERSION

RNG = np.random.default_rng(0)
N = 180
LABELS, (A, B), TIME = np.tile(np.repeat([0, 1], 15), 6), RNG.normal(size=(2, N)), np.arange(N)
PLAIN = pd.DataFrame({"a": A + 6 * LABELS, "b": B})

MODELS = {
    "study": (
        vbem.HMM(
            2,
            emission={"c": "categorical", "n": "poisson"},
            sequence="who",
            covariates=["b"],
            transition_covariates=["b"],
            random_effects=True,
        ),
        PLAIN.assign(
            who=TIME // 10,
            a=A + 6 * LABELS + 2 * np.sin(TIME // 10),
            c=1 * (np.cos(TIME // 10) < RNG.normal(size=N)),
            n=RNG.poisson((3 + 9 * LABELS) * np.exp(np.cos(TIME // 10) / 2)),
        ),
    ),
}


def main():
    folder = Path(__file__).parent / f"version-{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, (model, table) in MODELS.items():
        if (folder / f"{name}.npz").exists():
            continue
        table = table.round(4)
        training, held_out = table[:150], table[120:]
        model.fit(training).save(folder / f"{name}.npz")
        expected = held_out.assign(
            label=model.predict(held_out),
            first_membership=model.predict_proba(held_out)[:, 0],
            log_density=model.score_samples(held_out),
        )
        expected.to_csv(folder / f"{name}.csv", index=False, float_format="%.12g")
        print(name, flush=True)


if __name__ == "__main__":
    main()
