"""Diarization of speaker embeddings from any extractor, with or without a PLDA."""

import os
import zipfile
import zlib

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..speakers.plda import measure
from ..speakers.space import Vectors
from ..timeline import Spans, seconds_within
from ..turns import Diarization, Request
from .default import speakers_of

Arrays = tuple[Vectors, Spans, Float[np.ndarray, " d"] | None]

_NAMES = ("embeddings", "times", "between_variance")

_SHORTEST = 1e-3
"""Seconds: what an RTTM file resolves."""

_LARGEST = 1e6
"""A PLDA's values lie within some tens. Far beyond, the bound's differences would drown in rounding."""


def read(path: str | os.PathLike[str]) -> Arrays:
    """The `embeddings`, the `times` and, if it is there, the `between_variance` of an .npz file."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            keys = {key.lower(): key for key in archive.files}
            arrays = [archive[keys[name]] if name in keys else None for name in _NAMES]
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{path} is not an .npz file as numpy.savez writes, or is damaged") from error
        except ValueError as error:
            raise ValueError(f"{path} must hold plain arrays of numbers, without pickle: {error}") from error
    if missing := [name for name in _NAMES[:2] if name not in keys]:
        held = ", ".join(archive.files) or "nothing"
        raise ValueError(f"{path} has no array named {' or '.join(missing)}; it holds {held}")
    try:
        return _checked(*arrays)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _numbers(name: str, values: ArrayLike | None) -> Float[np.ndarray, "..."]:
    try:
        array = np.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers") from error
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(f"{name}[{row}] holds NaN or an infinite value")
    return array


def _checked(embeddings: ArrayLike | None, times: ArrayLike | None, between: ArrayLike | None) -> Arrays:
    vectors, spans = _numbers("embeddings", embeddings), _numbers("times", times)
    if vectors.shape[:1] == spans.shape[:1] == (0,):
        return np.empty((0, 1)), np.empty((0, 2)), None
    if vectors.ndim != 2 or not vectors.size:
        raise ValueError(f"embeddings must have a row for each window, not the shape {vectors.shape}")
    n, d = vectors.shape
    if spans.shape != (n, 2):
        raise ValueError(f"times must hold a start and an end for each of {n} embeddings, not {spans.shape}")
    for row in np.flatnonzero((spans[:, 0] < 0) | (spans[:, 1] - spans[:, 0] < _SHORTEST))[:1]:
        raise ValueError(f"times[{row}] is {spans[row].tolist()}: it must be seconds, with 0 ≤ start < end")
    if between is None:
        return vectors, spans, None
    variance = _numbers("between_variance", between)
    if variance.shape != (d,):
        raise ValueError(
            f"between_variance must hold one value for each of {d} dimensions, not {variance.shape}"
        )
    if variance.min() < 0 or variance.max() == 0:
        raise ValueError("between_variance must not be negative, nor all zero")
    if max(np.abs(vectors).max(), np.sqrt(variance.max())) > _LARGEST:
        raise ValueError("with between_variance, embeddings must have a within-speaker variance of 1")
    return vectors, spans, variance


def diarize(
    embeddings: ArrayLike, times: ArrayLike, between_variance: ArrayLike | None, request: Request
) -> Diarization:
    """Who speaks when, from an embedding for each window and the windows' (start, end) in seconds.

    With `between_variance`, the embeddings are in a PLDA's space: centred, with the identity as the
    covariance within a speaker and these variances between speakers. Windows may come in any order.
    """
    vectors, spans, between = _checked(embeddings, times, between_variance)
    duration = float(spans.max(initial=0.0))
    order = np.lexsort((spans[:, 0], spans.mean(1)))
    speech = None if request.speech is None else request.speech.clip(0, duration)
    if speech is not None:
        # A window that is mostly not speech would make a speaker of the noise.
        share = (seconds_within(spans, speech) / np.diff(spans).ravel())[order]
        order = order[(share > 0) & (share >= share.max(initial=0.0) / 2)]
    heard = measure(vectors[order], spans[order], between) if len(order) else None
    return speakers_of(heard, request, duration, speech)
