"""Subjects with probabilities of their own, against enumeration and the Pólya urn."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp

from vbem.inference.background.mixed import find_effects
from vbem.inference.compiled import compiled
from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.generic import observed
from vbem.inference.posterior import decode
from vbem.inference.vbem.estep import expect
from vbem.models.emissions.categorical import Categorical
from vbem.models.model import Model, Potentials
from vbem.models.structures.base import Scores
from vbem.models.structures.chain import Chain
from vbem.models.structures.odds import Odds
from vbem.models.structures.subjects import Cohort, Subjects, Vectors
from vbem.models.tree import NEVER

pytestmark = pytest.mark.usefixtures("unoptimised")

START, MOVES = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.4, 0.6]])
SHARES, CONCENTRATION = np.array([[0.8, 0.15, 0.05], [0.1, 0.3, 0.6]]), np.array([6.0, 9.0])
ROWS = Rows(
    np.array([0, 0, 2, np.nan, 1, 2, 2, 0, 1.0])[:, None],
    np.array([3, 2, 4]),
    subject=np.repeat([0, 1], [5, 4]),
)
LEVELS = np.arange(3.0)[None]
MODEL = Model.of_size(
    2,
    Categorical.of(LEVELS),
    structure=Chain(),
    subjects=Subjects(CONCENTRATION, np.zeros(1, int), LEVELS, np.arange(3)[None]),
)
POTENTIALS = Potentials(np.log(START), np.log(MOVES), np.log(SHARES))


def log_joint(labels, concentration=CONCENTRATION):
    """With each subject's Dirichlets integrated out."""
    total, values = np.log(START[labels[ROWS.steps == 0]]).sum(), ROWS.values[:, 0]
    for subject in (0, 1):
        moves, shares = np.zeros((2, 2)), np.zeros((2, 3))
        for t in np.flatnonzero(ROWS.subject == subject):
            moves[labels[t - 1], labels[t]] += ROWS.steps[t] > 0
            shares[labels[t]] += values[t] == LEVELS[0]
        for c, usual, counts in zip(concentration, (MOVES, SHARES), (moves, shares), strict=True):
            total += (gammaln(c * usual + counts) - gammaln(c * usual)).sum()
            total -= (gammaln(c + counts.sum(1)) - gammaln(c)).sum()
    return total


def expectation(rows, potentials=POTENTIALS, model=MODEL):
    return Data(rows, model).map(expect, model, potentials, None, dtype="float64")[0]


def test_the_bound_rises_to_the_sum_over_all_labellings_as_subjects_grow_alike():
    labellings, gaps = np.array(list(itertools.product(range(2), repeat=9))), []
    for concentration in np.outer([1, 100, 10_000], CONCENTRATION):
        model = replace(MODEL, subjects=replace(MODEL.subjects, concentration=concentration))
        exact = logsumexp([log_joint(labels, concentration) for labels in labellings])
        gaps.append(exact - expectation(ROWS, model=model).log_normalizer)
    assert 1 > gaps[0] > 50 * gaps[1] > 2500 * gaps[2] > 0


def test_with_known_labels_it_is_exact_and_the_tables_are_its_gradient():
    rows = replace(ROWS, known=np.array([0, 0, 1, 1, 1, 1, 1, 0, 0]))
    found, rng = expectation(rows), np.random.default_rng(0)
    assert found.log_normalizer == pytest.approx(log_joint(rows.known), abs=1e-9)
    moves, shares = rng.normal(size=(2, 2)), rng.normal(size=(2, 3))
    moved = Potentials(np.log(START), np.log(MOVES) + 1e-6 * moves, np.log(SHARES) + 1e-6 * shares)
    slope = (found.statistics.transitions * moves).sum() + (found.statistics.emission * shares).sum()
    assert (expectation(rows, moved).log_normalizer - found.log_normalizer) / 1e-6 == pytest.approx(
        slope, 1e-4
    )


def test_the_program_has_the_same_bound_and_its_terms_are_a_density():
    sites = {"startprob": START[None], "transmat": MOVES[None], "shares": SHARES[None, :, None]}
    left = np.cumsum(SHARES[:, :0:-1], axis=1)[:, ::-1]
    sites["shares_sticks"] = np.log(SHARES[:, :2] / left)[None, :, None]
    total = observed.log_likelihoods(Data(ROWS, MODEL), MODEL, sites)
    assert total[0] == pytest.approx(expectation(ROWS).log_normalizer, abs=1e-9)
    endings = [replace(ROWS, values=np.vstack([ROWS.values[:-1], [[level]]])) for level in LEVELS[0]]
    terms = [observed.log_likelihoods(Data(each, MODEL), MODEL, sites, True)[0, -1] for each in endings]
    assert logsumexp(terms) == pytest.approx(0, abs=1e-9)


def test_the_filter_follows_the_polya_urn():
    """The first five rows are known to be in state 0, where they count towards the sixth's odds."""
    values = np.array([0, 1, 1, 0, 1, 1.0])[:, None]
    rows = Rows(values, np.array([6]), known=np.array([0, 0, 0, 0, 0, -1]))
    moves = stats.dirichlet.mean(CONCENTRATION[0] * MOVES[0] + [4, 0])
    odds = moves * [stats.dirichlet.mean(CONCENTRATION[1] * SHARES[0] + [2, 3, 0])[1], SHARES[1, 1]]
    found = decode.memberships(Data(rows, MODEL), MODEL, POTENTIALS, causal=True)
    np.testing.assert_allclose(found[-1], odds / odds.sum(), 1e-9)


