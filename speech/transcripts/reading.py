"""A transcript of any kind, told by its content."""

import os
from pathlib import Path

from ..text import read_text
from .subtitles import Subtitles
from .whisper import Whisper

Transcript = Subtitles | Whisper

SUFFIXES = (".srt", ".vtt", ".json")


def read_transcript(path: str | os.PathLike[str]) -> Transcript:
    text = read_text(Path(path))
    return (Whisper if text.lstrip().startswith(("{", "[")) else Subtitles).parse(text, path)
