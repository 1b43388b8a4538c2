"""The columnar engine against a loop that colours in one tick at a time."""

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


def brute_force_gaps(rows, least):
    for parent in rows:
        own = (parent["trace_id"], parent["span_id"])
        for child in children_of(parent, rows):
            if is_handoff(parent, child) and child["start_ns"] - parent["end_ns"] >= least:
                yield (*own, parent["end_ns"], child["start_ns"] - parent["end_ns"], "handoff")
        children = covering(parent, rows)
        if not children and parent["kind"] not in (Kind.SERVER, Kind.CONSUMER):
            continue
        runs = []
        for tick in sorted(ticks(parent).difference(*map(ticks, children))):
            if runs and runs[-1][-1] == tick - 1 and all(child["start_ns"] != tick for child in children):
                runs[-1].append(tick)
            else:
                runs.append([tick])
        for run in runs:
            follows = any(child["start_ns"] <= run[0] for child in children)
            precedes = any(child["start_ns"] > run[-1] for child in children)
            if len(run) >= least:
                yield (
                    *own,
                    run[0],
                    len(run),
                    [["whole", "leading"], ["trailing", "between"]][follows][precedes],
                )


def is_critical(span_id, tick, rows):
    """Follows, from the root down, the running child that ends last."""
    current = rows[0]
    while tick in ticks(current):
        if current["span_id"] == span_id:
            return True
        running = [child for child in covering(current, rows) if tick in ticks(child)]
        if not running:
            break
        opens, closes = current["start_ns"], current["end_ns"]
        current = min(
            running, key=lambda c: (-min(c["end_ns"], closes), max(c["start_ns"], opens), c["name"])
        )
    return False


def analysed(*tables, least):
    selection = Selection(min_gap_ns=least)
    return summarize([analyze_partition(table(rows), selection) for rows in tables], selection)


@settings(max_examples=200)
@given(exports(), st.integers(1, 4))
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


@settings(max_examples=40)
@given(exports())
def test_neither_order_nor_partitions_change_the_result(export):
    rows, as_sent = export
    together = analysed(rows, least=2)
    apart = analysed(*([row for row in as_sent if row["trace_id"] == trace_id] for trace_id in "ba"), least=2)
    assert apart.gaps.to_pylist() == together.gaps.to_pylist()
    assert apart.findings == together.findings
