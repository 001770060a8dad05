"""Any recording, as 16 kHz mono samples."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import av
import numpy as np
import psutil
from jaxtyping import Float, Int16
from numpy.typing import ArrayLike

RATE = 16_000

LONGEST_HOURS = 24
"""A day of samples takes 2.6 GiB, before any recipe has started."""

_CHUNK = 1 << 18  # samples handled at once: enough to hide Python's cost, small beside a recording
_FULL_SCALE = 2**15
_BYTES_PER_SECOND = 100_000  # the samples, and twice as much again for any recipe's features

Samples = Int16[np.ndarray, " samples"]

_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, which dropped the option, PyAV refuses a file whose tags are not UTF-8."""


def read_audio(path: str | os.PathLike[str]) -> Samples:
    """Decode a file's first audio stream to 16 kHz mono. Sixteen bits keep five hours within 600 MB."""
    with open(path, "rb") as file:
        if not file.peek(1):
            raise ValueError(f"{path} is empty.")
        try:
            # A playlist could otherwise make the decoder open other files, or the network.
            options = {"protocol_whitelist": "none"}
            with av.open(file, "r", options=options, **_ANY_TAGS) as container:
                if not container.streams.audio:
                    raise ValueError(f"{path} has no audio stream.")
                _check_length((container.duration or 0) / av.time_base, path)
                return _quantised(_resampled(_decoded(container, path)), path)
        except av.FFmpegError as error:
            raise ValueError(f"{path} is not audio, or is damaged: {error.strerror}.") from None


def from_samples(samples: ArrayLike, rate: float) -> Samples:
    """Convert integers, or floats whose full scale is 1. Channels lie along the shorter of two axes."""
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

    def frames() -> Iterator[av.AudioFrame]:
        for start in range(0, len(values) if values.size else 0, _CHUNK):
            scaled = values[start : start + _CHUNK].astype(np.float32) / unit - (values.dtype.kind == "u")
            frame = av.AudioFrame.from_ndarray(_mono(scaled)[None], "flt", "mono")
            frame.sample_rate = round(rate)
            yield frame

    return _quantised(_resampled(frames()), "The recording")


def _check_length(seconds: float, name: object) -> None:
    if seconds > 3600 * LONGEST_HOURS:
        raise ValueError(f"{name} is longer than the limit of {LONGEST_HOURS} hours. Cut it into parts.")
    if seconds * _BYTES_PER_SECOND > psutil.virtual_memory().total:
        raise MemoryError(f"{name} is too long for this machine's memory. Cut it into parts.")


def _decoded(container: av.container.InputContainer, name: object) -> Iterator[av.AudioFrame]:
    """Players step over a bad packet, so many files that sound whole have one."""
    good = bad = 0
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            bad += 1
        else:
            good += len(frames)
            yield from frames
    if bad > good:
        raise ValueError(f"{name} is not audio, or is damaged: most of it cannot be decoded.")
    if bad:
        warnings.warn(f"Skipped {bad} damaged packet(s) of {name}; later times may be early.", stacklevel=2)


def _resampled(frames: Iterable[av.AudioFrame]) -> Iterator[Float[np.ndarray, " samples"]]:
    # A broadcast may change its rate or its channels on the way, and a resampler takes only one kind.
    for _, run in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
        resampler = av.AudioResampler("flt", rate=RATE, frame_size=_CHUNK, threads=1)
        for frame in chain(run, [None]):
            for chunk in resampler.resample(frame):
                yield _mono(chunk.to_ndarray().reshape(chunk.samples, -1))


def _mono(channels: Float[np.ndarray, "samples channels"]) -> Float[np.ndarray, " samples"]:
    """The mean of the channels. One that was wired the wrong way round is inverted, or it would cancel."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    products = (channels.T @ channels).astype(float)
    is_inverted = products[0] < -0.9 * np.sqrt(products[0, 0] * products.diagonal())
    return channels @ np.where(is_inverted, -1, 1).astype(np.float32) / len(products)


def _quantised(chunks: Iterable[Float[np.ndarray, " samples"]], name: object) -> Samples:
    """Round to 16 bits. A float recording beyond full scale is turned down as a whole, not clipped."""
    # A bytearray grows in place, where joining a list of chunks would double the peak memory.
    held, halvings = bytearray(), 0
    for chunk in chunks:
        peak = float(np.abs(chunk).max(initial=1.0))
        if not math.isfinite(peak):
            raise ValueError(f"{name} holds samples that are not finite.")
        # Lossy codecs overshoot a little, and those few samples are better clipped.
        needed = math.ceil(math.log2(peak)) if peak > 2 else 0
        if needed > halvings:
            np.frombuffer(held, np.int16)[:] >>= min(needed - halvings, 15)
            halvings = needed
        scaled = np.rint(chunk * (_FULL_SCALE / 2.0**halvings))
        held += np.clip(scaled, -_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes()
        _check_length(len(held) / 2 / RATE, name)
    return np.frombuffer(held, np.int16)
