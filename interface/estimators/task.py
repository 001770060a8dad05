"""From what an estimator asks for to a finished search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Int

from ...inference.data.limits import check_memory
from ...inference.data.placement import prepare
from ...inference.data.rows import Rows
from ...inference.generic.methods import settings_of
from ...inference.posterior import dips
from ...inference.posterior.cloud import Cloud
from ...inference.posterior.fit import Fit
from ...inference.selection.ascent import Ascent
from ...inference.selection.orders import best_order, challenge
from ...inference.selection.rule import HOLDS, Plan, highest_order
from ...inference.selection.search import NEARLY_FULL, Progress, Search
from ...inference.selection.stays import learn_durations
from ...inference.vbem.loop import Settings
from ...models.emissions import default_family, kinds
from ...models.emissions.columns import Options, Sample, Scaling
from ...models.emissions.gaussian.defaults import covariance_types
from ...models.emissions.gaussian.spread import held_columns, measure
from ...models.emissions.mixture import Mixture
from ...models.model import Model
from ...models.structures.base import Structure
from ...models.structures.chain import Chain
from ...models.tree import Array
from ...models.weights.logit import PRIOR_PRECISION, Driven
from ...models.weights.priors import Dirichlet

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

LIKELIHOOD_SHARE = 1e-6
"""Maximum likelihood keeps this share of the prior, which keeps every parameter finite."""


def _training() -> ModuleType:
    """SVI and NUTS, whose imports a closed-form fit should not wait for."""
    from ...inference.generic import training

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
class Task:
    """`estimator` has the parameters that all three share.

    `size` is fixed or, with `sweep`, the largest. `hyperparameters` are the fields of the `weights` and
    `mixing_concentration`; "auto" estimates one on the bound.
    `families` has a name, or "auto", for each column.
    """

    estimator: Any
    size: int | None
    sweep: bool
    structure: Structure
    weights: type[Dirichlet]
    hyperparameters: dict[str, Any]
    n_mix: int = 1
    order: int | str = 0
    distinct: bool = False
    rounded: bool = False
    families: Sequence[str] = ()
    covariates: tuple[int, ...] = ()
    drivers: tuple[int, ...] = ()

    @property
    def is_point(self) -> bool:
        return self.estimator.method in ("ml", "map")

    @property
    def _learns(self) -> bool:
        """Whether the bound chooses the covariance and learns its prior."""
        return self.estimator.covariance_type == "auto" and self.estimator.prior is None and not self.is_point

    def _options(self, sample: Sample) -> list[Options]:
        """Those among which the evidence chooses."""
        asked, order = self.estimator, 0 if isinstance(self.order, str) else self.order
        types, is_auto = [asked.covariance_type], asked.covariance_type == "auto"
        families = kinds.candidates(sample, list(self.families))
        families = [each for each in families if "gaussian" in each or not self.covariates] or families
        if is_auto:
            d = sum(name in ("gaussian", "student") for name in families[0])
            types = covariance_types(sample.total_weight, d) if asked.prior is None else ["full"]
            types = (
                types
                if self._learns and self.order == 0 and set(self.families) == {"gaussian"}
                else types[-1:]
            )
        prior, rounded = None if asked.method == "ml" else asked.prior, self.rounded
        return [
            Options(each, order, prior, self.n_mix, is_auto, rounded, names, self.covariates, self.drivers)
            for each in types
            for names in families
        ]

    def _only_families(self, rows: Rows) -> Sequence[str]:
        return self._options(rows.profile())[0].families if "auto" in self.families else self.families

    def _model(self, sample: Sample, size: int, options: Options) -> tuple[Model, Scaling]:
        is_ml, starts = self.estimator.method == "ml", {"stickiness": 10.0 * (not self.is_point)}
        fields = {
            name: float(starts.get(name, 1) if v == "auto" else v) for name, v in self.hyperparameters.items()
        }
        scaling, family = default_family(sample, options)
        if family.order != options.order:
            raise ValueError("Only Gaussians with a full or diagonal covariance have lags. Set ar_order=0.")
        if is_ml:
            fields = dict.fromkeys(fields, LIKELIHOOD_SHARE) | {"stickiness": 0.0}
            family = family.tempered(LIKELIHOOD_SHARE)
        emission = Mixture.of(family, self.n_mix, fields.pop("mixing_concentration", 1.0))
        weights = (Dirichlet if is_ml else self.weights)(**fields)
        if self.drivers:
            precisions = np.full(1 + len(self.drivers), PRIOR_PRECISION * (LIKELIHOOD_SHARE if is_ml else 1))
            weights = Driven(**fields, precisions=precisions)
        return Model.of_size(size, emission, weights, self.structure), scaling

    def _plan(self, n_rows: int) -> Plan:
        asked = self.estimator
        tune = [name for name, value in self.hyperparameters.items() if value == "auto" and not self.drivers]
        float32 = asked.dtype == "float32" or (asked.dtype == "auto" and n_rows >= FLOAT32_ROWS)
        return Plan(
            Settings(asked.max_iter, asked.tol, self.is_point, float32),
            sweep=self.sweep,
            resize=self.sweep and not (self.weights.is_process and asked.method != "ml" and not self.drivers),
            moves=asked.moves,
            n_init=asked.n_init,
            tune=()
            if self.is_point
            else (*tune, *["spread"] * self._learns, *["emission"] * asked.optimize_prior),
            bic_penalty=asked.bic_penalty,
            distinct=self.sweep and self.distinct,
        )

    def _search(self, rows: Rows, size: int, start: Array | None, plan: Plan, progress: Progress) -> Search:
        rng, sample = self.estimator._rng(), rows.profile(self.estimator._columns)

        def search_for(options: Options, rows: Rows = rows, is_closed: bool = False) -> Search:
            model, scaling = self._model(sample, size, options)
            model.emission.split()[1].check(rows.values, sample.names)
            check_memory(data := prepare(rows, model, scaling))
            if is_closed or not (method := settings_of(self.estimator.method)):
                pairs = enumerate(zip(self.families, options.families, strict=True))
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
            search = run(search_for(best)) if settings_of(self.estimator.method) else tried[best]
            lead = float(np.ptp(sorted(each.peak[0] for each in tried.values())[-2:]))
            search.families, search.choices = best.families, {"family_lead": lead}
            if options.families == others[0].families:
                search.choices = {"covariance": best.covariance_type, "covariance_lead": lead}
            return search
        search = search_for(options)
        if not (self.estimator._is_series and search.data.model.emission.split()[1].takes_lags):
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
        size, is_closed = self.size or max(FIRST_LIMIT, needed), not settings_of(self.estimator.method)
        if self.size or size >= n_rows:
            yield plan, size
            return
        if is_closed and n_rows >= FLOAT32_ROWS:
            # On so many rows a split is decisive, so a little room shows whether more is needed.
            yield replace(plan, start=size, too_many=size + ROOM / 2), size + ROOM
        else:
            if is_closed and not self.structure.is_local and self.n_mix == 1 and needed < FEW_STATES:
                yield replace(plan, too_many=FEW_STATES), FEW_STATES + 2
            yield replace(plan, too_many=NEARLY_FULL * size), size
        while size < min(LAST_LIMIT, n_rows):
            size *= 2
            yield plan, size

    def run(
        self, rows: Rows, start: Int[Array, " n"] | None, progress: Progress
    ) -> tuple[Search, Fit, Sequence[str]]:
        """The search that chose the size, the method's fit at that size, and the family of each column."""
        is_phased = getattr(self.estimator, "durations", None) == "negative-binomial"
        if is_phased and (type(self.structure) is not Chain or settings_of(self.estimator.method)):
            raise ValueError(
                'durations="negative-binomial" needs method="vbem", "map" or "ml", '
                "and goes with neither blocks=True nor factorized=True."
            )
        is_shared = getattr(self.estimator, "shared_weights", False)
        if (is_phased or is_shared) and self.estimator.transition_covariates:
            raise ValueError(
                "transition_covariates go with neither negative-binomial stays nor shared weights."
            )
        needed = max(
            [int(labels.max()) + 1 for labels in (rows.known, start) if labels is not None], default=1
        )
        if self.size is not None and needed > self.size:
            raise ValueError(f"The labels name {needed} states, but the model has room for {self.size}.")
        if rows.known is not None and (row := self.structure.first_clash(rows.known, rows.steps)) is not None:
            raise ValueError(
                f"known_labels change at row {row}, "
                f"sooner than min_duration={self.structure.duration} allows."
            )
        for plan, size in self._rungs(self._plan(len(rows)), len(rows), needed):
            search = self._search(rows, size, start, plan, progress)
            is_full = search.best_size >= min(plan.too_many, NEARLY_FULL * size)
            if not is_full or (not self.size and plan.too_many > size and _only_tiles(search.best, rows)):
                break
        if (self.is_point or self._learns) and not self.rounded and _has_collapsed(search.best, rows):
            return replace(self, rounded=True).run(rows, start, progress)
        if is_phased:
            learn_durations(search)
        method = settings_of(self.estimator.method)
        return (
            search,
            _training().refined(method, search) if method else search.best,
            search.families or self._only_families(rows),
        )
