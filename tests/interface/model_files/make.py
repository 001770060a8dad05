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
READINGS = np.where(RNG.random(4000) < 0.15, RNG.uniform(-40, 70, 4000), RNG.normal(size=4000))

MODELS = {"flat-outliers": (vbem.GMM(max_components=8), pd.DataFrame({"a": READINGS}))}


def main():
    folder = Path(__file__).parent / f"version-{VERSION}"
    folder.mkdir(exist_ok=True)
    for name, (model, table) in MODELS.items():
        if (folder / f"{name}.npz").exists():
            continue
        table = table.round(4)
        training, held_out = table[:-30], table[-60:]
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
