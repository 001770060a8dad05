"""Diarization with a neural segmenter, a neural embedder, or both."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..evaluation.rttm import united
from ..signal.audio import RATE, Samples
from ..signal.detection import BRIDGED_FRAMES, speech_regions
from ..signal.embedder import Embedder, windows
from ..signal.frames import PERIOD
from ..signal.networks import Source
from ..signal.segmenter import Segmenter
from ..speakers.overlap import overlay
from ..timeline import Spans
from ..turns import Diarization, Request, covered
from . import default, embeddings


def diarize(
    samples: Samples, request: Request, segmenter: Source | None = None, embedder: Source | None = None
) -> Diarization:
    """Who speaks when. Each network is a hub id or a path. The default recipe stands in for a missing one.

    The segmenter finds speech and overlap, and the embedder tells the speakers apart.
    """
    # Both are loaded before any work, so that a mistyped name fails at once.
    segment = None if segmenter is None else Segmenter(segmenter)
    embed = None if embedder is None else Embedder(embedder)
    duration = len(samples) / RATE

    def speakers_in(regions: Spans) -> Diarization:
        within = replace(request, speech=united(map(tuple, regions)))
        if embed is None:
            return default.diarize(samples, within)
        times = windows(regions)
        vectors = embed(samples, times, partial(request.progress, "Embedding"))
        return replace(embeddings.diarize(vectors, times, None, within), duration=duration)

    if segment is None:
        return speakers_in(
            speech_regions(samples) if request.speech is None else request.speech.clip(0, duration)
        )
    segmentation = segment(samples, partial(request.progress, "Finding speech and overlap"))
    counts, pause = segmentation.counts, BRIDGED_FRAMES
    if request.speech is not None:
        counts, pause = np.maximum(counts, 1) * covered(request.speech, len(counts), PERIOD), 0
    # Overlap is kept from the speakers' models, unless there is nothing else.
    found = speakers_in(segmentation.stretches(counts == 1 if (counts == 1).any() else counts > 0))
    return replace(found, turns=overlay(found.turns, segmentation, counts, pause))