PRECISION, N_ROWS = 3.0, 60
RNG = np.random.default_rng(1)
PATH, DOSE, WAITS = (
    np.cumsum(RNG.random(N_ROWS) < 0.3) % 2,
    RNG.normal(size=N_ROWS),
    RNG.uniform(0.2, 3, N_ROWS),
)


def odds_of_moves(is_continuous):
    """The bound, its gradient and the effects of one subject with a known path, at the usual moves."""
    subjects = Odds(
        np.array([PRECISION]), np.zeros(0, int), np.zeros((0, 1)), np.zeros((0, 1), int), is_continuous
    )
    known, first = np.where(np.eye(2)[PATH], 0.0, NEVER), np.arange(N_ROWS) == 0
    cohort = Cohort(np.zeros(1, int), np.zeros((N_ROWS, 0), int))

    @compiled()
    def at(table):
        scores, population = (
            Scores(np.zeros(2), table, known, first, first | True),
            Vectors(table, np.zeros((2, 0, 1))),
        )
        found = subjects.inferred(scores, population, cohort, Chain())
        bound = found.marginals.log_normalizer + subjects.gain(population, found.own, found.counts)
        return bound, subjects.gradient(scores, population, found, cohort).moves, found.own.moves[0]

    return at


@pytest.mark.parametrize("is_continuous", [False, True], ids=["log odds", "intensities"])
def test_effects_on_moves_that_vary_by_row_agree_with_quadrature(is_continuous):
    rates = np.exp(np.outer(DOSE, [0.5, -0.3]) - [1.8, 1.2])
    move = rates[:, :, None] * (1 - np.eye(2))
    if is_continuous:
        table = (move - np.eye(2) * rates[:, :, None]) * WAITS[:, None, None]
    else:
        table = np.log((move + np.eye(2)) / (1 + rates[:, :, None]))
    nodes = np.linspace(-3, 3, 61)
    effects = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), -1).reshape(-1, 2)
    own = rates[:-1] * np.exp(effects[:, None])
    total = own.sum(-1, keepdims=True)
    leaving = own / total * -np.expm1(-total * WAITS[:-1, None]) if is_continuous else own / (1 + own)
    leaving = leaving[:, np.arange(N_ROWS - 1), PATH[:-1]]
    logs = np.log(np.where(np.diff(PATH) != 0, leaving, 1 - leaving)).sum(1)
    logs += stats.norm.logpdf(effects, 0, PRECISION**-0.5).sum(1) + 2 * np.log(0.1)
    weights, at = np.exp(logs - logsumexp(logs)), odds_of_moves(is_continuous)
    bound, gradient, found = at(table)
    # The jumps between two rows are unseen, and their doubt is left out.
    assert 0 < logsumexp(logs) - bound < (0.4 if is_continuous else 0.02)
    np.testing.assert_allclose(
        found[[0, 1], [1, 0], 0], weights @ effects, atol=0.06 if is_continuous else 0.01
    )
    change = 1e-5 * table * np.random.default_rng(0).uniform(0.5, 1, table.shape)
    assert at(table + change)[0] - bound == pytest.approx((gradient * change).sum(), rel=0.02)


def test_one_level_is_the_linear_mixed_model():
    rng, who = np.random.default_rng(2), np.repeat(np.arange(40), 6)
    design = np.column_stack([np.ones(240), rng.normal(size=40)[who], rng.normal(size=240)])
    y = design @ [1, 0.5, -1] + 2 * rng.normal(size=40)[who] + rng.normal(size=240)
    rows = Rows(np.column_stack([y, design[:, 1:]]), np.full(40, 6))
    effects = find_effects(rows, ["gaussian", "covariate", "covariate"], (1, 2), 1, True, rng)[0]
    design[:, 1:] = effects.given.design(design[:, 1:], None)

    def restricted(logs):
        """The negative REML criterion, the estimates and their covariance."""
        covariance = np.exp(logs[0]) * np.eye(240) + np.exp(logs[1]) * (who[:, None] == who)
        information = design.T @ np.linalg.solve(covariance, design)
        coefs = np.linalg.solve(information, design.T @ np.linalg.solve(covariance, y))
        value = np.linalg.slogdet(information)[1] / 2 - stats.multivariate_normal.logpdf(
            y, design @ coefs, covariance
        )
        return value, coefs, np.linalg.inv(information)

    logs = minimize(lambda logs: restricted(logs)[0], [0, 1]).x
    _, coefs, covariance = restricted(logs)
    np.testing.assert_allclose(
        [effects.variances.item(), effects.spread.item() ** 2], np.exp(logs), rtol=0.02
    )
    np.testing.assert_allclose(effects.coefs.ravel(), coefs, atol=1e-3)
    shown = np.linalg.inv(design.T @ design) * effects.variances.item()
    np.testing.assert_allclose(
        (effects.errors[0, 0] ** 2).sum(1) + shown.diagonal(), covariance.diagonal(), 0.02
    )
    assert effects.has_doubt
