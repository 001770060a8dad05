"""The offsets emission against independent oracles."""

from dataclasses import replace
from itertools import product

import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer import Predictive, Trace_ELBO
from scipy.special import digamma, gammaln, logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from helpers import hamming, markov_labels
from vbem.inference.compiled import exact
from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.posterior.decode import best_path, memberships
from vbem.inference.selection.rule import Plan
from vbem.inference.selection.search import Search
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.starts import statistics_of
from vbem.models.emissions.offsets import Offsets, measurement_rows
from vbem.models.model import Model
from vbem.models.programs import gmm
from vbem.models.programs.running import distribution_of_rows
from vbem.models.structures.blocks import Blocks
from vbem.models.structures.chain import Chain

pytestmark = pytest.mark.usefixtures("unoptimised")

G, D = 3, 2
PRIOR = Offsets(np.linspace(-1, 1, G * D).reshape(G, D), np.linspace(0.5, 3, G * D).reshape(G, D))


def draw(labels, seed=0, prior=PRIOR):
    """Precisions and measurements. A fifth of the components go unmeasured, and hold a misleading value."""
    rng = np.random.default_rng(seed)
    offsets = rng.normal(prior.mean, np.sqrt(prior.variance), (labels.max() + 1, G, D))
    precision = rng.gamma(2, size=(len(labels), G))
    value = rng.normal(offsets[labels], precision[..., None] ** -0.5)
    unseen = rng.random(precision.shape) < 0.2
    precision[unseen], value[unseen] = 0, 99
    return precision, value


def fitted(precision, value, labels, iterations=30, **settings):
    model = Model.of_size(labels.max() + 1, PRIOR, **settings)
    data = Data(Rows.single(measurement_rows(precision, value)), model)
    start = statistics_of(data, model, labels, np.random.default_rng(0))
    return data, iterate(data, model, start, Settings(max_iter=iterations, tol=0))


def evidence_of_one_source(precision, value):
    total = 0.0
    for g, j in product(range(G), range(D)):
        seen = precision[:, g] > 0
        if seen.any():
            covariance = np.diag(1 / precision[seen, g]) + PRIOR.variance[g, j]
            total += multivariate_normal.logpdf(value[seen, g, j] - PRIOR.mean[g, j], cov=covariance)
    return total


def test_with_one_source_the_bound_is_the_evidence():
    labels = np.zeros(25, int)
    precision, value = draw(labels)
    fit = fitted(precision, value, labels, iterations=2)[1]
    assert fit.bound == pytest.approx(evidence_of_one_source(precision, value), abs=1e-8)


def test_enumeration_gives_the_marginals_and_an_evidence_just_above_the_bound():
    labels = np.array([0, 0, 1, 1, 1, 0, 1])
    precision, value = draw(labels, seed=3)
    data, fit = fitted(precision, value, labels, iterations=60)

    def joint(z):
        counts = np.bincount(z, minlength=2)
        sources = sum(evidence_of_one_source(precision[z == k], value[z == k]) for k in range(2))
        return gammaln(counts + 1).sum() - gammaln(len(z) + 2) + sources

    evidence = logsumexp([joint(np.array(z)) for z in product(range(2), repeat=len(labels))])
    # q covers one of the two mirror images.
    assert evidence - 1 < fit.bound + np.log(2) <= evidence

    q, p = fit.posterior.emission, precision[:, None, :, None]
    terms = norm.logpdf(value[:, None], q.mean, np.where(p > 0, p, 1) ** -0.5) - p * q.variance / 2
    expected = np.where(p > 0, terms, 0).sum((2, 3)) + digamma(1 + fit.statistics.weights)
    np.testing.assert_allclose(memberships(data, fit.model, fit.potentials), softmax(expected, 1), atol=1e-8)


@pytest.mark.parametrize("structure", [Blocks(), Chain()])
def test_the_programs_monte_carlo_elbo_is_the_bound_and_the_bound_never_falls(structure):
    rng = np.random.default_rng(1)
    labels = np.asarray(markov_labels(rng, 2, 40, stay=0.8))
    # With sources this far apart the labels are certain, and summing them out adds nothing to F.
    precision, value = draw(labels, prior=replace(PRIOR, variance=100 * PRIOR.variance))
    precision[:, 0], value[:, 0] = 1.0, rng.normal(30.0 * labels[:, None], 1, (40, D))
    start = np.where(rng.random(40) < 0.3, 1 - labels, labels)
    data, fit = fitted(precision, value, start, structure=structure)
    assert fit.trace[-1] > fit.trace[0] + 1
    assert np.diff(fit.trace).min() > -1e-8

    layout, x = data.rows.layout, data.rows.values

    def elbo(key):
        def program():
            numpyro.sample("x", distribution_of_rows(fit.model, layout), obs=x)

        return -Trace_ELBO().loss(key, {}, program, fit.posterior.sample)

    with exact():
        draws = np.asarray(jax.jit(jax.vmap(elbo))(jax.random.split(jax.random.key(0), 50)))
    # Given certain labels q(θ) is the exact posterior, so that every draw agrees.
    np.testing.assert_allclose(draws, fit.bound, atol=1e-6)


def test_the_search_recovers_the_sources_that_the_program_simulates():
    prior, layout = Offsets.centered(np.full((G, D), 16.0)), Rows.single(np.zeros((150, 1))).layout
    with exact():
        sites = jax.jit(
            Predictive(lambda: gmm(3, concentration=50.0, prior=prior, lengths=layout), num_samples=1)
        )(jax.random.key(2))
    x, offsets = np.asarray(sites["x"][0]), np.asarray(sites["offsets"][0]).reshape(3, -1)
    search = Search(Data(Rows.single(x), Model.of_size(8, prior)), Plan(), np.random.default_rng(0)).run()
    nearest = np.linalg.norm(x[:, None, G:] - offsets, axis=2).argmin(1)
    assert search.best_size == 3
    assert hamming(nearest, best_path(search.data, search.best.model, search.best.potentials)) == 0
