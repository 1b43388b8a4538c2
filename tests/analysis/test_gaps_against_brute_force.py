"""The columnar engine against a loop that colours in one tick at a time."""

from collections import Counter, defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.result import summarize
from otel_gap.analysis.selection import Selection
from otel_gap.span_table import Kind
from tests.analysis.builders import table

TICKS = 24


@st.composite
def exports(draw):
    """Overlapping, nested, overhanging, empty, repeated and shuffled spans, in traces that share span ids."""
    rows = []
    for trace_id in "ab"[: draw(st.integers(1, 2))]:
        for number in range(draw(st.integers(1, 9))):
            start, end = sorted(draw(st.tuples(st.integers(0, TICKS), st.integers(0, TICKS))))
            if number == 0 and draw(st.booleans()):
                start, end = 2, TICKS - 2
            rows.append(
                {
                    "trace_id": trace_id,
                    "span_id": str(number),
                    "parent_id": str(draw(st.integers(0, number - 1))) if number else None,
                    "follows_from": draw(st.integers(0, 9)) == 9,
                    "name": f"span {number}",
                    "kind": int(
                        draw(st.sampled_from([Kind.INTERNAL, Kind.SERVER, Kind.PRODUCER, Kind.CONSUMER]))
                    ),
                    "start_ns": start,
                    "end_ns": end,
                    "error": False,
                    "service": "shop",
                }
            )
    return rows, draw(st.permutations(rows + draw(st.lists(st.sampled_from(rows), max_size=3))))


@st.composite
def busy_exports(draw):
    """Spans with many brief children that share names, which the others seldom are."""
    rows = []
    for number in range(draw(st.integers(2, 12))):
        parent = draw(st.sampled_from([0, 0, 0, min(1, number - 1), number - 1])) if number else None
        start = draw(st.integers(0, TICKS)) if number else 0
        length = draw(st.integers(0, 14 if number == 1 else 4)) if number else TICKS
        rows.append(
            {
                "trace_id": "a",
                "span_id": str(number),
                "parent_id": None if parent is None else str(parent),
                "follows_from": False,
                "name": draw(st.sampled_from(["SELECT", "UPDATE"])),
                "kind": int(draw(st.sampled_from([Kind.INTERNAL, Kind.SERVER, Kind.CLIENT]))),
                "start_ns": start,
                "end_ns": start + length,
                "error": True,  # so that no clock is corrected
                "service": "shop",
            }
        )
    return rows, draw(st.permutations(rows))


def children_of(parent, rows):
    return [r for r in rows if (r["trace_id"], r["parent_id"]) == (parent["trace_id"], parent["span_id"])]


def is_handoff(parent, child):
    return (parent["kind"], child["kind"]) == (Kind.PRODUCER, Kind.CONSUMER)


def ticks(row):
    return set(range(row["start_ns"], row["end_ns"]))


def covering(parent, rows):
    return [
        child
        for child in children_of(parent, rows)
        if not (child["follows_from"] or is_handoff(parent, child))
        and (
            ticks(child) & ticks(parent)
            or parent["start_ns"] <= child["start_ns"] == child["end_ns"] <= parent["end_ns"]
        )
    ]


def uncovered_runs(parent, children):
    runs = []
    for tick in sorted(ticks(parent).difference(*map(ticks, children))):
        if runs and runs[-1][-1] == tick - 1 and all(child["start_ns"] != tick for child in children):
            runs[-1].append(tick)
        else:
            runs.append([tick])
    return runs


def scattered_runs(parent, rows, least):
    children = covering(parent, rows)
    short = [run for run in uncovered_runs(parent, children) if len(run) < least]
    total = sum(map(len, short))
    return short if children and total >= least and 4 * total >= len(ticks(parent)) else []


def brute_force_gaps(rows, least):
    """Those of the five positions that the first release had."""
    for parent in rows:
        own = (parent["trace_id"], parent["span_id"])
        for child in children_of(parent, rows):
            if is_handoff(parent, child) and child["start_ns"] - parent["end_ns"] >= least:
                yield (*own, parent["end_ns"], child["start_ns"] - parent["end_ns"], "handoff")
        children = covering(parent, rows)
        if not children and parent["kind"] not in (Kind.SERVER, Kind.CONSUMER):
            continue
        for run in uncovered_runs(parent, children):
            follows = any(child["start_ns"] <= run[0] for child in children)
            precedes = any(child["start_ns"] > run[-1] for child in children)
            if len(run) >= least:
                yield (
                    *own,
                    run[0],
                    len(run),
                    [["whole", "leading"], ["trailing", "between"]][follows][precedes],
                )


