"""Whose rows a table holds and when they were observed, and so the order in which a chain reads them."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ...inference.data.rows import Rows
from ...models.tree import Array
from ..cells import times as time_parser
from ..cells.spelling import warn_of_twins
from ..reporting import clock, summaries

SEQUENCE, TIME = "the sequence", "the time"
"""The reasons in `left_out_`, by which a fitted model knows these two columns."""


@dataclass(frozen=True, eq=False)
class Panel:
    """How a model's rows lie in the user's table. All but `index` are in the model's order.

    `order` is each row's place in the table, or None if that is the same. `subjects` are the subjects' names,
    and `sizes` their numbers of rows. `index` labels the table's rows.
    """

    lengths: Int[Array, " S"]
    sizes: Int[Array, " G"]
    subjects: list[Any]
    order: Int[Array, " n"] | None = None
    times: pd.Index | None = None
    index: pd.Index | None = None

    @classmethod
    def of(cls, lengths: Int[Array, " S"], index: pd.Index | None = None) -> Self:
        """Sequences that are in order, each of which is a subject."""
        return cls(lengths, lengths, list(range(len(lengths))), index=index)

    def to_model(self, values: Array) -> Array:
        """Something for each row, from the table's order to the model's."""
        return values if self.order is None else values[self.order]

    def to_table(self, values: Array) -> Array:
        """Something for each row, from the model's order to the table's."""
        return values if self.order is None else values[np.argsort(self.order)]

    def by_subject(self, stays: pd.DataFrame) -> pd.DataFrame:
        """Stays that were counted within sequences, now within their named subjects, and with their times."""
        ends = np.cumsum(self.sizes)
        firsts = (np.cumsum(self.lengths) - self.lengths)[stays["sequence"]]
        subject = np.searchsorted(ends, firsts, side="right")
        shift = firsts - (ends - self.sizes)[subject]
        moved = {name: stays[name] + shift for name in stays if name.startswith(("start", "stop"))}
        stays = stays.assign(sequence=pd.Series(self.subjects).iloc[subject].to_numpy(), **moved)
        return clock.timed(stays, self.times, self.lengths)

    def segments(self, labels: Int[Array, " n"]) -> pd.DataFrame:
        """The stays of labels that are in the table's order."""
        return self.by_subject(summaries.segments(self.to_model(labels), self.lengths))


@dataclass(frozen=True, eq=False)
class TableRows(Rows):
    """Rows as they were read from a table. A part of them, from `take` or `between`, has neither field.

    `unseen` marks the cells whose values the model rules out, and which now count as missing.
    """

    panel: Panel | None = field(default=None, kw_only=True)
    unseen: Bool[Array, "n d"] | None = field(default=None, kw_only=True)


class KeepsPanel:
    """An estimator that remembers the panel of its training rows."""

    _panel_notes = ("subjects", "_sizes", "_order", "_longest_step")
    """What a model file holds of it."""
    _sizes_: list[int] | None = None
    _order_: list[int] | None = None
    _longest_step_: float | None = None
    subjects_: Any = None
    _lengths: Int[Array, " S"]
    _times: pd.Index | None

    def _keep_panel(self, panel: Panel) -> None:
        self._lengths, self._times = panel.lengths, panel.times
        self.subjects_, self._sizes_ = panel.subjects, panel.sizes.tolist()
        self._order_ = None if panel.order is None else panel.order.tolist()

    @property
    def _panel(self) -> Panel:
        if self._sizes_ is None:
            return Panel.of(self._lengths)
        order = None if self._order_ is None else np.array(self._order_)
        return Panel(self._lengths, np.array(self._sizes_), self.subjects_, order, self._times)


def panel_of(rows: Rows) -> Panel:
    return getattr(rows, "panel", None) or Panel.of(rows.lengths)


def remembered(estimator: Any, role: str) -> str | None:
    """The name of the column that was `SEQUENCE` or `TIME` in the fit."""
    return next((name for name, why in getattr(estimator, "left_out_", {}).items() if why == role), None)


def levels_of(index: pd.Index) -> tuple[pd.Index | None, pd.Index | None]:
    """The subjects and the times that an index holds. Times are its last level, unless only one is dated."""
    if not isinstance(index, pd.MultiIndex):
        return None, clock.index_of_times(index)
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    dated = [i for i, level in enumerate(levels) if clock.index_of_times(level) is not None]
    times = levels.pop(dated[-1] if dated else -1)
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels).to_flat_index(), times
    return (levels[0] if levels else None), times


