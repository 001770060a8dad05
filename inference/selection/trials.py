"""Models of the same rows, each searched over its sizes, among which the evidence chooses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ...models.emissions import kinds
from ...models.emissions.base import RowEmission
from ...models.emissions.columns import Options, Sample
from ...models.emissions.gaussian.defaults import covariance_types
from ...models.emissions.gaussian.spread import Column, held_columns, measure
from ...models.emissions.terms import piles_of, with_terms
from ...models.emissions.terms.piles import LEAST_ROWS, without_piles
from ...models.emissions.terms.reported import AsGaussian
from ...models.tree import Array
from ..background.effects import Effects
from ..background.tracking import Background
from ..data.limits import check_memory
from ..data.placement import prepare
from ..data.rows import Rows
from .orders import best_order, challenge, highest_order, labels_of
from .request import Request
from .rule import Plan
from .search import Progress, Search


class Trial(NamedTuple):
    """A finished search. `log_measure` turns its probabilities of discrete values into densities.

    It also holds what a baseline adds.
    """

    options: Options
    search: Search
    log_measure: float = 0.0

    @property
    def evidence(self) -> float:
        return self.search.peak[0] + self.log_measure

    def polished(self, rival: "Trial | None" = None) -> "Trial":
        """After moves and full convergence, which end early if they cannot overtake the rival."""
        if not self.search.converged:
            self.search.polish(rival.evidence - self.log_measure if rival else -np.inf)
        return self


def _holds_one_value(search: Search, columns: list[int]) -> bool:
    """Whether a state is narrower than the rounding of positive values, so that its density is no mass."""
    rows, labels = search.data.sample.rows, labels_of(search, search.best)
    for values in np.asarray(rows.values)[:, columns].T:
        step = Column.of(values, np.ones(len(values))).step
        held = (values[(labels == k) & (values > 0)] for k in np.unique(labels))
        if any(len(own) >= LEAST_ROWS and own.var() < step**2 / 12 for own in held):
            return True
    return False


@dataclass(frozen=True, eq=False)
class Trials:
    """Searches of these rows in closed form, up to `size` states, from any labels `start`."""

    request: Request
    rows: Rows
    size: int
    plan: Plan
    start: Int[Array, " n"] | None
    rng: np.random.Generator
    progress: Progress
    baseline: Background | Effects | None = None
    log_rest: float = 0.0
    """What a baseline adds to the evidence of its residuals, which are then the rows."""

    @cached_property
    def sample(self) -> Sample:
        names = self.request.columns
        return replace(self.rows, values=self.rows.values[:, : len(names)]).profile(names)

    def search_for(self, options: Options) -> Search:
        """One that has not yet run."""
        request, piles = self.request, piles_of(self.sample, options)
        sample = self.sample.mapped(lambda values: without_piles(values, piles))
        model, scaling = request.specification.model(sample, self.size, options, request.method)
        scaling.check(sample.names)
        model.emission.split()[1].check(sample.whole, sample.names)
        assert isinstance(model.emission, RowEmission)
        piles = [pile.in_units(scaling) for pile in piles]
        emission = with_terms(
            model.emission, sample.mapped(scaling.apply), piles, options, self.plan.prior_share
        )
        if options.is_remedy:
            emission = AsGaussian(emission, request.covariance_type in ("diag", "spherical"))
        if isinstance(self.baseline, Effects):
            emission = self.baseline.around(emission, scaling)
        check_memory(data := prepare(self.rows, replace(model, emission=emission), scaling))
        return Search(data, self.plan, self.rng, self.progress)

    def _trial(self, options: Options, search: Search) -> Trial:
        return Trial(options, search, kinds.log_measure(self.sample, options.families) + self.log_rest)

    def survey(self, options: Options, labels: Int[Array, " n"] | None = None) -> Trial:
        """From the user's labels, or else from these, or else afresh."""
        search, labels = self.search_for(options), labels if self.start is None else self.start
        return self._trial(options, search.survey(None if labels is None else search.data.sample_of(labels)))

    def run(
        self, options: Options, labels: Int[Array, " n"] | None = None, rival: Trial | None = None
    ) -> Trial:
        return self.survey(options, labels).polished(rival)

    def challenge(self, leader: Trial, options: Options, afresh: bool = True) -> Trial:
        """A survey of other options, which inherits what the leader chose. Polish it if it is kept."""
        search = challenge(leader.search, self.search_for(options), afresh and self.start is None)
        search.choices = dict(leader.search.choices)
        if search.choices.get("ar_order", options.order) != options.order:
            search.choices["ar_order"] = options.order
            search.choices.pop("order_lead", None)
        pairs = enumerate(zip(leader.options.families, options.families, strict=True))
        positive = [column for column, (old, new) in pairs if old != new and new in ("lognormal", "gamma")]
        if positive and _holds_one_value(search, positive):
            return Trial(options, search, -np.inf)
        return self._trial(options, search)

    def _candidates(self) -> list[Options]:
        request, specification = self.request, self.request.specification
        families = kinds.candidates(self.sample, list(specification.families))
        families = [
            each for each in families if "student" not in each or not specification.covariates
        ] or families
        types, is_auto = [request.covariance_type], request.covariance_type == "auto"
        if is_auto:
            d = max(sum(name in ("gaussian", "student") for name in each) for each in families)
            types = covariance_types(self.sample.total_weight, d) if request.prior is None else ["full"]
            if not (
                request.learns_prior and request.order == 0 and set(specification.families) == {"gaussian"}
            ):
                types = types[-1:]
        first = Options(
            order=0 if isinstance(request.order, str) else request.order,
            prior=None if request.method == "ml" else request.prior,
            n_mix=specification.n_mix,
            chosen=is_auto,
            covariates=specification.covariates,
            correlates_logs="lognormal" not in specification.families,
        )
        return [replace(first, covariance_type=each, families=names) for each in types for names in families]

    def _best_of(self, first: Options, others: list[Options]) -> Trial:
        """A trial of other families keeps what earlier ones won."""
        tried = [best := self.survey(first)]
        for other in others:
            names = zip(first.families, other.families, best.options.families, strict=True)
            families = tuple(kept if new == old else new for old, new, kept in names)
            tried.append(self.challenge(best, replace(other, families=families)))
            best = max(tried, key=lambda trial: trial.evidence)
        lead = float(np.ptp(sorted(trial.evidence for trial in tried)[-2:]))
        choices: dict[str, Any] = {"family_lead": lead}
        if first.families == others[0].families:
            choices = {"covariance": best.options.covariance_type, "covariance_lead": lead}
        best.search.choices = choices
        return best.polished()

    def _with_best_order(self, options: Options) -> Trial:
        highest = highest_order(self.rows)
        search = best_order((self.search_for(replace(options, order=n)) for n in range(highest + 1)), highest)
        return self._trial(replace(options, order=search.data.model.emission.order), search)

    def first(self) -> tuple["Trials", Trial]:
        """The best of the models that were asked for, and the trials of the rows that it was fitted to."""
        request, (options, *others) = self.request, self._candidates()
        if others:
            return self, self._best_of(options, others)
        is_plain = set(options.families) == {"gaussian"} and options.covariance_type in ("full", "diag")
        if not (request.is_series and is_plain):
            return self, self.run(options)
        piles, chooses = piles_of(self.sample, options), request.order == "auto" and self.start is None
        held = held_columns(self.sample.mapped(lambda values: without_piles(values, piles)))
        is_untidy = held.any() or (chooses and np.isnan(self.sample.values).all(1).any())
        if not is_untidy or options.prior is not None or not isinstance(self.rows.values, np.ndarray):
            return self, self._with_best_order(options) if chooses else self.run(options)
        # A value that is only carried forward is no news. It would favour lags, and count twice without.
        # An empty row would favour one lag more, to bridge it.
        choices = {}
        if chooses:
            news = self.rows.without_repeats(held) if held.any() else self.rows
            news = news.take(np.flatnonzero(~np.isnan(news.values[:, : len(held)]).all(1)))
            options, search, _ = replace(self, rows=news)._with_best_order(options)
            choices = search.choices
        is_fine = held & (measure(self.sample).blur == 0) & (options.order == 0)
        trials = replace(self, rows=self.rows.with_repeats_missing(is_fine))
        trial = trials.run(options)
        trial.search.choices = choices
        return trials, trial
