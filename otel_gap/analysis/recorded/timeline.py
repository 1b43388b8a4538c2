"""What each thread of one process did when, from all the chunks that are that process's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from otel_gap.analysis.arrays import (
    NS_PER_MS,
    Bools,
    Ints,
    expand_ranges,
    group_rows,
    leader_so_far,
    members,
    pick,
    run_ends,
    run_starts,
    sort_by,
)
from otel_gap.analysis.recorded.activities import PAUSE, Activities, activity_of
from otel_gap.analysis.recorded.samples import event_starts
from otel_gap.recording import Chunk, Event

NEVER = 2**62
_SEAM_NS = 5 * NS_PER_MS  # between two chunks of one recording
_USUAL_THRESHOLD_NS = 20 * NS_PER_MS
# Samples in a row. None is taken in the JVM's own code, or of a stack that cannot be walked.
_MAX_LOST, _MAX_LOST_BY_OLD_SAMPLER = 6, 12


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
    """The recorded events and the spans of one process, by thread and time."""

    def __init__(self, chunks: Sequence[Chunk], spans: SpanStarts) -> None:
        self.recorded = Intervals.of(chunks)
        self.has_pauses = Intervals.of([chunk for chunk in chunks if chunk.has_pauses])
        self.has_waits = Intervals.of([chunk for chunk in chunks if chunk.has_waits])
        self.pauses = Intervals(*np.concatenate([chunk.pauses for chunk in chunks]).T)
        self._stacks = [stack for chunk in chunks for stack in chunk.stacks]
        self._names = [name for chunk in chunks for name in chunk.names]
        listed = [chunk.platform_threads for chunk in chunks if chunk.platform_threads]
        self._platform_threads = list(frozenset[int]().union(*listed))
        self.max_lost_ns = min(map(_max_lost_ns, chunks))
        self.activities = Activities()
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._stacktraces: dict[int, str] = {}
        self._read_events(chunks)
        self._read_spans(spans)

    def _read_events(self, chunks: Sequence[Chunk]) -> None:
        """In order of thread and time. A column at a time, since there can be millions."""

        def column(name: str) -> Ints:
            return np.concatenate([chunk.events[name] for chunk in chunks])

        def indices(name: str, sizes: list[int]) -> Ints:
            offsets = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
            own = column(name)
            own += np.repeat(offsets, [len(chunk.events) for chunk in chunks]) * (own >= 0)
            return own[order]

        order = np.lexsort([column("end"), column("thread")])
        self._thread, self.end, self.kind = (column(name)[order] for name in ("thread", "end", "kind"))
        self.start = np.concatenate(list(map(event_starts, chunks)))[order]
        self._stack = indices("stack", [len(chunk.stacks) for chunk in chunks])
        names = [len(chunk.names) for chunk in chunks]
        self._object, self._holder = indices("object", names), indices("holder", names)
        self._activity = np.full(len(order), -1, np.int32)
        self.sampled_at = self.end.copy()  # of a sample

        # One sample in native code says nothing. Two in a row with one stack span a wait, and half a turn
        # on either side.
        native = np.flatnonzero(self.kind == Event.NATIVE_SAMPLE)
        in_row = ~run_starts(self._thread, self.kind, self._stack)[native]
        second = native[in_row & (self.start[native] < self.end[native])]
        self.start[native] = self.end[native]
        half = (self.end[second] - self.end[second - 1]) // 2
        self.start[second - 1] -= half
        self.start[second] = self.end[second - 1]
        self.end[second] += half
        # A thread does one thing at a time.
        samples = np.flatnonzero((self.kind >= Event.JAVA_SAMPLE) & ~run_starts(self._thread))
        self.start[samples] = np.maximum(self.start[samples], self.sampled_at[samples - 1])
        samples = np.flatnonzero((self.kind == Event.NATIVE_SAMPLE) & ~run_ends(self._thread))
        self.end[samples] = np.clip(self.start[samples + 1], self.sampled_at[samples], self.end[samples])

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

    def count_during(self, thread: Ints, start: Ints, end: Ints) -> int:
        first, stop = self._ranges(thread, start, end)
        return int(np.maximum(stop - first, 0).sum())

    def during(self, thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """Pairs of a stretch's row and an event of its thread: a wait that meets it, or a sample in it."""
        row, event = expand_ranges(*self._ranges(thread, start, end), len(self._thread))
        is_sample = self.kind[event] >= Event.JAVA_SAMPLE
        kept = np.where(is_sample, self.sampled_at[event], self.start[event]) < end[row]
        return row[kept], event[kept]

    def _ranges(self, thread: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        first, stop = np.zeros((2, len(thread)), np.int64)
        for rows, own in _by_thread(thread, self._thread):
            earliest_start = np.minimum.accumulate(self.start[own][::-1])[::-1]
            first[rows] = own.start + np.searchsorted(self.sampled_at[own], start[rows], "right")
            stop[rows] = own.start + np.searchsorted(earliest_start, end[rows])
        return first, stop

    def is_virtual(self, thread: Ints) -> Bools:
        return ~np.isin(thread, self._platform_threads) & bool(self._platform_threads)

    def activity(self, events: Ints) -> Ints:
        """Each event's number in `activities`; for -1, that of a pause."""
        real = events[events >= 0]
        new = real[self._activity[real] < 0]
        keys = self.kind[new], self._stack[new], self._object[new]
        group, member = group_rows(*keys)
        distinct = zip(*(key[member].tolist() for key in keys), strict=True)
        self._activity[new] = np.array([self._number(*key) for key in distinct], np.int32)[group]
        return pick(self._activity, events, self.activities.number(PAUSE))

    def _number(self, kind: int, stack: int, object_class: int) -> int:
        if (key := (kind, stack, object_class)) not in self._numbers:
            frames = self._stacks[stack]() if stack >= 0 else ()
            found = activity_of(Event(kind), frames, self._name(object_class))
            self._numbers[key] = self.activities.number(found)
        return self._numbers[key]

    def stacktrace(self, event: int) -> str | None:
        """Innermost first, as Java prints them."""
        if (stack := int(self._stack[event])) >= 0 and stack not in self._stacktraces:
            self._stacktraces[stack] = "\n".join(f"at {frame}" for frame in self._stacks[stack]())
        return self._stacktraces.get(stack) or None

    def holder(self, event: int) -> str | None:
        return self._name(self._holder[event])

    def _name(self, index: int) -> str | None:
        return self._names[index] if index >= 0 else None


def _max_lost_ns(chunk: Chunk) -> int:
    """For how long a running thread may go unsampled. Zero if a wait of that length could go unseen too."""
    sees_waits = chunk.has_waits and chunk.threshold <= _USUAL_THRESHOLD_NS
    lost = _MAX_LOST_BY_OLD_SAMPLER if chunk.has_old_sampler else _MAX_LOST
    return lost * chunk.sample_period if sees_waits else 0


def _by_thread(wanted: Ints, sorted_threads: Ints) -> list[tuple[Ints, slice]]:
    """For each wanted thread: the rows that want it, and where it is among the sorted ones."""
    threads, group = np.unique(wanted, return_inverse=True)
    bounds = (np.searchsorted(sorted_threads, threads, side).tolist() for side in ("left", "right"))
    return list(zip(members(group, len(threads)), map(slice, *bounds), strict=True))
