"""How often a rule would have fired, had Prometheus evaluated it each minute of an export."""

import numpy as np
from numpy.typing import NDArray

from otel_gap.alerts.conditions import FEWEST_CALLS, FEWEST_HITS
from otel_gap.alerts.observed import Seconds

Minutes = NDArray[np.int64]


def times_happened(events: Seconds, minutes: int) -> int:
    """Events closer together than the window keep one alert firing."""
    return _runs(_minutes_after(events, minutes))


def times_share(events: Seconds, calls: Seconds, windows: tuple[int, ...], above: float) -> int:
    at, shares = _shares(events, calls, windows)
    return _runs(at[shares > above])


def highest_share(events: Seconds, calls: Seconds, windows: tuple[int, ...]) -> float:
    return float(_shares(events, calls, windows)[1].max(initial=0))


def _shares(events: Seconds, calls: Seconds, windows: tuple[int, ...]) -> tuple[Minutes, Seconds]:
    """The lowest of the windows' shares, at each minute at which the guard passes and it is not zero."""
    at = _minutes_after(events, min(windows))
    longest = windows[0]
    at = at[(_within(events, at, longest) >= FEWEST_HITS) & (_within(calls, at, longest) >= FEWEST_CALLS)]
    shares = [_within(events, at, size) / np.maximum(_within(calls, at, size), 1) for size in windows]
    return at, np.min(shares, axis=0)


def _minutes_after(events: Seconds, minutes: int) -> Minutes:
    """The minutes whose window holds an event. One wrong timestamp can make an export span decades."""
    first = np.unique(np.ceil(events / 60).astype(np.int64))
    return np.unique(first[:, None] + np.arange(minutes))


def _within(times: Seconds, at: Minutes, minutes: int) -> NDArray[np.int64]:
    return np.searchsorted(times, at * 60, "right") - np.searchsorted(times, (at - minutes) * 60, "right")


def _runs(minutes: Minutes) -> int:
    return int((np.diff(minutes) > 1).sum()) + 1 if len(minutes) else 0
