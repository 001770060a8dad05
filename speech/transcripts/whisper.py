"""The JSON of Whisper and its ports. It is written back as it came, with a `speaker` beside each time."""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from statistics import median
from typing import Any, NamedTuple, Self

from .alignment import cuts, spelt
from .lines import Line, Speakers, joined, sentences
from .mending import STRAY, Times, notes_on, placed, rejoined

_SEGMENTS = ("segments", "transcription", "chunks")
"""Where the timed text is, for Whisper, whisper.cpp and Transformers."""

_WORDS = ("words", "word_segments")
"""Where OpenAI's service and WhisperX list the words of the whole recording."""

_CONTROL = re.compile(r"\[_\w+\]|<\|.*\|>")
"""whisper.cpp's tokens that are no text, such as [_BEG_]."""

DEEPEST = 100
"""Levels of nesting. A transcript has six at most, and Python cannot copy a thousand."""

LONGEST_WORD = 1.2
"""Seconds. Where entries hold no spaces and most are shorter, they are words, not Chinese sentences."""

Entry = dict[str, Any]


class _Segment(NamedTuple):
    """A stretch of text, and where each of its words begins in it. Words alone have no `entry`."""

    entry: Entry | None
    line: Line
    words: list[Entry]
    cuts: list[int]


@dataclass(frozen=True)
class Whisper:
    document: Any
    notes: tuple[str, ...] = ()
    said: tuple[Line, ...] = ()
    suffix = ".transcript.json"

    @classmethod
    def parse(cls, text: str, name: object) -> Self:
        transcript = cls(_load(text, name))
        lists = transcript._lists(_SEGMENTS + _WORDS)
        if not lists:
            raise ValueError(f'{name} is not Whisper\'s JSON: it has no list of "segments" with times.')
        for entries in lists:
            for number, entry in enumerate(entries, 1):
                if not (_has_text(entry) and all(map(_has_text, _inner(entry)))):
                    raise ValueError(f"{name}: segment {number} and each of its words need a text.")
            if STRAY.search(text):
                _mend(entries)
                _mend([word for entry in entries for word in _inner(entry)])
        times = [_times(entry) for entry in next(filter(None, lists), [])]
        if times and set(times) == {(None, None)}:
            raise ValueError(f"{name} has no times in seconds, so its text cannot be given to speakers.")
        return replace(transcript, notes=notes_on(times, name))

    def labelled(self, speakers: Speakers) -> Self:
        result, said = replace(self, document=deepcopy(self.document)), []
        # Every list gets its speakers, so that none keeps those of another program.
        for entries in result._lists(_SEGMENTS + _WORDS):
            for entry, span in zip(entries, placed([_times(each) for each in entries]), strict=True):
                entry["speaker"] = speakers.of(*span)
        segments = list(result._segments())
        for segment in segments:
            pieces = _label(segment, speakers)
            said += [
                line for part in ([pieces] if segment.entry else sentences(pieces)) for line in joined(part)
            ]
        words = [word for segment in segments for word in segment.words]
        for copies in result._lists(_WORDS):
            if list(map(_text, copies)) == list(map(_text, words)):
                for copy, word in zip(copies, words, strict=True):
                    copy["speaker"] = word["speaker"]
        return replace(result, said=tuple(said))

    def lines(self) -> list[Line]:
        texts = (re.sub(r"\s*[\r\n]\s*", " ", line.text.strip()) for line in self.said)
        return [
            line._replace(text=re.sub("[\ud800-\udfff]", "\ufffd", text))
            for line, text in zip(self.said, texts, strict=True)
        ]

    def text(self) -> str:
        # Half a surrogate pair is valid JSON, and stays an escape.
        return (
            json.dumps(self.document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()
            + "\n"
        )

    def _lists(self, keys: tuple[str, ...]) -> list[list[Entry]]:
        if isinstance(self.document, dict):
            return [self.document[key] for key in keys if isinstance(self.document.get(key), list)]
        return [self.document] if isinstance(self.document, list) and "segments" in keys else []

    def _segments(self) -> Iterator[_Segment]:
        entries, loose = (next(filter(None, self._lists(keys)), []) for keys in (_SEGMENTS, _WORDS))
        if not entries or (not loose and _are_words(entries)):
            if words := entries or loose:
                given = self.document.get("text") if isinstance(self.document, dict) else None
                spans = placed([_times(word) for word in words])
                whole = Line(spans[0][0], spans[-1][1], given if isinstance(given, str) else "")
                yield _with_words(None, whole, words)
            return
        spans = placed([_times(entry) for entry in entries])
        lines = [Line(*span, _text(entry)) for span, entry in zip(spans, entries, strict=True)]
        if not loose or any(map(_inner, entries)):
            for entry, line in zip(entries, lines, strict=True):
                yield _with_words(entry, line, _inner(entry))
            return
        # Words that are listed apart belong to the segment in whose text they stand.
        texts = [line.text.strip() for line in lines]
        found = cuts("\n".join(texts), list(map(_text, loose)))
        ends = accumulate((len(text) + 1 for text in texts), initial=-1)
        edges = pairwise(bisect_left(found, end) for end in ends)
        for entry, line, (first, last) in zip(entries, lines, edges, strict=True):
            yield _with_words(entry, line, loose[first:last])


def _load(text: str, name: object) -> Any:
    with suppress(RecursionError):
        try:
            document = json.loads(text)
        except json.JSONDecodeError as error:
            raise ValueError(f"{name}, line {error.lineno} is not valid JSON: {error.msg}.") from None
        level = [document]
        for _ in range(DEEPEST):
            parents = (each.values() if isinstance(each, dict) else each for each in level)
            level = [child for children in parents for child in children if isinstance(child, dict | list)]
        if not level:
            return document
    raise ValueError(f"{name} is not Whisper's JSON: it is nested more than {DEEPEST} levels deep.")


def _with_words(entry: Entry | None, line: Line, words: list[Entry]) -> _Segment:
    texts = list(map(_text, words))
    line = line if line.text.strip() else line._replace(text=spelt(texts))
    return _Segment(entry, line, words, cuts(line.text, texts))


def _label(segment: _Segment, speakers: Speakers) -> list[Line]:
    """Give the segment's words their speakers, and return the piece of the text that each stands for."""
    line, times = segment.line, [_times(word) for word in segment.words]
    spans = placed(times, line.start, line.end)
    # Unless it is asked to time its tokens, whisper.cpp leaves them all at zero.
    if not any(end for _, end in spans):
        spans = [line[:2]] * len(spans)
    groups = [list(run) for _, run in groupby(range(len(spans)), segment.cuts.__getitem__)]
    edges = pairwise([*(segment.cuts[group[0]] for group in groups), len(line.text)])
    pieces = [
        Line(spans[group[0]][0], max(spans[place][1] for place in group), line.text[first:last])
        for group, (first, last) in zip(groups, edges, strict=False)
    ]
    line, pieces = speakers.label(line, pieces)
    for group, piece in zip(groups, pieces, strict=True):
        for place in group:
            segment.words[place]["speaker"] = piece.speaker
    return pieces or [line]


def _are_words(entries: list[Entry]) -> bool:
    if any(map(_inner, entries)):
        return False
    lengths = (end - start for start, end in placed([_times(entry) for entry in entries]))
    are_single = all(len(re.findall(r"(?:^|\s)\W*\w", _text(entry).strip())) < 2 for entry in entries)
    return "word" in entries[0] or (are_single and median(lengths) < LONGEST_WORD)


def _key(entry: Entry) -> str:
    return "word" if "word" in entry else "text"


def _text(entry: Entry) -> str:
    return entry[_key(entry)] or ""


def _has_text(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(_key(entry), 0), str | None)


def _inner(entry: Entry) -> list[Entry]:
    """A segment's words, or else whisper.cpp's tokens. Whisper's own tokens are numbers."""
    words, tokens = (each if isinstance(each := entry.get(key), list) else [] for key in ("words", "tokens"))
    return words or [token for token in tokens if _has_text(token) and not _CONTROL.fullmatch(_text(token))]


def _mend(entries: list[Entry]) -> None:
    for entry, text in zip(entries, rejoined(list(map(_text, entries))), strict=True):
        entry[_key(entry)] = text


def _times(entry: Entry) -> Times:
    """An aligner leaves some words without times, and a last segment may have no end."""
    match entry:
        case {"offsets": {"from": start, "to": end}}:
            return _seconds(start, 1000), _seconds(end, 1000)
        case {"timestamp": [start, end]}:
            return _seconds(start), _seconds(end)
    return _seconds(entry.get("start")), _seconds(entry.get("end"))


def _seconds(value: Any, per_second: int = 1) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(seconds := float(value) / per_second):
            return seconds
    return None
