"""Weights that vary by row, forbidden moves and continuous time, against enumeration and other oracles."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import gammaln, log_softmax, logsumexp

from vbem.inference.compiled import compiled
from vbem.models.structures.base import Scores
from vbem.models.structures.chain import Chain
from vbem.models.structures.phases import ConstrainedChain, PhasedChain
from vbem.models.tree import NEVER
from vbem.models.weights.coefficients import expected_log_softmax
from vbem.models.weights.intensities import exponentials
from vbem.models.weights.priors import Dirichlet

pytestmark = pytest.mark.usefixtures("unoptimised")

TIME = np.arange(9)
FIRST, REAL = np.isin(TIME, [0, 5, 8]), TIME < 8
FORWARDS = np.triu(np.ones((3, 3), bool))


@compiled()
def marginals(chain, scores):
    return chain.marginals(scores), chain.filter(scores)[1]


@pytest.mark.parametrize("chain", [Chain(), ConstrainedChain()])
def test_transitions_by_row_agree_with_enumeration(chain):
    rng = np.random.default_rng(0)
    start, moves, density = rng.normal(size=3), rng.normal(size=(9, 3, 3)), rng.normal(size=(9, 3))
    if isinstance(chain, ConstrainedChain):
        # The rows call for a move back, with far more weight than any floor on a probability has.
        moves, density[0, 2], density[1, 0] = np.where(FORWARDS, moves, NEVER), 5000, 4000
    total, pairs = 0.0, np.zeros((9, 3, 3))
    for rows in (TIME[:5], TIME[5:8]):
        paths = np.array(list(itertools.product(range(3), repeat=len(rows))))
        steps = rows[:-1], paths[:, :-1], paths[:, 1:]
        logs = start[paths[:, 0]] + density[rows, paths].sum(1) + moves[steps].sum(1)
        total += logsumexp(logs)
        np.add.at(pairs, steps, np.exp(logs - logsumexp(logs))[:, None])
    found = marginals(chain, Scores(start, moves, density, FIRST, REAL))[0]
    assert found.log_normalizer == pytest.approx(total, abs=1e-9)
    np.testing.assert_allclose(found.transitions, pairs, atol=1e-9)
    np.testing.assert_allclose(found.labels[:4], pairs[:4].sum(2), atol=1e-9)


def test_negative_binomial_stays_follow_a_matrix_for_each_row():
    rng, chain = np.random.default_rng(1), PhasedChain(2, np.array([3, 1, 5]))
    moves, step = log_softmax(rng.normal(size=(9, 3, 3)), -1), 1e-5 * rng.normal(size=(9, 3, 3))
    scores = Scores(np.log([0.2, 0.3, 0.5]), moves, rng.normal(size=(9, 3)), FIRST, REAL)
    found, log_scales = marginals(chain, scores)
    assert log_scales[:8].sum() == pytest.approx(found.log_normalizer, abs=1e-10)
    above, below = (
        marginals(chain, replace(scores, log_transitions=moves + each))[0] for each in (step, -step)
    )
    rise = (above.log_normalizer - below.log_normalizer) / 2
    assert rise == pytest.approx((found.transitions * step).sum(), rel=1e-6)
    # With no evidence the labellings' probabilities add up to one, and are those that are simulated.
    prior = marginals(chain, replace(scores, log_density=np.zeros((9, 3))))[0]
    assert prior.log_normalizer == pytest.approx(0, abs=1e-10)
    draw = jax.vmap(lambda key: chain.simulate(key, scores.log_start, moves, FIRST))
    drawn = compiled()(lambda: draw(jax.random.split(jax.random.key(0), 20_000)))()
    np.testing.assert_allclose(np.eye(3)[drawn].mean(0)[:8], prior.labels[:8], atol=0.012)


def test_exponentials_are_scipys_over_nine_orders_of_time():
    rates = np.array([[0, 30, 0, 0], [2, 0, 1e-3, 0], [0, 0, 0, 1e-4], [0, 0, 0, 0]])
    generator, times = rates - np.diag(rates.sum(1)), np.append(0, np.geomspace(1e-5, 1e4, 30))
    found = compiled()(exponentials)(generator, times)
    np.testing.assert_allclose(found, expm(generator * times[:, None, None]), rtol=1e-8, atol=1e-15)
    assert (found[:, 2:, :2] == 0).all()


def test_the_bound_on_the_softmax_lies_just_below_its_expectation():
    rng = np.random.default_rng(0)
    means, root, z = (
        np.array([[4.0, 0], [0, 1], [-1, -1]]),
        0.15 * rng.normal(size=(6, 6)),
        rng.normal(size=(2, 4)),
    )
    noise = rng.normal(size=(100_000, 6)) @ root.T
    exact = log_softmax((means + np.vstack([noise, -noise]).reshape(-1, 3, 2)) @ z, axis=1).mean(0)
    gap = exact - compiled()(expected_log_softmax)(means, root @ root.T, z)
    assert (gap > -5e-4).all() and gap.max() < 0.02


def test_forbidden_moves_leave_a_dirichlet_over_the_others():
    allowed = np.array([[1, 0, 1], [1, 1, 1], [0, 0, 1]], bool)
    counts = np.array([[7.0, 0, 2], [1, 5, 3], [0, 0, 9]])

    @compiled()
    def evidence(weights):
        prior = weights.transitions(np.arange(3), 3)
        q = prior.update(counts)
        return q, (q.expected_log() * counts).sum() - q.kl_divergence(prior).sum()

    q, found = evidence(Dirichlet(1.0, 0.5, 2.0, allowed=allowed))
    prior = allowed * (0.5 + 2 * np.eye(3))
    exact = (gammaln((prior + counts)[allowed]) - gammaln(prior[allowed])).sum()
    assert found == pytest.approx(exact + (gammaln(prior.sum(1)) - gammaln((prior + counts).sum(1))).sum())
    np.testing.assert_allclose(q.mean(), (prior + counts) / (prior + counts).sum(1, keepdims=True))
