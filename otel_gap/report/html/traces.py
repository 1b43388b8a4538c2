"""A page's links to traces, the data of its waterfalls, and the index in which a file looks up a trace."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from jinja2.utils import htmlsafe_json_dumps

from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report.links import trace_link
from otel_gap.report.plain_words import shortened
from otel_gap.report.waterfall.folding import Row, fold
from otel_gap.report.waterfall.tree import Trace, Window

_MAX_NAME_LENGTH = 160
_INDEX_BYTES = 450_000  # for the gaps, and as many for the traces without any
_MAX_INDEXED = _INDEX_BYTES // 20
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class TraceLink:
    """A trace's id, and the addresses that show the trace."""

    id: str
    href: str  # to our own view of the trace
    backend: str | None  # to the user's


@dataclass(frozen=True, kw_only=True)
class GapRow:
    """A gap in a list, which opens its trace."""

    title: str
    trace: TraceLink
    start_ns: int | None
    duration_ms: float | None


@dataclass(frozen=True)
class TraceLinks:
    """Makes the links of a file, whose traces are part of the page, or those of a served page."""

    trace_url: str | None
    served: bool = False

    def to(self, trace_id: str, start_ns: int | None = None, duration_ms: float | None = None) -> TraceLink:
        """With a gap's start and length, it opens the trace at that gap."""
        gap = f"gap={start_ns // 1000}_{duration_ms:.3f}" if start_ns is not None and duration_ms else ""
        query = urlencode({"id" if self.served else "trace": trace_id}, errors="replace")
        href = f"trace?{query}{gap and '#'}{gap}" if self.served else f"#{query}{gap and '&'}{gap}"
        return TraceLink(trace_id, href, self.trace_url and trace_link(self.trace_url, trace_id))

    def to_each(self, trace_ids: Iterable[str]) -> list[TraceLink]:
        return list(map(self.to, trace_ids))


def waterfall(trace: Trace, max_rows: int, finding: int | None = None) -> dict[str, Any]:
    """What the `waterfall` macro and waterfall.js draw. The gaps of `finding` stand out."""
    rows = [_row(row, finding) for row in fold(trace, max_rows, finding, zooms=True)]
    return {
        "trace": trace,
        "is_folded": len(rows) < len(trace.nodes),
        "data": {"origin_us": trace.start_ns // 1000, "duration": trace.duration, "rows": rows},
    }


def _row(row: Row, finding: int | None) -> dict[str, object]:
    """What is empty is left out."""

    def rounded(windows: list[Window]) -> list[Window]:
        return [(round(start, 4), round(end, 4)) for start, end in windows]

    fields = {
        "kind": row.kind,
        "depth": row.depth,
        "name": shortened(row.name, _MAX_NAME_LENGTH),
        "service": shortened(row.service or "", _MAX_NAME_LENGTH),
        "remark": row.remark,
        "note": shortened("; ".join(row.notes), _MAX_NAME_LENGTH),
        "error": row.error,
        "own": finding is not None and row.finding == finding,
        "ms": round(row.duration, 4),
        "bars": rounded(row.bars),
        "critical": rounded(row.critical),
    }
    return {name: value for name, value in fields.items() if value}


def trace_index(result: Result, list_traces: Callable[[], Iterable[str]] | None) -> dict[str, object]:
    """What traces.js needs to say whether a trace had gaps, had none, or is not in the export.

    A large export is not listed whole, so the index also says what it can vouch for.
    """
    longest = result.gaps.slice(0, _MAX_INDEXED)
    columns = (longest[name].to_pylist() for name in ("trace_id", "finding", "start_ns", "duration_ms"))
    gaps = _as_many_as_fit(
        (trace_id, finding + 1, start_ns // 1000, round(ms, 3))
        for trace_id, finding, start_ns, ms in zip(*columns, strict=True)
    )
    with_gaps = {gap[0] for gap in gaps}
    listed = list_traces() if list_traces and result.trace_count <= _MAX_INDEXED else []
    others = _as_many_as_fit(each for each in sorted(listed) if each not in with_gaps)
    is_narrowed = result.ignored_count or result.selected_span_count < result.span_count
    return {
        "gaps": gaps,
        "has_every_gap": len(gaps) == sum(finding.count for finding in result.findings),
        "others": others,
        "has_every_trace": len(with_gaps) + len(others) >= result.trace_count,
        "no_gap": f"no gap of {format_ms(result.selection.min_gap_ns / 1e6)} or more"
        + (" among those that this report was narrowed to" if is_narrowed else ""),
    }


def _as_many_as_fit(items: Iterable[_Item]) -> list[_Item]:
    taken, size = [], 0
    for item in items:
        size += len(htmlsafe_json_dumps(item))
        if size > _INDEX_BYTES:
            break
        taken.append(item)
    return taken
