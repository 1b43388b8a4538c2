"""Which of a process's recorded events belong to which span: those of its own thread, while it had it."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from otel_gap.analysis.arrays import NS_PER_MS, Bools, Ints, flagged, leader_so_far, pick, run_starts, sort_by
from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.coverage import Stretches
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.recorded.timeline import NEVER, Timeline
from otel_gap.recording import Event
from otel_gap.span_table import Kind

_CLOCK_SLACK_NS = 5 * NS_PER_MS  # between a span's clock and the recording's
_MAX_OVERRUN_NS = 20 * NS_PER_MS
MIN_SAMPLES = 4  # from which more is concluded than each says alone
_EVENT_LOOP = r"(?i)event-?loop|^reactor-http|-ELG-|I/O-\d"


@dataclass(frozen=True)
class Overlaps:
    """Where events meet stretches. Times are on the recording's clock."""

    stretch: Ints
    event: Ints  # of the timeline; -1 for one of the collector's pauses
    start: Ints
    end: Ints

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, other: Self) -> Self:
        return type(self)(*(np.append(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)))


class SpanThreads:
    """The thread of each span, and for how long the span had it.

    Every array has one row for each span of the forest, and speaks only of the given `spans`.

    A span's `thread.id` is that of the thread which began it. If that thread was then seen to wait for work,
    to begin another trace's span, or to wait on after the span had ended, the span went on elsewhere.
    """

    def __init__(self, forest: Forest, timeline: Timeline, spans: Ints, childless: Bools) -> None:
        self._forest, self._timeline = forest, timeline
        self.thread: Ints = to_numpy(forest.table["thread_id"], -1)
        # That no wait was recorded says nothing of a virtual thread.
        self.max_lost_ns: Ints = np.where(timeline.is_virtual(self.thread), 0, timeline.max_lost_ns)
        spans = spans[self.thread[spans] >= 0]
        thread = self.thread[spans]
        start, end = (forest.start - forest.shift)[spans], (forest.end - forest.shift)[spans]
        left_at, is_shared = timeline.other_traces(thread, start)

        row, event = timeline.during(thread, start, end)
        row, event = (each[timeline.kind[event] != Event.JAVA_SAMPLE] for each in (row, event))
        began, ended = timeline.start[event], timeline.end[event]
        is_idle = timeline.activities.each(timeline.activity(event), lambda activity: activity.idle)
        is_idle &= began + (ended - began) // 2 > start[row]
        np.minimum.at(left_at, row[is_idle], began[is_idle])
        is_wait = timeline.kind[event] < Event.JAVA_SAMPLE
        overruns = is_wait & (began < end[row] - _CLOCK_SLACK_NS) & (ended > end[row] + _MAX_OVERRUN_NS)
        # No thread begins a span in the middle of a wait, so the id or the clock is not this recording's.
        precedes = is_wait & (began < start[row] - _MAX_OVERRUN_NS) & (ended > start[row] + _MAX_OVERRUN_NS)
        # A loop takes up its open requests in any order.
        is_shared &= forest.labels("thread_name").at(spans).matching(_EVENT_LOOP)
        never_had = is_shared | flagged(len(spans), row[precedes])

        # A call may well be ended by another thread. What its own did until it left still counts.
        is_call = (childless & (forest.is_a(Kind.CLIENT) | forest.is_a(Kind.PRODUCER)))[spans]
        parent = forest.parent[spans]
        beside_parent = (pick(self.thread, parent, -1) == thread) & forest.in_parents_service[spans]
        parents_end = np.where(beside_parent, (forest.end - forest.shift)[parent], NEVER)
        moved = never_had | ~is_call & (
            (left_at < end - _CLOCK_SLACK_NS) | flagged(len(spans), row[overruns])
        )
        self.moved: Bools = flagged(forest.size, spans[moved])
        self._until = np.zeros(forest.size, np.int64)
        self._until[spans] = np.where(moved, 0, np.minimum(left_at, np.where(is_call, parents_end, NEVER)))

    def overlaps(self, stretches: Stretches) -> Overlaps:
        owner, timeline = stretches.owner, self._timeline
        start = stretches.start - self._forest.shift[owner]
        end = np.minimum(stretches.end - self._forest.shift[owner], self._until[owner])
        rows = np.flatnonzero(end > start)
        row, event = timeline.during(self.thread[owner[rows]], start[rows], end[rows])
        row = rows[row]
        found = Overlaps(
            row,
            event,
            np.maximum(timeline.start[event], start[row]),
            np.minimum(timeline.end[event], end[row]),
        )
        return found.take(found.end > found.start)

    def innermost(self, stretches: Stretches, found: Overlaps) -> Overlaps:
        """Where several spans are open on a thread, its time is that of the one which began last."""
        owner = stretches.owner[found.stretch]
        found = found.take(sort_by(found.event, -self._forest.start[owner], -owner, found.start))
        taken_until = np.roll(found.end[leader_so_far(found.event, found.end)], 1)
        start = np.where(run_starts(found.event), found.start, np.maximum(found.start, taken_until))
        return Overlaps(found.stretch, found.event, start, found.end).take(found.end > start)

    def with_lost_samples(self, stretches: Stretches, found: Overlaps) -> Overlaps:
        """Where a thread was sampled again and again, and seen at nothing else, it ran in between too."""
        timeline, found = self._timeline, found.take(sort_by(found.stretch, found.event))
        is_sample = timeline.kind[found.event] == Event.JAVA_SAMPLE
        follows = ~run_starts(found.stretch) & (found.event == np.roll(found.event, 1) + 1)
        follows &= is_sample & np.roll(is_sample, 1)
        follows &= found.end - np.roll(found.end, 1) <= self.max_lost_ns[stretches.owner[found.stretch]]
        series = np.cumsum(~follows)
        follows &= np.bincount(series)[series] >= MIN_SAMPLES
        return Overlaps(
            found.stretch, found.event, np.where(follows, np.roll(found.end, 1), found.start), found.end
        )

    def with_pauses(self, stretches: Stretches, found: Overlaps) -> Overlaps:
        """A pause stops every thread, so it takes its time from whatever else was seen."""
        pauses, shift = self._timeline.pauses, self._forest.shift[stretches.owner]
        row, start, end = pauses.the_rest().within(found.start, found.end)
        running = Overlaps(found.stretch[row], found.event[row], start, end)
        row, start, end = pauses.within(stretches.start - shift, stretches.end - shift)
        return running.joined(Overlaps(row, np.full(len(row), -1), start, end))
