"""From what an estimator asks for to a finished search."""

from dataclasses import dataclass, replace
from typing import Any

from jaxtyping import Int

from ...inference.data.limits import check_memory
from ...inference.data.placement import prepare
from ...inference.data.rows import Rows
from ...inference.generic import training
from ...inference.generic.methods import settings_of
from ...inference.posterior.fit import Fit
from ...inference.selection.orders import best_order
from ...inference.selection.rule import Plan, highest_order
from ...inference.selection.search import Progress, Search
from ...inference.selection.stays import learn_durations
from ...inference.vbem.loop import Settings
from ...models.emissions import FAMILIES
from ...models.emissions.columns import Options, Sample, Scaling
from ...models.emissions.mixture import Mixture
from ...models.model import Model
from ...models.structures.base import Structure
from ...models.structures.chain import Chain
from ...models.tree import Array
from ...models.weights.priors import Dirichlet

FIRST_LIMIT = 20
"""Where a sweep starts unless told. If the data fill it, the sweep starts again from twice as many."""

FLOAT32_ROWS = 50_000
"""Below this an exact iteration takes milliseconds, and float32 would save nothing worth its error."""

LIKELIHOOD_SHARE = 1e-6
"""Maximum likelihood keeps this share of the prior, which keeps every parameter finite."""


@dataclass(frozen=True, eq=False)
class Task:
    """`estimator` has the parameters that all three share.

    `size` is fixed or, with `sweep`, the largest. `hyperparameters` are the fields of the `weights` and
    `mixing_concentration`; "auto" estimates one on the bound.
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

    @property
    def is_point(self) -> bool:
        return self.estimator.method in ("ml", "map")

    def _model(self, sample: Sample, size: int, order: int) -> tuple[Model, Scaling]:
        asked, is_ml, starts = (
            self.estimator,
            self.estimator.method == "ml",
            {"stickiness": 10.0 * (not self.is_point)},
        )
        fields = {
            name: float(starts.get(name, 1) if v == "auto" else v) for name, v in self.hyperparameters.items()
        }
        options = Options(asked.covariance_type, order, None if is_ml else asked.prior, self.n_mix)
        scaling, family = FAMILIES[asked.emission](sample, options)
        if family.order != order:
            raise ValueError(f"{asked.emission} emissions have no autoregression. Set ar_order=0.")
        if is_ml:
            fields = dict.fromkeys(fields, LIKELIHOOD_SHARE) | {"stickiness": 0.0}
            family = family.tempered(LIKELIHOOD_SHARE)
        emission = Mixture.of(family, self.n_mix, fields.pop("mixing_concentration", 1.0))
        return Model.of_size(
            size, emission, (Dirichlet if is_ml else self.weights)(**fields), self.structure
        ), scaling

    def _plan(self, n_rows: int) -> Plan:
        asked = self.estimator
        tune = [name for name, value in self.hyperparameters.items() if value == "auto"]
        float32 = asked.dtype == "float32" or (asked.dtype == "auto" and n_rows >= FLOAT32_ROWS)
        return Plan(
            Settings(asked.max_iter, asked.tol, self.is_point, float32),
            sweep=self.sweep,
            resize=self.sweep and not (self.weights.is_process and asked.method != "ml"),
            moves=asked.moves,
            n_init=asked.n_init,
            tune=() if self.is_point else (*tune, *["emission"] * asked.optimize_prior),
            bic_penalty=asked.bic_penalty,
            distinct=self.sweep and self.distinct,
        )

    def _search(self, rows: Rows, size: int, start: Array | None, plan: Plan, progress: Progress) -> Search:
        rng, method, sample = self.estimator._rng(), settings_of(self.estimator.method), rows.profile()

        def search_for(order: int) -> Search:
            data = prepare(rows, *self._model(sample, size, order))
            check_memory(data)
            return (
                training.search_by(method, data, plan, rng, progress)
                if method
                else Search(data, plan, rng, progress)
            )

        first = search_for(0 if isinstance(self.order, str) else self.order)
        family = first.data.model.emission.split()[1]
        family.check(rows.values, self.estimator._columns)
        if self.order == "auto" and start is None and family.takes_lags:
            return best_order(first, search_for, highest_order(rows))
        return first.run(None if start is None else first.data.sample_of(start))

    def run(self, rows: Rows, start: Int[Array, " n"] | None, progress: Progress) -> tuple[Search, Fit]:
        """The search that chose the size, and the method's fit at that size."""
        is_phased = getattr(self.estimator, "durations", None) == "negative-binomial"
        if is_phased and (type(self.structure) is not Chain or settings_of(self.estimator.method)):
            raise ValueError(
                'durations="negative-binomial" needs method="vbem", "map" or "ml", '
                "and goes with neither blocks=True nor factorized=True."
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
        size, plan = self.size or max(FIRST_LIMIT, needed), self._plan(len(rows))
        search = self._search(rows, size, start, replace(plan, may_give_up=not self.size), progress)
        if self.size is None and search.is_full:
            search = self._search(rows, 2 * size, start, plan, progress)
        if is_phased:
            learn_durations(search)
        method = settings_of(self.estimator.method)
        return search, training.refined(method, search) if method else search.best
