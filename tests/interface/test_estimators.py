"""What the estimators find and report."""

import functools
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp
from sklearn.exceptions import ConvergenceWarning

import vbem
from helpers import hamming, simulate
from vbem.inference.vbem import loop

X, LABELS = simulate(0)
ESTIMATORS = [vbem.GMM, vbem.HMM, vbem.IHMM]


@functools.cache
def fitted(kind):
    return kind().fit(X)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_defaults_find_the_size_17_times_in_18(kind):
    hits = 0
    for seed in range(18):
        size = 2 + seed % 6
        rows, _ = simulate(seed, size, n=1000, gap=3.6, stay=0 if kind is vbem.GMM and size > 2 else 0.9)
        hits += len(np.unique(kind().fit(rows).labels_)) == size
    assert hits >= 17


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_fit_reports_itself(kind):
    model = fitted(kind)
    assert hamming(LABELS, model.labels_) == 0
    assert model.outcome_ == "converged"
    assert model.elbo_ == model.elbo_trace_[-1]
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()
    assert model.selection_.q.sum() == pytest.approx(1)
    assert model.selection_.set_index("in_use").q.idxmax() == 3
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.means_[:3], pd.DataFrame(X).groupby(model.labels_).mean(), atol=0.02)
    again = kind().fit(X)
    np.testing.assert_array_equal(again.elbo_trace_, model.elbo_trace_)


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM, functools.partial(vbem.IHMM, ar_order=0)])
def test_one_component_has_the_exact_evidence_in_the_datas_units(kind):
    rows, prior = X[:50] * [1e3, 1e-2] + 7, vbem.GaussianPrior([5, 7], 0.4, 3.5, np.diag([2e6, 1e-4]))
    centred, scale = rows - prior.mean, prior.scale
    across = np.eye(50) + 1 / prior.mean_precision
    after = scale + centred.T @ np.linalg.solve(across, centred)
    halves = (prior.dof - np.arange(2)) / 2
    evidence = (
        (gammaln(halves + 25) - gammaln(halves)).sum()
        - 50 * np.log(np.pi)
        - np.linalg.slogdet(across)[1]
        + (prior.dof * np.linalg.slogdet(scale)[1] - (prior.dof + 50) * np.linalg.slogdet(after)[1]) / 2
    )
    assert kind(1, prior=prior).fit(rows).elbo_ == pytest.approx(evidence, abs=1e-6)


def test_unused_components_fall_back_to_the_prior():
    prior = vbem.GaussianPrior(X.mean(0), 0.01, 2.0, 2.0)
    model = vbem.GMM(8, concentration=1e-3, prior=prior).fit(X)
    assert model.pruned_.tolist() == [False] * 3 + [True] * 5
    np.testing.assert_allclose(model.means_[3:] - X.mean(0), 0, atol=1e-6)


def test_the_predictive_is_a_density_and_samples_follow_it():
    model = fitted(vbem.GMM)
    grid = np.stack(np.meshgrid(*[np.arange(-25, 25, 0.5)] * 2), -1).reshape(-1, 2)
    density = np.exp(model.score_samples(grid)) * 0.25
    assert density.sum() == pytest.approx(1, abs=1e-6)
    rows, labels = model.sample(3000)
    np.testing.assert_allclose(pd.DataFrame(rows).groupby(labels).mean(), model.means_, atol=0.5)


@pytest.mark.parametrize("method", ["ml", "map"])
def test_point_estimates_select_by_bic(method):
    model = vbem.GMM(method=method, bic_penalty=2.0).fit(X)
    parts = zip(model.means_, model.covariances_, strict=True)
    density = np.column_stack([stats.multivariate_normal.logpdf(X, *part) for part in parts])
    likelihood = logsumexp(density + np.log(model.weights_), axis=1).sum()
    assert model.n_components_ == 3
    assert not hasattr(model, "elbo_")
    assert model.bic_ == pytest.approx(likelihood - 17 * np.log(len(X)), abs=1e-6)


