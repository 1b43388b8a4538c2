"""The `scattered`, `inside` and `queued` gaps, and spans that only listen."""

import pytest

from otel_gap.analysis.gate import over_limit
from tests.analysis.builders import EPOCH_NS, client, evidence, gaps_of, result_of, send, server, span, trace

JAVA_AGENT = "io.opentelemetry.kafka-clients-0.11"
SCATTERED, INSIDE = ({"otel_gap.position": position} for position in ("scattered", "inside"))


def queries(count, every=40, make=client):
    return [make("SELECT", every * (n + 1) - 1, every * (n + 1)) for n in range(count)]


class TestScattered:
    def test_the_way_to_a_callee_and_back_is_one_transit_gap(self):
        call = client("GET", 0, 130, server("GET /stock", 60, 70, service="stock"))
        columns = ("position", "duration_ms", "cause", "peer", "pieces")
        assert gaps_of(call, columns=columns) == [("scattered", 120, "transit", "stock", 2)]

    def test_no_cause_with_half_of_the_time_is_unknown(self):
        calls = [client("GET", 30, 31), send(60, 61), client("GET", 100, 101)]
        assert gaps_of(server("GET /", 0, 140, *calls), columns=("cause", "basis")) == [("unknown", "none")]

    def test_short_waits_after_many_sends_are_a_kafka_wait(self):
        request = server("POST /", 0, 400, *(send(40 * n, 40 * n + 1) for n in range(10)))
        columns = ("position", "cause", "topic", "repeats", "n_plus_one")
        assert gaps_of(request, columns=columns) == [("scattered", "kafka-wait", "orders", 10, False)]

    def test_the_agents_mark_explains_every_piece_but_no_long_gap_among_them(self):
        mark = evidence("sleep", 0, 9000, SCATTERED | {"code.line.number": "7"})
        request = server("GET /", 0, 9000, *queries(200), client("SELECT", 8990, 8991), mark)
        assert gaps_of(request, columns=("position", "cause", "basis", "code_line")) == [
            ("scattered", "sleep", "sampled", 7),
            ("between", "unknown", "none", None),
        ]

    def test_it_explains_them_under_a_lower_minimum_too(self):
        request = server("GET /", 0, 200, *queries(5), evidence("sleep", 0, 199, SCATTERED))
        assert gaps_of(request, columns=("cause",), min_gap_ns=10**7) == [("sleep",)] * 5

    @pytest.mark.parametrize(
        ("children", "is_n_plus_one"),
        [
            pytest.param(queries(5), True, id="five queries in turn"),
            pytest.param(queries(4, every=50), False, id="four"),
            pytest.param([client("SELECT", 90, 110) for _ in range(8)], False, id="side by side"),
            pytest.param([span("render", 39 + 40 * n, 40 + 40 * n) for n in range(5)], False, id="no calls"),
        ],
    )
    def test_n_plus_one(self, children, is_n_plus_one):
        assert gaps_of(server("GET /", 0, 200, *children), columns=("n_plus_one",)) == [(is_n_plus_one,)]


