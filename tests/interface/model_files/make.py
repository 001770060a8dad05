"""Writes a model file of each kind in the current format, with its predictions on synthetic rows.

Run it once for each new format version, from the checkout. Files of earlier versions are never rewritten:
they are the proof that old models still open.
"""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import vbem
from vbem.inference.selection import trials
from vbem.interface.files.model_file import VERSION

MODELS = {
    "gmm": vbem.GMM(3, prior=vbem.GaussianPrior([100.0, 0.0], 0.01, 3.0, [100.0, 0.01])),
    "gmm-nuts": vbem.GMM(3, method=vbem.NUTS(n_chains=2, n_warmup=100, n_draws=20)),
    "hmm": vbem.HMM(3, min_duration=2, n_mix=2, covariance_type="diag", method="map"),
    "ihmm": vbem.IHMM(5, ar_order=1),
    "tied": vbem.GMM(3, covariance_type="tied"),
    "wide": vbem.GMM(3),
    "spherical": vbem.GMM(3, covariance_type="spherical", method="ml"),
    "positive": vbem.GMM(2, emission={"a": "gamma", "b": "lognormal"}),
    "kinds": vbem.GMM(2, emission={"a": "student", "b": "negative-binomial"}),
    "angles": vbem.GMM(2, emission="von-mises"),
    "driven": vbem.HMM(2, covariates=["b"], transition_covariates=["b"]),
    "counts": vbem.IHMM(4, emission="poisson", factorized=True),
    "stays": vbem.IHMM(4, ar_order=0, durations="negative-binomial", shared_weights=True),
    "regimes": vbem.Regimes(3),
}


def main():
    folder = Path(__file__).parent / f"version-{VERSION}"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    means = np.array([[0, 0], [4, 0], [0, 4]])[np.tile(np.repeat([0, 1, 2, 0], 15), 3)]
    rows = pd.DataFrame(
        (means + rng.normal(size=means.shape)) * [10, 0.1] + [100, 0], columns=["a", "b"]
    ).round(4)
    for name, model in MODELS.items():
        if (folder / f"{name}.npz").exists():
            continue
        emission = getattr(model, "emission", "gaussian")
        table = rows if emission == "gaussian" else (rows * [0.1, 10]).abs().round()
        table = table / 4 if emission == "von-mises" else table
        training, held_out = table[:150], table[120:]
        # Two columns would never be given the diagonal covariance that a wide table gets.
        with mock.patch.object(
            trials, "covariance_types", return_value=["diag" if name == "wide" else "full"]
        ):
            model.fit(training).save(folder / f"{name}.npz")
        expected = held_out.assign(
            label=model.predict(held_out),
            first_membership=model.predict_proba(held_out)[:, 0],
        )
        if hasattr(model, "score_samples"):
            expected["log_density"] = model.score_samples(held_out)
        expected.to_csv(folder / f"{name}.csv", index=False, float_format="%.12g")


if __name__ == "__main__":
    main()
