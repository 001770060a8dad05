"""Music and noise taken out of band energies, so that one person over two backgrounds sounds the same.

A small network gives each band of each frame its share of speech. tools/make_prior.py teaches it.
"""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Float32
from scipy.ndimage import maximum_filter1d
from scipy.special import expit

from ...models.tree import Array
from ..shipped import shipped
from .bands import BANDS, Energies, loudness
from .convolution import CONTEXT, convolved, with_context

STEP = 2
"""Frames in a step, so the network sees 0.6 s on each side: long enough to hear a note being held."""

_CHUNK = 4096


def peak_level(energies: Energies) -> Float32[np.ndarray, "frames 1"]:
    """The loudness of the loudest syllable in the 3 s around."""
    return maximum_filter1d(loudness(energies)[1], 301)[:, None]


def inputs(relative: Energies) -> Float32[np.ndarray, "steps width"]:
    """What the network reads, from energies relative to the peak level: logs, with a floor 50 dB down."""
    return (np.log(relative + np.float32(1e-5)) / 4 + 1).reshape(-1, STEP * BANDS)


def logits(weights: Mapping[str, Array], steps: Float[Array, "*batch n width"]) -> Float[Array, "..."]:
    """The log ratio of speech to all else in each band."""
    return convolved(weights, steps) + steps[..., CONTEXT:-CONTEXT, :] @ weights["direct"]


def denoised(energies: Energies) -> Energies:
    level, weights, result = peak_level(energies), shipped("denoiser"), np.empty_like(energies)
    for start in range(0, len(energies), _CHUNK):
        stop = min(start + _CHUNK, len(energies))
        index = with_context(start, stop, STEP, len(energies))
        odds = logits(weights, inputs(energies[index] / level[index])).reshape(-1, BANDS)
        result[start:stop] = energies[start:stop] * expit(odds[: stop - start].clip(-20))
    return result
