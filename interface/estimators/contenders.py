"""What `compare` needs of one method's fit, for an estimator and for a program."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.base import clone

from ...inference.compiled import compiled, exact
from ...inference.data.rows import Rows
from ...inference.generic import bounds, observed
from ...inference.posterior import alignment
from ...inference.posterior.states import Subject
from ...models.distributions.hidden import Hidden
from ...models.distributions.missing import unwrapped
from ...models.programs.tracing import Observing, hidden_rows, trace_at
from ...models.tree import Array
from ..reporting import summaries
from .base import Estimator
from .panel import panel_of
from .program_calls import bound_to
from .programs import fit_program


class Contender(ABC):
    """Making one fits it. A closed form stands for its mean-field posterior, unless it `is_corrected`."""

    fit: Any
    labels: Int[Array, " n"] | None
    is_corrected = False

    def corrected(self) -> Self:
        """The same fit, standing for its corrected posterior. That is worked out here."""
        other = copy.copy(self)
        other.is_corrected = True
        other.quantities({})
        return other

    @abstractmethod
    def log_weights(self) -> Float[Array, " S"]: ...

    @abstractmethod
    def held_out(self, share: float) -> float:
        """Nats for each hidden row, given those before it, under a second fit that never saw them."""

    @abstractmethod
    def quantities(self, states: dict[int, int]) -> dict[tuple[Any, str], Float[Array, " S"]]:
        """Draws of each parameter, by state and name. `states` maps the reference's to this fit's."""


def _hidden(lengths: Int[Array, " S"], is_series: bool, block: int, share: float) -> Bool[Array, " n"]:
    """Random rows of a mixture, or the end of each sequence from the start of a block on."""
    if not is_series:
        return np.random.default_rng(0).permutation(lengths.sum()) < share * lengths.sum() // 1
    return Rows(None, lengths).steps >= np.repeat(np.ceil(lengths * (1 - share) / block) * block, lengths)


def _mean_density(terms_of: Any, sites: dict[str, Array]) -> float:
    """The sum over rows of the log of their mean density. All draws by all rows would not fit in memory."""
    batches = np.array_split(np.arange(len(next(iter(sites.values())))), 50)
    parts = [
        logsumexp(terms_of(jax.tree.map(lambda x, few=few: x[few], sites)), axis=0)
        for few in batches
        if len(few)
    ]
    return float((logsumexp(parts, axis=0) - np.log(sum(map(len, batches)))).sum())


class OfEstimator(Contender):
    def __init__(
        self, method: Any, first: Any, estimator: Estimator, X: Any, lengths: ArrayLike | None = None
    ) -> None:
        self.fit = self._fitted(clone(estimator).set_params(method=method), X, lengths)
        self.given = X, lengths
        self.blind: dict[float, Estimator] = {}
        rows = self.fit._read(X, lengths)
        self.rows, self.labels = (
            replace(rows, values=np.asarray(rows.values)),
            panel_of(rows).to_model(self.fit.labels_),
        )

    @staticmethod
    def _fitted(estimator: Estimator, X: Any, lengths: ArrayLike | None) -> Estimator:
        return estimator.fit(X, **({"lengths": lengths} if estimator._is_series else {}))

    def _draws(self, estimator: Estimator, count: int) -> dict[str, Array]:
        draws = estimator._parameter_draws if self.is_corrected else estimator._fitted.parameter_draws
        return draws(count, 0)

    def log_weights(self) -> Float[Array, " S"]:
        fit = self.fit._fitted
        return bounds.log_weights_of(fit, fit.data(self.rows), bounds.DRAWS, self.fit._seed(None))

    def _without(self, hidden: Bool[Array, " n"], seen: Rows) -> tuple[Any, ArrayLike | None]:
        """The rows that are left, as the user's own tables if they were such: options may name columns."""
        X, lengths = self.given
        if isinstance(X, pd.DataFrame):
            return X[panel_of(self.rows).to_table(~hidden)], None if lengths is None else seen.lengths
        if isinstance(X, list) and isinstance(X[0], pd.DataFrame):
            kept = np.split(panel_of(self.rows).to_table(~hidden), np.cumsum([len(each) for each in X]))
            return [each[keep] for each, keep in zip(X, kept, strict=False)], None
        return seen.values, seen.lengths

    def held_out(self, share: float) -> float:
        rows, block = self.rows, self.fit._fitted.model.structure.block
        if not (hidden := _hidden(rows.lengths, self.fit._is_series, block, share)).any():
            return np.nan
        if share not in self.blind:
            seen = rows.take(np.flatnonzero(~hidden))
            self.blind[share] = self._fitted(clone(self.fit), *self._without(hidden, seen))
        fit = self.blind[share]._fitted
        terms, is_hidden = (
            partial(observed.log_likelihoods, fit.data(rows), fit.model),
            np.bincount(rows.blocks(block), hidden) > 0,
        )
        return (
            _mean_density(
                lambda few: terms(few, True)[:, is_hidden], self._draws(self.blind[share], bounds.DRAWS)
            )
            / hidden.sum()
        )

    def quantities(self, states: dict[int, int]) -> dict[tuple[Any, str], Float[Array, " S"]]:
        sites = self._draws(self.fit, summaries.DRAWS)
        named = summaries.quantities(self.fit._result, sites)
        named = {
            name: draws for name, draws in named.items() if not name.startswith(("dwell", "to[", "start"))
        }
        if "transmat" in sites:
            named |= {f"to[{ours}]": sites["transmat"][..., theirs] for ours, theirs in states.items()}
        found = {(ours, name): named[name][:, states[ours]] for ours in states for name in named}
        return {key: draws for key, draws in found.items() if not np.isnan(draws).all()}


