"""Cepstra as measurements: their offsets along the shipped directions, in which readers' voices differ."""

from functools import partial

import numpy as np
from jaxtyping import Bool, Float32, Int

from ..shipped import shipped
from ..signal.bands import Energies
from ..signal.detection import LIKELY
from ..signal.frames import PERIOD
from ..timeline import Spans
from .background import Background, cepstra
from .model import Heard
from .prints import Frames, Print, loud_frames
from .space import Labels, Space

CELL = 10
"""Frames in a row. A change of speaker falls between two."""

BLOCK = 6
"""Rows in a block: short enough to be mostly one speaker's where turns last a second."""

SPREAD = 0.3
"""The speakers of one recording vary by this share of what the readers do in all their rooms."""

EVEN_DRIFT = 0.15
"""Drift in every direction, where a second of speech has the variance 1, beside the shipped drift."""


def cut(regions: Spans, frames: int) -> tuple[Int[np.ndarray, "cells 2"], Labels]:
    """The regions as cells of frames, and each cell's block. No block spans two regions."""
    cells, blocks, count = [np.empty((0, 2), int)], [np.empty(0, int)], 0
    for first, last in np.clip(np.ceil(regions / PERIOD - 0.5), 0, frames).astype(int):
        starts = np.arange(first, last, CELL)
        size = max(round(len(starts) / BLOCK), 1) if len(starts) else 0
        cells.append(np.column_stack([starts, np.minimum(starts + CELL, last)]))
        blocks.append(count + np.arange(len(starts)) * size // max(len(starts), 1))
        count += size
    return np.concatenate(cells), np.concatenate(blocks)


def measure(energies: Energies, probability: Float32[np.ndarray, " frames"], regions: Spans) -> Heard | None:
    """A row for each cell of the regions, if they hold any. A frame counts as far as it is surely speech."""
    cells, blocks = cut(regions, len(energies))
    if not len(cells):
        return None
    mixture, (frames, loud), inside = (
        Background.of(shipped("voices")),
        cepstra(energies),
        np.zeros(len(energies) + 1, np.int8),
    )
    inside[cells[:, 0]] += 1
    inside[cells[:, 1]] -= 1
    is_inside = np.cumsum(inside[:-1]) > 0
    weights = (loud & is_inside) * probability.clip(0.02)
    weights /= weights.max(initial=0.02)
    # Moving the recording onto the background takes out the channel that all its speakers share.
    frames += mixture.weights @ mixture.means - weights @ frames / max(weights.sum(), 1)
    vectors, precision = mixture.measure(frames, weights, cells, shipped("voices")["directions"])

    del frames
    between, times = shipped("voices")["between"].astype(float), cells * PERIOD
    drift = shipped("voices")["drift"] + EVEN_DRIFT * np.eye(len(between))
    space = Space(
        vectors, precision + 1e-4, np.ones(len(cells)), np.diff(times).ravel(), SPREAD * between, drift
    )
    pooled = space.pooled(blocks)
    origin = np.median(pooled.vectors, axis=0)
    # A cough or a jingle lies far from every speaker. Blocks are scaled to one size, which draws it in.
    size = ((pooled.vectors - origin) ** 2 / (pooled.between / 3 + 1 / pooled.precision[:, None])).mean(
        1
    ) + 1e-6
    vectors -= origin
    vectors *= np.sqrt(np.minimum(np.median(size) / size, 4))[blocks, None]
    said, places = loud_frames(energies, is_inside & (probability > LIKELY))
    rows = np.searchsorted(cells[:, 0], places, side="right") - 1
    return Heard("cepstra", space, times, blocks, partial(_print_of, said, rows))


def _print_of(frames: Frames, rows: Labels, is_kept: Bool[np.ndarray, " n"]) -> Print:
    return Print.of(frames[is_kept[rows]])
