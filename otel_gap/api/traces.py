"""Picks the trace that a user means."""

import numpy as np
import pyarrow.compute as pc

from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.result import Result
from otel_gap.conventions import OUTSIDE_SPAN
from otel_gap.errors import InputError
from otel_gap.sources.spool import Spool


def worst_trace(result: Result, spool: Spool) -> str:
    """That of the longest gap that a caller waited for; else of the longest in a queue; else the slowest."""
    if len(result.gaps):
        is_outside = Labels.of(result.gaps["position"]).is_in(*OUTSIDE_SPAN)
        rank = is_outside + 2 * to_numpy(result.gaps["by_design"].is_valid())
        return str(result.gaps["trace_id"][int(rank.argmin())].as_py())
    slowest: list[tuple[int, str]] = []
    for spans in map(spool.read, spool.partitions()):
        start = to_numpy(spans["start_ns"])
        end = np.maximum(to_numpy(spans["end_ns"], 0), start)
        named = result.selection.names(Labels.of(spans["service"]), Labels.of(spans["name"]))
        if len(rows := np.flatnonzero(named & result.selection.times(start, end))):
            row = int(rows[(end - start)[rows].argmax()])
            slowest.append((int(end[row] - start[row]), spans["trace_id"][row].as_py()))
    if not slowest:
        raise InputError("there is no trace to show: no span matches the chosen service, span name and times")
    return max(slowest)[1]


def find_trace(wanted: str, result: Result, spool: Spool) -> str:
    """The id as the export spells it. Backends show one id in either case, with or without leading zeros."""
    wanted = wanted.strip()
    bare = wanted.lower().lstrip("0")
    spellings = [wanted, wanted.lower(), bare.zfill(32), bare.zfill(16), bare]
    present = pc.unique(spool.traces(spellings)["trace_id"]).to_pylist()
    for spelling in spellings:
        if spelling in present:
            return spelling
    raise InputError(f"no trace {wanted} in {', '.join(result.sources[:3]) or 'these spans'}")
