"""The last pass: a chain with a minimum duration puts each change of speaker on a frame."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float, Float32, Int
from scipy.special import softmax

from ...inference.compiled import compiled
from ...inference.data.rows import bucket
from ...models.structures import durations
from ...models.structures.base import Scores as Chain
from ...models.tree import NEVER

SHORTEST = 70
"""Frames of speech in the shortest turn: about two words, below which a voice cannot be told."""

CHANGE = 20.0
"""What a change of speaker costs, in nats of the unweighted frame scores, which overstate their evidence."""

SNAP = 30
"""A change within this many frames of a pause moves into it."""

CONFIDENCE_WEIGHT = 0.25
SURE_AFTER = 300
"""A turn's scores count with this weight, and a turn of this many frames has half of all it can prove."""

_WINDOW = 8192
_MARGIN = 512

Scores = Float32[np.ndarray, "frames K"]
Path = Int[np.ndarray, " frames"]

_best_path = compiled()(durations.best_path)


def best_speakers(scores: Scores, pauses: Int[np.ndarray, " P"]) -> Path:
    """A speaker for each frame of speech. `pauses` are the frames that follow one."""
    size, parts = scores.shape[1], []
    capacity, opens = bucket(size, 8), np.arange(_WINDOW) == 0
    log_transitions = CHANGE * (np.eye(capacity) - 1)
    # Windows of one length share their compiled code and bound the memory. Their margins are discarded.
    for start in range(0, len(scores), _WINDOW - 2 * _MARGIN):
        first = max(start - _MARGIN, 0)
        part, log_density = scores[first : first + _WINDOW], np.zeros((_WINDOW, capacity))
        log_density[: len(part)] = np.pad(part, ((0, 0), (0, capacity - size)), constant_values=NEVER)
        real = np.arange(_WINDOW) < len(part)
        path = _best_path(
            Chain(np.zeros(capacity), log_transitions, log_density, opens | ~real, real), SHORTEST
        )
        parts.append(path[real][start - first :][: _WINDOW - 2 * _MARGIN])
    path, edges = np.concatenate(parts), np.r_[0, pauses, len(scores)]
    for change in np.flatnonzero(np.diff(path)) + 1:
        pause = edges[np.abs(edges - change).argmin()]
        if abs(pause - change) <= SNAP:
            path[min(pause, change) : max(pause, change)] = path[change if pause < change else change - 1]
    return path


def confidences(scores: Scores, path: Path) -> Float[np.ndarray, " frames"]:
    """For each frame, the probability of its speaker given the whole stay that it lies in."""
    result = np.empty(len(path))
    for start, stop in pairwise(np.r_[0, np.flatnonzero(np.diff(path)) + 1, len(path)]):
        weight = CONFIDENCE_WEIGHT / (1 + (stop - start) / SURE_AFTER)
        result[start:stop] = softmax(weight * scores[start:stop].sum(0, dtype=float))[path[start]]
    return result
