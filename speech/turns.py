"""What every recipe is asked, and what it answers."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

if TYPE_CHECKING:
    from .speakers.prints import Print

MOST_SPEAKERS = 200
"""The work of a search grows with the cube of the count that it starts from."""


class Turn(NamedTuple):
    """One speaker from ``start`` to ``end``, in seconds. Turns of different speakers may overlap.

    ``confidence`` is the share of the turn that is expected to be right. It is NaN where that is unknown.
    """

    start: float
    end: float
    speaker: str
    confidence: float = 1.0


class Evidence(NamedTuple):
    """The score of this many speakers, in nats, and q(m) over the counts."""

    speakers: int
    objective: float
    probability: float


@dataclass(frozen=True)
class Diarization:
    """Who speaks when in a recording of ``duration`` seconds."""

    turns: tuple[Turn, ...]
    duration: float
    evidence: tuple[Evidence, ...] = ()
    _prints: "Mapping[str, Print] | None" = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def speakers(self) -> list[str]:
        """The speakers' names, in order of first appearance."""
        return list(dict.fromkeys(turn.speaker for turn in self.turns))


def _silent(task: str, share: float) -> None:
    """Report no progress."""


@dataclass(frozen=True)
class Request:
    """What the user knows of a recording. ``speech`` holds a (start, end) row for each region."""

    speakers: int | None = None
    min_speakers: int | None = None
    max_speakers: int | None = None
    speech: Float[np.ndarray, "regions 2"] | None = None
    seed: int = 0
    progress: Callable[[str, float], None] = _silent
    constants: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name in ("speakers", "min_speakers", "max_speakers"):
            count = getattr(self, name)
            if count is not None and not (
                isinstance(count, int | np.integer) and 1 <= count <= MOST_SPEAKERS
            ):
                raise ValueError(f"{name} must be a whole number from 1 to {MOST_SPEAKERS}, not {count!r}.")
        given = [n for n in (self.min_speakers, self.speakers, self.max_speakers) if n is not None]
        if given != sorted(given):
            raise ValueError("The numbers of speakers disagree: minimum ≤ exact ≤ maximum must hold.")

    def bounds(self, ceiling: int) -> tuple[int, int]:
        """The fewest and most speakers allowed; the recipe's own ``ceiling`` where none is given."""
        fewest = self.speakers or self.min_speakers or 1
        return fewest, self.speakers or self.max_speakers or max(ceiling, fewest)


def speaker_name(index: int) -> str:
    """The name of the speaker who appears ``index``-th, counting from 0."""
    return f"speaker_{index + 1:02d}"


def covered(
    regions: Float[np.ndarray, "regions 2"], frames: int, period: float
) -> Bool[np.ndarray, " frames"]:
    """Which frames have their middle inside a region; frame i spans [i, i + 1) periods."""
    inside = np.zeros(frames, bool)
    for first, last in np.clip(np.ceil(regions / period - 0.5), 0, frames).astype(int):
        inside[first:last] = True
    return inside


def turns_of(
    active: Bool[np.ndarray, "K pieces"],
    confidences: Float[np.ndarray, "#K pieces"],
    edges: Float[np.ndarray, " pieces+1"],
    pause: int = 0,
    names: Sequence[str | None] = (),
) -> tuple[Turn, ...]:
    """A turn for each run of pieces in which a speaker is active, with the mean confidence over its time.

    A turn goes on over a gap of `pause` pieces. Speakers without one of the `names` are numbered in order
    of first appearance.
    """
    spans, seconds = [], np.diff(edges)
    for speaker, (flags, confidence) in enumerate(
        zip(*np.broadcast_arrays(active, confidences), strict=True)
    ):
        pieces = np.flatnonzero(flags)
        for run in np.split(pieces, np.flatnonzero(np.diff(pieces) > pause + 1) + 1) if len(pieces) else ():
            mean = min(float(np.average(confidence[run], weights=seconds[run])), 1.0)
            spans.append((round(float(edges[run[0]]), 6), round(float(edges[run[-1] + 1]), 6), speaker, mean))
    spans.sort()
    known = {speaker: name for speaker, name in enumerate(names) if name}
    strangers = dict.fromkeys(span[2] for span in spans if span[2] not in known)
    known |= {speaker: speaker_name(index) for index, speaker in enumerate(strangers)}
    return tuple(Turn(start, end, known[speaker], confidence) for start, end, speaker, confidence in spans)


def turns_from_labels(
    labels: Int[np.ndarray, " pieces"],
    confidences: Float[np.ndarray, " pieces"],
    edges: Float[np.ndarray, " pieces+1"] | float,
) -> tuple[Turn, ...]:
    """`turns_of` for one speaker at a time, where -1 is nobody. A number for `edges` is a frame's period."""
    edges = edges if isinstance(edges, np.ndarray) else edges * np.arange(len(labels) + 1)
    return turns_of(labels == np.unique(labels[labels >= 0])[:, None], confidences[None], edges)
