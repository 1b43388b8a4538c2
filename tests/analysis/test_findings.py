import pytest

from otel_gap.analysis.gate import over_limit
from otel_gap.span_names import normalize
from tests.analysis.builders import (
    client,
    consumer,
    evidence,
    ns,
    result_of,
    send,
    server,
    span,
    trace,
    waiting_request,
)


def test_findings_come_by_total_time_with_their_statistics():
    often = [waiting_request(ms) for ms in (200, 300, 1000)]
    result = result_of(waiting_request(1200, name="POST /rare"), *often, waiting_request(0))
    first, second = result.findings
    assert (first.span, first.count, first.calls, first.total_ms) == ("POST /orders", 3, 4, 1500)
    assert (first.p50_ms, first.p99_ms, first.max_ms) == (300, 986, 1000)
    assert first.examples == [rows[0]["trace_id"] for rows in reversed(often)]
    assert second.span == "POST /rare"
    assert result.gaps["finding"].to_pylist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("GET /users/7", "GET /users/{id}"),
        ("GET /v2/users/123/orders/45?page=3", "GET /v2/users/{id}/orders/{id}"),
        ("GET /o/3f2504e0-4f89-11d3-9a0c-0305e82c3301", "GET /o/{id}"),
        ("GET /o/507f1f77bcf86cd799439011/items", "GET /o/{id}/items"),
        ("GET /o/01ARZ3NDEKTSV4RRFFQ69G5FAV", "GET /o/{id}"),
        ("GET /u/ann@example.com", "GET /u/{id}"),
        ("report 2026-03-01", "report {id}"),
        ("process order-88213", "process order-{id}"),
        *((same, same) for same in ("S3.ListObjectsV2", "sha256", "/oauth2/token", "/api/1.0/x", "step 2")),
    ],
)
def test_ids_are_taken_out_of_names(name, expected):
    assert normalize(name) == expected


def test_ids_do_not_split_a_finding_and_gaps_keep_their_own_names():
    result = result_of(*(waiting_request(200, name=f"GET /users/{user}") for user in range(50)))
    assert [(finding.span, finding.count) for finding in result.findings] == [("GET /users/{id}", 50)]
    assert "GET /users/7" in result.gaps["span"].to_pylist()


def test_gaps_of_different_code_lines_are_different_findings():
    def sleeping(line):
        code = {"code.file.path": "app.py", "code.line.number": str(line)}
        return trace(server("GET /", 0, 300, evidence("sleep", 0, 300, code)))

    findings = result_of(sleeping(7), sleeping(9), sleeping(9)).findings
    assert [(finding.code.line, finding.count) for finding in findings] == [(9, 2), (7, 1)]


class TestImpact:
    def slow_step(self, name, start, end, gap):
        return span(name, start, end, span("work", start, end - gap))

    def test_an_endpoints_hidden_time_includes_that_of_the_services_it_calls(self):
        call = client("call", 0, 1000, server("GET /api", 0, 1000, span("q", 0, 250), service="api"))
        endpoints = result_of(trace(server("GET /", 0, 1000, call))).endpoints
        assert [endpoint.hidden_share for endpoint in endpoints] == [0.75, 0.75]

    def test_a_gap_beside_longer_work_costs_nothing(self):
        request = server("GET /", 0, 1000, span("long", 0, 1000), self.slow_step("short", 0, 800, gap=700))
        result = result_of(trace(request))
        assert (result.findings[0].critical_ms, result.findings[0].gains) == (0, [])
        assert result.endpoints[0].hidden_ms == 0

    def test_a_cure_gains_only_until_parallel_work_takes_over(self):
        request = server("GET /", 0, 1000, span("other", 0, 800), self.slow_step("step", 0, 1000, gap=900))
        [finding] = result_of(trace(request)).findings
        assert (finding.critical_ms, finding.gains[0].p50_without_ms) == (900, 800)

    def test_parallel_branches_with_the_same_gap_are_cured_together(self):
        steps = self.slow_step("step", 0, 1000, gap=900), self.slow_step("step", 0, 950, gap=800)
        assert result_of(trace(server("GET /", 0, 1000, *steps))).findings[0].gains[0].p50_without_ms == 150

    def test_gaps_in_sequence_add_up(self):
        steps = self.slow_step("step", 0, 400, gap=300), self.slow_step("step", 400, 1000, gap=500)
        assert result_of(trace(server("GET /", 0, 1000, *steps))).findings[0].gains[0].p50_without_ms == 200

    def test_a_rare_gap_moves_p99_and_not_p50(self):
        result = result_of(*(waiting_request(4000 if n < 5 else 0) for n in range(100)))
        [gain] = result.findings[0].gains
        assert (gain.p50_ms, gain.p50_without_ms, gain.p99_ms, gain.p99_without_ms) == (10, 10, 4010, 10)


