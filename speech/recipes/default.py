"""The default recipe: speakers as Bayesian offsets from a background mixture. See docs/speaker-model.md."""

from collections.abc import Callable

from ..signal.audio import RATE, Samples
from ..signal.bands import band_energies
from ..signal.denoising import denoised
from ..signal.detection import detect, runs, speech_probability
from ..signal.frames import PERIOD
from ..speakers.confidence import calibrated
from ..speakers.constants import read_constants
from ..speakers.eigenvoices import measure
from ..speakers.identity import prints_of
from ..speakers.model import Heard, cluster
from ..timeline import Spans, Timeline
from ..turns import Diarization, Request, Turn


def diarize(samples: Samples, request: Request) -> Diarization:
    """Who speaks when. A recording without speech has no turns."""
    request.progress("Finding speech", 0.0)
    return speakers_of(hear(samples, request.speech), request, len(samples) / RATE)


def hear(samples: Samples, regions: Spans | None) -> Heard | None:
    """The cepstra of these regions, or else of the speech that is detected."""
    energies = band_energies(samples)
    probability = speech_probability(energies)
    regions = runs(detect(probability)) * PERIOD if regions is None else regions
    if not len(regions) or not len(energies):
        return None
    energies = denoised(energies)
    return measure(energies, probability, regions)


def speakers_of(
    heard: Heard | None,
    request: Request,
    duration: float,
    speech: Spans | None = None,
    revise: Callable[[tuple[Turn, ...]], tuple[Turn, ...]] = tuple,
) -> Diarization:
    """The turns cover the rows, unless the `speech` is given or they are revised."""
    if heard is None:
        return Diarization((), duration)
    constants = read_constants(heard.kind, request.constants)
    labels, shares, evidence = cluster(heard, request, constants)
    turns = calibrated(revise(Timeline.of(heard.times, speech).turns(labels, shares)), constants.confidence)
    return Diarization(turns, duration, evidence, _prints=prints_of(heard, turns))
