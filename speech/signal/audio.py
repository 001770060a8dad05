"""Any recording, as 16 kHz samples."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby

import av
import numpy as np
from jaxtyping import Float, Float32, Int16
from numpy.typing import ArrayLike

from ...inference.machine import memory
from .decoding import Piece, decode

RATE = 16_000

LONGEST_HOURS = 24
"""A day of samples takes 2.6 GiB, before any recipe has started."""

_CHUNK = 1 << 18  # samples handled at once: enough to hide Python's cost, small beside a recording
_FULL_SCALE = 2**15
_BYTES_PER_SECOND = 120_000  # the samples as floats and as integers, or the integers and their features

Samples = Int16[np.ndarray, " samples"]
Chunk = Float32[np.ndarray, "samples channels"]
"""At 16 kHz, with a full scale of 1."""


def read_audio(path: str | os.PathLike[str]) -> Samples:
    """Decode a file's first audio stream to 16 kHz mono. Sixteen bits keep five hours within 600 MB."""
    return mixed(file_chunks(path), path)


def from_samples(samples: ArrayLike, rate: float) -> Samples:
    """Convert integers, or floats whose full scale is 1. Channels lie along the shorter of two axes."""
    return mixed(array_chunks(samples, rate), "The recording")


def file_chunks(path: str | os.PathLike[str]) -> Iterator[Chunk]:
    return _resampled(decode(path, partial(_check_length, name=path)))


def array_chunks(samples: ArrayLike, rate: float) -> Iterator[Chunk]:
    values = np.asarray(samples)
    if values.ndim not in (1, 2) or values.dtype.kind not in "iuf":
        raise ValueError("Samples must be an array of numbers, with one axis or a second for channels.")
    if not 1000 <= rate <= 1e6:
        raise ValueError(f"The rate must be in hertz, from 1,000 to 1,000,000, not {rate}.")
    values = values[:, None] if values.ndim == 1 else max(values, values.T, key=len)
    _check_length(len(values) / rate, "The recording")
    # Python's own integers have no width that could tell their full scale, and mostly hold 16-bit samples.
    unit = (
        1.0 if values.dtype.kind == "f" else 2.0 ** (8 * values.itemsize - 1 if values.itemsize < 8 else 15)
    )

    def frames(channel: np.ndarray) -> Iterator[av.AudioFrame]:
        for start in range(0, len(channel), _CHUNK):
            scaled = channel[start : start + _CHUNK].astype(np.float32) / unit - (values.dtype.kind == "u")
            frame = av.AudioFrame.from_ndarray(scaled[None], "flt", "mono")
            frame.sample_rate = round(rate)
            yield frame

    return map(np.hstack, zip(*(_resampled(frames(channel)) for channel in values.T), strict=True))


def mixed(chunks: Iterable[Chunk], name: object, levelled: bool = False) -> Samples:
    """The channels' mean. If `levelled`, it is turned up to full scale, so that gain changes nothing."""
    return _quantised(map(_mono, chunks), name, levelled)


def separate(chunks: Iterable[Chunk], name: object) -> Int16[np.ndarray, "channels samples"]:
    """Each channel, under one gain that brings the loudest to full scale."""
    width = 0

    def interleaved() -> Iterator[Float32[np.ndarray, " values"]]:
        nonlocal width
        for chunk in chunks:
            if width not in (0, chunk.shape[1]):
                raise ValueError(f"{name} changes its number of channels, so they cannot be speakers.")
            width = chunk.shape[1]
            yield chunk.ravel()

    return _quantised(interleaved(), name, levelled=True).reshape(-1, max(width, 1)).T


def _check_length(seconds: float, name: object) -> None:
    if seconds > 3600 * LONGEST_HOURS:
        raise ValueError(f"{name} is longer than the limit of {LONGEST_HOURS} hours. Cut it into parts.")
    if seconds * _BYTES_PER_SECOND > memory():
        raise MemoryError(f"{name} is too long for this machine's memory. Cut it into parts.")


def _resampled(pieces: Iterable[Piece]) -> Iterator[Chunk]:
    def kind(piece: Piece) -> tuple | None:
        return None if isinstance(piece, float) else (piece.sample_rate, piece.layout.name, piece.format.name)

    # A broadcast may change its rate or its channels on the way, and a resampler takes only one kind.
    silence = 0.0
    for _, run in groupby(pieces, kind):
        resampler = av.AudioResampler("flt", rate=RATE, frame_size=_CHUNK, threads=1)
        for piece in chain(run, [None]):
            if isinstance(piece, float):
                silence += piece
                continue
            for frame in resampler.resample(piece):
                chunk = frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32, copy=False)
                for left in range(round(silence * RATE), 0, -_CHUNK):
                    yield np.zeros((min(left, _CHUNK), chunk.shape[1]), np.float32)
                silence = 0.0
                yield chunk


def _mono(channels: Float[np.ndarray, "samples channels"]) -> Float[np.ndarray, " samples"]:
    """The mean of the channels. One that was wired the wrong way round is inverted, or it would cancel."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    products = (channels.T @ channels).astype(float)
    is_inverted = products[0] < -0.9 * np.sqrt(products[0, 0] * products.diagonal())
    return channels @ np.where(is_inverted, -1, 1).astype(np.float32) / len(products)


def _quantised(chunks: Iterable[Float[np.ndarray, " samples"]], name: object, levelled: bool) -> Samples:
    """Round to 16 bits. A float recording beyond full scale is turned down as a whole, not clipped."""
    held: deque[np.ndarray] = deque()
    peak, length = 0.0, 0
    for chunk in chunks:
        if not np.isfinite(chunk).all():
            raise ValueError(f"{name} holds samples that are not finite.")
        held.append(chunk)
        peak, length = max(peak, float(np.abs(chunk).max(initial=0.0))), length + len(chunk)
        _check_length(length / RATE, name)
    # Lossy codecs overshoot a little, and those few samples are better clipped.
    gain = 0.5 ** math.ceil(math.log2(peak)) if peak > 2 else 1.0
    # Rounding would harm a faint recording, so that is levelled first. Any other is levelled afterwards,
    # and so is heard exactly as its samples from `read_audio` would be.
    if levelled and peak and not 0.25 <= peak <= 1:
        gain = 1 / peak
    samples, end = np.empty(length, np.int16), 0
    after = _FULL_SCALE / round(peak * gain * _FULL_SCALE) if levelled and peak else 1.0
    while held:
        scaled = np.rint(np.rint(held.popleft() * np.float64(gain * _FULL_SCALE)) * after)
        samples[end : end + len(scaled)] = np.clip(scaled, -_FULL_SCALE, _FULL_SCALE - 1)
        end += len(scaled)
    return samples