class TestTraits:
    def traits(self, requests):
        return [(t.dimension, t.value, t.gap_share) for t in result_of(*requests).findings[0].traits]

    def test_one_instance_stands_out(self):
        requests = [
            waiting_request(500 * (n % 8 == 3), instance=f"pod-{n % 4}", version="1.0") for n in range(80)
        ]
        assert self.traits(requests) == [("instance", "pod-3", 1)]

    def test_one_broker_stands_out_and_its_several_partitions_do_not(self):
        requests = [
            waiting_request(
                500 * (n % 3 == 0), send_columns={"broker": f"b{n % 3}", "partition": str(n % 12)}
            )
            for n in range(96)
        ]
        assert self.traits(requests) == [("broker", "b0", 1)]

    def test_one_instance_of_the_peer_stands_out(self):
        def call(n):
            callee = server("GET /api", 1, 5, service="api", instance=f"api-{n % 3}")
            return trace(client("GET", 0, 500 if n % 3 == 1 else 6, callee))

        assert self.traits(map(call, range(30))) == [("peer_instance", "api-1", 1)]

    def test_the_instance_with_most_of_the_traffic_does_not(self):
        requests = [
            waiting_request(500 * (n < 10), instance="big" if n < 90 else "small") for n in range(100)
        ]
        assert self.traits(requests) == []

    def test_two_gaps_on_one_instance_may_be_luck(self):
        assert (
            self.traits(waiting_request(500 * (n in (0, 4)), instance=f"pod-{n % 4}") for n in range(40))
            == []
        )


class TestBaseline:
    def traffic(self, calls, **waits):
        """For each endpoint, one call in ten waits that long."""
        return [
            waiting_request(ms * (n % 10 == 0), name=name) for name, ms in waits.items() for n in range(calls)
        ]

    def test_findings_are_ranked_by_growth_allowing_for_traffic(self):
        before = result_of(*self.traffic(10, same=5000, worse=500, better=2000, gone=1000, new=0))
        after = result_of(
            *self.traffic(30, same=5000, worse=900, better=500, gone=0, new=200), baseline=before
        )
        assert [(finding.span, finding.change, finding.growth_ms) for finding in after.findings] == [
            ("worse", "worse", 1200),
            ("new", "new", 600),
            ("same", "same", 0),
            ("gone", "gone", -3000),
            ("better", "better", -4500),
        ]
        assert [finding.span for finding in over_limit(after.findings, 150)] == ["worse", "new"]
        assert {after.findings[n].span for n in after.gaps["finding"].to_pylist()} == set(
            after.gaps["span"].to_pylist()
        )

    def test_a_line_that_moved_is_the_same_finding(self):
        def sleeping(line):
            code = {"code.file.path": "app.py", "code.line.number": line}
            return trace(server("GET /", 0, 300, evidence("sleep", 0, 300, code)))

        [finding] = result_of(sleeping("12"), baseline=result_of(sleeping("10"))).findings
        assert finding.change == "same"


def test_a_handoff_or_a_gap_at_the_limit_passes_the_gate():
    result = result_of(trace(send(0, 1, consumer("orders receive", 9000, 9001))), waiting_request(1000))
    assert over_limit(result.findings, 1000) == []
    assert len(over_limit(result.findings, 999)) == 1


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"services": ["bill*"]}, {"GET /b/[id]"}),
        ({"spans": ["GET /a/{id}"]}, {"GET /a/1"}),
        ({"spans": ["GET /b/[id]"]}, {"GET /b/[id]"}),
        ({"since_ns": ns(5000)}, {"GET /b/[id]"}),
        ({"until_ns": ns(5000)}, {"GET /a/1"}),
        ({"ignore": ["GET /a*"]}, {"GET /b/[id]"}),
        ({"ignore": ["service=billing"]}, {"GET /a/1"}),
        ({"ignore": ["cause=kafka-wait"]}, set()),
    ],
)
def test_selection(selection, expected):
    requests = (
        waiting_request(200, name="GET /a/1"),
        waiting_request(200, 9000, "GET /b/[id]", service="billing"),
    )
    assert set(result_of(*requests, **selection).gaps["span"].to_pylist()) == expected


def test_a_selection_that_matches_nothing_is_not_mistaken_for_health():
    assert "no span matches" in result_of(waiting_request(200), services=["shpo"]).warnings[0]


@pytest.mark.parametrize("named_before", [{}, {"namespace": "shop"}, {"environment": "prod"}])
def test_a_baseline_that_names_less_than_the_export_has_the_same_finding(named_before):
    baseline = result_of(waiting_request(500, **named_before))
    result = result_of(waiting_request(500, namespace="shop", environment="prod"), baseline=baseline)
    assert [finding.change for finding in result.findings] == ["same"]
