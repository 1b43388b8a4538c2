"""Dates and times as text, to the nanosecond: ISO 8601, and the forms that tools and spreadsheets save."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from otel_gap.sources import arrays, limits

Times = NDArray[np.int64]  # nanoseconds, or one of these two:
INVALID, ABSENT = -(2**63), -(2**63) + 1

_TIME_OF_DAY = re.compile(
    r"(?:(?P<before>am|pm|上午|下午|午前|午後|오전|오후) ?)?(?<![\d+])(?:(?<=[^\d:]\d{4}:)|(?<![\d:]))"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"(?: ?(?P<after>[ap]\.? ?m\b\.?))?"
    r" ?(?:(?:utc|gmt)? ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?: [a-z]{3,5}\b)?"
    r"|(?P<zone>[a-z]{1,5})\b)?(?: ?\([^()]*\)|\[[^\[\]]*\])?",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"^(\d{8})T(\d\d)(\d\d)(\d\d)")
_DOTTED_TIME = re.compile(r"(?<=[\d,] )(\d\d?)\.(\d\d)\.(\d\d)(?=$|[.,]\d+$)")  # as in Finland and Denmark
_AFTERNOON = ("p", "下午", "午後", "오후")
_YEAR_LAST = re.compile(r"(?<![\d./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})(?:\D{1,2}(\d\d?)\D{1,2}(\d\d?)\D?|(\d\d)(\d\d))")
_ZONE_HOURS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0.0),
    **{"WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"IST": 5.5, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "BRT": -3},
}
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_MAX_LENGTH = 100


def parse_timestamp(text: str, *, day_first: bool = False) -> int:
    """Nanoseconds since 1970. A time with no zone is in UTC."""
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError
        plain = _DOTTED_TIME.sub(r"\1:\2:\3", _COMPACT.sub(r"\1T\2:\3:\4", " ".join(text.split())))
        if not (time := _TIME_OF_DAY.search(plain)):
            return _day(plain, day_first) * 86_400 * 10**9
        seconds = _day(f"{plain[: time.start()]} {plain[time.end() :]}", day_first) * 86_400 + _seconds(time)
    except (ValueError, OverflowError, KeyError):
        raise ValueError(f"{text[:40]!r} is not a time such as 2025-01-31T09:30:00.123456Z") from None
    return seconds * 10**9 + int((time["fraction"] or "").ljust(9, "0")[:9])


def _seconds(time: re.Match[str]) -> int:
    """Since the date's midnight in UTC."""
    hour, minute, second = int(time["hour"]), int(time["minute"]), int(time["second"] or 0)
    if (half := time["before"] or time["after"]) and hour <= 12:
        hour = hour % 12 + 12 * half.lower().startswith(_AFTERNOON)
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError
    if time["sign"]:
        offset = int(f"{time['sign']}1") * (int(time["hours"]) * 3600 + int(time["minutes"] or 0) * 60)
    else:
        offset = int(_ZONE_HOURS[(time["zone"] or "Z").upper()] * 3600)
    return hour * 3600 + minute * 60 + second - offset


@lru_cache(4096)
def _day(text: str, day_first: bool) -> int:
    """Days since 1970."""
    text = re.sub(r"(?:(?<=\d)[Tt]|\bat|\bum)?[ ,@:_-]*$", "", text).strip()
    if match := _YEAR_FIRST.fullmatch(text):
        found = date(*map(int, filter(None, match.groups())))
    elif match := _YEAR_LAST.fullmatch(text.removesuffix(".")):
        day, month = map(int, match.group(1, 3) if day_first else match.group(3, 1))
        found = date(int(match[4]) + 2000 * (len(match[4]) == 2), month, day)
    elif re.search(r"[A-Za-z]{3}", text):
        from dateutil.parser import parse

        # It fills in what the text lacks, which two different defaults bring to light.
        found, other = (parse(text, default=datetime(2000 + n, n, n), ignoretz=True).date() for n in (1, 3))
        if found != other:
            raise ValueError
    else:
        raise ValueError
    return found.toordinal() - _EPOCH_DAY


def dates_with_year_last(texts: Iterable[str]) -> set[str]:
    """The dates in these texts, such as `10/9/2025`, that do not say which number is the month."""
    return {match[0] for text in texts if (match := _YEAR_LAST.match(text))}


def parse_column(texts: pa.Array, reasons: dict[int, str], *, day_first: bool = False) -> Times:
    """The times in a column of text, where a null is `ABSENT`. Adds the reason for each that is `INVALID`."""
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            texts[:50].cast(pa.timestamp("ns", zone))  # a cast that fails is slow
            return arrays.filled(texts.cast(pa.timestamp("ns", zone)).view(pa.int64()), ABSENT)
    found = np.full(len(texts), ABSENT, np.int64)
    for row, text in enumerate(texts.to_pylist()):
        try:
            if text is not None:
                if not 0 <= (nanos := parse_timestamp(text, day_first=day_first)) <= limits.LATEST_NS:
                    raise ValueError("its time is not between 1970 and 2262")
                found[row] = nanos
        except ValueError as error:
            found[row], reasons[row] = INVALID, str(error)
    return found


def ends_of(starts: Times, durations: Times) -> Times:
    """An end that would overflow is negative."""
    return np.where(
        (durations == ABSENT) | (durations == INVALID), durations, np.maximum(starts, 0) + durations
    )
