"""The default recipe: speakers as Bayesian offsets from a background mixture. See docs/default-recipe.md."""

import numpy as np

from ..signal.audio import RATE, Samples
from ..signal.bands import band_energies
from ..signal.detection import detect
from ..signal.frames import PERIOD
from ..speakers.boundaries import best_speakers, confidences
from ..speakers.counting import count_speakers, find_voices, join_voices
from ..speakers.eigenvoices import Measured, pooled
from ..turns import Diarization, Request, covered, turns_from_labels


def diarize(samples: Samples, request: Request) -> Diarization:
    """Who speaks when. A recording without speech has no turns."""
    request.progress("Finding speech", 0.0)
    energies, duration = band_energies(samples), len(samples) / RATE
    speech = detect(energies) if request.speech is None else covered(request.speech, len(energies), PERIOD)
    if not speech.any():
        return Diarization((), duration)

    request.progress("Measuring voices", 0.0)
    measured = Measured.of(energies, speech)
    del energies  # 90 MB an hour
    voices = find_voices(measured.adapted().space, request)
    voices = join_voices(measured.adapted(voices).space, voices, request)
    eigenvoices = measured.adapted(voices)
    space = eigenvoices.space
    speakers, evidence = count_speakers(space, voices, request)

    request.progress("Placing boundaries", 0.0)
    means, heard = pooled(space.vectors, space.precision, speakers)
    scores = eigenvoices.frame_scores(means / (1 + 1 / (heard[:, None] * space.between)))
    where = np.flatnonzero(speech)
    path = best_speakers(scores, np.flatnonzero(np.diff(where) > 1) + 1)
    # A speaker whom the count includes, but who wins no frame, keeps the blocks that suggested them.
    by_block = np.repeat(speakers, np.diff(measured.blocks).ravel())
    while len(lost := np.setdiff1d(speakers, path)):
        path = np.where(np.isin(by_block, lost), by_block, path)

    labels, confidence = np.full(len(speech), -1), np.zeros(len(speech))
    labels[where], confidence[where] = path, confidences(scores, path)
    return Diarization(turns_from_labels(labels, confidence, PERIOD), duration, evidence)
