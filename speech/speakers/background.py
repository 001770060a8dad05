"""The background mixture, and how far a stretch of speech lies off it."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import scipy.fft
from jaxtyping import Bool, Float, Float32, Int
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from ..signal.bands import BANDS, Energies, loudness

CEPSTRA = 40
"""Twice the number usual for recognising words: the finer ones hold the pitch."""

ALIGNED = 16
"""Only these choose a frame's component, so that components follow the sounds more than the speakers."""

FLOOR = 1e-4
"""Bands more than 40 dB below the nearby peak are levelled, since they hold the noise and the codec."""

LOUD = 10**-2.5
"""Frames more than 25 dB below the nearby peak tell of the room, and are left out."""

ABOVE_NOISE = 4.0
"""So are frames within 6 dB of the quietest moment nearby."""

LOUD_FRAMES = 70
"""The loud frames in a typical second of speech."""

Loud = Bool[np.ndarray, " frames"]
Cepstra = Float32[np.ndarray, "frames cepstra"]
Blocks = Int[np.ndarray, "blocks 2"]

COSINES = scipy.fft.dct(np.eye(BANDS, dtype=np.float32), norm="ortho")[:, :CEPSTRA]
_CHUNK = 8192


def levels(energies: Energies, least: float) -> tuple[Float32[np.ndarray, " frames"], Loud]:
    """The peak of the 1.5 s around each frame, and which frames have at least this share of it."""
    own, smooth = loudness(energies)
    peak, noise = maximum_filter1d(smooth, 151), minimum_filter1d(smooth, 201)
    return peak, own > np.maximum(least * peak, ABOVE_NOISE * noise)


def cepstra(energies: Energies) -> tuple[Cepstra, Loud]:
    """Mel cepstra relative to the nearby peak, and which frames are loud enough to use."""
    (peak, is_loud), result = levels(energies, LOUD), np.empty((len(energies), CEPSTRA), np.float32)
    for chunk in (slice(start, start + _CHUNK) for start in range(0, len(energies), _CHUNK)):
        result[chunk] = np.log(energies[chunk] / peak[chunk, None] + np.float32(FLOOR)) @ COSINES
    return result, is_loud


class Background(NamedTuple):
    """A mixture of diagonal Gaussians over the cepstra of speech in general."""

    weights: Float32[np.ndarray, " G"]
    means: Float32[np.ndarray, "G cepstra"]
    deviations: Float32[np.ndarray, "G cepstra"]

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in cls._fields))

    def shares(self, frames: Cepstra, aligned: int = ALIGNED) -> Float32[np.ndarray, "frames G"]:
        """Each component's responsibility for each frame."""
        x, means, deviations = (array[:, :aligned] for array in (frames, self.means, self.deviations))
        slope = means / deviations**2
        odds = x @ slope.T - x**2 @ (0.5 / deviations**2).T
        odds += np.log(self.weights / deviations.prod(1)) - (slope * means).sum(1) / 2
        # The floor keeps denormal numbers, which are slow, out of the products to come.
        shares = np.exp(np.maximum(odds - odds.max(1, keepdims=True), -30))
        return shares / shares.sum(1, keepdims=True)

    def measure(
        self,
        frames: Cepstra,
        weights: Float32[np.ndarray, " frames"],
        blocks: Blocks,
        directions: Float32[np.ndarray, "D d"] | None = None,
    ) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"]]:
        """The weighted mean offset of each block's frames, and its precision: 1 for a typical second.

        A frame's offset is, for each component, its share times 1 and its standardised distance.
        """
        width, offsets, counts = int(np.diff(blocks).max()), [], []
        for part in np.array_split(blocks, min(len(blocks) * width // _CHUNK + 1, len(blocks))):
            index = part[:, :1] + np.arange(width)
            is_inside, index = index < part[:, 1:], np.minimum(index, len(frames) - 1)
            heard = frames[index]
            shares = self.shares(heard.reshape(-1, CEPSTRA)).reshape(*index.shape, -1)
            shares *= (weights[index] * is_inside)[..., None]
            total = shares.sum(1)[..., None]
            sums = np.concatenate([total, (shares.mT @ heard - total * self.means) / self.deviations], axis=2)
            counts.append(total.sum((1, 2), dtype=float))
            sums = sums.reshape(len(part), -1)
            offsets.append((sums if directions is None else sums @ directions) / (counts[-1][:, None] + 1e-9))
        return np.concatenate(offsets), np.concatenate(counts) / LOUD_FRAMES
