"""Programs as NumPyro's users write them, against the sum over every labelling, and against Stan."""

import itertools
import json
from functools import partial

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import beta, i0, logsumexp, softmax

import vbem
from experiments import programs as study
from experiments.written_programs import CASES, STAN
from helpers import hamming

pytestmark = pytest.mark.usefixtures("unoptimised")

LABELS = np.array([0, 0, 1, 1])
STATES = np.repeat([0, 1, 0], [15, 15, 10])
LEVELS = np.random.default_rng(0).normal(10.0 * STATES - 5)


def enumerated(program, values):
    """NumPyro's own log density at these values, summed over every labelling."""
    labellings = jnp.array(list(itertools.product((0, 1), repeat=len(LABELS))))

    def given(z):
        return log_density(program, (), {}, values | {"z": z})[0]

    return jax.nn.logsumexp(jax.vmap(given)(labellings))


@pytest.mark.parametrize("name", CASES)
def test_a_written_program_has_its_closed_forms_and_the_density_that_enumeration_gives(name):
    program, arguments, closed_form = CASES[name]
    args = arguments(LABELS, np.random.default_rng(1))
    fit = vbem.fit_program(program, *args)
    assert set(fit.closed_form) == closed_form and fit.outcome == "converged"
    target, values = fit._posterior.target, {name: x[:5] for name, x in fit._posterior.values.items()}
    with jax.enable_x64(True):
        exact = jax.jit(jax.vmap(partial(enumerated, partial(program, *args))))(values)
    copies = 1 if target.units else 2 ** len(LABELS)
    np.testing.assert_allclose(
        target.summed(target.joint.at_values(values))[0], np.asarray(exact) - np.log(copies)
    )
    # Summing the labels out raises the bound, and on four rows not by much.
    assert -0.15 < fit.elbo().value - fit.elbo_trace[-1] < 2
    assert np.diff(fit.elbo_trace, prepend=-np.inf).min() > -1e-3


def test_the_evidence_and_the_draws_on_few_rows_are_those_of_a_sum_over_a_grid():
    x, grid = np.array([-1.5, -0.5, 0.3, 2.0]), np.linspace(-9, 9, 200)
    means = np.stack(np.meshgrid(grid, grid))
    joint = sum(
        stats.norm.pdf(x[:, None, None], means[list(z)]).prod(0) * beta(2 + sum(z), 6 - sum(z)) / beta(2, 2)
        for z in itertools.product((0, 1), repeat=4)
    ) * stats.norm.pdf(means, 0, 2).prod(0)
    fit = vbem.fit_program(CASES["known_variance"].program, x)
    assert fit.evidence().value == pytest.approx(np.log(joint.sum() * (grid[1] - grid[0]) ** 2), abs=0.25)
    gap = np.average(np.ptp(means, axis=0), weights=joint)
    assert np.ptp(fit.draws["means"], axis=-1).mean() == pytest.approx(gap, abs=0.2)


@pytest.mark.parametrize("name", STAN)
def test_the_defaults_give_stans_means_and_deviations(name, shared):
    table = study.against_stan(name, json.loads((shared / "posteriors" / f"{name}.json").read_text()))
    assert table["shift"].abs().max() < 0.25 and table["spread"].between(0.8, 1.2).all()


def test_a_prior_that_tells_the_states_apart_gains_nothing_from_relabelling():
    x, rng = np.array([1.8, 2.3, -1.2, -2.8]), np.random.default_rng(0)
    stay, means = rng.beta(4, 1, 100_000), rng.normal(0, 2, (2, 100_000))
    paths = [
        stay ** (n - 1)
        * (1 - stay) ** (n < 4)
        * stats.norm.pdf(x[:, None], means[[0] * n + [1] * (4 - n)]).prod(0)
        for n in range(1, 5)
    ]
    found = vbem.fit_program(CASES["left_to_right"].program, x).evidence()
    assert found.value == pytest.approx(np.log(sum(paths).mean()), abs=0.15)


