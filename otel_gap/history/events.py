"""Finds and stores stalls and cliffs.

They last, so they are stored with a start and an end, and not in a minute's summary.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.agent_reports import ReportedStall
from otel_gap.analysis.arrays import NS_PER_MS
from otel_gap.analysis.cliffs import Cliff, find_cliffs
from otel_gap.analysis.columns import joined
from otel_gap.analysis.endpoints import Operations
from otel_gap.analysis.partition import Part
from otel_gap.sources.limits import LATEST_NS

_STALL, _CLIFF = "stall", "cliff"
_CLIFF_EVERY_SECONDS, _CLIFF_WINDOW_SECONDS = 30, 1800
_MAX_ENTRIES = 300_000
_SAME_START_NS = 10**9  # the agent works out a stall's start anew for each report


@dataclass(frozen=True)
class StoredEvent:
    """A stall or a cliff, as it is stored."""

    kind: str
    start_ns: int
    end_ns: int
    data: bytes


def stall_event(stall: ReportedStall) -> StoredEvent:
    end_ns = min(stall.start_ns + round(stall.duration_ms * NS_PER_MS), LATEST_NS)
    return StoredEvent(_STALL, stall.start_ns, end_ns, msgspec.json.encode(stall))


class CliffWatch:
    """Looks for cliffs in the latest entry spans, since one batch is too short to show any."""

    def __init__(self) -> None:
        self._batches: deque[tuple[float, pa.Table, pa.Table]] = deque()
        self._entries = 0
        self._due = 0.0
        self._has_news = False

    def add(self, part: Part, now: float) -> None:
        self._batches.append((now, part.entries, part.timeline))
        self._entries += len(part.entries)
        self._has_news = True
        while len(self._batches) > 1 and (
            self._entries > _MAX_ENTRIES or self._batches[0][0] < now - _CLIFF_WINDOW_SECONDS
        ):
            self._entries -= len(self._batches.popleft()[1])

    def events(self, now: float) -> list[StoredEvent]:
        if now < self._due or not self._has_news or not self._entries:
            return []
        self._due, self._has_news = now + _CLIFF_EVERY_SECONDS, False
        _, entries, timelines = zip(*self._batches, strict=True)
        latest = joined(entries)
        last_ns = pc.max(latest["start_ns"]).as_py()
        return [
            StoredEvent(_CLIFF, cliff.start_ns, cliff.end_ns or last_ns, msgspec.json.encode(cliff))
            for cliff in find_cliffs(Operations(latest), timelines)
        ]


def read_stalls(events: Sequence[StoredEvent]) -> list[ReportedStall]:
    """Each once, as it was at its largest, and for as long as it is known to have lasted."""
    reports = defaultdict(list)
    for event in sorted(events, key=lambda event: event.start_ns):
        if event.kind == _STALL:
            stall = msgspec.json.decode(event.data, type=ReportedStall)
            reports[stall.service, stall.namespace, stall.environment, stall.instance, stall.root].append(
                stall
            )
    return [
        replace(
            max(same, key=lambda stall: (stall.blocked, stall.duration_ms)),
            start_ns=same[0].start_ns,
            duration_ms=max(stall.duration_ms for stall in same),
        )
        for alike in reports.values()
        for same in _by_start(alike)
    ]


def _by_start(stalls: list[ReportedStall]) -> Iterator[list[ReportedStall]]:
    same: list[ReportedStall] = []
    for stall in stalls:
        if same and stall.start_ns - same[0].start_ns > _SAME_START_NS:
            yield same
            same = []
        same.append(stall)
    yield same


def read_cliffs(events: Sequence[StoredEvent]) -> list[Cliff]:
    """The events come newest first, and the newest of those that overlap knows the most."""
    found: dict[tuple[str | None, ...], list[tuple[StoredEvent, Cliff]]] = defaultdict(list)
    for event in events:
        if event.kind == _CLIFF:
            cliff = msgspec.json.decode(event.data, type=Cliff)
            others = found[cliff.service, cliff.namespace, cliff.environment, cliff.span]
            if not any(event.start_ns <= each.end_ns and each.start_ns <= event.end_ns for each, _ in others):
                others.append((event, cliff))
    return [cliff for each in found.values() for _, cliff in each]
