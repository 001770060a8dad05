"""The mel band energies from which the default recipe hears both speech and speakers."""

import numpy as np
from jaxtyping import Float32

from .audio import Samples
from .frames import map_frames
from .spectra import mel_centers, mel_filters, power_spectra

BANDS = 64
"""Enough to resolve the low harmonics, which carry the pitch and tell a voice from an instrument."""

Energies = Float32[np.ndarray, "frames bands"]

_WINDOW = np.hamming(400).astype(np.float32)
_RANGE = (60, 7600)
_FILTERS = mel_filters(BANDS, *_RANGE)

CENTERS = mel_centers(BANDS, *_RANGE)


def band_energies(samples: Samples) -> Energies:
    """A row for each 10 ms, on the scale of 16-bit samples."""
    return map_frames(lambda frames: power_spectra(frames, _WINDOW) @ _FILTERS, samples, len(_WINDOW))
