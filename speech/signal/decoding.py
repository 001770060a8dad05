"""A file's first audio stream as frames, with silence wherever its time stamps say that sound is missing."""

import mmap
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, BinaryIO

import av

JITTER = 0.08
"""Seconds by which time stamps may run ahead of the sound. Some count in whole blocks of a codec."""

_OGG_START = b"OggS\x00\x02"
_STATED_LENGTH = ("matroska,webm", "ogg")  # the others' lengths may be guessed from the bit rate

_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, which dropped the option, PyAV refuses a file whose tags are not UTF-8."""

Piece = av.AudioFrame | float
"""Sound, or so many seconds of silence."""


@dataclass
class _Log:
    """What went wrong so far. `gaps` holds a time and a length for each."""

    good: int = 0
    bad: int = 0
    seconds: float = 0.0
    gaps: list[tuple[float, float]] = field(default_factory=list)
    ends_early: bool = False
    position: int = 0


def decode(path: str | os.PathLike[str], check_length: Callable[[float], None]) -> Iterator[Piece]:
    """The pieces in the order of the file's own clock, which starts with its earliest stream."""
    log = _Log()
    with open(path, "rb") as file:
        if not file.peek(1):
            raise ValueError(f"{path} is empty.")
        start: int | None = 0
        while start is not None:
            if start:
                file.seek(0)
            # A playlist could otherwise make the decoder open other files, or the network.
            options = {"protocol_whitelist": "none", "skip_initial_bytes": str(start)}
            try:
                with av.open(file, "r", "ogg" if start else None, options, **_ANY_TAGS) as container:
                    if not container.streams.audio:
                        raise ValueError(f"{path} has no audio stream.")
                    is_ogg = container.format.name == "ogg"
                    check_length((container.duration or 0) / av.time_base)
                    yield from _on_the_clock(container, log, check_length, is_first=not start)
                start = None
            except av.FFmpegError as error:
                if not log.good:
                    raise ValueError(f"{path} is not audio, or is damaged: {error.strerror}.") from None
                start = _next_link(file, max(log.position, start or 0)) if is_ogg else None
                log.ends_early = start is None
    _report(log, path)


def _next_link(file: BinaryIO, after: int) -> int | None:
    """Where the next stream of a chained Ogg file begins. FFmpeg stops at one of another rate or codec."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_OGG_START, after + 1)
    return start if start > 0 else None


def _frames(container: av.container.InputContainer, log: _Log) -> Iterator[av.AudioFrame]:
    """Players step over a bad packet, so many files that sound whole have one."""
    for packet in container.demux(container.streams.audio[0]):
        log.position = packet.pos or log.position
        try:
            frames = packet.decode()
        except av.FFmpegError:
            log.bad += 1
        else:
            log.good += len(frames)
            yield from frames


def _with_next_time(frames: Iterable[av.AudioFrame]) -> Iterator[tuple[av.AudioFrame, float | None]]:
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        yield frame, None if following is None else following.time


def _on_the_clock(
    container: av.container.InputContainer, log: _Log, check_length: Callable[[float], None], is_first: bool
) -> Iterator[Piece]:
    opening = (container.start_time or 0) / av.time_base
    origin, is_opening = opening - log.seconds, True
    for frame, next_time in _with_next_time(_frames(container, log)):
        # One stamp alone may be the damage, so a jump counts only if the next frame goes on from it.
        if frame.time is not None and next_time is not None and 0 <= next_time - frame.time < 2:
            gap = frame.time - origin - log.seconds
            if gap < -JITTER or (is_opening and not is_first):
                origin += gap  # the clock started again, as where two files were joined
            elif gap > JITTER:
                check_length(log.seconds + gap)
                log.gaps += [] if is_opening else [(log.seconds, gap)]
                log.seconds += gap
                yield gap
            is_opening = False
        log.seconds += frame.samples / frame.sample_rate
        yield frame
    if is_first and len(container.streams) == 1 and container.format.name in _STATED_LENGTH:
        log.ends_early = (container.duration or 0) / av.time_base - max(opening, 0) > log.seconds + 1


def _report(log: _Log, name: object) -> None:
    if log.bad > log.good:
        raise ValueError(f"{name} is not audio, or is damaged: most of it cannot be decoded.")
    if log.gaps:
        lost = f"{sum(length for _, length in log.gaps):.1f} s of sound, first at {log.gaps[0][0]:.1f} s"
        warnings.warn(f"{name} is damaged or has gaps: it lacks {lost}. Silence stands in.", stacklevel=2)
    if log.bad:
        message = f"Skipped {log.bad} damaged packet(s) of {name}; later times may be early."
        warnings.warn(message, stacklevel=2)
    if log.ends_early:
        warnings.warn(f"{name} is damaged or cut short: it ends at {log.seconds:.1f} s.", stacklevel=2)