def test_the_updates_of_several_conjugate_sites_are_the_textbooks():
    x = np.random.default_rng(0).normal(3, 2, 12)

    def program(x):
        mean, variance = (
            sample("mean", dist.Normal(1.0, 2.0)),
            sample("variance", dist.InverseGamma(2.0, 3.0)),
        )
        sample("x", dist.Normal(mean, jnp.sqrt(variance)), obs=x)

    shape, rate = 2 + 6, 3.0
    for _ in range(100):
        spread = 1 / (1 / 4 + 12 * shape / rate)
        centre = spread * (1 / 4 + x.sum() * shape / rate)
        rate = 3 + ((x - centre) ** 2 + spread).sum() / 2
    q = stats.norm(centre, spread**0.5), stats.invgamma(shape, scale=rate)
    squares = ((x - centre) ** 2 + spread).sum()
    bound = q[0].expect(stats.norm(1, 2).logpdf) + q[0].entropy() + q[1].entropy()
    bound += q[1].expect(
        lambda v: stats.invgamma.logpdf(v, 2, scale=3) - 6 * np.log(2 * np.pi * v) - squares / (2 * v)
    )
    assert vbem.fit_program(program, x, method="vbem").elbo_trace[-1] == pytest.approx(bound, abs=1e-5)


def test_a_label_site_reaches_the_estimators_kernels():
    def gmm(x):
        weights = sample("weights", dist.Dirichlet(jnp.ones(2)))
        with plate("component", 2):
            precision = sample("precision", dist.Wishart(4.0, rate_matrix=2 * jnp.eye(2)))
            mean = sample("mean", dist.MultivariateNormal(jnp.zeros(2), precision_matrix=0.05 * precision))
        with plate("row", len(x)):
            z = sample("z", dist.Categorical(weights))
            sample("x", dist.MultivariateNormal(mean[z], precision_matrix=precision[z]), obs=x)

    x = np.random.default_rng(0).normal(6 * STATES[:, None], size=(40, 2))
    estimator = vbem.GMM(
        2, prior=vbem.GaussianPrior([0.0, 0.0], 0.05, 4.0, [2.0, 2.0]), concentration=1.0
    ).fit(x)
    assert vbem.fit_program(gmm, x).elbo_trace[-1] == pytest.approx(estimator.elbo_, abs=1e-5)


def test_subjects_in_a_scan_keep_their_order_where_masks_end_them():
    def panel(x, seen):
        with plate("state", 2):
            moves, rates = sample("moves", dist.Dirichlet(jnp.ones(2))), sample("rates", dist.Gamma(1.0, 0.1))

        def step(z, row):
            with plate("subject", 3), handlers.mask(mask=row[1]):
                z = sample("z", dist.Categorical(moves[z]))
                sample("x", dist.Poisson(rates[z]), obs=row[0])
            return z, None

        with plate("subject", 3):
            first = sample("first", dist.Categorical(jnp.full(2, 0.5)))
        scan(step, first, (x, seen))

    states, seen = np.c_[STATES, 1 - STATES, STATES[::-1]], np.arange(40)[:, None] < [40, 25, 33]
    fit = vbem.fit_program(panel, np.random.default_rng(0).poisson(2 + 40 * states), seen)
    assert hamming(states.T[seen.T], fit.predict()[seen.T.ravel()]) == 0
    assert fit.segments().groupby("sequence")["length"].sum().tolist() == [40, 40, 40]


def test_each_subject_may_have_a_chain_of_its_own_with_masked_transitions():
    def subjects(series):
        moves = sample("moves", dist.Dirichlet(jnp.ones((2, 2)))) * np.array([[1, 1], [0, 1]])
        logs = jnp.log(jnp.eye(2)[0]), jnp.log(moves / moves.sum(1, keepdims=True))
        rows = dist.Normal(sample("means", dist.Normal(0.0, 10.0).expand([2])))
        for i, x in enumerate(series):
            sample(f"x{i}", vbem.HiddenChain(*logs, rows, vbem.Layout((len(x),))), obs=x)

    fit = vbem.fit_program(subjects, [-LEVELS[:30], -LEVELS[10:25]])
    np.testing.assert_array_equal(fit.predict(), np.append(STATES[:30], STATES[10:25]))
    # Of the moves from the first state, 18 stayed and 2 left.
    assert fit.draws["moves"][..., 0, 1].mean() == pytest.approx(3 / 22, abs=0.02)


