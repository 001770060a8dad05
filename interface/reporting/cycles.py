"""Whether the states of a labelling are only the phases of a cycle."""

import numpy as np
import pandas as pd

TURNS = 8
"""A state must come back this often before its returns can be called regular."""

REGULAR = 0.25
"""The median deviation of a cycle's length, as a share of that length. Random returns have about 0.55."""


def cycle_length(stays: pd.DataFrame) -> float | None:
    """The rows in a cycle, if states that come back at regular intervals make up half of these stays."""
    gaps = stays.groupby(["sequence", "state"])["start"].diff().dropna()
    by_state = gaps.groupby(stays["state"])
    period = by_state.median()
    deviation = (gaps - by_state.transform("median")).abs().groupby(stays["state"]).median()
    is_regular = (by_state.size() >= TURNS) & (deviation <= REGULAR * period) & (period > 4)
    turns = by_state.size()[is_regular]
    return float(np.median(period[is_regular].repeat(turns))) if 2 * turns.sum() >= len(stays) else None
