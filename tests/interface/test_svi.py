import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln, logsumexp, multigammaln
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import vbem
from helpers import hamming, simulate

pytestmark = pytest.mark.usefixtures("unoptimised")

CHAIN, STATES = simulate(0, size=3, n=600)


@pytest.fixture(scope="module")
def faithful(shared):
    return pd.read_csv(shared / "series" / "faithful.csv")


def both(estimator, X, **options):
    return [clone(estimator).set_params(method=method).fit(X, **options) for method in ("vbem", "svi")]


def test_f_lies_below_the_summed_out_bound_and_that_below_the_enumerated_evidence():
    x = np.array([-2.1, -1.2, -1.9, 0.3, 1.4, 2.2, 0.9, 1.7, -0.4])[:, None]
    strength, dof, scale = 0.2, 3.0, 1.5

    def log_marginal(rows):
        n, posterior_scale = len(rows), scale + (rows**2).sum() - rows.sum() ** 2 / (strength + len(rows))
        volume = np.log(strength / (strength + n)) - n * np.log(np.pi)
        logs = volume + dof * np.log(scale) - (dof + n) * np.log(posterior_scale)
        return logs / 2 + multigammaln((dof + n) / 2, 1) - multigammaln(dof / 2, 1)

    def log_joint(labels):
        counts = np.bincount(2 * labels[:-1] + labels[1:], minlength=4).reshape(2, 2)
        path = np.log(0.5) + gammaln(1 + counts).sum() - gammaln(2 + counts.sum(1)).sum()
        return path + sum(log_marginal(x[labels == k]) for k in (0, 1))

    evidence = logsumexp([log_joint(np.array(z)) for z in itertools.product((0, 1), repeat=len(x))])
    prior = vbem.GaussianPrior(0, strength, dof, scale)
    fit = vbem.HMM(2, prior=prior, moves=False).fit(x, initial_labels=x[:, 0] > 0)
    summed, weighted = fit.elbo(x, n_draws=20_000), fit.elbo(x, n_draws=20_000, n_importance=100)
    assert fit.elbo_ + 4 * summed.standard_error < summed.value < weighted.value
    # q covers one of two mirrored modes, so importance sampling recovers at least half the evidence.
    assert evidence - np.log(2) - 0.3 < weighted.value < evidence + 4 * weighted.standard_error


def test_with_one_component_the_bound_is_exact(faithful):
    # A pile hides a cell from the Gaussian, whose posterior is then no longer conjugate.
    rows = faithful.drop_duplicates("eruptions")
    fit = vbem.GMM(1).fit(rows)
    assert fit.elbo(rows) == pytest.approx((fit.elbo_, 0), abs=1e-6)


def assert_level(closed, generic, X, **options):
    ours, theirs = generic.elbo(X, **options), closed.elbo(X, **options)
    assert generic.converged_ and ours.value > theirs.value - 3
    assert generic.elbo_ == pytest.approx(ours.value, abs=0.1 + 12 * ours.standard_error)
    assert generic.elbo_trace_[-1] == generic.elbo_ and len(generic.elbo_trace_) == generic.n_iter_
    assert hamming(closed.labels_, generic.labels_) < 0.02


def test_a_mixture_reaches_vbem_and_selects_its_size(faithful):
    assert_level(*both(vbem.GMM(2), faithful), faithful)
    closed, generic = both(vbem.GMM(), faithful)
    assert generic.n_components_ == closed.n_components_
    # The sizes that SVI fitted. Reading `selection_` adds those that could still have some probability.
    assert generic._sizes["size"].max() <= closed.n_components_ + 2
    assert generic.at_size(1, faithful).elbo_ == pytest.approx(closed.at_size(1, faithful).elbo_, abs=0.2)


def test_a_chain_reaches_vbem_and_selects_its_size():
    assert_level(*both(vbem.HMM(3), CHAIN), CHAIN)
    assert [fit.n_states_ for fit in both(vbem.HMM(), CHAIN)] == [3, 3]


def test_an_infinite_chain_reaches_vbem_and_selects_its_size():
    closed, generic = both(vbem.IHMM(6), CHAIN)
    assert_level(closed, generic, CHAIN)
    assert (generic.n_states_, generic.ar_order_) == (closed.n_states_, closed.ar_order_) == (3, 0)
    assert generic.stickiness_ == pytest.approx(closed.stickiness_, rel=0.5)


def test_gradients_alone_carry_a_poor_start_to_the_answer():
    wrong = np.where(np.random.default_rng(0).random(600) < 0.6, np.arange(600) % 3, STATES)
    fit = vbem.HMM(3, method="svi").fit(CHAIN, initial_labels=wrong)
    assert fit.elbo_trace_[0] < fit.elbo_ - 50
    assert fit.elbo_ > vbem.HMM(3).fit(CHAIN).elbo_ - 0.5


