"""From a finished search to one in which each subject has its own moves and shares of the categories.

An iteration then costs as much as twenty, so the plain search finds the states.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln, softmax

from ...models.emissions.base import Emission
from ...models.emissions.categorical import Categorical
from ...models.emissions.glm.categorical import CategoricalRegression
from ...models.emissions.product import Product
from ...models.emissions.terms.base import Term
from ...models.structures.chain import Chain
from ...models.structures.odds import Odds
from ...models.structures.subjects import Subjects, Vectors
from ...models.tree import Array
from ...models.weights.priors import ContinuousTime
from ..data.limits import check_memory
from ..data.shards import Data
from ..posterior.decode import best_path, subject_counts
from ..posterior.fit import Fit
from .search import Search
from .trials import Trial, Trials

CONCENTRATIONS = np.geomspace(0.1, 1e5, 121)

FIRST_PRECISION = 4.0
"""Of effects on log odds, where their learning starts."""

WORTH_A_TRY = 7.0
"""Nats that the best path gains if subjects differ. Where they do not, one data set in 10,000 gains more."""

ROUNDS, ROUND_ITERATIONS = 3, 8
"""Of the concentrations in turn with the other parameters."""


def _categories(family: Emission, columns: Int[Array, " d"], start: int) -> Iterator[tuple[int, Array, int]]:
    """Each categorical column with its levels, and where their counts begin among the statistics."""
    if isinstance(family, Term):
        yield from _categories(family.core, columns, start)
    elif type(family) is Product:
        for part, own in zip(family.parts, family.columns, strict=True):
            yield from _categories(part, columns[own], start)
            start += part.n_statistics
    elif isinstance(family, Categorical | CategoricalRegression) and family.levels.shape[1] > 1:
        for number, levels in enumerate(family.levels):
            yield columns[number], levels, start + number * len(levels)


def _unlearnt(data: Data, covariates: tuple[int, ...]) -> Subjects:
    """Of the kind that the model needs, given the emission's covariates."""
    found = list(_categories(data.model.emission, np.arange(data.rows.values.shape[1]), 0))
    most = max((len(levels) for _, levels, _ in found), default=1)
    levels, places = np.zeros((len(found), most)), np.full((len(found), most), -1)
    for number, (_, own, start) in enumerate(found):
        levels[number], places[number, : len(own)] = np.resize(own, most), start + np.arange(len(own))
    fields = (
        np.full(1 + len(found), FIRST_PRECISION),
        np.array([each[0] for each in found], int),
        levels,
        places,
    )
    is_continuous, is_regressed = isinstance(data.model.weights, ContinuousTime), bool(found and covariates)
    if is_continuous or is_regressed or data.model.transition_predictors:
        return Odds(*fields, is_continuous, is_regressed)
    return Subjects(*fields)


def _apart(tables: Vectors, axis: int = -2) -> list[Array]:
    """That of the moves, and that of each column."""
    return [tables.moves, *np.moveaxis(tables.shares, axis, 0)]


def _dirichlet_evidences(logs: Float[Array, "K M"], n: Float[Array, "S K M"]) -> Float[Array, " G"]:
    c, totals, seen = CONCENTRATIONS[:, None], n.sum(-1), (n > 1e-6) & (logs > -200)
    prior = c * np.exp(np.broadcast_to(logs, n.shape)[seen])
    whole = gammaln(c + totals[totals > 1e-6]) - gammaln(c)
    return (gammaln(prior + n[seen]) - gammaln(prior)).sum(1) - whole.sum(1)


def _normal_precision(precision: float, counts: Float[Array, "S K M 2"], n_terms: int) -> float:
    """1 / E τ² under a flat prior on the effects' deviation τ, whose mode is too low in a small study.

    The counts are those under this `precision`. As in REML, the population's coefficients are integrated out.
    """
    means, added = np.moveaxis(
        counts.reshape(len(counts), -1, 2)[:, (counts[..., 1].sum(0) > 1).ravel()], -1, 0
    )
    linear, logs = means * (precision + added), []
    for c in CONCENTRATIONS:
        population = np.log((c * added / (c + added)).sum(0)).sum()
        logs.append((linear**2 / (c + added) - np.log1p(added / c)).sum() - n_terms * population - np.log(c))
    return 1 / (softmax(np.array(logs) / 2) @ (1 / CONCENTRATIONS))


