"""Which searches to run for what a user asks, and which of their models wins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

from jaxtyping import Int

from ...models.emissions.columns import Options
from ...models.tree import Array
from ..background.effects import Effects
from ..data.rows import Rows
from ..generic.methods import settings_of
from ..posterior import checks, dips
from ..posterior.cloud import Cloud
from ..posterior.fit import Fit
from . import baselines, remedies
from .ascent import Ascent
from .request import FLOAT32_ROWS, Request
from .rule import Plan
from .search import NEARLY_FULL, Progress, Search
from .stays import learn_durations
from .subjects import with_subjects
from .trials import Trial, Trials

FIRST_LIMIT = 20
"""Where a sweep starts unless told. If the data fill it, the sweep starts again from twice as many."""

FEW_STATES = 6
"""A chain costs the square of its size, and most series have fewer states: its first sweep is for them."""

ROOM = 4
"""Spare states, into which a fit of many rows can grow by splits."""

LAST_LIMIT = 160
"""The doubling ends here, since the cost of a sweep grows as the cube of its start."""


def _training() -> ModuleType:
    """SVI and NUTS, whose imports a closed-form fit should not wait for."""
    from ..generic import training

    return training


def _only_tiles(fit: Fit, rows: Rows) -> bool:
    """Whether most components have no dip between them, so that more would only tile a shape."""
    if fit.emission.order:
        return True
    group = dips.groups(dips.hierarchy(Cloud.of(fit, rows, 5000)))
    return 2 * (group.max() + 1) < len(group)


class Choice(NamedTuple):
    """The search that chose the size, its model's options, and what the check of the Gaussians found."""

    search: Search
    options: Options
    misfits: list[checks.Misfit]