def test_an_outcome_is_honest(monkeypatch):
    overlapping = simulate(0, gap=1.5)[0]
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert vbem.GMM(3, max_iter=2).fit(overlapping).outcome_ == "out of iterations"
    assert vbem.GMM(3, tol=0, max_iter=7).fit(X).n_iter_ == 7
    sound, costs = loop.maximize, iter(range(0, 10_000, 50))

    def faulty(*args, **options):
        best = sound(*args, **options)
        return best._replace(kl_divergence=best.kl_divergence + next(costs))

    monkeypatch.setattr(loop, "maximize", faulty)
    with pytest.warns(RuntimeWarning, match="bound fell"):
        assert vbem.GMM(3, moves=False).fit(X).outcome_ == "the bound fell"


def test_a_full_truncation_is_warned_of():
    with pytest.warns(UserWarning, match="max_components"):
        vbem.GMM(max_components=3).fit(X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        vbem.GMM(max_components=6).fit(X)


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM])
def test_moves_repair_a_start_that_plain_iterations_cannot(kind):
    start = np.where(LABELS == 0, X[:, 0] > np.median(X[LABELS == 0, 0]), 2)
    stuck, moved = (kind(3, moves=moves).fit(X, initial_labels=start) for moves in (False, True))
    assert hamming(LABELS, stuck.labels_) > 0.1
    assert hamming(LABELS, moved.labels_) == 0
    assert np.diff(moved.elbo_trace_).min() > -1e-8


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM])
def test_known_labels_name_the_states(kind):
    known = np.where(np.arange(len(X)) % 9 == 0, 2 - LABELS, -1)
    np.testing.assert_array_equal(kind(3).fit(X, known_labels=known).labels_, 2 - LABELS)


def test_sample_weights_equal_repetition_from_a_fixed_start():
    counts = np.random.default_rng(0).integers(0, 3, len(X))
    weighted = vbem.GMM(3, tol=0, max_iter=5).fit(X, sample_weight=counts, initial_labels=LABELS)
    repeated = vbem.GMM(3, tol=0, max_iter=5).fit(X.repeat(counts, 0), initial_labels=LABELS.repeat(counts))
    assert weighted.elbo_ == pytest.approx(repeated.elbo_, abs=1e-8)
    np.testing.assert_allclose(weighted.covariances_, repeated.covariances_, atol=1e-10)


def test_an_optimised_prior_raises_the_bound():
    poor = vbem.GaussianPrior(0.0, 5.0, 30.0, 900.0)
    given, tuned = (vbem.GMM(3, prior=poor, optimize_prior=flag).fit(X) for flag in (False, True))
    assert tuned.elbo_ > given.elbo_ + 100
    assert tuned.elbo_ > fitted(vbem.GMM).elbo_ - 1


@pytest.mark.parametrize(
    ("estimator", "rows", "options", "cause"),
    [
        (vbem.GMM(), [[1.0], [np.inf]], {}, "infinity"),
        (vbem.GMM(0), X, {}, "n_components"),
        (vbem.GMM(), pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}), {}, "'b'"),
        (vbem.GMM(2), X, {"known_labels": LABELS}, "room for 2"),
        (vbem.GMM(prior=vbem.GaussianPrior(0, 1, 0.5, 1)), X, {}, "dof > 1"),
        (vbem.HMM(), X, {"lengths": [100, 100]}, "add up"),
        (vbem.HMM(), X, {"y": [140, 100]}, "lengths="),
        (vbem.HMM(min_duration=50), X, {"known_labels": LABELS}, "min_duration"),
        (vbem.IHMM(factorized=True, min_duration=2), X, {}, "factorized"),
    ],
)
def test_bad_input_names_its_cause(estimator, rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(rows, **options)


def test_work_beyond_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match="Reduce the number of states"):
        vbem.HMM(500_000).fit(X)


def test_using_vbem_changes_no_global_setting():
    program = (
        "import jax, numpy; before = dict(jax.config.values); import vbem;"
        "vbem.GMM(3, max_iter=2, tol=0).fit(numpy.random.rand(30, 2));"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
