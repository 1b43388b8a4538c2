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
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report.wording import counted, slow_against_typical

_LENGTH_BINS = 24
_TIME_BINS = 60
_MAX_CHANGES = 6
_MAX_LABELS = 8
_LOG_SCALE_RATIO = 20  # the ratio of longest to shortest from which bins grow in step with length
_OUTLIER_SHARE = 0.001  # the share of calls, at either end, that a wrong clock may have put far away
_NS_PER_MINUTE = 60 * 10**9


@dataclass(frozen=True)
class Bins:
    """A value for each bin of time or of length."""

    edges: NDArray[Any]  # one more than there are values
    values: Floats  # NaN where there is none
    logarithmic: bool = False


@dataclass(frozen=True)
class Breakdown:
    """A table of where a call's time goes, for one group of an endpoint's calls or two side by side."""

    groups: list[str]  # their titles
    rows: list[tuple[str, list[float]]]  # a label, and its mean milliseconds in a call of each group


def breakdown(endpoint: Endpoint) -> Breakdown:
    """Typical calls beside slow ones, the largest part first; all calls if none stands out as slow."""
    if endpoint.typical and endpoint.slow and slow_against_typical(endpoint):
        sides = {"typical": endpoint.typical, "slow": endpoint.slow}
        groups = {
            _group_title(f"{kind} call", side.calls, side.mean_ms): side.breakdown
            for kind, side in sides.items()
        }
    else:
        each_call = {label: ms / endpoint.calls for label, ms in endpoint.breakdown.items()}
        groups = {_group_title("call", endpoint.calls, endpoint.total_ms / endpoint.calls): each_call}
    labels = dict.fromkeys(label for group in groups.values() for label in group)
    rows = [(label, [group.get(label, 0.0) for group in groups.values()]) for label in labels]
    rows.sort(key=lambda row: -max(row[1]))
    if len(rows) > _MAX_LABELS:
        rest = rows[_MAX_LABELS - 1 :]
        rows[_MAX_LABELS - 1 :] = [(f"{len(rest):,} others", np.sum([ms for _, ms in rest], axis=0).tolist())]
    return Breakdown(list(groups), rows)


def _group_title(kind: str, calls: int, mean_ms: float) -> str:
    return f"{counted(calls, kind)}, {format_ms(mean_ms)}{' on average' * (calls > 1)}"


def gaps_of(result: Result, finding: int) -> pa.Table:
    return result.gaps.filter(pc.equal(result.gaps["finding"], finding))


def largest_changes(result: Result) -> list[tuple[int, Finding]]:
    """The findings that moved most since the baseline, either way, with their numbers."""
    moved = sorted(enumerate(result.findings), key=lambda ranked: -abs(ranked[1].growth_ms or 0))
    return sorted(moved[:_MAX_CHANGES], key=lambda ranked: ranked[0])


def distribution(gaps: pa.Table) -> Bins:
    """How many gaps there are of each length, in milliseconds."""
    lengths = to_numpy(gaps["duration_ms"])
    shortest, longest = float(lengths.min()), float(lengths.max())
    logarithmic = longest > shortest * _LOG_SCALE_RATIO
    edges = (np.geomspace if logarithmic else np.linspace)(
        shortest if logarithmic else 0, longest, _LENGTH_BINS + 1
    )
    return Bins(edges, np.histogram(lengths, edges)[0].astype(float), logarithmic)


def export_period(result: Result) -> tuple[int, int] | None:
    starts = to_numpy(result.entries["start_ns"])
    if not len(starts):
        return None
    first, last = np.quantile(starts, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], method="nearest")
    return int(first), int(last)


def courses(result: Result, count: int) -> list[Bins]:
    """For each of the first findings, the milliseconds of its gaps that began in each part of the export.

    All have the same edges. One more, the last, is of all the other findings together.
    """
    starts = to_numpy(result.gaps["start_ns"])
    if not len(starts):
        return []
    moments = [
        *np.quantile(starts, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], method="nearest"),
        *(export_period(result) or ()),
    ]
    edges = _time_edges(int(min(moments)), int(max(moments)))
    bins = (np.searchsorted(edges, starts, "right") - 1).clip(0, _TIME_BINS - 1)
    cells = np.minimum(to_numpy(result.gaps["finding"]), count) * _TIME_BINS + bins
    sums = np.bincount(cells, to_numpy(result.gaps["duration_ms"]), (count + 1) * _TIME_BINS)
    return [Bins(edges, values) for values in sums.astype(float).reshape(-1, _TIME_BINS)]


def around_cliff(result: Result, cliff: Cliff) -> tuple[Bins, Bins]:
    """Calls a minute, and their median milliseconds."""
    entries = result.entries
    every_start = to_numpy(entries["start_ns"])
    own = np.ones(len(entries), dtype=bool)
    for key in ("service", "namespace", "environment", "span"):
        labels, wanted = Labels.of(entries[key]), getattr(cliff, key)
        own &= labels.codes < 0 if wanted is None else labels.where(wanted.__eq__)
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
    return Bins(edges, rates), Bins(edges, medians)


def _time_edges(first: int, last: int) -> NDArray[np.int64]:
    return first + ((last - first) // _TIME_BINS + 1) * np.arange(_TIME_BINS + 1, dtype=np.int64)