def path_at(tick, current, rows):
    """From a span down, the running child that ends last."""
    while tick in ticks(current):
        yield current
        running = [child for child in covering(current, rows) if tick in ticks(child)]
        if not running:
            break
        opens, closes = current["start_ns"], current["end_ns"]
        current = min(
            running, key=lambda c: (-min(c["end_ns"], closes), max(c["start_ns"], opens), c["name"])
        )


def is_critical(span_id, tick, rows):
    return any(row["span_id"] == span_id for row in path_at(tick, rows[0], rows))


def label_at(tick, entry, rows, gaps, least):
    *_, last = path_at(tick, entry, rows)
    for gap in gaps:
        if (gap["trace_id"], gap["span_id"]) == (last["trace_id"], last["span_id"]):
            if gap["position"] == "scattered":
                if any(tick in run for run in scattered_runs(last, rows, least)):
                    return gap["cause"]
            elif gap["position"] != "handoff" and gap["start_ns"] <= tick < gap["end_ns"]:
                return gap["cause"]
    if covering(last, rows):
        return "short-gaps"
    return f"call {last['name']}" if last["kind"] in (Kind.CLIENT, Kind.PRODUCER) else "work"


def with_own_names(export):
    """Spans that tie for the critical path are told apart by name."""
    return [[row | {"name": f"span {row['span_id']}"} for row in rows] for rows in export]


def analysed(*tables, least):
    selection = Selection(min_gap_ns=least)
    return summarize([analyze_partition(table(rows), selection) for rows in tables], selection)


@settings(max_examples=100)
@given(exports() | busy_exports().map(with_own_names), st.integers(1, 6))
def test_gaps_and_their_critical_time_agree(export, least):
    rows, as_sent = export
    result = analysed(as_sent, least=least)
    found = []
    for gap in result.gaps.to_pylist():
        if gap["position"] == "scattered":
            continue
        start, length = gap["start_ns"], round(gap["duration_ms"] * 1e6)
        found.append((gap["trace_id"], gap["span_id"], start, length, gap["position"]))
        own_trace = [row for row in rows if row["trace_id"] == gap["trace_id"]]
        on_path = sum(is_critical(gap["span_id"], tick, own_trace) for tick in range(start, start + length))
        assert round(gap["critical_ms"] * 1e6) == on_path
    assert sorted(found) == sorted(brute_force_gaps(rows, least))
    assert result.span_count == len(rows)


@settings(max_examples=100)
@given(busy_exports(), st.integers(2, 9))
def test_scattered_gaps_agree(export, least):
    rows, as_sent = export
    expected = []
    for parent in rows:
        if runs := scattered_runs(parent, rows, least):
            names = Counter(child["name"] for child in covering(parent, rows))
            most = min(names, key=lambda name: (-names[name], name))
            times = (runs[0][0], runs[-1][-1] + 1, sum(map(len, runs)) / 1e6)
            expected.append((parent["span_id"], *times, len(runs), most, names[most]))
    columns = ("span_id", "start_ns", "end_ns", "duration_ms", "pieces", "repeated", "repeats")
    gaps = analysed(as_sent, least=least).gaps.to_pylist()
    found = [tuple(map(gap.get, columns)) for gap in gaps if gap["position"] == "scattered"]
    assert sorted(found) == sorted(expected)


@settings(max_examples=100)
@given(exports() | busy_exports().map(with_own_names), st.integers(1, 6))
def test_breakdowns_agree_and_sum_to_their_endpoints_time(export, least):
    rows, as_sent = export
    result = analysed(as_sent, least=least)
    gaps, expected = result.gaps.to_pylist(), defaultdict(Counter)
    for entry in rows:
        if entry["parent_id"] is None or entry["kind"] in (Kind.SERVER, Kind.CONSUMER):
            expected[entry["name"]].update(label_at(tick, entry, rows, gaps, least) for tick in ticks(entry))
    found = {each.span: {k: round(ms * 1e6) for k, ms in each.breakdown.items()} for each in result.endpoints}
    assert found == expected
    for endpoint in result.endpoints:
        labels = found[endpoint.span]
        assert sum(labels.values()) == round(endpoint.total_ms * 1e6)
        in_gaps = sum(ns for label, ns in labels.items() if label in {gap["cause"] for gap in gaps})
        assert in_gaps == round(endpoint.hidden_ms * 1e6)


@settings(max_examples=40)
@given(exports())
def test_neither_order_nor_partitions_change_the_result(export):
    rows, as_sent = export
    together = analysed(rows, least=2)
    apart = analysed(*([row for row in as_sent if row["trace_id"] == trace_id] for trace_id in "ba"), least=2)
    assert apart.gaps.to_pylist() == together.gaps.to_pylist()
    assert apart.findings == together.findings
    assert apart.endpoints == together.endpoints
