"""Each term's kernel, program and predictive, against SciPy's densities at the fit's own parameters."""

import jax
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.generic.observed import log_likelihoods
from vbem.inference.posterior.predictive import log_predictive
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.starts import statistics_of
from vbem.models.emissions import default_family
from vbem.models.emissions.columns import Options
from vbem.models.emissions.terms import piles_of, with_terms
from vbem.models.emissions.terms.box import Plateau
from vbem.models.emissions.terms.piles import find_piles, without_piles
from vbem.models.model import Model

pytestmark = pytest.mark.usefixtures("unoptimised")

RNG = np.random.default_rng(0)


def fitted(x, families, width=None, **options):
    """One component by maximum likelihood, and its log likelihood by the kernel, program and predictive."""
    rows, options = Rows.single(x), Options(families=families, **options)
    sample = Rows.single(x[:, :width]).profile()
    piles = piles_of(sample, options)
    sample = sample.mapped(lambda values: without_piles(values, piles))
    scaling, prior = default_family(sample, options)
    piles = [pile.in_units(scaling) for pile in piles]
    model = Model.of_size(
        1, with_terms(prior.scaled(1e-9), sample.mapped(scaling.apply), piles, options, 1e-9)
    )
    data = Data(rows, model, scaling)
    start = statistics_of(data, model, np.zeros(len(x), int), RNG, True)
    fit = iterate(data, model, start, Settings(500, 1e-12, True))
    assert fit.outcome == "converged"
    by_program = log_likelihoods(data, model, fit.parameter_draws(1, 0))[0]
    by_predictive = log_predictive(data, model, fit.posterior, True).sum() + data.log_jacobian
    return fit.in_data_units, np.array([fit.bound + fit.kl_divergence, by_program, by_predictive])


def highest(log_likelihood, start):
    return optimize.minimize(lambda p: -log_likelihood(*p), start, method="Nelder-Mead", tol=1e-9)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_rounded_values_have_the_likelihood_of_their_intervals(kind):
    x = 2 * (RNG.normal(10, 1.5, 300) / 2).round()
    family, found = fitted(np.append(x, np.nan)[:, None], ("gaussian",), covariance_type=kind, intervals=True)
    best = highest(
        lambda m, s: np.log(np.diff(stats.norm.cdf([x - 1, x + 1], m, s), axis=0) / 2).sum(), [10, 1]
    )
    np.testing.assert_allclose(found, -best.fun, atol=1e-3)
    np.testing.assert_allclose([family.mean.item(), family.covariance().item() ** 0.5], best.x, rtol=1e-4)


def test_correlated_rounded_columns_have_a_close_bound_and_unbent_moments():
    truth = np.array([[1, 0.6], [0.6, 1]])
    x = RNG.multivariate_normal([0, 0], truth, 4000).round()
    family, found = fitted(x, ("gaussian",) * 2, intervals=True)
    cells, counts = np.unique(x, return_counts=True, axis=0)
    normal = stats.multivariate_normal(family.mean[0], family.covariance()[0])
    exact = counts @ np.log(normal.cdf(cells + 0.5, lower_limit=cells - 0.5))
    assert (found < exact).all() and (found > exact - 0.005 * len(x)).all()
    np.testing.assert_allclose(family.covariance()[0], np.cov(x.T) - np.eye(2) / 12, atol=0.015)


def test_the_marks_of_a_coarser_rounding_are_no_piles():
    values = np.random.default_rng(0).normal(size=1000)
    values[:300] = (2 * values[:300]).round() / 2
    assert not find_piles(Rows.single(values[:, None]).profile(), [0])
    values = np.append(values, np.full(400, 9.0))
    assert [pile.value for pile in find_piles(Rows.single(values[:, None]).profile(), [0])] == [9]


def test_values_that_repeat_by_chance_are_seldom_piles():
    rng = np.random.default_rng(0)
    columns = [rng.normal(size=(600, 1)).round(2) for _ in range(300)]
    assert sum(bool(find_piles(Rows.single(each).profile(), [0])) for each in columns) <= 3
    for each in columns[:30]:
        each[:40] = 1.0
        assert [pile.value for pile in find_piles(Rows.single(each).profile(), [0])] == [1]


def test_a_pile_is_a_mass_over_the_width_of_its_cell():
    rest = RNG.normal(50, 2, 400).round(1)
    family, found = fitted(np.append(rest, np.zeros(100))[:, None], ("gaussian",))
    exact = (
        stats.norm.logpdf(rest, rest.mean(), rest.std()).sum() + 400 * np.log(0.8) + 100 * np.log(0.2 / 0.1)
    )
    np.testing.assert_allclose(found, exact, atol=1e-3)
    assert family.covariance().item() == pytest.approx(rest.var())


