"""The silent stall as an export shows it: an operation's rate collapses while its latency stays flat.

A cliff is a fall to a fifth of a steady rate, for 10 s or more, with at most twice the median latency. These
are none: the export's last moments, a long stretch in which it holds no spans at all, the silence before a
few stray late traces, the end of a spike, and a job that runs again and again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from otel_gap.analysis.arrays import NS_PER_MS, Bools, Ints, flagged
from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.endpoints import Operations

_SECOND = 1_000_000_000
_STEADY_BINS = 5  # before the fall
_LOW_BINS = 3
_MIN_PER_BIN = 10  # so that chance alone does not empty three bins
_MAX_BINS = 2000
_COLLAPSED = 0.2  # of the steady rate
_SHORTEST = 10 * _SECOND
_LAST_MOMENTS = 120 * _SECOND  # or a tenth of the export, if that is less
_FLAT = 2  # the most that the median latency may grow
_FLAT_SLACK_MS = 5
_STRAGGLERS = 2
_MAX_STRAY_TRACES = 3
_MIN_TRACES_FOR_STRAYS = 10


@dataclass(frozen=True, kw_only=True)
class Cliff:
    """A period in which an endpoint's rate collapsed."""

    service: str
    span: str
    start_ns: int
    end_ns: int | None  # null if the rate had not come back when the export ended
    before_per_min: float
    after_per_min: float
    before_p50_ms: float
    after_p50_ms: float | None  # null if nothing finished at all
    namespace: str | None = None
    environment: str | None = None


def timeline_of(trace: Ints, start: Ints) -> pa.Table:
    """The `outline` of these entry spans' starts."""
    first_of_trace = np.full(int(trace.max(initial=0)) + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_of_trace, trace, start)
    first_of_trace = first_of_trace[flagged(len(first_of_trace), trace)]
    opens_trace = np.arange(len(start) + len(first_of_trace)) >= len(start)
    return _outlined(np.concatenate([start, first_of_trace]), opens_trace)


def outline(timeline: pa.Table) -> pa.Table:
    """The first and last few starts of each second, of entry spans and of traces.

    That is enough to tell where the export is all but empty.
    """
    return _outlined(to_numpy(timeline["start_ns"]), to_numpy(timeline["opens_trace"]))


