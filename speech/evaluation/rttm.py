"""NIST's text formats: RTTM for turns, and UEM for the regions to score."""

import math
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..text import read_text
from ..turns import Turn

Regions = Float[np.ndarray, "regions 2"]

_OTHER_RECORDS = frozenset(
    "SPKR-INFO SEGMENT NOSCORE NO_RT_METADATA LEXEME NON-LEX NON-SPEECH FILLER EDIT IP SU CB A/P".split()  # noqa: SIM905
)


def field(name: str) -> str:
    """A name as one RTTM field: no white space, and one spelling for each accented letter."""
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return re.sub(r"\s", "_", unicodedata.normalize("NFC", printable))


def distinct_fields(names: Iterable[str]) -> dict[str, str]:
    """A field of its own for each name. "Ann Lee" becomes Ann_Lee-2 if somebody else is called Ann_Lee."""
    fields: dict[str, str] = {}
    for name in sorted(set(names), key=lambda name: (name != field(name), name)):
        numbered = (f"{field(name)}-{number}" for number in count(2))
        fields[name] = next(each for each in chain([field(name)], numbered) if each not in fields.values())
    return fields


def format_rttm(recording: str, turns: Iterable[Turn], absent: Iterable[str] = ()) -> str:
    """One SPEAKER record for each turn, with its confidence if it has one.

    Different names stay different without their spaces, also from those of the `absent` people.
    """
    turns = list(turns)
    fields = distinct_fields([*absent, *(turn.speaker for turn in turns)])
    # Rounding both ends keeps neighbouring turns from overlapping by a millisecond.
    return "".join(
        f"SPEAKER {field(recording)} 1 {turn.start:.3f} {round(turn.end, 3) - round(turn.start, 3):.3f} "
        f"<NA> <NA> {fields[turn.speaker]} {_share(turn.confidence)} <NA>\n"
        for turn in turns
    )


def _share(confidence: float) -> str:
    return "<NA>" if math.isnan(confidence) else f"{confidence:.3f}"


def _lines(path: str | os.PathLike[str], suffix: str) -> Iterator[tuple[str, list[str]]]:
    """Where each line is, and its fields, for a file or for a folder's files with this suffix."""
    files = [Path(path)]
    if files[0].is_dir():
        files = sorted(file for file in files[0].iterdir() if file.suffix.lower() == suffix)
        if not files:
            raise ValueError(f"The folder {path} holds no {suffix} file.")
    for file in files:
        for number, line in enumerate(read_text(file).splitlines(), 1):
            fields = re.sub(r"(^\s*[#;]|\s;;).*", "", line).split()
            if fields:
                yield f"{file}, line {number}", fields


def _seconds(text: str, place: str) -> float:
    try:
        seconds = float(text.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{place}: {text!r} is not a time in seconds. Names may hold no spaces.")
    return seconds


def _confidence(text: str) -> float:
    return float(text) if re.fullmatch(r"0?\.\d+|0", text) else 1.0


def read_rttm(path: str | os.PathLike[str]) -> dict[str, list[Turn]]:
    """The turns of each recording in an RTTM file, or in a folder of them, in order of time.

    Tabs, CRLF, UTF-16, decimal commas and comments after ``;;`` or ``#`` are accepted. NIST's other record
    types are ignored, and other lines are skipped with a warning. A bad time, or a name with a space, raises
    a `ValueError` that names the line.
    """
    recordings, strays = defaultdict(list), []
    for place, fields in _lines(path, ".rttm"):
        kind = fields[0].upper()
        if kind == "SPEAKER":
            if len(fields) < 8:
                raise ValueError(f"{place}: a SPEAKER record needs 8 to 10 fields, not {len(fields)}.")
            start, length = (_seconds(text, place) for text in fields[3:5])
            if len(fields) > 10 or fields[5][0].isdigit():
                raise ValueError(f"{place}: the fields are out of place. Names may hold no spaces.")
            turn = Turn(start, round(start + length, 9), fields[7], _confidence("".join(fields[8:9])))
            recordings[field(fields[1])].append(turn)
        elif kind not in _OTHER_RECORDS:
            strays.append(place)
    if strays and not recordings:
        raise ValueError(f"{strays[0]} is not an RTTM record, which starts with SPEAKER and a space or tab.")
    if strays:
        warnings.warn(f"Skipped {len(strays)} line(s) that are not RTTM, first {strays[0]}.", stacklevel=2)
    return {name: sorted(turns) for name, turns in recordings.items()}


def read_uem(path: str | os.PathLike[str]) -> dict[str, Regions]:
    """The (start, end) regions of each recording in a UEM file, or in a folder of them."""
    recordings = defaultdict(list)
    for place, fields in _lines(path, ".uem"):
        if len(fields) != 4:
            raise ValueError(f"{place}: a UEM line has 4 fields: recording, channel, start and end.")
        start, end = (_seconds(text, place) for text in fields[2:])
        if end < start:
            raise ValueError(f"{place}: the region ends before it starts.")
        recordings[field(fields[0])].append((start, end))
    return {name: united(regions) for name, regions in recordings.items()}


def united(regions: Iterable[tuple[float, float]]) -> Regions:
    """The same stretches of time, sorted, with those that overlap joined and empty ones dropped."""
    joined: list[list[float]] = []
    for start, end in sorted(regions):
        if joined and start < joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        elif end > start:
            joined.append([start, end])
    return np.array(joined, float).reshape(-1, 2)
