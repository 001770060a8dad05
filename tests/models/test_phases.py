"""Negative-binomial stays and shared weights, against enumeration and Monte Carlo."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import gammaln, logsumexp
from scipy.stats import nbinom

from vbem.inference.compiled import compiled
from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.step import joint_evidence
from vbem.models.emissions.poisson import Poisson
from vbem.models.model import Model, Statistics
from vbem.models.structures.base import Scores
from vbem.models.structures.chain import Chain
from vbem.models.structures.phases import PhasedChain
from vbem.models.weights.shared import SharedSticks

pytestmark = pytest.mark.usefixtures("unoptimised")


def log_prior(path, start, matrix, shapes, least):
    """Of one sequence's labels. `start` and `matrix` may have a leading axis of draws."""
    runs = [(state, len(list(rows))) for state, rows in itertools.groupby(path)]
    total = np.log(start[..., path[0]])
    for (state, length), (following, _) in itertools.pairwise(runs):
        leave = 1 - matrix[..., state, state]
        total = total + nbinom.logpmf(length - least, shapes[state], leave)
        total = total + np.log(matrix[..., state, following] / leave)
    state, length = runs[-1]
    return total + nbinom.logsf(length - least - 1, shapes[state], 1 - matrix[..., state, state])


@compiled()
def answers(chain, scores):
    return chain.marginals(scores), chain.filter(scores)[1], chain.best_path(scores)


@pytest.mark.parametrize("least", [1, 2])
def test_the_recursions_agree_with_enumeration(least):
    rng, shapes = np.random.default_rng(least), np.array([3, 1, 20])
    start, matrix = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3)
    density, time = rng.normal(size=(10, 3)), np.arange(10)

    def found(logs):
        scores = Scores(np.log(start), logs, density, np.isin(time, [0, 5, 8, 9]), time < 8)
        return answers(PhasedChain(least, shapes), scores)

    total, labels = 0.0, []
    for rows in (density[:5], density[5:8]):
        paths = np.array(list(itertools.product(range(3), repeat=len(rows))))
        logs = [
            log_prior(path, start, matrix, shapes, least) + rows[time[: len(rows)], path].sum()
            for path in paths
        ]
        total += logsumexp(logs)
        labels.append(np.tensordot(np.exp(logs - logsumexp(logs)), np.eye(3)[paths], 1))
    marginals, log_scales, path = found(np.log(matrix))
    assert marginals.log_normalizer == pytest.approx(total, abs=1e-10)
    assert log_scales[:8].sum() == pytest.approx(total, abs=1e-10)
    np.testing.assert_allclose(marginals.labels[:8], np.vstack(labels), atol=1e-10)
    assert np.isfinite(log_prior(path[:5], start, matrix, shapes, least))
    # The counts are the slope of the log normaliser, also where the potentials are not normalised.
    logs, step = np.log(matrix) - rng.random((3, 3)), 1e-5 * rng.normal(size=(3, 3))
    rise = found(logs + step)[0].log_normalizer - found(logs - step)[0].log_normalizer
    assert rise / 2 == pytest.approx((found(logs)[0].transitions * step).sum(), rel=1e-6)


def test_simulated_stays_are_negative_binomial():
    logs = np.log([[0.7, 0.3], [0.5, 0.5]])
    draw = compiled()(lambda chain: chain.simulate(jax.random.key(0), logs[0], logs, np.arange(60_000) == 0))
    labels = draw(PhasedChain(3, np.array([5, 2])))
    starts = np.flatnonzero(np.diff(labels)) + 1
    for state, (shape, leave) in enumerate([(5, 0.3), (2, 0.5)]):
        extra = np.diff(starts)[labels[starts[:-1]] == state] - 3
        grid = np.arange(-1, 40)
        assert np.abs((extra[:, None] <= grid).mean(0) - nbinom.cdf(grid, shape, leave)).max() < 0.03


def test_the_bound_lies_just_below_the_enumerated_evidence():
    counts, shapes = np.array([0.0, 1, 0, 30, 28, 33, 1, 0]), np.array([3, 2])
    stays = np.stack(np.meshgrid(*[(np.arange(60) + 0.5) / 60] * 2), -1).reshape(-1, 2)
    matrices = np.where(np.eye(2), stays[..., None], 1 - stays[..., None])

    def joint(path):
        n, total = np.bincount(path, minlength=2), np.bincount(path, counts, 2)
        emission = (gammaln(1 + total) - (1 + total) * np.log(0.1 + n) + np.log(0.1)).sum()
        chain = logsumexp(log_prior(path, np.full(2, 0.5), matrices, shapes, 1)) - np.log(len(stays))
        return chain + emission - gammaln(counts + 1).sum()

    # With unequal shapes the two ways to name the states are modes of their own: this is the first.
    exact = logsumexp([joint(np.array([0, *path])) for path in itertools.product((0, 1), repeat=7)])
    model = Model.of_size(2, Poisson(np.ones(1), np.full(1, 0.1)), structure=PhasedChain(1, shapes))
    start = Statistics(np.ones(2), np.ones((2, 2)), np.ones(2), np.array([[1.0, 0, 0], [1, 30, 0]]))
    fit = iterate(Data(Rows.single(counts[:, None]), model), model, start, Settings(tol=1e-10))
    assert (np.diff(fit.trace) > -1e-9).all()
    assert exact - 0.3 < fit.bound < exact


def test_shared_weights_bound_the_evidence_of_a_labelling():
    moves = np.array([[30.0, 4, 0, 1], [3, 20, 0, 0], [0, 0, 0, 0], [2, 0, 0, 9]])
    sticks = np.random.default_rng(0).beta(1, 2.0, (400_000, 3))
    shared = np.column_stack([sticks, np.ones(len(sticks))])
    shared[:, 1:] *= np.cumprod(1 - sticks, axis=1)
    prior = 3.0 * shared[:, None] + 5.0 * np.eye(4)
    logs = (gammaln(prior + moves) - gammaln(prior)).sum((1, 2)) + (
        gammaln(8.0) - gammaln(8 + moves.sum(1))
    ).sum()
    exact = logsumexp(logs) - np.log(len(logs))
    model = Model.of_size(4, Poisson(np.ones(1), np.ones(1)), SharedSticks(1.0, 3.0, 5.0, 2.0), Chain())
    bound = joint_evidence(model, Statistics(np.zeros(4), moves, np.zeros(4), np.zeros((4, 3))))
    assert exact - 0.5 < bound < exact
