import random

import pytest

import otel_gap
from tests.analysis.builders import evidence, ns, result_of, server, span, table, trace, waiting_request

MINUTE = 60_000


def interrupted(opens, closes, *extra, instance="pod-1", **columns):
    steps = span("a", opens - 5, opens), span("b", closes, closes + 5)
    return trace(server("GET /", opens - 5, closes + 5, *steps, *extra, instance=instance, **columns))


def verdicts(*traces):
    return result_of(*traces).gaps.sort_by("start_ns")["process_pause"].to_pylist()


class TestPauses:
    def test_gaps_that_open_and_close_together_are_one_pause(self):
        result = result_of(*(interrupted(1000 + n, 1800 - n) for n in range(4)))
        [pause] = result.pauses
        assert (pause.instance, pause.traces, pause.start_ns, pause.duration_ms) == (
            "pod-1",
            4,
            ns(1003),
            794,
        )
        assert (result.findings[0].paused, result.findings[0].cause) == (4, "unknown")

    def test_a_gap_during_which_the_process_works_is_not(self):
        busy = trace(server("GET /health", 1400, 1401, instance="pod-1"))
        assert verdicts(interrupted(1000, 1800), interrupted(1001, 1801), busy) == [False, False]

    def test_another_instances_work_does_not_speak_for_this_one(self):
        busy = trace(server("GET /health", 1400, 1401, instance="pod-2"))
        assert verdicts(*(interrupted(1000 + n, 1800) for n in range(3)), busy) == [True] * 3

    def test_nor_does_that_of_another_process_on_its_host(self):
        busy = trace(server("GET /health", 1400, 1401, instance="pod-1", pid=8))
        assert verdicts(*(interrupted(1000 + n, 1800, pid=7) for n in range(3)), busy) == [True] * 3

    def test_a_span_that_began_before_the_pause_does_not_rule_it_out(self):
        assert verdicts(interrupted(1000, 1800), interrupted(1200, 1800)) == [None, None]

    def test_the_quiet_part_of_each_gap_is_the_pause(self):
        result = result_of(*(interrupted(opens, 1800) for opens in (1000, 1100, 1200)))
        assert [(pause.start_ns, pause.duration_ms, pause.traces) for pause in result.pauses] == [
            (ns(1200), 600, 3)
        ]

    def test_waits_that_overlap_but_end_one_by_one_are_not(self):
        assert True not in verdicts(*(interrupted(opens, opens + 500) for opens in (1000, 1100, 1200)))

    def test_two_gaps_in_step_tell_nothing(self):
        assert verdicts(interrupted(1000, 1800), interrupted(1001, 1801)) == [None, None]

    def test_two_are_enough_if_the_agent_saw_what_stops_a_process(self):
        collected = interrupted(1000, 1800, evidence("gc", 1000, 1800))
        assert verdicts(collected, interrupted(1001, 1801)) == [True, True]

    def test_requests_that_all_wait_for_one_ack_tell_nothing(self):
        assert verdicts(*(waiting_request(800, at=n) for n in range(5))) == [None] * 5

    def test_gaps_that_only_close_together_are_not(self):
        assert True not in verdicts(interrupted(1000, 3000), interrupted(1600, 3000), interrupted(2400, 3000))

    def test_gaps_in_different_processes_tell_nothing(self):
        assert verdicts(*(interrupted(1000, 1800, instance=pod) for pod in "abc")) == [None] * 3

    def test_gaps_of_one_trace_tell_nothing(self):
        branches = [span(name, 0, 900, span("a", 0, 5)) for name in "xyz"]
        assert verdicts(trace(server("GET /", 0, 900, *branches))) == [None] * 3

    def test_requests_that_were_seen_to_sleep_did_not_pause(self):
        assert True not in verdicts(*(interrupted(1000, 1800, evidence("sleep", 1000, 1800)) for _ in "abc"))


