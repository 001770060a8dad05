"""Forbidden moves, continuous time, covariates of membership, and refits that keep their numbers."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import vbem

pytestmark = pytest.mark.usefixtures("unoptimised")

ONWARDS = np.eye(3, k=1, dtype=bool)


def test_ml_gives_the_published_latent_classes_of_the_election(shared):
    table = pd.read_csv(shared / "panels" / "election.csv")
    items = list(table.columns[:12])
    model = vbem.GMM(3, emission="categorical", method="ml").fit(table[items].dropna())
    assert model.log_likelihood_ == pytest.approx(-16714.66, abs=0.05)
    model.set_params(class_covariates=["PARTY"]).fit(table[[*items, "PARTY"]].dropna())
    assert model.log_likelihood_ == pytest.approx(-16222.32, abs=0.05)
    np.testing.assert_allclose(model.class_coefs_[1:, 1], [0.793, -0.574], rtol=0.02)
    np.testing.assert_allclose(
        model.summary().xs("class_coef[PARTY]", level=1)["se"], [0.062, 0.064], rtol=0.2
    )


def test_ml_gives_the_published_switching_regression_of_the_federal_funds_rate(shared):
    rate = pd.read_csv(shared / "panels" / "fedfunds.csv")[["rate"]]
    model = vbem.HMM(2, ar_order=1, covariance_type="tied", method="ml").fit(rate)
    slopes = model.summary().xs("lag1[rate, rate]", level=1).sort_values("estimate")
    np.testing.assert_allclose(slopes["estimate"], [0.7631, 1.0612], rtol=0.05)
    np.testing.assert_allclose(slopes["se"], [0.0337, 0.0185], rtol=0.2)
    np.testing.assert_allclose(model.covariances_.ravel(), 0.4783, rtol=0.05)


def test_ml_gives_the_published_intensities_of_cav(shared, tmp_path):
    table = pd.read_csv(shared / "panels" / "cav.csv")[["PTNUM", "years", "state"]]
    allowed = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
    model = vbem.HMM(
        transitions=allowed,
        sequence="PTNUM",
        time="years",
        continuous_time=True,
        emission="categorical",
        method="ml",
    ).fit(table, known_labels=table["state"] - 1)
    assert model.log_likelihood_ == pytest.approx(-1993.04, abs=0.05)
    published = [0.1261, 0.0486, 0.2379, 0.3051, 0.0759, 0.1506, 0.3344]
    np.testing.assert_allclose(model.intensities_[allowed], published, rtol=0.02)
    model.save(tmp_path / "model")
    assert vbem.load(tmp_path / "model").score_samples(table).sum() == pytest.approx(-1993.04, abs=0.05)


def test_the_bound_in_continuous_time_lies_just_below_the_evidence():
    """Subjects are seen twice, and some have died in between. The evidence is an integral over one rate."""
    rng = np.random.default_rng(0)
    waits = rng.uniform(0.2, 3, 60)
    died = rng.exponential(2, 60) < waits
    states = np.column_stack([np.zeros(60), died]).ravel()
    table = pd.DataFrame(
        {"id": np.arange(120) // 2, "t": np.outer(waits, [0, 1]).ravel(), "x": rng.normal(size=120)}
    )
    options = {"sequence": "id", "time": "t", "transitions": [[0, 1], [0, 0]]}
    model = vbem.HMM(continuous_time=True, **options).fit(table, known_labels=states)
    plain = vbem.HMM(**options).fit(table, known_labels=states)

    def density(rate):
        likelihood = np.where(died, -np.expm1(-rate * waits), np.exp(-rate * waits)).prod()
        return likelihood * stats.expon.pdf(rate, scale=1 / np.median(waits))

    total, first = (integrate.quad(lambda q, n=n: q**n * density(q), 0, 3, epsabs=0)[0] for n in (0, 1))
    of_moves = (
        model.elbo_
        - plain.elbo_
        - np.log(61)
        + stats.binom.logpmf(0, 60, 0.5)
        - stats.binom.logpmf(died.sum(), 60, 0.5)
    )
    assert np.log(total) - 0.1 < of_moves < np.log(total)
    assert model.intensities_[0, 1] == pytest.approx(first / total, rel=0.01)
    future = pd.DataFrame({"t": [1.0, 4.0]})
    model.set_params(method="ml").fit(table, known_labels=states)
    dead = model.forecast_table(table[:1], 2, covariates=future, dated=True)["p_state_1"]
    assert dead.index.tolist() == [1, 4]
    np.testing.assert_allclose(dead, 1 - np.exp(-model.intensities_[0, 1] * future["t"]), atol=0.05)


def left_to_right(seed, levels=(5.0, 0.0, 10.0), n_subjects=12):
    rng = np.random.default_rng(seed)
    paths = [np.repeat(np.arange(len(levels)), rng.integers(4, 15, len(levels))) for _ in range(n_subjects)]
    return [np.array(levels)[path, None] + rng.normal(size=(len(path), 1)) for path in paths], np.concatenate(
        paths
    )


def test_a_left_to_right_model_numbers_its_states_by_their_moves():
    sequences, truth = left_to_right(0)
    model = vbem.HMM(transitions=ONWARDS).fit(sequences)
    assert (model.labels_ == truth).mean() > 0.99
    assert (model.transmat_[~ONWARDS & ~np.eye(3, dtype=bool)] == 0).all() and model.transmat_[2, 2] == 1
    np.testing.assert_allclose(model.stationary()["estimate"], [0, 0, 1], atol=1e-9)
    assert np.isin(np.diff(model.sample(200)[1]), (0, 1)).all()
    # Rows that return to the first level, however clearly, cannot be given its state.
    back = np.repeat([5.0, 0, 10, 5], [20, 20, 200, 200])[:, None]
    assert (np.diff(model.predict_proba(back) @ np.arange(3)) > -1e-9).all()


def test_a_level_that_comes_twice_is_two_states_of_a_left_to_right_model():
    sequences, truth = left_to_right(1, levels=(0.0, 4.0, 0.0))
    assert (vbem.HMM(transitions=ONWARDS).fit(sequences).labels_ == truth).mean() > 0.97


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"transitions": [[0.9, 0.1], [0, 1]]}, None, "square table of True and False"),
        ({"transitions": ONWARDS, "n_states": 2}, None, "for 3 states, but n_states is 2"),
        ({"transitions": ONWARDS}, [0, 1, -1, 0], "from state 1 to 0 at data row 4"),
        ({"transitions": ONWARDS}, [0, 2, 2, 2], "from state 0 to 2 at data row 2"),
        ({"continuous_time": True}, None, "continuous_time needs"),
        ({"ar_order": 10**5}, None, "ar_order=100000 is too high"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, labels, message):
    with pytest.raises(ValueError, match=message):
        vbem.HMM(**options).fit(np.arange(4.0)[:, None], known_labels=labels)


def members(n=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, n), "arm": rng.choice(["a", "b"], n)})
    labels = (rng.random(n) < expit((table["age"] - 55) / 8 + (table["arm"] == "b") - 0.5)).to_numpy(int)
    return table.assign(y=12 * labels + rng.normal(size=n)), labels


@pytest.mark.parametrize("estimator", [vbem.GMM, vbem.HMM])
def test_membership_by_ml_is_the_logistic_regression_of_certain_labels(estimator):
    table, labels = members()
    model = estimator(2, class_covariates=["age", "arm"], method="ml")
    if estimator is vbem.GMM:
        model.fit(table)
    else:
        # Only a sequence's first row counts.
        model.fit(
            table.iloc[np.arange(800) // 2].assign(age=np.outer(table["age"], [1, 0]).ravel()),
            lengths=[2] * 400,
        )
    z = np.column_stack([table["age"], table["arm"] == "b"])
    peer = LogisticRegression(C=1e9, tol=1e-10, solver="newton-cg").fit(z, labels)
    np.testing.assert_allclose(model.class_coefs_[1], [*peer.intercept_, *peer.coef_[0]], rtol=0.005)


def test_the_shares_against_a_covariate_have_a_band_and_a_figure():
    table, _ = members()
    model = vbem.GMM(class_covariates=["age", "arm"], max_components=4).fit(table)
    assert model.n_components_ == 2 and np.diff(model.elbo_trace_).min() > -1e-8
    shares = model.stationary({"age": [40, 70], "arm": "b"}).xs(1, level="state")
    truth = expit((np.array([40, 70]) - 55) / 8 + 0.5)
    assert (shares["lower"] < truth).all() and (truth < shares["upper"]).all()
    assert (shares["upper"] - shares["lower"] < 0.2).all()
    line = model.plot_stationary().axes[0].lines[1]
    assert line.get_xdata()[0] == table["age"].min() and (np.diff(line.get_ydata()) > 0).all()
    drawn = model.sample(4000, covariates={"age": 70, "arm": "b"})[1]
    assert drawn.mean() == pytest.approx(truth[1], abs=0.08)
    with pytest.raises(ValueError, match="'arm' holds 'c' in row 1"):
        model.stationary({"arm": "c"})


def test_a_chain_settles_and_is_forecast_as_its_covariates_say():
    rng = np.random.default_rng(0)
    push = rng.normal(size=600)
    states = np.append(0, rng.random(599) < expit(3 * push[:-1]))
    table = pd.DataFrame(
        {"push": push, "y": 9 * states + rng.normal(size=600)}, pd.bdate_range("2024", periods=600)
    )
    model = vbem.HMM(2, transition_covariates=["push"]).fit(table, known_labels=states)
    np.testing.assert_allclose(
        model.stationary({"push": [-1, 1]})["estimate"][:, 1], expit([-3, 3]), atol=0.04
    )
    # Each row's covariate governs the move to the next, so that of the last known row governs the first.
    past = table[:10].assign(push=[0] * 9 + [3])
    forecast = model.forecast_table(past, 3, covariates={"push": [-3, 3, -3]}, dated=True)
    np.testing.assert_allclose(forecast["p_state_1"], [1, 0, 1], atol=0.01)
    assert forecast.index.tolist() == table.index[10:13].tolist()
    with pytest.raises(ValueError, match=r"need their covariates \['push'\]"):
        model.forecast(past, 3)
    with pytest.raises(ValueError, match="Reduce n_steps or n_draws"):
        model.forecast(past, 10**6)


@pytest.mark.parametrize("size", [2, "auto"])
def test_rolling_refits_keep_their_numbers(size):
    rng = np.random.default_rng(0)
    is_wild = np.repeat([0, 1, 0, 1, 0, 1, 0, 1], [120, 40, 100, 60, 30, 110, 30, 110])
    x = (rng.normal(size=600) * np.where(is_wild, 8, 1))[:, None]
    warm, cold = vbem.HMM(size, warm_start=True), vbem.HMM(size)
    calm = [
        [model.fit(x[start : start + 300]).covariances_[:2].argmin() for model in (warm, cold)]
        for start in (0, 150, 300)
    ]
    assert [each[0] for each in calm] == [0, 0, 0] and calm[-1][1] == 1
