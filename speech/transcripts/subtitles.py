"""SRT and WebVTT. Both are blocks of text, of which those with a line of times are cues."""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

from .lines import Line, Speakers, joined
from .mending import Times, notes_on, placed, rejoined

_TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[.,]\d+)?"
_TIMES = re.compile(r"\s*(\S+?)\s*([-–—]+>)\s*(\S+)(?:\s.*)?")
_EXACT = re.compile(r"\d:\d\d?[.,]\d")
_TAG = re.compile(r"<(/?)([biuc]|font|lang|ruby|rt)(?:[ .\t][^>]*)?>", re.I)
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
    notes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, name: object) -> Self:
        rows = text.splitlines()
        is_vtt = text.lstrip().startswith("WEBVTT")
        marks = dict(_cue_times(rows))
        if not marks and text.strip() and not is_vtt:
            raise ValueError(f"{name} is not SRT, VTT or Whisper's JSON: no line has a start --> an end.")
        heads, texts, done, times = [], [], 0, list(marks.values())
        if times and set(times) == {(None, None)}:
            raise ValueError(
                f"{name}, line {min(marks) + 1}: times must look like 00:01:02,500 --> 00:01:04,000."
            )
        for row, following in zip_longest(marks, list(marks)[1:]):
            body = rows[row + 1 : following]
            # A blank line ends a cue of VTT. In SRT people leave stray ones, so the next number does.
            if is_vtt:
                body = body[: [*body, ""].index("")]
            elif filled := [i for i, each in enumerate(body) if each.strip()]:
                body = body[: filled[-1]] if following and body[filled[-1]].strip().isdigit() else body
            heads.append("\n".join(rows[done : row + 1]).strip())
            texts.append("\n".join(each.rstrip() for each in body if each.strip()))
            done = row + 1 + len(body)
        *heads, tail = rejoined([*heads, "\n".join(rows[done:]).strip()])
        lines = (Line(*span, said) for span, said in zip(placed(times), rejoined(texts), strict=True))
        return cls(".vtt" if is_vtt else ".srt", tuple(map(_Cue, heads, lines)), tail, notes_on(times, name))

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
        blocks = [
            f"{cue.head}\n{_voiced(_nested(cue.parts) or [cue.whole], self.suffix)}".rstrip()
            for cue in self.cues
        ]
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


def _cue_times(rows: list[str]) -> Iterator[tuple[int, Times]]:
    """Text may hold arrows and times too, as in "10:30 -> lunch", so the place of a line counts as well."""
    for row, text in enumerate(rows):
        if not (">" in text and (parts := _TIMES.fullmatch(text))):
            continue
        start, end = (_seconds(each) if re.fullmatch(_TIME, each) else None for each in parts.group(1, 3))
        exact = sum(bool(_EXACT.search(each)) for each in parts.group(1, 3))
        above = rows[row - 1].strip() if row else ""
        is_numbered = above.isdigit() and (row < 2 or not rows[row - 2].strip())
        is_timed = exact or (parts[2] == "-->" and None not in (start, end))
        if exact == 2 or (is_numbered and parts[2] == "-->") or (is_timed and (not above or above.isdigit())):
            yield row, (start, end)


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


def _nested(parts: Iterable[Line]) -> list[Line]:
    """Tags that are open where the speaker changes are closed there, and opened again."""
    nested: list[Line] = []
    tags: list[re.Match[str]] = []
    for part in parts:
        reopened = "".join(tag[0] for tag in tags)
        for tag in _TAG.finditer(part.text):
            if not tag[1]:
                tags.append(tag)
            elif same := [each for each in tags if each[2].lower() == tag[2].lower()]:
                tags.remove(same[-1])
        nested.append(
            part._replace(text=reopened + part.text + "".join(f"</{tag[2]}>" for tag in tags[::-1]))
        )
    return nested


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
