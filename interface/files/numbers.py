"""How a table writes its numbers: the decimal mark, groups of thousands, and missing values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

SAMPLE = 2000
"""The decimal mark is judged on this many cells of a column. A cell that then disagrees is reported."""

_GROUPS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_PATTERNS = {
    mark: (
        f"(?i)^[-+−]?((([0-9]+|[1-9][0-9]?[0-9]?({group}[0-9]{{3}})+)([{mark}][0-9]*)?|[{mark}][0-9]+)"
        "(e[-+−]?[0-9]+)?|inf|infinity|∞)$"
    )
    for mark, group in _GROUPS.items()
}
_EITHER = re.compile("|".join(pattern.removeprefix("(?i)") for pattern in _PATTERNS.values()), re.IGNORECASE)
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return _EITHER.match(cell.strip()) is not None


def matches(cells: pa.ChunkedArray, pattern: str) -> Bool[np.ndarray, " n"]:
    return np.asarray(pc.match_substring_regex(cells, pattern))


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column read as numbers. `plain` is its text with decimal points and no groups of thousands."""

    values: Float[np.ndarray, " n"]
    is_word: Bool[np.ndarray, " n"]
    plain: pa.ChunkedArray

    @property
    def count(self) -> int:
        return int((~np.isnan(self.values)).sum())


def _is_missing(trimmed: pa.ChunkedArray, missing: frozenset[str]) -> Bool[np.ndarray, " n"]:
    return np.asarray(pc.is_in(pc.utf8_lower(trimmed), pa.array(missing)))


def _are_addresses(trimmed: pa.ChunkedArray) -> bool:
    """Whether a column holds IP addresses, some of which would pass for numbers with groups of thousands."""
    addresses = matches(trimmed, rf"^({_OCTET}\.){{3}}{_OCTET}$").sum()
    return bool(addresses and 2 * addresses > matches(trimmed, r"^\d").sum())


def parse(cells: pa.ChunkedArray, mark: str, missing: frozenset[str]) -> Numbers:
    text = pc.utf8_trim_whitespace(cells)
    is_missing = _is_missing(text, missing)
    fits = matches(text, _PATTERNS[mark]) & ~is_missing & (mark == "." or not _are_addresses(text))
    if matches(text, f"[^-+0-9eE{'.' * (mark == '.')}]")[fits].any():
        text = pc.replace_substring_regex(text, _GROUPS[mark], "")
        for written, plain in ((",", "."), ("−", "-"), ("∞", "inf")):
            text = pc.replace_substring(text, written, plain)
        cells = pc.if_else(fits, text, cells)
    values = np.asarray(pc.cast(pc.if_else(fits, text, "nan"), pa.float64()))
    # A code such as -999 is missing however it is written.
    codes = [float(word) for word in missing if re.match(r"-?\d+\.?\d*(e[-+]?\d+)?$", word)]
    codes += [np.inf, -np.inf] * ("inf" in missing)
    return Numbers(np.where(np.isin(values, codes), np.nan, values), ~fits & ~is_missing, cells)


def decimal_marks(
    columns: Sequence[pa.ChunkedArray],
    stored: Sequence[Bool[np.ndarray, " n"]],
    separator: str | None,
    missing: frozenset[str],
) -> list[str | None]:
    """Each column's decimal mark, by its own text or else by the table's, or None where nothing settles it.

    Cells that the file `stored` as numbers say nothing of how its text is written.
    """
    own, doubts, is_comma_separated = [], [], separator == "," and len(columns) > 1
    for column, is_stored in zip(columns, stored, strict=True):
        trimmed = pc.utf8_trim_whitespace(column)
        filled = np.flatnonzero(~_is_missing(trimmed, missing) & ~is_stored)
        cells = trimmed.take(filled[:: len(filled) // SAMPLE + 1])
        point, comma = (matches(cells, _PATTERNS[mark]) for mark in ".,")
        has_a_say = 2 * (point | comma).sum() >= len(cells) and not _are_addresses(cells)
        lead = int(point.sum() - comma.sum()) if has_a_say else 0
        own.append("." if lead > 0 else "," if lead < 0 else None)
        # 1,234 is always in doubt. 1.234 is only beside 950, and not where commas separate the cells.
        mixed = (
            not is_comma_separated
            and matches(cells, "[.]")[point].any()
            and matches(trimmed, r"^-?\d+$").any()
        )
        doubts.append(mixed or matches(cells, ",")[point].any())
    shared = set(own) - {None}
    common = shared.pop() if len(shared) == 1 else None
    return [mark or (common if doubt or common else ".") for mark, doubt in zip(own, doubts, strict=True)]


def in_one_notation(
    cells: pa.ChunkedArray, is_stored: Bool[np.ndarray, " n"], mark: str | None
) -> tuple[pa.ChunkedArray, str | None]:
    """A column whose stored numbers, which have points, are written as the numbers in its text are."""
    if mark != "," or not is_stored.any():
        return cells, mark
    text = pc.utf8_trim_whitespace(cells.filter(~is_stored))
    if not (matches(text, _PATTERNS[","]) & matches(text, "[.,]")).any():
        return cells, "."
    return pc.if_else(is_stored, pc.replace_substring(cells, ".", ","), cells), mark
