from otel_gap.report.text import render_text
from tests.analysis.builders import result_of, send, span, trace


def stall(end, blocked, identity="one", chain='[{"text": "124 threads wait"}]'):
    details = {
        "otel_gap.stall.kind": "pool-starvation",
        "otel_gap.stall.root": "bulk-scheduler-1",
        "otel_gap.stall.blocked": str(blocked),
        "otel_gap.stall.id": identity,
        "otel_gap.stall.chain": chain,
    }
    return trace(span("stall", 0, end, details=details, links=[{"trace_id": "stuck", "span_id": "1"}]))


def test_the_updates_of_one_stall_are_one_stall_at_its_largest():
    result = result_of(stall(30_000, 20), stall(45_000, 124), stall(30_000, 2, "two"))
    first, second = result.stalls
    assert (first.kind, first.root, first.blocked) == ("pool-starvation", "bulk-scheduler-1", 124)
    assert (first.duration_ms, first.examples, first.chain) == (
        45_000,
        ["stuck"],
        [{"text": "124 threads wait"}],
    )
    assert (second.blocked, len(result.gaps), result.endpoints) == (2, 0, [])


def test_a_chain_that_a_backend_cut_short_is_left_out():
    assert result_of(stall(30_000, 3, chain='[{"text": "124 thr')).stalls[0].chain == []


def test_failed_deliveries_are_counted_by_topic_and_error():
    def failed(ms):
        details = {"otel_gap.kafka.phase": "retry", "error.type": "KafkaTimeoutError"}
        return trace(send(0, 1, span("deliver orders", 0, ms, details=details, error=True)))

    [group] = result_of(failed(300), failed(900)).deliveries
    assert (group.topic, group.error_type, group.count, group.max_ms) == (
        "orders",
        "KafkaTimeoutError",
        2,
        900,
    )


def test_a_stall_that_names_no_root_and_blocks_nobody_reads_as_such():
    text = render_text(result_of(trace(span("stall", 0, 30_000, details={"otel_gap.stall.kind": "blocked"}))))
    assert "UTC: a thread is stuck" in text
