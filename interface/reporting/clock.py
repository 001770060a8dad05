"""The times of a series' rows: their order, their gaps, and results in the table's own dates or units."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ...models.tree import Array

GAP = 5.0
"""A step this many times the longest ordinary one is exceptional. Holidays beside weekends are not."""

ALIKE = 1.25
"""Nights differ in length by up to this factor, and so do the times between them."""

LONGEST_REST = 50.0
"""A gap that recurs is ordinary only if it lasts at most this many times as long as the stretch between."""


def index_of_times(index: Any) -> pd.Index | None:
    """An index, if it holds dates or durations, or is named "time"."""
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    is_timed = index.dtype.kind in "Mm" or (index.name == "time" and index.dtype.kind in "iuf")
    return index if is_timed else None


def seconds(times: pd.Index) -> Float[Array, " n"]:
    """Dates as seconds since 1970, durations as seconds, and numbers as they are."""
    if isinstance(times, pd.DatetimeIndex):
        times = times - pd.Timestamp(0, tz="UTC" if times.tz else None).as_unit("s")
    return np.asarray(times.total_seconds() if isinstance(times, pd.TimedeltaIndex) else times, float)


def in_order(group: Int[Array, " n"], time: Float[Array, " n"] | None) -> Int[Array, " n"]:
    """The rows by group, and within a group by time.

    A group keeps its order if its clock was set back, or if it is several series one after another.
    Those have few steps back, and sorting would deal their rows into each other.
    """
    grouped = np.argsort(group, kind="stable")
    if time is None:
        return grouped
    group, time = group[grouped], time[grouped]
    is_back = (np.diff(time) < 0) & (np.diff(group) == 0)
    if not is_back.any():
        return grouped
    backs = np.bincount(group[1:], is_back)
    breaks = np.bincount(group[1:], (np.diff(np.lexsort((time, group))) != 1) & (np.diff(group) == 0))
    return grouped[np.lexsort((np.where((breaks > 4 * backs)[group], 0, time), group))]


def longest_step(group: Int[Array, " n"], time: Float[Array, " n"]) -> float | None:
    """The longest step that is no exceptional gap, for rows in order. None if no time passes.

    Ordinary steps are the shortest three quarters, and those that recur at a steady period within a group.
    """
    steps = np.where(np.diff(group) == 0, np.diff(time), 0)
    if not (steps > 0).any():
        return None
    ordinary = float(np.quantile(steps[steps > 0], 0.75, method="lower"))
    long = np.flatnonzero(steps > ALIKE**2 * ordinary)
    sizes = np.log(steps[long]) / np.log(ALIKE)
    for size in np.unique((2 * sizes).round())[::-1] / 2:
        gaps = long[np.abs(sizes - size) <= 1]
        periods = np.diff(time[gaps])[np.diff(group[gaps]) == 0]
        if len(periods) < 2:
            continue
        period, gap = np.median(periods), np.median(steps[gaps])
        n_steady = (np.abs(periods - period) <= (ALIKE - 1) * period).sum()
        # What recurs goes on through the record, which a few outages that happen to be alike do not.
        is_lasting = 2 * n_steady > len(periods) and 2 * len(gaps) * period >= steps[steps <= GAP * gap].sum()
        if is_lasting and gap <= LONGEST_REST * (period - gap):
            return GAP * float(gap)
    return GAP * ordinary


def _steps(times: pd.Index, lengths: Int[Array, " S"]) -> pd.Series:
    """From each row to the next. The last row of a sequence has none."""
    steps = pd.Series(times).diff().shift(-1)
    return steps.mask(steps.index.isin(np.cumsum(lengths) - 1))


def usual_step(times: pd.Index, lengths: Int[Array, " S"]) -> Any:
    """The mean time between the rows of a sequence, in which nights and weekends count."""
    return _steps(times, lengths).mean()


def timed(stays: pd.DataFrame, times: pd.Index | None, lengths: Int[Array, " S"]) -> pd.DataFrame:
    """The stays with the times of their first and last rows. A stay lasts until the next one starts.

    The last row of a sequence counts as one median step.
    """
    if times is None:
        return stays
    ends, steps = stays["length"].cumsum().to_numpy(), _steps(times, lengths)
    stays = stays.assign(start_time=times[ends - stays["length"].to_numpy()], end_time=times[ends - 1])
    last = steps.iloc[ends - 1].fillna(steps.median()).set_axis(stays.index)
    return stays.assign(duration=stays["end_time"] - stays["start_time"] + last)
