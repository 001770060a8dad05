"""Subjects who differ at random, together with covariates, durations and uneven time. All synthetic."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments import panels
from helpers import markov_labels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COVARIATES = ["dose", "load"]


def by_level(model, level):
    """The summary of the lower state, and that of the higher."""
    table = model.summary()
    return [table.loc[state] for state in table["estimate"].xs(level, level=1).sort_values().index]


def error(row):
    return (row["upper"] - row["lower"]) / 3.29


def follows(model, rows):
    monitor = model.monitor()
    shares, scores = zip(*map(monitor.update, rows.to_dict("records")), strict=True)
    np.testing.assert_allclose(scores, model.score_samples(rows), atol=1e-8)
    np.testing.assert_allclose(shares, model.filter_proba(rows), atol=1e-8)


def test_a_dose_is_judged_by_the_subjects_and_a_load_by_the_rows():
    truth = panels.study(0, {"y": "gaussian"}, shape=(80, 20))
    model = vbem.HMM(sequence="id", covariates=COVARIATES).fit(truth.table)
    assert model.n_states_ == 2 and adjusted_rand_score(truth.states, model.labels_) > 0.85
    between = model.effects().attrs["spread"]["y"] / np.sqrt(80 * truth.table["dose"].var())
    for own, load in zip(by_level(model, "intercept[y]"), 2.5 * panels.LOAD, strict=True):
        assert error(own.loc["slope[y, dose]"]) == pytest.approx(between, rel=0.15)
        assert error(own.loc["slope[y, load]"]) < 0.06
        for name, value in {"slope[y, dose]": 2.5 * panels.DOSE, "slope[y, load]": load, "sd[y]": 1}.items():
            assert abs(own.loc[name, "estimate"] - value) < 3 * error(own.loc[name])
    exported = model.to_arviz(n_draws=20)
    np.testing.assert_array_equal(exported.observed_data["x"], truth.table.drop(columns="id"))
    replicated = exported.posterior_predictive["x"].values[0, :, :, -1].reshape(20, 80, -1).mean((0, 2))
    assert np.corrcoef(replicated, truth.levels[:, 0])[0, 1] > 0.7


def test_few_rows_a_subject_leave_the_deviation_whole():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(600), 4)
    y = 2 * rng.normal(size=600)[who] + rng.normal(size=len(who))
    model = vbem.HMM(1, random_effects=True).fit(y[:, None], lengths=[4] * 600)
    assert model.covariances_.item() == pytest.approx(y.reshape(-1, 4).var(1, ddof=1).mean(), rel=0.01)


def test_counts_categories_and_intensities_differ_under_covariates(unoptimised):
    columns = {"n": "negative-binomial", "c": "categorical"}
    truth = panels.study(0, columns, moves="intensities", shape=(16, 64))
    options = {"emission": columns, "covariates": COVARIATES, "time": "t", "continuous_time": True}
    model = vbem.HMM(2, sequence="id", random_effects=True, **options).fit(truth.table)
    assert adjusted_rand_score(truth.states, model.labels_) > 0.85
    own, low = np.log(model.effects()["estimate"].unstack()), model.means_[:, 2].argmin()
    assert np.corrcoef(own["n"], truth.levels[:, 0])[0, 1] > 0.85
    assert np.corrcoef(own["odds[c=1 in 0]"] + own["odds[c=1 in 1]"], truth.levels[:, 1])[0, 1] > 0.6
    assert np.corrcoef(own[f"intensity[{low} to {1 - low}]"], truth.moves[:, 0])[0, 1] > 0.4
    assert model.elbo(truth.table, n_draws=20).value == pytest.approx(model.elbo_, abs=4)
    follows(model, truth.table[:64])


def test_a_subjects_rates_and_sizes_carry_into_its_forecast(unoptimised):
    columns = {"n": "poisson", "size": "lognormal"}
    truth = panels.study(1, columns, regressed=False, moves="plain", shape=(12, 80))
    model = vbem.HMM(2, sequence="id", emission=columns, min_duration=2, random_effects=True).fit(truth.table)
    who = np.abs(truth.levels).min(1).argmax()
    rows, low = truth.table[truth.table["id"] == who], model.means_[:, 0].argmin()
    drawn, states = model.forecast(rows, 20, 100)
    expected = np.exp(1.4 + truth.levels[who] + [0, 0.35**2 / 2])
    np.testing.assert_allclose(drawn[states == low].mean(0), expected, rtol=0.2)
    # The few stays of a single row break the minimum duration, and would sway a deviation.
    # A subject's first rows are predicted before its level is known.
    later = model.residuals()[truth.table.groupby("id").cumcount() >= 20]
    np.testing.assert_allclose(later.abs().median(), 0.674, atol=0.08)
    follows(model, rows)


def test_the_program_has_the_bound_of_lags_beside_subjects_shares(unoptimised):
    table = panels.study(0, {"y": "gaussian", "c": "categorical"}, False, "plain", (8, 16)).table
    model = vbem.HMM(2, sequence="id", emission={"c": "categorical"}, ar_order=1, random_effects=True)
    assert model.fit(table).elbo(table, n_draws=20).value == pytest.approx(model.elbo_, abs=4)


@pytest.mark.parametrize("seed", range(4))
def test_the_states_of_two_arms_are_paired_in_their_order(seed):
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(36), 40)
    states = np.concatenate([markov_labels(rng, 3, 40, 0.88) for _ in range(36)])
    table = pd.DataFrame({"id": who, "arm": who % 2, "load": rng.normal(size=len(who))})
    table["y"] = rng.normal(
        5.5 * states + 1.5 * table["arm"] + 0.8 * table["load"] + 2 * rng.normal(size=36)[who]
    )
    model = vbem.HMM(sequence="id", covariates=["arm", "load"]).fit(table)
    slopes = model.summary().xs("slope[y, arm]", level=1)["estimate"]
    assert len(slopes) == 3 and np.ptp(slopes) < 0.6
