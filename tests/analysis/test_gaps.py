import pytest

from otel_gap.span_table import Kind
from tests.analysis.builders import client, consumer, evidence, gaps_of, result_of, send, server, span, trace

NAMED = ("position", "duration_ms", "after", "before")


def test_gaps_lie_before_between_and_after_children():
    request = span("request", 0, 1000, span("a", 100, 200), span("b", 500, 600))
    assert gaps_of(request, columns=NAMED) == [
        ("leading", 100, None, "a"),
        ("between", 300, "a", "b"),
        ("trailing", 400, "b", None),
    ]


def test_a_gap_one_nanosecond_short_is_none():
    assert gaps_of(span("request", 0, 200, span("a", 0, 100.000001))) == []


def test_the_span_before_a_gap_is_the_one_that_ended_last():
    request = span("request", 0, 900, span("long", 0, 500), span("short", 100, 200), span("next", 800, 900))
    assert gaps_of(request, columns=("after", "reported_ms", "true_ms")) == [("long", 500, 800)]


def test_a_child_of_zero_length_splits_a_gap():
    assert gaps_of(span("request", 0, 500, span("mark", 200, 200))) == [("leading", 200), ("trailing", 300)]


def test_children_are_clipped_and_one_outside_covers_nothing():
    request = span("request", 0, 500, span("early", -50, 100), span("late", 500, 900))
    assert gaps_of(request, columns=NAMED) == [("trailing", 400, "early", None)]


def test_a_detached_child_covers_nothing():
    request = span("request", 0, 500, span("a", 0, 10), span("background", 10, 500, follows_from=True))
    assert gaps_of(request) == [("trailing", 490)]


@pytest.mark.parametrize(
    ("childless", "has_gap"),
    [
        (server("GET /", 0, 300), True),
        (consumer("orders process", 0, 300), True),
        (consumer("receiver-events process", 0, 300), True),
        (consumer("poll.votes process", 0, 300), True),
        (consumer("orders receive", 0, 300), False),
        (consumer("poll orders", 0, 300), False),
        (consumer("Sqs.ReceiveMessage", 0, 300), False),
        (consumer("orders", 0, 300, messaging_operation="receive"), False),
        (client("SELECT", 0, 300), False),
        (span("compute", 0, 300), False),
    ],
)
def test_only_a_childless_server_or_processing_consumer_is_a_whole_gap(childless, has_gap):
    assert gaps_of(childless) == ([("whole", 300)] if has_gap else [])


def test_a_consumers_wait_is_a_handoff_and_no_hidden_time():
    rows = trace(server("POST", 0, 5, send(1, 2, consumer("orders receive", 902, 903, service="billing"))))
    result = result_of(rows)
    [gap] = result.gaps.to_pylist()
    assert (gap["position"], gap["cause"], gap["duration_ms"]) == ("handoff", "broker-queue", 900)
    assert (gap["span"], gap["before"], gap["peer"]) == ("orders send", "orders receive", "billing")
    assert [endpoint.hidden_ms for endpoint in result.endpoints] == [0, 0]


def test_a_consumer_that_is_both_child_and_link_has_one_handoff():
    link = [{"trace_id": "t", "span_id": "p"}]
    rows = trace(send(0, 1, consumer("orders receive", 501, 502, links=link), span_id="p"), trace_id="t")
    assert result_of(rows, rows).gaps["duration_ms"].to_pylist() == [500]


def test_a_link_to_a_span_that_is_no_producer_is_no_handoff():
    first = trace(span("cron", 0, 1, span_id="p"), trace_id="t")
    second = trace(consumer("orders receive", 501, 502, links=[{"trace_id": "t", "span_id": "p"}]))
    assert len(result_of(first, second).gaps) == 0


def test_a_span_sent_twice_counts_once_and_its_finished_copy_wins():
    begun = trace(server("GET /", 0, None, span_id="s"), trace_id="t")
    finished = trace(server("GET /", 0, 300, span_id="s"), trace_id="t")
    result = result_of(finished, begun, finished)
    assert (result.span_count, result.gaps["duration_ms"].to_pylist(), result.warnings) == (1, [300], [])


def test_equal_span_ids_in_different_traces_are_different_spans():
    parent = trace(server("GET /", 0, 300, span_id="1"))
    stranger = trace(span("query", 0, 300, span_id="2", parent_id="1"), span("other", 0, 1, span_id="3"))
    assert result_of(parent, stranger).gaps["position"].to_pylist() == ["whole"]


class TestClockSkew:
    def call(self, *below, **columns):
        return client("call", 0, 1000, server("GET /", 5000, 5600, *below, service="api"), **columns)

    def test_a_server_that_cannot_fit_is_centred_with_its_descendants(self):
        call = self.call(span("query", 5000, 5450))
        assert gaps_of(call, columns=("span", "position", "duration_ms")) == [
            ("call", "leading", 200),
            ("GET /", "trailing", 150),
            ("call", "trailing", 200),
        ]
        assert "clock skew" in result_of(trace(call)).warnings[0]

    def test_a_server_that_outlives_a_failed_client_is_left_alone(self):
        assert result_of(trace(self.call(error=True))).warnings == []

    def test_a_consumer_is_never_moved(self):
        call = self.call(send(5000, 5600, consumer("orders receive", 1100, 1101, service="billing")))
        assert ("handoff", 300) in gaps_of(call)

    def test_a_callee_with_a_true_clock_returns_to_its_place(self):
        inner = client("inner", 5000, 5600, server("GET /db", 210, 790, span("q", 210, 790), service="db"))
        assert gaps_of(self.call(inner), columns=("span",)) == [("call",), ("call",)]


