"""The mel band energies from which the default recipe hears both speech and speakers."""

import numpy as np
from jaxtyping import Float32
from scipy.ndimage import uniform_filter1d

from .audio import Samples
from .frames import map_frames
from .spectra import mel_centers, mel_filters, power_spectra

BANDS = 64
"""Enough to resolve the low harmonics, which carry the pitch and tell a voice from an instrument."""

Energies = Float32[np.ndarray, "frames bands"]

_WINDOW = np.hamming(400).astype(np.float32)
_TELEPHONE_BANDS = 48
_CHUNK = 8192
_RANGE = (60, 7600)
_FILTERS = mel_filters(BANDS, *_RANGE)

CENTERS = mel_centers(BANDS, *_RANGE)


def band_energies(samples: Samples) -> Energies:
    """A row for each 10 ms, on the scale of 16-bit samples."""
    return map_frames(lambda frames: power_spectra(frames, _WINDOW) @ _FILTERS, samples, len(_WINDOW))


def loudness(energies: Energies) -> tuple[Float32[np.ndarray, " frames"], Float32[np.ndarray, " frames"]]:
    """That of each frame, and of the 50 ms around it, in the bands that a telephone passes."""
    chunks = np.array_split(energies[:, :_TELEPHONE_BANDS], len(energies) // _CHUNK + 1)
    # Averaging amplitudes keeps one strong harmonic, or a hiss, from setting the level.
    own = np.concatenate([np.sqrt(chunk).mean(1) ** 2 for chunk in chunks])
    return own, uniform_filter1d(own, 5).clip(1e-3)
