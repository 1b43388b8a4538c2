"""Tells a pause of the whole process, such as a collection, from a wait of one request.

A part of a gap is quiet if the process began no span in it. It was a pause if quiet parts opened and closed
together in three traces, or in two where the agent saw a cause that stops a process. Gaps that all have one
inferred cause are no pause, since one slow ack or peer holds them all up. Scattered, queued and handoff gaps
are not judged. A process is a service, an instance and a pid; without those, all replicas count as one.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Bools, Ints, group_rows, members, top_ancestor
from otel_gap.analysis.columns import Labels, to_numpy, whole
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gap_table import site_with_cause, with_columns
from otel_gap.conventions import OUTSIDE_SPAN, Basis, Cause, Position

_STOPS_A_PROCESS = (Cause.GC, Cause.GIL, Cause.EVENT_LOOP, Cause.STARVED)
_MIN_TRACES = 3  # without the agent's word: any two like requests that arrive together are in step
_SLACK = 0.1  # of a stretch's length, at either end: requests do not all reach a pause at once
_MIN_QUIET_SHARE = 0.55  # clearly the greater part of a gap
_NEIGHBOURS = 16


@dataclass(frozen=True, kw_only=True)
class Pause:
    """A time in which a whole process stood still."""

    service: str | None
    instance: str | None
    start_ns: int
    duration_ms: float
    traces: int
    examples: list[str]
    namespace: str | None = None
    environment: str | None = None


def activity_of(forest: Forest) -> pa.Table:
    """One row for each `process`, with the `starts` of its spans by its own clock."""
    rows = np.flatnonzero(~forest.from_agent)
    process, count = forest.process.codes[rows], len(forest.process.texts)
    rows = rows[np.argsort(process.astype(np.min_scalar_type(count)), kind="stable")]  # in linear time
    offsets = np.concatenate([[0], np.cumsum(np.bincount(process, minlength=count))])
    starts = pa.LargeListArray.from_arrays(offsets, (forest.start - forest.shift)[rows])
    return pa.table({"process": forest.process.texts, "starts": starts})


def may_be_event_loop(gaps: pa.Table) -> Bools:
    """Node runs a process's requests on one thread, so whatever stops them all has blocked its loop."""
    return Labels.of(gaps["language"]).is_in("nodejs") & Labels.of(gaps["cause"]).is_in(Cause.UNKNOWN)


def as_event_loop(gaps: pa.Table, blocked: Bools) -> pa.Table:
    """With an inferred `event-loop` as the cause of these gaps."""
    if not blocked.any():
        return gaps
    changed = {
        "cause": Labels(np.zeros(len(gaps), np.int32), [Cause.EVENT_LOOP]),
        "basis": Labels(np.zeros(len(gaps), np.int32), [Basis.INFERRED]),
        "site": Labels.of(gaps["site"]).mapped(lambda site: site_with_cause(site, Cause.EVENT_LOOP)),
    }
    columns = {name: new.only(blocked).otherwise(Labels.of(gaps[name])) for name, new in changed.items()}
    return with_columns(gaps, **{name: labels.to_arrow() for name, labels in columns.items()})


