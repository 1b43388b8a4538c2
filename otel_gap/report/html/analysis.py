"""The page for an analysis, as one file."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.result import Result
from otel_gap.report import series
from otel_gap.report.html.page import render_page, render_part
from otel_gap.report.html.sections import MAX_FINDINGS, MAX_PICTURED, Sections, example_titles
from otel_gap.report.html.traces import GapRow, TraceLinks, trace_index, waterfall
from otel_gap.report.waterfall.tree import FetchTraces, build_trace

_MAX_ROWS = 80  # of a waterfall


def render_report(
    result: Result,
    fetch_traces: FetchTraces,
    trace_url: str | None = None,
    list_traces: Callable[[], Iterable[str]] | None = None,
) -> str:
    """With `list_traces`, the page can tell a trace that has no gap from one that is not in the export."""
    return render_page(
        "file",
        period=series.export_period(result),
        index=trace_index(result, list_traces),
        trace_url=trace_url,
        **_FileSections(result, fetch_traces, trace_url).values(),
    )


def render_summary(result: Result) -> str:
    """A fragment for a notebook's cell."""
    return str(render_part("summary", result=result))


class _FileSections(Sections):
    """Takes the details from the table of gaps, and puts the example traces into the page."""

    def __init__(self, result: Result, fetch_traces: FetchTraces, trace_url: str | None) -> None:
        super().__init__(result, TraceLinks(trace_url))
        self._fetch_traces = fetch_traces
        self._courses = series.courses(result, min(len(result.findings), MAX_FINDINGS))

    def key(self, number: int) -> str:
        return str(number + 1)

    def link(self, number: int) -> str:
        return f"#finding-{number + 1}"

    def course(self, number: int) -> series.Bins | None:
        return self._courses[number] if number < len(self._courses) - 1 else None

    def timeline(self) -> series.Bins | None:
        """None for a single gap, and where only a sample of the gaps is at hand, as on Spark's driver."""
        count = len(self.result.gaps)
        if count < 2 or count < sum(finding.count for finding in self.result.findings):
            return None
        return series.Bins(self._courses[0].edges, np.sum([each.values for each in self._courses], axis=0))

    def distribution(self, number: int) -> series.Bins:
        return series.distribution(series.gaps_of(self.result, number))

    def gap_rows(self, number: int) -> list[GapRow]:
        rows = []
        for trace_id, title in self._examples(number).items():
            start_ns, ms = self._longest_gaps.get((number, trace_id), (None, None))
            link = self.links.to(trace_id, start_ns, ms)
            rows.append(GapRow(title=title, trace=link, start_ns=start_ns, duration_ms=ms))
        return rows

    def waterfalls(self, number: int) -> list[dict[str, Any]]:
        return [
            waterfall(build_trace(trace_id, self._spans, self._gaps), _MAX_ROWS, number)
            for trace_id in self._examples(number)
        ]

    def _examples(self, number: int) -> dict[str, str]:
        finding = self.result.findings[number]
        return example_titles(finding.examples, finding.typical)

    def _example_ids(self, findings: int) -> set[str]:
        numbers = range(min(findings, len(self.result.findings)))
        return {trace_id for number in numbers for trace_id in self._examples(number)}

    @cached_property
    def _spans(self) -> pa.Table:
        """Of all the traces that may be drawn, since each fetch goes through the whole export."""
        return self._fetch_traces(self._example_ids(MAX_PICTURED))

    @cached_property
    def _gaps(self) -> pa.Table:
        ids = pa.array(list(self._example_ids(MAX_FINDINGS)), pa.string())
        return self.result.gaps.filter(pc.is_in(self.result.gaps["trace_id"], ids))

    @cached_property
    def _longest_gaps(self) -> dict[tuple[int, str], tuple[int, float]]:
        """The start and length of each finding's longest gap in each example trace."""
        gaps = self._gaps.select(["finding", "trace_id", "start_ns", "duration_ms"]).to_pylist()
        return {(g["finding"], g["trace_id"]): (g["start_ns"], g["duration_ms"]) for g in reversed(gaps)}
