"""SRT and WebVTT. Both are blocks of text, of which those with a line of times are cues."""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from .lines import Line, Speakers, joined

_TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[.,]\d+)?"
_TIMES = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_ALMOST_TIMES = re.compile(r"\s*-?\d+:\S*\s*[-–—]+>|\s*\S+\s*-->\s*-?\d+:")
_WORD_TIME = re.compile(rf"(?=<({_TIME})>)")
_VOICE = re.compile(r"</?v(?:[ .\t][^>]*)?>")
_MARKUP = re.compile(rf"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .\t][^>]*)?>|<{_TIME}>|\{{\\[^}}]*\}}", re.I)


@dataclass(frozen=True)
class _Cue:
    """`head` is what comes before the text, as it was: notes, a number or a name, and the times."""

    head: str
    whole: Line
    parts: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Subtitles:
    """The cues of a file, with their markup and settings, and whatever follows the last."""

    suffix: str
    cues: tuple[_Cue, ...]
    tail: str = ""

    @classmethod
    def parse(cls, text: str, name: object) -> Self:
        rows = text.splitlines()
        is_vtt = text.lstrip().startswith("WEBVTT")
        marks = list(_cue_times(rows, name))
        if not marks and text.strip() and not is_vtt:
            raise ValueError(f"{name} is not SRT, VTT or Whisper's JSON: no line has a start --> an end.")
        cues, done = [], 0
        for (row, start, end), following in zip(
            marks, [*(mark[0] for mark in marks[1:]), None], strict=False
        ):
            body = rows[row + 1 : following]
            # A blank line ends a cue of VTT. In SRT people leave stray ones, so the next number does.
            if is_vtt:
                body = body[: [*body, ""].index("")]
            elif filled := [i for i, each in enumerate(body) if each.strip()]:
                body = body[: filled[-1]] if following and body[filled[-1]].strip().isdigit() else body
            said = "\n".join(each.rstrip() for each in body if each.strip())
            cues.append(_Cue("\n".join(rows[done : row + 1]).strip(), Line(start, end, said)))
            done = row + 1 + len(body)
        return cls(".vtt" if is_vtt else ".srt", tuple(cues), "\n".join(rows[done:]).strip())

    def labelled(self, speakers: Speakers) -> Self:
        cues = []
        for cue in self.cues:
            whole = cue.whole._replace(text=_VOICE.sub("", cue.whole.text))
            whole, words = speakers.label(whole, _words(whole))
            cues.append(replace(cue, whole=whole, parts=tuple(joined(words))))
        return replace(self, cues=tuple(cues))

    def lines(self) -> list[Line]:
        """Without markup."""
        unescaped = html.unescape if self.suffix == ".vtt" else str
        parts = (part for cue in self.cues for part in cue.parts or [cue.whole])
        return [part._replace(text=" ".join(unescaped(_MARKUP.sub("", part.text)).split())) for part in parts]

    def text(self) -> str:
        blocks = [f"{cue.head}\n{_voiced(cue.parts, self.suffix)}".rstrip() for cue in self.cues]
        return "".join(f"{block}\n\n" for block in [*blocks, self.tail] if block)


def format_subtitles(lines: Iterable[Line], suffix: str) -> str:
    """A new file, with a cue for each line of plain text."""
    is_vtt = suffix == ".vtt"
    blocks = ["WEBVTT"] if is_vtt else []
    for number, line in enumerate(lines, 1):
        times = " --> ".join(_clock(each, "." if is_vtt else ",") for each in line[:2])
        text = html.escape(line.text, quote=False) if is_vtt else line.text
        blocks.append(f"{number}\n{times}\n{_voiced([line._replace(text=text)], suffix)}")
    return "".join(f"{block}\n\n" for block in blocks)


def _cue_times(rows: list[str], name: object) -> Iterator[tuple[int, float, float]]:
    for row, text in enumerate(rows):
        if times := _TIMES.fullmatch(text):
            start, end = map(_seconds, times.groups())
            if end < start:
                raise ValueError(f"{name}, line {row + 1}: the cue ends before it starts.")
            yield row, start, end
        elif _ALMOST_TIMES.match(text):
            raise ValueError(f"{name}, line {row + 1}: times must look like 00:01:02,500 --> 00:01:04,000.")


def _words(cue: Line) -> list[Line]:
    """The text, cut before each of VTT's inner time stamps."""
    pieces = _WORD_TIME.split(cue.text)
    edges = [cue.start, *map(_seconds, pieces[1::2]), cue.end]
    words: list[Line] = []
    for start, end, text in zip(edges, edges[1:], pieces[::2], strict=False):
        if words and not _MARKUP.sub("", text).strip():
            words[-1] = words[-1]._replace(text=words[-1].text + text)
        elif text:
            words.append(Line(start, end, text))
    return words


def _voiced(parts: Iterable[Line], suffix: str) -> str:
    if suffix == ".srt":
        return "\n".join(f"{p.speaker}: {p.text.strip()}" if p.speaker else p.text.strip() for p in parts)
    return "".join(
        f"<v {html.escape(p.speaker, quote=False)}>{p.text}</v>" if p.speaker else p.text for p in parts
    )


def _seconds(clock: str) -> float:
    fields = reversed(clock.replace(",", ".").split(":"))
    return round(sum(float(each) * 60**place for place, each in enumerate(fields)), 6)


def _clock(seconds: float, mark: str) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{mark}{thousandths:03d}"
