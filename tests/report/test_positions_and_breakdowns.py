"""The positions within and before a span, breakdowns and suspects, in each view that draws them."""

import re

import pytest

import otel_gap
from otel_gap import InputError, conventions
from otel_gap.report import series
from otel_gap.report.waterfall.endpoint_notes import endpoint_notes
from otel_gap.report.waterfall.folding import fold
from otel_gap.report.waterfall.text import render_waterfall
from tests.analysis.builders import client, evidence, ns, server, span, trace
from tests.report.samples import STOCK, analysis_of, values, words_of

POOL = {conventions.DETAIL: "connection-pool", conventions.POSITION: "inside"}


def rows_of(root):
    return fold(analysis_of(trace(root))._trace(), None)


def orders(count=40, query_ms=lambda number: 5, **columns):
    """Requests without a gap, which call `stock`, where a query takes the time."""

    def request(ms):
        stock = server(
            "GET /stock", 2, ms + 2, client("SELECT", 2, ms + 2, peer_system="mysql"), service="stock"
        )
        return server("GET /orders", 0, ms + 4, client("GET", 1, ms + 3, stock), **columns)

    return [trace(request(query_ms(number)), at=1000 * number) for number in range(count)]


def shown(analysis):
    picked = analysis._trace()
    return " ".join(render_waterfall(picked, context=list(endpoint_notes(picked, analysis._result))).split())


def test_a_scattered_gap_is_drawn_in_its_pieces_and_leaves_a_longer_gap_its_own():
    queries = [client("SELECT", at, at + 10) for at in (60, 130, 500, 570)]
    _, scattered, *rest = rows_of(server("GET /", 0, 600, *queries))
    assert scattered.bars == [(0, 60), (70, 130), (510, 570), (580, 600)]
    assert scattered.duration == 200
    assert scattered.notes[0].startswith("scattered in 4 pieces around 4 \N{MULTIPLICATION SIGN} SELECT")
    assert [row.bars for row in rest if row.kind == "gap"] == [[(140, 500)]]


def test_a_gap_inside_a_span_goes_under_it_with_its_detail_and_without_the_agents_span():
    rows = rows_of(server("GET /", 0, 1000, client("connect", 0, 1000, evidence("lock", 5, 990, POOL))))
    assert [(row.depth, row.name) for row in rows] == [
        (0, "GET /"),
        (1, "connect"),
        (2, "lock: connection-pool"),
    ]
    assert rows[2].critical == [(5, 990)]


def test_a_queue_comes_before_its_span_and_off_the_critical_path():
    request, queue = rows_of(server("GET", 800, 810, route="/cart", queue_header=f"t={ns(0) // 1000}"))
    assert (request.name, request.bars) == ("GET /cart", [(800, 810)])
    assert (queue.name, queue.bars, queue.critical) == ("server-queue", [(0, 800)], [])


def test_each_view_tells_a_service_from_its_namesake():
    analysis = analysis_of(trace(server("GET /", 0, 900, namespace="eu", environment="staging")))
    assert "GET / [eu/shop, staging]" in shown(analysis)
    for text in (
        words_of(analysis.report("html")),
        analysis._repr_html_(),
        str(analysis.plot_findings().to_dict()),
    ):
        assert "eu/shop [staging]" in text


def test_without_a_gap_each_view_says_where_the_time_went_and_what_would_show_more():
    analysis = analysis_of(*orders(query_ms=lambda number: 96))
    subtitle = " ".join(analysis.plot_findings().title.subtitle)
    for text in (shown(analysis), words_of(analysis.report("html")), analysis._repr_html_(), subtitle):
        assert "96% call mysql" in text
        assert "--min-gap" in text
    assert 'This trace spent the most, 96.0 ms, in "SELECT".' in shown(analysis)


def test_slow_calls_stand_beside_typical_ones():
    analysis = analysis_of(*orders(query_ms=lambda number: 90 if number < 3 else 5))
    assert "the slowest 3 take 94.0 ms against a typical 9.00 ms: +85.0 ms call mysql" in shown(analysis)
    assert "3 slow calls, 94.0 ms on average call mysql 5.00 ms 90.0 ms" in words_of(analysis.report("html"))
    assert {("5.00 ms in a typical call",), ("90.0 ms in a slow one",)} < values(
        analysis.plot_breakdown(), "text"
    )
    with pytest.raises(InputError, match="no endpoint 2"):
        analysis.plot_breakdown(2)


def test_a_breakdown_of_many_labels_still_sums_to_the_call():
    calls = [client("GET", 10 * n, 10 * n + 9, peer_address=f"host-{'x' * n}") for n in range(12)]
    (endpoint,) = analysis_of(
        trace(server("GET /", 0, 130, *calls, span("render", 120, 130)))
    )._result.endpoints
    rows = series.breakdown(endpoint).rows
    assert (len(rows), sum(ms for _, (ms,) in rows)) == (8, pytest.approx(130))


def test_a_service_that_slowed_without_any_gap_is_the_answer():
    analysis = analysis_of(*orders(query_ms=lambda number: 65), baseline=orders())
    why = "40 of 40 calls were slow waiting for callees that send no spans: 65.0 ms"
    page = words_of(analysis.report("html"))
    assert "Slower since the baseline: look first at stock." in page
    assert re.search(f"Suspects .* stock {why}.* 2.40 s more", page)
    for text in (analysis._repr_html_(), shown(analysis), " ".join(str(analysis).split())):
        assert why in text
    assert values(analysis.plot_suspects(), "row", "ms") == {(0, 2400)}


def test_a_lone_service_is_no_news_as_a_suspect():
    analysis = otel_gap.analyze(STOCK)
    assert list(analysis.suspects.service) == ["coupon-service"]
    assert "first at" not in (str(analysis) + shown(analysis)).lower()
