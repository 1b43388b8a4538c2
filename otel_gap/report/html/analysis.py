"""The page for an analysis."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.report import plain_words, series, wording
from otel_gap.report.html import plots
from otel_gap.report.html.chain import lay_out
from otel_gap.report.html.page import Budget, render_page, render_part
from otel_gap.report.links import trace_link
from otel_gap.report.plain_words import shortened
from otel_gap.report.waterfall.folding import Row, fold
from otel_gap.report.waterfall.tree import FetchTraces, Window, build_trace

# Together they keep a page under 5 MB, whatever the export holds.
_STALL_BYTES, _CLIFF_BYTES, _PICTURED_BYTES, _BRIEF_BYTES = 400_000, 300_000, 2_200_000, 900_000
_MAX_STALLS, _MAX_CLIFFS, _MAX_PICTURED, _MAX_FINDINGS = 20, 10, 120, 500
_MAX_BREAKDOWNS, _BREAKDOWN_BYTES = 20, 200_000
_MAX_ROWS = 80  # of a waterfall
_LONGEST_NAME = 160


@dataclass(frozen=True)
class TraceId:
    id: str
    link: str | None


def render_report(result: Result, fetch_traces: FetchTraces, trace_url: str | None = None) -> str:
    parts = _Parts(result, fetch_traces, trace_url)
    numbers = range(min(len(result.findings), _MAX_FINDINGS))
    pictured = Budget(_PICTURED_BYTES).take(map(parts.pictured_finding, numbers[:_MAX_PICTURED]))
    brief = Budget(_BRIEF_BYTES).take(map(parts.brief_finding, numbers[len(pictured) :]))
    earlier_endpoints = result.baseline.endpoints if result.baseline else []
    return render_page(
        "analysis",
        answer=plain_words.answer(result),
        warnings=result.warnings,
        result=result,
        period=parts.period,
        stalls=Budget(_STALL_BYTES).take(parts.stalls()),
        cliffs=Budget(_CLIFF_BYTES).take(parts.cliffs()),
        changes=_changes(result) if result.baseline else [],
        findings=[*pictured, *brief],
        earlier_endpoints={(wording.service_name(each), each.span): each for each in earlier_endpoints},
        breakdowns=Budget(_BREAKDOWN_BYTES).take(parts.breakdowns()),
        linked=parts.linked,
    )


def render_summary(result: Result) -> str:
    """A fragment for a notebook's cell."""
    return str(render_part("summary", result=result))


class _Parts:
    """Renders the parts that repeat, each only when the page still has room for one."""

    def __init__(self, result: Result, fetch_traces: FetchTraces, trace_url: str | None) -> None:
        self._result, self._fetch_traces, self._trace_url = result, fetch_traces, trace_url
        self.period = series.export_period(result)
        self._most_ms = max((finding.total_ms for finding in result.findings), default=0) or 1

    def linked(self, trace_ids: Iterable[str]) -> list[TraceId]:
        return [TraceId(each, self._trace_url and trace_link(self._trace_url, each)) for each in trace_ids]

    def stalls(self) -> Iterator[Markup]:
        for stall in self._result.stalls[:_MAX_STALLS]:
            yield render_part(
                "stall",
                title=wording.stall_sentence(stall),
                chain=lay_out(stall.chain, stall.root),
                advice=stall.advice,
                root=stall.root,
                stack=[],
                lasted_ms=stall.duration_ms,
                traces=self.linked([stall.trace_id, *stall.examples[:3]]),
            )

    def cliffs(self) -> Iterator[Markup]:
        for cliff in self._result.cliffs[:_MAX_CLIFFS]:
            rate, latency = series.around_cliff(self._result, cliff)
            yield render_part("cliff", cliff=cliff, plots=plots.cliff_plots(cliff, rate, latency))

    def breakdowns(self) -> Iterator[Markup]:
        for number, endpoint in enumerate(self._result.endpoints[:_MAX_BREAKDOWNS]):
            shown = series.breakdown(endpoint)
            scaled = iter(
                plots.bars(
                    *(
                        (label, ms, label not in plain_words.CAUSES)
                        for label, each in shown.rows
                        for ms in each
                    )
                )
            )
            rows = [(label, [next(scaled) for _ in each]) for label, each in shown.rows]
            yield render_part(
                "breakdown", endpoint=endpoint, groups=shown.groups, rows=rows, is_first=not number
            )

    def brief_finding(self, number: int) -> Markup:
        return self._finding(number, comparisons=[], plots=[], waterfalls=[], stack=[])

    def pictured_finding(self, number: int) -> Markup:
        finding, own_plots = self._result.findings[number], []
        if finding.count > 1:
            gaps = series.gaps_of(self._result, number)
            own_plots.append(plots.distribution_plot(series.distribution(gaps)))
            own_plots.append(plots.course_plot(series.course(gaps, self.period)))
        return self._finding(
            number,
            comparisons=list(_comparisons(finding)),
            plots=own_plots,
            waterfalls=[self._waterfall(number, *shown) for shown in _shown_traces(finding).items()],
            stack=(finding.code.stacktrace or "").splitlines() if finding.code else [],
        )

    def _finding(self, number: int, **pictures: object) -> Markup:
        finding = self._result.findings[number]
        return render_part(
            "finding",
            number=number,
            finding=finding,
            is_only=len(self._result.findings) == 1,
            share=round(finding.total_ms / self._most_ms * 100, 1),
            traces=self.linked(finding.examples),
            **pictures,
        )

    @cached_property
    def _spans_and_gaps(self) -> tuple[pa.Table, pa.Table]:
        """Of all the traces that may be drawn, since each fetch goes through the whole export."""
        ids = {each for finding in self._result.findings[:_MAX_PICTURED] for each in _shown_traces(finding)}
        gaps = self._result.gaps
        return self._fetch_traces(ids), gaps.filter(pc.is_in(gaps["trace_id"], pa.array(list(ids))))

    def _waterfall(self, number: int, trace_id: str, title: str) -> dict[str, Any]:
        trace = build_trace(trace_id, *self._spans_and_gaps)
        rows = [_row(row, number) for row in fold(trace, _MAX_ROWS, number, zooms=True)]
        return {
            "title": title,
            "trace": trace,
            "ids": self.linked([trace_id]),
            "is_folded": len(rows) < len(trace.nodes),
            "data": {"duration": trace.duration, "rows": rows},
        }


