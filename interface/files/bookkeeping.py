"""Columns of numbers that count rows, name them or tell the time. A name counts only if the values agree."""

import re
from enum import IntEnum

import numpy as np
from jaxtyping import Float

from .numbers import matches
from .table import Column

FEWEST_STEPS = 5
"""Fewer values may run in order, or look like dates, by chance."""

NEARLY_ALL = 0.9
"""Real columns have a repeated key, a late entry or a placeholder."""

UNIX_TIMES = [(first, 2.2 * first) for first in (1e9, 1e12, 1e15, 1e18)]
"""2001 to 2039, in seconds and in their thousandths, millionths and billionths."""

CALENDARS = [(1800, 2100), (10_000, 60_000), (2.4e6, 2.5e6), (1e8, 2.2e9), *UNIX_TIMES]
"""Years, the days of spreadsheets, Julian days, and Unix times from 1973."""

_MONTH, _DAY = "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_DATE_DIGITS = rf"(19|20)\d\d{_MONTH}{_DAY}(\d\d){{0,3}}|({_DAY}|[1-9])({_MONTH}|{_DAY})(19|20)\d\d"
_SHORT_DATE_DIGITS = rf"(19|20)\d\d{_MONTH}|\d?\d{_MONTH}{_DAY}"

# The patterns of names see lower-case words with single spaces between them.
_RESULT = re.compile(r"(cluster|state|regime)( \d+)?")
_MEMBERSHIP = re.compile(r"p (cluster|state|regime)( \d+)+")
_LABEL = re.compile(r"labels?|class|truth|group|category")
_DATE = re.compile(
    r"(?!.*\b(to|at|per|since|candi|man) ?date$)(.*date|date .*|.*time ?stamp|.* at|datetime|datum|dob)"
)
_TICK = "(t|ts|time|year|month|week|day|epoch|frame|step|tick|sample|elapsed|seconds?|sec|ms)"
_CLOCK = re.compile(rf"{_TICK}( ({_TICK}|[mnu]?s|min|h))*")
_TIMED = re.compile(rf"(?!.*\bper\b)(.* {_TICK}( ([mnu]?s|min|h))?|time .*)")
_OWNER = "(account|client|customer|device|invoice|item|member|order|patient|product|session|subject|user)"
_KEY = re.compile(rf"(.* |{_OWNER})?(id|uid|uuid|idx)|id .*|(row )?index|unnamed \d+|index level \d+|")
_ADDRESS = re.compile(r"(.* )?(zip|plz|(zip|post|postal) ?code|(tele)?phone|ssn|isbn|ean|sku)( no| number)?")
_NUMBERED = re.compile(
    r"(?!.*(acid|aid|bid|fluid|grid|humid|hybrid|lipid|liquid|[nrv]oid|solid|valid|covid)$)"
    rf"(.*id|(.* |{_OWNER})?(no|nr|num|number|code|key)|serial|{_OWNER})"
)


