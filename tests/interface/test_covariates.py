"""Covariates of the emissions and of the transitions, and results in a table's own time."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import vbem
from helpers import hamming
from vbem.interface import cli

pytestmark = pytest.mark.usefixtures("unoptimised")

N = 250
RNG = np.random.default_rng(0)
PUSH = RNG.normal(50, 10, N)
STATES = np.append(0, RNG.random(N - 1) < expit((PUSH[:-1] - 55) / 5)).astype(int)
TABLE = pd.DataFrame({"push": PUSH, "y": np.where(STATES, 90 - 0.3 * PUSH, 0.5 * PUSH) + RNG.normal(size=N)})


def test_one_regression_has_the_exact_evidence():
    model = vbem.GMM(1, covariates=["push"], prior=vbem.GaussianPrior(3.0, 0.1, 4.0, 8.0)).fit(TABLE)
    z = np.column_stack([np.ones(N), (PUSH - PUSH.mean()) / PUSH.std()])
    exact = stats.multivariate_t.logpdf(TABLE["y"] - 3, None, 2 * (np.eye(N) + z @ z.T / 0.1), 4)
    assert model.elbo_ == pytest.approx(exact, abs=1e-6)
    assert model.elbo(TABLE, n_draws=20).value == pytest.approx(exact, abs=1e-6)


def test_switching_regressions_are_counted_and_filled_from():
    model = vbem.GMM(covariates=["push"]).fit(TABLE)
    assert hamming(STATES, model.labels_) == 0
    found = model.summary()["estimate"].unstack()[["intercept[y]", "slope[y, push]"]]
    assert (np.abs(found.to_numpy() - [[0, 0.5], [90, -0.3]]) < [1.5, 0.03]).all()
    gap = pd.DataFrame({"push": [60.0], "y": [np.nan]})
    assert model.impute(gap)["y"][0] == pytest.approx(model.weights_ @ [30, 72], abs=0.5)
    with pytest.raises(ValueError, match="'push' holds nan in data row 1"):
        model.predict(gap.assign(push=np.nan))
    with pytest.raises(ValueError, match="need their covariates"):
        model.sample()


def test_transitions_by_ml_are_the_logistic_regression_of_certain_labels(tmp_path):
    model = vbem.HMM(2, covariates=["push"], transition_covariates=["push"], method="ml", tol=1e-10).fit(
        TABLE
    )
    for state in (0, 1):
        rows = np.flatnonzero(STATES[:-1] == state)
        peer = LogisticRegression(C=1e9, tol=1e-10, solver="newton-cg").fit(
            PUSH[rows, None], STATES[rows + 1] != state
        )
        np.testing.assert_allclose(
            model.transition_coefs_[state, 1 - state], [*peer.intercept_, *peer.coef_[0]], rtol=0.01
        )
    model.save(tmp_path / "model")
    assert vbem.load(tmp_path / "model").score(TABLE) * N == pytest.approx(model.log_likelihood_, abs=1e-3)


def test_the_bound_rises_finds_the_size_and_prefers_a_true_covariate():
    table = TABLE.assign(y=8 * STATES + RNG.normal(size=N))
    driven, plain = (
        vbem.HMM(max_states=4, transition_covariates=["push"]).fit(table),
        vbem.HMM(2).fit(table[["y"]]),
    )
    assert driven.n_states_ == 2 and np.diff(driven.elbo_trace_).min() > -1e-8
    assert driven.elbo_ > plain.elbo_ + 30


def test_ml_gives_the_published_fits_of_speed(shared):
    table = pd.read_csv(shared / "columns" / "speed.csv")
    model = vbem.HMM(2, method="ml").fit(table[["rt"]])
    assert model.log_likelihood_ == pytest.approx(-88.73, abs=0.05)
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [5.510, 6.385], rtol=0.002)
    model = vbem.HMM(2, method="ml", emission={"corr": "categorical"}, transition_covariates=["Pacc"])
    model.fit([part[["rt", "corr", "Pacc"]] for _, part in table.groupby("series")])
    assert model.log_likelihood_ == pytest.approx(-248.972, abs=0.05)


def test_ml_gives_the_published_estimates_of_the_elk(shared):
    table = pd.read_csv(shared / "columns" / "elk.csv")
    # In moveHMM, a move follows the covariate of the row that it enters.
    table["dist_water"] = table.groupby("ID")["dist_water"].shift(-1).fillna(0)
    tracks = [part[["step", "angle", "dist_water"]] for _, part in table.groupby("ID")]
    model = vbem.HMM(
        2,
        method="ml",
        emission={"step": "gamma", "angle": "von-mises"},
        transition_covariates=["dist_water"],
        tol=1e-9,
    )
    found = model.fit(tracks).summary()["estimate"].unstack().sort_values("mean[step]")
    published = [[0.355, 0.378, -2.996, 0.600], [3.364, 4.329, 0.125, 0.228]]
    np.testing.assert_allclose(
        found[["mean[step]", "sd[step]", "direction[angle]", "concentration[angle]"]], published, rtol=0.1
    )


DAYS = pd.date_range("2024-01-01", periods=60)
LEVELS = pd.DataFrame({"y": np.repeat([0.0, 9, 0], 20) + RNG.normal(size=60)}, DAYS)


def test_a_time_index_dates_the_stays():
    model = vbem.HMM(2).fit(LEVELS)
    assert model.segments()["start_time"].tolist() == DAYS[::20].tolist()
    assert (model.segments(LEVELS)["duration"] == pd.Timedelta(days=20)).all()
    dwell = model.summary()["estimate"][0]
    assert dwell["dwell_seconds"] == pytest.approx(86_400 * dwell["dwell"])


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_the_command_gives_stays_in_the_tables_dates(spelling, tmp_path):
    LEVELS.assign(day=DAYS.strftime(spelling)).to_csv(tmp_path / "in.csv", index=False)
    assert (
        cli.main(
            [
                "segment",
                str(tmp_path / "in.csv"),
                "--states",
                "2",
                "--time",
                "Day",
                "--segments",
                str(tmp_path / "out.csv"),
            ]
        )
        == 0
    )
    assert pd.read_csv(tmp_path / "out.csv")["start_time"].tolist() == [
        "2024-01-01",
        "2024-01-21",
        "2024-02-10",
    ]


def test_a_forecast_of_a_series_comes_as_a_table():
    model = vbem.HMM(2).fit(LEVELS["y"])
    first = model.forecast_table(LEVELS["y"][:40], 3, quantiles=[0.5]).loc[1]
    assert first["p_state_1"] == pytest.approx(model.transmat_[1, 1], abs=0.03)
    assert first["y 50%"] == pytest.approx(model.means_[1, 0], abs=0.4)


def test_dates_that_read_both_ways_are_refused(tmp_path, capsys):
    LEVELS[:12].assign(day=DAYS[:12].strftime("%d/%m/%Y")).to_csv(tmp_path / "in.csv", index=False)
    assert cli.main(["segment", str(tmp_path / "in.csv"), "--time", "day"]) == 1
    assert "the day or the month first" in capsys.readouterr().err