@compiled()
def _log_terms(sites: dict[str, Array], *, subject: Subject) -> Float[Array, "S n"]:
    def at(one: dict[str, Array]) -> Array:
        rows, x = subject.at(one)
        return rows.log_terms(rows.log_density(x))

    return jax.lax.map(at, sites)


class OfProgram(Contender):
    """Each method starts where the first ended, so that their states correspond."""

    def __init__(
        self, method: Any, first: "OfProgram | None", program: Any, *args: Any, **keywords: Any
    ) -> None:
        self.program = bound_to(partial(program, *args, **keywords))
        with exact():
            self.trace = trace_at(self.program, {})
        self.options = {"method": method}
        if first and first.options["method"] not in ("vbem", "auto"):
            self.options["start"] = {
                name: first.fit._mean_field_draws[name][0].mean(0) for name in first.fit._posterior.values
            }
        self.fit = fit_program(program, *args, **keywords, **self.options)

    @cached_property
    def labels(self) -> Int[Array, " n"] | None:  # type: ignore[override]
        return self.fit.predict() if self.fit._posterior.target.units else None

    def _draws(self, fit: Any) -> dict[str, Array]:
        return alignment.pooled(fit.draws if self.is_corrected else fit._mean_field_draws)

    def log_weights(self) -> Float[Array, " S"]:
        return self.fit._log_weights

    def held_out(self, share: float) -> float:
        """The rows are hidden as NaN, which only `HiddenBlocks` and `HiddenChain` integrate out."""
        name, rows, x = hidden_rows(self.trace) or ("", None, None)
        if rows is None or not isinstance(unwrapped(self.trace[name]["fn"]), Hidden):
            return np.nan
        is_series = rows.duration > 1 or not rows.structure.is_local
        if not (
            hidden := _hidden(np.array(rows.layout.lengths), is_series, rows.structure.block, share)
        ).any():
            return np.nan
        blind = Observing(self.program, name, np.where(hidden, np.nan, np.asarray(x).T).T)
        sites, subject = self._draws(fit_program(blind, **self.options)), Subject(self.program)
        return _mean_density(lambda few: _log_terms(few, subject=subject)[:, hidden], sites) / hidden.sum()

    def quantities(self, states: dict[int, int]) -> dict[tuple[Any, str], Float[Array, " S"]]:
        return {
            ("", f"{name}{list(index)}".removesuffix("[]")): draws[:, *index]
            for name, draws in self._draws(self.fit).items()
            for index in np.ndindex(draws.shape[1:])
        }
