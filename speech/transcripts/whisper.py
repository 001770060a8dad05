"""The JSON of Whisper and its ports. It is written back as it came, with a `speaker` beside each time."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

from .lines import Line, Speakers, joined

_LISTS = ("words", "segments", "transcription", "chunks")
"""Where the timed text is, finest first, for OpenAI's service, Whisper, whisper.cpp and Transformers."""

Entry = dict[str, Any]


@dataclass(frozen=True)
class Whisper:
    document: Any
    name: object
    suffix = ".transcript.json"

    @classmethod
    def parse(cls, text: str, name: object) -> Self:
        try:
            transcript = cls(json.loads(text), name)
        except json.JSONDecodeError as error:
            raise ValueError(f"{name}, line {error.lineno} is not valid JSON: {error.msg}.") from None
        if not transcript._lists():
            raise ValueError(f'{name} is not Whisper\'s JSON: it has no list of "segments" with times.')
        transcript.labelled(Speakers([]))  # so that a bad entry is found before the recording is heard
        return transcript

    def labelled(self, speakers: Speakers) -> Self:
        result = type(self)(deepcopy(self.document), self.name)
        for entries in result._lists():
            for entry, line, words in result._segments(entries):
                line, words = speakers.label(line, words)
                for each, timed in zip([entry, *(entry.get("words") or [])], [line, *words], strict=True):
                    each["speaker"] = timed.speaker
        return result

    def lines(self) -> list[Line]:
        entries = next(filter(None, self._lists()), [])
        segments = list(self._segments(entries))
        if entries and "word" in entries[0]:
            parts = joined(_spaced([line for _, line, _ in segments], None))
        else:
            parts = [
                part for _, line, words in segments for part in joined(_spaced(words, line.text)) or [line]
            ]
        return [part._replace(text=" ".join(part.text.split())) for part in parts]

    def text(self) -> str:
        # Half a surrogate pair is valid JSON, and stays an escape.
        return (
            json.dumps(self.document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()
            + "\n"
        )

    def _lists(self) -> list[list[Entry]]:
        if isinstance(self.document, dict):
            return [self.document[key] for key in _LISTS if isinstance(self.document.get(key), list)]
        return [self.document] if isinstance(self.document, list) else []

    def _segments(self, entries: list[Entry]) -> Iterator[tuple[Entry, Line, list[Line]]]:
        for number, entry in enumerate(entries, 1):
            try:
                line = _line(entry, None)
                words: list[Line] = []
                for word in entry.get("words") or []:
                    words.append(_line(word, words[-1].end if words else line.start))
            except (AttributeError, KeyError, TypeError, ValueError):
                raise ValueError(
                    f"{self.name}: segment {number} and its words need a text, a start and a later end."
                ) from None
            yield entry, line, words


def _line(entry: Entry, otherwise: float | None) -> Line:
    """An aligner leaves some words without times, and a last segment may have no end."""
    if "offsets" in entry:
        start, end = entry["offsets"]["from"] / 1000, entry["offsets"]["to"] / 1000
    else:
        start, end = entry.get("timestamp") or (entry.get("start"), entry.get("end"))
    start = float(otherwise if start is None else start)  # type: ignore[arg-type]
    end, text = start if end is None else float(end), entry["word" if "word" in entry else "text"]
    if not (-math.inf < start <= end < math.inf and isinstance(text, str)):
        raise ValueError(entry)
    return Line(max(start, 0.0), max(end, 0.0), text.encode(errors="replace").decode(), entry.get("speaker"))


def _spaced(words: list[Line], sentence: str | None) -> list[Line]:
    """Some recognisers strip the spaces from words. Some languages have none."""
    is_whole = sentence is not None and "".join(word.text for word in words).strip() == sentence.strip()
    return words if is_whole else [word._replace(text=f" {word.text}") for word in words]
