"""Speech detection: a small convolutional network over band energies, run in NumPy.

It was taught to reject silence, noise and music and to keep speech over them, by tools/make_prior.py.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Float32
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.special import expit

from ...models.tree import Array
from ..shipped import shipped
from .audio import Samples
from .bands import BANDS, Energies, band_energies
from .frames import PERIOD

STEP = 4
"""Frames for each decision. 40 ms is finer than any reference, and costs a quarter of the time."""

DILATIONS = (1, 2, 4, 8, 16)
CONTEXT = sum(DILATIONS)
"""Steps that a decision sees on each side: 1.2 s, in which a voice moves and most notes do not."""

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
    return maximum_filter1d(uniform_filter1d(energies.sum(1), 50), LEVEL_FRAMES) + np.float32(1e4)


def inputs(relative: Energies) -> Float32[np.ndarray, "steps width"]:
    """What the network reads, from energies relative to the peak level: logs, with a floor 70 dB down."""
    return (np.log(relative + np.float32(1e-7)) / 4 + 2.5).reshape(-1, STEP * BANDS)


def logits(weights: Mapping[str, Array], steps: Float[Array, "*batch n width"]) -> Float[Array, "*batch m"]:
    """The log odds of speech at all but the first and last `CONTEXT` steps. JAX can trace it."""
    hidden = (steps @ weights["input"] + weights["input_bias"]).clip(0)
    for gap, taps, bias in zip(DILATIONS, weights["taps"], weights["tap_biases"], strict=True):
        before, now, after = hidden[..., : -2 * gap, :], hidden[..., gap:-gap, :], hidden[..., 2 * gap :, :]
        hidden = now + (before @ taps[0] + now @ taps[1] + after @ taps[2] + bias).clip(0)
    return hidden @ weights["output"] + weights["output_bias"]


def speech_probability(energies: Energies) -> Float32[np.ndarray, " frames"]:
    """The network's belief that each frame is speech."""
    level, margin, parts = peak_level(energies), STEP * CONTEXT, [np.zeros(0, np.float32)]
    for start in range(0, len(energies), _CHUNK):
        stop = min(start + _CHUNK, len(energies))
        # Beyond its ends the recording is mirrored, which unlike silence makes no sudden onset.
        index = np.arange(start - margin, stop + -stop % STEP + margin) % (2 * len(energies))
        index = np.minimum(index, 2 * len(energies) - 1 - index)
        parts.append(logits(shipped(), inputs(energies[index] / level[index, None])))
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
