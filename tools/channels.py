"""Random rooms, microphones and lines. They act on band energies, which costs far less than on samples."""

import numpy as np
from jaxtyping import Float32
from scipy.signal import lfilter

from vbem.speech.signal.bands import BANDS, Energies

_RIPPLES = np.cos(np.pi * np.arange(1, 13)[:, None] * (np.arange(BANDS) + 0.5) / BANDS)


def gain(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 10))


def level(energies: Energies) -> np.float32:
    """The energy of the louder frames."""
    return np.quantile(energies.sum(1), 0.9).astype(np.float32) + np.float32(1e-12)


def colour(decibels: float, rng: np.random.Generator) -> Float32[np.ndarray, " bands"]:
    """A smooth random frequency response of about this depth."""
    return gain(decibels * (rng.standard_normal(len(_RIPPLES)) / np.arange(1, 13) ** 0.7) @ _RIPPLES)


def line(rng: np.random.Generator) -> Float32[np.ndarray, " bands"]:
    """The response of a telephone line, of a low-pass filter or, mostly, of neither."""
    band, kind = np.arange(BANDS), rng.random()
    low = rng.uniform(4, 9) if kind < 0.15 else 0
    high = rng.uniform(43, 49) if kind < 0.15 else rng.uniform(47, 62) if kind < 0.3 else BANDS
    beyond = np.maximum(low - band, 0) + np.maximum(band - high, 0)
    return gain(-np.minimum(beyond * rng.uniform(2, 10), 60))


def in_room(energies: Energies, rng: np.random.Generator) -> Energies:
    """Half of the time, with an exponential tail of reverberation."""
    if rng.random() < 0.5:
        return energies
    decay = np.exp(-0.138 / rng.uniform(0.15, 0.9))  # 60 dB in that many seconds
    tail = lfilter(np.float32([0, 1 - decay]), np.float32([1, -decay]), energies, axis=0)
    return energies + gain(rng.uniform(-15, 3)) * tail * (0.3 + 1.4 * rng.random(tail.shape, np.float32))


def excerpt(bank: list[Energies], frames: int, rng: np.random.Generator) -> Energies:
    """One of the sounds, looped from a random place at a random pace, coloured and at level one."""
    sound = bank[rng.integers(len(bank))]
    index = rng.integers(len(sound)) + np.arange(frames) * np.exp(rng.uniform(-0.4, 0.6))
    part = sound[index.astype(int) % len(sound)] * colour(4, rng)
    return part / level(part)
