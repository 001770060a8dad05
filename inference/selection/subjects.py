"""From a finished search to one in which each subject has its own moves and shares of the categories.

An iteration then costs as much as twenty, so the plain search finds the states.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln

from ...models.emissions.base import Emission
from ...models.emissions.categorical import Categorical
from ...models.emissions.product import Product
from ...models.emissions.terms.base import Term
from ...models.structures.chain import Chain
from ...models.structures.phases import ConstrainedChain
from ...models.structures.subjects import Subjects, Vectors
from ...models.tree import Array
from ..data.limits import check_memory
from ..data.shards import Data
from ..posterior.decode import best_path, subject_counts
from ..posterior.fit import Fit
from .search import Search
from .trials import Trial, Trials

CONCENTRATIONS = np.geomspace(0.1, 1e5, 121)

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
    elif isinstance(family, Categorical) and family.levels.shape[1] > 1:
        for number, levels in enumerate(family.levels):
            yield columns[number], levels, start + number * len(levels)


def _alike(data: Data) -> Subjects:
    found = list(_categories(data.model.emission, np.arange(data.rows.values.shape[1]), 0))
    most = max((len(levels) for _, levels, _ in found), default=1)
    levels, places = np.zeros((len(found), most)), np.full((len(found), most), -1)
    for number, (_, own, start) in enumerate(found):
        levels[number], places[number, : len(own)] = np.resize(own, most), start + np.arange(len(own))
    columns = np.array([column for column, _, _ in found], int)
    return Subjects(np.full(1 + len(found), CONCENTRATIONS[-1]), columns, levels, places)


def _learnt(subjects: Subjects, fit: Fit, counts: Vectors) -> tuple[Subjects, float]:
    """With the concentrations that give these counts the most evidence, and the most that one gains."""

    def evidences(logs: Float[Array, "K M"], n: Float[Array, "S K M"]) -> Float[Array, " G"]:
        c, totals, seen = CONCENTRATIONS[:, None], n.sum(-1), (n > 1e-6) & (logs > -200)
        prior = c * np.exp(np.broadcast_to(logs, n.shape)[seen])
        whole = gammaln(c + totals[totals > 1e-6]) - gammaln(c)
        return (gammaln(prior + n[seen]) - gammaln(prior)).sum(1) - whole.sum(1)

    logs = subjects.population(fit.potentials.log_transitions, fit.potentials.coefficients)
    shares = zip(np.moveaxis(logs.shares, -2, 0), np.moveaxis(counts.shares, -2, 0), strict=True)
    table = np.array([evidences(logs.moves, counts.moves), *(evidences(*each) for each in shares)])
    return replace(subjects, concentration=CONCENTRATIONS[table.argmax(1)]), (table.T - table[:, -1]).max()


def _counts_of_path(subjects: Subjects, fit: Fit, data: Data) -> Vectors:
    """On the host, so that subjects who do not differ cost no compilation."""
    rows, size, (c, most) = data.rows, fit.model.capacity, subjects.levels.shape
    labels, subject = best_path(data, fit.model, fit.potentials), rows.subjects
    moves, shares = np.zeros((subject[-1] + 1, size, size)), np.zeros((subject[-1] + 1, size, c, most + 1))
    np.add.at(moves, (subject[1:], labels[:-1], labels[1:]), rows.steps[1:] > 0)
    np.add.at(shares, (subject[:, None], labels[:, None], np.arange(c), subjects.cells(rows.values)), 1)
    return Vectors(moves, shares[..., :most])


def suits(search: Search) -> bool:
    model, rows = search.data.model, search.data.rows
    is_plain = model.structure in (Chain(), ConstrainedChain()) and not model.weights.has_inputs
    return is_plain and search.data.sample is search.data and rows.subjects[-1] > 1


def _guesses(search: Search) -> Iterator[tuple[int, Subjects, float]]:
    """From the best size down: what the best path says of the concentrations, and what they gain on it."""
    alike = _alike(search.data)
    for size in sorted((size for size in search.fits if size <= search.best_size), reverse=True):
        yield size, *_learnt(alike, search.fits[size], _counts_of_path(alike, search.fits[size], search.data))


def _differ(search: Search) -> bool:
    """Two states that emit alike may stand for two kinds of subject, so fits are read until none do."""
    for size, _, gain in _guesses(search):
        if gain > WORTH_A_TRY or not search._around(search.fits[size]).has_twins:
            return gain > WORTH_A_TRY
    return False


def _fitted(search: Search, fit: Fit, subjects: Subjects) -> Fit:
    settings = replace(search.rough, max_iter=min(ROUND_ITERATIONS, search.rough.max_iter), float32=False)
    for _ in range(ROUNDS):
        fit = search._iterate(replace(fit.model, subjects=subjects), fit.statistics, settings)
        subjects = _learnt(subjects, fit, subject_counts(search.data, fit.model, fit.potentials))[0]
    return search._resume(replace(fit, model=replace(fit.model, subjects=subjects), trace=()), search.rough)


def with_subjects(trials: Trials, trial: Trial, is_required: bool) -> Trial:
    """Sizes are taken from the best downwards, until the evidence turns."""
    plain, is_asked = trial.search, trials.request.random_effects is True
    if not suits(plain) or not (is_asked or _differ(plain)):
        return trial
    data = Data(plain.data.rows, replace(plain.data.model, subjects=_alike(plain.data)), plain.data.scaling)
    check_memory(data)
    search = Search(data, plain.plan, plain.rng, plain.progress)
    search.choices = plain.choices
    for size, subjects, _ in _guesses(plain):
        search.progress("Learning how subjects differ", 1 - size / (plain.best_size + 1))
        fit = _fitted(search, plain.fits[size], subjects)
        in_use = int(search._around(fit).used.sum()) if search.plan.sweep else size
        search.record(fit, in_use)
        if search.best_size > in_use + 1:
            break
    size = search.best_size
    search.fits[size] = search._converge(search.fits[size])
    search.converged = [search.fits[size]]
    found = trial._replace(search=search)
    return found if is_required or found.evidence > trial.evidence else trial
