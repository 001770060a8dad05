"""`durations` and `shared_weights` in the estimators, on synthetic chains."""

import numpy as np
import pytest

import vbem
from helpers import hamming


@pytest.fixture(scope="module")
def regular():
    """Two states that overlap, and last 20 and 30 rows, give or take a third."""
    rng = np.random.default_rng(0)
    states = np.arange(60) % 2
    labels = np.repeat(states, 1 + rng.negative_binomial(13, 13 / (13 + np.array([19, 29])[states])))[:1000]
    rows = (1.2 * labels + rng.normal(size=1000))[:, None]
    return rows, labels, vbem.HMM(2, durations="negative-binomial").fit(rows)


def test_regular_stays_raise_the_bound_and_improve_the_labels(regular):
    rows, labels, model = regular
    plain = vbem.HMM(2).fit(rows)
    assert model.outcome_ == "converged" and model.elbo_ > plain.elbo_ + 5
    assert hamming(labels, model.labels_) < hamming(labels, plain.predict_proba(rows).argmax(1))
    summary = model.summary()["estimate"].unstack()
    np.testing.assert_allclose(summary["dwell"], [30, 20], rtol=0.15)
    assert (summary["dwell_shape"] >= 5).all() and (summary["dwell_sd"] < 0.55 * summary["dwell"]).all()
    shapes = model.summary(0.99).xs("dwell_shape", level=1)
    assert (shapes["lower"] < shapes["upper"]).all() and (shapes["lower"] > 1).all()


def test_the_program_and_the_forecast_have_the_same_stays(regular, unoptimised):
    rows, _, model = regular
    # It is given the shapes, whose prior costs the bound log 12 each.
    assert 0 < model.elbo(rows, n_draws=200).value - model.elbo_ - 2 * np.log(12) < 3
    states = model.forecast(rows, 300, 20)[1]
    stays = np.concatenate([np.diff(np.flatnonzero(np.diff(each))) for each in states])
    assert 20 < stays.mean() < 30 and stays.std() < 0.6 * stays.mean()


def test_geometric_stays_stay_geometric():
    rng = np.random.default_rng(0)
    rows = 4 * (np.cumsum(rng.random(1000) < 0.05) % 2)[:, None] + rng.normal(size=(1000, 1))
    summary = vbem.HMM(2, durations="negative-binomial").fit(rows).summary()
    assert summary["estimate"].unstack()["dwell_shape"].tolist() == [1, 1]


def test_shared_weights_find_the_states_and_agree_with_their_program(unoptimised):
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.choice(4, 200, p=[0.5, 0.3, 0.1, 0.1]), rng.geometric(0.15, 200))[:1000]
    rows = (5 * labels + rng.normal(size=1000))[:, None]
    model = vbem.IHMM(8, ar_order=0, shared_weights=True, n_init=1).fit(rows)
    assert model.outcome_ == "converged" and model.n_states_ == 4 and hamming(labels, model.labels_) < 0.01
    np.testing.assert_allclose(model.transmat_.sum(1), 1)
    assert 0 < model.elbo(rows, n_draws=200).value - model.elbo_ < 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (vbem.HMM(durations="poisson"), "'durations' parameter"),
        (vbem.HMM(durations="negative-binomial", blocks=True), "blocks does not go with durations"),
        (vbem.IHMM(shared_weights=True, method="map"), "which ML and MAP do not do"),
    ],
)
def test_what_does_not_go_together_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(20.0)[:, None])
