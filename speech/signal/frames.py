"""Short overlapping frames of a recording, a chunk at a time."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float32

from .audio import RATE, Samples

HOP = 160
PERIOD = HOP / RATE
_CHUNK = 2048  # frames whose spectra still fit the processor's cache


def map_frames(
    extract: Callable[[Float32[np.ndarray, "chunk width"]], np.ndarray],
    samples: Samples,
    width: int,
    hop: int = HOP,
) -> np.ndarray:
    """Apply ``extract`` to every whole frame and stack its rows; no frame gives no row.

    Frame i holds ``samples[i * hop : i * hop + width]`` on the 16-bit scale. ``extract`` gets a
    copy that it may overwrite, and memory beyond the result does not grow with the recording.
    """
    if len(samples) < width:
        return extract(np.zeros((1, width), np.float32))[:0]
    frames = np.lib.stride_tricks.sliding_window_view(samples, width)[::hop]
    first = extract(frames[:_CHUNK].astype(np.float32))
    rows = np.empty((len(frames), *first.shape[1:]), first.dtype)
    rows[:_CHUNK] = first
    for start in range(_CHUNK, len(frames), _CHUNK):
        rows[start : start + _CHUNK] = extract(frames[start : start + _CHUNK].astype(np.float32))
    return rows
