"""The times of a series' rows, for results in the table's own dates or units."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from ...models.tree import Array

GAP = 5.0
"""A step this many times the usual one is a gap. Weekends and holidays between working days are not."""


def times_of(X: Any) -> pd.Index | None:
    """The index of a table or of several, if it holds dates or durations, or is named "time"."""
    indices = [getattr(table, "index", None) for table in (X if isinstance(X, list | tuple) else [X])]
    if not indices or not all(isinstance(index, pd.Index) for index in indices):
        return None
    index = indices[0].append(indices[1:])  # type: ignore[union-attr]
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    return index if index.dtype.kind in "Mm" or (index.name == "time" and index.dtype.kind in "iuf") else None


def _steps(times: pd.Index, lengths: Int[Array, " S"]) -> pd.Series:
    return pd.Series(times).diff().drop(np.cumsum(lengths) - lengths)


def usual_step(times: pd.Index, lengths: Int[Array, " S"]) -> Any:
    return _steps(times, lengths).abs().median()


def warn_of_jumps(times: pd.Index, lengths: Int[Array, " S"]) -> None:
    steps, usual = _steps(times, lengths), usual_step(times, lengths)
    for wrong, what in (
        (steps < 0 * usual, "Time runs backwards"),
        (steps > GAP * usual, "There is a gap in time"),
    ):
        if wrong.any():
            row = wrong.idxmax()
            more = f", and at {wrong.sum() - 1:,} more" * int(wrong.sum() > 1)
            message = f"{what} at data row {row + 1} ({times[row - 1]} to {times[row]}){more}."
            warnings.warn(
                f"{message} The model takes the rows as evenly spaced, in their order.", stacklevel=3
            )


def timed(stays: pd.DataFrame, times: pd.Index | None, lengths: Int[Array, " S"]) -> pd.DataFrame:
    """The stays with the times of their first and last rows, and a duration that counts the last too."""
    if times is None:
        return stays
    ends = stays["length"].cumsum().to_numpy()
    stays = stays.assign(start_time=times[ends - stays["length"].to_numpy()], end_time=times[ends - 1])
    return stays.assign(duration=stays["end_time"] - stays["start_time"] + usual_step(times, lengths))
