"""Which cells of text are missing, and which name the same category."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing"}
    | {"\\n", "?", ".", "..", "-", "--", "–", "—"}
)
"""In lower case. `\\N` is what databases export."""

ANSWERS = frozenset({"none", "nil"})
"""These are missing among numbers, and categories among text."""

MOST_CATEGORIES = 50
"""Text that has more distinct values than this is free text, unless the user names its column."""

SHORT_WORDS = ("no", "ok", "on")
"""Any other text of two letters may be a code in which case matters, as in Aa, or Co and CO."""


def spelt(cell: Any) -> str:
    """A cell as text with single spaces. A whole number has no decimals, whatever type its column has."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        cell = int(cell)
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def are_one_word(spellings: Iterable[str]) -> bool:
    """Whether texts that differ only in case are plainly the same, as Yes, yes and YES are."""
    spellings = list(spellings)
    letters = "".join(filter(str.isalpha, spellings[0])).casefold()
    is_genotype = re.fullmatch(r"((.)\2+)+", letters)
    is_word = letters in SHORT_WORDS or (len(letters) > 2 and not is_genotype)
    words = " ".join(spellings).split()
    return is_word and all(
        word in (word.lower(), word.upper(), word.title(), word.capitalize()) for word in words
    )


def variants(spellings: Iterable[str]) -> list[list[str]]:
    """The spellings of each category, in the order given."""
    by_letters = defaultdict(list)
    for spelling in dict.fromkeys(spellings):
        by_letters[spelling.casefold()].append(spelling)
    found = []
    for alike in by_letters.values():
        found += [alike] if are_one_word(alike) else [[each] for each in alike]
    return found


def warn_of_twins(names: Iterable[object], column: object) -> None:
    """Identifiers such as aB3 and Ab3 may be two, so names that look alike are never merged."""
    seen: dict[str, str] = {}
    for name in (name for name in names if isinstance(name, str)):
        first = seen.setdefault(spelt(unicodedata.normalize("NFKC", name)).casefold().rstrip("."), name)
        if first != name:
            twins = f"In column {column!r}, {first!r} and {name!r} count as two."
            warnings.warn(f"{twins} If they are one, spell them alike.", stacklevel=2)
            return


class Levels:
    """Finds a cell among a column's categories. `any_case` reads as the models of format 2 were fitted.

    For those, letter case never tells two categories apart, and a file's "none" is missing.
    """

    def __init__(self, levels: Sequence[str], any_case: bool = False) -> None:
        self._levels, self._any_case = list(levels), any_case
        self._codes = {level: code for code, level in enumerate(levels)}
        self._folded: dict[str, list[int]] = defaultdict(list)
        self._numbers: dict[float, int] = {}
        for code, level in enumerate(levels):
            self._folded[level.casefold()].append(code)
            with suppress(ValueError):
                self._numbers.setdefault(float(level), code)

    def code(self, cell: Any) -> float:
        """The cell's place among the levels: NaN if it is blank, and −1 if it is none of them."""
        if (text := spelt(cell)) in self._codes:
            return self._codes[text]
        alike = self._folded.get(text.casefold(), [])
        if len(alike) == 1 and (self._any_case or are_one_word([text, self._levels[alike[0]]])):
            return alike[0]
        with suppress(ValueError):
            return self._numbers.get(float(text), -1)
        return np.nan if not text or (self._any_case and text.lower() in ANSWERS) else -1
