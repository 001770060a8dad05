"""Diarization with a neural segmenter, a neural embedder, or both."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Int

from ..evaluation.rttm import united
from ..signal.audio import RATE, Samples
from ..signal.detection import speech_regions
from ..signal.embedder import Embedder, windows
from ..signal.frames import PERIOD
from ..signal.networks import Source
from ..signal.segmenter import Segmentation, Segmenter
from ..speakers import plda
from ..speakers.model import Heard
from ..speakers.overlap import overlay
from ..timeline import Spans
from ..turns import Diarization, Request, covered
from . import default

SEGMENTER = "onnx-community/pyannote-segmentation-3.0"
EMBEDDER = "onnx-community/wespeaker-voxceleb-resnet34-LM"
"""The two networks of pyannote's own pipeline, as ONNX files that need no token."""

PAUSE = 50
"""Frames of silence within a turn. The segmenter bridges the shorter pauses itself."""


def load(segmenter: Source | None, embedder: Source | None, needs_both: bool) -> dict[str, object]:
    """The networks for `diarize`, each from a hub id or a path."""
    if needs_both:
        segmenter, embedder = segmenter or SEGMENTER, embedder or EMBEDDER
    return {
        "segment": Segmenter(segmenter) if segmenter else None,
        "embed": Embedder(embedder) if embedder else None,
    }


def diarize(
    samples: Samples, request: Request, segment: Segmenter | None = None, embed: Embedder | None = None
) -> Diarization:
    """Who speaks when. The default recipe stands in for a missing network.

    The segmenter finds speech and overlap, and says who differs nearby. The embedder measures voices.
    """
    duration = len(samples) / RATE
    if segment is None:
        regions = speech_regions(samples) if request.speech is None else request.speech.clip(0, duration)
        return default.speakers_of(
            hear(samples, regions, embed, request), request, duration, united(map(tuple, regions))
        )
    segmentation = segment(samples, partial(request.progress, "Finding speech and overlap"))
    counts, pause = segmentation.counts, PAUSE
    if request.speech is not None:
        counts, pause = np.maximum(counts, 1) * covered(request.speech, len(counts), PERIOD), 0
    revise = partial(
        overlay, segmentation=segmentation, counts=counts, pause=pause, most=request.bounds(2)[1]
    )
    heard = hear_alone(samples, segmentation, counts, embed, request)
    return default.speakers_of(heard, request, duration, revise=revise)


def hear(samples: Samples, regions: Spans, embed: Embedder | None, request: Request) -> Heard | None:
    if embed is None:
        return default.hear(samples, regions)
    times = windows(regions)
    if not len(times):
        return None
    return plda.measure(
        embed(samples, times, partial(request.progress, "Embedding")).astype(float), times, None
    )


def hear_alone(
    samples: Samples,
    segmentation: Segmentation,
    counts: Int[np.ndarray, " frames"],
    embed: Embedder | None,
    request: Request,
) -> Heard | None:
    """Overlap is kept from the speakers' models, unless there is nothing else."""
    regions = segmentation.stretches(counts == 1 if (counts == 1).any() else counts > 0)
    heard = hear(samples, regions, embed, request)
    return heard and replace(heard, local=segmentation.local_voices(heard.times))
