"""Timed words, found again in the text that they came from, which has the punctuation and the spaces."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

BATCH = 50
"""Words that are sought at once. Matching takes time by the square of their length."""

_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef\U00020000-\U0003ffff]"
)
"""Scripts without spaces between words: Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese."""


def spelt(words: Sequence[str]) -> str:
    """The text of words that come without one. Some recognisers strip their spaces."""
    if any(word != word.strip() for word in words):
        return "".join(words)
    pairs = zip(["", *words], words, strict=False)
    return "".join(word if _is_unspaced(last[-1:] + word[:1]) else f" {word}" for last, word in pairs)


def cuts(text: str, words: Sequence[str]) -> list[int]:
    """Where in the text each word's piece begins, with the space and any opening marks before it.

    A part of a word, or a mark of punctuation, shares the cut of the word that it belongs to.
    """
    places = [place for place, letter in enumerate(text) if letter.isalnum()]
    letters = "".join(text[place].lower()[0] for place in places)
    said = ["".join(letter.lower()[0] for letter in word if letter.isalnum()) for word in words]
    found = [0]
    for word, offset in zip(said, _offsets(letters, said), strict=True):
        cut = _cut(text, places[offset - 1] + 1, places[offset]) if word and 0 < offset < len(places) else 0
        found.append(max(cut, found[-1]))
    return found[1:]


def _offsets(letters: str, words: list[str]) -> list[int]:
    """Where each word begins among the letters. The two may differ, as in "$5" and "five dollars"."""
    offsets: list[int] = []
    done = 0
    for first in range(0, len(words), BATCH):
        batch = words[first : first + BATCH]
        sought, starts = "".join(batch), np.cumsum([0, *map(len, batch)])
        if not letters.startswith(sought, done):
            window = letters[done : done + 2 * len(sought) + 200]
            blocks = SequenceMatcher(None, sought, window, autojunk=False).get_matching_blocks()[:-1]
            anchors = [(a + step, b + step) for a, b, size in blocks for step in range(size)]
            anchors.append((len(sought), anchors[-1][1] + 1 if anchors else 0))
            starts = np.interp(starts, *np.transpose(anchors)).astype(int)
        offsets += (done + starts[:-1]).tolist()
        done += int(starts[-1])
    return offsets


def _cut(text: str, first: int, last: int) -> int:
    """In the gap between two letters, or 0 if they belong to one word."""
    if spaces := list(re.finditer(r"\s+", text[first:last])):
        # French sets its marks off by spaces: « Oui ! » Non.
        opening = [space for space in spaces if _is_opening(text[first + space.end()])]
        return first + (opening[0] if opening else spaces[-1]).start()
    if not _is_unspaced(text[first - 1 : last + 1]):
        return 0
    return next((place for place in range(first, last) if _is_opening(text[place])), last)


def _is_opening(mark: str) -> bool:
    return unicodedata.category(mark) in ("Ps", "Pi", "Sc")


def _is_unspaced(text: str) -> bool:
    return bool(_UNSPACED.search(text))
