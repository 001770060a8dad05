"""scikit-learn's conventions, and the peers' numbers from the same priors and start."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hmmlearn.vhmm import VariationalGaussianHMM
from sklearn.base import clone
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import vbem
from helpers import hamming, simulate

X, LABELS = simulate(0)
OVERLAPPING, START = simulate(0, gap=2.5)
PRIOR = vbem.GaussianPrior(np.array([0.5, -1.0]), 0.3, 3.0, np.array([[2.0, 0.3], [0.3, 1.0]]))

ROW_ORDER = dict.fromkeys(
    ["check_methods_sample_order_invariance", "check_methods_subset_invariance"],
    "a chain's rows are in order",
)
ROW_ORDER |= dict.fromkeys(["check_fit1d", "check_fit2d_predict1d"], "a chain takes a series of one axis")
WEIGHTS = {"check_sample_weight_equivalence_on_dense_data": "the starts differ; tested from a fixed start"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "excused"),
    [(vbem.GMM(), WEIGHTS), (vbem.HMM(), ROW_ORDER), (vbem.IHMM(), ROW_ORDER)],
    ids=["gmm", "hmm", "ihmm"],
)
@pytest.mark.usefixtures("unoptimised")
def test_check_estimator(estimator, excused):
    results = check_estimator(estimator, expected_failed_checks=excused, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_pipelines_searches_clones_and_pickles():
    pipeline = make_pipeline(StandardScaler(), vbem.GMM())
    search = GridSearchCV(pipeline, {"gmm__n_components": [1, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"gmm__n_components": 3}
    assert hamming(LABELS, pickle.loads(pickle.dumps(search)).predict(X)) == 0
    assert clone(vbem.HMM(4, prior=PRIOR)).get_params()["prior"].dof == 3.0


def test_column_names_are_kept_and_checked():
    table = pd.DataFrame(X, columns=["pace", "pulse"])
    model = vbem.GMM(3).fit(table)
    assert "mean[pulse]" in model.summary().loc[0].index
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[["pulse", "pace"]])


def started(peer_class):
    class Started(peer_class):
        def _initialize_parameters(self, X, *args, **options):
            self._initialize(X, np.eye(3)[START])

    return Started


def assert_same_mixture(ours, peer, tolerance):
    mine, theirs = np.argsort(ours.means_[:, 0]), np.argsort(peer.means_[:, 0])
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(ours, name)[mine], getattr(peer, name)[theirs], atol=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_iterations_match_scikit_learns_variational_mixture():
    ours = vbem.GMM(3, concentration=0.7, prior=PRIOR, tol=0, max_iter=9).fit(
        OVERLAPPING, initial_labels=START
    )
    peer = started(BayesianGaussianMixture)(
        n_components=3,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=0.7,
        mean_prior=PRIOR.mean,
        mean_precision_prior=PRIOR.mean_precision,
        degrees_of_freedom_prior=PRIOR.dof,
        covariance_prior=PRIOR.scale,
        reg_covar=0,
        tol=0,
        max_iter=8,
    )
    assert_same_mixture(ours, peer.fit(OVERLAPPING), 1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_maximum_likelihood_matches_scikit_learns_em(covariance_type):
    ours = vbem.GMM(3, method="ml", covariance_type=covariance_type, tol=0, max_iter=9)
    peer = started(GaussianMixture)(3, covariance_type=covariance_type, reg_covar=0, tol=0, max_iter=8)
    assert_same_mixture(ours.fit(OVERLAPPING, initial_labels=START), peer.fit(OVERLAPPING), 1e-5)


def test_the_bound_matches_hmmlearns():
    lengths = [100, 140]
    ours = vbem.HMM(3, concentration=0.7, prior=PRIOR, tol=0, max_iter=4)
    q = ours.fit(OVERLAPPING, lengths=lengths, initial_labels=START).posterior_
    peer = VariationalGaussianHMM(3, covariance_type="full", n_iter=1, init_params="")
    peer.startprob_prior_, peer.startprob_posterior_ = np.full(3, 0.7), q.weights.concentration
    peer.transmat_prior_, peer.transmat_posterior_ = np.full((3, 3), 0.7), q.transitions.concentration
    peer.means_prior_, peer.means_posterior_ = np.tile(PRIOR.mean, (3, 1)), q.emission.mean
    peer.beta_prior_, peer.beta_posterior_ = np.full(3, PRIOR.mean_precision), q.emission.mean_precision
    peer.dof_prior_, peer.dof_posterior_ = np.full(3, PRIOR.dof), q.emission.precision.dof
    peer.scale_prior_, peer.scale_posterior_ = np.tile(PRIOR.scale, (3, 1, 1)), q.emission.precision.scale
    peer.covars_ = ours.covariances_
    dropped = OVERLAPPING.size * np.log(2 * np.pi) / 2
    assert peer.fit(OVERLAPPING, lengths).monitor_.history[0] - dropped == pytest.approx(ours.elbo_, abs=1e-7)
