"""The search over labellings and sizes: restarts, a sweep from too many states down to one, and moves."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import lgamma, log

import numpy as np
from jaxtyping import Int

from ...models.model import Model, Statistics
from ...models.tree import Array
from ..data.shards import Data
from ..vbem import slots
from ..vbem.loop import Fit, Outcome, Settings, iterate
from ..vbem.starts import first_labels, statistics_of
from ..vbem.tuning import tuned
from .moves import Neighbourhood, Proposal

ROUGH = 100
"""Fits are compared at this multiple of the tolerance. Only the contenders are converged fully."""

ROUGH_ITERATIONS = 100
TRIAL_ITERATIONS = 30

BRISK = 4
"""Heavy data get this many times fewer of both, unless states emit mixtures, which settle slowly."""

NEARLY_FULL = 0.9

HEAVY = 1e7
"""Rows times features per state from which fewer proposals are tried."""

HEAVIER = 5e7
"""From here on arrays shrink with the size, since spare slots then cost more than compilations."""

Progress = Callable[[str, float], None]
"""Told what is being done, and the share of it that is complete."""


@dataclass(frozen=True)
class Plan:
    """What to search. `tune` names the hyperparameters to estimate, as `tuning.tuned` takes them.

    With `resize`, a state that is dropped leaves the model; without, it stays at its prior, as in a
    truncated process or a model of fixed size. A sweep ends at `min_size`. With `distinct`, it passes
    over fits in which two states emit alike. With `may_give_up`, a search that `is_full` ends early,
    for the caller to try a larger one.
    """

    settings: Settings = field(default_factory=Settings)
    sweep: bool = True
    resize: bool = True
    moves: bool = True
    n_init: int = 1
    min_size: int = 1
    tune: tuple[str, ...] = ()
    bic_penalty: float = 1.0
    distinct: bool = False
    may_give_up: bool = False


class Search:
    """Finds the best fit for each size in use, up to that of `data.model`, and keeps them in `fits`."""

    def __init__(
        self, data: Data, plan: Plan, rng: np.random.Generator, progress: Progress | None = None
    ) -> None:
        self.data, self.plan, self.rng = data, plan, rng
        self.progress = progress or (lambda task, share: None)
        self.fits: dict[int, Fit] = {}
        self.fell = False
        self.twinned: Fit | None = None
        """The best of the fits that were passed over."""
        self.limit = int(data.model.size)
        self.pinned = 0 if data.rows.known is None else int(data.rows.known.max()) + 1
        # Labelling a row costs about as much as this many features.
        labelling = 128 if data.model.is_chain else 32
        self.work = len(data.rows) * (data.model.emission.n_statistics * data.model.n_mix + labelling)
        self.is_heavy = self.work > HEAVY
        self.haste = BRISK if self.is_heavy and data.model.n_mix == 1 else 1
        iterations = min(plan.settings.max_iter, ROUGH_ITERATIONS // self.haste)
        self.rough = replace(plan.settings, tol=plan.settings.tol * ROUGH, max_iter=iterations)

    def score(self, fit: Fit, size: int) -> float:
        """The bound or, for point estimates, BIC: log likelihood − (λ/2) · parameters · log N."""
        return fit.bound + fit.penalty - self._charge(size) if self.plan.settings.point else fit.bound

    def _charge(self, size: int) -> float:
        if not self.plan.settings.point:
            return 0.0
        parameters = self.data.model.n_parameters(size if self.plan.sweep else self.limit)
        return self.plan.bic_penalty / 2 * parameters * log(self.data.n_rows)

    def symmetry(self, size: int) -> float:
        """ln K!, since q covers one of K! equal modes. Sticks have no such symmetry, and BIC no such term."""
        exchangeable = self.plan.resize and not (self.data.model.sticks or self.plan.settings.point)
        return lgamma(size + 1) if exchangeable else 0.0

    def evidence(self, size: int) -> float:
        """log q(m), up to a constant, under a flat prior over the sizes."""
        return self.score(self.fits[size], size) + self.symmetry(size)

    @property
    def best_size(self) -> int:
        return max(sorted(self.fits), key=self.evidence)

    @property
    def best(self) -> Fit:
        return self.fits[self.best_size]

    @property
    def is_full(self) -> bool:
        return self.best_size >= NEARLY_FULL * self.limit

    def run(self, labels: Int[Array, " n"] | None = None) -> "Search":
        """Search from the plan's starts, or from these labels for the sample."""
        for attempt in range(self.plan.n_init if labels is None else 1):
            start = first_labels(self.data, self.first_size, attempt, self.rng) if labels is None else labels
            if self.plan.sweep:
                self._sweep(self._settle(*self._start(start)))
            else:
                self._fit_fixed(*self._start(start))
            if self.plan.may_give_up and self.is_full:
                return self
        if self.plan.sweep:
            if self.plan.moves:
                self._improve(self._around(self.best))
            self._finish()
        return self

    @property
    def first_size(self) -> int:
        if not self.plan.sweep:
            return self.limit
        # Fewer than five rows a state would start the sweep among sizes that the data cannot support.
        supported = max(len(self.data.rows) // max(5, self.data.model.duration), 4, self.plan.min_size)
        return min(self.limit, max(supported, self.pinned))

    def _capacity(self, size: int) -> int:
        if self.work >= HEAVIER:
            return slots.capacity_for(size)
        is_halved = self.is_heavy and 2 * size <= self.limit
        return max(slots.capacity_for(self.limit // 2 if is_halved else self.limit), 8)

    def _start(self, labels: Int[Array, " n"]) -> tuple[Model, Statistics]:
        size = max(int(labels.max()) + 1, self.pinned) if self.plan.resize else self.limit
        model = replace(self.data.model, size=size, position=np.arange(self._capacity(size)))
        return model, statistics_of(self.data, model, labels, self.rng, self.plan.settings.point)

    def _iterate(self, model: Model, statistics: Statistics, settings: Settings, **options: Array) -> Fit:
        fit = iterate(self.data, model, statistics, settings, **options)
        self.fell |= fit.outcome is Outcome.BOUND_FELL
        return fit

    def _resume(self, fit: Fit, settings: Settings, **options: Array) -> Fit:
        """Iterate further, as part of the same trace, with the hyperparameters estimated anew."""
        left = min(settings.max_iter, self.plan.settings.max_iter - len(fit.trace))
        if left < 1:
            return fit
        model = tuned(fit.model, fit.statistics, self.plan.tune)
        more = self._iterate(
            model, fit.statistics, replace(settings, max_iter=left), labels=fit.labels, **options
        )
        return replace(more, trace=fit.trace + more.trace)

    def _around(self, fit: Fit) -> Neighbourhood:
        return Neighbourhood(self.data, fit, self.plan.settings.point, self.pinned, self.rng)

    def _arrange(self, proposal: Proposal) -> tuple[Model, Statistics]:
        size = int(proposal.used.sum()) if self.plan.resize else self.limit
        return slots.resized(*proposal, size, self._capacity(size))

    def _settle(self, model: Model, statistics: Statistics) -> Neighbourhood:
        fit = self._iterate(model, statistics, self.rough)
        return self._keep(self._resume(fit, self.rough) if self.plan.tune else fit)

    def _keep(self, fit: Fit, settings: Settings | None = None) -> Neighbourhood:
        """Record a fit under its size in use. A resizable one first loses its unused states."""
        here = self._around(fit)
        while self.plan.resize and here.used.sum() < here.fit.model.size:
            pruned = self._arrange(Proposal(here.fit.model, here.fit.statistics, here.used))
            here = self._around(self._iterate(*pruned, settings or self.rough))
        size = int(here.used.sum())
        if self._has_twins(here):
            self.twinned = max(here.fit, self.twinned or here.fit, key=lambda each: each.bound)
        elif size not in self.fits or self.score(here.fit, size) > self.score(self.fits[size], size):
            self.fits[size] = here.fit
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
            if self.plan.may_give_up and size < (NEARLY_FULL - 0.1) * self.limit and self.is_full:
                return
            twins = self._has_twins(here)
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

    def _proposals(self, here: Neighbourhood) -> Iterator[Proposal]:
        size = int(here.used.sum())
        count = 2 if self.is_heavy else max(size, 4)
        yield from here.reorderings()
        if size > self.plan.min_size:
            yield from islice(here.merges(), count)
            yield from islice(here.deletions(), count // 2)
        if size < self.limit and size == here.fit.model.capacity:
            here = self._around(self._widened(here.fit))
        yield from islice(here.splits(may_grow=size < self.limit), 2 * count)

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
        level = here.fit.bound - self._charge(int(here.used.sum())) + 3 * self.rough.tol * self.data.n_rows
        for proposal in proposals:
            goal = level + self._charge(int(proposal.used.sum()))

            def decided(trace: list[float], goal: float = goal) -> bool:
                hopeless = len(trace) > 2 and goal - trace[-1] > settings.max_iter * (trace[-1] - trace[-2])
                return trace[-1] > goal or hopeless

            trial = self._iterate(*self._arrange(proposal), settings, stop=decided)
            if trial.bound > goal:
                # A trace never falls, but BIC may accept a smaller model at a lower likelihood.
                earlier = here.fit.trace if trial.bound > here.fit.bound else ()
                there = self._keep(self._resume(replace(trial, trace=(*earlier, trial.bound)), self.rough))
                if not self._has_twins(there):
                    return there
        return None

    def _improve(self, here: Neighbourhood) -> Neighbourhood:
        rounds = 4 * self.limit
        for done in range(rounds):
            self.progress("Trying merges and splits", done / rounds)
            better = self._try(here, self._proposals(here))
            if better is None:
                break
            here = better
        return here

    def _fit_fixed(self, model: Model, statistics: Statistics) -> None:
        settings = self.plan.settings

        def report(trace: list[float]) -> bool:
            self.progress("Iterating", len(trace) / settings.max_iter)
            return False

        searches = self.plan.moves and settings.tol > 0
        first = replace(settings, tol=self.rough.tol) if searches or self.plan.tune else settings
        fit = self._iterate(model, statistics, first, stop=report)
        kept, self.fits = self.fits, {}
        if searches:
            fit = self._improve(self._around(fit)).fit
        if first is not settings:
            fit = self._converge(fit)
        self.fits = {self.limit: max([fit, *kept.values()], key=lambda each: each.bound)}

    def _converge(self, fit: Fit) -> Fit:
        """Iterate to the full tolerance, in turn with the hyperparameters until they too stand still."""
        while True:
            before, fit = fit, self._resume(fit, self.plan.settings)
            if (
                fit is before
                or not self.plan.tune
                or fit.bound - before.bound < self.rough.tol * self.data.n_rows
            ):
                return replace(fit, outcome=Outcome.OUT_OF_ITERATIONS) if fit is before else fit

    def _finish(self) -> None:
        """Converge the best fit, and any that is near enough to overtake it."""
        finished: list[Fit] = []
        margin = 5 + 3 * self.rough.tol * self.data.n_rows
        while waiting := [
            size
            for size, fit in self.fits.items()
            if fit not in finished and self.evidence(size) > self.evidence(self.best_size) - margin
        ]:
            self.progress("Converging", len(finished) / (len(finished) + len(waiting)))
            fit = self._converge(self.fits.pop(max(waiting, key=self.evidence)))
            finished.append(self._keep(fit, self.plan.settings).fit)
