"""SVI and NUTS on vbem's own models: from the estimators' data to a `DrawnFit`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import jax
import numpy as np

from ...models.emissions.gaussian import FullGaussian
from ...models.emissions.precision import Wishart
from ...models.model import Factors, Model, Statistics
from ...models.tree import Array
from ..compiled import exact
from ..data.shards import Data
from ..posterior.decode import potentials_of
from ..posterior.drawn import DrawnFit
from ..posterior.fitted import Fitted
from ..posterior.predictive import draw_sites
from ..selection.ascent import Ascent
from ..selection.search import Plan, Progress, Search
from ..vbem import slots
from ..vbem.loop import Fit, maximize
from . import alignment, bounds, guides, nuts, observed, svi
from .matching import matched
from .methods import NUTS, SVI

BATCH_ROWS = 8192
"""Up to here a step costs about the same whatever the rows, so a smaller batch would only add noise."""

BOUND_DRAWS = 200
"""Gives a conjugate guide's bound to about a tenth of a nat, at the cost of four iterations."""

LIGHT = 2e5
"""Rows times features up to which spare slots cost a run less than a compilation of its own would."""


def _unpadded(fit: Fit) -> tuple[Model, Factors, Statistics]:
    order = np.arange(fit.model.size)
    statistics = slots.project(fit.statistics, np.eye(fit.model.capacity)[order])
    return *slots.relabelled(fit.model, fit.posterior, order), statistics


class _Trainer:
    def __init__(self, settings: SVI, data: Data, plan: Plan, rng: np.random.Generator) -> None:
        self.settings, self.data, self.plan, self.rng = settings, data, plan, rng

    @cached_property
    def source(self) -> observed.Observed | observed.Batches:
        rows, model, size = self.data.rows, self.data.model, self.settings.batch_size or BATCH_ROWS
        source: observed.Observed | observed.Batches
        if observed.is_independent(model) and size < len(rows) and rows.lengths.max() >= model.duration:
            source = observed.Batches.of(rows, self.data.scaling, model.duration, size)
        else:
            source = observed.Observed.of(rows, self.data.scaling)
        with exact():
            return jax.device_put(source)

    @cached_property
    def may_pad(self) -> bool:
        """Whether sizes may share compiled code. A spare slot is free only if q can equal the prior there."""
        model, rows = self.data.model, self.source.layout.n_rows
        precision = cast(FullGaussian, model.emission).precision
        # Draws from a vaguer prior overflow.
        is_tame = (precision.marginals() if isinstance(precision, Wishart) else precision).dof.min() >= 1
        is_light = rows * model.n_mix * model.emission.n_statistics <= LIGHT
        return bool(is_tame and is_light and self.settings.guide not in guides.AUTOGUIDES)

    def from_statistics(self, model: Model, statistics: Statistics) -> DrawnFit:
        if not self.may_pad:
            model, statistics = slots.resized(
                model, statistics, model.position < model.size, model.size, model.size
            )
        return self.from_posterior(model, maximize(model, statistics, point=False).posterior, statistics)

    def from_posterior(self, model: Model, start: Factors, statistics: Statistics) -> DrawnFit:
        autoguide, limits = guides.AUTOGUIDES.get(self.settings.guide), self.plan.settings
        problem = svi.Problem((model, self.source), start, observed.program, guides.conjugate)
        if autoguide:
            sites = draw_sites(start, int(self.rng.integers(2**31)), n_draws=bounds.DRAWS)
            center = {name: np.median(values, axis=0) for name, values in sites.items()}
            problem = replace(problem, start=center, guide=autoguide)
        tol = limits.tol * self.data.n_rows
        run = svi.optimize(problem, self.settings.learning_rate, limits.max_iter, tol, self.rng)
        drawn = run.draw(bounds.DRAWS if autoguide else BOUND_DRAWS, self.rng)
        if isinstance(self.source, observed.Batches):
            few = jax.tree.map(lambda values: values[:BOUND_DRAWS], drawn)
            log_weights = few.log_ratio + observed.log_likelihoods(self.data, model, few.sites)
        else:
            log_weights = drawn.log_weights + self.data.log_jacobian
        trace, draws = run.trace(bounds.bound_of(log_weights).value), None
        if autoguide:
            draws = {
                name: values[None] for name, values in (drawn.sites | {"log_ratio": drawn.log_ratio}).items()
            }
        posterior = matched(start, draws) if draws else guides.posterior_at(start, run.parameters)
        potentials = potentials_of(posterior, point=False)
        return DrawnFit(model, posterior, potentials, statistics, trace, 0.0, run.outcome, draws=draws)


def _sampled(settings: NUTS, search: Search, fit: Fit) -> DrawnFit:
    data, rng = search.data, search.rng
    model, start, statistics = _unpadded(fit)
    near = draw_sites(start, int(rng.integers(2**31)), n_draws=bounds.DRAWS)

    def starts() -> Iterator[dict[str, Array]]:
        for chain in range(settings.n_chains):
            search.progress("Sampling", chain / settings.n_chains)
            yield {name: values[chain % bounds.DRAWS] for name, values in near.items()}

    args = (model, observed.Observed.of(data.rows, data.scaling))
    draws = nuts.sample(observed.program, args, starts(), settings, rng)
    draws = alignment.aligned(draws, {name: values[None] for name, values in near.items()}, model)
    in_use = statistics.rows >= min(1.0, statistics.rows.max())
    outcome = nuts.verdict(draws, [alignment.features(draws, model)[:, :, in_use]])
    posterior = matched(start, draws)
    log_weights = bounds.log_weights_of(Fitted(model, posterior, data.scaling), data, bounds.DRAWS, seed=0)
    trace, potentials = (bounds.bound_of(log_weights).value,), potentials_of(posterior, point=False)
    return DrawnFit(model, posterior, potentials, statistics, trace, 0.0, outcome, draws=draws)


def search_by(
    method: SVI | NUTS, data: Data, plan: Plan, rng: np.random.Generator, progress: Progress
) -> Search:
    """The search that chooses the size: SVI's own, or VBEM's for a method that starts from its answer."""
    if type(data) is not Data:
        raise ValueError(
            'SVI and NUTS hold the rows in memory. Compute the Dask array, or use method="vbem".'
        )
    if data.model.structure == "factorized":
        raise ValueError("SVI and NUTS sum the labels out, so there is no q(labels). Set factorized=False.")
    if isinstance(method, SVI) and method.batch_size is not None and not observed.is_independent(data.model):
        raise ValueError(
            "Minibatches need independent rows or blocks, which a chain or an autoregression does not have. "
            "Leave batch_size out."
        )
    if isinstance(method, NUTS) or method.warm_start:
        return Search(data, plan, rng, progress)
    return Ascent(_Trainer(method, data, plan, rng).from_statistics, data, plan, rng, progress)


def refined(method: SVI | NUTS, search: Search) -> DrawnFit | None:
    """The method's fit from the best of VBEM's search, or None if the search was its own."""
    if isinstance(search, Ascent):
        return None
    if isinstance(method, NUTS):
        return _sampled(method, search, search.best)
    return _Trainer(method, search.data, search.plan, search.rng).from_posterior(*_unpadded(search.best))
