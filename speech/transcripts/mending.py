"""Faults that recognisers leave in a transcript. Each is mended where it stands, so the rest is not lost."""

import re
from collections.abc import Sequence

Times = tuple[float | None, float | None]

STRAY = re.compile("[\udc80-\udcff]+")
"""Bytes that are no UTF-8, as Python's "surrogateescape" keeps them."""

_CONTINUATION = re.compile("\\s*([\udc80-\udcbf]+)")


def rejoined(texts: Sequence[str]) -> list[str]:
    """A character whose bytes are split between texts goes to the first. Other stray bytes become U+FFFD."""
    whole, owner = list(texts), None
    for place, text in enumerate(texts):
        if owner is not None and (rest := _CONTINUATION.match(text)):
            whole[owner], whole[place] = whole[owner] + rest[1], text[rest.end() :]
        if whole[place]:
            owner = place if STRAY.match(text[-1]) else None
    return [
        STRAY.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="replace"), text)
        for text in whole
    ]


def placed(times: Sequence[Times], start: float = 0.0, end: float | None = None) -> list[tuple[float, float]]:
    """Reversed times are put in order. Missing ones span the gap between their neighbours'."""
    flat = [each for pair in times for each in pair]
    before, after = _carried(start, flat), _carried(end, flat[::-1])[::-1]
    spans = []
    for (_, given), first, last in zip(times, before[::2], after[1::2], strict=True):
        first = first or 0.0
        last = max(first, last or 0.0) if given is None else given
        spans.append((max(min(first, last), 0.0), max(first, last, 0.0)))
    return spans


def _carried(first: float | None, values: list[float | None]) -> list[float | None]:
    filled = [first]
    for value in values:
        filled.append(filled[-1] if value is None else value)
    return filled[1:]


def notes_on(times: Sequence[Times], name: object) -> tuple[str, ...]:
    """What the user should know of these cues. A last one that was cut off often has no end."""
    faulty = [
        number
        for number, (start, end) in enumerate(times, 1)
        if start is None or (number < len(times) if end is None else end < start)
    ]
    if not faulty:
        return ()
    where = f"{len(faulty)} cue(s) of {name}, first number {faulty[0]},"
    return (f"{where} have missing or reversed times, so their speakers are less sure.",)
