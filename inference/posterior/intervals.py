"""Which correction a fit gets, and the evidence that comes with it."""

import functools
import operator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Bool

from ...models.model import Potentials
from ...models.tree import Array
from ..data.shards import Data
from ..generic import unconstrained
from ..vbem.estep import expect
from ..vbem.loop import Settings, iterate
from . import stay_shapes, truncation
from .conditionals import Conditionals, exact_model, vector
from .correction import MOST_STEPS, Correction, Found, Method, correct, is_sound
from .fit import Fit
from .response import Response, response
from .weighting import Estimate

CERTAIN = 0.05
"""If no direction loses a larger share of its information, mean field is too narrow by under 3%."""

HOLDS = 0.5
"""A state with fewer rows than this is at its prior."""


def is_conjugate(fit: Fit) -> bool:
    """Whether the E-step reads nothing but potentials that are linear in the statistics."""
    own = fit.potentials
    linear = Potentials(own.log_weights, own.log_transitions, own.coefficients)
    # Correlated cells that were rounded have an approximate E-step, but it is of that form.
    is_generalised = fit.emission.split()[1].is_conditional and not fit.emission.is_conjugate
    return not is_generalised and len(jax.tree.leaves(own)) == len(jax.tree.leaves(linear))


def states_with_rows(fit: Fit) -> Bool[Array, " K"]:
    return fit.statistics.rows >= min(HOLDS, fit.statistics.rows.max())


def existing_states(fit: Fit) -> Bool[Array, " K"]:
    """All that a finite model has. Those of a process are the ones in use: the rest only truncate it."""
    return states_with_rows(fit) if fit.model.weights.is_process else fit.model.position < fit.model.size


def glance(fit: Fit, data: Data, enough: float) -> Response:
    """The response until it shows `enough`. On the search's own fit and data, it compiles nothing."""
    return response(
        Conditionals(data, fit.model, states_with_rows(fit), fit.point), vector(fit.statistics), enough
    )


def certain_evidence(fit: Fit, data: Data) -> Estimate | None:
    """The evidence, if the labels are so certain that the closed form needs no correction."""
    if not is_conjugate(fit) or fit.model.structure.keeps_labels:
        return None
    linear = glance(fit, data, CERTAIN)
    return Estimate(linear.bound + linear.gap, 0.0) if linear.largest_rate <= CERTAIN else None


def explored(fit: Fit, data: Data, live: Bool[Array, " K"], most_steps: int = MOST_STEPS) -> Found:
    conditionals = Conditionals(data, fit.model, live)
    return correct(conditionals, vector(fit.statistics), states_with_rows(fit), most_steps)


@np.errstate(all="ignore")
def _by_curvature(fit: Fit, data: Data, share: float) -> Correction:
    """Linear response alone: for a point estimate, or where the rows are only this share of the fit's."""
    conditionals = Conditionals(data, fit.model, states_with_rows(fit), fit.point)
    whole, of = vector(fit.statistics) * conditionals.belongs, fit.statistics.emission
    start = whole if share == 1 else conditionals.expectation(conditionals.maximum(whole)[0])[1]
    linear = response(conditionals, start)
    center, directions = linear.center, linear.directions
    evidence = (
        None if fit.point or not fit.trace else np.array([fit.bound + fit.prior_cost + linear.gap, 0.0])
    )
    if share != 1:
        # Variances grow as the counts do, and a sample of a series has more openings than its share.
        growth = conditionals.parts(np.full(len(whole), 1 / share))
        openings = fit.statistics.weights.sum() / conditionals.parts(center).weights.sum()
        center, directions = (
            whole,
            directions * np.sqrt(vector(replace(growth, weights=growth.weights * share * openings))),
        )
    if is_sound(fit.model, replace(linear, center=center, directions=directions)):
        return Correction(str(Method.RESPONSE), of, evidence, center, directions)
    return Correction(str(Method.UNTRUSTED), of)


def refitted(fit: Fit, data: Data, settings: Settings) -> Fit:
    """The closed form on these rows, from where any method's fit stands."""
    parts = data.map(expect, exact_model(fit.model), fit.potentials, None, dtype="float64")
    again = iterate(
        data, fit.model, functools.reduce(operator.add, (part.statistics for part in parts)), settings
    )
    return replace(again, prior_cost=fit.prior_cost, baseline=fit.baseline)


def corrected(
    fit: Fit, data: Data, share: float = 1.0, padded: Fit | None = None, tune: tuple[str, ...] = ()
) -> Correction:
    """For a fit by VBEM, MAP or ML, given this share of its rows.

    `padded` is the same fit as the search held it, for which all that a first glance needs is compiled.
    `tune` names the hyperparameters that it learnt.
    """
    record = _of_sites(fit, data, share, padded)
    return replace(record, shapes=stay_shapes.probabilities(fit, data, states_with_rows(fit), share, tune))


def _of_sites(fit: Fit, data: Data, share: float, padded: Fit | None) -> Correction:
    """Given the states in use.

    A finite model's one spare state is let in if the chains can follow it, as it may overlap another.
    """
    of, holds, exists = fit.statistics.emission, states_with_rows(fit), existing_states(fit)
    if not is_conjugate(fit):
        found = unconstrained.corrected(fit, data, share)
        method = Method.ANNEALING if found.is_trusted else Method.UNTRUSTED
        is_known = np.isfinite(found.evidence).all() and not fit.point and share == 1
        return Correction(str(method), of, np.array(found.evidence) if is_known else None, points=found.draws)
    if share != 1:
        return _by_curvature(fit, data, share)
    n_spare = (exists & ~holds).sum()
    if n_spare == 1 and not fit.point and (wider := explored(fit, data, exists)).method is Method.CHAINS:
        return wider.record(of)
    keep = truncation.first_sticks(fit, holds)
    kept = np.flatnonzero(keep) if fit.model.weights.is_process and not (fit.point or keep.all()) else None
    if evidence := certain_evidence(padded or fit, data):
        record = Correction(str(Method.CLOSED_FORM), of, np.array(evidence), kept=kept)
    elif kept is not None:
        short = truncation.resized(fit, keep, len(kept))
        record = replace(explored(short, data, states_with_rows(short)).record(of), kept=kept)
    else:
        record = _by_curvature(fit, data, share) if fit.point else explored(fit, data, holds).record(of)
    return replace(record, evidence=None) if n_spare or fit.model.structure.n_parameters else record
