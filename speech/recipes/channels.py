"""A speaker for each channel, as in a call recorded side by side or a podcast with a microphone each."""

import warnings

import numpy as np
from jaxtyping import Int16
from scipy.ndimage import binary_dilation, binary_opening, uniform_filter1d

from ..signal.audio import RATE
from ..signal.bands import band_energies
from ..signal.crosstalk import own_frames, sources
from ..signal.detection import BRIDGED_FRAMES, PADDING_FRAMES, detect, runs, speech_probability
from ..signal.frames import PERIOD
from ..turns import Diarization, Request, covered, turns_of

SYLLABLE = 8
"""Frames. A channel that stands out for less has caught a click, or an echo."""


def diarize(channels: Int16[np.ndarray, "channels samples"], request: Request) -> Diarization:
    """The speakers are channel_1, channel_2 and so on, and any number of them may talk at once."""
    duration, speech, powers = channels.shape[1] / RATE, {}, {}
    for number, samples in enumerate(channels, 1):
        request.progress("Finding speech", (number - 1) / len(channels))
        energies = band_energies(samples)
        if request.speech is None:
            heard = detect(speech_probability(energies))
        else:
            heard = covered(request.speech, len(energies), PERIOD)
        if heard.any() and samples.any():
            speech[number], powers[number] = heard, uniform_filter1d(energies.sum(1, float), 5).clip(1.0)
    if not speech:
        return Diarization((), duration)
    kept = [list(speech)[row] for row in sources(np.array(list(powers.values())))]
    if copies := [str(number) for number in speech if number not in kept]:
        message = f"Channel {', '.join(copies)} holds the same sound as another, so it is no speaker."
        warnings.warn(message, stacklevel=2)

    own = binary_opening(own_frames(np.array([powers[number] for number in kept])), np.ones((1, SYLLABLE)))
    active = binary_dilation(own, np.ones((1, PADDING_FRAMES + 1)))
    for row, flags in enumerate(active):
        others = np.delete(own, row, axis=0).any(0)
        # A long pause is the speaker's own only if nobody else uses it.
        for start, stop in runs(~flags):
            is_inside = start > 0 and stop < len(flags) and stop - start <= BRIDGED_FRAMES
            flags[start:stop] = is_inside and others[start:stop].sum() < 3 * SYLLABLE
        flags &= speech[kept[row]]
    names, edges = [f"channel_{number}" for number in kept], PERIOD * np.arange(active.shape[1] + 1)
    return Diarization(turns_of(active, np.ones((1, active.shape[1])), edges, names=names), duration)
