"""The one result that every report and rule is made from, put together from what the stages found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from otel_gap.analysis.agent_reports import Deliveries, ReportedStall, worst_first
from otel_gap.analysis.arrays import NS_PER_MS
from otel_gap.analysis.baseline import compare
from otel_gap.analysis.cliffs import Cliff, steepest_first
from otel_gap.analysis.columns import joined
from otel_gap.analysis.endpoints import Endpoint, add_gains, most_hidden_first
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.gap_table import as_shown
from otel_gap.analysis.notices import Notice, as_warnings
from otel_gap.analysis.partition import LongestSpan, Part, Totals
from otel_gap.analysis.pauses import Pause, earliest_first
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.stages import Context, run_stages
from otel_gap.analysis.suspects import Suspect, find_suspects
from otel_gap.analysis.traits import Calls

_UNMATCHED = "--ignore {} matches no gap"


@dataclass(frozen=True, kw_only=True)
class Result:
    """All that one analysis found."""

    sources: list[str]
    selection: Selection
    span_count: int
    selected_span_count: int
    trace_count: int
    ignored_count: int
    longest_short_ms: float  # the longest stretch that would be a gap under a lower minimum; 0 if none
    longest_childless: LongestSpan | None
    warnings: list[str]
    gaps: pa.Table  # `gap_table.SHOWN`, longest first
    findings: list[Finding]
    finding_at: dict[str, int]  # the place in `findings` of each site's key
    entries: pa.Table  # see `Part.entries`
    endpoints: list[Endpoint]
    call_times: list[pa.Table]  # see `Part.call_times`
    suspects: list[Suspect]
    pauses: list[Pause]
    cliffs: list[Cliff]
    stalls: list[ReportedStall]
    deliveries: list[Deliveries]
    baseline: "Result | None"


def new_context(selection: Selection, baseline: Result | None) -> Context:
    context = Context(selection)
    # A finding that is gone needs its calls counted too.
    context.found["gap_operations"] += [finding.span for finding in baseline.findings] if baseline else []
    return context


def summarize(
    parts: Sequence[Part],
    selection: Selection,
    *,
    sources: Sequence[str] = (),
    warnings: Sequence[str] = (),
    baseline: Result | None = None,
) -> Result:
    """There must be at least one part, if only that of an empty table."""
    context = new_context(selection, baseline)
    tables = run_stages(parts, context)
    gaps, entries = tables["final_gaps"], joined([tables["entries"]])
    return assemble(context, gaps, entries, sources, warnings, baseline)


def assemble(
    context: Context,
    gaps: pa.Table,
    entries: pa.Table,
    sources: Sequence[str],
    warnings: Sequence[str],
    baseline: Result | None,
) -> Result:
    """Once every stage has run."""
    found = context.found
    totals: list[Totals] = found["totals"]
    findings, finding_at = _ranked(context, baseline)
    add_gains(findings, [(finding_at[site], gain) for site, gain in found["gains"]])
    stalls, deliveries = worst_first(found["stalls"], found["deliveries"])
    ignored: Counter[str | None] = sum(found["ignored"], Counter())
    call_times, min_gap_ns = found["summed_call_times"], context.selection.min_gap_ns
    return Result(
        sources=list(sources),
        selection=context.selection,
        span_count=sum(each.spans for each in totals),
        selected_span_count=sum(each.selected_spans for each in totals),
        trace_count=sum(each.traces for each in totals),
        ignored_count=ignored[None],
        longest_short_ms=max(each.longest_short_ns for each in totals) / NS_PER_MS,
        longest_childless=max(filter(None, (each.longest_childless for each in totals)), default=None),
        warnings=[*warnings, *_warnings(totals, context.selection, ignored, baseline)],
        gaps=as_shown(gaps, finding_at),
        findings=findings,
        finding_at=finding_at,
        entries=entries,
        endpoints=most_hidden_first(found["endpoints"]),
        call_times=call_times,
        suspects=find_suspects(call_times, baseline.call_times if baseline else [], min_gap_ns),
        pauses=earliest_first(found["pauses"]),
        cliffs=steepest_first(found["cliffs"]),
        stalls=stalls,
        deliveries=deliveries,
        baseline=baseline,
    )


def _ranked(context: Context, baseline: Result | None) -> tuple[list[Finding], dict[str, int]]:
    """The findings in order, with those that only the baseline has, and the place of each site's."""
    by_site: dict[str, Finding] = dict(context.found["findings"])
    sites = sorted(by_site)
    findings = [by_site[site] for site in sites]
    if baseline:
        calls, min_gap_ms = Calls(context.found["calls"]), context.selection.min_gap_ns / NS_PER_MS
        findings += compare(findings, calls, baseline.findings, min_gap_ms)
    ranking = sorted(range(len(findings)), key=lambda number: _weight(findings[number]))
    places = {sites[number]: place for place, number in enumerate(ranking) if number < len(sites)}
    return [findings[number] for number in ranking], places


def _weight(finding: Finding) -> tuple[bool, float, float]:
    ms = finding.total_ms if finding.growth_ms is None else finding.growth_ms
    return finding.by_design is not None, -ms, -finding.total_ms


def _warnings(
    totals: list[Totals], selection: Selection, ignored: Counter[str | None], baseline: Result | None
) -> list[str]:
    warnings = []
    unmatched = [_UNMATCHED.format(rule) for rule in dict.fromkeys(selection.ignore) if not ignored[rule]]
    if baseline:
        of_rules = [_UNMATCHED.format(rule) for rule in selection.ignore]
        warnings += [f"baseline: {warning}" for warning in baseline.warnings if warning not in of_rules]
        unmatched = [warning for warning in unmatched if warning in baseline.warnings]
    if any(each.spans for each in totals) and not any(each.selected_spans for each in totals):
        warnings.append("no span matches the chosen service, span name and times")
    notices: Counter[Notice] = sum((each.notices for each in totals), Counter())
    return [*warnings, *unmatched, *as_warnings(notices)]