def find_pauses(gaps: pa.Table, activity: pa.Table) -> tuple[pa.Array, list[Pause]]:
    """For each gap whether it was a pause, or null if nothing shows either way; and the pauses."""
    start = to_numpy(gaps["start_ns"]) - to_numpy(gaps["clock_shift_ns"])
    end = start + to_numpy(gaps["duration_ns"])
    trace_ids = to_numpy(gaps["trace_id"])
    is_one_stretch = ~Labels.of(gaps["position"]).is_in(*OUTSIDE_SPAN, Position.SCATTERED)
    cause, basis = Labels.of(gaps["cause"]), Labels.of(gaps["basis"])
    inferred, seen_stopped = basis.is_in(Basis.INFERRED), cause.is_in(*_STOPS_A_PROCESS)
    # A long C call stops the other threads, and counts as `cpu` on its own.
    seen_waiting = basis.is_in(Basis.MEASURED, Basis.SAMPLED) & ~seen_stopped & ~cause.is_in(Cause.CPU)

    ran, paused, pauses = np.zeros(len(gaps), dtype=bool), np.zeros(len(gaps), dtype=bool), []
    quiet_from = start.copy()
    process, active = Labels.of(gaps["process"]), Labels.of(activity["process"])
    activity_rows = dict(zip(active.values, members(active.codes, len(active.values)), strict=True))
    starts = whole(activity["starts"])
    for key, rows in zip(process.values, members(process.codes, len(process.values)), strict=True):
        if not len(rows := rows[is_one_stretch[rows]]):
            continue
        began = np.sort(to_numpy(starts.take(activity_rows[key]).flatten()))
        quiet_from[rows], ends_quiet, ran[rows] = _quiet_parts(began, start[rows], end[rows])
        quiet = rows[ends_quiet & ~seen_waiting[rows]]
        for together in _in_step(quiet[np.argsort(quiet_from[quiet], kind="stable")], quiet_from, end):
            traces = list(dict.fromkeys(trace_ids[together]))
            if len(traces) < (2 if seen_stopped[together].any() else _MIN_TRACES):
                continue
            if inferred[together].all() and np.ptp(cause.codes[together]) == 0:
                continue  # one slow ack, or one slow peer, holds them all up
            paused[together] = True
            opens = int(quiet_from[together].max())
            names = ("service", "namespace", "environment", "instance")
            pauses.append(
                Pause(
                    **{name: gaps[name][int(together[0])].as_py() for name in names},
                    start_ns=opens,
                    duration_ms=(int(end[together].min()) - opens) / NS_PER_MS,
                    traces=len(traces),
                    examples=traces[:3],
                )
            )
    return pa.array(paused, mask=~(paused | ran)), pauses


def earliest_first(pauses: list[Pause]) -> list[Pause]:
    return sorted(
        pauses, key=lambda each: (each.start_ns, each.service or "", each.instance or "", each.examples)
    )


def _quiet_parts(began: Ints, start: Ints, end: Ints) -> tuple[Ints, Bools, Bools]:
    """For each gap: when its last quiet part began, whether that is most of it, and whether no part is.

    A part is quiet if the process began no span in it.
    A request can wait for a while, and another begin, before a collection stops them both.
    """
    length = end - start
    slack, enough = (length * _SLACK).astype(np.int64), length * _MIN_QUIET_SHARE
    began = np.concatenate(
        [[start.min()], began[began > start.min()], [max(end.max(), began.max(initial=0))]]
    )
    quiet_from = np.maximum(began[np.searchsorted(began, end - slack) - 1], start)
    # A stretch of more than half of the gap must hold its middle.
    after_middle = np.minimum(np.searchsorted(began, start + length // 2, "right"), len(began) - 1)
    longest = np.minimum(began[after_middle], end) - np.maximum(began[after_middle - 1], start)
    ends_quiet = end - quiet_from > enough
    return quiet_from, ends_quiet, (longest <= enough) & ~ends_quiet


def _in_step(rows: Ints, start: Ints, end: Ints) -> list[Ints]:
    """The groups of two or more of these stretches, given by start, that open and close with their first."""
    start, end = start[rows], end[rows]
    slack = ((end - start) * _SLACK).astype(np.int64)
    follows = np.arange(len(rows))
    for distance in range(1, min(_NEIGHBOURS, len(rows) - 1) + 1):
        allowed = np.minimum(slack[distance:], slack[:-distance])
        close = (start[distance:] - start[:-distance] <= allowed) & (
            np.abs(end[distance:] - end[:-distance]) <= allowed
        )
        follows[distance:][close] = np.flatnonzero(close)
    first = top_ancestor(np.where(follows == np.arange(len(rows)), -1, follows))
    # A chain of gaps, each a little later than the last, is steady traffic.
    kept = np.flatnonzero((np.bincount(first)[first] > 1) & (start - start[first] <= 2 * slack))
    group, one_gap = group_rows(first[kept])
    return [rows[kept[together]] for together in members(group, len(one_gap))]
