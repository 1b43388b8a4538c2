"""Tells a pause of the whole process, such as a collection, from a wait of one request."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Ints, group_rows, members, top_ancestor
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.conventions import Basis, Cause, Position

Process = tuple[str | None, str | None]  # service and instance

_STOPS_A_PROCESS = (Cause.GC, Cause.GIL, Cause.EVENT_LOOP)
_FEWEST_TRACES = 3  # without the agent's word: any two like requests that arrive together are in step
_SLACK = 0.1  # of a gap's length, at either end: requests do not all reach a pause at once
_NEIGHBOURS = 16


@dataclass(frozen=True, kw_only=True)
class Pause:
    service: str | None
    instance: str | None
    start_ns: int
    duration_ms: float
    traces: int
    examples: list[str]


def find_pauses(gaps: pa.Table, activity: Mapping[Process, list[Ints]]) -> tuple[pa.Array, list[Pause]]:
    """The pauses, and for each gap whether it was one: null if the process shows nothing either way."""
    service, instance = Labels.of(gaps["service"]), Labels.of(gaps["instance"])
    start = to_numpy(gaps["start_ns"]) - to_numpy(gaps["clock_shift_ns"])
    duration = to_numpy(gaps["duration_ns"])
    end, slack = start + duration, (duration * _SLACK).astype(np.int64)
    trace_ids = to_numpy(gaps["trace_id"])
    in_process = ~Labels.of(gaps["position"]).where(Position.HANDOFF.__eq__)
    cause, basis = Labels.of(gaps["cause"]), Labels.of(gaps["basis"])
    seen, inferred = (
        basis.where((Basis.MEASURED, Basis.SAMPLED).__contains__),
        basis.where(Basis.INFERRED.__eq__),
    )
    seen_stopped = cause.where(_STOPS_A_PROCESS.__contains__)
    # A long C call stops the other threads, and counts as `cpu` on its own.
    seen_waiting = seen & ~seen_stopped & ~cause.where(Cause.CPU.__eq__)

    ran, paused, pauses = np.zeros(len(gaps), dtype=bool), np.zeros(len(gaps), dtype=bool), []
    process, one_gap = group_rows(service.codes, instance.codes)
    for first, rows in zip(one_gap, members(process, len(one_gap)), strict=True):
        rows = rows[in_process[rows]]
        began = np.sort(np.concatenate(activity[service[first], instance[first]]))
        ran[rows] = np.searchsorted(began, (end - slack)[rows]) > np.searchsorted(
            began, (start + slack)[rows], "right"
        )
        quiet = rows[~ran[rows] & ~seen_waiting[rows]]
        for together in _in_step(quiet[np.argsort(start[quiet], kind="stable")], start, end, slack):
            traces = list(dict.fromkeys(trace_ids[together]))
            if len(traces) < (2 if seen_stopped[together].any() else _FEWEST_TRACES):
                continue
            if inferred[together].all() and np.ptp(cause.codes[together]) == 0:
                continue  # one slow ack, or one slow peer, holds them all up
            paused[together] = True
            opens = int(start[together].max())
            pauses.append(
                Pause(
                    service=service[first],
                    instance=instance[first],
                    start_ns=opens,
                    duration_ms=(int(end[together].min()) - opens) / NS_PER_MS,
                    traces=len(traces),
                    examples=traces[:3],
                )
            )
    return pa.array(paused, mask=~(paused | ran)), earliest_first(pauses)


def earliest_first(pauses: list[Pause]) -> list[Pause]:
    return sorted(pauses, key=lambda pause: (pause.start_ns, pause.service or "", pause.instance or ""))


def _in_step(rows: Ints, start: Ints, end: Ints, slack: Ints) -> list[Ints]:
    """The groups of two or more of these gaps, given by start, that open and close with their first."""
    start, end, slack = start[rows], end[rows], slack[rows]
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