def mixture(size, x):
    weights = sample("weights", dist.Dirichlet(jnp.ones(size)))
    with plate("component", size):
        means, scales = sample("means", dist.Normal(70.0, 20.0)), sample("scales", dist.HalfNormal(10.0))
    with plate("row", len(x)):
        z = sample("z", dist.Categorical(weights))
        sample("x", dist.Normal(means[z], scales[z]), obs=x)


def assert_matches_grid(fit, axes, log_joint):
    """`log_joint` holds a value for each point of the two sites' `axes`."""
    cell = np.prod([axis[1] - axis[0] for axis in axes.values()])
    assert fit.outcome == "converged"
    assert fit.evidence().value == pytest.approx(logsumexp(log_joint) + np.log(cell), abs=0.2)
    for (name, axis), mass in zip(axes.items(), (softmax(log_joint).sum(k) for k in (1, 0)), strict=True):
        deviation = np.sqrt(mass @ (axis - mass @ axis) ** 2)
        assert fit.draws[name].mean() == pytest.approx(mass @ axis, abs=0.2 * deviation)
        assert fit.draws[name].std() == pytest.approx(deviation, rel=0.15)


class JittedPoisson(dist.Poisson):
    def log_prob(self, value):
        return jax.jit(lambda rate: dist.Poisson(rate).log_prob(value))(self.rate)


@pytest.mark.parametrize("poisson", [dist.Poisson, JittedPoisson])
def test_a_label_may_switch_a_rate_off(poisson):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2.0, 100) * (rng.random(100) < 0.6)

    def zero_inflated(y):
        share, rate = sample("share", dist.Beta(1.0, 1.0)), sample("rate", dist.Gamma(2.0, 0.5))
        with plate("row", len(y)):
            sample("y", poisson(sample("z", dist.Bernoulli(share)) * rate), obs=y)

    axes = {"share": np.linspace(0.0025, 0.9975, 200), "rate": np.linspace(0.5, 5, 200)}
    share, rate = axes["share"][:, None, None], axes["rate"][:, None]
    rows = np.log(share * stats.poisson.pmf(counts, rate) + (1 - share) * (counts == 0))
    log_joint = rows.sum(-1) + stats.gamma.logpdf(axes["rate"], 2, scale=2)
    assert_matches_grid(vbem.fit_program(zero_inflated, counts), axes, log_joint)


def test_the_dead_stay_dead_and_unseen_in_a_scan():
    rng = np.random.default_rng(0)
    seen = np.cumprod(rng.random((5, 80)) < 0.8, 0) * (rng.random((5, 80)) < 0.5)

    def recapture(y):
        survival, capture = sample("survival", dist.Uniform(0, 1)), sample("capture", dist.Uniform(0, 1))

        def step(alive, row):
            with plate("animal", y.shape[1]):
                alive = sample("alive", dist.Bernoulli(survival * alive))
                sample("y", dist.Bernoulli(capture * alive), obs=row)
            return alive, None

        scan(step, jnp.ones(y.shape[1], int), y)

    axes = dict.fromkeys(("survival", "capture"), np.linspace(0.0025, 0.9975, 200))
    survival, capture, alive, dead = axes["survival"][:, None, None], axes["capture"][:, None], 1.0, 0.0
    for row in seen:
        dead = (dead + alive * (1 - survival)) * (1 - row)
        alive = alive * survival * np.where(row, capture, 1 - capture)
    assert_matches_grid(vbem.fit_program(recapture, seen), axes, np.log(alive + dead).sum(-1))


def test_a_component_need_not_hold_every_row_in_its_support():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(size=70), rng.gamma(5.0, size=30)])

    def noise_and_signal(x):
        share, shape = sample("share", dist.Beta(1.0, 1.0)), sample("shape", dist.Exponential(0.2))
        weights, components = jnp.array([1 - share, share]), [dist.Normal(), dist.Gamma(shape)]
        with plate("row", len(x)):
            sample(
                "x",
                dist.MixtureGeneral(dist.Categorical(weights), components, support=dist.constraints.real),
                obs=x,
            )

    axes = {"share": np.linspace(0.0025, 0.9975, 200), "shape": np.linspace(1, 10, 200)}
    share, shape = axes["share"][:, None, None], axes["shape"][:, None]
    rows = np.log((1 - share) * stats.norm.pdf(x) + share * stats.gamma.pdf(x, shape))
    log_joint = rows.sum(-1) + stats.expon.logpdf(axes["shape"], scale=5)
    assert_matches_grid(vbem.fit_program(noise_and_signal, x), axes, log_joint)


