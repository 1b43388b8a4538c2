"""Joins the parts of an export into the one result that every report and rule is made from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.agent_reports import Deliveries, Stall, read_reports
from otel_gap.analysis.arrays import NS_PER_MS, Ints
from otel_gap.analysis.baseline import compare
from otel_gap.analysis.cliffs import Cliff, find_cliffs
from otel_gap.analysis.columns import joined, to_numpy
from otel_gap.analysis.endpoints import Endpoint, Operations, add_gains, measure_endpoints, most_hidden_first
from otel_gap.analysis.findings import Finding, group_findings
from otel_gap.analysis.gap_table import INTERNAL
from otel_gap.analysis.notices import Notice, as_warnings
from otel_gap.analysis.partition import Part
from otel_gap.analysis.pauses import Pause, Process, find_pauses
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.traits import Calls, add_traits

_FIRST_COLUMNS = ("trace_id", "span_id", "service", "span", "position", "after", "before", "peer", "start_ns")
_LONGEST_FIRST = [
    ("duration_ns", "descending"),
    *((column, "ascending") for column in ("start_ns", "trace_id", "span_id")),
]


@dataclass(frozen=True, kw_only=True)
class Result:
    sources: list[str]
    selection: Selection
    span_count: int
    trace_count: int
    ignored_count: int
    warnings: list[str]
    gaps: pa.Table  # longest first; `finding` is an index into `findings`
    findings: list[Finding]
    entries: pa.Table  # see `Part.entries`
    endpoints: list[Endpoint]
    pauses: list[Pause]
    cliffs: list[Cliff]
    stalls: list[Stall]
    deliveries: list[Deliveries]
    baseline: "Result | None"


def summarize(
    parts: Sequence[Part],
    selection: Selection,
    *,
    sources: Sequence[str] = (),
    warnings: Sequence[str] = (),
    baseline: Result | None = None,
) -> Result:
    """There must be at least one part, if only that of an empty table."""
    gaps = joined([part.gaps for part in parts])
    order = longest_first(gaps)
    gaps = gaps.take(order)
    paused, pauses = find_pauses(gaps, _activity(parts))
    gaps = gaps.append_column("process_pause", paused)

    findings, rows_of = group_findings(gaps)
    calls = Calls(joined([part.calls for part in parts]))
    add_traits(findings, rows_of, gaps, calls)
    findings, ranks = rank(findings, calls, selection, baseline)
    finding_of_gap = np.empty(len(gaps), dtype=np.int64)
    for rows, place in zip(rows_of, ranks, strict=True):
        finding_of_gap[rows] = place

    entries = joined([part.entries for part in parts])
    operations = Operations(entries)
    gap, entry, saved_ns = _savings(parts)
    endpoints, gains = measure_endpoints(operations, finding_of_gap[np.argsort(order)[gap]], entry, saved_ns)
    add_gains(findings, gains)
    stalls, deliveries = read_reports(joined([part.reports for part in parts]))
    if baseline:
        warnings = [*warnings, *(f"baseline: {warning}" for warning in baseline.warnings)]
    notices: Counter[Notice] = sum((part.notices for part in parts), Counter())
    span_count = sum(part.span_count for part in parts)
    if span_count and not any(part.selected_count for part in parts):
        warnings = [*warnings, "no span matches the chosen service, span name and times"]
    return Result(
        sources=list(sources),
        selection=selection,
        span_count=span_count,
        trace_count=sum(part.trace_count for part in parts),
        ignored_count=sum(part.ignored_count for part in parts),
        warnings=[*warnings, *as_warnings(notices)],
        gaps=as_shown(gaps, finding_of_gap),
        findings=findings,
        entries=entries,
        endpoints=most_hidden_first(endpoints),
        pauses=pauses,
        cliffs=find_cliffs(operations, np.sort(operations.start)),
        stalls=stalls,
        deliveries=deliveries,
        baseline=baseline,
    )


def rank(
    findings: list[Finding], calls: Calls, selection: Selection, baseline: Result | None
) -> tuple[list[Finding], list[int]]:
    """The findings in order, with those that only the baseline has, and the place of each given one."""
    gone = compare(findings, calls, baseline.findings, selection.min_gap_ns / NS_PER_MS) if baseline else []
    every = [*findings, *gone]
    ranking = sorted(range(len(every)), key=lambda number: _weight(every[number]))
    return [every[number] for number in ranking], np.argsort(ranking)[: len(findings)].tolist()


def longest_first(gaps: pa.Table) -> Ints:
    return to_numpy(pc.sort_indices(gaps, _LONGEST_FIRST))


def as_shown(gaps: pa.Table, finding_of_gap: Ints) -> pa.Table:
    shown = [*_FIRST_COLUMNS, *(name for name in gaps.column_names if name not in _FIRST_COLUMNS + INTERNAL)]
    return gaps.select(shown).append_column("finding", pa.array(finding_of_gap))


def _weight(finding: Finding) -> tuple[float, float]:
    return -(finding.total_ms if finding.growth_ms is None else finding.growth_ms), -finding.total_ms


def _activity(parts: Sequence[Part]) -> dict[Process, list[Ints]]:
    activity = defaultdict(list)
    for part in parts:
        for process, starts in part.activity.items():
            activity[process].append(starts)
    return activity


def _savings(parts: Sequence[Part]) -> tuple[Ints, Ints, Ints]:
    """The parts' savings, with their row numbers counted through all the parts."""
    gaps, entries, saved = [], [], []
    gaps_before = entries_before = 0
    for part in parts:
        gaps.append(to_numpy(part.savings["gap"]) + gaps_before)
        entries.append(to_numpy(part.savings["entry"]) + entries_before)
        saved.append(to_numpy(part.savings["saved_ns"]))
        gaps_before, entries_before = gaps_before + len(part.gaps), entries_before + len(part.entries)
    return np.concatenate(gaps), np.concatenate(entries), np.concatenate(saved)
