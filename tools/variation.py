"""Learn how one speaker's offset drifts with their pitch."""

import numpy as np
import scipy.fft
from jaxtyping import Float
from scipy.signal import resample_poly

from tools.channels import colour, level
from vbem.models.tree import Array
from vbem.speech.signal.audio import RATE, Samples
from vbem.speech.signal.bands import BANDS, CENTERS, Energies, band_energies
from vbem.speech.speakers.background import Background, cepstra

SPEEDS = (44, 50, 57)
"""Fiftieths of its length at which a reading is played. Each makes a new speaker of a reader."""

PITCH_STEP = 2
"""Fiftieths: two thirds of a semitone."""

_COSINES = scipy.fft.dct(np.eye(BANDS), norm="ortho")
_ENVELOPE = (_COSINES * np.clip((18 - np.arange(BANDS)) / 8, 0, 1)) @ _COSINES.T


def _played(samples: Samples, length: int, formants: int) -> Energies:
    """With the pitch of one speed, and the spectral envelope of another."""
    energies = band_energies(resample_poly(samples.astype(np.float32), length, 50))
    shift = np.array([np.interp(CENTERS * formants / length, CENTERS, unit) for unit in np.eye(BANDS)])
    logarithms = np.log(energies / level(energies) + 1e-9)
    return np.exp(logarithms + logarithms @ _ENVELOPE @ (shift - np.eye(BANDS))).astype(np.float32)


def learn_drift(readings: list[Samples], prior: dict[str, Array], rng: np.random.Generator) -> Array:
    """The covariance of the drift, along the prior's directions."""
    background = Background.of(prior)

    def offset(voice: Energies) -> Float[np.ndarray, " d"]:
        frames, loud = cepstra(voice * np.float32(1e8) / level(voice))
        whole = np.array([[0, len(frames)]])
        return background.measure(frames, loud.astype(np.float32), whole, prior["directions"])[0][0]

    drifts = []
    for samples in (each for each in readings if len(each) > 8 * RATE):
        for speed in SPEEDS:
            tint = colour(2, rng)
            usual = _played(samples, speed, speed) * tint
            other = _played(samples, speed + rng.choice([-PITCH_STEP, PITCH_STEP]), speed) * tint
            drifts.append(offset(other) - offset(usual))
    return np.transpose(drifts) @ np.array(drifts) / len(drifts)