@pytest.mark.parametrize(
    ("prior", "cut", "method"),
    [
        (partial(dist.VonMises, 0.0, 1e-6), np.pi, "auto"),
        (partial(dist.Uniform, 0.0, 2 * np.pi), 0.0, "nuts"),
    ],
)
def test_the_posterior_of_an_angle_may_lie_across_the_ends_of_its_interval(prior, cut, method):
    turns = np.random.default_rng(0).vonmises(cut, 1.0, 50)

    def heading(y):
        mean = sample("mean", prior())
        with plate("row", len(y)):
            sample("y", dist.VonMises(mean, 1.0), obs=y)

    fit, total = vbem.fit_program(heading, turns, method=method), np.exp(1j * turns).sum()
    # The posterior is a von Mises about the rows' mean direction, whose concentration is their resultant.
    errors, exact = np.angle(np.exp(1j * fit.draws["mean"]) / total), stats.vonmises(abs(total))
    assert abs(errors.mean()) < 0.2 * exact.std() and errors.std() == pytest.approx(exact.std(), rel=0.1)
    assert prior().support(fit.draws["mean"]).all()
    evidence = np.log(i0(abs(total))) - len(turns) * np.log(2 * np.pi * i0(1.0))
    assert fit.evidence().value == pytest.approx(evidence, abs=0.1)


def test_svi_counts_components_in_natural_units():
    fit = vbem.select_size(mixture, [1, 2], 70 + 3 * LEVELS, method="svi")
    assert fit.size == 2 and hamming(STATES, fit.predict()) == 0
    np.testing.assert_allclose(fit.selection["correction"], [0, np.log(2)])
    np.testing.assert_allclose(fit.selection["q"], softmax(fit.selection["evidence"]))


def test_arviz_gets_chains_with_one_labelling_and_plates_as_dimensions():
    # The components overlap so much that a chain passes between the labellings.
    x = np.random.default_rng(0).normal(3.0 * np.tile([-1, 1], 3))[:, None] / 2
    program = CASES["known_variance"].program
    data = vbem.fit_program(lambda x: program(x[:, 0]), x, method=vbem.NUTS(n_chains=2)).to_arviz()
    means = data.posterior["means"]
    assert means.dims == ("chain", "draw", "component") and data.posterior["z"].dims[2:] == ("row",)
    assert (
        np.ptp(means.mean(["chain", "draw"]).values) > 1.5
        and az.rhat(means.to_dataset())["means"].max() < 1.02
    )
    assert float(data.prior_predictive["x"].std()) == pytest.approx(5**0.5, rel=0.1)
    # Sampled labels follow their probabilities given each draw's parameters.
    logs = np.log(data.posterior["weights"].values)[:, :, None] + stats.norm.logpdf(
        x, means.values[:, :, None]
    )
    np.testing.assert_allclose(
        data.posterior["z"].mean(["chain", "draw"]), softmax(logs, -1)[..., 1].mean((0, 1)), atol=0.05
    )
    np.testing.assert_allclose(data.log_likelihood["x"], logsumexp(logs, -1))


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_rows_that_share_a_label_have_one_term_and_one_column_has_its_loo_pit():
    def program(x):
        rows = dist.Normal(sample("means", dist.Normal(0.0, 9.0).expand([2, 1]))).to_event(1)
        for name, duration in (("alone", 1), ("blocks", 5)):
            sample(
                name, vbem.HiddenBlocks(jnp.log(jnp.full(2, 0.5)), rows, vbem.Layout((38,)), duration), obs=x
            )

    data = vbem.fit_program(program, LEVELS[:38, None]).to_arviz()
    terms = stats.norm.logpdf(LEVELS[:38, None], data.posterior["means"].values[0, 3, :, 0])
    blocks = logsumexp(np.add.reduceat(terms, np.arange(0, 38, 5)), axis=1) + np.log(0.5)
    np.testing.assert_allclose(data.log_likelihood["blocks"][0, 3], blocks)
    assert hamming(STATES[:38], data.posterior["blocks_labels"].values[0, 3]) == 0
    shares = (
        az.loo_pit(data, y="alone") if az.__version__ < "1" else az.loo_pit(data, var_names="alone")["alone"]
    )
    assert np.shape(shares) == (38,) and stats.kstest(shares, "uniform").pvalue > 0.01