def _outlined(start: Ints, opens_trace: Bools) -> pa.Table:
    of_spans, of_traces = _edges_of_seconds(start[~opens_trace]), _edges_of_seconds(start[opens_trace])
    start = np.concatenate([of_spans, of_traces])
    opens_trace = np.arange(len(start)) >= len(of_spans)
    return pa.table({"hour": start // (3600 * _SECOND), "start_ns": start, "opens_trace": opens_trace})


def _edges_of_seconds(starts: Ints) -> Ints:
    starts = np.sort(starts)
    second, apart = starts // _SECOND, _STRAGGLERS + 1
    is_edge = np.ones(len(starts), dtype=bool)
    is_edge[apart:-apart] = (second[apart:-apart] != second[: -2 * apart]) | (
        second[apart:-apart] != second[2 * apart :]
    )
    return starts[is_edge]


def _without_strays(outlines: Sequence[pa.Table]) -> Ints:
    """The entry spans' starts in order, but for those of the last few traces if they come after a silence.

    Otherwise one late trace would make the export's end look like a collapse of every endpoint.
    """
    timeline = pa.concat_tables(outlines)
    start, opens_trace = to_numpy(timeline["start_ns"]), to_numpy(timeline["opens_trace"])
    spans, traces = np.sort(start[~opens_trace]), np.sort(start[opens_trace])
    for opens in traces[_MIN_TRACES_FOR_STRAYS:][-_MAX_STRAY_TRACES:]:
        earlier = spans[: np.searchsorted(spans, opens)]
        if len(earlier) and opens - earlier[-1] >= _SHORTEST:
            return earlier
    return spans


def find_cliffs(operations: Operations, outlines: Sequence[pa.Table]) -> list[Cliff]:
    """`outlines` together are those of the whole export."""
    cliffs: list[Cliff] = []
    everything = _without_strays(outlines)
    for number in np.flatnonzero(operations.selected & (operations.calls >= _STEADY_BINS * _MIN_PER_BIN)):
        service, namespace, environment, span = operations.keys[number]
        rows = operations.rows_of(int(number))
        rows = rows[operations.start[rows] <= everything[-1]]
        if len(rows) < _STEADY_BINS * _MIN_PER_BIN:
            continue
        rows = rows[np.argsort(operations.start[rows])]
        starts, latency_ms = operations.start[rows], operations.duration[rows] / NS_PER_MS
        for steady_from, fell, rose in _collapses(starts, everything):
            first, fall, rise = np.searchsorted(starts, [steady_from, fell, rose or everything[-1] + 1])
            before = float(np.median(latency_ms[first:fall]))
            after = float(np.median(latency_ms[fall:rise])) if rise > fall else None
            if after is None or after <= before * _FLAT + _FLAT_SLACK_MS:
                cliffs.append(
                    Cliff(
                        service=service,
                        namespace=namespace,
                        environment=environment,
                        span=span,
                        start_ns=fell,
                        end_ns=rose,
                        before_per_min=_per_minute(int(fall - first), fell - steady_from),
                        after_per_min=_per_minute(int(rise - fall), (rose or int(everything[-1])) - fell),
                        before_p50_ms=before,
                        after_p50_ms=after,
                    )
                )
    return cliffs


def steepest_first(cliffs: list[Cliff]) -> list[Cliff]:
    return sorted(
        cliffs,
        key=lambda each: (each.after_per_min - each.before_per_min, each.service, each.span, each.start_ns),
    )


def _per_minute(count: int, ns: int) -> float:
    return count * 60 * _SECOND / ns


def _collapses(starts: Ints, everything: Ints) -> list[tuple[int, int, int | None]]:
    """Start of the steady time, fall and recovery, at the finest scale at which the traffic is steady."""
    first, last = int(starts[0]), int(everything[-1])
    export = last - int(everything[0])
    busy = int(starts[len(starts) * 9 // 10]) - first  # a stray late span must not coarsen the bins
    width = max(_SECOND, busy // _MAX_BINS)
    while width * (_STEADY_BINS + _LOW_BINS) <= last - first:
        edges = first + width * np.arange(min((last - first) // width, 4 * _MAX_BINS) + 1)
        counts = np.diff(np.searchsorted(starts, edges))
        found = []
        for fall, rise, steady in _low_runs(counts):
            fell = _turning_point(starts, edges[fall - 1], edges[fall + 1], steady / width, falls=True)
            rose = None
            if rise < len(counts):
                rose = _turning_point(starts, edges[rise - 1], edges[rise + 1], steady / width, falls=False)
            length = (rose or last) - fell
            others = int(np.diff(np.searchsorted(everything, [fell + width, (rose or last) - width]))[0])
            is_export_ending = rose is None and length < min(_LAST_MOMENTS, export // 10)
            is_hole_in_export = others <= _STRAGGLERS and (rose is None or length > export // 2)
            if length >= _SHORTEST and not is_export_ending and not is_hole_in_export:
                found.append((int(edges[fall - _STEADY_BINS]), fell, rose))
        if found:
            return found
        width *= 2
    return []


def _low_runs(counts: Ints) -> Iterator[tuple[int, int, float]]:
    """First and past-the-last bin of each collapse, and the count that was usual before it."""
    windows = sliding_window_view(counts, _STEADY_BINS + _LOW_BINS)
    before = np.sort(windows[:, :_STEADY_BINS], axis=1)
    usual = before[:, _STEADY_BINS // 2]
    falls = (
        (usual >= _MIN_PER_BIN)
        & (before[:, 0] > usual * _COLLAPSED)
        & (windows[:, _STEADY_BINS:].max(axis=1) <= usual * _COLLAPSED)
    )
    rise = 0
    for window in np.flatnonzero(falls).tolist():
        fall = window + _STEADY_BINS
        earlier = counts[:window]
        # The end of a spike is a return to normal.
        ends_spike = len(earlier) > _STEADY_BINS and np.median(earlier) <= usual[window] * _COLLAPSED
        if fall >= rise and not ends_spike and not _comes_in_bursts(counts, usual[window]):
            recovered = np.flatnonzero(counts[fall:] > usual[window] / 2)
            rise = fall + int(recovered[0]) if len(recovered) else len(counts)
            yield fall, rise, float(usual[window])


def _comes_in_bursts(counts: Ints, usual: float) -> bool:
    """Idle for most of the time and busy again and again, as a scheduled job is."""
    busy = np.flatnonzero(counts > usual / 2)
    return bool((np.diff(busy) > _LOW_BINS).sum() >= 2 and len(busy) < len(counts) / 2)


def _turning_point(starts: Ints, earliest: int, latest: int, steady_per_ns: float, *, falls: bool) -> int:
    """The moment at which the count is furthest from what half the steady rate would give."""
    near = starts[np.searchsorted(starts, earliest) : np.searchsorted(starts, latest)]
    lead = np.arange(len(near)) - (near - earliest) * steady_per_ns / 2
    return int(near[lead.argmax()]) + 1 if falls else int(near[lead.argmin()])
