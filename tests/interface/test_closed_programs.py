"""The public programs, and the closed form that is read from a program's trace."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import gammaln, logsumexp

import vbem
from helpers import hamming, simulate
from vbem import programs

pytestmark = pytest.mark.usefixtures("unoptimised")

X, LABELS = simulate(0, size=2, n=60, gap=14, stay=0.85)
PRIOR = vbem.GaussianPrior([0.0, 0.0], 0.05, 4.0, [2.0, 2.0])
STATES = np.tile(np.repeat([0, 1], [20, 10]), 2)
COUNTS = np.random.default_rng(0).poisson(np.array([3, 60])[STATES])
FIXED = {"prior": PRIOR, "concentration": 1.0}


@pytest.mark.parametrize(
    ("program", "options", "estimator"),
    [
        (programs.gmm, {}, vbem.GMM(2, **FIXED)),
        (programs.block_hmm, {"duration": 3}, vbem.HMM(2, blocks=True, min_duration=3, **FIXED)),
        (programs.hmm, {"stickiness": 4.0, "lengths": [40, 20]}, vbem.HMM(2, stickiness=4.0, **FIXED)),
        (
            programs.ihmm,
            {"alpha": 2.0, "stickiness": 3.0},
            vbem.IHMM(2, alpha=2, stickiness=3, ar_order=0, prior=PRIOR),
        ),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
@pytest.mark.filterwarnings("ignore:The truncation")
def test_a_public_program_has_its_estimators_bound_and_its_own_monte_carlo_elbo(program, options, estimator):
    x = (
        X
        if "duration" not in options
        else np.repeat(X[::3], 3, axis=0) + np.random.default_rng(0).normal(size=X.shape)
    )
    fit = vbem.fit_program(program, 2, x, prior=PRIOR, method="vbem", **options)
    estimator.fit(x, **{name: options[name] for name in options if name == "lengths"})
    assert fit.elbo_trace[-1] == pytest.approx(estimator.elbo_, abs=1e-6)
    # The labels are certain, so that summing them out adds nothing.
    assert fit.elbo().value == pytest.approx(estimator.elbo_, abs=1e-4)
    assert hamming(estimator.labels_, fit.predict()) == 0


@pytest.mark.parametrize("program", [programs.gmm, programs.block_hmm, programs.hmm, programs.ihmm])
def test_numpyro_simulates_from_a_public_program_and_draws_its_graph(program):
    model = functools.partial(program, 3, prior=PRIOR, lengths=[7])
    assert np.isfinite(
        jax.jit(Predictive(model, num_samples=2))(jax.random.key(0))["x"].reshape(2, 7, 2)
    ).all()
    parents = numpyro.infer.inspect.get_model_relations(program, (3, X))["sample_sample"]["x"]
    assert {"means", "precision_factor"} < set(parents)


def test_a_program_without_rows_draws_their_labels_at_a_site_whose_sum_is_the_likelihood():
    model = functools.partial(programs.hmm, 2, prior=PRIOR, lengths=[3], min_duration=2)
    drawn = {name: value[0] for name, value in Predictive(model, num_samples=1)(jax.random.key(0)).items()}
    assert drawn["z"].shape == (3,) and drawn["z"][0] == drawn["z"][1]
    paths = jnp.array(list(itertools.product([0, 1], repeat=3)))
    joint = jax.jit(jax.vmap(lambda z: log_density(model, (), {}, drawn | {"z": z})[0]))(paths)
    summed_out = jax.jit(lambda: log_density(model, (np.asarray(drawn["x"]),), {}, drawn)[0])()
    assert logsumexp(joint) == pytest.approx(float(summed_out), abs=1e-3)


def test_numpyros_own_drivers_fit_a_public_program():
    model, key = (
        functools.partial(programs.hmm, 2, COUNTS, prior=programs.default_prior(COUNTS, "poisson")),
        jax.random.key(0),
    )
    start = numpyro.infer.init_to_value(values={"rates": jnp.array([[2.0], [40.0]])})
    guide = autoguide.AutoNormal(model, init_loc_fn=start)
    result = SVI(model, guide, numpyro.optim.Adam(0.03), Trace_ELBO()).run(key, 400, progress_bar=False)
    sampler = MCMC(NUTS(model, init_strategy=start), num_warmup=60, num_samples=60, progress_bar=False)
    sampler.run(key)
    for rates in (guide.median(result.params)["rates"], sampler.get_samples()["rates"].mean(0)):
        np.testing.assert_allclose(rates[:, 0], [COUNTS[k == STATES].mean() for k in (0, 1)], rtol=0.1)


def counts(size, y, concentration=1.0, link=lambda rate: rate, prior=dist.Gamma):
    share = numpyro.sample("pi", dist.Dirichlet(concentration * jnp.ones(size)))
    with numpyro.plate("k", size):
        rate = numpyro.sample("lam", prior(2.0, 0.1))
    with numpyro.plate("n", len(y)):
        numpyro.sample(
            "obs", dist.MixtureSameFamily(dist.Categorical(share), dist.Poisson(link(rate))), obs=y
        )


def log_dirichlet_multinomial(concentration, n):
    return (
        (gammaln(concentration + n) - gammaln(concentration)).sum()
        - gammaln((concentration + n).sum())
        + gammaln(concentration.sum())
    )


def count_evidence(y):
    spread = stats.multinomial.logpmf(y, y.sum(), np.full(len(y), 1 / len(y)))
    return stats.nbinom.logpmf(y.sum(), 2.0, 0.1 / (0.1 + len(y))) + spread


def test_a_program_from_scratch_gets_the_exact_evidence_under_its_own_uneven_prior():
    concentration = np.array([5.0, 30.0])
    fit = vbem.fit_program(counts, 2, COUNTS, concentration, method="vbem")
    np.testing.assert_array_equal(fit.predict(), 1 - STATES)
    exact = log_dirichlet_multinomial(concentration, np.array([20, 40])) + sum(
        count_evidence(COUNTS[k == STATES]) for k in (0, 1)
    )
    assert fit.elbo_trace[-1] == pytest.approx(exact, abs=1e-5)
    np.testing.assert_allclose(fit.draws["pi"][0].mean(0), np.array([25, 70]) / 95, atol=0.01)
    assert fit.predict([1, 70, 2]).tolist() == [1, 0, 1] and fit.khat < 0.7
    assert fit.to_arviz().log_likelihood["obs"].shape == (1, 1000, 60)


def test_the_designs_gaussian_program_in_numpyros_own_terms():
    def gmm(x):
        weights = numpyro.sample("w", dist.Dirichlet(jnp.ones(2)))
        with numpyro.plate("component", 2):
            precision = numpyro.sample("p", dist.Wishart(4.0, rate_matrix=2 * jnp.eye(2)))
            mean = numpyro.sample(
                "m", dist.MultivariateNormal(jnp.zeros(2), precision_matrix=0.05 * precision)
            )
        rows = dist.MultivariateNormal(mean, precision_matrix=precision)
        numpyro.sample("x", vbem.HiddenBlocks(jnp.log(weights), rows, vbem.Layout((len(x),))), obs=x)

    x = np.where(np.arange(120).reshape(60, 2) == 7, np.nan, X)
    fit, estimator = vbem.fit_program(gmm, x, method="vbem"), vbem.GMM(2, **FIXED).fit(x)
    assert fit.elbo_trace[-1] == pytest.approx(estimator.elbo_, abs=1e-4)
    assert 0 < fit.elbo().value - estimator.elbo_ < 0.3


def test_normal_and_gamma_sites_give_the_diagonal_closed_form():
    def levels(x):
        moves = numpyro.sample("A", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
        first = numpyro.sample("first", dist.Dirichlet(jnp.ones(2)))
        deviation = numpyro.sample("tau", dist.Gamma(1.5, 1.0).expand([2, 2]).to_event()) ** -0.5
        mean = numpyro.sample("mu", dist.Normal(0, deviation / 0.05**0.5).to_event())
        rows = dist.Normal(mean, deviation).to_event(1)
        numpyro.sample("x", vbem.HiddenChain(jnp.log(first), jnp.log(moves), rows, vbem.Layout((60,))), obs=x)

    fit = vbem.fit_program(levels, X, method="vbem")
    assert fit.elbo_trace[-1] == pytest.approx(
        vbem.HMM(2, covariance_type="diag", **FIXED).fit(X).elbo_, abs=1e-6
    )


def with_more(extra):
    return lambda size, y: (counts(size, y), extra())


@pytest.mark.parametrize(
    ("program", "site"),
    [
        (functools.partial(counts, prior=dist.LogNormal), "lam"),
        (functools.partial(counts, link=lambda rate: rate + 1), "lam"),
        (functools.partial(counts, link=lambda rate: jnp.minimum(rate, 50.0)), "lam"),
        (with_more(lambda: numpyro.sample("spare", dist.Laplace())), "spare"),
        (lambda size, y: counts(size, y, numpyro.sample("alpha", dist.Exponential())), "alpha"),
    ],
)
def test_what_breaks_conjugacy_is_named(program, site):
    with pytest.raises(ValueError, match=f"'{site}' breaks conjugacy.*SVI"):
        vbem.fit_program(program, 2, COUNTS, method="vbem")


def test_what_a_program_adds_to_one_of_the_estimators_models_counts_in_its_bound():
    def bound(program):
        return vbem.fit_program(program, 2, COUNTS, method="vbem").elbo_trace[-1]

    # The first is fitted site by site, and the second by the hand-derived kernels.
    assert bound(with_more(lambda: numpyro.factor("bonus", 1.0))) == pytest.approx(
        bound(counts) + 1, abs=1e-6
    )


def test_the_closed_form_selects_the_size_of_a_program():
    fit = vbem.select_size(counts, [1, 2, 3], COUNTS, method="vbem")
    assert fit.size == 2 and fit.selection["elbo"][0] == pytest.approx(count_evidence(COUNTS), abs=1e-6)
    np.testing.assert_allclose(fit.selection["correction"][:2], [0, np.log(2)])


def test_methods_compare_on_a_program():
    prior = programs.default_prior(COUNTS, "poisson")
    comparison = vbem.compare(programs.hmm, 2, COUNTS, prior=prior)
    table = comparison.table
    assert 0 < table["elbo"]["vbem"] - table["elbo"]["svi"] < 1 and (table["agreement"] == 1).all()
    # The last fifth of the rows, under the rates of the others: a change of state, and nine more.
    rates = np.bincount(STATES[:48], COUNTS[:48]) / np.bincount(STATES[:48])
    truth = stats.poisson.logpmf(COUNTS[48:], rates[STATES[48:]]).sum() + np.log(0.05 * 0.9**9)
    np.testing.assert_allclose(table["held_out"], truth / 12, atol=0.3)
    assert table["largest_shift"].max() < 0.5
    assert len(comparison.plot().axes) == 7