class TestNode:
    def blocked(self):
        together = [interrupted(1000 + n, 1800, language="nodejs") for n in range(3)]
        return [*together, interrupted(5000, 5300, language="nodejs")]

    def test_a_pause_is_the_event_loop_in_findings_breakdowns_and_gains(self):
        result = result_of(*self.blocked())
        assert [(f.cause, f.basis, f.count) for f in result.findings] == [
            ("event-loop", "inferred", 3),
            ("unknown", "none", 1),
        ]
        assert result.endpoints[0].breakdown == {"event-loop": 2397, "unknown": 300, "work": 40}
        assert [finding.gains[0].p50_without_ms for finding in result.findings] == [10, 808.5]

    def test_it_can_be_ignored_by_that_cause(self):
        result = result_of(*self.blocked(), ignore=["cause=event-loop"])
        assert ([f.cause for f in result.findings], result.ignored_count) == (["unknown"], 3)
        assert (result.endpoints[0].hidden_ms, result.warnings) == (300, [])

    def test_a_pause_of_another_runtime_keeps_its_cause(self):
        result = result_of(*(interrupted(1000 + n, 1800, language="java") for n in range(3)))
        assert [(f.cause, f.paused) for f in result.findings] == [("unknown", 3)]


def traffic(*periods, name="index", seed=1):
    """Poisson arrivals for each (minutes, calls a minute, latency in ms) in turn."""
    rng, rows, opens = random.Random(seed), [], 0
    for minutes, rate, latency in periods:
        for _ in range(round(minutes * rate)):
            rows += trace(server(name, 0, latency), at=opens + rng.random() * minutes * MINUTE)
        opens += minutes * MINUTE
    return rows


class TestCliffs:
    def test_a_collapse_with_flat_latency_is_reported_with_its_time_and_rates(self):
        [cliff] = result_of(traffic((5, 600, 8), (5, 4, 9))).cliffs
        assert cliff.start_ns == pytest.approx(ns(5 * MINUTE), abs=2e9)
        assert cliff.before_per_min == pytest.approx(600, rel=0.25)
        assert cliff.after_per_min == pytest.approx(4, rel=0.25)
        assert (cliff.span, cliff.before_p50_ms, cliff.after_p50_ms, cliff.end_ns) == ("index", 8, 9, None)

    def test_a_recovery_is_reported(self):
        [cliff] = result_of(traffic((3, 600, 8), (2, 3, 8), (3, 600, 8))).cliffs
        assert cliff.end_ns == pytest.approx(ns(5 * MINUTE), abs=2e9)

    def test_the_dataframe_keeps_a_recoverys_nanoseconds_beside_a_cliff_that_has_none(self):
        rows = traffic((3, 600, 8), (2, 3, 8), (3, 600, 8)), traffic((5, 600, 8), name="stopped")
        ends = otel_gap.analyze(table(*rows)).cliffs.end_ns.dropna().tolist()
        assert ends == [cliff.end_ns for cliff in result_of(*rows).cliffs if cliff.end_ns]

    def test_a_full_stop_shows_while_the_export_goes_on(self):
        [cliff] = result_of(traffic((3, 600, 8)), traffic((6, 60, 1), name="health")).cliffs
        assert (cliff.span, cliff.after_per_min, cliff.after_p50_ms) == ("index", 0, None)

    @pytest.mark.parametrize("late_ms", [15_000, MINUTE, 60 * MINUTE])
    @pytest.mark.parametrize("strays", [1, 3])
    def test_a_late_trace_through_many_endpoints_is_no_cliff_of_any(self, late_ms, strays):
        calls = [server(name, 500 * n, 500 * n + 8) for n, name in enumerate(["a", "b", "c"] * 8)]
        late = [trace(span("job", 0, 12_000, *calls), at=MINUTE + late_ms * (n + 1)) for n in range(strays)]
        assert result_of(*(traffic((1, 900, 8), name=name) for name in "abc"), *late).cliffs == []

    @pytest.mark.parametrize(
        "periods",
        [
            pytest.param([(10, 300, 8)], id="steady"),
            pytest.param([(5, 600, 8), (5, 4, 90)], id="latency rose"),
            pytest.param([(5, 600, 8), (5, 300, 8)], id="halved"),
            pytest.param([(0.5, 10, 8), (8, 400, 8), (0.5, 10, 8)], id="the export's edges"),
            pytest.param([(1, 600, 8), (9, 0, 8)] * 4, id="a scheduled job"),
            pytest.param([(3, 600, 8), (600, 0, 8), (3, 600, 8)], id="two exports"),
            pytest.param([(3, 600, 8), (30, 0, 8), (1, 1, 8)], id="a stray span"),
            pytest.param([(5, 60, 8), (1, 1200, 8), (5, 60, 8)], id="a spike"),
        ],
    )
    def test_no_cliff(self, periods):
        assert result_of(traffic(*periods)).cliffs == []
