"""The search over labellings and sizes: restarts, a sweep from too many states down to one, and moves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from weakref import WeakSet

import numpy as np
from jaxtyping import Int

from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..posterior.fit import Fit, Outcome
from ..vbem import slots
from ..vbem.constrained import ATTEMPTS, first_labels
from ..vbem.loop import PRECISE_ROWS, Settings, iterate
from ..vbem.starts import statistics_of
from ..vbem.tuning import tuned
from .moves import Neighbourhood, Proposal, best_ordered, best_placed
from .rule import TIE, Plan, Rule

ROUGH = 100
"""Fits are compared at this multiple of the tolerance. Only the contenders are converged fully."""

ROUGH_ITERATIONS = 100
TRIAL_ITERATIONS = 30

BRISK = 4
"""Heavy data get this many times fewer of both, unless states emit mixtures, which settle slowly."""

NEARLY_FULL = 0.9

HOPELESS = 50.0
"""Nats below the best size, from which more effort on a smaller one would change no q(m)."""

HEAVIER = 5e7
"""From so many rows times features on, arrays shrink with the size: spare slots cost more than compiling."""

Progress = Callable[[str, float], None]
"""Told what is being done, and the share of it that is complete."""


class Search(Rule):
    """Finds the best fit for each size in use, up to that of `data.model`."""

    def __init__(
        self, data: Data, plan: Plan, rng: np.random.Generator, progress: Progress | None = None
    ) -> None:
        super().__init__(data, plan)
        self.rng, self.progress, self.fell = rng, progress or (lambda task, share: None), False
        self.swept: WeakSet[Fit] = WeakSet()
        self.haste = BRISK if self.is_heavy and data.model.emission.n_components == 1 else 1
        iterations = min(plan.settings.max_iter, ROUGH_ITERATIONS // self.haste)
        self.rough = replace(plan.settings, tol=plan.settings.tol * ROUGH, max_iter=iterations)

    @property
    def is_full(self) -> bool:
        return bool(self.fits) and self.best_size >= self.plan.too_many

    def run(self, labels: Int[Array, " n"] | None = None) -> "Search":
        """Search from the plan's starts, or from these labels for the sample."""
        return self.survey(labels).polish()

    def survey(self, labels: Int[Array, " n"] | None = None) -> "Search":
        """Rough fits of each size, which are enough to compare models. A fixed size is fitted in full."""
        for attempt in range(self._n_starts if labels is None else 1):
            start = first_labels(self.data, self.first_size, attempt, self.rng) if labels is None else labels
            if self.plan.sweep:
                self._sweep(self._settle(*self._start(start)))
            else:
                self._fit_fixed(*self._start(start))
            if self.is_full:
                break
        return self

    def polish(self, rival: float = -np.inf) -> "Search":
        """Try moves from the best size and converge the contenders, while a `rival` evidence is in reach."""
        if not self.plan.sweep or self.is_full:
            return self
        if self.plan.moves:
            self._improve(self._around(self.best), rival)
        if not self.is_full and self.peak[0] + HOPELESS + self._margin > rival:
            self._finish()
        return self

    def prefer(self, model: Model, labels: Int[Array, " n"]) -> None:
        """Put this model's fit from these labels in the best one's place, unless it is clearly worse."""
        size, best = self.best_size, self.best
        start = statistics_of(self.data, model, labels, self.rng, best.point)
        fit = self._converge(self._iterate(model, start, self.rough))
        if fit.bound > best.bound - TIE and self._around(fit).used.sum() == self._around(best).used.sum():
            self.fits[size] = fit
            self.converged.append(fit)

    def rehearse(self) -> None:
        """Compile what a run will need, by a step of a spare search. This one is left as it is."""
        plan = replace(self.plan, settings=replace(self.plan.settings, max_iter=1), tune=())
        spare = Search(self.data, plan, np.random.default_rng(0))
        spare._settle(*spare._start(first_labels(self.data, self.first_size, 1, spare.rng)))

    @property
    def _n_starts(self) -> int:
        """With two states no merge frees a slot to split a third, so a chain gets both kinds of start."""
        is_stuck = self.limit == 2 and not self.plan.sweep and not self.data.model.structure.is_local
        is_constrained = self.data.model.weights.allowed is not None and self.data.rows.known is None
        kinds = ATTEMPTS if is_constrained else 1 + is_stuck
        return max(self.plan.n_init, kinds if self.plan.moves and self.plan.settings.tol > 0 else 1)

    @property
    def first_size(self) -> int:
        if not self.plan.sweep:
            return self.limit
        supported = len(self.data.rows) // max(self.fewest_rows, self.data.model.structure.duration)
        return min(self.plan.start or self.limit, max(supported, 4, self.plan.min_size, self.pinned))

    def _capacity(self, size: int) -> int:
        weights = self.data.model.weights
        if not weights.is_elastic or (weights.has_inputs and not self.plan.sweep):
            return self.limit
        # The sizes below the best are passed quickly, and are not worth a compilation.
        size = max(size, self.best_size) if self.is_heavy and self.fits else size
        if self.work >= HEAVIER:
            return slots.capacity_for(size)
        is_halved = self.is_heavy and 2 * size <= self.limit
        return max(slots.capacity_for(self.limit // 2 if is_halved else self.limit), 8)

    def _start(self, labels: Int[Array, " n"]) -> tuple[Model, Statistics]:
        size = max(int(labels.max()) + 1, self.pinned) if self.plan.resize else self.limit
        model = replace(self.data.model, size=size, position=np.arange(self._capacity(size)))
        statistics = statistics_of(self.data, model, labels, self.rng, self.plan.settings.point)
        is_placed = model.weights.is_elastic or model.weights.allowed is not None
        return self._learnt(model, statistics if is_placed else best_placed(model, statistics))

    def _iterate(self, model: Model, statistics: Statistics, settings: Settings, **options: Array) -> Fit:
        fit = iterate(self.data, model, statistics, settings, **options)
        self.fell |= fit.outcome is Outcome.BOUND_FELL
        return fit

    def _resume(self, fit: Fit, settings: Settings, **options: Array) -> Fit:
        """Iterate further, as part of the same trace, with the hyperparameters estimated anew."""
        left = min(settings.max_iter, self.plan.settings.max_iter - len(fit.trace))
        if left < 1:
            return fit
        is_final = settings.to_optimum and self.plan.moves and settings.tol > 0
        model = best_ordered(fit.model, fit.statistics) if is_final else fit.model
        model = tuned(model, fit.statistics, self.plan.tune)
        more = self._iterate(
            model, fit.statistics, replace(settings, max_iter=left), labels=fit.labels, **options
        )
        # A trace never falls, so it leaves out the higher bounds that an earlier prior may have had.
        ceiling = np.inf if model.emission.learns_by_ascent else more.trace[0]
        return replace(more, trace=tuple(bound for bound in fit.trace if bound <= ceiling) + more.trace)

    def _around(self, fit: Fit) -> Neighbourhood:
        return Neighbourhood(self.data, fit, self.pinned, self.fewest_rows, self.rng, self.plan.level_unit)

    def _arrange(self, proposal: Proposal) -> tuple[Model, Statistics]:
        size = int(proposal.used.sum()) if self.plan.resize else self.limit
        return self._learnt(*slots.resized(*proposal, size, self._capacity(size)))

    def _learnt(self, model: Model, statistics: Statistics) -> tuple[Model, Statistics]:
        """A prior that was learnt for other clusters would bar a start or a proposal.

        So would a probability of zero under maximum likelihood, which a step under the full prior lifts.
        """
        if self.plan.prior_share < 1 and self.plan.moves and self.plan.settings.tol > 0:
            usual = replace(model, emission=model.emission.scaled(1 / self.plan.prior_share))
            statistics = iterate(self.data, usual, statistics, replace(self.rough, max_iter=1)).statistics
        return tuned(model, statistics, ("spread",) if "spread" in self.plan.tune else ()), statistics

    def _settle(self, model: Model, statistics: Statistics) -> Neighbourhood:
        fit = self._iterate(model, statistics, self.rough)
        return self._keep(self._resume(fit, self.rough) if self.plan.tune else fit)

    def _keep(self, fit: Fit, settings: Settings | None = None) -> Neighbourhood:
        """Record a fit under its size in use. A resizable one first loses its unused states."""
        here = self._around(fit)
        while self.plan.resize and here.used.sum() < here.fit.model.size:
            if (here.occupied != here.used).any():
                self.record(here.fit, int(here.occupied.sum()), "thin")
            pruned = self._arrange(Proposal(here.fit.model, here.fit.statistics, here.used))
            here = self._around(self._iterate(*pruned, settings or self.rough))
        self.record(here.fit, int(here.used.sum()), "twins" if self._has_twins(here) else "")
        return here

    def _has_twins(self, here: Neighbourhood) -> bool:
        return self.plan.distinct and here.has_twins

    def _sweep(self, here: Neighbourhood) -> None:
        largest = int(here.used.sum())
        for _ in range(largest):
            size = int(here.used.sum())
            self.progress("Sweeping over sizes", 1 - (size / largest) ** 2)
            if size <= max(self.plan.min_size, self.pinned):
                return
            if self.is_full and size < self.plan.too_many - self.limit / 10:
                return
            if self._is_hopeless(here, size):
                here = self._descend(here)
                continue
            twins = self._has_twins(here)
            self.swept.add(here.fit)
            proposals = chain(islice(here.merges(twins), 3), islice(here.deletions(), 1 - twins))
            trials = []
            for proposal in islice(proposals, 1 if self.is_heavy else None):
                trials.append(
                    self._iterate(
                        *self._arrange(proposal), replace(self.rough, max_iter=min(3, self.rough.max_iter))
                    )
                )
                if trials[-1].bound > here.fit.bound:
                    break
            best = max(trials, key=lambda fit: fit.bound)
            is_done = self.haste > 1 and best.outcome is Outcome.CONVERGED and not self.plan.tune
            here = self._keep(best if is_done else self._resume(best, self.rough))
            if self.plan.moves and not self._has_twins(here):
                here = self._try(here, here.reorderings()) or here

    def _is_hopeless(self, here: Neighbourhood, size: int) -> bool:
        """Whether the sweep has passed the best size, and q(m) has since fallen to nothing twice over."""
        if not self.fits or self.data.model.emission.n_components > 1 or (best := self.best_size) < size + 2:
            return False
        below = [self.evidence(each) for each in sorted(self.fits) if size <= each < best][:2]
        return len(below) == 2 and below[0] < below[1] < self.evidence(best) - HOPELESS

    def _descend(self, here: Neighbourhood) -> Neighbourhood:
        """The next smaller fit, with little effort. It serves only the table of sizes, and `at_size`."""
        merged = next(chain(here.merges(), here.deletions()))
        most = 1 if self.is_heavy else TRIAL_ITERATIONS // BRISK
        return self._keep(self._iterate(*self._arrange(merged), replace(self.rough, max_iter=most)))

    def _shrinking(self, here: Neighbourhood, count: int) -> Iterator[Proposal]:
        size = int(here.used.sum())
        # The sweep has tried the best merges of its own fits.
        is_swept = here.fit in self.swept and size - 1 in self.fits
        is_swept = is_swept and self.evidence(size - 1) < self.evidence(self.best_size) - HOPELESS
        if size > self.plan.min_size and not is_swept:
            yield from islice(here.merges(), count)
            yield from islice(here.deletions(), count // 2)

    def _splitting(self, here: Neighbourhood, count: int) -> Iterator[Proposal]:
        size = int(here.used.sum())
        if size < self.limit and size == here.fit.model.capacity:
            here = self._around(self._widened(here.fit))
        yield from islice(here.splits(may_grow=size < self.limit), 2 * count)

    def _proposals(self, here: Neighbourhood, is_growing: bool) -> Iterator[Proposal]:
        """After a split has paid, another is likelier to than a merge."""
        count = 2 if self.is_heavy else max(int(here.used.sum()), 4)
        shrinking, splitting = self._shrinking(here, count), self._splitting(here, count)
        resizing = (splitting, shrinking) if is_growing else (shrinking, splitting)
        return chain(here.reorderings(), *resizing)

    def _widened(self, fit: Fit) -> Fit:
        everything = np.ones(fit.model.capacity, bool)
        capacity = self._capacity(fit.model.capacity + 1)
        wider = slots.resized(fit.model, fit.statistics, everything, fit.model.size, capacity)
        return self._iterate(*wider, replace(self.rough, max_iter=1))

    def _try(self, here: Neighbourhood, proposals: Iterator[Proposal]) -> Neighbourhood | None:
        """Take the first proposal that raises the full bound by more than further iterations would."""
        if len(here.fit.trace) >= self.plan.settings.max_iter:
            return None
        settings = replace(self.rough, max_iter=TRIAL_ITERATIONS // self.haste)
        level = here.fit.bound - self.charge(int(here.used.sum())) + 3 * self.rough.tol * self.data.n_rows
        for proposal in proposals:
            goal = level + self.charge(int(proposal.used.sum()))
            trial = self._iterate(*self._arrange(proposal), settings, goal=goal)
            if trial.bound > goal:
                # A trace never falls, but BIC may accept a smaller model at a lower likelihood.
                earlier = here.fit.trace if trial.bound > here.fit.bound else ()
                there = self._keep(self._resume(replace(trial, trace=(*earlier, trial.bound)), self.rough))
                # A state that was dropped may have filled again, and is then charged for again.
                is_better = there.fit.bound > level + self.charge(int(there.used.sum()))
                if is_better and not self._has_twins(there):
                    return there
        return None

    def _improve(self, here: Neighbourhood, rival: float = -np.inf) -> Neighbourhood:
        rounds, is_growing = 4 * self.limit, False
        for done in range(rounds):
            self.progress("Trying merges and splits", done / rounds)
            if not (better := self._try(here, self._proposals(here, is_growing))):
                break
            is_growing = better.used.sum() > here.used.sum()
            gain, here = better.fit.bound - here.fit.bound, better
            if self.is_full or self.peak[0] + HOPELESS + self.limit * gain < rival:
                break
        return here

    @property
    def _margin(self) -> float:
        """The most that a rough fit may still gain."""
        return 5 + 3 * self.rough.tol * self.data.n_rows

    def _fit_fixed(self, model: Model, statistics: Statistics) -> None:
        settings = self.plan.settings

        def report(n_steps: int) -> None:
            self.progress("Iterating", n_steps / settings.max_iter)

        searches = self.plan.moves and settings.tol > 0
        fit = self._iterate(model, statistics, replace(settings, tol=self.rough.tol), progress=report)
        kept, self.fits = self.fits, {}
        if searches:
            fit = self._improve(self._around(fit)).fit
        fit = self._converge(fit)
        self.fits, self.vetoed = {self.limit: max([fit, *kept.values()], key=lambda each: each.bound)}, {}
        self.converged = [self.best]

    def _converge(self, fit: Fit) -> Fit:
        """Iterate to the full tolerance, in turn with the hyperparameters until they too stand still."""
        settings = replace(self.plan.settings, to_optimum=True)
        least = self.rough.tol * min(self.data.n_rows, PRECISE_ROWS)
        for _ in range(settings.max_iter):
            before, fit = fit, self._resume(fit, settings)
            if fit is before:
                break
            if (
                not self.plan.tune
                or fit.outcome is Outcome.BOUND_FELL
                or abs(fit.bound - before.bound) < least
            ):
                return fit
        return replace(fit, outcome=Outcome.OUT_OF_ITERATIONS)

    def _finish(self) -> None:
        """Converge the best fit, and any that is near enough to overtake it."""
        finished = self.converged
        while waiting := [
            size
            for size, fit in self.fits.items()
            if fit not in finished and self.evidence(size) > self.evidence(self.best_size) - self._margin
        ]:
            self.progress("Converging", len(finished) / (len(finished) + len(waiting)))
            fit = self._converge(self.fits.pop(max(waiting, key=self.evidence)))
            finished.append(self._keep(fit, self.plan.settings).fit)
