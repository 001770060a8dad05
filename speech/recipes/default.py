"""The default recipe: speakers as Bayesian offsets from a background mixture. See docs/speaker-model.md."""

from ..signal.audio import RATE, Samples
from ..signal.bands import band_energies
from ..signal.detection import detect, runs, speech_probability
from ..signal.frames import PERIOD
from ..speakers.eigenvoices import measure
from ..speakers.model import Heard, cluster
from ..timeline import Spans, Timeline
from ..turns import Diarization, Request


def diarize(samples: Samples, request: Request) -> Diarization:
    """Who speaks when. A recording without speech has no turns."""
    request.progress("Finding speech", 0.0)
    return speakers_of(hear(samples, request.speech), request, len(samples) / RATE)


def hear(samples: Samples, regions: Spans | None) -> Heard | None:
    """The cepstra of these regions, or else of the speech that is detected."""
    energies = band_energies(samples)
    probability = speech_probability(energies)
    return measure(energies, probability, runs(detect(probability)) * PERIOD if regions is None else regions)


def speakers_of(
    heard: Heard | None, request: Request, duration: float, speech: Spans | None = None
) -> Diarization:
    """The turns cover the rows, unless the `speech` is given."""
    if heard is None:
        return Diarization((), duration)
    labels, confidences, evidence = cluster(heard, request)
    return Diarization(Timeline.of(heard.times, speech).turns(labels, confidences), duration, evidence)