class Belief(IntEnum):
    """A column is left out from LIKELY up, and gets a warning below SURE."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


Values = Float[np.ndarray, " n"]


def _belief(sure: object = False, likely: object = False, possible: object = False) -> Belief:
    return Belief.SURE if sure else Belief.LIKELY if likely else Belief.POSSIBLE if possible else Belief.NONE


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("#", " no ")
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()


def _are_whole(values: Values) -> bool:
    return bool((values == values.round()).all())


def _lie_in(values: Values, spans: list[tuple[float, float]]) -> bool:
    return any(((low <= values) & (values <= high)).mean() >= NEARLY_ALL for low, high in spans)


def _earlier_result(name: str, values: Values) -> Belief:
    is_label = _RESULT.fullmatch(name) and _are_whole(values)
    return _belief(is_label or (_MEMBERSHIP.fullmatch(name) and _lie_in(values, [(0, 1)])))


def _labels(name: str, values: Values) -> Belief:
    is_named = _LABEL.fullmatch(name) and _are_whole(values)
    return _belief(is_named and len(np.unique(values)) <= max(len(values) / 2, 10), possible=is_named)


def _calendar(name: str, values: Values, column: Column) -> Belief:
    """Dates, which need be in no order."""

    def spell(digits: str) -> bool:
        found = matches(column.numbers.plain, rf"^\s*({digits})(\.0*)?\s*$")
        return found.sum() >= NEARLY_ALL * column.numbers.count

    is_dated, is_timed = _DATE.fullmatch(name), _CLOCK.fullmatch(name) or _TIMED.fullmatch(name)
    is_unix, are_many = _lie_in(values, UNIX_TIMES), len(values) > FEWEST_STEPS
    are_dates = _are_whole(values) and spell(_DATE_DIGITS)
    are_short = _are_whole(values) and len(np.unique(values)) > 1 and spell(_SHORT_DATE_DIGITS)
    return _belief(
        (are_dates and are_many)
        or ((is_dated or is_timed) and (are_dates or are_short or is_unix))
        or (is_dated and _lie_in(values, CALENDARS)),
        are_dates,
        is_dated or (are_many and (is_unix or are_short)),
    )


def _clock(name: str, values: Values) -> Belief:
    """Times that run one way. A clock may restart with each sequence, but takes no small step back."""
    steps = np.diff(values)
    moves = steps[steps != 0]
    if len(steps) < FEWEST_STEPS or not len(moves):
        return Belief.NONE
    moves = moves if (moves > 0).mean() >= 0.5 else -moves
    onward = (moves > 0).mean()
    is_named = onward >= 0.75 and (_CLOCK.fullmatch(name) or _DATE.fullmatch(name))
    only_restarts = (moves[moves < 0] < -np.median(moves)).all()
    return _belief(
        (is_named and only_restarts) or (onward >= NEARLY_ALL and _lie_in(values, UNIX_TIMES)),
        is_named or (onward >= NEARLY_ALL and _TIMED.fullmatch(name)),
    )


def _identifier(name: str, values: Values) -> Belief:
    """Whole numbers that seldom repeat or, where they do, are long and all of one length."""
    if not _are_whole(values) or (values < 0).mean() > 1 - NEARLY_ALL:
        return Belief.NONE
    are_distinct = len(np.unique(values)) >= NEARLY_ALL * len(values)
    digits = {len(f"{value:.0f}") for value in (values.min(), values.max())}
    length = digits.pop() if len(digits) == 1 else 0
    is_key = _KEY.fullmatch(name) and (name or np.diff(values).all())
    is_address, is_numbered = _ADDRESS.fullmatch(name), _NUMBERED.fullmatch(name)
    is_suspect = len(values) > FEWEST_STEPS and are_distinct and (name.endswith("index") or length >= 8)
    return _belief(
        (is_key and are_distinct) or (is_address and np.median(values) >= 1000),
        is_key or (is_numbered and (are_distinct or length >= 4)),
        is_address or is_numbered or is_suspect,
    )


def _counter(values: Values) -> Belief:
    steps = np.diff(values)
    if len(steps) < FEWEST_STEPS:
        return Belief.NONE
    # A share, because a counter has gaps and restarts with each sequence.
    usual, distinct = np.median(steps), len(np.unique(values))
    is_even = usual and (np.abs(steps - usual) <= 0.05 * abs(usual)).mean() >= 0.8 and distinct > 2
    is_shuffled = _are_whole(values) and np.ptp(values) == len(steps) and distinct == len(values)
    # Two groups may as well be a switch that is thrown once.
    counts_groups = (
        values[0] in (0, 1) and np.isin(steps, (0, 1)).all() and (values == values[0]).mean() < 0.8
    )
    return _belief(is_even or is_shuffled or (counts_groups and distinct > 2), counts_groups)


def judge(column: Column, values: Values, has_header: bool) -> tuple[str, Belief]:
    """What a column is if it is no measurement, and how sure that is. `values` are in the model's order."""
    name, values = _words(column.heading), values[np.isfinite(values)]
    if not len(values):
        return "", Belief.NONE
    beliefs = {
        "an earlier result": _earlier_result(name, values),
        "labels": _labels(name, values),
        "a time stamp": max(_calendar(name, values, column), _clock(name, values)),
        "an identifier": _identifier(name, values) if has_header else Belief.NONE,
        "a counter" if _are_whole(values) else "evenly spaced": _counter(values),
    }
    return max(beliefs.items(), key=lambda pair: pair[1])
