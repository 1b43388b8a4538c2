"""A trace's spans and gaps in the order that a waterfall lists them."""

import re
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
from otel_gap.report.finding_wording import UNSEEN
from otel_gap.report.wording import counted
from otel_gap.span_names import BARE_METHOD, normalize

FetchTraces = Callable[[Collection[str]], pa.Table]  # whole traces, as `resolve_spans` gives them
Window = tuple[float, float]  # milliseconds since the trace began
_Record = dict[str, Any]  # a row of a table

_MAX_NAME_LENGTH = 80
_SPAN_COLUMNS = [
    *("span_id", "parent_id", "name", "operation", "error", "depth", "detached", "from_agent"),
    *("service", "namespace", "environment"),
    *("start_ns", "end_ns", "critical_start_ns", "critical_end_ns"),
]


@dataclass(kw_only=True, slots=True)
class Node:
    """A span, or a gap in one."""

    name: str  # a gap's is its cause
    service: str  # with its namespace and environment
    start: float
    end: float
    critical: Window | None
    finding: int | None = None  # set for gaps only
    pieces: list[Window] | None = None  # of a scattered gap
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
    def windows(self) -> list[Window]:
        return self.pieces or [(self.start, self.end)]

    @property
    def critical_windows(self) -> list[Window]:
        if not self.critical:
            return []
        clipped = ((max(start, self.critical[0]), min(end, self.critical[1])) for start, end in self.windows)
        return [(start, end) for start, end in clipped if start <= end]

    @property
    def duration(self) -> float:
        return sum(end - start for start, end in self.pieces) if self.pieces else self.end - self.start


@dataclass(frozen=True, kw_only=True)
class Trace:
    """One trace, with its spans and gaps as nodes in the order of a waterfall."""

    id: str
    start_ns: int
    duration: float
    span_count: int
    nodes: list[Node]
    endpoint: tuple[str | None, ...]  # its longest root's service, namespace, environment and operation

    def summary(self) -> str:
        gaps = [node.duration for node in self.nodes if node.is_gap]
        in_all = " in all" if len(gaps) > 1 else ""
        found = f"{counted(len(gaps), 'gap')} of {format_ms(sum(gaps))}{in_all}" if gaps else "no gap"
        return f"{format_ms(self.duration)}, {counted(self.span_count, 'span')}, {found}"

    def busiest(self) -> str | None:
        """For a trace without gaps: the span name that has most of the critical path to itself."""
        if any(node.is_gap for node in self.nodes):
            return None
        spent: dict[str, float] = defaultdict(float)
        for node in self.nodes:
            on_path = node.critical[1] - node.critical[0] if node.critical else 0
            spent[normalize(node.name)] += on_path
            if node.parent >= 0:
                spent[normalize(self.nodes[node.parent].name)] -= on_path
        name = max(spent, key=spent.__getitem__)
        return f'This trace spent the most, {format_ms(spent[name])}, in "{name[:_MAX_NAME_LENGTH]}".'


def build_trace(trace_id: str, spans: pa.Table, gaps: pa.Table) -> Trace:
    """Either table may hold other traces too."""
    spans, gaps = (table.filter(pc.equal(table["trace_id"], trace_id)) for table in (spans, gaps))
    causes = detail(whole(spans["details"]), conventions.CAUSE)
    records = spans.select(_SPAN_COLUMNS).append_column("cause", causes).to_pylist()
    gap_records = gaps.drop_columns("stacktrace").to_pylist()
    origin = min(each["start_ns"] for each in (*records, *gap_records))  # a queue comes before any span
    node_of = {span["span_id"]: _span_node(span, origin) for span in records}

    gaps_of: dict[str, list[Node]] = defaultdict(list)
    for gap in gap_records:
        owner = gap["within_span_id"] or gap["span_id"]
        gaps_of[owner].append(_gap_node(gap, node_of[owner], origin))
    _find_pieces(records, node_of, gaps_of)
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
    root = max(records, key=lambda span: (not span["depth"], node_of[span["span_id"]].duration))
    return Trace(
        id=trace_id,
        start_ns=origin,
        duration=duration,
        span_count=len(records),
        nodes=nodes,
        endpoint=tuple(root[key] for key in ("service", "namespace", "environment", "operation")),
    )


def _find_pieces(spans: list[_Record], node_of: dict[str, Node], gaps_of: dict[str, list[Node]]) -> None:
    """A scattered gap's pieces are what its span's children and other gaps leave of it."""
    scattered = {owner: gap for owner, gaps in gaps_of.items() for gap in gaps if gap.pieces is not None}
    taken = {owner: [gap for gap in gaps_of[owner] if gap.pieces is None] for owner in scattered}
    for span in spans:
        if span["parent_id"] in taken and not (span["detached"] or span["from_agent"]):
            taken[span["parent_id"]].append(node_of[span["span_id"]])
    for owner, gap in scattered.items():
        gap.pieces, reached = [], gap.start
        for start, end in [*sorted((node.start, node.end) for node in taken[owner]), (gap.end, gap.end)]:
            if min(start, gap.end) > reached:
                gap.pieces.append((reached, min(start, gap.end)))
            reached = max(reached, end)


