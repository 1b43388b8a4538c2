"""The served page of one trace, and the example traces that an opened finding loads."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.conventions import Basis
from otel_gap.durations import format_ms
from otel_gap.history.queries import History, TraceLookup, TraceState, numbered
from otel_gap.receiver.pages.addresses import between, findings_address
from otel_gap.report import plain_words, wording
from otel_gap.report.html.sections import example_titles
from otel_gap.report.html.traces import GapRow, TraceLinks, waterfall
from otel_gap.report.waterfall.tree import build_trace

_MAX_ROWS, _MAX_EXAMPLE_ROWS = 400, 80  # of a waterfall
_MAX_GAPS, _MAX_EXAMPLES = 50, 3
_AROUND_NS = 30 * 60 * 10**9  # the time, to either side of a gap, for which its finding is shown
_ANSWERS = {
    TraceState.GAPS_NOT_KEPT: "This trace had gaps, but they were not kept.",
    TraceState.INCOMPLETE: "No gap was found, but this trace is incomplete.",
    TraceState.WAITING: "This trace has arrived, and is not analysed yet.",
    TraceState.NOT_KEPT: "This trace was not kept, or never came.",
}


def trace_page(
    history: History, trace_id: str, finding: str, *, min_gap_ms: float, trace_url: str | None
) -> dict[str, Any]:
    """The values for trace.html. The gaps of `finding`, an id, stand out."""
    found, links = history.trace(trace_id), TraceLinks(trace_url, served=True)
    gaps = numbered(found.gaps, [finding])
    drawn = None
    if found.spans is not None:
        drawn = waterfall(build_trace(found.trace_id, found.spans, gaps), _MAX_ROWS, 0)
    is_incomplete = found.spans is not None and _is_incomplete(found.spans)
    listed = gaps.slice(0, _MAX_GAPS).to_pylist()
    for gap in listed:
        gap["href"] = links.to(found.trace_id, gap["start_ns"], gap["duration_ms"]).href
        around = between(gap["start_ns"] - _AROUND_NS, gap["end_ns"] + _AROUND_NS)
        gap["finding_href"] = findings_address(around | {"finding": gap["finding_id"]})
    return {
        "answer": _answer(found, min_gap_ms, is_incomplete),
        "is_incomplete": is_incomplete,
        "state": found.state,
        "link": links.to(found.trace_id),
        "waterfall": drawn,
        "gaps": listed,
        "left_out": len(gaps) - len(listed),
    }


def _is_incomplete(spans: pa.Table) -> bool:
    """Whether a span has no end, or a parent that is missing."""
    tops = spans.filter(pc.equal(spans["depth"], 0))
    return bool(spans["end_ns"].null_count or any(tops["parent_id"].to_pylist()))


def _answer(found: TraceLookup, min_gap_ms: float, is_incomplete: bool) -> str:
    if found.state == TraceState.NO_GAP and is_incomplete:
        return _ANSWERS[TraceState.INCOMPLETE]
    if found.state == TraceState.NO_GAP:
        return f"This trace has no gap of {format_ms(min_gap_ms)} or more."
    if found.state != TraceState.GAPS:
        return _ANSWERS[found.state]
    (longest,) = found.gaps.slice(0, 1).to_pylist()
    how = f"{'probably ' * (longest['basis'] == Basis.INFERRED)}{plain_words.CAUSES[longest['cause']]}"
    if len(found.gaps) == 1:
        return f"This trace lost {format_ms(longest['duration_ms'])}, {how}."
    count = wording.counted(len(found.gaps), "gap")
    return f"This trace has {count}. In the longest it lost {format_ms(longest['duration_ms'])}, {how}."


def examples_page(
    history: History, finding: str, worst: list[str], typical: str | None, trace_url: str | None
) -> dict[str, Any]:
    """The values for examples.html: a row for each trace, and the waterfall of the first that was kept."""
    titles, links = example_titles(worst[:_MAX_EXAMPLES], typical), TraceLinks(trace_url, served=True)
    spans, gaps = history.traces(list(titles), [finding])
    own = gaps.filter(pc.equal(gaps["finding"], 0)).select(["trace_id", "start_ns", "duration_ms"])
    longest = {g["trace_id"]: (g["start_ns"], g["duration_ms"]) for g in reversed(own.to_pylist())}
    rows = []
    for trace_id, title in titles.items():
        start_ns, ms = longest.get(trace_id, (None, None))
        link = links.to(trace_id, start_ns, ms)
        rows.append(GapRow(title=title, trace=link, start_ns=start_ns, duration_ms=ms))
    kept = set(spans["trace_id"].unique().to_pylist())
    first = next((row.trace for row in rows if row.trace.id in kept), None)
    drawn = waterfall(build_trace(first.id, spans, gaps), _MAX_EXAMPLE_ROWS, 0) if first else None
    return {"gaps": rows, "link": first, "waterfall": drawn}
