"""The best mean-field fit of a program: short runs from several starts, moves, and then convergence."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...models.factors.gaussian import Gaussian
from ...models.programs.joint import Point, Values
from ..posterior.fit import Outcome
from . import starts
from .conjugacy import labelled_by, mean_field, misread
from .step import Factors, MeanField, State, accelerated, init, narrowed, points_of, step, updated

STARTS = 8
"""One of each kind."""

HEAVY = 400_000
"""From this many points times rows times states on, there are three starts, and one round of moves."""

SHORT = 25
"""Iterations of a run that only has to show where it leads."""

ROUGH, FINE = 0.02, 1e-5
"""The nats that a short run, and the last, may have left to gain."""

ROUNDS = 5
SETTLING = 4
"""Sweeps over the sites under a start's labels, before those may change."""


class Run(NamedTuple):
    state: State
    trace: tuple[float, ...]
    outcome: Outcome
    stuck: tuple[str, ...] = ()


def iterate(model: MeanField, state: State, max_iter: int, tol: float, to_beat: float = -np.inf) -> Run:
    """Until the gains, continued as a geometric series, leave less than `tol` nats, also for L-BFGS.

    A run is given up once its gains are falling, and are too small to reach `to_beat`.
    """
    trace, before, stuck = list[float](), np.inf, tuple[str, ...]()
    while len(trace) < max_iter:
        state, (gain, stuck) = step(model, state)
        ratio = min(abs(gain) / before, 0.999) if before else 0.0
        is_level = abs(gain) < tol * (1 - ratio) + 1e-12 * abs(state.elbo)
        if trace and gain < before and state.elbo + gain * (max_iter - len(trace)) < to_beat:
            break
        if len(trace) % 10 == 9 or (is_level and tol < ROUGH):
            reached, state = state.elbo, accelerated(model, state, tol)
            is_level &= state.elbo - reached < 10 * tol + 1e-12 * abs(reached)
        trace.append(state.elbo)
        if not np.isfinite(state.elbo) or is_level:
            is_sound = is_level and np.isfinite(state.elbo) and not stuck
            return Run(state, tuple(trace), Outcome.CONVERGED if is_sound else Outcome.BOUND_FELL, stuck)
        before = abs(gain)
    return Run(state, tuple(trace), Outcome.OUT_OF_ITERATIONS, stuck)


def _at_prior(model: MeanField) -> Factors:
    """The Gaussian factors near their priors, which give the scale of their starts and of their steps."""
    factors, names = model.plain, [name for name, f in model.plain.items() if isinstance(f, Gaussian)]
    for _ in range(0 if model.target.joint.is_improper else 8):
        factors = updated(model, factors, model.target.no_labels, reversed(names), weight=0.0)[0]
    return factors


class _Search:
    def __init__(self, model: MeanField, max_iter: int, rng: np.random.Generator) -> None:
        self.model, self.max_iter, self.rng, self.prior = model, max_iter, rng, _at_prior(model)
        self.to_beat = -np.inf
        self.is_heavy = len(model.signs) * model.target.n_cells > HEAVY
        self.allowed = model.target.expected(self._points(model.plain), model.target.no_labels)

    def _points(self, factors: Factors) -> Point:
        return points_of(self.model.target, factors, self.model.drawn(factors))

    def _near_prior(self, spread: float) -> Factors:
        """Narrow factors, at a draw from the prior shrunk to this share of its spread."""
        return {
            name: narrowed(f.shifted(self.rng.normal(0, spread, f.mean.shape)), 0.1)
            if isinstance(f, Gaussian)
            else f
            for name, f in self.prior.items()
        }

    def _short(self, state: State) -> Run:
        run = iterate(self.model, state, min(SHORT, self.max_iter), ROUGH, self.to_beat)
        self.to_beat = max(self.to_beat, run.state.elbo + 5 * ROUGH)
        return run

    def from_labels(self, labelling: starts.Labelling | None) -> Run:
        if labelling is None:
            return self._short(init(self.model, self._near_prior(1.0)))
        sizes = [each.labels.shape[1] for each in self.model.target.no_labels]
        tables = [6.0 * np.eye(size)[labels] for size, labels in zip(sizes, labelling, strict=True)]
        factors, labels = self._near_prior(0.05), labelled_by(self.allowed, tables)
        for _ in range(SETTLING):
            factors = updated(self.model, factors, labels, factors)[0]
        return self._short(init(self.model, factors))

    def from_values(self, start: Values) -> Run:
        """The first labels are those of these values, and the other sites settle around both."""
        target, factors = self.model.target, self._near_prior(0.05)
        drawn = target.converted(self._points(factors))[1]
        points = target.joint.at_values({n: start.get(n, x.mean(0)) + 0 * x for n, x in drawn.items()})
        free = target.converted(points)[0][0]
        for name in (
            name for name in start if not np.isfinite(free[target.joint.sites[name].free_cells]).all()
        ):
            raise ValueError(f"The start of {name!r} does not lie inside that site's support.")
        held = {
            name: Gaussian.around(free, 1e-6, np.arange(len(free))[target.joint.sites[name].free_cells, None])
            for name in start
            if name in factors
        }
        pinned = replace(
            self.model, columns=self.model.columns | {n: self.model.columns[n][:1, :1] for n in held}
        )
        labels = init(pinned, factors | held).labels
        for name in held:
            if isinstance(factor := factors[name], Gaussian):
                factors[name] = replace(factor, mean=free[factor.cells])
        for names in [[name for name in factors if name not in held]] * 2 + [list(factors)]:
            factors = updated(self.model, factors, labels, names)[0]
        return self._short(init(self.model, factors))

    def _better(self, best: Run, run: Run) -> Run:
        """Of equal optima the first stays, so that the states keep their numbers."""
        return run if run.state.elbo > best.state.elbo + 5 * ROUGH else best

    def best(self, start: Values, n_init: int) -> Run:
        target, count = self.model.target, 3 if self.is_heavy else STARTS
        labellings = starts.labellings(target, self.rng) if target.units else itertools.repeat(None)
        best = self.from_values(start) if start else self.from_labels(next(labellings) or [])
        for labelling in itertools.islice(labellings, (n_init - 1) * count + (0 if start else count - 1)):
            best = self._better(best, self.from_labels(labelling))
        for _ in range(0 if start or not np.isfinite(best.state.elbo) else 1 if self.is_heavy else ROUNDS):
            before = best
            for labelling in starts.moves(target, best.state.labels, self.rng):
                best = self._better(best, self.from_labels(labelling))
            if best is before:
                break
        last = iterate(self.model, best.state, self.max_iter - len(best.trace), FINE)
        return last._replace(trace=best.trace + last.trace)


@np.errstate(all="ignore")
def search(
    model: MeanField, start: Values, n_init: int, max_iter: int, rng: np.random.Generator
) -> tuple[MeanField, Run]:
    """The best run, and its form of q, in which a closed form that fails near the posterior is given up."""
    barred = frozenset[str]()
    while True:
        run = _Search(model, max_iter, rng).best(start, n_init)
        if not np.isfinite(run.state.elbo):
            raise ValueError(
                "The fit cannot begin, since the program's log density is not finite at any start. Check "
                "its arguments for NaN, use a less vague prior, or pass a `start`."
            )
        if not (failed := misread(model, run.state.factors, rng)):
            return model, run
        barred |= failed
        model = mean_field(model.target, rng, barred)
