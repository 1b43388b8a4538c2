"""Shortens a trace to a number of rows, by folding what is repeated or small."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Literal

from otel_gap.durations import format_ms
from otel_gap.report.waterfall.tree import Node, Trace, Window
from otel_gap.report.wording import counted
from otel_gap.span_names import normalize

_MAX_UNFOLDED_ROWS = 25  # a trace of this many rows is read at a glance
_MIN_REPEATS = 5  # siblings of one name
_OUTLIER_RATIO = 3  # times the median of its like
_SMALL_SHARE, _TINY_SHARE = 0.05, 0.02  # of the trace
_MAX_ANCESTORS = 12
_MAX_ERROR_ROWS = 5
_MAX_BARS = 200  # in one row


@dataclass(frozen=True, kw_only=True)
class Row:
    """One row of a waterfall: a span, a gap, or several that are folded together."""

    kind: Literal["span", "gap", "fold"]
    depth: int
    name: str
    service: str | None  # only where the trace enters it
    remark: str
    notes: tuple[str, ...]
    error: bool
    duration: float  # of a fold, the time in which any of it ran
    bars: list[Window]
    critical: list[Window]
    finding: int | None


def fold(trace: Trace, max_rows: int | None, finding: int | None = None, *, zooms: bool = False) -> list[Row]:
    """Every row if `max_rows` is None. The longest gap of `finding` is never folded.

    A view that `zooms` has a use for spans that are too short to be seen in the whole trace.
    """
    nodes = trace.nodes
    if max_rows is None or len(nodes) <= min(max_rows, _MAX_UNFOLDED_ROWS):
        return [_own_row(nodes, node) for node in nodes]
    shortest = 0 if zooms else trace.duration * _TINY_SHARE
    kept = _choose(nodes, max_rows, _by_importance(nodes, max_rows, finding, shortest))
    rows, index = [], 0
    while index < len(nodes):
        stop = kept.find(True, index + 1)
        stop = len(nodes) if stop < 0 else stop
        node = nodes[index]
        if kept[index] or stop == index + 1:
            # A small span with nothing of note under it tells so in its own row.
            is_small = index + node.size <= stop and node.duration < trace.duration * _SMALL_SHARE
            under = nodes[index + 1 : index + node.size] if is_small else []
            under = [] if any(each.is_gap or each.error for each in under) else under
            rows.append(_own_row(nodes, node, len(under)))
            index += 1 + len(under)
        else:
            rows.append(_fold_row(nodes, range(index, stop)))
            index = stop
    return rows


def _choose(nodes: list[Node], max_rows: int, candidates: Iterable[int]) -> bytearray:
    """Which nodes get a row of their own. Each run of the others takes one row too."""
    kept, rows = bytearray(len(nodes)), 1
    for candidate in candidates:
        before, added = rows, [index for index in _with_context(nodes, candidate) if not kept[index]]
        for index in added:
            kept[index] = True
            rows += sum(0 <= beside < len(nodes) and not kept[beside] for beside in (index - 1, index + 1))
        if rows > max_rows:
            rows = before
            for index in added:
                kept[index] = False
    return kept


def _by_importance(nodes: list[Node], max_rows: int, finding: int | None, shortest: float) -> Iterator[int]:
    longest = sorted(range(len(nodes)), key=lambda index: -nodes[index].duration)
    gaps, repeated = [index for index in longest if nodes[index].is_gap], _repeated(nodes)
    yield from islice((index for index in gaps if nodes[index].finding == finding), 1)
    yield from gaps[: max_rows // 3]
    yield from islice((index for index in longest if nodes[index].error), _MAX_ERROR_ROWS)
    visible = (index for index in longest if nodes[index].duration >= shortest)
    yield from islice((index for index in visible if index not in repeated), max_rows * 4)
    yield 0


def _with_context(nodes: list[Node], index: int) -> set[int]:
    """The node, its ancestors and, for a gap, the span that it follows."""
    context, parent = {index}, nodes[index].parent
    if nodes[index].is_gap and index - 1 != parent:
        previous = index - 1
        while nodes[previous].parent != parent:
            previous = nodes[previous].parent
        context.add(previous)
    for _ in range(_MAX_ANCESTORS):
        if parent < 0:
            return context
        context.add(parent)
        parent = nodes[parent].parent
    return context | {0}


def _repeated(nodes: list[Node]) -> set[int]:
    """The spans that are like many of their siblings, and the spans under them."""
    alike: dict[tuple[int, str, str], list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        if not node.is_gap:
            alike[node.parent, node.service, normalize(node.name)].append(index)
    repeated: set[int] = set()
    for group in (group for group in alike.values() if len(group) >= _MIN_REPEATS):
        parent = nodes[max(nodes[group[0]].parent, 0)]
        usual = max(median(nodes[index].duration for index in group) * _OUTLIER_RATIO, parent.duration / 50)
        repeated.update(index for index in group if nodes[index].duration <= usual)
    for index, node in enumerate(nodes):
        if node.parent in repeated and not node.is_gap:
            repeated.add(index)
    return repeated


def _entered_service(nodes: list[Node], node: Node) -> str | None:
    return node.service if node.parent < 0 or nodes[node.parent].service != node.service else None


def _own_row(nodes: list[Node], node: Node, folded_under: int = 0) -> Row:
    remarks = (node.remark, "error" if node.error else "", f"+{folded_under:,}" if folded_under else "")
    return Row(
        kind="gap" if node.is_gap else "span",
        depth=node.depth,
        name=node.name,
        service=_entered_service(nodes, node),
        remark=", ".join(filter(None, remarks)),
        notes=node.notes,
        error=node.error,
        duration=node.duration,
        bars=_coarse(node.windows),
        critical=_coarse(node.critical_windows),
        finding=node.finding,
    )


def _fold_row(nodes: list[Node], run: range) -> Row:
    folded = nodes[run.start : run.stop]
    spans, gaps = [n for n in folded if not n.is_gap], [n for n in folded if n.is_gap]
    outermost = [node for node in spans if node.parent not in run]
    names = Counter(normalize(node.name) for node in outermost)
    remarks, errors = [], sum(node.error for node in folded)
    if len(names) == 1:
        repeats = f"{len(outermost):,} \N{MULTIPLICATION SIGN} {next(iter(names))}"
        name = repeats if len(outermost) > 1 else outermost[0].name
        remarks += [f"+{len(spans) - len(outermost):,}"] if len(spans) > len(outermost) else []
    elif spans:
        name = f"{counted(len(spans), 'span')}: {', '.join(name for name, _ in names.most_common(3))}"
    else:
        name = counted(len(gaps), "gap")
    remarks += [counted(errors, "error")] if errors else []
    causes = ", ".join(cause for cause, _ in Counter(gap.name for gap in gaps).most_common(3))
    hidden = format_ms(sum(gap.duration for gap in gaps))
    bars = _merged(window for node in spans or gaps for window in node.windows)
    services = {_entered_service(nodes, node) for node in outermost}
    return Row(
        kind="fold",
        depth=min(node.depth for node in folded),
        name=name,
        service=services.pop() if len(services) == 1 else None,
        remark=", ".join(remarks),
        notes=(f"with {counted(len(gaps), 'gap')} of {hidden} ({causes})",) if gaps else (),
        error=bool(errors),
        duration=sum(end - start for start, end in bars),
        bars=_coarse(bars),
        critical=_coarse(_merged(window for node in spans or gaps for window in node.critical_windows)),
        finding=None,
    )


def _merged(windows: Iterable[Window], slack: float = 0) -> list[Window]:
    merged: list[Window] = []
    for start, end in sorted(windows):
        if merged and start <= merged[-1][1] + slack:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _coarse(bars: list[Window]) -> list[Window]:
    return bars if len(bars) <= _MAX_BARS else _merged(bars, (bars[-1][1] - bars[0][0]) / _MAX_BARS)
