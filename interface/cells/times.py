"""A column of times as dates, durations or numbers. What can be read in two ways is refused."""

import re
import warnings

import numpy as np
import pandas as pd
from jaxtyping import Int

LAST_YEAR = 2040
"""A year of two digits lies in the hundred that end here."""

_PART = r"(\d\d?|[^\W\d]{3,9})"
_DATE = rf"^{_PART}[-/. ]+{_PART}[-/., ]+(\d{{4}}|\d\d?)((?:[T ,].*)?)$"
_DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZONE = r":\d\d(?:\.\d+)?\s*(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"


def _steps(times: pd.Series, subject: Int[np.ndarray, " n"]) -> pd.Series:
    return times.groupby(subject).diff()


def _turns(times: pd.Series, subject: Int[np.ndarray, " n"]) -> int:
    """How many steps go against the direction of the rest."""
    steps = _steps(times, subject).dt.total_seconds()
    return min((steps < 0).sum(), (steps > 0).sum())


def _numbers(numbers: pd.Series) -> pd.Series:
    """As they are, unless all are the digits of dates, such as 20240301."""
    if numbers.hasnans or not np.isfinite(numbers).all() or (numbers != numbers.round()).any():
        return numbers
    whole = numbers.astype(np.int64)
    first, last = str(whole.min()), str(whole.max())
    if len(first) == len(last) in _DIGITS and first >= "1800" and last < "2200":
        dates = pd.to_datetime(whole.astype(str), format=_DIGITS[len(first)], errors="coerce")
        return whole if dates.hasnans else dates
    return whole


def _dates(text: pd.Series) -> pd.Series:
    """Dates with a year of four digits. They keep their zone, or are in UTC if their offsets differ."""
    zones = text.str.extract(_ZONE)[0][text.str.contains(r"\d", na=False)]
    if zones.hasnans and zones.notna().any():
        raise ValueError("has times with a zone and times without. Give all of them one, or none")
    options = {"errors": "coerce", "utc": zones.nunique() > 1}
    dates = pd.to_datetime(text, format="ISO8601", **options)
    if dates.hasnans:
        dates = pd.to_datetime(text.where(text.str.contains(r"\d{4}", na=False)), format="mixed", **options)
    return dates


def _unwrapped(times: pd.Series, subject: Int[np.ndarray, " n"], dial: str) -> pd.Series:
    """A clock that passes midnight goes on into a second day, if its times then run one way."""
    turn, steps = pd.Timedelta(dial), _steps(times, subject)
    turns = ((steps < -turn / 2).astype(int) - (steps > turn / 2)).groupby(subject).cumsum()
    unwrapped = times + (turns - turns.groupby(subject).transform("min")) * turn
    return unwrapped if times.max() < turn and not _turns(unwrapped, subject) else times


def _of_day(text: pd.Series, subject: Int[np.ndarray, " n"]) -> pd.Series:
    """Clock times, as durations."""
    if text.str.contains("(?i)[ap]m$").any():
        dates = pd.to_datetime(text, format="mixed", errors="coerce")
        return _unwrapped(dates - dates.dt.normalize(), subject, "1D")
    if text.str.fullmatch(r"\d+:\d\d").any():
        raise ValueError("may be hours and minutes, or minutes and seconds. Write 01:40:00 or 00:01:40")
    times = pd.to_timedelta(text.where(text.str.count(":") > 1, "0:" + text), errors="coerce")
    return _unwrapped(times, subject, "1D")


def _year(digits: pd.Series) -> pd.Series:
    year = pd.to_numeric(digits, errors="coerce").astype("Int64")
    return year.mask(year < 100, LAST_YEAR - (LAST_YEAR - year) % 100).astype("string")


