import jax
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
    stays = fit.segments()
    assert stays["state"].tolist() == [0, 1, 0, 1] and np.abs(stays["start"] - [0, 50, 100, 150]).max() <= 1
    np.testing.assert_allclose(fit.predict_proba([[0.0], [0.0], [np.nan]])[:, 0], 1, atol=0.05)
    future, labels = fit.forecast(3)
    assert future.shape == (200, 3, 1) and labels.mean() > 0.9 and abs(np.median(future) - 8) < 0.5


def test_transitions_may_follow_a_covariate_across_missing_rows():
    rng, push = np.random.default_rng(0), np.tile(np.repeat([-1.0, 1.0], 10), 10)
    states = np.append(0, rng.random(199) < 1 / (1 + np.exp(-3 * push[:-1]))).astype(int)
    x = np.where(np.arange(200) % 7 == 3, np.nan, 6 * states + rng.normal(size=200))

    def driven(x, push):
        slope = numpyro.sample("slope", dist.Normal(0, 5))
        logs = jax.nn.log_softmax(slope * push[:, None, None] * jnp.array([[0.0, 1.0]] * 2))
        rows = dist.Normal(jnp.array([0.0, 6.0]))
        numpyro.sample(
            "x", vbem.HiddenChain(jnp.log(jnp.full(2, 0.5)), logs, rows, vbem.Layout((len(x),))), obs=x
        )

    fit = vbem.fit_program(driven, x, push)
    assert fit.draws["slope"].mean() == pytest.approx(3, abs=0.7)
    assert fit.predict(np.full(3, np.nan), np.array([1.0, -1.0, 0.0]))[1:].tolist() == [1, 0]
    terms = fit.to_arviz().log_likelihood["x"]
    assert terms.shape == (1, 1000, 200) and np.abs(terms[..., 3::7]).max() < 1e-9
    with pytest.raises(ValueError, match="future covariates"):
        fit.forecast(2)


def truncated(y):
    low = numpyro.sample("w", dist.Normal(0, 3))
    numpyro.sample("y", dist.Normal(numpyro.sample("v", dist.TruncatedNormal(0, 3, low=low))), obs=y)


def nested(y):
    high = numpyro.sample("w", dist.Exponential(0.2))
    numpyro.sample("y", dist.Normal(numpyro.sample("v", dist.Uniform(0, high))), obs=y)


def uniform_rows(y):
    numpyro.sample("y", dist.Uniform(0, numpyro.sample("high", dist.Exponential())), obs=y)


@pytest.mark.parametrize(
    ("program", "y", "prior"),
    [
        (
            truncated,
            Y - 4,
            lambda w, v: stats.norm.pdf([w, v], 0, 3).prod(0) * (v > w) / stats.norm.sf(w, 0, 3),
        ),
        (nested, Y + 2, lambda w, v: stats.expon.pdf(w, 0, 5) * ((v > 0) & (v < w)) / np.abs(w)),
    ],
)
def test_a_support_may_depend_on_another_site(program, y, prior):
    w, v = np.meshgrid(np.arange(-19.995, 40, 0.02), np.arange(-6, 6, 0.01))
    joint = prior(w, v) * np.exp(stats.norm.logpdf(y, v[:, :1]).sum(1))[:, None]
    fit = vbem.fit_program(program, y)
    assert set(fit.draws) == {"w", "v"}
    assert fit.draws["v"].mean() == pytest.approx((joint * v).sum() / joint.sum(), abs=0.1)
    assert -1.5 < fit.elbo().value - np.log(joint.sum() * 0.02 * 0.01) < 0


def test_the_draws_of_a_centred_hierarchy_fill_its_funnel():
    """Rubin's eight schools."""
    y, error = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def schools(y):
        mean, spread = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("spread", dist.HalfCauchy(5))
        with numpyro.plate("school", 8):
            numpyro.sample(
                "y", dist.Normal(numpyro.sample("effect", dist.Normal(mean, spread)), error), obs=y
            )

    grid = np.linspace(0.05, 60, 600)
    weight = [stats.multivariate_normal(cov=25 + np.diag(error**2 + each**2)).pdf(y) for each in grid]
    exact_mean = np.average(grid, weights=weight * stats.cauchy.pdf(grid, 0, 5))
    assert vbem.fit_program(schools, y).draws["spread"].mean() == pytest.approx(exact_mean, abs=0.6)


def test_a_subsampled_plate_is_scored_on_all_its_rows():
    def subsampled(y):
        mean = numpyro.sample("mean", dist.Normal(0, 10))
        with numpyro.plate("row", len(y), subsample_size=5) as index:
            numpyro.sample("y", dist.Normal(mean), obs=jnp.asarray(y)[index])

    assert vbem.fit_program(subsampled, Y).elbo().value == pytest.approx(exact(1, Y)[0], abs=0.05)


@pytest.mark.parametrize("method", ["svi", vbem.NUTS(n_chains=1)], ids=["svi", "nuts"])
def test_an_improper_site_named_energy_with_no_plate(method):
    def flat(y):
        energy = numpyro.sample("energy", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(energy), obs=y)

    data = vbem.fit_program(flat, Y, method=method).to_arviz()
    assert float(data.posterior["energy"].mean()) == pytest.approx(Y.mean(), abs=0.05)
    assert data.posterior_predictive["y"].shape[2:] == Y.shape
    assert float(data.posterior_predictive["y"].std("y_dim_0").mean()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: vbem.fit_program(lambda: numpyro.sample("z", dist.Bernoulli(0.5))), "nothing to fit"),
        (lambda: vbem.fit_program(lambda: numpyro.param("p", 1.0)), "Give it a prior"),
        (lambda: vbem.fit_program(polynomial, 2, Y, start={"slope": 1}), "the sites are"),
        (lambda: vbem.fit_program(polynomial, 2, Y, method="map"), "method must be"),
        (lambda: vbem.fit_program(lambda: numpyro.sample("n", dist.Poisson(2.0))), "'n' is a hidden Poisson"),
        (lambda: vbem.fit_program(polynomial, 2, Y, method=vbem.SVI(batch_size=9)), "own models"),
        (lambda: vbem.fit_program(uniform_rows, np.abs(Y)), "observed site 'y' depends on a latent"),
        (lambda: vbem.fit_program(polynomial, 2, Y, method=vbem.SVI(guide="conjugate")), "breaks conjugacy"),
        (lambda: vbem.select_size(polynomial, [1, 2], Y, method="nuts"), "no bound"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(act, message):
    with pytest.raises(ValueError, match=message):
        act()
