"""The addresses that the served pages link to. All are relative, so that a proxy may add a prefix."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from math import ceil
from urllib.parse import urlencode

ALL_TIME = "all"  # a value of `since`
_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2}")
_LAST_SECOND = int(datetime(2261, 1, 1, tzinfo=UTC).timestamp())  # of the times that an address may have


def findings_address(parameters: Mapping[str, str | None]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value}, safe=":")
    return f"./?{query}" if query else "./"


def between(start_ns: float | None, end_ns: float) -> dict[str, str | None]:
    """`since` and `until`, widened to whole seconds."""
    since = ALL_TIME if start_ns is None else _iso(int(start_ns // 10**9))
    return {"since": since, "until": _iso(ceil(end_ns / 10**9))}


def with_dates(parameters: Mapping[str, str], now: datetime) -> dict[str, str]:
    """Dates a time of day such as 03:10: as the latest such time or, for `until`, the first after `since`."""
    dated, start = dict(parameters), None
    for name in ("since", "until"):
        if _TIME_OF_DAY.fullmatch(text := dated.get(name, "").strip()):
            clock = time.fromisoformat(text.zfill(len(text) + 2 - text.index(":")))
            moment = datetime.combine((start or now).date(), clock, UTC)
            if start and moment <= start:
                moment += timedelta(days=1)
            elif not start and moment > now:
                moment -= timedelta(days=1)
            dated[name], start = _iso(int(moment.timestamp())), moment
    return dated


def _iso(seconds: int) -> str:
    return f"{datetime.fromtimestamp(min(max(seconds, 0), _LAST_SECOND), UTC):%Y-%m-%dT%H:%M:%SZ}"