class TestInside:
    columns = ("span", "position", "within", "duration_ms", "cause", "detail")

    def wait(self, start=10, end=610):
        return evidence("lock", start, end, INSIDE | {"otel_gap.detail": "connection-pool"})

    def test_a_marked_wait_is_listed_under_the_parent(self):
        request = server("GET /", 0, 700, client("connect", 0, 700, self.wait()))
        assert gaps_of(request, columns=self.columns) == [
            ("GET /", "inside", "connect", 600, "lock", "connection-pool")
        ]
        result = result_of(trace(request))
        assert result.endpoints[0].breakdown == {"lock": 600, "call connect": 100}
        assert "pool" in result.findings[0].advice

    def test_or_under_the_span_if_it_has_none(self):
        assert gaps_of(span("job", 0, 700, self.wait()), columns=("span", "within")) == [("job", "job")]

    def test_marks_that_overlap_are_one_gap_and_a_short_one_is_none(self):
        marks = self.wait(0, 300), self.wait(200, 400), self.wait(500, 520)
        assert gaps_of(client("connect", 0, 700, *marks)) == [("inside", 400)]

    def test_evidence_without_the_mark_makes_a_whole_gap(self):
        assert gaps_of(client("connect", 0, 700, evidence("lock", 10, 610))) == [("whole", 700)]

    def test_a_mark_explains_the_leading_gap_where_the_callee_is_in_the_export(self):
        call = client("GET", 0, 700, self.wait(), server("GET /stock", 620, 690, service="stock"))
        assert gaps_of(call, columns=("position", "cause")) == [("leading", "lock")]

    @pytest.mark.parametrize(
        ("others", "ends", "waited"),
        [
            pytest.param([], 1010, 1000, id="the parent stood still"),
            pytest.param([client("SELECT", 950, 960)], 1010, 1000, id="it went on in the last tenth"),
            pytest.param([], 920, 920, id="it ended in the last tenth"),
            pytest.param([send(0, 1000, scope=JAVA_AGENT)], 1010, 1000, id="a batch waits once"),
            pytest.param([client("SELECT", 500, 510)], 1010, None, id="it went on"),
            pytest.param([client("SELECT", 0, 10)], 1010, None, id="it began two things at once"),
            pytest.param([], 800, None, id="it ended"),
        ],
    )
    def test_a_send_that_lasts_until_the_ack(self, others, ends, waited):
        gaps = gaps_of(server("POST /", 0, ends, send(0, 1000, scope=JAVA_AGENT), *others))
        assert gaps == ([("inside", waited)] if waited else [])

    @pytest.mark.parametrize(
        "child",
        [
            client("SELECT", 0, 1000),
            send(0, 1000, scope="opentelemetry.instrumentation.kafka"),
            send(0, 1000, scope="opentelemetry.instrumentation.pika", messaging_system="rabbitmq"),
        ],
    )
    def test_any_other_long_span_needs_evidence(self, child):
        assert gaps_of(server("POST /", 0, 1000, child)) == []


class TestQueued:
    SECONDS = EPOCH_NS // 10**9

    @pytest.mark.parametrize(
        "header",
        [
            f"t={SECONDS}",
            f"{SECONDS}.000",
            f"t={SECONDS}000",
            f"t={SECONDS}000000 D=35",
            f"{SECONDS}000000000",
            f"t={SECONDS}.0, t={SECONDS}.5",
        ],
    )
    def test_the_unit_is_known_by_the_size(self, header):
        assert gaps_of(server("GET /", 800, 810, queue_header=header)) == [("queued", 800)]

    @pytest.mark.parametrize(
        "header",
        [
            "",
            "t=soon",
            "t=1",
            "-5",
            "9" * 19,
            "9" * 400,
            f"t={SECONDS + 5}",
            f"t={SECONDS - 3600}",
            f"{SECONDS}.75",
        ],
    )
    def test_junk_the_future_another_time_zone_and_a_short_wait_are_no_gap(self, header):
        assert gaps_of(server("GET /", 800, 810, queue_header=header)) == []

    def test_a_header_that_is_passed_on_counts_once(self):
        inner = server("GET /stock", 802, 808, service="stock", queue_header=str(self.SECONDS))
        request = server("GET /", 800, 810, inner, queue_header=str(self.SECONDS))
        assert gaps_of(request, columns=("service",)) == [("shop",)]

    def test_it_is_no_part_of_the_spans_time(self):
        result = result_of(trace(server("GET /", 800, 810, queue_header=str(self.SECONDS))))
        assert (len(result.findings), over_limit(result.findings, 100)) == (1, [])
        assert (result.endpoints[0].hidden_ms, result.endpoints[0].breakdown) == (0, {"work": 10})


class TestListening:
    def test_a_receive_during_a_streamed_reply_covers_nothing(self):
        sends = span("GET /feed http send", 1, 2), span("GET /feed http send", 702, 703)
        request = server("GET /feed", 0, 704, span("GET /feed http receive", 3, 703), *sends)
        assert gaps_of(request) == [("between", 700)]

    def test_a_streams_pace_is_by_design_and_its_chunks_are_no_n_plus_one(self):
        chunks = [span("GET /feed http send", 40 * n, 40 * n + 1) for n in range(1, 20)]
        columns = ("position", "by_design", "n_plus_one")
        assert gaps_of(server("GET /feed", 0, 800, *chunks), columns=columns) == [
            ("scattered", "stream", False)
        ]

    def test_so_is_what_the_agent_did_not_mark_in_its_span_for_a_wsgi_stream(self):
        stream = span("GET /feed stream", 2, 800, span("SELECT", 3, 4), scope="otel_gap.streams")
        assert gaps_of(server("GET /feed", 0, 1, stream), columns=("by_design",)) == [("stream",)]

    def test_one_that_waits_for_an_upload_does(self):
        steps = span("POST /file http receive", 1, 700), span("POST /file http send", 701, 702)
        assert gaps_of(server("POST /file", 0, 704, *steps)) == []
