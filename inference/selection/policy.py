"""Which searches to run for what a user asks, and which of their models wins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Int

from ...models.emissions import kinds
from ...models.emissions.columns import Options, Sample
from ...models.emissions.gaussian.defaults import covariance_types
from ...models.emissions.gaussian.spread import held_columns, measure
from ...models.specification import Specification
from ...models.tree import Array
from ..data.limits import check_memory
from ..data.placement import prepare
from ..data.rows import Rows
from ..generic.methods import settings_of
from ..posterior import dips
from ..posterior.cloud import Cloud
from ..posterior.fit import Fit
from ..vbem.loop import Settings
from .ascent import Ascent
from .orders import best_order, challenge
from .rule import HOLDS, Plan, highest_order
from .search import NEARLY_FULL, Progress, Search
from .stays import learn_durations

FIRST_LIMIT = 20
"""Where a sweep starts unless told. If the data fill it, the sweep starts again from twice as many."""

FEW_STATES = 6
"""A chain costs the square of its size, and most series have fewer states: its first sweep is for them."""

ROOM = 4
"""Spare states, into which a fit of many rows can grow by splits."""

LAST_LIMIT = 160
"""The doubling ends here, since the cost of a sweep grows as the cube of its start."""

FLOAT32_ROWS = 50_000
"""Below this an exact iteration takes milliseconds, and float32 would save nothing worth its error."""


def _training() -> ModuleType:
    """SVI and NUTS, whose imports a closed-form fit should not wait for."""
    from ..generic import training

    return training


def _has_collapsed(fit: Fit, rows: Rows) -> bool:
    """Whether a fit has gained by narrowing a component onto rows that share a value."""
    sample, own = rows.profile(), fit.statistics
    holds = fit.model.emission.occupancy(own.rows, own.emission) >= HOLDS
    collapsed = fit.emission.split()[1].is_collapsed(sample.mapped(fit.scaling.apply))
    return bool((holds & collapsed.reshape(holds.shape)).any())


def _only_tiles(fit: Fit, rows: Rows) -> bool:
    """Whether most components have no dip between them, so that more would only tile a shape."""
    if fit.emission.order:
        return True
    group = dips.groups(dips.hierarchy(Cloud.of(fit, rows, 5000)))
    return 2 * (group.max() + 1) < len(group)


@dataclass(frozen=True, eq=False)
class Policy:
    """`size` is fixed or, with `sweep`, the largest. The fields from `method` on are the estimators' own."""

    specification: Specification
    size: int | None
    sweep: bool
    order: int | str
    distinct: bool
    columns: Sequence[str]
    is_series: bool
    rng: Callable[[], np.random.Generator]
    method: Any
    covariance_type: str
    prior: Any
    optimize_prior: bool
    bic_penalty: float
    moves: bool
    n_init: int
    max_iter: int
    tol: float
    dtype: str
    rounded: bool = False
    background: bool | str = False
    random_effects: bool | str = False
    may_change_family: bool = False

    @property
    def is_point(self) -> bool:
        return self.method in ("ml", "map")

    @property
    def _learns(self) -> bool:
        """Whether the bound chooses the covariance and learns its prior."""
        return self.covariance_type == "auto" and self.prior is None and not self.is_point

    def _options(self, sample: Sample) -> list[Options]:
        """Those among which the evidence chooses."""
        order = 0 if isinstance(self.order, str) else self.order
        types, is_auto = [self.covariance_type], self.covariance_type == "auto"
        families = kinds.candidates(sample, list(self.specification.families))
        families = [
            each for each in families if "gaussian" in each or not self.specification.covariates
        ] or families
        if is_auto:
            d = sum(name in ("gaussian", "student") for name in families[0])
            types = covariance_types(sample.total_weight, d) if self.prior is None else ["full"]
            types = (
                types
                if self._learns and self.order == 0 and set(self.specification.families) == {"gaussian"}
                else types[-1:]
            )
        prior, rounded = None if self.method == "ml" else self.prior, self.rounded
        return [
            Options(
                each,
                order,
                prior,
                self.specification.n_mix,
                is_auto,
                rounded,
                names,
                self.specification.covariates,
            )
            for each in types
            for names in families
        ]

    def _only_families(self, rows: Rows) -> Sequence[str]:
        return (
            self._options(rows.profile())[0].families
            if "auto" in self.specification.families
            else self.specification.families
        )

    def _plan(self, n_rows: int) -> Plan:
        float32 = self.dtype == "float32" or (self.dtype == "auto" and n_rows >= FLOAT32_ROWS)
        return Plan(
            Settings(self.max_iter, self.tol, self.is_point, float32),
            sweep=self.sweep,
            resize=self.sweep and not self.specification.is_process(self.method),
            moves=self.moves,
            n_init=self.n_init,
            tune=()
            if self.is_point
            else (
                *self.specification.learnt,
                *["spread"] * self._learns,
                *["emission"] * self.optimize_prior,
            ),
            bic_penalty=self.bic_penalty,
            distinct=self.sweep and self.distinct,
        )

    def _search(self, rows: Rows, size: int, start: Array | None, plan: Plan, progress: Progress) -> Search:
        rng, sample = self.rng(), rows.profile(self.columns)

        def search_for(options: Options, rows: Rows = rows, is_closed: bool = False) -> Search:
            model, scaling = self.specification.model(sample, size, options, self.method)
            model.emission.split()[1].check(rows.values, sample.names)
            check_memory(data := prepare(rows, model, scaling))
            if is_closed or not (method := settings_of(self.method)):
                pairs = enumerate(zip(self.specification.families, options.families, strict=True))
                robust = tuple(
                    i
                    for i, (asked, name) in pairs
                    if name == "student" or (asked, name) == ("auto", "gaussian")
                )
                return Search(data, replace(plan, robust=robust * (rows.known is None)), rng, progress)
            search = _training().search_by(method, data, plan, rng, progress)
            if isinstance(search, Ascent) and self._learns:
                closed = run(search_for(options, rows, True))
                search.priors = {size: fit.model.emission for size, fit in closed.fits.items()}
                search.plan = replace(plan, tune=tuple(name for name in plan.tune if name != "spread"))
            return search

        def run(search: Search) -> Search:
            return search.run(None if start is None else search.data.sample_of(start))

        def with_best_order(rows: Rows) -> Search:
            searches = (
                search_for(replace(options, order=order), rows) for order in range(highest_order(rows) + 1)
            )
            return best_order(searches, highest_order(rows))

        options, *others = self._options(sample)
        if others:
            # The closed form chooses for the generic methods too. A trial keeps what earlier ones won.
            best, tried = options, {options: run(search_for(options, rows, True))}
            for other in others:
                names = zip(options.families, other.families, best.families, strict=True)
                other = replace(
                    other, families=tuple(kept if new == first else new for first, new, kept in names)
                )
                tried[other] = challenge(tried[best], search_for(other, rows, True))
                best = max(tried, key=lambda each: tried[each].peak[0])
            search = run(search_for(best)) if settings_of(self.method) else tried[best]
            lead = float(np.ptp(sorted(each.peak[0] for each in tried.values())[-2:]))
            search.families, search.choices = best.families, {"family_lead": lead}
            if options.families == others[0].families:
                search.choices = {"covariance": best.covariance_type, "covariance_lead": lead}
            return search
        search = search_for(options)
        if not (self.is_series and search.data.model.emission.split()[1].takes_lags):
            return run(search)
        held, chooses = held_columns(sample), self.order == "auto" and start is None
        if not held.any() or options.prior is not None or not isinstance(rows.values, np.ndarray):
            return with_best_order(rows) if chooses else run(search)
        # A value that is only carried forward is no news. It would favour lags, and count twice without.
        choices = with_best_order(rows.without_repeats(held)).choices if chooses else {}
        order = choices.get("ar_order", options.order)
        is_fine = held & (measure(sample).blur == 0) & (order == 0)
        search = search_for(replace(options, order=order), rows.with_repeats_missing(is_fine))
        search.choices = choices
        return run(search)

    def _rungs(self, plan: Plan, n_rows: int, needed: int) -> Iterator[tuple[Plan, int]]:
        """Searches of growing size, each for the case that the data fill the one before."""
        size, is_closed = self.size or max(FIRST_LIMIT, needed), not settings_of(self.method)
        if self.size or size >= n_rows:
            yield plan, size
            return
        if is_closed and n_rows >= FLOAT32_ROWS:
            # On so many rows a split is decisive, so a little room shows whether more is needed.
            yield replace(plan, start=size, too_many=size + ROOM / 2), size + ROOM
        else:
            if (
                is_closed
                and not self.specification.structure.is_local
                and self.specification.n_mix == 1
                and needed < FEW_STATES
            ):
                yield replace(plan, too_many=FEW_STATES), FEW_STATES + 2
            yield replace(plan, too_many=NEARLY_FULL * size), size
        while size < min(LAST_LIMIT, n_rows):
            size *= 2
            yield plan, size

    def run(
        self, rows: Rows, start: Int[Array, " n"] | None, progress: Progress
    ) -> tuple[Search, Sequence[str]]:
        """The search that chose the size, and the family of each column."""
        needed = max(
            [int(labels.max()) + 1 for labels in (rows.known, start) if labels is not None], default=1
        )
        if self.size is not None and needed > self.size:
            raise ValueError(f"The labels name {needed} states, but the model has room for {self.size}.")
        if (
            rows.known is not None
            and (row := self.specification.structure.first_clash(rows.known, rows.steps)) is not None
        ):
            raise ValueError(
                f"known_labels change at row {row}, "
                f"sooner than min_duration={self.specification.structure.duration} allows."
            )
        for plan, size in self._rungs(self._plan(len(rows)), len(rows), needed):
            search = self._search(rows, size, start, plan, progress)
            is_full = search.best_size >= min(plan.too_many, NEARLY_FULL * size)
            if not is_full or (not self.size and plan.too_many > size and _only_tiles(search.best, rows)):
                break
        if (self.is_point or self._learns) and not self.rounded and _has_collapsed(search.best, rows):
            return replace(self, rounded=True).run(rows, start, progress)
        if self.specification.learns_durations:
            learn_durations(search)
        return search, search.families or self._only_families(rows)

    def refined(self, search: Search) -> Fit:
        """The method's own fit at the size that the search chose."""
        method = settings_of(self.method)
        return _training().refined(method, search) if method else search.best
