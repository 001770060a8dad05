"""`Regimes`: the long stretches of a series, each with its own mix of short patterns."""

import warnings
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.data.shards import SAMPLE_ROWS
from ...inference.posterior import decode
from ...inference.posterior.fit import Fit
from ...inference.regimes import online
from ...inference.regimes.changes import Change, changes_of, row_labels, row_memberships
from ...inference.regimes.codebooks import Codebooks
from ...inference.regimes.coded import Coded
from ...inference.regimes.fitting import MOST_REGIMES, Finder
from ...models.emissions.patterns import Patterns
from ...models.tree import Array
from ..files import model_file
from ..reporting import summaries
from ..reporting.progress import progress_bar
from . import inputs, parameters
from .monitor import Monitor
from .panel import KeepsPanel, Panel, panel_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INTERVAL = (0.05, 0.95)


class _Decoded(NamedTuple):
    coded: Coded
    changes: list[Change]
    labels: Int[Array, " n"]

    @property
    def intervals(self) -> Int[Array, "changes 2"]:
        return np.array([list(map(each.quantile, INTERVAL)) for each in self.changes], int).reshape(-1, 2)


def _segments(labels: Int[Array, " n"], intervals: Int[Array, "changes 2"], panel: Panel) -> pd.DataFrame:
    """`labels` are in the model's order."""
    lengths = panel.lengths
    stays = summaries.segments(labels, lengths).rename(columns={"state": "regime"})
    ends, is_change = np.zeros((len(stays), 2), int), stays["start"].to_numpy() > 0
    ends[is_change] = intervals - (np.cumsum(lengths) - lengths)[stays["sequence"][is_change], None]
    return panel.by_subject(stays.assign(start_lower=ends[:, 0], start_upper=ends[:, 1]))


def _check_size(values: Array) -> None:
    if (np.abs(values) > np.float64(1e100)).any():
        raise ValueError("The data hold infinite or absurdly large values. Remove them, or mark them as NaN.")


class RegimesMonitor(Monitor):
    """A `Monitor` of regimes. The log density is that of the patterns which end at the row."""

    def __init__(self, model: "Regimes") -> None:
        self._patterns = online.Filter(model._fitted, model._books, model.block_length_, ~model.pruned_)
        self._past, self._has_names = self._patterns.start, hasattr(model, "feature_names_in_")
        self._columns = self._sources = model._columns
        self._names, self._levels = dict(model._given_ or []), {}

    def update(self, row: Any, time: Any = None) -> tuple[Float[Array, " K"], float]:
        """As `Monitor.update`. The rows are taken as evenly spaced, whatever their `time`."""
        row = row.iloc[0] if isinstance(row, pd.DataFrame) and len(row) == 1 else row
        values = self._values(self._cells(row))[0]
        _check_size(values)
        self._past, probabilities, log_density = self._patterns.advance(self._past, values)
        return probabilities, log_density


