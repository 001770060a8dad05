"""Add the model files that the current format version lacks, with their predictions on synthetic rows.

    python tests/interface/model_files/make.py

Together with those of earlier versions they show every kind of record. They are never written again: they
stand for files on users' disks.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import vbem
from vbem.interface.files.model_file import VERSION

RNG = np.random.default_rng(0)
N = 180
LABELS, (A, B), TIME = np.tile(np.repeat([0, 1], 15), 6), RNG.normal(size=(2, N)), np.arange(N)
PLAIN = pd.DataFrame({"a": A + 6 * LABELS, "b": B})
COUNTS = PLAIN.assign(a=RNG.poisson(np.exp(1 + 2 * LABELS + B / 4)))
REGRESSED = ["poisson", "negative-binomial", "categorical", "gamma", "lognormal"]

MODELS = {
    "terms": (
        vbem.GMM(max_components=4),
        PLAIN.assign(a=np.where(TIME % 30 == 7, 200 * B, PLAIN["a"] / 2).round(), b=B * (TIME % 5 > 0)),
    ),
    "remedy": (vbem.GMM(max_components=4), np.exp(PLAIN.assign(a=A + B))),
    "dropouts": (vbem.HMM(2, emission="auto"), COUNTS[["a"]] * (RNG.random((N, 1)) > 0.3) + 0),
    "background": (vbem.HMM(2, background="noise"), PLAIN.assign(a=lfilter([1], [1, -0.9], A) + 12 * LABELS)),
    "effects": (
        vbem.HMM(2, emission="poisson", sequence="b", random_effects=True),
        COUNTS.assign(b=TIME // 30),
    ),
    "tied-lags": (vbem.HMM(2, ar_order=1, covariates=["b"], covariance_type="tied"), PLAIN),
    "forbidden": (vbem.HMM(2, transitions=np.eye(2, k=1, dtype=bool)), PLAIN.assign(a=A + 6 * (TIME > 130))),
    "continuous": (
        vbem.HMM(2, time="b", continuous_time=True),
        PLAIN.assign(b=np.cumsum(RNG.random(N) + 0.1)),
    ),
    "classes": (vbem.GMM(2, class_covariates=["b"]), PLAIN),
    "moves": (vbem.IHMM(3, transition_covariates=["b"], shared_weights=True), PLAIN),
    "overlap": (vbem.GMM(2), PLAIN.assign(a=A + 2.5 * LABELS)),
    "spare": (vbem.GMM(20, weight_prior="sticks"), PLAIN.assign(a=A + 4 * LABELS)),
    "stays": (vbem.HMM(2, durations="negative-binomial"), PLAIN),
    "regimes": (vbem.Regimes(2), PLAIN.assign(a=np.where(TIME < 75, B, -B) + A / 10)),
    "regressions": (
        vbem.GMM(2, emission={name: name for name in REGRESSED}, covariates=["b"]),
        pd.DataFrame(
            {
                "b": B,
                "poisson": COUNTS["a"],
                "negative-binomial": RNG.negative_binomial(3, 0.5 - 0.4 * LABELS),
                "categorical": RNG.integers(2, size=N),
                "gamma": RNG.gamma(3, 1 + 3 * LABELS) * (TIME % 7 > 0),
                "lognormal": np.exp(A + LABELS),
            }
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
        )
        if not isinstance(model, vbem.Regimes):
            expected["log_density"] = model.score_samples(held_out)
        expected.to_csv(folder / f"{name}.csv", index=False, float_format="%.12g")
        print(name, flush=True)


if __name__ == "__main__":
    main()
