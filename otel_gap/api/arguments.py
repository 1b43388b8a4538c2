"""The arguments of `analyze` as people give them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from otel_gap.analysis.selection import Selection
from otel_gap.durations import parse_duration, parse_time
from otel_gap.errors import InputError

Names = str | Sequence[str] | None


def several(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterator | list | tuple | set) else [value]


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
        services=several(service),
        spans=several(span),
        since_ns=since_ns,
        until_ns=until_ns,
        ignore=several(ignore),
    )
