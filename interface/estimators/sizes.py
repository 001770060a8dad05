"""How sure a fitted estimator is of its size: the winner, the table of sizes, and the evidence."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.data.shards import Data
from ...inference.posterior import intervals
from ...inference.posterior.fit import Fit
from ...inference.posterior.weighting import Estimate
from ...inference.selection.criteria import criteria
from ...inference.selection.evidence import Sizes, evidence_of
from ...inference.selection.rule import TIE
from ...inference.selection.search import Search
from ...inference.vbem.loop import Settings
from .predictions import Predictions

MOST_CELLS = 2**22
"""Of the sample that stands for training data too large to keep."""


@dataclass(frozen=True, eq=False)
class Kept:
    """The `rows` that a fit saw, or a sample of them, and the weight of all. A stream leaves them behind."""

    rows: Rows
    total: float


@dataclass(eq=False)
class _Waiting:
    """What the table of sizes still needs, and that `table` once it is made. Copies of a model share it."""

    shown: dict[int, Fit]
    sizes: Sizes | None
    winner: int
    is_swept: bool
    kept: Kept
    table: pd.DataFrame | None = None


def _with_evidences(table: pd.DataFrame, sizes: Sizes, winner: int) -> pd.DataFrame:
    """The search's table, with a row for each grown size, and with q from the tighter evidences."""
    table, evidences = table.set_index("in_use", drop=False), sizes.evidences
    charge = sizes.fits[winner].bound - table.loc[winner, "elbo"]
    for size in sizes.grown:
        fit = sizes.fits[size]
        own = {"size": int(fit.model.size), "in_use": size, "elbo": fit.bound - charge}
        own["correction"] = sizes.symmetries[size] + charge
        table.loc[size] = table.loc[winner].to_dict() | own | {"forgone": 0.0, "effort": "rough"}
    table = table.sort_index().assign(evidence=table["elbo"] + table["correction"], evidence_error=0.0)
    held, values = list(evidences), np.array(list(evidences.values()))
    table.loc[held, ["evidence", "evidence_error"]] = values
    table.loc[held, "q"], lead = softmax(values[:, 0]), values[:, 0] - evidences[winner].value
    table.loc[held, "veto"] = np.select(
        [np.array(held) > sizes.limit, lead > TIE, lead > 0], ["cap", "missed", "tie"], ""
    )
    return table.reset_index(drop=True)