@dataclass(frozen=True, eq=False)
class Policy(Request):
    def _rungs(self, n_rows: int, needed: int) -> Iterator[tuple[Plan, int]]:
        """Searches of growing size, each for the case that the data fill the one before."""
        plan, size, specification = (
            self.plan(n_rows),
            self.size or max(FIRST_LIMIT, needed),
            self.specification,
        )
        if self.size or size >= n_rows:
            yield plan, size
            return
        if n_rows >= FLOAT32_ROWS:
            # On so many rows a split is decisive, so a little room shows whether more is needed.
            yield replace(plan, start=size, too_many=size + ROOM / 2), size + ROOM
        else:
            if not specification.structure.is_local and specification.n_mix == 1 and needed < FEW_STATES:
                yield replace(plan, too_many=FEW_STATES), FEW_STATES + 2
            yield replace(plan, too_many=NEARLY_FULL * size), size
        while size < min(LAST_LIMIT, n_rows):
            size *= 2
            yield plan, size

    def _states_needed(self, rows: Rows, start: Int[Array, " n"] | None) -> int:
        structure = self.specification.structure
        needed = max(
            [int(labels.max()) + 1 for labels in (rows.known, start) if labels is not None], default=1
        )
        if self.size is not None and needed > self.size:
            raise ValueError(f"The labels name {needed} states, but the model has room for {self.size}.")
        if rows.known is not None and (row := structure.first_clash(rows.known, rows.steps)) is not None:
            raise ValueError(
                f"known_labels change at row {row}, sooner than min_duration={structure.duration} allows."
            )
        return needed

    def _as_asked(
        self, rows: Rows, start: Int[Array, " n"] | None, progress: Progress
    ) -> tuple[Trials, Trial]:
        for plan, size in self._rungs(len(rows), self._states_needed(rows, start)):
            trials, trial = Trials(self, rows, size, plan, start, self.rng(), progress).first()
            is_full = trial.search.best_size >= min(plan.too_many, NEARLY_FULL * size)
            if not is_full or (
                not self.size and plan.too_many > size and _only_tiles(trial.search.best, rows)
            ):
                break
        return replace(trials, plan=replace(plan, too_many=Plan.too_many)), trial

    def _misfits(self, trials: Trials, trial: Trial) -> list[checks.Misfit]:
        if set(trial.options.families) != {"gaussian"} or not self.tol:
            return []
        table = replace(trials.rows, values=trials.rows.values[:, : len(self.columns)])
        return checks.misfits(trial.search.best, table, self.is_series)

    def _amended(self, trials: Trials, trial: Trial) -> tuple[Trial, list[checks.Misfit]]:
        """With the terms that describe the recording and, for someone who asks for a count, any that pay."""
        if not trial.options.exposure:
            trial = remedies.with_rounding(trials, remedies.with_marks(trials, trial)).polished()
        misfits, asked = self._misfits(trials, trial), set(self.specification.families)
        counts = self.sweep and self.tol > 0 and trials.rows.known is None and self.prior is None
        plain, has_tails = trial, any(each.kind == "tails" for each in misfits)
        if counts and self.may_change_family and self.specification.n_mix == 1 and self.order in (0, "auto"):
            trial = remedies.with_families(trials, trial, misfits)
        if counts and (self.may_change_family or asked & {"auto", "student"}):
            trial = remedies.with_outliers(trials, trial, has_tails)
        if trial.options.outliers:
            trial = remedies.without_tails(trials, trial, plain.options)
        trial = remedies.without_correlations(trials, trial, plain.options)
        if (
            self.tol > 0
            and (counts or "auto" in asked)
            and not (trial.options.covariates or trial.options.exposure)
        ):
            trial = remedies.with_dropouts(trials, trial)
        remedies.place_piles(trials, trial.polished())
        return trial, misfits

    def _by_method(self, trials: Trials, closed: Search) -> Search:
        """The closed form chooses the model and its prior for every method. SVI may choose the size."""
        if not (method := settings_of(self.method)):
            return closed
        plan = replace(trials.plan, tune=tuple(name for name in trials.plan.tune if name != "spread"))
        search = _training().search_by(method, closed.data, plan, trials.rng, trials.progress)
        if not isinstance(search, Ascent):
            return closed
        search.choices, search.n_learnt = closed.choices, closed.n_learnt
        if self.learns_prior:
            search.priors = {size: fit.model.emission for size, fit in closed.fits.items()}
        return search.run(None if trials.start is None else search.data.sample_of(trials.start))

    def run(self, rows: Rows, start: Int[Array, " n"] | None, progress: Progress) -> Choice:
        trials, trial = self._as_asked(rows, start, progress)
        trial, misfits = self._amended(trials, trial)
        is_required = self.random_effects is True or self.background not in ("auto", False)
        if is_required or (self.is_series and self.tol > 0 and rows.known is None and self.prior is None):
            for number, (others, other) in enumerate(list(baselines.candidates(trials, trial, is_required))):
                if other.evidence > trial.evidence or (is_required and not number):
                    trials, (trial, misfits) = others, self._amended(others, other)
        if self.random_effects is True or (self.random_effects == "auto" and self.sweep and self.tol > 0):
            trial = with_subjects(trials, trial)
        if self.specification.learns_durations:
            learn_durations(trial.search)
        has_own = trial.search.data.model.subjects is not None
        if self.random_effects is True and not (has_own or isinstance(trials.baseline, Effects)):
            raise ValueError(
                "random_effects need three subjects or more, in memory. With blocks or factorized=True, "
                "they also need n_mix=1 and a column of numbers."
            )
        terms = [*trial.options.terms, *(trials.baseline.parts if trials.baseline else ())]
        if terms := terms + (["subjects' probabilities"] if has_own else []):
            trial.search.choices |= {"terms": ", ".join(terms)}
        search = self._by_method(trials, trial.search)
        search.rest_on(trials.baseline, trials.log_rest)
        return Choice(search, trial.options, misfits)

    def refined(self, search: Search) -> Fit:
        """The method's own fit at the size that the search chose."""
        method = settings_of(self.method)
        if not method or isinstance(search, Ascent):
            return search.best
        return replace(_training().refined(method, search), baseline=search.best.baseline)
