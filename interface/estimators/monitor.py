"""`Monitor`: a fitted model that is given its rows one at a time."""

from collections.abc import Mapping
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ...inference.background.tracking import Background
from ...inference.posterior.monitor import Filter
from ...models.tree import Array
from ..cells import times
from ..cells.spelling import MISSING, Levels, spelt
from ..reporting import clock
from . import coding, inputs, unseen
from .panel import TIME, remembered

DATED = (date, timedelta, np.datetime64, np.timedelta64, pd.Period)


def _seconds(time: Any) -> float:
    """As `Rows.time` has it. A time that is missing gives NaN."""
    if pd.isna(time):
        return np.nan
    if isinstance(time, pd.Timestamp):
        return time.timestamp()
    if isinstance(time, Real) and abs(float(time)) < 1e5:
        return float(time)
    seconds = clock.seconds(times.parse(pd.Series([time], name="time"), np.zeros(1, int)))[0]
    if np.isnan(seconds):
        raise ValueError(f"{str(time)[:40]!r} is no time.")
    return float(seconds)


class Monitor:
    """Follows one sequence as its rows arrive, in constant time and memory. `model.monitor()` makes one.

    It keeps the model as it was then. It can be pickled, and goes on where it was; `copy.copy` gives
    a second one with the same past.
    """

    def __init__(self, model: Any) -> None:
        self._filter, self._has_names = Filter(model._fitted), hasattr(model, "feature_names_in_")
        self._columns, self._sources = list(model._columns), coding.sources(model)
        self._names = dict(model._given_ or [])
        self._families = list(model.emission_.values())
        self._levels = {
            name: (Levels(levels, inputs.is_from_old_file(model)), len(levels))
            for name, levels in model.categories_.items()
        }
        self._time_column = remembered(model, TIME)
        self._longest_step = getattr(model, "_longest_step_", None)
        self._is_continuous = getattr(model, "continuous_time", False)
        self._memory, self._time = self._filter.start, np.nan
        self._follower = model._fitted.baseline and model._fitted.baseline.follower()

    def update(self, row: Any, time: Any = None) -> tuple[Float[Array, " K"], float]:
        """Take the next row, and say which state is active and how surprising the row is.

        Parameters
        ----------
        row : array, list, dict or pandas.Series
            A cell for each of the model's columns, covariates included: in their order, or by name, in
            which case other names are ignored. NaN or None marks a missing cell. A cell that the model
            rules out, such as a new category, counts as missing and lowers the density.
        time : date or number, optional
            When the row was observed. By default it is the row's cell in the model's `time` column, or the
            date that names a Series. After an exceptional gap the monitor forgets the state. A model in
            continuous time needs it for every row.

        Returns
        -------
        probabilities : array of shape (K,)
            Of each state, given the rows so far: the last row of `filter_proba`, or for a mixture of
            `predict_proba`.
        log_density : float
            Of the row, given those before it: the last entry of `score_samples`. Lower is more surprising.

        Raises
        ------
        ValueError
            If the model cannot take the row. The monitor then stays as it was.
        """
        row = row.iloc[0] if isinstance(row, pd.DataFrame) and len(row) == 1 else row
        fit, now = self._filter.fit, self._time_of(row, time)
        values, is_new = self._values(self._cells(row))
        try:
            values, is_new = unseen.without_impossible(fit, values[None], self._columns, is_new)
        except ValueError as error:
            raise ValueError(str(error).replace(" in data row 1,", ",")) from None
        memory, follower, elapsed = self._memory, self._follower, now - self._time
        if elapsed > (self._longest_step or np.inf) and not self._is_continuous:
            memory = self._filter.after_gap(memory)
            # A subject's effect outlasts a gap, and a background does not.
            follower = fit.baseline.follower() if isinstance(fit.baseline, Background) else follower
        follower, left, log_rest = follower.after(values[0]) if follower else (None, values[0], 0.0)
        self._memory, probabilities, log_density = self._filter.advance(memory, left, elapsed)
        self._follower, self._time, log_density = follower, now, log_density + log_rest
        if is_new is not None:
            log_density += float(unseen.log_density(fit, is_new[0], self._families))
        return probabilities, log_density

    def _time_of(self, row: Any, time: Any) -> float:
        if self._longest_step is None:
            return np.nan
        if time is None and isinstance(row, Mapping | pd.Series):
            time = row.get(self._time_column)
        if time is None and isinstance(row, pd.Series):
            label = row.name[-1] if isinstance(row.name, tuple) else row.name
            time = label if isinstance(label, DATED) else None
        return _seconds(time)

    def _cells(self, row: Any) -> Any:
        """The row's cells in the order of the model's columns."""
        if isinstance(row, pd.Series):
            labels = row.index.tolist()
            is_known = any(isinstance(label, str) or label in self._names for label in labels)
            is_named = self._has_names and labels != self._sources and is_known
            row = dict(zip(labels, row.tolist(), strict=True)) if is_named else row.to_numpy()
        if isinstance(row, Mapping):
            row = {self._names.get(label, label): cell for label, cell in row.items()}
            if absent := [name for name in self._sources if name not in row]:
                raise ValueError(f"The row lacks the model's columns {absent}. None marks a missing cell.")
            return np.fromiter((row[name] for name in self._sources), object)
        cells = row if isinstance(row, np.ndarray) else np.array(row, object)
        if cells.size != len(self._sources) or cells.shape[:-1] not in ((), (1,)):
            raise ValueError(
                f"update takes one row, with a cell for each of the columns {self._sources}, "
                f"but this has the shape {cells.shape}."
            )
        return cells.ravel()

    def _values(self, cells: Any) -> tuple[Float[Array, " d"], Bool[Array, "1 d"] | None]:
        """The row as the model reads it, and which cells hold a category that it has not seen."""
        if cells.dtype.kind in "fiub" and not self._levels:
            return np.ma.filled(cells.astype(float), np.nan), None
        values, is_new = [], np.zeros((1, len(self._columns)), bool)
        for name, cell in zip(self._sources, cells, strict=True):
            if name not in self._levels:
                values.append(self._number(name, cell))
                continue
            levels, size = self._levels[name]
            code = np.nan if pd.isna(cell) is True else levels.code(cell)
            is_new[0, len(values)] = code < 0
            if name in self._columns:
                values.append(np.nan if code < 0 else code)
            else:
                values += [code if np.isnan(code) else float(code == level) for level in range(1, size)]
        return np.array(values, float), is_new if is_new.any() else None

    @staticmethod
    def _number(name: str, cell: Any) -> float:
        try:
            return float(cell)
        except (TypeError, ValueError, OverflowError):
            if pd.isna(cell) is True or spelt(cell).lower() in MISSING:
                return np.nan
        raise ValueError(
            f"Column {name!r} holds {str(cell)[:40]!r}, which is not a number. "
            "None or NaN marks a missing cell."
        )