def _learnt(fit: Fit, data: Data) -> Subjects:
    """With the concentrations that the subjects' counts support."""
    model, subjects, counts = fit.model, fit.model.subjects, subject_counts(data, fit.model, fit.potentials)
    assert subjects
    if isinstance(subjects, Odds):
        terms = np.ones(len(subjects.concentration), int)
        terms[0] = model.transition_predictors.n_terms if model.transition_predictors else 1
        found = map(_normal_precision, subjects.concentration, _apart(counts, -3), terms)
        return replace(subjects, concentration=np.array(list(found)))
    logs = subjects.population(fit.potentials.log_transitions, fit.potentials.coefficients)
    table = list(map(_dirichlet_evidences, _apart(logs), _apart(counts)))
    return replace(subjects, concentration=CONCENTRATIONS[np.argmax(table, 1)])


def _counts_of_path(subjects: Subjects, fit: Fit, data: Data) -> Vectors:
    """On the host, so that subjects who do not differ cost no compilation."""
    rows, size, (c, most) = data.rows, fit.model.capacity, subjects.levels.shape
    labels, subject = best_path(data, fit.model, fit.potentials), rows.subjects
    moves, shares = np.zeros((subject[-1] + 1, size, size)), np.zeros((subject[-1] + 1, size, c, most + 1))
    np.add.at(moves, (subject[1:], labels[:-1], labels[1:]), rows.steps[1:] > 0)
    np.add.at(shares, (subject[:, None], labels[:, None], np.arange(c), subjects.cells(rows.values)), 1)
    return Vectors(moves, shares[..., :most])


def suits(search: Search) -> bool:
    structure, rows = search.data.model.structure, search.data.rows
    is_exact = isinstance(structure, Chain) and not structure.keeps_labels
    return is_exact and search.data.sample is search.data and rows.subjects[-1] > 1


def _guesses(search: Search, subjects: Subjects) -> Iterator[tuple[int, Subjects, float]]:
    """From the best size down: what the best path says of the concentrations, and what they gain on it.

    It knows nothing of covariates, and so may find a difference that they explain. The bound then decides.
    """
    for size in sorted((size for size in search.fits if size <= search.best_size), reverse=True):
        counts = _apart(_counts_of_path(subjects, search.fits[size], search.data))
        pooled = (np.log(n.sum(0) / n.sum((0, 2))[:, None].clip(1) + 1e-300) for n in counts)
        table = np.array(list(map(_dirichlet_evidences, pooled, counts)))
        own = subjects.concentration if isinstance(subjects, Odds) else CONCENTRATIONS[table.argmax(1)]
        yield size, replace(subjects, concentration=own), (table.T - table[:, -1]).max()


def _differ(search: Search, subjects: Subjects) -> bool:
    """Two states that emit alike may stand for two kinds of subject, so fits are read until none do."""
    for size, _, gain in _guesses(search, subjects):
        if gain > WORTH_A_TRY or not search._around(search.fits[size]).has_twins:
            return gain > WORTH_A_TRY
    return False


def relearnt(search: Search, fit: Fit) -> Fit:
    """The fit, in turn with the concentrations of its subjects."""
    settings = replace(search.rough, max_iter=min(ROUND_ITERATIONS, search.rough.max_iter), float32=False)
    for _ in range(ROUNDS):
        fit = search._iterate(fit.model, fit.statistics, settings)
        fit = replace(fit, model=replace(fit.model, subjects=_learnt(fit, search.data)))
    return search._resume(replace(fit, trace=()), search.rough)


def with_subjects(trials: Trials, trial: Trial) -> Trial:
    """Sizes are taken from the best downwards, until the evidence turns."""
    plain, is_asked = trial.search, trials.request.random_effects is True
    if not suits(plain):
        return trial
    unlearnt = _unlearnt(plain.data, trial.options.covariates)
    if not (is_asked or _differ(plain, unlearnt)):
        return trial
    data = Data(plain.data.rows, replace(plain.data.model, subjects=unlearnt), plain.data.scaling)
    check_memory(data)
    search = Search(data, plain.plan, plain.rng, plain.progress)
    search.choices = plain.choices
    for size, subjects, _ in _guesses(plain, unlearnt):
        search.progress("Learning how subjects differ", 1 - size / (plain.best_size + 1))
        fit = plain.fits[size]
        fit = relearnt(search, replace(fit, model=replace(fit.model, subjects=subjects)))
        in_use = int(search._around(fit).used.sum()) if search.plan.sweep else size
        search.record(fit, in_use)
        if search.best_size > in_use + 1:
            break
    size = search.best_size
    search.fits[size] = search._converge(search.fits[size])
    search.converged = [search.fits[size]]
    found = trial._replace(search=search)
    return found if is_asked or found.evidence > trial.evidence else trial