def _shown_traces(finding: Finding) -> dict[str, str]:
    titles = dict.fromkeys(finding.examples[:1], "Worst trace" if finding.count > 1 else "The trace")
    if finding.typical:
        titles.setdefault(finding.typical, "Typical trace")
    return titles


def _row(row: Row, finding: int) -> dict[str, object]:
    """As report.js reads it. What is empty is left out."""

    def rounded(windows: list[Window]) -> list[Window]:
        return [(round(start, 4), round(end, 4)) for start, end in windows]

    fields = {
        "kind": row.kind,
        "depth": row.depth,
        "name": shortened(row.name, _LONGEST_NAME),
        "service": shortened(row.service or "", _LONGEST_NAME),
        "remark": row.remark,
        "note": shortened("; ".join(row.notes), _LONGEST_NAME),
        "error": row.error,
        "own": row.finding == finding,
        "ms": round(row.duration, 4),
        "bars": rounded(row.bars),
        "critical": rounded(row.critical),
    }
    return {name: value for name, value in fields.items() if value}


def _comparisons(finding: Finding) -> Iterator[tuple[str, list[plots.Bar]]]:
    if wording.reported_against_true(finding):
        yield (
            f'Reported against true latency of "{finding.after}"{", at worst" if finding.count > 1 else ""}',
            plots.bars(
                ("its span reports", finding.reported_ms or 0, True), ("truly", finding.true_ms or 0, False)
            ),
        )
    if phases := {phase: ms for phase, ms in (finding.phases_ms or {}).items() if ms}:
        named = ((f"{phase}: {plain_words.PHASES[phase]}", ms, False) for phase, ms in phases.items())
        yield "Where the Kafka wait went, in all", plots.bars(*named)
    if finding.change:
        yield "Hidden time, with the baseline scaled to this traffic", plots.bars(*_before_and_after(finding))
    for gain in finding.gains[:1]:
        yield (
            f'Latency of "{gain.span}", with and without this finding',
            plots.bars(
                ("p50 now", gain.p50_ms, False),
                ("p50 without", gain.p50_without_ms, True),
                ("p99 now", gain.p99_ms, False),
                ("p99 without", gain.p99_without_ms, True),
            ),
        )


def _before_and_after(finding: Finding) -> list[tuple[str, float, bool]]:
    return [("baseline", finding.expected_ms or 0, True), ("now", finding.total_ms, False)]


def _changes(result: Result) -> list[tuple[int, Finding, list[plots.Bar]]]:
    """On one scale."""
    moved = series.largest_changes(result)
    scaled = plots.bars(*(item for _, finding in moved for item in _before_and_after(finding)))
    return [
        (number, finding, scaled[2 * place : 2 * place + 2]) for place, (number, finding) in enumerate(moved)
    ]
