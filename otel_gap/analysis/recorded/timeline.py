"""What each thread of one process did when, from all the chunks that are that process's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from otel_gap.analysis.arrays import (
    NS_PER_MS,
    Bools,
    Ints,
    expand_ranges,
    leader_so_far,
    members,
    run_ends,
    run_starts,
    sort_by,
)
from otel_gap.analysis.recorded.activities import Activity, activity_of
from otel_gap.analysis.recorded.samples import java_sample_starts
from otel_gap.recording import Chunk, Event
from otel_gap.waits.model import Stack

NEVER = 2**62
_SEAM_NS = 5 * NS_PER_MS  # between two chunks of one recording
_MAX_LOST_SAMPLES = 12  # in a row, of a thread that runs all the while


class Intervals:
    """Stretches of time, in order and apart."""

    def __init__(self, start: Ints, end: Ints, seam: int = 0) -> None:
        order = np.argsort(start)
        start, end = start[order], np.maximum.accumulate(end[order])
        opens = np.append(True, start[1:] > end[:-1] + seam)[: len(start)]
        self.start, self.end = start[opens], end[np.roll(opens, -1)]

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> "Intervals":
        times = np.array([(chunk.start, chunk.end) for chunk in chunks], np.int64).reshape(-1, 2)
        return cls(times[:, 0], times[:, 1], _SEAM_NS)

    def the_rest(self) -> "Intervals":
        return Intervals(np.append(-1, self.end), np.append(self.start, NEVER))

    def within(self, start: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
        """The parts of other stretches that lie in these: the other's row, and the part's start and end."""
        first, stop = np.searchsorted(self.end, start, "right"), np.searchsorted(self.start, end)
        row, own = expand_ranges(first, stop, len(self.start))
        return row, np.maximum(start[row], self.start[own]), np.minimum(end[row], self.end[own])

    def hold(self, start: Ints, end: Ints) -> Bools:
        place = np.searchsorted(self.start, start, "right") - 1
        held: Bools = end <= np.append(self.end, -1)[place]
        return held


class SpanStarts(NamedTuple):
    """The spans that a process began, from every partition."""

    thread: Ints
    start: Ints
    end: Ints
    trace: Ints  # a number for each


class Timeline:
    def __init__(self, chunks: Sequence[Chunk], spans: SpanStarts) -> None:
        self.recorded = Intervals.of(chunks)
        self.has_pauses = Intervals.of([chunk for chunk in chunks if chunk.has_pauses])
        self.has_waits = Intervals.of([chunk for chunk in chunks if chunk.has_waits])
        self.pauses = Intervals(*np.concatenate([chunk.pauses for chunk in chunks]).T)
        self._stacks = [stack for chunk in chunks for stack in chunk.stacks]
        self._names = [name for chunk in chunks for name in chunk.names]
        listed = [chunk.platform_threads for chunk in chunks if chunk.platform_threads]
        self._platform_threads = list(frozenset[int]().union(*listed))
        self.max_lost_ns = _MAX_LOST_SAMPLES * min(c.sample_period * c.loses_samples for c in chunks)
        self._activities: dict[tuple[int, int, int], Activity] = {}
        self._read_events(chunks)
        self._read_spans(spans)

    def _read_events(self, chunks: Sequence[Chunk]) -> None:
        events = np.concatenate([chunk.events for chunk in chunks])
        stacks = names = place = 0
        for chunk in chunks:
            own = events[place : (place := place + len(chunk.events))]
            for column, offset in (("stack", stacks), ("object", names), ("holder", names)):
                own[column][own[column] >= 0] += offset
            stacks, names = stacks + len(chunk.stacks), names + len(chunk.names)
            samples = np.flatnonzero(own["kind"] >= Event.JAVA_SAMPLE)
            samples = samples[np.argsort(own["end"][samples], kind="stable")]
            is_java = own["kind"][samples] == Event.JAVA_SAMPLE
            own["start"][samples[is_java]] = java_sample_starts(
                own["thread"][samples], own["end"][samples], is_java, chunk.sample_period
            )
        events = events[np.lexsort([events["end"], events["thread"]])]
        self._thread, self.start, self.end, self.kind = (
            events[name].copy() for name in ("thread", "start", "end", "kind")
        )
        self._stack, self._object, self._holder = (events[n].copy() for n in ("stack", "object", "holder"))
        self.sampled_at = self.end.copy()  # of a sample
        self._widen_native_samples()
        # A thread does one thing at a time, so that the starts are in order too.
        follows = np.flatnonzero(~run_starts(self._thread))
        is_sample = self.kind[follows] >= Event.JAVA_SAMPLE
        self.start[follows[is_sample]] = np.maximum(self.start[follows], self.end[follows - 1])[is_sample]

    def _widen_native_samples(self) -> None:
        """One says nothing, since the threads take turns. Two in a row with one stack span a wait."""
        is_native = self.kind == Event.NATIVE_SAMPLE
        second = np.flatnonzero(is_native & ~run_starts(self._thread, self.kind, self._stack))
        half = (self.end[second] - self.end[second - 1]) // 2
        self.start[second] -= half
        self.start[second - 1] = np.minimum(self.start[second - 1], self.end[second - 1] - half)
        self.end[second - 1] += half

    def _read_spans(self, spans: SpanStarts) -> None:
        order = sort_by(spans.thread, spans.start)
        thread, start, end, trace = (column[order] for column in spans)
        opens = run_starts(thread, trace)
        run = np.cumsum(opens) - 1
        self._span_thread, self._span_start = thread, start
        self._next_trace = np.where(run_ends(thread[opens]), NEVER, np.roll(start[opens], -1))[run]
        open_until = np.roll(end[leader_so_far(thread, end)], 1)
        self._shared = np.where(run_starts(thread), 0, open_until)[opens][run] > start

    def other_traces(self, thread: Ints, start: Ints) -> tuple[Ints, Bools]:
        """For spans of this process: when their thread next began another trace's, and if one was open."""
        place = np.zeros(len(thread), np.int64)
        for rows, own in _by_thread(thread, self._span_thread):
            place[rows] = own.start + np.searchsorted(self._span_start[own], start[rows])
        return self._next_trace[place], self._shared[place]

    def during(self, thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """Pairs of a stretch's row and an event of its thread: a wait that meets it, or a sample in it."""
        first, stop = np.zeros((2, len(thread)), np.int64)
        for rows, own in _by_thread(thread, self._thread):
            earliest_start = np.minimum.accumulate(self.start[own][::-1])[::-1]
            first[rows] = own.start + np.searchsorted(self.sampled_at[own], start[rows], "right")
            stop[rows] = own.start + np.searchsorted(earliest_start, end[rows])
        row, event = expand_ranges(first, stop, len(self._thread))
        is_sample = self.kind[event] >= Event.JAVA_SAMPLE
        kept = np.where(is_sample, self.sampled_at[event], self.start[event]) < end[row]
        return row[kept], event[kept]

    def is_virtual(self, thread: Ints) -> Bools:
        return ~np.isin(thread, self._platform_threads) & bool(self._platform_threads)

    def activities(self, events: Ints) -> list[Activity]:
        columns = (column[events].tolist() for column in (self.kind, self._stack, self._object))
        return [self._activities.get(key) or self._activity(*key) for key in zip(*columns, strict=True)]

    def _activity(self, kind: int, stack: int, object_class: int) -> Activity:
        frames = self._stacks[stack]() if stack >= 0 else ()
        found = activity_of(Event(kind), frames, self._name(object_class))
        return self._activities.setdefault((kind, stack, object_class), found)

    def stack(self, event: int) -> Stack:
        return self._stacks[self._stack[event]]() if self._stack[event] >= 0 else ()

    def holder(self, event: int) -> str | None:
        return self._name(self._holder[event])

    def _name(self, index: int) -> str | None:
        return self._names[index] if index >= 0 else None


def _by_thread(wanted: Ints, sorted_threads: Ints) -> list[tuple[Ints, slice]]:
    """For each wanted thread: the rows that want it, and where it is among the sorted ones."""
    threads, group = np.unique(wanted, return_inverse=True)
    bounds = (np.searchsorted(sorted_threads, threads, side).tolist() for side in ("left", "right"))
    return list(zip(members(group, len(threads)), map(slice, *bounds), strict=True))
