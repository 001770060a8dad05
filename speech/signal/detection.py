"""Speech detection: a small convolutional network over band energies, run in NumPy.

It was taught to reject silence, noise and music and to keep speech over them, by tools/make_prior.py.
"""

import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.special import expit

from ...models.tree import Array
from ..shipped import shipped
from .audio import Samples
from .bands import Energies, band_energies
from .convolution import convolved, with_context
from .frames import PERIOD

STEP = 4
"""Frames for each decision. It sees 1.2 s on each side, in which a voice moves and most notes do not."""

HEARD_BANDS = 46
"""Those up to 3.6 kHz. It hears no others, so it finds the same speech at a sampling rate of 8 kHz."""

LEVEL_FRAMES = 2000
"""Loudness is relative to the peak of the 20 s around, so gain does not matter and crosstalk is faint."""

POSSIBLE, LIKELY, CERTAIN = 0.2, 0.5, 0.9
"""Speech extends as far as it is possible, from where it is likely."""

BRIDGED_FRAMES = 80
"""A pause up to this long belongs to the speech around it."""

CERTAIN_FRAMES = 20
"""A stretch needs a syllable that is certain. Music and crosstalk are often likely, but seldom that."""

PADDING_FRAMES = 20
"""Words begin and end more softly than can be detected."""

_CHUNK = 4096


def peak_level(energies: Energies) -> Float32[np.ndarray, " frames"]:
    """The energy of the loudest half second nearby, and at least that of 16-bit rounding."""
    return maximum_filter1d(
        uniform_filter1d(energies[:, :HEARD_BANDS].sum(1), 50), LEVEL_FRAMES
    ) + np.float32(1e4)


def inputs(relative: Energies) -> Float32[np.ndarray, "steps width"]:
    """What the network reads, from energies relative to the peak level: logs, with a floor 70 dB down."""
    return (np.log(relative[:, :HEARD_BANDS] + np.float32(1e-7)) / 4 + 2.5).reshape(-1, STEP * HEARD_BANDS)


def speech_probability(energies: Energies) -> Float32[np.ndarray, " frames"]:
    """The network's belief that each frame is speech."""
    level, parts = peak_level(energies), [np.zeros(0, np.float32)]
    for start in range(0, len(energies), _CHUNK):
        index = with_context(start, min(start + _CHUNK, len(energies)), STEP, len(energies))
        parts.append(convolved(shipped("detector"), inputs(energies[index] / level[index, None])))
    return np.repeat(expit(np.concatenate(parts)), STEP)[: len(energies)]


def runs(flags: Bool[np.ndarray, " frames"]) -> Array:
    """The first frame of each run of true flags, and the frame after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def detect(probability: Float32[np.ndarray, " frames"]) -> Bool[np.ndarray, " frames"]:
    """Which frames are speech."""
    speech = probability > POSSIBLE
    for start, stop in runs(speech):
        speech[start:stop] = probability[start:stop].max() > LIKELY
    for start, stop in runs(~speech):
        speech[start:stop] = start > 0 and stop < len(speech) and stop - start <= BRIDGED_FRAMES
    for start, stop in runs(speech):
        is_speech = (probability[start:stop] > CERTAIN).sum() >= CERTAIN_FRAMES
        speech[max(start - PADDING_FRAMES, 0) : stop + PADDING_FRAMES] = is_speech
    return speech


def speech_regions(samples: Samples) -> Float[np.ndarray, "regions 2"]:
    """The start and end of each stretch of speech, in seconds."""
    return runs(detect(speech_probability(band_energies(samples)))) * PERIOD
