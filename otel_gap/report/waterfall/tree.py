"""A trace's spans and gaps in the order that a waterfall lists them."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import conventions
from otel_gap.analysis.arrays import NS_PER_MS
from otel_gap.analysis.columns import detail, whole
from otel_gap.analysis.evidence import PHASE_COLUMNS
from otel_gap.conventions import Basis, Position
from otel_gap.durations import format_ms
from otel_gap.report.wording import counted

FetchTraces = Callable[[Collection[str]], pa.Table]  # whole traces, as `resolve_spans` gives them
Window = tuple[float, float]  # milliseconds since the trace began

_SPAN_COLUMNS = [
    *("span_id", "parent_id", "name", "service", "error", "depth"),
    *("start_ns", "end_ns", "critical_start_ns", "critical_end_ns"),
]


@dataclass(kw_only=True, slots=True)
class Node:
    """A span, or a gap in one."""

    name: str  # a gap's is its cause
    service: str
    start: float
    end: float
    critical: Window | None
    finding: int | None = None  # set for gaps only
    error: bool = False
    remark: str = ""  # a few words to go beside the name
    notes: tuple[str, ...] = ()
    parent: int = -1
    depth: int = 0
    size: int = 1  # this node and those under it, which follow it directly

    @property
    def is_gap(self) -> bool:
        return self.finding is not None

    @property
    def duration(self) -> float:
        return self.end - self.start


@dataclass(frozen=True, kw_only=True)
class Trace:
    id: str
    start_ns: int
    duration: float
    span_count: int
    nodes: list[Node]

    def summary(self) -> str:
        gaps = [node.duration for node in self.nodes if node.is_gap]
        found = f"{counted(len(gaps), 'gap')} of {format_ms(sum(gaps))}" if gaps else "no gap"
        in_all = " in all" if len(gaps) > 1 else ""
        return f"{format_ms(self.duration)}, {counted(self.span_count, 'span')}, {found}{in_all}"


def build_trace(trace_id: str, spans: pa.Table, gaps: pa.Table) -> Trace:
    """Either table may hold other traces too."""
    spans, gaps = (table.filter(pc.equal(table["trace_id"], trace_id)) for table in (spans, gaps))
    causes = detail(whole(spans["details"]), conventions.CAUSE)
    records = spans.select(_SPAN_COLUMNS).append_column("cause", causes).to_pylist()
    origin = min(span["start_ns"] for span in records)
    node_of = {span["span_id"]: _span_node(span, origin) for span in records}

    gaps_of: dict[str, list[Node]] = defaultdict(list)
    for gap in gaps.drop_columns("stacktrace").to_pylist():
        gaps_of[gap["span_id"]].append(_gap_node(gap, node_of[gap["span_id"]], origin))
    parents = {span["parent_id"] for span in records}
    under: dict[str | None, list[tuple[Node, str | None]]] = defaultdict(list)
    for span in records:
        node, parent = node_of[span["span_id"]], span["parent_id"] if span["depth"] else None
        under[span["span_id"]] += [(gap, None) for gap in gaps_of.get(span["span_id"], ())]
        is_evidence = span["cause"] and parent and span["span_id"] not in parents
        # The agent's evidence says what the gap's own row says already.
        if is_evidence and (explained := _explained(gaps_of[span["parent_id"]], span["cause"], node)):
            explained.error |= node.error
        else:
            under[parent].append((node, span["span_id"]))

    nodes = _in_order(under)
    duration = max(node.end for node in nodes)
    return Trace(id=trace_id, start_ns=origin, duration=duration, span_count=len(records), nodes=nodes)


def _explained(gaps: list[Node], cause: str, evidence: Node) -> Node | None:
    overlapping = (gap for gap in gaps if gap.start < evidence.end and evidence.start < gap.end)
    return next((gap for gap in overlapping if gap.name == cause), None)


def _in_order(under: dict[str | None, list[tuple[Node, str | None]]]) -> list[Node]:
    """Depth first, and without recursion, since a trace can be thousands of spans deep."""

    def latest_first(parent_id: str | None, parent: int) -> list[tuple[Node, str | None, int]]:
        children = sorted(under[parent_id], key=lambda child: (child[0].start, child[0].end, child[0].name))
        return [(node, span_id, parent) for node, span_id in reversed(children)]

    nodes: list[Node] = []
    pending = latest_first(None, -1)
    while pending:
        node, span_id, parent = pending.pop()
        node.parent, node.depth = parent, nodes[parent].depth + 1 if parent >= 0 else 0
        nodes.append(node)
        if span_id is not None:
            pending += latest_first(span_id, len(nodes) - 1)
    for node in reversed(nodes):
        if node.parent >= 0:
            nodes[node.parent].size += node.size
    return nodes


def _span_node(span: dict[str, Any], origin: int) -> Node:
    def ms(column: str) -> float:
        return float((span[column] - origin) / NS_PER_MS)

    ended, is_orphan = span["end_ns"] is not None, span["parent_id"] and not span["depth"]
    return Node(
        name=span["name"],
        service=span["service"],
        start=ms("start_ns"),
        end=ms("end_ns" if ended else "start_ns"),
        critical=None
        if span["critical_end_ns"] is None
        else (ms("critical_start_ns"), ms("critical_end_ns")),
        error=span["error"],
        remark="no end" if not ended else "no parent" if is_orphan else "",
    )


def _gap_node(gap: dict[str, Any], owner: Node, origin: int) -> Node:
    start = (gap["start_ns"] - origin) / NS_PER_MS
    end = start + gap["duration_ms"]
    on_path = owner.critical if gap["critical_ms"] else None
    return Node(
        name=gap["cause"],
        service=gap["service"],
        start=start,
        end=end,
        critical=(max(start, on_path[0]), min(end, on_path[1])) if on_path else None,
        finding=gap["finding"],
        remark="" if gap["basis"] == Basis.NONE else gap["basis"],
        notes=tuple(filter(None, (_phases(gap), _code(gap), _peer(gap)))),
    )


def _phases(gap: dict[str, Any]) -> str:
    known = sorted(((gap[column] or 0, phase) for phase, column in PHASE_COLUMNS.items()), reverse=True)
    return ", ".join(f"{phase} {format_ms(ms)}" for ms, phase in known if ms >= gap["duration_ms"] / 100)


def _code(gap: dict[str, Any]) -> str:
    if not gap["code_file"]:
        return ""
    file = gap["code_file"].replace("\\", "/").rpartition("/")[2]
    line, function = gap["code_line"], gap["code_function"]
    return f"at {file}{f':{line}' if line else ''}{f' in {function}' if function else ''}"


def _peer(gap: dict[str, Any]) -> str:
    if gap["position"] == Position.HANDOFF:
        return f'until "{gap["before"]}" in {gap["peer"]}'
    return f"calling {gap['peer']}" if gap["peer"] else ""
