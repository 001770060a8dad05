"""Speech, overlap and changes of voice, by a network of the pyannote segmentation 3.0 kind.

The network hears ten seconds at a time and tells up to three voices apart, at most two at once.
Its voices are local to a chunk: which speaker of the recording each one is, clustering says.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Float32, Int
from scipy.special import softmax

from .audio import Samples
from .frames import HOP, PERIOD
from .networks import Network, Source, map_threads

CHUNK = 1000
"""Frames that the network hears at once: the ten seconds on which it was trained."""

STEP = 500
"""Each frame is heard twice, and once with at least 2.5 s on either side."""

PAUSE = 0.3
"""Seconds of silence that do not end a stretch of one voice, as in NIST's references."""

_GEOMETRY = {589: (270, 495)}
"""pyannote's 589 frames are centred at sample 270 · i + 495. Any other number tiles the chunk evenly."""

_CLASSES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
"""The voices that are active in each of the network's classes."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The probability of each class in each frame of the chunks that open at the frames `starts`."""

    starts: Int[np.ndarray, " chunks"]
    classes: Float32[np.ndarray, "chunks width 7"]

    @property
    def n_frames(self) -> int:
        return int(self.starts[-1]) + self.classes.shape[1]

    def voices(self) -> Iterator[tuple[slice, Float32[np.ndarray, "width 3"]]]:
        """Each chunk's frames, and the probability that each of its voices is active in them."""
        for start, classes in zip(self.starts, self.classes, strict=True):
            yield slice(start, start + len(classes)), classes @ _CLASSES

    def blend(self, values: Iterator[Float[np.ndarray, "width m"]]) -> Float[np.ndarray, "frames m"]:
        """The mean over the chunks that hold a frame. Each counts less near its ends, where it hears less."""
        width = self.classes.shape[1]
        taper = np.hamming(width)[:, None]
        total, weight = None, np.zeros((self.n_frames, 1))
        for start, value in zip(self.starts, values, strict=True):
            if total is None:
                total = np.zeros((self.n_frames, value.shape[1]), np.float32)
            total[start : start + width] += taper * value
            weight[start : start + width] += taper
        assert total is not None
        total /= weight
        return total

    @cached_property
    def counts(self) -> Int[np.ndarray, " frames"]:
        """How many people speak in each frame: the median of its distribution, which errs the least."""
        at_least = _CLASSES.sum(1)[:, None] >= [1, 2]
        return (self.blend(classes @ at_least for classes in self.classes) > 0.5).sum(1)

    def local_voices(self, times: Float[np.ndarray, "n 2"]) -> scipy.sparse.csr_array:
        """For each of these spans, in order of time, the seconds of each chunk's three voices in it."""
        spans, columns = np.rint(times / PERIOD).astype(int), []
        for frames, voices in self.voices():
            elapsed = np.cumsum(np.r_[np.zeros((1, 3)), voices], axis=0) * PERIOD
            rows = np.flatnonzero((spans[:, 1] > frames.start) & (spans[:, 0] < frames.stop))
            first, last = (spans[rows] - frames.start).clip(0, len(voices)).T
            places = (np.repeat(rows, 3), np.tile(np.arange(3), len(rows)))
            columns.append(
                scipy.sparse.coo_array(((elapsed[last] - elapsed[first]).ravel(), places), (len(times), 3))
            )
        return scipy.sparse.hstack(columns, "csr")

    def stretches(self, alone: Bool[np.ndarray, " frames"]) -> Float[np.ndarray, "regions 2"]:
        """These frames as regions of one voice each, in seconds."""
        frames = np.flatnonzero(alone)
        if not len(frames):
            return np.empty((0, 2))
        before, after = frames[:-1], frames[1:]
        centers = self.starts + self.classes.shape[1] / 2
        chunk = np.searchsorted((centers[:-1] + centers[1:]) / 2, after)
        voice = (self.classes @ _CLASSES).argmax(2)
        start = self.starts[chunk]
        changes = voice[chunk, np.maximum(before - start, 0)] != voice[chunk, after - start]
        overlaps = np.diff(np.cumsum(self.counts > 1)[frames]) > 0
        cut = changes | overlaps | ((after - before - 1) * PERIOD > PAUSE)
        return np.column_stack([np.r_[frames[0], after[cut]], np.r_[before[cut], frames[-1]] + 1]) * PERIOD


class Segmenter:
    """A network from samples, shaped (batch, 1, samples), to the scores of seven classes in each frame."""

    def __init__(self, source: Source) -> None:
        self.network = Network(source, "segmenter")
        self._classes(np.zeros(0, np.int16))

    def _classes(self, samples: Samples) -> Float32[np.ndarray, "width 7"]:
        scores = self.network(np.pad(samples / np.float32(32768), (0, CHUNK * HOP - len(samples)))[None])
        if scores.shape[1:] != (len(_CLASSES),):
            raise ValueError(f"{self.network.name} must give 7 classes a frame, but it gives {scores.shape}")
        stride, first = _GEOMETRY.get(len(scores), (CHUNK * HOP / len(scores), CHUNK * HOP / len(scores) / 2))
        nearest = np.rint(((np.arange(len(samples) // HOP) + 0.5) * HOP - first) / stride)
        return softmax(scores, axis=1)[nearest.astype(int).clip(0, len(scores) - 1)]

    def __call__(self, samples: Samples, progress: Callable[[float], None]) -> Segmentation:
        last = max(len(samples) // HOP - CHUNK, 0)
        starts = np.r_[0:last:STEP, last]
        classes = map_threads(
            lambda at: self._classes(samples[at : at + CHUNK * HOP]), starts * HOP, progress
        )
        return Segmentation(starts, classes)
