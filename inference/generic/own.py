"""A NumPyro program of the user's own, fitted site by site, by SVI or by NUTS."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers

from ...models.model import Factors
from ...models.programs.joint import Joint, Values
from ...models.programs.reading import Match, NoMatchError, read
from ...models.programs.tracing import Program
from ...models.tree import Array
from ..compiled import exact
from ..data.limits import check_memory
from ..data.rows import Rows
from ..data.shards import Data
from ..selection.rule import Plan
from ..selection.search import Search
from ..sites import step
from ..sites.conjugacy import mean_field
from ..sites.guide import fit_guide
from ..sites.posterior import Posterior
from ..sites.search import search
from ..sites.target import Target
from ..vbem.loop import Settings
from . import bounds, nuts, svi
from .methods import NUTS, SVI


def _by_kernels(
    target: Target, match: Match, n_init: int, max_iter: int, rng: np.random.Generator
) -> tuple[Factors, Posterior]:
    """The fit of the estimators' own search, and its posterior in the data's units."""
    rows, prior = Rows(match.x, np.array(match.lengths)), match.model.emission
    scaling = prior.split()[1].scaling(rows.profile())
    scaled = prior.rescaled(-scaling.center / scaling.unit, 1 / scaling.unit)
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
    return posterior, Posterior(
        target,
        {name: sites[name] for name in target.joint.sites},
        fit.outcome,
        fit.trace,
        cache(partial(draw, weighed=True)),
        int(rng.integers(2**31)),
        closed_form=tuple(target.joint.sites),
        log_modes=search.symmetry(fit),
    )


def _check_closed(target: Target, closed_form: frozenset[str]) -> None:
    if others := [name for name in target.joint.sites if name not in closed_form]:
        raise ValueError(
            f"The site {' and the site '.join(map(repr, others))} breaks conjugacy: the log density is not "
            'linear in its sufficient statistics. Use method="auto", which fits only such sites by '
            'gradients, or else SVI or NUTS, with method="svi" or "nuts".'
        )


def _by_sites(
    target: Target, start: Values, is_strict: bool, n_init: int, max_iter: int, rng: np.random.Generator
) -> Posterior:
    with np.errstate(all="ignore"):
        model = mean_field(target, rng)
        if is_strict:
            _check_closed(target, model.closed_form)
        model, run = search(model, start, n_init, max_iter, rng)
        if is_strict:
            _check_closed(target, model.closed_form)
        drawn, log_q = step.sample(run.state.factors, rng, bounds.DRAWS)
        shift = step.elbo(model, run.state, rng) - run.state.elbo
    points = step.points_of(target, run.state.factors, drawn)
    return Posterior(
        target,
        target.converted(points)[1],
        run.outcome,
        tuple(each + shift for each in run.trace),
        cache(lambda: target.summed(points)[0] - log_q),
        int(rng.integers(2**31)),
        closed_form=tuple(name for name in target.joint.sites if name in model.closed_form),
        stuck=run.stuck,
    )


def _with_angles_centred(near: Posterior, max_iter: int, rng: np.random.Generator) -> Posterior:
    """The fit continued, with each angle's circle cut on the side away from its posterior."""
    joint = near.target.joint
    circles = {name: s.circle.facing(near.values[name]) for name, s in joint.sites.items() if s.circle}
    if not circles:
        return near
    sites = {name: site._replace(circle=circles.get(name)) for name, site in joint.sites.items()}
    start = {name: circles[name].centre if name in circles else x[0] for name, x in near.values.items()}
    return _by_sites(replace(near.target, joint=replace(joint, sites=sites)), start, False, 1, max_iter, rng)


def _by_conjugate_guide(
    near: Posterior, match: Match, first: Factors, settings: SVI, max_iter: int, rng: np.random.Generator
) -> Posterior:
    problem = svi.Problem((), first, match.program, lambda program, q: lambda: match.guide(q.guide()))
    run = svi.optimize(problem, settings.learning_rate, max_iter, svi.LEAST_GAIN, rng)
    drawn = run.draw(bounds.DRAWS, rng)
    values, trace = (
        {n: drawn.sites[n] for n in near.values},
        run.trace(bounds.bound_of(drawn.log_weights).value),
    )
    return Posterior(near.target, values, run.outcome, trace, lambda: drawn.log_weights, near.seed)


def _by_guide(near: Posterior, settings: SVI, max_iter: int, rng: np.random.Generator) -> Posterior:
    guide = fit_guide(near.target, near.free, settings.guide, max_iter, rng)
    values = near.target.values(guide.free)
    return Posterior(near.target, values, guide.outcome, guide.trace, lambda: guide.log_weights, near.seed)


def _standardised(joint: Joint, centre: Float[Array, " P"], spread: Float[Array, " P"]) -> None:
    """The program as one site, in units that suit the sampler's first steps."""
    white = numpyro.sample("white", dist.ImproperUniform(dist.constraints.real, (), centre.shape))
    with handlers.block():
        log_density = joint.log_density(joint.at_free(centre + spread * white))
    numpyro.factor("log_density", log_density)


def _by_nuts(near: Posterior, settings: NUTS, rng: np.random.Generator) -> Posterior:
    target, (low, centre, high) = near.target, np.quantile(near.free, [0.16, 0.5, 0.84], axis=0)
    spread = np.maximum((high - low) / 2, 1e-12)
    starts = [{"white": (each - centre) / spread} for each in rng.choice(near.free, settings.n_chains)]
    draws, record = nuts.sample(partial(_standardised, target.joint), (centre, spread), starts, settings, rng)
    values = near.relabelled(target.values(centre + spread * np.concatenate(draws["white"])))
    chains = [each.reshape(settings.n_chains, settings.n_draws, -1) for each in values.values() if each.size]
    return Posterior(target, values, nuts.verdict(record, chains), None, None, near.seed, record=record)


def _checked(joint: Joint, start: Values) -> None:
    shapes = {name: site.shape for name, site in joint.sites.items()}
    for name, value in start.items():
        if shapes.get(name) != value.shape:
            raise ValueError(f"The start has {name!r} in shape {value.shape}, but the sites are {shapes}.")


def fit(
    program: Program,
    method: str | SVI | NUTS,
    start: Values,
    n_init: int,
    max_iter: int,
    rng: np.random.Generator,
) -> Posterior:
    """By mean field if `method` is "auto" or "vbem". SVI and NUTS start from that fit."""
    target, near = Target.of(program), None
    _checked(target.joint, start)
    is_conjugate = isinstance(method, SVI) and method.guide == "conjugate"
    first_iter = max_iter if isinstance(method, str) else Settings.max_iter
    try:
        if not start or is_conjugate or method == "vbem":
            with exact():
                match = read(target.joint)
            factors, near = _by_kernels(target, match, n_init, first_iter, rng)
    except NoMatchError:
        if is_conjugate:
            raise ValueError(
                'guide="conjugate" serves only a program that is one of the estimators\' models. '
                'This one breaks conjugacy as they have it, so leave the guide at "auto".'
            ) from None
    near = near or _by_sites(target, start, method == "vbem", n_init, first_iter, rng)
    near = _with_angles_centred(near, first_iter, rng)
    if isinstance(method, NUTS):
        return _by_nuts(near, method, rng)
    if not isinstance(method, SVI):
        # With no closed form to keep, nothing calls for mean field.
        return near if near.closed_form else replace(_by_guide(near, SVI(), max_iter, rng), closed_form=())
    if is_conjugate:
        return _by_conjugate_guide(near, match, factors, method, max_iter, rng)
    return _by_guide(near, method, max_iter, rng)