def _numbered(subjects: pd.Index) -> tuple[Int[Array, " n"], list[Any]]:
    """Each row's subject, numbered as they first appear, and their names as a model file can hold them."""
    codes, names = pd.factorize(subjects)
    if (codes < 0).any():
        raise ValueError(f"Data row {(codes < 0).argmax() + 1} has no subject in {subjects.name!r}.")
    return codes, [name if isinstance(name, str | int | float) else str(name) for name in names.tolist()]


def _read_times(given: pd.Index, subject: Int[Array, " n"], is_named: bool) -> pd.Index | None:
    """An index that nobody named as the time need not be one."""
    try:
        times = time_parser.parse(given.to_series(), subject)
        if (is_wrong := ~np.isfinite(clock.seconds(times))).any():
            row = int(is_wrong.argmax())
            raise ValueError(
                f"Column {given.name!r} holds {given[row]} in data row {row + 1}, which is no time."
            )
    except ValueError as error:
        if is_named:
            raise
        warnings.warn(f"The index gives no times, so rows are taken in their order. {error}", stacklevel=6)
        return None
    return times


def _warn(where: Bool[Array, " n-1"], what: str, outcome: str, times: pd.Index, order: Array) -> None:
    if where.any():
        step = int(where.argmax())
        more = f", and at {where.sum() - 1:,} more" if where.sum() > 1 else ""
        place = f"data row {order[step + 1] + 1} ({times[step]} to {times[step + 1]})"
        warnings.warn(f"{what} at {place}{more}. {outcome}", stacklevel=6)


def arranged(
    estimator: Any,
    parts: Int[Array, " S"],
    index: pd.Index,
    named: dict[str, pd.Index],
    reset: bool,
) -> Panel:
    """The panel of tables with `parts` rows each, from the columns that are `named` or else from the index.

    With `reset`, the estimator records what counts as a gap, and what is odd about the times gets a warning.
    """
    from_index = dict(zip((SEQUENCE, TIME), levels_of(index), strict=True))
    found = {role: named.get(role, level) for role, level in from_index.items()}
    if all(each is None for each in found.values()):
        return Panel.of(parts, index)
    part = np.repeat(np.arange(len(parts)), parts)
    subject, names = (
        (part, list(range(len(parts)))) if found[SEQUENCE] is None else _numbered(found[SEQUENCE])
    )
    times = None if found[TIME] is None else _read_times(found[TIME], subject, TIME in named)
    time = None if times is None else clock.seconds(times)
    group = np.unique(subject * len(parts) + part, return_inverse=True)[1]
    order = clock.in_order(group, time)
    opens = np.diff(group[order]) != 0
    if reset:
        warn_of_twins(names, getattr(found[SEQUENCE], "name", None))
        estimator._longest_step_ = None if time is None else clock.longest_step(group[order], time[order])
        if isinstance(index, pd.MultiIndex):
            levels = {
                each.name: role for role, each in found.items() if each is not None and role not in named
            }
            estimator.left_out_ |= {name: role for name, role in levels.items() if isinstance(name, str)}
    if times is not None and time is not None:
        times, steps = times[order], np.where(opens, np.nan, np.diff(time[order]))
        longest = estimator._longest_step_ or clock.longest_step(group[order], time[order]) or np.inf
        is_gap = (steps > longest) & (not getattr(estimator, "continuous_time", False))
        opens |= is_gap | (steps < 0)
        if reset or 2 * is_gap.sum() > len(is_gap):
            _warn(is_gap, "There is a gap in time", "A new sequence starts there.", times, order)
        if reset:
            advice = "If these are several subjects, name their column as the sequence."
            _warn(steps < 0, "Time runs backwards", f"A new sequence starts there. {advice}", times, order)
            _warn((steps == 0) & ((steps == 0).mean() > 0.25), "Rows share a time", advice, times, order)
    if named:
        keys = [each for each in found.values() if each is not None]
        if TIME in named and times is not None:
            keys[-1] = times[np.argsort(order)].rename(named[TIME].name)
        index = pd.MultiIndex.from_arrays(keys) if len(keys) > 1 else keys[0] if TIME in named else index
    lengths = np.diff(np.flatnonzero(np.r_[True, opens, True]))
    is_sorted = (np.diff(order) == 1).all()
    return Panel(lengths, np.bincount(subject), names, None if is_sorted else order, times, index)
