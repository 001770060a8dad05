"""A transcript of any kind, told by its content."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ..text import read_text
from .mending import STRAY
from .subtitles import Subtitles
from .whisper import Whisper

Transcript = Subtitles | Whisper

SUFFIXES = (".srt", ".vtt", ".json")


def read_transcript(path: str | os.PathLike[str]) -> Transcript:
    """Its `notes` say what had to be mended."""
    text = read_text(Path(path), errors="surrogateescape")
    if not _is_only_split(text):
        text = read_text(Path(path))
    is_json = text.lstrip().startswith(("{", "["))
    transcript: Transcript = Whisper.parse(text, path) if is_json else Subtitles.parse(text, path)
    if STRAY.search(text) and transcript.text().count("\ufffd") > text.count("\ufffd"):
        note = f"{path} holds part of a character whose rest is missing. It is written as U+FFFD."
        return replace(transcript, notes=(*transcript.notes, note))
    return transcript


def _is_only_split(text: str) -> bool:
    """Whether the bytes that are no UTF-8 come from whisper.cpp, which cuts its text within characters.

    They then stand at the ends of texts. A file in another encoding has them anywhere, or lacks any sign of
    UTF-8: a whole character, the later bytes of one, or JSON.
    """
    ends = re.compile(r'\s*?(?:["\r\n]|$)')
    are_at_ends = all(
        ends.match(text, run.end()) or text[max(run.start() - 2, 0) : run.start()].rstrip(" ")[-1:] in '"\r\n'
        for run in STRAY.finditer(text)
    )
    return are_at_ends and bool(re.search(r"^\s*[{\[]|[^\x00-\x7f\udcc0-\udcff]", text))
