"""The arguments of `analyze` as people give them."""

from collections.abc import Iterator, Sequence, Set
from datetime import datetime, timedelta
from typing import Any

from otel_gap.analysis.selection import Selection
from otel_gap.durations import parse_duration, parse_time
from otel_gap.errors import InputError

Names = str | Sequence[str] | None


def several(value: Any) -> list[Any]:
    if value is None:
        return []
    is_column = getattr(value, "ndim", None) == 1  # a Series or an array
    return list(value) if is_column or isinstance(value, Iterator | list | tuple | Set) else [value]


def texts(option: str, value: Names) -> list[str]:
    values = several(value)
    for each in values:
        if not isinstance(each, str):
            raise InputError(f"{option} takes text or a list of texts, not {type(each).__name__}")
    return values


def selection_of(
    min_gap: str | timedelta,
    service: Names,
    span: Names,
    since: str | datetime | None,
    until: str | datetime | None,
    ignore: Names,
) -> Selection:
    seconds = min_gap.total_seconds() if isinstance(min_gap, timedelta) else parse_duration(str(min_gap))
    if seconds < 0:
        raise InputError(f"the minimum gap cannot be negative, as {seconds:g} s is")
    since_ns, until_ns = (
        parse_time(moment if isinstance(moment, datetime | None) else str(moment))
        for moment in (since, until)
    )
    if since_ns and until_ns and since_ns >= until_ns:
        raise InputError(f"--since ({since}) must be earlier than --until ({until})")
    return Selection(
        min_gap_ns=round(seconds * 1e9),
        services=texts("service", service),
        spans=texts("span", span),
        since_ns=since_ns,
        until_ns=until_ns,
        ignore=texts("ignore", ignore),
    )
