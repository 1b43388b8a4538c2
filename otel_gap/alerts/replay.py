"""How often a rule would have fired, had Prometheus evaluated it each minute of an export."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from otel_gap.alerts.conditions import MIN_CALLS, MIN_HITS
from otel_gap.alerts.observed import Seconds

Minutes = NDArray[np.int64]

# How long an alert keeps its service's other rules quiet after it has ended.
AFTER_PEER_MINUTES = 5
AFTER_PAGE_MINUTES = 30  # a warning's window still holds the incident


@dataclass(frozen=True, eq=False)
class FiringSeries:
    """The minutes in which one series meets a rule's condition."""

    rule: str
    pages: bool
    minutes: Minutes


def when_happened(events: Seconds, minutes: int) -> Minutes:
    """The minutes whose window holds an event. One wrong timestamp can make an export span decades."""
    first = np.unique(np.ceil(events / 60).astype(np.int64))
    return np.unique(first[:, None] + np.arange(minutes))


def when_share(events: Seconds, calls: Seconds, windows: tuple[int, ...], above: float) -> Minutes:
    at, shares = _shares(events, calls, windows)
    return at[shares > above]


def count_alerts(series: Iterable[FiringSeries]) -> Counter[str]:
    """How often each rule begins to fire on one service, which has one alert at a time. Pages come first."""
    met_at = defaultdict(list)
    for each in series:
        for minute in each.minutes.tolist():
            met_at[minute].append(each)
    began: Counter[str] = Counter()
    last: dict[bool, tuple[FiringSeries, int]] = {}  # the latest page, and the latest warning

    def recent(pages: bool, minutes: int) -> FiringSeries | None:
        return last[pages][0] if pages in last and minute - last[pages][1] <= minutes else None

    for minute, met in sorted(met_at.items()):
        for pages in (True, False):
            if not pages and recent(True, AFTER_PAGE_MINUTES):
                continue
            going_on, peer = recent(pages, 1), recent(pages, AFTER_PEER_MINUTES)
            free = [each for each in met if each.pages == pages and (not peer or peer.rule == each.rule)]
            if going_on and going_on in free:
                last[pages] = going_on, minute
            elif free:
                last[pages] = free[0], minute
                began[free[0].rule] += 1
    return began


def highest_share(events: Seconds, calls: Seconds, windows: tuple[int, ...]) -> float:
    return float(_shares(events, calls, windows)[1].max(initial=0))


def _shares(events: Seconds, calls: Seconds, windows: tuple[int, ...]) -> tuple[Minutes, Seconds]:
    """The lowest of the windows' shares, at each minute at which the guard passes and it is not zero."""
    at = when_happened(events, min(windows))
    longest = windows[0]
    at = at[(_within(events, at, longest) >= MIN_HITS) & (_within(calls, at, longest) >= MIN_CALLS)]
    shares = [_within(events, at, size) / np.maximum(_within(calls, at, size), 1) for size in windows]
    return at, np.min(shares, axis=0)


def _within(times: Seconds, at: Minutes, minutes: int) -> NDArray[np.int64]:
    return np.searchsorted(times, at * 60, "right") - np.searchsorted(times, (at - minutes) * 60, "right")