class TestEvidence:
    COLUMNS = ("duration_ms", "cause", "basis", "explained_ms")

    def gap_with(self, *spans):
        return gaps_of(server("GET /", 0, 1010, span("a", 0, 10), *spans), columns=self.COLUMNS)

    def test_the_gap_stays_as_it_is_and_takes_the_cause_that_explains_most(self):
        found = self.gap_with(evidence("gc", 10, 300), evidence("lock", 300, 700), evidence("lock", 600, 950))
        assert found == [(1000, "lock", "sampled", 650)]

    def test_exactly_half_is_enough(self):
        assert self.gap_with(evidence("sleep", 10, 510)) == [(1000, "sleep", "sampled", 500)]

    def test_less_than_half_is_unknown(self):
        assert self.gap_with(evidence("sleep", 10, 509)) == [(1000, "unknown", "none", 499)]

    def test_a_cause_that_we_do_not_know_is_unknown(self):
        assert self.gap_with(evidence("gremlins", 10, 1010)) == [(1000, "unknown", "none", None)]

    def test_it_is_known_by_its_attribute_when_the_scope_was_lost(self):
        assert self.gap_with(evidence("io", 10, 1010, scope=None)) == [(1000, "io", "sampled", 1000)]

    @pytest.mark.parametrize("name", ["deliver orders", "stall"])
    def test_deliver_and_stall_spans_neither_cover_nor_explain(self, name):
        report = span(name, 10, 1010, details={"otel_gap.cause": "kafka-wait"})
        assert self.gap_with(report) == [(1000, "unknown", "none", None)]

    def test_under_a_childless_span_it_makes_a_whole_gap(self):
        blocked = send(0, 800, evidence("kafka-wait", 1, 799, {"otel_gap.kafka.metadata_ms": "798"}))
        assert gaps_of(blocked, columns=("position", "cause", "metadata_ms")) == [
            ("whole", "kafka-wait", 798)
        ]

    def test_a_wait_with_no_caller_is_a_gap_of_its_send(self):
        result = result_of(trace(send(0, 1, evidence("kafka-wait", 5, 4005))))
        [finding] = result.findings
        assert (finding.span, finding.basis, finding.total_ms) == ("orders send", "measured", 4000)
        assert result.endpoints[0].hidden_ms == 0

    def test_a_moments_wait_does_not_make_a_long_span_a_gap(self):
        assert gaps_of(span("compute", 0, 5000, evidence("kafka-wait", 10, 12))) == []

    def test_the_phases_of_several_waits_add_up(self):
        waits = [
            evidence(
                "kafka-wait",
                10,
                410,
                {"otel_gap.kafka.in-flight_ms": "300", "otel_gap.kafka.queue_ms": "100"},
            ),
            evidence(
                "kafka-wait",
                410,
                1010,
                {"otel_gap.kafka.in-flight_ms": "600", "otel_gap.kafka.retry_ms": "x"},
            ),
        ]
        [finding] = result_of(trace(server("GET /", 0, 1010, send(0, 10), *waits))).findings
        assert (finding.basis, finding.phase) == ("measured", "in-flight")
        assert finding.phases_ms == {"queue": 100, "in-flight": 900}


class TestBrokenTraces:
    def test_a_negative_duration_is_an_instant(self):
        request = span("request", 0, 500, span("odd", 200, 100))
        assert gaps_of(request) == [("leading", 200), ("trailing", 300)]
        assert "negative duration" in result_of(trace(request)).warnings[0]

    def test_a_cycle_is_cut_at_its_earliest_span(self):
        inner = span("inner", 300, 500, span("leaf", 300, 500), span_id="b")
        rows = trace(span("outer", 0, 500, inner, span_id="a", parent_id="b"))
        rows += trace(server("own parent", 0, 150, span_id="c", parent_id="c"))
        result = result_of(rows)
        assert result.gaps["span"].to_pylist() == ["outer", "own parent"]
        assert result.warnings == ["2 parent cycle(s) were cut at their earliest span"]

    @pytest.mark.parametrize("is_ring", [False, True])
    def test_a_chain_100_000_deep_is_analysed(self, is_ring):
        depth = 100_000
        [row] = trace(server("link", 0, 1))
        rows = [
            row
            | {
                "span_id": str(level),
                "parent_id": str((level - 1) % depth) if level or is_ring else None,
                "kind": int(Kind.SERVER),
                "start_ns": level * 10**8,
                "end_ns": depth * 10**8,
            }
            for level in range(depth)
        ]
        result = result_of(rows)
        assert len(result.gaps) == depth
        assert sum(finding.critical_ms for finding in result.findings) == depth * 100
        assert "too deep" in result.warnings[-1]

    def test_no_spans_give_an_empty_result(self):
        result = result_of()
        assert (result.span_count, len(result.gaps), result.findings) == (0, 0, [])
