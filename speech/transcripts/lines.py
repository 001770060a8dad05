"""Stretches of text with their times, and who says them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..turns import Turn

REACH = 2.0
"""Seconds. Text outside every turn goes to the nearest within this, since recognisers' times are rough."""

READABLE = 7.0
"""Seconds: about the longest that a subtitle is shown."""


class Line(NamedTuple):
    """A word or more of a transcript. `speaker` is None where nobody was heard."""

    start: float
    end: float
    text: str
    speaker: str | None = None


class Speakers:
    """Answers who talks in a span of time."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._names, self._owners = np.unique([turn.speaker for turn in turns], return_inverse=True)
        self._starts, self._ends = np.array([turn[:2] for turn in turns], float).reshape(-1, 2).T

    def of(self, start: float, end: float, favourite: str | None = None) -> str | None:
        """Whoever talks longest in it. Where two talk all through it, the `favourite` goes on."""
        shared = np.minimum(self._ends, max(end, start + 0.01)) - np.maximum(self._starts, start)
        if shared.max(initial=-np.inf) < -REACH:
            return None
        if shared.max() <= 0:
            return str(self._names[self._owners[shared.argmax()]])
        seconds = np.bincount(self._owners, shared.clip(0))
        return str(self._names[(seconds * np.where(self._names == favourite, 1.001, 1)).argmax()])

    def label(self, line: Line, words: Iterable[Line]) -> tuple[Line, list[Line]]:
        """A line and each of its words, with their speakers."""
        whole = self.of(line.start, line.end)
        return line._replace(speaker=whole), [
            w._replace(speaker=self.of(w.start, w.end, whole)) for w in words
        ]


def joined(words: Iterable[Line]) -> list[Line]:
    """A line for each run of words with one speaker. Words bring their own spaces."""
    runs = (list(run) for _, run in groupby(words, lambda word: word.speaker))
    return [
        Line(run[0].start, max(word.end for word in run), "".join(word.text for word in run), run[0].speaker)
        for run in runs
    ]


def sentences(words: Iterable[Line]) -> Iterator[list[Line]]:
    """Words that come without segments, cut at each long pause, and at a sentence's end in a long line."""
    run: list[Line] = []
    for word in words:
        is_full = run and word.end - run[0].start > READABLE and run[-1].text.endswith(tuple(".?!。？！؟।"))
        if is_full or (run and word.start - run[-1].end > REACH):
            yield run
            run = []
        run.append(word)
    yield run
