"""A NumPyro program of the user's own, fitted in closed form, by SVI or by NUTS."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions import biject_to

from ...models.emissions.base import Sites
from ...models.model import Factors
from ...models.programs.reading import Match, NotConjugateError, read
from ...models.programs.tracing import Program, latent_sites, moving_supports, trace_at, unconstrained
from ...models.tree import Array
from ..compiled import exact
from ..data.limits import check_memory
from ..data.rows import Rows
from ..data.shards import Data
from ..posterior.fit import Outcome
from ..selection.rule import Plan
from ..selection.search import Search
from ..vbem.loop import Settings
from . import bounds, guides, nuts, svi
from .methods import NUTS, SVI


@dataclass(frozen=True, eq=False)
class Drawn:
    """Draws of the program's sites, shaped (chain, draw, …), and what the method adds to them.

    `log_weights` is called only when asked for, since it scores every draw on all the rows.
    """

    draws: Sites
    outcome: Outcome
    trace: tuple[float, ...] | None = None
    log_weights: Callable[[], Float[Array, " S"]] | None = None
    record: Sites = field(default_factory=dict)
    symmetry: float | None = None


def _closed_form(match: Match, n_init: int, max_iter: int, rng: np.random.Generator) -> tuple[Factors, Drawn]:
    """The posterior in the data's units, and draws from it."""
    rows, prior = Rows(match.x, np.array(match.lengths)), match.model.emission
    scaling = prior.split()[1].scaling(rows.profile())
    scaled = prior.rescaled(-scaling.center / scaling.unit, 1 / scaling.unit)  # type: ignore[attr-defined]
    data = Data(rows, replace(match.model, emission=scaled), scaling)
    check_memory(data)
    search = Search(data, Plan(Settings(max_iter), sweep=False, resize=False, n_init=n_init), rng).run()
    fit = search.best
    posterior = replace(fit.posterior, emission=fit.in_data_units)
    problem = svi.Problem((), posterior, match.program, lambda program, q: partial(match.guide, q))
    draw = partial(svi.draws_from, problem, int(rng.integers(2**31)), n_draws=bounds.DRAWS)
    sites = draw(weighed=False)
    # What a program does only far from zero, such as clipping, shows where the posterior lies.
    with exact():
        match.verify({name: values[0] for name, values in sites.items()})
    draws = {name: values[None] for name, values in sites.items()}
    return posterior, Drawn(
        draws, fit.outcome, fit.trace, cache(partial(draw, weighed=True)), {}, search.symmetry(fit)
    )


def _checked(program: Program, start: Sites) -> list[str]:
    """The names of the latent sites, if the start suits them."""
    shapes = {name: np.shape(site["value"]) for name, site in latent_sites(trace_at(program, {})).items()}
    for name, value in start.items():
        if shapes.get(name) != value.shape:
            raise ValueError(f"The start has {name!r} in shape {value.shape}, but the sites are {shapes}.")
    return list(shapes)


def _by_gradients(
    program: Program, start: Sites, guide: Any, rng: np.random.Generator
) -> tuple[svi.Problem, list[str]]:
    """The problem for an autoguide, and the sites that it has added to the program's."""
    with exact():
        moving = moving_supports(program)
        sites = latent_sites(trace_at(program, start, int(rng.integers(2**31)), width=2.0))
        values = {name: np.asarray(site["value"]) for name, site in sites.items()}
        free = {f"{name}_free": biject_to(sites[name]["fn"].support).inv(values[name]) for name in moving}
    return svi.Problem(
        (), values | free, handlers.reparam(program, dict.fromkeys(moving, unconstrained)), guide
    ), list(free)


def _optimized(
    problem: svi.Problem, added: list[str], settings: SVI, max_iter: int, rng: np.random.Generator
) -> Drawn:
    run = svi.optimize(problem, settings.learning_rate, max_iter, svi.LEAST_GAIN, rng)
    drawn = run.draw(bounds.DRAWS, rng)
    draws = {name: values[None] for name, values in drawn.sites.items() if name not in added}
    return Drawn(
        draws, run.outcome, run.trace(bounds.bound_of(drawn.log_weights).value), lambda: drawn.log_weights
    )


def fit(
    program: Program,
    method: SVI | NUTS | None,
    start: Sites,
    n_init: int,
    max_iter: int,
    rng: np.random.Generator,
) -> Drawn:
    """In closed form if `method` is None. The others start from that if they can, and have no `start`."""
    needs_match = method is None or (
        isinstance(method, SVI) and (method.guide == "conjugate" or method.warm_start)
    )
    near = None
    with exact():
        latent = _checked(program, start)
    if needs_match or not start:
        with suppress(*() if needs_match else (NotConjugateError,)):
            with exact():
                match = read(program)
            posterior, near = _closed_form(
                match, n_init, max_iter if method is None else Settings.max_iter, rng
            )
    if method is None:
        assert near is not None
        return near
    if isinstance(method, NUTS):
        starts = [start] * method.n_chains
        if near:
            starts = [
                {name: near.draws[name][0, i % bounds.DRAWS] for name in latent}
                for i in range(method.n_chains)
            ]
        draws, record = nuts.sample(program, (), starts, method, rng)
        return Drawn(draws, nuts.verdict(record, draws.values()), record=record)
    if method.guide == "conjugate":
        problem = svi.Problem((), posterior, program, lambda program, q: lambda: match.guide(q.guide()))
        return _optimized(problem, [], method, max_iter, rng)
    start = {name: near.draws[name][0].mean(0) for name in latent} if near else start
    guide = guides.AUTOGUIDES.get(method.guide, guides.full_rank)
    runs = (
        _optimized(*_by_gradients(program, start, guide, rng), method, max_iter, rng) for _ in range(n_init)
    )
    return max(runs, key=lambda run: run.trace[-1])  # type: ignore[index]
