"""From windows that may overlap, nest or leave gaps to turns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from .turns import Turn, turns_from_labels

Spans = Float[np.ndarray, "n 2"]


def own_seconds(times: Spans) -> Float[np.ndarray, " n"]:
    """The length of each window, if every moment is shared equally among the windows that hold it."""
    edges = np.unique(times)
    holders = _holders(times, edges[:-1])
    elapsed = np.r_[0, np.cumsum(np.diff(edges) / np.maximum(holders, 1))]
    return np.diff(elapsed[np.searchsorted(edges, times)]).ravel()


def seconds_within(times: Spans, regions: Spans) -> Float[np.ndarray, " n"]:
    """How much of each window lies in these sorted, separate regions."""
    elapsed = np.cumsum(np.column_stack([np.zeros(len(regions)), np.diff(regions)]))
    return (
        np.diff(np.interp(times, regions.ravel(), elapsed)).ravel() if len(regions) else np.zeros(len(times))
    )


def _holders(times: Spans, moments: Float[np.ndarray, " m"]) -> Int[np.ndarray, " m"]:
    begun, ended = (np.searchsorted(np.sort(column), moments, side="right") for column in times.T)
    return begun - ended


@dataclass(frozen=True, eq=False)
class Timeline:
    """Time cut at `edges` into pieces, and the window that speaks for each, or −1."""

    edges: Float[np.ndarray, " pieces+1"]
    owner: Int[np.ndarray, " pieces"]

    @classmethod
    def of(cls, times: Spans, speech: Spans | None = None) -> Self:
        """Each moment goes to the window with the nearest middle, of those that hold it if any does.

        The windows are sorted by their middles. They are the speech, unless that is given.
        """
        speech = times if speech is None else speech
        middles = times.mean(1)
        halfway = (middles[:-1] + middles[1:]) / 2
        # Times that differ by rounding alone would leave slivers.
        edges = np.unique(np.round(np.r_[times.ravel(), speech.ravel(), halfway], 4))
        moments = (edges[:-1] + edges[1:]) / 2
        owner, distance = np.searchsorted(halfway, moments), np.full(len(moments), np.inf)
        for window, (first, last) in enumerate(np.searchsorted(moments, times)):
            away = np.abs(moments[first:last] - middles[window])
            nearer = first + np.flatnonzero(away < distance[first:last])
            owner[nearer], distance[nearer] = window, away[nearer - first]
        return cls(edges, np.where(_holders(speech, moments) > 0, owner, -1))

    def turns(self, labels: Int[np.ndarray, " n"], confidences: Float[np.ndarray, " n"]) -> tuple[Turn, ...]:
        """A turn for each run of pieces with one label, with the mean confidence over its time."""
        label = np.where(self.owner < 0, -1, labels[self.owner])
        return turns_from_labels(label, confidences[self.owner], self.edges)
