"""Durations and times as people write and read them."""

import re
import time
from datetime import UTC, datetime, timedelta

from otel_gap.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
# It tries each run of digits once, since a table's cell can hold thousands.
_PART = re.compile(r"(?<!\d)(\d++\.?+\d*+|\.\d++)\s*+(ns|us|µs|ms|s|m|h|d)\s*")
_LONGEST = 100 * 365 * 86400  # keeps nanoseconds within 64 bits


def parse_duration(text: str) -> float:
    """Seconds in a text such as `100ms`, `1.5s` or `1h30m`."""
    cleaned = text.strip().lower()
    if cleaned == "0":
        return 0.0
    if not cleaned or _PART.sub("", cleaned):
        raise InputError(f"{text!r} is not a duration: give a number and a unit, such as 100ms, 1.5s or 2m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(cleaned))
    if seconds > _LONGEST:
        raise InputError(f"{text!r} is too long: the limit is 100 years")
    return seconds


def format_ms(ms: float) -> str:
    """`0.38 ms`, `250 ms`, `4.00 s` or `12.5 min`."""
    for limit, divisor, digits, unit in (
        (9.995, 1, 2, "ms"),
        (99.95, 1, 1, "ms"),
        (999.5, 1, 0, "ms"),
        (9_995, 1000, 2, "s"),
        (120_000, 1000, 1, "s"),
        (7_200_000, 60_000, 1, "min"),
    ):
        if abs(ms) < limit:
            return f"{ms / divisor:.{digits}f} {unit}"
    return f"{ms / 3_600_000:,.1f} h"


def parse_time(moment: str | datetime | None) -> int | None:
    """Unix nanoseconds of an ISO time, which is UTC unless it says otherwise, or of a duration ago."""
    if moment is None:
        return None
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip())
        except ValueError:
            try:
                return time.time_ns() - round(parse_duration(str(moment).removeprefix("-")) * 1e9)
            except InputError:
                raise InputError(
                    f"{moment!r} is not a time: give one like 2026-03-01T14:30:00Z, or how long ago, like 2h"
                ) from None
    if not 1970 <= moment.year <= 2261:
        raise InputError(f"{moment.isoformat()} is out of range: give a time from 1970 to 2261")
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000


def format_time(unix_ns: int) -> str:
    return f"{datetime.fromtimestamp(unix_ns // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"
