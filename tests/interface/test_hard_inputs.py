"""Inputs that break other libraries, and properties that hold for any input."""

import numpy as np
import pytest

import vbem
from helpers import hamming, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

X, LABELS = simulate(0)
ROW = np.arange(len(X))[:, None]
KINDS = {
    "gmm": vbem.GMM,
    "hmm-diag": lambda: vbem.HMM(covariance_type="diag"),
    "ihmm": vbem.IHMM,
}


def with_gaps():
    rng = np.random.default_rng(0)
    wide = np.column_stack([X, 8 * LABELS + rng.normal(size=len(X))])
    return np.where((rng.random(wide.shape) < 0.05) | (ROW % 50 == 7), np.nan, wide)


# Each has the rows, and those of them whose labels must be right.
EVERY = np.ones(len(X), bool)
HARD = {
    "constant stretch": (
        np.where((ROW >= 100) & (ROW < 140), 0.25, X),
        (ROW[:, 0] < 100) | (ROW[:, 0] >= 140),
    ),
    "constant column": (np.column_stack([X, np.full(len(X), 0.1)]), EVERY),
    "repeated column": (X[:, [0, 1, 0]], EVERY),
    "empty column": (np.column_stack([X, np.full(len(X), np.nan)]), EVERY),
    "ties": (np.round(X / 1.5), EVERY),
    "float32 with an offset": ((X + 1e6).astype(np.float32), EVERY),
    "mixed units": (X * [1e-12, 1e12], EVERY),
    "outlier": (np.where(ROW == 120, 1000 * X.std(0), X), ROW[:, 0] != 120),
    "gaps": (with_gaps(), np.isnan(with_gaps()).sum(1) < 2),
}


def assert_sound(model, rows):
    proba = model.predict_proba(rows)
    for values in (model.elbo_, model.means_, model.covariances_, proba, model.score_samples(rows)):
        assert np.isfinite(values).all()
    np.testing.assert_allclose(proba.sum(1), 1, atol=1e-9)
    assert np.diff(model.elbo_trace_).min(initial=0) > -1e-6


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("kind", KINDS)
def test_a_hard_input_gives_a_finite_fit_and_the_right_labels(kind, name):
    rows, judged = HARD[name]
    if (kind, name) == ("gmm", "constant stretch"):
        # The constant lies inside a cluster, and without time nothing tells the rows beside it apart.
        judged = judged & (np.linalg.norm(rows - 0.25, axis=1) > 1)
    model = KINDS[kind]().fit(rows)
    assert_sound(model, rows)
    assert hamming(LABELS[judged], model.labels_[judged]) < 0.02


@pytest.mark.parametrize("rows", [X[:1], X[:2], np.zeros((30, 2))], ids=["one row", "two rows", "constant"])
@pytest.mark.parametrize("kind", KINDS)
def test_next_to_no_data_give_a_finite_fit(kind, rows):
    model = KINDS[kind]().fit(rows)
    assert_sound(model, rows)
    assert model.labels_.max() <= (len(rows) == 2)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_more_columns_than_rows(covariance_type):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 15)
    rows = 6 * rng.normal(size=(2, 40))[labels] + rng.normal(size=(30, 40))
    model = vbem.GMM(covariance_type=covariance_type, max_components=8).fit(rows)
    assert_sound(model, rows)
    assert hamming(labels, model.labels_) == 0


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM])
def test_far_more_states_than_the_data_hold(kind):
    model = kind(40).fit(X)
    assert_sound(model, X)
    assert hamming(LABELS, model.labels_) == 0


@pytest.mark.parametrize("method", ["vbem", "ml"])
def test_a_transition_never_seen_is_still_possible(method):
    order = np.argsort(LABELS, kind="stable")
    model = vbem.HMM(3, method=method, concentration=1e-4).fit(X[order])
    assert model.transmat_.min() < 1e-5
    assert hamming(LABELS[order][::-1], model.predict(X[order][::-1])) == 0
    assert np.isfinite(model.score(X[order][::-1]))


def test_a_sequence_of_one_row_among_long_ones():
    parts = np.split(X, [100, 101])
    model = vbem.IHMM().fit(parts)
    assert_sound(model, parts)
    assert hamming(LABELS, model.labels_) == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_shifting_and_rescaling_columns_leaves_the_labels_alone(kind, seed):
    rng = np.random.default_rng(seed)
    rows = simulate(seed, size=4, gap=rng.uniform(2, 5))[0] + 0.3 * rng.standard_t(3, size=X.shape)
    unit = 10 ** rng.uniform(-6, 6, 2)
    plain, moved = (KINDS[kind]().fit(each) for each in (rows, (rows + rng.normal(0, 50, 2)) * unit))
    assert_sound(plain, rows)
    np.testing.assert_array_equal(moved.labels_, plain.labels_)
    assert moved.elbo_ + len(rows) * np.log(unit).sum() == pytest.approx(plain.elbo_, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_variance_that_float64_cannot_hold_is_refused(unit):
    with pytest.raises(ValueError, match=r"Column 'x0' has a spread of .* Rescale it"):
        vbem.HMM(3).fit(unit * np.random.default_rng(0).normal(size=(100, 1)))