def _explained(gaps: list[Node], cause: str, evidence: Node) -> Node | None:
    overlapping = (gap for gap in gaps if gap.start < evidence.end and evidence.start < gap.end)
    return next((gap for gap in overlapping if gap.name.partition(":")[0] == cause), None)


def _in_order(under: dict[str | None, list[tuple[Node, str | None]]]) -> list[Node]:
    """Depth first, and without recursion, since a trace can be thousands of spans deep."""

    def latest_first(parent_id: str | None, parent: int) -> list[tuple[Node, str | None, int]]:
        children = sorted(under[parent_id], key=lambda child: _place(child[0]))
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


def _place(node: Node) -> tuple[bool, float, float, str]:
    """A scattered gap comes before its siblings, so that it does not split a run of them."""
    return node.pieces is None, node.start, node.end, node.name


def _service(record: _Record) -> str:
    name = f"{record['namespace']}/{record['service']}" if record["namespace"] else str(record["service"])
    return f"{name}, {record['environment']}" if record["environment"] else name


def _span_node(span: _Record, origin: int) -> Node:
    def ms(column: str) -> float:
        return float((span[column] - origin) / NS_PER_MS)

    ended, is_orphan = span["end_ns"] is not None, span["parent_id"] and not span["depth"]
    return Node(
        name=span["operation"] if re.search(BARE_METHOD, span["name"]) else span["name"],
        service=_service(span),
        start=ms("start_ns"),
        end=ms("end_ns" if ended else "start_ns"),
        critical=None
        if span["critical_end_ns"] is None
        else (ms("critical_start_ns"), ms("critical_end_ns")),
        error=span["error"],
        remark="no end" if not ended else "no parent" if is_orphan else "",
    )


def _gap_node(gap: _Record, owner: Node, origin: int) -> Node:
    start, end = ((gap[column] - origin) / NS_PER_MS for column in ("start_ns", "end_ns"))
    on_path = owner.critical if gap["critical_ms"] else None
    return Node(
        name=f"{gap['cause']}: {gap['detail']}" if gap["detail"] else gap["cause"],
        service=owner.service,
        start=start,
        end=end,
        critical=(max(start, on_path[0]), min(end, on_path[1])) if on_path else None,
        finding=gap["finding"],
        pieces=[] if gap["position"] == Position.SCATTERED else None,
        remark="by design" if gap["by_design"] else "" if gap["basis"] == Basis.NONE else gap["basis"],
        notes=tuple(filter(None, (_position(gap), _phases(gap), _code(gap), _awaited(gap), _peer(gap)))),
    )


def _position(gap: _Record) -> str:
    """Of the gaps whose row does not show it."""
    match gap["position"]:
        case Position.INSIDE:
            return "inside the span above"
        case Position.QUEUED:
            return "queued before the span began"
        case Position.SCATTERED if (gap["repeats"] or 0) > 1:
            repeated = f"{gap['repeats']:,} \N{MULTIPLICATION SIGN} {gap['repeated']}"
            return (
                f"scattered in {gap['pieces']:,} pieces around {repeated}{' (N+1)' * bool(gap['n_plus_one'])}"
            )
        case Position.SCATTERED:
            return f"scattered in {gap['pieces']:,} pieces"
    return ""


def _phases(gap: _Record) -> str:
    known = sorted(((gap[column] or 0, phase) for phase, column in PHASE_COLUMNS.items()), reverse=True)
    return ", ".join(f"{phase} {format_ms(ms)}" for ms, phase in known if ms >= gap["duration_ms"] / 100)


def _awaited(gap: _Record) -> str:
    if gap["unseen"]:
        return UNSEEN[gap["unseen"]]
    holder = f', last held by "{gap["holder"]}"' if gap["holder"] else ""
    return f"waits for {gap['waits_for']}{holder}" if gap["waits_for"] else ""


def _code(gap: _Record) -> str:
    if not gap["code_file"]:
        return ""
    file = gap["code_file"].replace("\\", "/").rpartition("/")[2]
    line, function = gap["code_line"], gap["code_function"]
    return f"at {file}{f':{line}' if line else ''}{f' in {function}' if function else ''}"


def _peer(gap: _Record) -> str:
    if gap["position"] == Position.HANDOFF:
        return f'until "{gap["before"]}" in {gap["peer"]}'
    return f"calling {gap['peer']}" if gap["peer"] else ""
