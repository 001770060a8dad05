"""The contract of the families with a parameter that is integrated out, against quadrature of their own."""

import functools

import numpy as np
import pytest
from scipy import special, stats

from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.generic.bounds import log_weights_of
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.starts import statistics_of
from vbem.models.emissions import FAMILIES
from vbem.models.emissions.categorical import Categorical
from vbem.models.emissions.columns import Options
from vbem.models.emissions.product import Product
from vbem.models.model import Model

pytestmark = pytest.mark.usefixtures("unoptimised")

RNG = np.random.default_rng(0)
DATA = {
    "gamma": RNG.gamma(3, 2, 40),
    "lognormal": RNG.lognormal(1, 0.5, 40),
    "negative-binomial": RNG.negative_binomial(2, 0.2, 40).astype(float),
    "von-mises": RNG.vonmises(3, 4, 40),
    "categorical": RNG.choice([2.0, 5.0, 7.0], 40),
    "student": RNG.standard_t(3, 40),
}


@functools.cache
def fitted(name, size=1, point=False, kind="full"):
    x = np.append(DATA[name], np.nan)[:, None]
    rows = Rows.single(np.hstack([x, np.roll(x, 7)]) if size > 1 else x)
    scaling, prior = FAMILIES[name](rows.profile(), Options(kind))
    model = Model.of_size(size, prior.scaled(1e-9) if point else prior)
    data = Data(rows, model, scaling)
    start = statistics_of(data, model, np.arange(41) % size, np.random.default_rng(0), point)
    return data, iterate(data, model, start, Settings(400, 1e-13, point))


def by_quadrature(log_prior, log_likelihood):
    return special.logsumexp(log_prior + log_likelihood) - special.logsumexp(log_prior)


def midpoints(low, high, n):
    return low + (high - low) * (np.arange(n) + 0.5) / n


def evidence(name, x, prior):
    if name == "gamma":
        # The prior of the shape, and then the rate's given the shape.
        a, (n, logs, total) = np.exp(midpoints(*prior.limits, 3000))[:, None], prior.natural[0]
        shapes = (
            special.gammaln(n * a) + a * (logs - n * np.log(total)) - n * special.gammaln(a) + np.log(a)
        )[:, 0]
        b = a / x.mean() * np.exp(midpoints(-8, 4, 1500))
        joint = stats.gamma.logpdf(b, n * a, scale=1 / total) + np.log(b * 12 / 1500)
        joint += len(x) * (a * np.log(b) - special.gammaln(a)) + (a - 1) * np.log(x).sum() - b * x.sum()
        return by_quadrature(shapes, special.logsumexp(joint, 1))
    if name == "negative-binomial":
        r, p = np.exp(midpoints(*prior.limits, 300))[:, None], special.expit(midpoints(-9, 7, 400))
        joint = stats.beta.logpdf(p, prior.natural[0, 0] * r, 1) + np.log(p * (1 - p) * 16 / 400)
        joint += stats.nbinom.logpmf(x[:, None, None], r, p).sum(0)
        return by_quadrature(np.zeros(300), special.logsumexp(joint, 1))
    if name == "von-mises":
        kappa, direction = np.exp(midpoints(*prior.limits, 1000))[:, None], midpoints(-np.pi, np.pi, 200)
        log_prior = -prior.natural[0, 0] * (np.log(special.i0e(kappa)) + kappa) + 0 * direction
        return by_quadrature(log_prior, stats.vonmises.logpdf(x[:, None, None], kappa, direction).sum(0))
    if name == "lognormal":
        logs = prior.logs
        shape = (logs.precision.scale / logs.precision.dof) * (np.eye(len(x)) + 1 / logs.mean_precision)
        return (
            stats.multivariate_t.logpdf(np.log(x) - logs.mean, None, shape, logs.precision.dof[0])
            - np.log(x).sum()
        )
    counts = np.unique(x, return_counts=True)[1]
    return (
        stats.dirichlet_multinomial.logpmf(counts, [0.5] * 3, len(x))
        - special.gammaln(len(x) + 1)
        + special.gammaln(counts + 1).sum()
    )


@pytest.mark.parametrize("name", [name for name in DATA if name != "student"])
def test_one_component_has_the_exact_evidence_and_so_has_its_program(name):
    data, fit = fitted(name)
    assert fit.bound == pytest.approx(evidence(name, DATA[name], fit.model.emission), abs=1e-3)
    np.testing.assert_allclose(log_weights_of(fit, data, 50, 0), fit.bound, atol=1e-6)


def test_a_student_bound_lies_just_below_the_evidence():
    data, fit = fitted("student")
    core, x = fit.model.emission.core, data.scaling.apply(DATA["student"][:, None])[:, 0]
    mean, variance, dof = np.meshgrid(
        midpoints(-1, 1, 40), np.exp(midpoints(-4, 1.5, 40)), np.exp(midpoints(0, np.log(100), 30))
    )
    joint = stats.t.logpdf(x[:, None, None, None], dof, mean, np.sqrt(variance)).sum(0) + np.log(
        2 / 40 * 5.5 / 40 / 30 * variance
    )
    joint += stats.norm.logpdf(mean, 0, np.sqrt(variance / core.mean_precision))
    joint += stats.invgamma.logpdf(variance, core.precision.dof / 2, scale=core.precision.scale[0, 0] / 2)
    exact = special.logsumexp(joint) + data.log_jacobian
    assert exact - 2 < fit.bound < log_weights_of(fit, data, 1000, 0).mean() < exact


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("gamma", lambda x: -stats.gamma.nnlf(stats.gamma.fit(x, floc=0), x)),
        ("von-mises", lambda x: -stats.vonmises.nnlf(stats.vonmises.fit(x, fscale=1), x)),
        ("student", lambda x: -stats.t.nnlf(stats.t.fit(x), x)),
        (
            "negative-binomial",
            lambda x: max(
                stats.nbinom.logpmf(x, r, r / (r + x.mean())).sum() for r in np.arange(0.5, 6, 0.005)
            ),
        ),
    ],
)
def test_a_point_estimate_is_scipys(name, best):
    fit = fitted(name, point=True)[1]
    assert fit.bound + fit.kl_divergence == pytest.approx(best(DATA[name]), abs=1e-3)


@pytest.mark.parametrize(("name", "kind"), [*((name, "full") for name in DATA), ("student", "diag")])
def test_with_two_components_and_gaps_the_bound_never_falls_and_stays_below_the_programs(name, kind):
    data, fit = fitted(name, 2, kind=kind)
    assert np.diff(fit.trace).min() > -1e-8 and fit.trace[-1] > fit.trace[0]
    assert fit.bound < np.median(log_weights_of(fit, data, 200, 0)) < fit.bound + 6


def test_a_part_that_is_constant_in_some_rows_does_not_swamp_their_start():
    product = Product.over((Categorical.of(np.array([[0.0, 1.0]])),) * 2, [np.array([0]), np.array([1])])
    points = product.locate(product.design(np.array([[1.0, 0.0], [1.0, 1.0]]), np.zeros(2, int)))
    np.testing.assert_allclose(points, [[0, 1, 2, 0], [0, 1, 0, 2]])
