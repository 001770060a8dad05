"""A segmenter's voices, named after the speakers who were found where one person talks alone."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32, Int

from ..signal.frames import PERIOD
from ..signal.segmenter import Segmentation
from ..turns import Turn, turns_of

GUESS = 10.0
"""Frames' worth of belief that a voice belongs to whoever talks nearby. It names one that is never alone."""

SECOND_PERSON = 100
"""Frames of overlap that prove a second speaker. Fewer may be an echo or a laugh."""


def overlay(
    found: Sequence[Turn],
    segmentation: Segmentation,
    counts: Int[np.ndarray, " frames"],
    pause: int,
    most: int,
) -> tuple[Turn, ...]:
    """Turns of the `counts` likeliest speakers in each frame. A turn goes on over `pause` frames.

    `most` is the number of speakers allowed.
    """
    speakers = list(dict.fromkeys(turn.speaker for turn in found))
    if not speakers:
        return ()
    # Two at once are two people, even if the second is never heard alone.
    size = 2 if len(speakers) == 1 < most and (counts > 1).sum() >= SECOND_PERSON else len(speakers)
    labelled = np.zeros((len(counts), size), np.float32)
    for turn in found:
        span = slice(round(turn.start / PERIOD), round(turn.end / PERIOD))
        labelled[span, speakers.index(turn.speaker)] = max(turn.confidence, 0.01)
    overall = labelled.mean(0)

    def named(frames: slice, voices: Float32[np.ndarray, "width 3"]) -> Float32[np.ndarray, "width K"]:
        nearby = labelled[frames].sum(0) + overall
        votes = voices.T @ labelled[frames] + GUESS * nearby / nearby.sum()
        return voices @ (votes / (voices.T @ labelled[frames].any(1) + GUESS)[:, None])

    voiced = segmentation.blend(named(*chunk) for chunk in segmentation.voices())
    # A frame's own label comes first, unless the segmenter, which confuses similar voices, is sure.
    scores, active = voiced + np.float32(0.5) * (labelled > 0), np.zeros(labelled.shape, bool)
    for place in range(min(2, size)):
        frames = np.flatnonzero(counts > place)
        active[frames, np.where(active[frames], -1, scores[frames]).argmax(1)] = True

    confidences = np.where(labelled > 0, labelled, voiced.clip(0.01, 1))
    return turns_of(active.T, confidences.T, PERIOD * np.arange(len(counts) + 1), pause)