def test_dropouts_are_a_zero_inflated_poisson():
    x = RNG.poisson(2.5, 400) * (RNG.random(400) > 0.3)
    family, found = fitted(np.append(x, np.nan)[:, None], ("poisson",), dropouts=True)
    best = highest(
        lambda rate, p: np.log(p * (x == 0) + (1 - p) * stats.poisson.pmf(x, rate)).sum(), [2, 0.3]
    )
    np.testing.assert_allclose(found, -best.fun, atol=1e-3)
    np.testing.assert_allclose([family.mean.item(), family.shares.mean()[0, 0, 0]], best.x, rtol=1e-4)


def test_outliers_are_a_mixture_with_one_wide_gaussian():
    x = np.append(RNG.normal(size=290), RNG.uniform(-50, 50, 10))
    family, found = fitted(x[:, None], ("gaussian",), outliers=True)
    parts = [
        stats.norm.logpdf(x, each.mean.item(), each.covariance().item() ** 0.5)
        for each in (family.wide, family)
    ]
    np.testing.assert_allclose(
        found, special.logsumexp(parts, 0, family.share.mean()[:, None]).sum(), atol=1e-3
    )
    assert family.covariance().item() == pytest.approx(x[:290].var(), rel=0.05)


def test_flat_outliers_are_uniform_over_the_range_of_the_cells_that_are_there():
    rng = np.random.default_rng(1)
    x = np.vstack([rng.normal(size=(280, 2)), rng.uniform(-30, 50, (20, 2))])
    x[[0, -1], [0, 1]] = np.nan
    family, found = fitted(
        x, ("gaussian",) * 2, covariance_type="diag", outliers=True, has_flat_outliers=True
    )
    flat = np.log(0.99 / (np.nanmax(x, 0) - np.nanmin(x, 0))) + 0 * x
    core = stats.norm.logpdf(x, family.mean[0], family.covariance()[0] ** 0.5)
    exact = special.logsumexp(np.nansum([flat, core], 2), 0, family.share.mean()[:, None]).sum()
    np.testing.assert_allclose(found, exact, atol=1e-3)
    assert family.share.mean()[0] == pytest.approx(20 / 300, abs=0.005)


def test_a_plateau_is_a_density_and_its_draws_follow_it():
    plateau, grid = Plateau(np.array([3.0]), np.array([4.0])), np.linspace(-30, 36, 66001)
    cumulative = integrate.cumulative_trapezoid(
        np.exp(plateau.log_prob(grid[:, None]))[:, 0], grid, initial=0
    )
    assert cumulative[-1] == pytest.approx(1, abs=1e-5)
    shares = np.interp(plateau.sample(jax.random.key(0), (200_000,))[:, 0], grid, cumulative)
    for edges in (np.linspace(0, 1, 11), np.array([0, 0.001, 0.005, 0.995, 0.999, 1])):
        assert stats.chisquare(np.histogram(shares, edges)[0], 200_000 * np.diff(edges)).pvalue > 0.001


def test_an_exposure_multiplies_the_rate():
    logs = RNG.normal(size=100)
    x = RNG.poisson(3 * np.exp(logs))
    found = fitted(np.column_stack([x, logs]), ("poisson",), 1, exposure=True)[1]
    rate = x.sum() / np.exp(logs).sum()
    np.testing.assert_allclose(found, stats.poisson.logpmf(x, rate * np.exp(logs)).sum(), atol=1e-3)


def test_correlated_logarithms_are_one_gaussian():
    logs = RNG.multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], 100)
    found = fitted(np.exp(logs), ("lognormal",) * 2, correlates_logs=True)[1]
    exact = stats.multivariate_normal(logs.mean(0), np.cov(logs.T, ddof=0)).logpdf(logs).sum() - logs.sum()
    np.testing.assert_allclose(found, exact, atol=1e-3)


def test_a_missing_lag_or_cell_is_integrated_out():
    x = RNG.normal(size=(200, 2))
    for t in range(1, 200):
        x[t] += [[0.6, 0.3], [0.0, -0.5]] @ x[t - 1]
    x = (x - x.mean(0)) / x.std(0)
    x[RNG.random(x.shape) < 0.1] = np.nan
    x[0] = np.nan
    family, found = fitted(x, ("gaussian",) * 2, order=1)
    center, unit = np.nanmean(x, 0), np.nanstd(x, 0)
    prior, slopes, exact = family.lag_moments * np.outer(unit, unit), family.regression[0, :, 1:], 0.0
    mean = np.append(center, family.regression[0, :, 0] + slopes @ center)
    covariance = np.block(
        [[prior, prior @ slopes.T], [slopes @ prior, slopes @ prior @ slopes.T + family.covariance()[0]]]
    )
    for pair in np.hstack([x[:-1], x[1:]]):
        for sign, seen in ((1, ~np.isnan(pair)), (-1, ~np.isnan(pair) & (np.arange(4) < 2))):
            if seen.any():
                exact += sign * stats.multivariate_normal.logpdf(
                    pair[seen], mean[seen], covariance[np.ix_(seen, seen)]
                )
    np.testing.assert_allclose(found, exact, atol=1e-3)
