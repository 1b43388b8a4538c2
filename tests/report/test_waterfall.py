import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from otel_gap import InputError
from otel_gap.report.waterfall.folding import fold
from otel_gap.report.waterfall.text import render_waterfall
from tests.analysis.builders import client, consumer, evidence, send, server, span, trace, waiting_request
from tests.report.samples import HOSTILE, STOCK, STOCK_TRACE, analysis_of, hostile, shop
from tests.support import otel_gap_cli


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


def drawn(*traces, trace_id=None, **options):
    return render_waterfall(analysis_of(*traces)._trace(trace_id), **options)


def line_with(text, waterfall):
    (line,) = (line for line in waterfall.splitlines() if text in line)
    return line


def test_the_incident_shows_its_gap_between_the_two_sends():
    shown = otel_gap_cli("show", STOCK)
    lines = shown.stdout.splitlines()
    gap = lines.index(line_with("GAP", shown.stdout))
    assert (shown.returncode, shown.stderr, lines[0]) == (0, "", f"Trace {STOCK_TRACE}")
    assert re.fullmatch(r"\* +GAP kafka-wait \(inferred\) +4\.00 s ░{30,}", lines[gap])
    assert "coupon-issued send" in lines[gap - 1]
    assert "risk-control send" in lines[gap + 1]


def test_a_terminal_without_unicode_gets_ascii_bars():
    shown = otel_gap_cli(
        "show", STOCK, "--trace", STOCK_TRACE, env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )
    assert line_with("GAP", shown.stdout).endswith("#" * 30)
    assert "\\u" not in shown.stdout


def test_the_worst_trace_has_the_longest_gap_that_a_caller_waited_for():
    queued = trace(send(0, 1, consumer("orders process", 9000, 9001)))
    worst = waiting_request(900)
    assert analysis_of(waiting_request(200), queued, worst)._trace().id == worst[0]["trace_id"]


def test_without_gaps_the_worst_trace_is_the_slowest():
    waterfall = drawn(trace(span("quick", 0, 5)), trace(span("slow", 0, 50)))
    assert "slow" in waterfall
    assert "no gap" in waterfall


def test_a_trace_is_found_in_any_spelling_of_its_id():
    analysis = analysis_of(trace(span("a", 0, 5), trace_id="00abcdef01234567"), waiting_request(900))
    assert analysis._trace("ABCDEF01234567".zfill(32)).id == "00abcdef01234567"
    with pytest.raises(InputError, match="no trace beef"):
        analysis._trace("beef")


def test_the_critical_path_is_marked_without_colour():
    waterfall = drawn(trace(server("root", 0, 90, span("slow", 0, 90), span("quick", 10, 50))))
    assert re.fullmatch(r"\* +slow +90\.0 ms ━+", line_with("slow", waterfall))
    assert re.fullmatch(r" +quick +40\.0 ms +─+", line_with("quick", waterfall))


def test_evidence_becomes_the_notes_of_its_gap():
    traces = shop()
    kafka, sleep = (drawn(*traces, trace_id=rows[0]["trace_id"]) for rows in traces[:2])
    assert "in-flight 2.70 s, queue 300 ms" in kafka
    assert "wait orders" not in kafka
    assert "at stock.py:41 in reserve" in sleep


def test_a_gap_around_a_call_names_the_callee():
    callee = server("GET /routes", 900, 990, span("query", 900, 990), service="routes")
    assert "calling routes" in drawn(trace(server("root", 0, 1000, client("GET", 0, 1000, callee))))


def test_evidence_too_short_to_explain_a_gap_keeps_its_row():
    waterfall = drawn(trace(server("root", 0, 1000, span("a", 0, 1), evidence("sleep", 1, 200))))
    assert "GAP unknown" in waterfall
    assert "gap sleep" in waterfall


def test_chinese_names_keep_the_columns_straight():
    names = ["查询订单", "query", "库存" * 60, "a" + "库存" * 60]
    children = [span(name, 0, 50) for name in names]
    lines = drawn(trace(server("下单", 0, 50, *children, service="订单服务"))).splitlines()
    assert len({cell_len(line.partition("50.0 ms")[0]) for line in lines[4:9]}) == 1
    assert max(map(cell_len, lines)) == 80


def test_names_are_neither_markup_nor_escape_codes():
    assert "[red]x[/red] :smile: \\x1b[2J" in drawn(trace(span("[red]x[/red] :smile: \x1b[2J", 0, 5)))
    assert not set("\x1b\u202e") & set(drawn(*hostile(), trace_id=HOSTILE))


def test_five_thousand_queries_fold_around_the_gap_and_the_error():
    starts = [number + (700 if number >= 3000 else 0) for number in range(5000)]
    queries = [span(f"SELECT item {1000 + at}", at, at + 1, error=at == 1000) for at in starts]
    rows = trace(server("GET /items", 0, 5700, *queries))
    waterfall = drawn(rows)
    assert len(waterfall.splitlines()) < 20
    assert "700 ms" in line_with("GAP unknown", waterfall)
    assert "SELECT item 2000 (error)" in waterfall
    assert "2,000 \N{MULTIPLICATION SIGN} SELECT item {id}" in waterfall


def test_spans_too_short_to_see_fold_unless_the_view_zooms():
    steps = [span(f"step {a}{b}", 0, 1) for a in "abcdefghij" for b in "abcdefghij"]
    whole = analysis_of(trace(server("root", 0, 1000, *steps)))._trace()
    assert [row.kind for row in fold(whole, 60)] == ["span", "fold", "span", "gap"]
    assert len(fold(whole, 60, zooms=True)) == 60


def test_unfolding_lists_every_span():
    rows = trace(server("GET /items", 0, 90, *(span("SELECT", at, at + 1) for at in range(90))))
    assert drawn(rows).count("SELECT") == 1
    assert drawn(rows, folded=False).count("SELECT") == 90


def test_a_gap_five_thousand_spans_deep_is_shown():
    deepest = server("innermost", 0, 500)
    for level in range(5000):
        deepest = span(f"level-{level % 50}", 0, 500, deepest)
    lines = drawn(trace(deepest)).splitlines()
    assert len(lines) < 70
    assert max(map(cell_len, lines)) <= 80
    assert any("GAP unknown" in line for line in lines)


def test_folded_gaps_are_still_counted():
    polls = [span("poll", at * 201, at * 201 + 1) for at in range(301)]
    waterfall = drawn(trace(server("wait for job", 0, 300 * 201 + 1, *polls)))
    folded = sum(map(int, re.findall(r"with (\d+) gaps?", waterfall)))
    assert folded
    assert waterfall.count("GAP") + folded == 300


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 900), st.integers(0, 900), st.text(max_size=60)),
        min_size=1,
        max_size=120,
    )
)
def test_any_trace_fits_its_rows_and_columns_and_keeps_its_longest_gap(shapes):
    spans = []
    for parent, start, length, name in shapes:
        node = span(name, start, start + length)
        if spans:
            spans[parent % len(spans)]["children"] += (node,)
        spans.append(node)
    whole = analysis_of(trace(spans[0]))._trace()
    rows = fold(whole, 30)
    assert len(rows) <= 30
    gaps = [node.duration for node in whole.nodes if node.is_gap]
    assert max((row.duration for row in rows if row.kind == "gap"), default=0) == max(gaps, default=0)
    assert max(map(cell_len, render_waterfall(whole).split("\n"))) <= 80
