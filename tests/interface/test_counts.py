"""Poisson emissions, under every structure and method."""

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import hamming
from vbem.interface import cli

pytestmark = pytest.mark.usefixtures("unoptimised")

STATES = np.tile(np.repeat([0, 1], [24, 12]), 4)
RATES = np.array([[1.0, 30.0], [20.0, 4.0]])
X = np.random.default_rng(0).poisson(RATES[STATES]).astype(float)
X[5, 0] = np.nan


@pytest.mark.parametrize(
    "model",
    [
        vbem.GMM(),
        vbem.GMM(2, method="map"),
        vbem.GMM(2, method=vbem.NUTS(n_chains=1, n_warmup=100, n_draws=100)),
        vbem.HMM(2, method="svi"),
        vbem.HMM(2, blocks=True, min_duration=4, n_mix=2),
        vbem.IHMM(8, min_duration=3, optimize_prior=True),
    ],
    ids=repr,
)
def test_counts_are_fitted_saved_and_simulated(model, tmp_path):
    model.set_params(emission="poisson").fit(X).save(tmp_path / "model")
    assert hamming(STATES, model.labels_) == 0
    rates = model.summary()["estimate"].unstack().filter(regex=r"^(rate|mean)\[\w+\]$").to_numpy()
    np.testing.assert_allclose(rates, pd.DataFrame(X).groupby(STATES).mean(), rtol=0.1)
    loaded = vbem.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    rows = loaded.sample(50)[0]
    assert (rows >= 0).all() and (rows == rows.round()).all()


@pytest.mark.parametrize(
    ("log_likelihood", "rates"), [(-341.8787, [15.421, 26.018]), (-328.5275, [13.134, 19.713, 29.710])]
)
def test_ml_gives_the_published_fits_of_the_earthquakes(shared, log_likelihood, rates):
    counts = pd.read_csv(shared / "columns" / "earthquakes.csv")[["count"]]
    model = vbem.HMM(len(rates), emission="poisson", method="ml", tol=1e-11).fit(counts)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=0.005)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), rates, atol=0.002)


@pytest.mark.parametrize("value", [-1, 2.5])
def test_what_is_no_count_is_named(value):
    table = pd.DataFrame({"calls": [1, 2, value, 4]})
    with pytest.raises(ValueError, match=f"'calls' holds {value} in data row 3"):
        vbem.GMM(emission="poisson").fit(table)
    with pytest.raises(ValueError, match="have lags"):
        vbem.HMM(2, emission="poisson", ar_order=1).fit(table.abs().round())


def test_the_command_takes_counts(tmp_path, capsys):
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "counts.csv", index=False)
    arguments = [
        str(tmp_path / "counts.csv"),
        "--emission",
        "Poisson",
        "--plot",
        str(tmp_path / "counts.png"),
    ]
    assert cli.main(["cluster", *arguments]) == 0
    assert "2 clusters" in capsys.readouterr().err