def _in_likeliest_order(parts: pd.DataFrame, subject: Int[np.ndarray, " n"]) -> pd.Series:
    """With the day, the month or a short year first: whichever gives real dates that run one way."""
    is_short = (parts[2].str.len() < 4).any()
    readings = []
    for year, month, day in [(2, 1, 0), (2, 0, 1), (0, 1, 2)][: 3 if is_short else 2]:
        # pandas would take a month above 12 for the day.
        fits = parts[year].str.fullmatch(r"\d{2,4}") & parts[day].str.isdigit()
        fits &= ~parts[month].str.fullmatch(r"1[3-9]|[2-9]\d")
        text = _year(parts[year]) + "-" + parts[month] + "-" + parts[day] + parts[3]
        readings.append(_dates(text.where(fits.fillna(False))))
    faults = [(each.isna().sum(), _turns(each, subject)) for each in readings]
    best, *tied = (each for each, own in zip(readings, faults, strict=True) if own == min(faults))
    if not best.hasnans and not all(best.equals(each) for each in tied):
        which = "the day, the month or the year" if is_short else "the day or the month"
        raise ValueError(f"may have {which} first. Write dates with the year first, as in 2024-01-31")
    if is_short and best.sort_values().diff().max() > pd.Timedelta(days=50 * 365):
        raise ValueError("has years whose century is in doubt. Write them with four digits")
    return best


def _text(text: pd.Series, subject: Int[np.ndarray, " n"]) -> pd.Series:
    def are_mostly(pattern: str) -> bool:
        return text.str.fullmatch(pattern, flags=re.IGNORECASE).mean() > 0.5

    if are_mostly(r"[-+]?\d+\.?\d*"):
        return _numbers(pd.to_numeric(text, errors="coerce").astype(float))
    if are_mostly(r"\d+(:\d\d){1,2}(\.\d+)?( ?[ap]m)?"):
        return _of_day(text, subject)
    if are_mostly(r"-?\d+ days?\b.*"):
        return pd.to_timedelta(text, errors="coerce")
    if are_mostly(_DATE):
        return _in_likeliest_order(text.str.extract(_DATE), subject)
    if are_mostly(rf"{_PART}[-/. ']+{_PART}"):
        parts = text.str.extract(r"^([^\W\d]+)\W+(\d\d)$")
        months = _dates(parts[0] + " " + _year(parts[1]))
        # Days of a month, taken for years, would lie a year apart.
        if months.dt.year.nunique() > 1 and _steps(months, subject).abs().max() < pd.Timedelta(days=200):
            return months
        raise ValueError("may lack the year or the day. Write dates in full, as in 2024-01-31")
    return _dates(text)


def _as_written(text: pd.Series, written: str, subject: Int[np.ndarray, " n"]) -> pd.Series:
    """By a format of `strptime`. One that has no date gives durations."""
    is_zoned = "%z" in written and text.str.extract(_ZONE)[0].nunique() > 1
    dates = pd.to_datetime(text, format=written, errors="coerce", utc=is_zoned)
    if "%y" in written:
        dates = dates.mask(dates.dt.year > LAST_YEAR, dates - pd.DateOffset(years=100))
    if re.search("%[YyGmbBdj]", written):
        return dates
    return _unwrapped(dates - dates.dt.normalize(), subject, "1D" if re.search("%[HI]", written) else "1h")


def parse(column: pd.Series, subject: Int[np.ndarray, " n"], written: str | None = None) -> pd.Index:
    """The times, which are missing where a cell holds none. Each row's `subject` helps to settle doubts.

    `written` is a format of `strptime`, which leaves none.
    """
    name, column = column.name, column.reset_index(drop=True)
    if isinstance(column.dtype, pd.ArrowDtype | pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    elif column.dtype.kind in "iuf":
        column = _numbers(column.astype(float if column.hasnans or column.dtype.kind == "f" else np.int64))
    elif column.dtype.kind not in "Mm":
        text = column.astype("string").str.strip()
        try:
            with warnings.catch_warnings(action="ignore"):
                column = _as_written(text, written, subject) if written else _text(text, subject)
        except ValueError as error:
            raise ValueError(
                f"Column {name!r}, with times such as {text.dropna().iloc[0]!r}, {error}. "
                "The commands also take --time-format, and Python takes the result of pandas.to_datetime."
            ) from None
    return pd.Index(column, name="time")