class Sized(Predictions):
    _kept: Kept | None = None
    _waiting: _Waiting | None = None
    _as_searched: Fit | None = None
    """The fit before its states were renumbered and its padding was cut."""
    _weighs_sizes = True
    """Whether the count is a result. If not, the best bound wins, and nothing is tightened."""

    @abstractmethod
    def _take(self, fit: Fit, data: Data, score: float) -> None: ...

    @abstractmethod
    def _own_evidence(self) -> Estimate | None:
        """That of one labelling, if the correction of the intervals gives it."""

    def _select(self, search: Search) -> None:
        """Settle which of the search's sizes wins. All else waits until `selection_` is read."""
        sizes = None if search.plan.settings.point or not self._weighs_sizes else Sizes.of(search)
        if sizes and search.plan.sweep:
            search.settled = sizes.winner(search.data)
        self.selection_, self._found = pd.DataFrame(search.table()), sizes

    def _keep_sizes(self, search: Search, fit: Fit) -> None:
        # Only the posteriors are kept, since q(labels) is as large as the data.
        held = search.shown if search.plan.sweep else {self._n_used: search.best}
        shown = {size: replace(each, labels=None) for size, each in held.items()}
        self._fits, self._sizes["in_use"] = dict(shown) if fit is search.best else {}, list(shown)
        self._kept, self._as_searched = self._rows_to_keep(search.data), replace(fit, labels=None)
        winner = search.best_size if search.plan.sweep else self._n_used
        self._waiting = _Waiting(shown, self.__dict__.pop("_found"), winner, search.plan.sweep, self._kept)

    def _rows_to_keep(self, data: Data) -> Kept:
        rows = self._training
        if rows is None:
            sample = data.sample.rows
            rows = sample.thinned(MOST_CELLS // sample.values.shape[1], data._run)
        elif data.rows.values.shape == rows.values.shape and data.rows.has_gaps:
            # The search takes values that a series only carries forward for missing.
            rows = replace(rows, values=np.where(np.isnan(data.rows.values), np.nan, rows.values))
        return Kept(rows, self._rows_seen)

    @property
    def selection_(self) -> pd.DataFrame:
        """A row for each size. Its first reading tightens the evidences, which may take some seconds."""
        check_is_fitted(self)
        if waiting := self._waiting:
            waiting.table = self._completed(waiting) if waiting.table is None else waiting.table
            self._fits = self._fits and waiting.shown | self._fits
            self.selection_ = waiting.table
        return self._sizes

    @selection_.setter
    def selection_(self, table: pd.DataFrame) -> None:
        self._sizes, self._waiting = table, None

    def _completed(self, waiting: _Waiting) -> pd.DataFrame:
        table, sizes, (rows, total) = self._sizes, waiting.sizes, vars(waiting.kept).values()
        data = waiting.shown[waiting.winner].data(rows)
        if sizes and waiting.is_swept and data.n_rows == total:
            sizes.complete(waiting.winner, data)
            waiting.shown |= {size: sizes.fits[size] for size in sizes.grown}
        elif sizes:
            key = waiting.winner if waiting.is_swept else sizes.limit
            is_own = self._rows_seen == total and self._n_used == waiting.winner
            if own := is_own and self._own_evidence():
                sizes.tighter[key] = Estimate(own.value + sizes.symmetries[key], own.standard_error)
            elif data.n_rows == total:
                sizes.tighter[key] = evidence_of(sizes.fits[key], data, sizes.symmetries[key])
        if sizes and waiting.is_swept:
            table = _with_evidences(table, sizes, waiting.winner)
        elif sizes:
            table = table.assign(
                **dict(zip(("evidence", "evidence_error"), sizes.evidences[sizes.limit], strict=True))
            )
        if not self._weighs_sizes:
            return table
        figures = [criteria(waiting.shown[size], size, data, total) for size in table["in_use"]]
        return pd.concat([table, pd.DataFrame(figures)], axis=1)

    def evidence(self, X: Any = None, lengths: ArrayLike | None = None) -> Estimate:
        """The log evidence of the training data, or of X, with its standard error.

        The labels and the parameters are both integrated out, and every numbering of the states counts, so
        it compares any models of the same rows, however they were fitted. Maximum likelihood has no prior,
        so it gives `bic_`, with no error.
        """
        check_is_fitted(self)
        if self.method == "ml":
            if X is not None:
                raise ValueError(
                    'method="ml" has no prior, so its evidence is `bic_`, of the training data alone.'
                )
            return Estimate(self.bic_, np.nan)
        is_stream = self._kept is not None and self._kept.total != self._rows_seen
        if X is None and not is_stream and "evidence" in self.selection_:
            own = self.selection_[self.selection_["in_use"] == self._n_used]
            if len(own):
                return Estimate(*map(float, own[["evidence", "evidence_error"]].iloc[0]))
        if X is None and is_stream:
            raise ValueError("Pass X: a model that was fitted in batches holds only the last of them.")
        data = self._fitted.data(self._given_or_training(X, lengths))
        return evidence_of(intervals.refitted(self._fitted, data, Settings()), data)

    def at_size(self, size: int, X: Any, lengths: ArrayLike | None = None) -> Self:
        """A copy that holds the best fit of this size, iterated until it converges. X is the training data.

        Where the data do not need so many states, the iterations may empty some of them.
        """
        rows = self._read(X, lengths)
        table = (self._sizes if size in self._fits or not self._fits else self.selection_).set_index("in_use")
        if size not in self._fits:
            raise ValueError(f"No fit with {size} in use is held. There are: {sorted(self._fits)}.")
        other, fit = copy.copy(self), self._fits[size]
        data, score = fit.data(rows), float(table.loc[size, "bic" if fit.point else "elbo"])
        if table.loc[size, "effort"] != "full" and self._weighs_sizes:
            is_kept = self._kept is not None and len(self._kept.rows) == len(rows)
            seen = fit.data(self._kept.rows) if self._kept and is_kept else data
            rough, fit = fit, intervals.refitted(fit, seen, Settings(self.max_iter, self.tol, fit.point))
            score += fit.bound - rough.bound + fit.point * (fit.kl_divergence - rough.kl_divergence)
        other._take(fit, data, score)
        other._as_searched = fit
        return other
