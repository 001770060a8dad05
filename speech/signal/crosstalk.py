"""Microphones that each belong to one person, and also hear the others."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import maximum_filter1d

from .audio import RATE, Chunk

Powers = Float[np.ndarray, "channels frames"]

LOUD = 10**-1.5
"""A channel's frames within 15 dB of its loudest show how much of it the others hear."""

APART = 10**-1.0
"""Two channels have sources of their own if their leaks, there and back, lose 10 dB. Gains cancel in that."""

PLAINLY_APART = 10**-2.4
"""12 dB each way: more than the two sides of a stereo microphone differ."""

MARGIN = 4.0
"""A channel's own speaker is heard where it is 6 dB above its noise and what leaks into it."""

REACH = 9
"""Frames around a sound in which its leak may arrive, by delay and reverberation."""

_BLOCK = RATE // 10


def leaks(powers: Powers) -> Float[np.ndarray, "into from_"]:
    """The share of each channel's power that reaches each other one, while that one's speaker is silent."""
    loud = powers >= LOUD * np.quantile(powers, 0.99, axis=1, keepdims=True)
    ratios = (powers[:, frames] / own[frames] for own, frames in zip(powers, loud, strict=True))
    return np.column_stack([np.quantile(each, 0.2, axis=1) for each in ratios])


def sources(powers: Powers, apart: float = APART) -> list[int]:
    """The channels that carry a sound of their own. Of those that carry the same, the loudest."""
    leak, kept = leaks(powers), list[int]()
    for channel in np.argsort(-powers.mean(1), kind="stable"):
        if all(leak[channel, other] * leak[other, channel] < apart for other in kept):
            kept.append(int(channel))
    return sorted(kept)


def own_frames(powers: Powers) -> Bool[np.ndarray, "channels frames"]:
    """Where each channel is louder than the others' leaks and its noise explain."""
    leaked = (leaks(powers) * (1 - np.eye(len(powers)))) @ maximum_filter1d(powers, REACH, axis=1)
    return powers > MARGIN * (leaked + np.quantile(powers, 0.05, axis=1, keepdims=True))


class Meter:
    """Notes each channel's power as chunks pass on their way to being mixed."""

    def __init__(self) -> None:
        self._powers: list[Powers] = []

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            if chunk.shape[1] > 1 and np.isfinite(chunk).all():
                blocks = chunk[: len(chunk) // _BLOCK * _BLOCK].T.reshape(chunk.shape[1], -1, _BLOCK)
                self._powers.append(blocks.var(2, dtype=float))
            yield chunk

    def channels_differ(self) -> bool:
        """Whether at least two channels plainly have sources of their own that come and go."""
        if len({len(each) for each in self._powers}) != 1 or not (powers := np.hstack(self._powers)).any():
            return False
        powers += 1e-9 * powers.max()
        quiet, loud = np.quantile(powers, [0.05, 0.99], axis=1)
        is_live = (loud > 100 * quiet) & (loud > 1e-4 * loud.max())
        return is_live.sum() > 1 and len(sources(powers[is_live], PLAINLY_APART)) > 1