def test_svi_finds_the_exact_evidence_of_300_latent_values():
    def hierarchy(y):
        mean = sample("mean", dist.Normal(0.0, 10.0))
        with plate("unit", len(y)):
            sample("y", dist.Normal(sample("effects", dist.Normal(mean, 1.0)), 1.0), obs=y)

    y = np.random.default_rng(0).normal(2, 2**0.5, 300)
    exact = stats.multivariate_normal(cov=100 + 2 * np.eye(300)).logpdf(y)
    assert vbem.fit_program(hierarchy, y, method="svi").elbo().value == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("is_used", [False, True])
def test_obs_mask_in_a_table_of_floats_and_booleans_gives_the_evidence_of_what_was_seen(is_used):
    def program(table):
        mean = sample("mean", dist.Normal(0.0, 10.0))
        y = sample("y", dist.Normal(mean).expand([len(table)]), obs=table[:, 0], obs_mask=table[:, 1] > 0)
        if is_used:
            sample("echo", dist.Normal(y[0]), obs=0.5)

    seen = np.arange(12) % 4 > 0
    y = np.append(LEVELS[:12][seen], [0.5] * is_used)
    exact = stats.multivariate_normal(cov=100 + np.diag([1] * 9 + [2] * is_used)).logpdf(y)
    fit = vbem.fit_program(program, pd.DataFrame({"y": np.where(seen, LEVELS[:12], np.nan), "seen": seen}))
    assert exact - 0.3 < fit.elbo_trace[-1] < exact + 1e-9
    assert fit.evidence().value == pytest.approx(exact, abs=0.02)


def test_new_rows_never_meet_the_covariates_that_were_fitted():
    def regression(y, price):
        slopes = sample("slopes", dist.Normal(0.0, 5.0).expand([2]))
        with plate("row", len(y)):
            sample("y", dist.Normal(price * slopes[sample("z", dist.Bernoulli(0.5))], 0.3), obs=y)

    sign, (old, new) = 4.0 * STATES - 2, np.random.default_rng(0).choice([-1.0, 1.0], (2, 40))
    fit = vbem.fit_program(regression, sign * old, old)
    assert hamming(STATES, fit.predict(sign * new, new)) == 0
    with pytest.raises(ValueError, match="argument 2 has a value for each fitted row"):
        fit.predict(sign * new)
    with pytest.raises(ValueError, match="covariates of its own"):
        vbem.fit_program(lambda y: regression(y, old), sign * old).predict(sign * new)


def two_labels(x):
    means = sample("means", dist.Normal().expand([2, 2]))
    with plate("row", len(x)):
        a, b = (sample(name, dist.Bernoulli(0.5)) for name in "ab")
        sample("x", dist.Normal(means[a, b]), obs=x)


def counts(x):
    rows = dist.Poisson(sample("rates", dist.LogNormal().expand([2])))
    sample("visits", vbem.HiddenBlocks(jnp.log(jnp.full(2, 0.5)), rows, vbem.Layout((len(x),))), obs=x)


@pytest.mark.parametrize(
    ("program", "x", "message"),
    [
        (two_labels, LEVELS, "'x' depends on several labels"),
        (counts, np.array([1, np.nan, -2]), "'visits' lie outside .* in 1 of 3 places. The first is -2"),
        (partial(mixture, 2), np.array([1, np.nan, 2]), "'x' lie outside .* obs_mask"),
    ],
)
def test_what_has_no_density_or_no_sum_is_refused_by_its_name(program, x, message):
    with pytest.raises(ValueError, match=message):
        vbem.fit_program(program, x)
