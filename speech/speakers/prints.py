"""Voice prints: what is left of a voice when the microphone, the room and the day are taken out.

A person's own mean spectrum is removed, and what remains is measured against a background mixture. That
discards what tells the people of one recording apart most quickly, so a print needs some ten seconds. In
return it holds from one sitting to the next.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Float16, Float32

from ..shipped import shipped
from ..signal.bands import CENTERS, Energies
from .background import COSINES, FLOOR, LOUD_FRAMES, Background, levels

CEPSTRA, SLOPES, ALIGNED = 20, 12, 12
"""The finer cepstra hold the pitch, which changes with the mood. The coarser also give their slopes."""

LOUD = 0.01
"""Frames more than 20 dB below the nearby peak keep too much of any music."""

OWN_FLOOR = 0.01
"""Each band is levelled 20 dB below its own mean, a floor that moves with the microphone's colour."""

LONGEST = 20_000
"""Frames. More would take memory and add nothing."""

HALF_RELIABLE = 13.0
"""The seconds of speech at which a print is half the voice and half the words that were said."""

NARROW = 0.05
"""A voice is in the telephone's band if its hisses above 4.5 kHz have under this share of its amplitude."""

_TREBLE, _MIDDLE = CENTERS > 4500, (CENTERS > 300) & (CENTERS < 3400)

Frames = Float16[np.ndarray, "frames bands"]
"""Loud frames of band energies, relative to the nearby peak."""


class Print(NamedTuple):
    """A vector, the seconds of speech that it comes from, and the share of those in the telephone's band."""

    vector: Float[np.ndarray, " d"]
    seconds: float
    narrow: float = 0.0

    @classmethod
    def of(cls, frames: Frames) -> Self:
        """From one person's frames."""
        learnt = shipped("prints")
        if not len(frames):
            return cls(np.zeros(len(learnt["origin"])), 1e-3)
        frames = frames[np.arange(len(frames)) // LOUD_FRAMES % -(-len(frames) // LONGEST) == 0]
        vector = compensated(supervector(features(frames), Background.of(learnt)), learnt)
        amplitudes = np.sqrt(frames.astype(np.float32))
        treble, middle = (np.quantile(amplitudes[:, bands].mean(1), 0.95) for bands in (_TREBLE, _MIDDLE))
        return cls(vector.astype(float), len(frames) / LOUD_FRAMES, float(treble < NARROW * middle))

    @classmethod
    def pooled(cls, prints: Sequence["Print"]) -> Self:
        vectors, seconds, narrow = zip(*prints, strict=True)
        return cls(np.average(vectors, 0, seconds), sum(seconds), float(np.average(narrow, 0, seconds)))


def loud_frames(energies: Energies, kept: Bool[np.ndarray, " frames"]) -> tuple[Frames, np.ndarray]:
    """Those of the kept frames that a print can use, and their places."""
    peak, is_loud = levels(energies, LOUD)
    places = np.flatnonzero(is_loud & kept)
    frames = np.empty((len(places), energies.shape[1]), np.float16)
    for start in range(0, len(places), LONGEST):
        part = places[start : start + LONGEST]
        frames[start : start + LONGEST] = np.minimum(energies[part] / peak[part, None], 6e4)
    return frames, places


def features(frames: Frames) -> Float32[np.ndarray, "frames features"]:
    """Cepstra standardised over these frames, and their slopes."""
    energies = frames.astype(np.float32)
    floor = np.float32(FLOOR) + np.float32(OWN_FLOOR) * np.sqrt(energies).mean(0) ** 2
    cepstra = np.log(energies + floor) @ COSINES[:, :CEPSTRA]
    cepstra = (cepstra - cepstra.mean(0)) / (cepstra.std(0) + np.float32(1e-3))
    return np.hstack([cepstra, np.roll(cepstra[:, :SLOPES], -2, 0) - np.roll(cepstra[:, :SLOPES], 2, 0)])


def supervector(
    points: Float32[np.ndarray, "frames features"], mixture: Background
) -> Float32[np.ndarray, " d"]:
    """How far the frames shift each component's mean. Its count is drawn halfway to the expected one."""
    shares, weights = mixture.shares(points, ALIGNED), mixture.weights[:, None]
    counts = shares.sum(0)[:, None]
    shifts = (shares.T @ points - counts * mixture.means) / mixture.deviations
    return (2 * shifts / (counts + weights * len(points))).ravel()


def compensated(
    vectors: Float[np.ndarray, "*n d"], learnt: Mapping[str, np.ndarray]
) -> Float[np.ndarray, "*n d"]:
    """Standardised, and shrunk where one voice varies, then where many voices are alike."""
    vectors = (vectors - learnt["origin"]) / learnt["scale"]
    for axes in (learnt["nuisance"], learnt["common"]):
        vectors = vectors - vectors @ axes @ axes.T
    return vectors


def likeness(prints: Sequence[Print]) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, "n n"]]:
    """The cosines that the prints would have if they were of endless speech, and the noise in those.

    A print's reliability r is the share of its square that is the voice. The words that were said attenuate
    a cosine by √(r r′). Undoing that leaves a variance in proportion to 1 / (r r′) − 1.
    """
    vectors, seconds, _ = map(np.array, zip(*prints, strict=True))
    reliability = seconds / (seconds + HALF_RELIABLE)
    vectors = vectors / (np.linalg.norm(vectors, axis=1) * np.sqrt(reliability) + 1e-30)[:, None]
    return (vectors @ vectors.T).clip(-1, 1), 1 / np.outer(reliability, reliability) - 1