def test_autoregressive_mixtures_with_a_minimum_duration_over_several_sequences():
    rng, states = np.random.default_rng(0), np.repeat([0, 1, 0, 1, 1, 0], 40)
    x = np.zeros((240, 1))
    for t in range(1, 240):
        x[t] = 0.5 * x[t - 1] + 6 * states[t] + rng.normal()
    model = vbem.HMM(2, min_duration=5, n_mix=2, ar_order=1, covariance_type="diag")
    closed, generic = both(model, x, lengths=[150, 90])
    assert generic.elbo_ > closed.elbo_ - 1 and hamming(states, generic.labels_) < 0.02


def test_minibatches_of_blocks_with_short_ends_gaps_and_known_labels():
    rng, lengths = np.random.default_rng(0), [203, 198]
    states = np.concatenate([np.repeat(rng.random(51) < 0.25, 4)[:n] for n in lengths]).astype(int)
    x = 2.0 * states[:, None] + rng.normal(size=(401, 2))
    x[rng.random(x.shape) < 0.1] = np.nan
    known = np.where(np.arange(401) < 60, 1 - states, -1)
    model = vbem.HMM(2, blocks=True, min_duration=4, covariance_type="diag")
    closed = clone(model).fit(x, lengths=lengths, known_labels=known)
    generic = model.set_params(method=vbem.SVI(batch_size=100)).fit(x, lengths=lengths, known_labels=known)
    assert generic.elbo_ == pytest.approx(closed.elbo_, abs=1.5)
    assert (generic.labels_ == 1 - states).mean() > 0.97
    spreads = [fit.posterior_.emission.mean_precision for fit in (generic, closed)]
    np.testing.assert_allclose(*spreads, rtol=0.4)


def test_an_autoguide_counts_weights_as_repeats_and_survives_a_model_file(tmp_path):
    x, weight = simulate(1, size=2, n=120, d=1)[0], np.arange(120) % 3
    model = vbem.GMM(2, covariance_type="diag", method=vbem.SVI(guide="mean-field"))
    fit, repeated = model.fit(x, sample_weight=weight), np.repeat(x, weight, axis=0)
    closed = vbem.GMM(2, covariance_type="diag").fit(repeated)
    assert closed.elbo_ - 1 < fit.elbo_ < closed.elbo_ + 0.2
    assert fit.elbo(repeated).value == pytest.approx(fit.elbo_, abs=1e-6)
    np.testing.assert_allclose(fit.means_, closed.means_, atol=0.06)
    fit.save(tmp_path / "model.npz")
    assert vbem.load(tmp_path / "model.npz").elbo(repeated) == fit.elbo(repeated)


def test_a_run_that_diverges_says_what_to_change():
    model = vbem.HMM(3, method=vbem.SVI(learning_rate=1e4))
    with pytest.raises(ValueError, match=r"diverged.*learning_rate=0\.01"):
        model.fit(CHAIN)
    assert not hasattr(model, "elbo_")


def test_a_rate_that_is_merely_too_high_is_lowered():
    fit = vbem.HMM(3, method=vbem.SVI(learning_rate=3.0)).fit(CHAIN)
    assert fit.elbo_ > vbem.HMM(3).fit(CHAIN).elbo_ - 1


def test_iterations_are_counted_and_limited():
    assert vbem.HMM(3, method="svi", tol=0, max_iter=7).fit(CHAIN).n_iter_ == 7
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        assert not vbem.HMM(3, method="svi", max_iter=1).fit(CHAIN).converged_


def test_the_seed_fixes_the_result():
    first, again, other = (vbem.HMM(3, method="svi", random_state=s).fit(CHAIN).elbo_ for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: vbem.SVI(guide="normal"), "mean-field"),
        (lambda: vbem.SVI(learning_rate=float("nan")), "positive"),
        (lambda: vbem.SVI(batch_size=0.5), "whole number"),
        (lambda: vbem.NUTS(n_chains=0), "n_chains"),
        (lambda: vbem.HMM(3, method=vbem.SVI(batch_size=50)).fit(CHAIN), "independent rows"),
        (lambda: vbem.IHMM(factorized=True, method="svi").fit(CHAIN), "factorized=False"),
        (lambda: vbem.HMM(3).fit(CHAIN).elbo(CHAIN, n_importance=600), "half the draws"),
        (lambda: vbem.HMM(3, method="svi").fit(CHAIN).partial_fit(CHAIN), "partial_fit needs"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(act, message):
    with pytest.raises(ValueError, match=message):
        act()
