"""The line, stack and profile of one cause in one gap, from all the events that have that cause there."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from otel_gap.analysis.arrays import NS_PER_MS
from otel_gap.analysis.recorded.activities import Activity
from otel_gap.analysis.recorded.threads import Overlaps
from otel_gap.analysis.recorded.timeline import Timeline
from otel_gap.conventions import Basis, Cause

_OF_ACTIVITY = ("basis", "detail", "phase", "waits_for")
_CODE = ("code_function", "code_file", "code_line")  # in the order of a `Frame`
DESCRIBED = (*_OF_ACTIVITY, *_CODE, "holder", "stacktrace", "profile")
_MAX_PROFILED = 6


def describe(timeline: Timeline, found: Overlaps, activities: list[Activity], gap_ns: int) -> dict[str, Any]:
    """Columns of the evidence table, from the longest event of the main kind at the costliest line."""
    lengths = (found.end - found.start).tolist()
    ((code, _),) = _time_by([each.code for each in activities], lengths).most_common(1)
    rows = [row for row, each in enumerate(activities) if each.code == code]
    kinds = [(activities[row].detail, activities[row].waits_for) for row in rows]
    ((kind, _),) = _time_by(kinds, [lengths[row] for row in rows]).most_common(1)
    main = max((row for row, each in zip(rows, kinds, strict=True) if each == kind), key=lengths.__getitem__)

    activity, event = activities[main], int(found.event[main])
    columns = {name: getattr(activity, name) for name in _OF_ACTIVITY} | dict(
        zip(_CODE, code or (), strict=False)
    )
    if event >= 0:
        columns["holder"] = timeline.holder(event)
        columns["stacktrace"] = "\n".join(f"at {frame}" for frame in timeline.stack(event)) or None
    if activity.cause is Cause.CPU:
        top = _time_by([each.function or "unknown" for each in activities], lengths).most_common(
            _MAX_PROFILED
        )
        columns["profile"] = json.dumps({name: round(ns / NS_PER_MS, 2) for name, ns in top})
        samples = np.unique(found.event)
        if 2 * (timeline.end[samples] - timeline.start[samples]).sum() < gap_ns:
            columns["basis"] = Basis.INFERRED
    return columns


def _time_by(keys: Sequence[Hashable], lengths: list[int]) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for key, length in zip(keys, lengths, strict=True):
        totals[key] += length
    return totals
