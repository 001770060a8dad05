"""What only the chain estimators do."""

import numpy as np
import pytest

import vbem
from experiments import calibration
from helpers import hamming, markov_labels, simulate
from vbem.inference.selection.search import Search

X, LABELS = simulate(0)


def switching_autoregression(slopes, n=1000, seed=0):
    rng = np.random.default_rng(seed)
    labels, rows = markov_labels(rng, len(slopes), n, stay=0.985), rng.normal(size=(n, 2))
    for t in range(1, n):
        rows[t] += slopes[labels[t]] * rows[t - 1]
    return rows, labels


@pytest.fixture(scope="module")
def model():
    return vbem.HMM(3).fit(X)


def test_states_that_differ_only_in_their_dynamics_are_found():
    rows, labels = switching_autoregression([0.85, -0.85])
    model = vbem.IHMM().fit(rows)
    assert (model.ar_order_, model.n_states_) == (1, 2)
    assert hamming(labels, model.labels_) < 0.03
    np.testing.assert_allclose(np.sort(model.ar_coefs_[:2, 0, 1]), [-0.85, 0.85], atol=0.08)
    future, states = model.forecast(rows, 1, n_draws=2000)
    likeliest = np.bincount(states[:, 0]).argmax()
    expected = model.ar_coefs_[likeliest] @ np.append(1, rows[-1])
    np.testing.assert_allclose(future[states == likeliest].mean(0), expected, atol=0.1)


def test_independent_rows_keep_order_zero():
    assert vbem.IHMM().fit(X).ar_order_ == 0


def test_stays_that_are_not_geometric_make_no_twin_states():
    rng = np.random.default_rng(0)
    stays = np.where(np.arange(400) // 40 % 2, 1, rng.geometric(0.1, 400))
    labels = np.repeat(np.arange(400) % 2, stays)[:1000]
    rows = 8.0 * labels[:, None] + rng.normal(size=(1000, 2))
    assert hamming(labels, vbem.IHMM(ar_order=0).fit(rows).labels_) == 0
    assert vbem.IHMM(ar_order=0, distinct_states=False).fit(rows).n_states_ > 2


def test_stickiness_follows_the_data_and_beats_given_values():
    slow, fast = (simulate(1, stay=stay)[0] for stay in (0.95, 0.3))
    estimated = vbem.IHMM(ar_order=0).fit(slow)
    assert estimated.stickiness_ > 10 > 2 > vbem.IHMM(ar_order=0).fit(fast).stickiness_
    assert estimated.elbo_ > vbem.IHMM(ar_order=0, alpha=5.0, stickiness=0).fit(slow).elbo_


def test_the_factorised_bound_is_the_looser():
    rows, labels = simulate(2, gap=2.5)
    options = {"alpha": 1.0, "stickiness": 0, "ar_order": 0, "moves": False}
    loose, tight = (
        vbem.IHMM(3, factorized=flag, **options).fit(rows, initial_labels=labels) for flag in (True, False)
    )
    assert tight.elbo_ - 15 < loose.elbo_ < tight.elbo_
    assert np.diff(loose.elbo_trace_).min() > -1e-8


def test_filtering_and_scoring_never_look_ahead(model):
    changed = np.vstack([X[:100], X[:99:-1] / 2])
    for method in (model.filter_proba, model.score_samples):
        np.testing.assert_allclose(method(changed)[:100], method(X)[:100], atol=1e-12)
    np.testing.assert_allclose(model.filter_proba(X / 2)[-1], model.predict_proba(X / 2)[-1], atol=1e-10)


def test_sequences_are_independent(model):
    parts = np.split(X / 2, [70, 71])
    for method in (model.predict_proba, model.score_samples):
        np.testing.assert_allclose(
            method(parts), np.concatenate([method(part) for part in parts]), atol=1e-10
        )
    assert vbem.HMM(3).fit(parts).elbo_ == vbem.HMM(3).fit(X / 2, lengths=[70, 1, 169]).elbo_


@pytest.mark.parametrize("blocks", [False, True])
def test_a_minimum_duration_holds(blocks):
    segments = vbem.HMM(3, min_duration=7, blocks=blocks).fit([X[:200], X[200:203], X[203:]]).segments()
    cut_short = segments.groupby("sequence").cumcount(ascending=False) == 0
    assert (segments.length[~cut_short] >= 7).all()
    assert (segments.start % 7 == 0).all() == blocks
    assert segments.groupby("sequence").length.sum().tolist() == [200, 3, 37]


def test_the_summary_covers_the_truth(model):
    table = model.summary(level=0.99).loc[0]
    assert table.lower["dwell"] < 10 < table.upper["dwell"]
    assert table.lower["sd[x1]"] < 1 < table.upper["sd[x1]"] < 1.4
    assert table.estimate["occupancy"] == np.mean(model.labels_ == 0)


@pytest.mark.parametrize("seed", range(4))
def test_two_states_that_differ_only_in_spread_are_found(seed):
    is_wild = np.repeat([0, 1, 0, 1], [100, 30, 80, 30])
    rows = np.random.default_rng(seed).normal(size=(240, 2)) * np.where(is_wild, 0.1, 0.01)[:, None]
    assert (vbem.HMM(2).fit(rows).labels_ == is_wild).mean() > 0.97


def test_the_order_of_the_sticks_does_not_depend_on_the_start():
    rng = np.random.default_rng(0)
    labels = rng.choice(5, 1200, p=[0.24, 0.22, 0.2, 0.18, 0.16]).repeat(10)
    x, options = rng.normal(9 * labels)[:, None], {"ar_order": 0, "background": False}
    fits = [vbem.IHMM(8, **options).fit(x, initial_labels=each) for each in (labels, 4 - labels)]
    assert fits[0].elbo_ == pytest.approx(fits[1].elbo_, abs=0.5)


def test_moves_end_when_a_dropped_state_only_fills_again(monkeypatch):
    rng, tries, attempt = np.random.default_rng([1, 300, *b"IHMMpoissonfar"]), [], Search._try
    labels = calibration.labelled("IHMM", 300, rng)[0]
    monkeypatch.setattr(Search, "_try", lambda *arguments: tries.append(1) or attempt(*arguments))
    model = vbem.IHMM(emission="poisson").fit(calibration.emitted("poisson", "far", labels, rng)[0])
    assert model.n_states_ == 2 and len(tries) < 15
