import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import vbem

pytestmark = pytest.mark.usefixtures("unoptimised")

Y = np.random.default_rng(0).normal(1.0, 1.0, 30)
TIME = np.linspace(0, 1, 30)


def polynomial(size, y):
    """Its evidence and its posterior are known in closed form."""
    coefficients = numpyro.sample("coefficients", dist.Normal(0, 10).expand([size]).to_event())
    numpyro.sample("y", dist.Normal(np.vander(TIME, size) @ coefficients), obs=y)


def exact(size, y):
    design = np.vander(TIME, size)
    covariance = np.linalg.inv(design.T @ design + np.eye(size) / 100)
    evidence = stats.multivariate_normal(cov=100 * design @ design.T + np.eye(30)).logpdf(y)
    return evidence, covariance @ design.T @ y, np.sqrt(np.diag(covariance))


def test_selection_finds_the_exact_evidence_of_each_size():
    y = Y + 4 * TIME
    fit = vbem.select_size(polynomial, [1, 2, 3], y, exchangeable=False)
    np.testing.assert_allclose(fit.selection["elbo"], [exact(size, y)[0] for size in (1, 2, 3)], atol=0.1)
    assert fit.size == 2 and fit.khat < 0.7
    np.testing.assert_allclose(fit.draws["coefficients"][0].std(0), exact(2, y)[2], rtol=0.1)


def test_nuts_finds_the_exact_posterior_and_exports_it():
    fit = vbem.fit_program(polynomial, 2, Y, method="nuts")
    data, (_, mean, deviation) = fit.to_arviz(), exact(2, Y)
    np.testing.assert_allclose(data.posterior["coefficients"].mean(["chain", "draw"]), mean, atol=0.1)
    np.testing.assert_allclose(data.posterior["coefficients"].std(["chain", "draw"]), deviation, rtol=0.1)
    line = np.vander(TIME, 2) @ fit.draws["coefficients"][1, 5]
    np.testing.assert_allclose(data.log_likelihood["y"][1, 5], stats.norm(line).logpdf(Y))
    assert data.prior["coefficients"].std() == pytest.approx(10, rel=0.1)
    assert data.posterior_predictive["y"].shape == (4, 500, 30) and not data.sample_stats["diverging"].any()
    with pytest.raises(ValueError, match="no q"):
        fit.elbo()


def test_a_hidden_chain_takes_student_t_emissions():
    rng, states = np.random.default_rng(0), np.repeat([0, 1, 0, 1], 50)
    x = (8.0 * states + rng.standard_t(2, 200))[:, None]

    def robust(x):
        means = numpyro.sample("means", dist.Normal(0, 10).expand([2, 1]).to_event())
        transitions = numpyro.sample("transitions", dist.Dirichlet(jnp.ones((2, 2))).to_event())
        rows = dist.StudentT(2, means).to_event(1)
        chain = vbem.HiddenChain(jnp.log(jnp.full(2, 0.5)), jnp.log(transitions), rows, vbem.Layout((200,)))
        numpyro.sample("x", chain, obs=x)

    fit = vbem.fit_program(robust, x, start={"means": [[1], [5]]})
    np.testing.assert_allclose(fit.draws["means"][0].mean(0)[:, 0], [0, 8], atol=0.3)
    assert (np.diag(fit.draws["transitions"][0].mean(0)) > 0.95).all()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: vbem.fit_program(lambda: numpyro.sample("z", dist.Bernoulli(0.5))), "Sum it out"),
        (lambda: vbem.fit_program(lambda: numpyro.param("p", 1.0)), "Give it a prior"),
        (lambda: vbem.fit_program(polynomial, 2, Y, start={"slope": 1}), "the sites are"),
        (lambda: vbem.fit_program(polynomial, 2, Y, method="vbem"), "method must be"),
        (lambda: vbem.fit_program(polynomial, 2, Y, method=vbem.SVI(guide="conjugate")), "own models"),
        (lambda: vbem.select_size(polynomial, [1, 2], Y, method="nuts"), "no bound"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(act, message):
    with pytest.raises(ValueError, match=message):
        act()
