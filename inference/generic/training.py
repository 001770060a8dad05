"""SVI and NUTS on vbem's own models: from the estimators' data to a `Fit`.

A program has its states in the order of their sticks, so a start is put in that order, and the result back.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from ...models.factors.base import Sites
from ...models.model import Factors, Model, Statistics
from ..compiled import exact
from ..data.shards import Data
from ..posterior import alignment
from ..posterior.fit import Fit
from ..posterior.predictive import draw_sites
from ..selection.ascent import Ascent
from ..selection.rule import Plan
from ..selection.search import Progress, Search
from ..vbem import slots
from ..vbem.step import maximize
from . import bounds, guides, nuts, observed, svi
from .methods import NUTS, SVI

BATCH_ROWS = 8192
"""Up to here a step costs about the same whatever the rows, so a smaller batch would only add noise."""

BOUND_DRAWS = 200
"""Gives a conjugate guide's bound to about a tenth of a nat, at the cost of four iterations."""

LIGHT = 2e5
"""Rows times features up to which spare slots cost a run less than a compilation of its own would."""


def _unpadded(fit: Fit) -> tuple[Model, Factors]:
    return slots.relabelled(fit.model, fit.posterior, np.arange(fit.model.size))


def _in_stick_order(model: Model, posterior: Factors) -> tuple[Model, Factors]:
    return slots.relabelled(model, posterior, np.argsort(model.position))


class _Trainer:
    def __init__(self, settings: SVI, data: Data, plan: Plan, rng: np.random.Generator) -> None:
        self.settings, self.data, self.plan, self.rng = settings, data, plan, rng

    @cached_property
    def source(self) -> observed.Observed | observed.Batches:
        rows, model, size = self.data.rows, self.data.model, self.settings.batch_size or BATCH_ROWS
        source: observed.Observed | observed.Batches
        if model.is_independent and size < len(rows) and rows.lengths.max() >= model.structure.block:
            source = observed.Batches.of(rows, self.data.scaling, model.structure.block, size)
        else:
            source = observed.Observed.of(rows, self.data.scaling)
        with exact():
            return jax.device_put(source)

    @cached_property
    def may_pad(self) -> bool:
        """Whether sizes may share compiled code. A spare slot is free only if q can equal the prior there."""
        model, rows = self.data.model, self.source.layout.n_rows
        is_light = rows * model.emission.n_statistics <= LIGHT and not model.weights.is_process
        is_light = is_light and not model.weights.has_inputs
        return is_light and model.emission.split()[1].is_tame and self.settings.guide not in guides.AUTOGUIDES

    def from_statistics(self, model: Model, statistics: Statistics) -> Fit:
        if not self.may_pad:
            model, statistics = slots.resized(
                model, statistics, model.position < model.size, model.size, model.size
            )
        return self.from_posterior(model, maximize(model, statistics, point=False).posterior)

    def from_posterior(self, model: Model, start: Factors) -> Fit:
        autoguide, limits = guides.AUTOGUIDES.get(self.settings.guide), self.plan.settings
        ordered, start = _in_stick_order(model, start)
        problem = svi.Problem((model, self.source), start, observed.program, guides.conjugate)
        if autoguide:
            sites = draw_sites(start, int(self.rng.integers(2**31)), n_draws=bounds.DRAWS)
            center = {name: np.median(values, axis=0) for name, values in sites.items()}
            problem = replace(problem, start=center, guide=autoguide)
        tol = limits.tol * self.data.n_rows
        run = svi.optimize(problem, self.settings.learning_rate, limits.max_iter, tol, self.rng)
        drawn = run.draw(bounds.DRAWS if autoguide else BOUND_DRAWS, self.rng)
        draws = {
            name: values[None] for name, values in (drawn.sites | {"log_ratio": drawn.log_ratio}).items()
        }
        log_weights = drawn.log_weights + self.data.log_jacobian
        if isinstance(self.source, observed.Batches):
            few = {name: v[0, :BOUND_DRAWS] for name, v in alignment.reordered(draws, model.position).items()}
            log_weights = few["log_ratio"] + observed.log_likelihoods(self.data, model, few)
        posterior = (
            start.moment_matched(drawn.sites) if autoguide else guides.posterior_at(start, run.parameters)
        )
        fit = Fit.of(
            ordered, posterior, self.data.scaling, draws=draws if autoguide else None, outcome=run.outcome
        )
        return replace(fit.relabelled(model.position), trace=run.trace(bounds.bound_of(log_weights).value))


def _sampled(settings: NUTS, search: Search) -> Fit:
    data, rng, rows = search.data, search.rng, search.best.statistics.rows
    model, start = _unpadded(search.best)
    ordered, start = _in_stick_order(model, start)
    near = draw_sites(start, int(rng.integers(2**31)), n_draws=bounds.DRAWS)

    def starts() -> Iterator[Sites]:
        for chain in range(settings.n_chains):
            search.progress("Sampling", chain / settings.n_chains)
            yield {name: values[chain % bounds.DRAWS] for name, values in near.items()}

    args = (model, observed.Observed.of(data.rows, data.scaling))
    draws, record = nuts.sample(observed.program, args, starts(), settings, rng)
    draws = alignment.aligned(draws, {name: values[None] for name, values in near.items()}, ordered)
    in_use = rows[np.argsort(model.position)] >= min(1.0, rows.max())
    outcome = nuts.verdict(record, [alignment.features(draws, ordered)[:, :, in_use]])
    fit = Fit.of(
        ordered,
        start.moment_matched(alignment.pooled(draws)),
        data.scaling,
        draws=draws | record,
        outcome=outcome,
    )
    fit = fit.relabelled(model.position)
    return replace(
        fit, trace=(bounds.bound_of(bounds.log_weights_of(fit, data, bounds.DRAWS, seed=0)).value,)
    )


def search_by(
    method: SVI | NUTS, data: Data, plan: Plan, rng: np.random.Generator, progress: Progress
) -> Search:
    """The search that chooses the size: SVI's own, or VBEM's for a method that starts from its answer."""
    if type(data) is not Data:
        raise ValueError(
            'SVI and NUTS hold the rows in memory. Compute the Dask array, or use method="vbem".'
        )
    if data.model.structure.keeps_labels:
        raise ValueError("SVI and NUTS sum the labels out, so there is no q(labels). Set factorized=False.")
    if isinstance(method, SVI) and method.batch_size is not None and not data.model.is_independent:
        raise ValueError(
            "Minibatches need independent rows or blocks, which a chain or an autoregression does not have. "
            "Leave batch_size out."
        )
    if isinstance(method, NUTS) or method.warm_start:
        return Search(data, plan, rng, progress)
    return Ascent(_Trainer(method, data, plan, rng).from_statistics, data, plan, rng, progress)


def refined(method: SVI | NUTS, search: Search) -> Fit:
    """The method's fit: the best of its own search, or one that starts from the best of VBEM's."""
    if isinstance(search, Ascent):
        return search.best
    if isinstance(method, NUTS):
        return _sampled(method, search)
    return _Trainer(method, search.data, search.plan, search.rng).from_posterior(*_unpadded(search.best))
