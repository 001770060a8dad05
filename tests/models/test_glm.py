"""Counts, categories and positive values with covariates, against maximum likelihood and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

import vbem
from helpers import hamming, markov_labels

pytestmark = pytest.mark.usefixtures("unoptimised")

N = 400
X = np.random.default_rng(0).normal(10, 2, N)

FAMILIES = {
    "poisson": lambda eta, u: stats.poisson(np.exp(eta)),
    "negative-binomial": lambda eta, u: stats.nbinom(np.exp(u), expit(u - eta)),
    "gamma": lambda eta, u: stats.gamma(np.exp(u), scale=np.exp(eta - u)),
    "lognormal": lambda eta, u: stats.lognorm(np.exp(-u / 2), scale=np.exp(eta)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_one_component_by_ml_is_the_generalised_linear_model(family):
    y = FAMILIES[family](0.4 * X - 2, 1.5).rvs(random_state=1)
    table = pd.DataFrame({"x": X, "y": np.where(np.arange(N) < 5, np.nan, y)})

    def loss(w):
        rows = FAMILIES[family](w[0] + w[1] * X[5:], w[2])
        return -getattr(rows, "logpmf" if y.dtype.kind == "i" else "logpdf")(y[5:]).sum()

    best = optimize.minimize(loss, [-2, 0.4, 1.5])
    model = vbem.GMM(1, emission=family, covariates=["x"], method="ml").fit(table)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)
    assert model.score_samples(table).sum() == pytest.approx(-best.fun, abs=2e-3)
    np.testing.assert_allclose(
        model.summary()["estimate"][0][["intercept[y]", "slope[y, x]"]], best.x[:2], rtol=0.01
    )
    truth, drawn = (
        FAMILIES[family](best.x[0] + best.x[1] * 12, best.x[2]),
        model.sample(5000, covariates={"x": 12})[0],
    )
    np.testing.assert_allclose([drawn[:, 1].mean(), drawn[:, 1].std()], [truth.mean(), truth.std()], rtol=0.1)
    assert model.impute(pd.DataFrame({"x": [12], "y": [np.nan]}))["y"][0] == pytest.approx(
        truth.mean(), rel=0.01
    )


def test_the_bound_of_a_poisson_regression_lies_just_below_its_evidence():
    y, z = np.random.default_rng(0).poisson(np.exp(0.4 * X[:40] - 3)), stats.zscore(X[:40])
    model = vbem.GMM(1, emission="poisson", covariates=[0]).fit(np.column_stack([X[:40], y]))
    logs = np.log(y + 0.5)
    a, b = np.meshgrid(*[np.linspace(-1, 2, 301)] * 2)
    joint = stats.poisson.logpmf(y, np.exp(a[..., None] + b[..., None] * z)).sum(-1)
    joint += stats.norm.logpdf(a, logs.mean(), 2 * logs.std()) + stats.norm.logpdf(b, 0, logs.std())
    exact = logsumexp(joint) + 2 * np.log(0.01)
    assert exact - 0.02 < model.elbo_ < exact


def test_categories_and_zeros_by_ml_are_logistic_regressions():
    rng = np.random.default_rng(0)
    shares = softmax(np.outer(X - 10, [0, 0.5, -0.4]), axis=1)
    plan = np.array(["basic", "pro", "trial"])[(rng.random((N, 1)) > shares.cumsum(1)).sum(1)]
    spend = (rng.random(N) < expit(X - 9)) * rng.gamma(3, np.exp(0.1 * X))
    table = pd.DataFrame({"x": X, "plan": plan, "spend": spend})
    model = vbem.GMM(
        1, emission={"plan": "categorical", "spend": "gamma"}, covariates=["x"], method="ml"
    ).fit(table)
    plans, buys = (
        LogisticRegression(C=1e9, tol=1e-10, solver="newton-cg").fit(X[:, None], y).coef_[:, 0]
        for y in (plan, spend > 0)
    )
    found = model.summary()["estimate"][0][
        ["slope[plan=pro, x]", "slope[plan=trial, x]", "slope[spend>0, x]"]
    ]
    np.testing.assert_allclose(found, [*(plans[1:] - plans[0]), *buys], rtol=0.01)
    drawn = model.sample(4000, covariates={"x": 9})[0]
    assert (drawn[:, 0] == 9).all() and (drawn[:, 2] > 0).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("family", ["poisson", "categorical"])
def test_a_glm_hmm_finds_states_that_differ_only_in_their_slopes(family):
    rng = np.random.default_rng(0)
    states, x = markov_labels(rng, 2, 1000, stay=0.98), rng.normal(size=1000)
    eta = np.where(states, 1, -1) * x
    y = rng.poisson(np.exp(1 + 0.6 * eta)) if family == "poisson" else rng.random(1000) < expit(3 * eta)
    model = vbem.HMM(emission=family, covariates=["x"]).fit(pd.DataFrame({"x": x, "y": 1.0 * y}))
    assert model.n_states_ == 2 and hamming(states, model.labels_) < 0.06
    assert model.converged_ and np.diff(model.elbo_trace_).min() > -1e-8
