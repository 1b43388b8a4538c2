"""The line, stack and profile of one cause in one gap, from all the events that have that cause there."""

import json
from collections import Counter
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

import numpy as np

from otel_gap.analysis.arrays import NS_PER_MS, Ints, sum_by
from otel_gap.analysis.recorded.activities import Activity
from otel_gap.analysis.recorded.threads import Overlaps
from otel_gap.analysis.recorded.timeline import Timeline
from otel_gap.conventions import Basis, Cause

_OF_ACTIVITY = ("basis", "detail", "phase", "waits_for")
_CODE = ("code_function", "code_file", "code_line")  # in the order of a `Frame`
DESCRIBED = (*_OF_ACTIVITY, *_CODE, "holder", "stacktrace", "profile")
_KIND = attrgetter("detail", "waits_for")
_MAX_PROFILED = 6


def describe(timeline: Timeline, found: Overlaps, activity: Ints, gap_ns: int) -> dict[str, Any]:
    """Columns of the evidence table, from the longest event of the main kind at the costliest line."""
    lengths = found.end - found.start
    numbers, places = np.unique(activity, return_inverse=True)
    activities = [timeline.activities[number] for number in numbers.tolist()]
    times = dict(zip(activities, sum_by(places, lengths, len(numbers)).tolist(), strict=True))
    ((code, _),) = _time_by(lambda each: each.code, times).most_common(1)
    at_line = {each: ns for each, ns in times.items() if each.code == code}
    ((kind, _),) = _time_by(_KIND, at_line).most_common(1)
    main = max((each for each in at_line if _KIND(each) == kind), key=times.__getitem__)
    event = int(found.event[(lengths * (places == activities.index(main))).argmax()])

    columns = {name: getattr(main, name) for name in _OF_ACTIVITY} | dict(
        zip(_CODE, code or (), strict=False)
    )
    if event >= 0:
        columns["holder"] = timeline.holder(event)
        columns["stacktrace"] = timeline.stacktrace(event)
    if main.cause is Cause.CPU:
        top = _time_by(lambda each: each.function or "unknown", times).most_common(_MAX_PROFILED)
        columns["profile"] = json.dumps({name: round(ns / NS_PER_MS, 2) for name, ns in top})
        samples = np.unique(found.event)
        if 2 * (timeline.end[samples] - timeline.start[samples]).sum() < gap_ns:
            columns["basis"] = Basis.INFERRED
    return columns


def _time_by(key: Callable[[Activity], Hashable], times: dict[Activity, int]) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for activity, ns in times.items():
        totals[key(activity)] += ns
    return totals
