"""The figures behind the charts, small whatever the export's size. The page and the notebook share them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.analysis.arrays import NS_PER_MS, Floats, members
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result

_LENGTH_BINS = 24
_TIME_BINS = 60
_MOST_CHANGES = 6
_WIDE = 20  # the ratio of longest to shortest from which bins grow in step with length
_STRAYS = 0.001  # the share of calls, at either end, that a wrong clock may have put far away
_NS_PER_MINUTE = 60 * 10**9


@dataclass(frozen=True)
class Series:
    edges: NDArray[Any]  # one more than there are values
    values: Floats  # NaN where there is none
    logarithmic: bool = False


def gaps_of(result: Result, finding: int) -> pa.Table:
    return result.gaps.filter(pc.equal(result.gaps["finding"], finding))


def largest_changes(result: Result) -> list[tuple[int, Finding]]:
    """The findings that moved most since the baseline, either way, with their numbers."""
    moved = sorted(enumerate(result.findings), key=lambda ranked: -abs(ranked[1].growth_ms or 0))
    return sorted(moved[:_MOST_CHANGES], key=lambda ranked: ranked[0])


def distribution(gaps: pa.Table) -> Series:
    """How many gaps there are of each length, in milliseconds."""
    lengths = to_numpy(gaps["duration_ms"])
    shortest, longest = float(lengths.min()), float(lengths.max())
    logarithmic = longest > shortest * _WIDE
    edges = (np.geomspace if logarithmic else np.linspace)(
        shortest if logarithmic else 0, longest, _LENGTH_BINS + 1
    )
    return Series(edges, np.histogram(lengths, edges)[0].astype(float), logarithmic)


def export_period(result: Result) -> tuple[int, int] | None:
    starts = to_numpy(result.entries["start_ns"])
    if not len(starts):
        return None
    first, last = np.quantile(starts, [_STRAYS, 1 - _STRAYS], method="nearest")
    return int(first), int(last)


def course(gaps: pa.Table, period: tuple[int, int] | None) -> Series:
    """The milliseconds hidden in the gaps that began in each part of the period."""
    starts = to_numpy(gaps["start_ns"])
    moments = [int(starts.min()), int(starts.max()), *(period or ())]
    edges = _time_edges(min(moments), max(moments))
    bins = np.searchsorted(edges, starts, "right") - 1
    return Series(edges, np.bincount(bins, to_numpy(gaps["duration_ms"]), _TIME_BINS).astype(float))


def around_cliff(result: Result, cliff: Cliff) -> tuple[Series, Series]:
    """Calls a minute, and their median milliseconds."""
    entries = result.entries
    every_start = to_numpy(entries["start_ns"])
    own = Labels.of(entries["service"]).where(cliff.service.__eq__)
    own &= Labels.of(entries["span"]).where(cliff.span.__eq__)
    starts, lengths = every_start[own], to_numpy(entries["duration_ns"])[own] / NS_PER_MS
    last = int(every_start.max())
    ended = cliff.end_ns or last
    length = ended - cliff.start_ns
    edges = _time_edges(max(int(starts.min()), cliff.start_ns - 2 * length), min(last, ended + length))
    within = (starts >= edges[0]) & (starts < edges[-1])
    rows_of = members(np.searchsorted(edges, starts[within], "right") - 1, _TIME_BINS)
    lengths = lengths[within]
    rates = np.array([len(rows) for rows in rows_of]) * (_NS_PER_MINUTE / np.diff(edges))
    medians = np.array([np.median(lengths[rows]) if len(rows) else np.nan for rows in rows_of])
    return Series(edges, rates), Series(edges, medians)


def _time_edges(first: int, last: int) -> NDArray[np.int64]:
    return first + ((last - first) // _TIME_BINS + 1) * np.arange(_TIME_BINS + 1, dtype=np.int64)
