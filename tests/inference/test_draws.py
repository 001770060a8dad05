"""What is computed from draws alone: bounds, k-hat, relabelling and moment matching."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from vbem.inference.compiled import exact
from vbem.inference.generic import bounds, nuts
from vbem.inference.posterior import alignment
from vbem.inference.posterior.predictive import draw_sites
from vbem.inference.selection.ascent import climb
from vbem.inference.selection.rule import TIE, chosen
from vbem.interface.reporting.arviz import pareto_shape
from vbem.models.distributions.normal import DiagonalNormal
from vbem.models.emissions.gaussian.diagonal import DiagonalGaussian
from vbem.models.emissions.gaussian.full import FullGaussian
from vbem.models.emissions.gaussian.regression import Regression
from vbem.models.emissions.mixture import Mixture
from vbem.models.emissions.poisson import Poisson
from vbem.models.factors.precision import Gammas, Wishart
from vbem.models.model import Factors, Model
from vbem.models.weights.beta import Weights

pytestmark = pytest.mark.usefixtures("unoptimised")

K, M, POSITION = 3, 2, np.array([2, 0, 1])


def emission(kind):
    place = 5.0 * np.arange(K * M * 2).reshape(K, M, 2)
    count = np.linspace(30, 80, K * M).reshape(K, M)
    wishart = Wishart(count, count[..., None, None] * np.array([[1.0, 0.6], [0.6, 2.0]]))
    if kind == "full":
        return FullGaussian(place, count / 2, wishart, np.zeros((2, 2)))
    if kind == "diag":
        counts = np.stack([count, 2 * count], -1)
        return DiagonalGaussian(place, counts / 2, Gammas(counts, 3 * counts), np.zeros(2))
    if kind == "poisson":
        return Poisson(9 * (place + 9) ** 2, 9 * (place + 9))
    lags = count[..., None, None] * (np.eye(3) + 1)
    return Regression(
        np.stack([place, place / 9, 1 - place / 7], -1), lags, wishart, np.zeros((2, 2)), np.zeros(2, bool)
    )


@pytest.fixture(scope="module", params=["full", "diag", "autoregressive", "poisson"])
def known(request):
    """A posterior with every kind of factor, and draws from it."""
    rng = np.random.default_rng(0)

    def weights(shape, position):
        return Weights(*rng.uniform(3, 30, (2, *shape)), position, len(position))

    family = Mixture(weights((K, M), np.arange(M)), emission(request.param))
    posterior = Factors(weights((K,), POSITION), weights((K, K), POSITION), family)
    draws = {name: value[None] for name, value in draw_sites(posterior, 0, n_draws=8000).items()}
    return Model(family, POSITION, K), posterior, draws


def test_matching_recovers_the_posterior_that_the_draws_came_from(known):
    _, posterior, draws = known
    found = posterior.moment_matched(alignment.pooled(draws))
    for ours, theirs in zip(
        *map(jax.tree.leaves, (found.emission.components, posterior.emission.components)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0.1, atol=0.02)
    for ours, theirs in zip(
        *((q.weights, q.transitions, q.emission.mixing) for q in (found, posterior)), strict=True
    ):
        broken = theirs.position < theirs.size - 1
        np.testing.assert_allclose(
            ours.concentration[..., broken], theirs.concentration[..., broken], rtol=0.1
        )
        np.testing.assert_allclose(ours.remainder[..., broken], theirs.remainder[..., broken], rtol=0.1)


def test_alignment_undoes_a_different_relabelling_of_each_draw(known):
    model, _, draws = known
    draws, rng = {name: value[:, :40] for name, value in draws.items()}, np.random.default_rng(1)
    scrambled = {name: value.copy() for name, value in draws.items()}
    for i in range(40):
        states = rng.permutation(K)
        within = rng.permuted(np.tile(np.arange(M), (K, 1)), axis=1)
        for name, value in draws.items():
            if name.startswith("startprob") or name.startswith("transmat"):
                continue
            if name != "mixing_sticks":
                scrambled[name][0, i] = value[0, i][states[:, None], within]
        scrambled["startprob"][0, i] = draws["startprob"][0, i][states]
        scrambled["transmat"][0, i] = draws["transmat"][0, i][np.ix_(states, states)]
    for name, position in (("startprob", POSITION), ("transmat", POSITION), ("mixing", np.arange(M))):
        p = scrambled[name][..., np.argsort(position)]
        scrambled[f"{name}_sticks"] = np.log(p / (1 - p.cumsum(-1)).clip(1e-300))[..., :-1]
    for name, value in alignment.aligned(scrambled, draws, model).items():
        np.testing.assert_allclose(value, draws[name], atol=1e-8, err_msg=name)


def test_reordering_moves_the_states_and_leaves_the_sticks(known):
    _, _, draws = known
    order = np.array([1, 2, 0])
    moved = alignment.reordered(draws, order)
    np.testing.assert_allclose(moved["transmat"], draws["transmat"][:, :, order][..., order])
    np.testing.assert_allclose(moved["startprob_sticks"], draws["startprob_sticks"], atol=1e-10)
    np.testing.assert_array_equal(moved["mixing"], draws["mixing"][:, :, order])


def test_importance_weighting_climbs_from_the_elbo_to_the_evidence():
    theta = np.random.default_rng(0).normal(size=20_000)
    log_weights = -7 + stats.norm.logpdf(theta, 1) - stats.norm.logpdf(theta)
    elbo, tighter, tightest = (bounds.bound_of(log_weights, n) for n in (1, 5, 500))
    assert abs(elbo.value + 7.5) < 4 * elbo.standard_error
    assert elbo.standard_error == pytest.approx(20_000**-0.5, rel=0.05)
    assert elbo.value + 0.2 < tighter.value < -7.05
    assert abs(tightest.value + 7) < 4 * tightest.standard_error


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.2])
def test_khat_finds_the_shape_of_a_pareto_tail(shape):
    weights = stats.genpareto(shape).rvs(400_000, random_state=0)
    assert pareto_shape(np.log(weights) - 1e4) == pytest.approx(shape, abs=0.1)


def test_the_climb_outlasts_one_poor_size_but_not_two():
    evidence, asked = [0, 5, 4, 9, 8, 7, 99], []
    climb(range(7), lambda size: asked.append(size) or evidence[size])
    assert asked == [0, 1, 2, 3, 4, 5]


def test_a_further_state_needs_strong_evidence():
    assert chosen({1: -20, 2: 0, 3: 2}, TIE) == 2 and chosen({1: -20, 2: 0, 3: 4}, TIE) == 3


def test_chains_that_disagree_or_diverge_are_reported():
    values, calm = np.random.default_rng(0).normal(size=(4, 200, 3)), {"diverging": np.zeros((4, 200), bool)}
    assert nuts.verdict(calm, [values]) == "converged"
    with pytest.warns(UserWarning, match="R-hat is .* n_warmup"):
        assert nuts.verdict(calm, [values + np.arange(4)[:, None, None]]) == "the chains disagree"
    with pytest.warns(UserWarning, match="4 of 800 .*target_accept"):
        nuts.verdict({"diverging": np.tile(np.arange(200) == 0, (4, 1))}, [values])


def test_the_diagonal_normal_as_matrix_products_matches_scipy_far_from_zero():
    rng = np.random.default_rng(0)
    loc, scale, rows = (
        1e9 + rng.normal(size=(3, 2, 4)),
        rng.gamma(1, size=(3, 2, 4)),
        1e9 + rng.normal(size=(5, 1, 1, 4)),
    )
    with exact():
        found = DiagonalNormal(dist.Normal(loc, scale), 1).log_prob(rows)
    np.testing.assert_allclose(found, stats.norm.logpdf(rows, loc, scale).sum(-1), 1e-10)