class Regimes(KeepsPanel, BaseEstimator):
    """Finds the regimes of a series: long stretches, each with its own mix of short patterns.

    Parameters
    ----------
    n_regimes : int or "auto"
        "auto" takes the count with the most evidence, up to 20. A number gives just that many.
    concentration : float
        How strongly each regime is expected to resemble the whole series, in blocks of rows.
    stickiness : float
        The prior odds that the next block stays in a regime, against a move to any one other.
    sequence, time
        As in `HMM`.
    random_state, verbose
        As in `GMM`.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Each training row's regime, numbered in order of first appearance.
    selection_ : DataFrame
        A row for each count that was tried, with its probability `q`.
    elbo_ : float
        The objective of step 5 below. It does not compare with other models' bounds.
    block_length_ : int
        The rows in a block.

    Notes
    -----
    1. Each column's windows of 1 to 128 rows are seen as they are, without their level and size, as steps,
       and as the size of their steps. Two columns whose correlation changes are also seen together. For
       each width and view, k-means makes a codebook of up to 128 patterns. Missing cells are interpolated,
       and a window that is mostly missing is not counted.
    2. Patterns are counted in 96 blocks. If regimes are too short for those, a second fit uses up to 3,072.
    3. Each codebook's counts are divided by their χ² per degree of freedom between neighbouring stretches,
       which discounts windows that overlap.
    4. These are left out: a level that drifts without a step, a column that shows no change on its own,
       and a column that one autoregression explains throughout.
    5. An HMM is fitted to the counts, with stays of at least three blocks: `vbem.programs.regimes`. A
       column's codebooks describe the same rows, so the objective takes the mean of their bounds.
    6. The smallest count within three nats of the best is taken, and regimes that differ no more than
       their own stretches do become one.
    7. A short stay that stands out from all other stretches of its length gets a regime, and the chain is
       fitted again in blocks that are short enough for it. `selection_` then weighs only the long regimes.
    8. Each change is placed to the row, by its posterior given the stays on either side.
    """

    _is_series = True
    _records = ("_books", "block_length_", "_intervals")
    """What a model file holds beyond the chain."""
    _notes = ("_given", *KeepsPanel._panel_notes)
    _given_: list[list[Any]] | None = None
    _fitted: Fit
    _books: Codebooks
    _training: Rows | None
    labels_: Int[Array, " n"]
    pruned_: Bool[Array, " K"]

    def __init__(
        self,
        n_regimes: int | str = "auto",
        *,
        concentration: float = 28.0,
        stickiness: float = 1e4,
        sequence: Any = None,
        time: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_regimes, self.concentration, self.stickiness = n_regimes, concentration, stickiness
        self.sequence, self.time, self.random_state, self.verbose = sequence, time, random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    @property
    def _columns(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)]))

    @property
    def _width(self) -> int:
        return len(self._books.unit)

    @property
    def _prior(self) -> Patterns:
        assert isinstance(self._fitted.model.emission, Patterns)
        return self._fitted.model.emission

    def _read(self, X: Any, lengths: ArrayLike | None, reset: bool = False) -> Rows:
        if not reset:
            check_is_fitted(self)
        rows = inputs.read_rows(self, X, lengths, reset, chains=True)
        rows = replace(rows, values=np.asarray(rows.values))
        _check_size(rows.values)
        return rows

    def fit(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Self:
        """Fit to one sequence, a list of sequences, or a table of sequences with their `lengths`.

        NaN marks a missing cell. `y` is ignored.
        """
        parameters.check(self, dict.fromkeys(["concentration", "stickiness"], (parameters.POSITIVE,)))
        with inputs.unchanged_on_failure(self):
            rows = self._read(X, lengths, reset=True)
            if y is not None and np.ndim(y) == 1 and np.size(y) < len(rows):
                raise ValueError(
                    "The second argument is scikit-learn's y, which is ignored. Did you mean lengths=...?"
                )
            return self._fit(rows)

    def _fit(self, rows: Rows) -> Self:
        size = None if isinstance(self.n_regimes, str) else int(self.n_regimes)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        with progress_bar(self.verbose) as progress:
            finder = Finder(size, float(self.concentration), float(self.stickiness), rng, progress)
            coded, search, labels, table = finder.find(rows)
        fit = search.best
        # In order of their first appearance, and then any that label no block.
        order = pd.unique(np.append(labels, np.arange(fit.model.size)))
        self._fitted, self._books, self.block_length_ = fit.relabelled(order), coded.books, coded.block
        decoded = self._refined(coded, np.argsort(order)[labels])
        self._keep_panel(panel_of(rows))
        self.labels_, self._intervals = self._panel.to_table(decoded.labels), decoded.intervals
        self.pruned_ = np.bincount(self.labels_, minlength=len(order)) == 0
        self.selection_, self.outcome_, self.n_iter_ = (
            pd.DataFrame(table),
            fit.outcome,
            len(fit.trace),
        )
        self.elbo_, self.elbo_trace_ = fit.bound, np.array(fit.trace)
        self.misfit_, self.emission_ = "", dict.fromkeys(self._columns, "patterns")
        self._rows_seen = rows.total_weight
        self._training = replace(rows, values=np.array(rows.values)) if len(rows) <= SAMPLE_ROWS else None
        if size is None and self.n_regimes_ == MOST_REGIMES:
            warnings.warn(
                f"All {MOST_REGIMES} regimes are in use. For more, give their number.", stacklevel=3
            )
        return self

    def _refined(self, coded: Coded, labels: Int[Array, " B"]) -> _Decoded:
        changes = changes_of(coded, self._prior, labels)
        return _Decoded(coded, changes, row_labels(coded, labels, changes))

    def _decode(self, rows: Rows) -> _Decoded:
        fit, coded = (
            self._fitted,
            Coded(self._books, self._books.codes(rows), rows.lengths, self.block_length_),
        )
        return self._refined(coded, decode.best_path(fit.data(coded.blocks), fit.model, fit.labelling))

    def fit_predict(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """Fit, and return `labels_`."""
        return self.fit(X, y, lengths=lengths).labels_

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> Int[Array, " n"]:
        """The regime of each row, among those that the fit found."""
        rows = self._read(X, lengths)
        return panel_of(rows).to_table(self._decode(rows).labels)

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Float[Array, "n K"]:
        """The probability of each regime for each row."""
        rows = self._read(X, lengths)
        (coded, changes, _), fit = self._decode(rows), self._fitted
        shares = decode.memberships(fit.data(coded.blocks), fit.model, fit.labelling)
        return panel_of(rows).to_table(row_memberships(coded, shares, changes))

    def segments(self, X: Any = None, lengths: ArrayLike | None = None) -> pd.DataFrame:
        """The stays in X, or in the training data. `start_lower` and `start_upper` are a 90% interval.

        The other columns are those of `HMM.segments`.
        """
        check_is_fitted(self)
        if X is None:
            return _segments(self._panel.to_model(self.labels_), self._intervals, self._panel)
        rows = self._read(X, lengths)
        decoded = self._decode(rows)
        return _segments(decoded.labels, decoded.intervals, panel_of(rows))

    def monitor(self) -> Monitor:
        """A monitor at the start of a new sequence, to be given its rows one at a time.

        Its `update(row)` returns the probability of each regime given the rows so far, and the mean log
        probability of the patterns that end at the row. That falls where the series looks like no regime.
        """
        check_is_fitted(self)
        return RegimesMonitor(self)

    def plot(self, X: Any = None, lengths: ArrayLike | None = None) -> "Figure":
        """A figure of X or the training data by regime, with a typical stretch of each."""
        from ..reporting import plot_regimes

        check_is_fitted(self)
        rows = self._training if X is None else self._read(X, lengths)
        if rows is None:
            raise ValueError(
                "Pass X: a model holds no training data once it is loaded, or if they were large."
            )
        decoded = self._decode(rows)
        if np.array_equal(rows.lengths, self._lengths) and X is None:
            labels, intervals = self._panel.to_model(self.labels_), self._intervals
        else:
            labels, intervals = decoded.labels, decoded.intervals
        typical = decoded.coded.typical(labels, self._prior)
        return plot_regimes.overview(rows, self._columns, labels, intervals, typical, self.selection_)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. It discloses some of the data: see docs/formats.md."""
        check_is_fitted(self)
        model_file.save(self, path)

    @property
    def n_regimes_(self) -> int:
        """How many regimes label at least one row. They are numbered in order of first appearance."""
        return int((~self.pruned_).sum())
