"""Which recorded events explain a gap, and which must not."""

import pytest

import otel_gap
from otel_gap.analysis.recorded import evidence
from otel_gap.recording import Event
from otel_gap.report import finding_wording
from tests.analysis.builders import client, send, server, span, trace
from tests.recordings import jvm
from tests.recordings.builders import analyzed, chunk, event, gaps, idle, park, samples, sleep

PRODUCER = "org.apache.kafka.clients.producer"
ACK = f"{PRODUCER}.internals.FutureRecordMetadata.get"
FUTURE = "java.util.concurrent.CompletableFuture.get"
POOL = "org.apache.hc.core5.pool.StrictConnPool$1.get"
WHY = ("cause", "unseen")
PLACE = ("position", "cause", "code_line")


def request(*children, start=0, end=1000, **columns):
    return trace(server("GET /", start, end, *children, **{"thread_id": 1, "language": "java"} | columns))


def call(start, end, *children, **columns):
    return client("GET", start, end, *children, thread_id=1, **columns)


def send_until_ack(start, end):
    return send(start, end, thread_id=1, scope="io.opentelemetry.kafka-clients-0.11")


def test_a_gap_is_judged_on_its_own_thread_even_beside_a_child_on_another():
    spans = request(span("task", 0, 50, thread_id=2))
    assert gaps([spans], chunk(park(1, 999, FUTURE), sleep(60, 990, thread=2, line=7))) == [("future", 10)]
    assert gaps([spans], chunk(sleep(60, 990, thread=2)), columns=WHY) == [("unknown", "under-threshold")]


def test_the_line_is_the_one_with_most_of_the_time():
    waits = [sleep(0, 300, line=1), *(sleep(at, at + 100, line=2) for at in range(300, 900, 100))]
    assert gaps([request()], chunk(*waits)) == [("sleep", 2)]


@pytest.mark.parametrize(
    ("spans", "recording", "reason"),
    [
        (request(), chunk(start=2000), "outside-recording"),
        (request(), chunk(sleep(0, 200), end=300), "outside-recording"),
        (request(thread_id=None), chunk(sleep(0, 1000)), "no-thread-id"),
        (request(), chunk(idle(5, 100), sleep(100, 990)), "moved-thread"),
        (request(), chunk(sleep(5, 1500)), "moved-thread"),
        (request(), chunk(sleep(-500, 990)), "moved-thread"),
        (request(), chunk(has_waits=False), "events-off"),
        (request(), chunk((Event.PARK, 0, 990, 1, ())), "events-off"),
        (request(), chunk(sleep(0, 400), park(400, 800, FUTURE)), "several-causes"),
    ],
)
def test_what_a_recording_cannot_show_stays_unknown_with_its_reason(spans, recording, reason):
    (finding,) = analyzed([spans], recording).findings
    assert (finding.cause, finding.unseen, finding.code) == ("unknown", reason, None)
    assert finding_wording.how_we_know(finding).startswith("no evidence: the ") and "{" not in finding.advice


def test_a_workers_idling_before_and_after_a_request_does_not_count_as_moving():
    assert gaps([request()], chunk(idle(-500, 1), sleep(2, 990), idle(999, 2000))) == [("sleep", 10)]


def test_a_thread_that_went_on_to_another_trace_gives_its_wait_only_to_that():
    found = gaps([request(), request(start=10, end=900)], chunk(sleep(11, 899)), columns=WHY)
    assert found == [("unknown", "moved-thread"), ("sleep", None)]


def test_an_event_loop_with_several_requests_open_gives_its_wait_to_none():
    both = [request(start=start, thread_name="reactor-http-epoll-1") for start in (0, 10)]
    assert gaps(both, chunk(sleep(11, 899)), columns=WHY) == [("unknown", "moved-thread")] * 2


def test_a_pause_wins_over_a_wait_and_needs_no_thread():
    both = [request(), request(start=1, thread_id=None)]
    found = gaps(both, chunk(sleep(0, 1000), pauses=[(100, 700)]), columns=("cause", "gc_ms"))
    assert found == [("gc", 600)] * 2
    assert gaps([request()], chunk(sleep(0, 1000), pauses=[(-50, 30)]), columns=("cause", "gc_ms")) == [
        ("sleep", 30)
    ]


def test_gc_is_ruled_out_only_where_pauses_were_recorded():
    def verdict(spans, recording):
        return finding_wording.pause_verdict(analyzed(spans, recording).findings[0])

    assert verdict([request()], chunk()) == "no GC ran"
    assert "not ruled out" in verdict([request()], chunk(has_pauses=False))
    assert "not ruled out" in verdict([request(), request(start=3000, end=4000)], chunk(end=2000))


def test_a_gap_across_two_chunks_is_covered():
    two = chunk(sleep(0, 400), end=500), chunk(sleep(400, 990), start=500)
    assert gaps([request()], *two, columns=("cause", "gc_ms", "recorded")) == [("sleep", 0, True)]


def test_a_wait_is_found_where_the_spans_clock_was_corrected():
    callee = server("GET /", 5000, 5900, service="stock", language="java", thread_id=1)
    assert gaps([trace(client("GET", 0, 1000, callee, language="go"))], chunk(sleep(5001, 5899)))[-1] == (
        "sleep",
        10,
    )


@pytest.mark.parametrize(
    ("waits", "phase", "line"),
    [
        ([park(1, 1000, ACK)], None, 10),
        ([park(1, 1002, FUTURE)], None, 10),
        (
            [park(at, at + 99, f"{PRODUCER}.KafkaProducer.waitOnMetadata") for at in range(0, 900, 100)],
            "metadata",
            10,
        ),
        ([park(1, 990, f"{PRODUCER}.internals.BufferPool.allocate")], "buffer", 10),
        ([], None, None),
    ],
)
def test_a_send_that_lasts_until_the_ack_holds_a_kafka_wait(waits, phase, line):
    found = gaps(
        [request(send_until_ack(0, 1000), end=1005)], chunk(*waits), columns=(*PLACE, "phase", "topic")
    )
    assert found == [("inside", "kafka-wait", line, phase, "orders")]


def test_a_thread_that_slept_beside_a_slow_send_did_not_wait_for_kafka():
    assert gaps([request(send_until_ack(0, 1000), end=1005)], chunk(sleep(1, 1003))) == [("sleep", 10)]


def test_one_flush_is_one_gap_however_many_sends_it_waits_for():
    sends = [send_until_ack(at, 1000) for at in range(5)]
    assert gaps([request(*sends, end=1005)], chunk(park(5, 1001, ACK))) == [("kafka-wait", 10)]


def test_a_send_that_outlives_its_request_gets_none_of_the_threads_later_waits():
    assert gaps([request(send_until_ack(0, 1000), end=5)], chunk(park(10, 990, ACK))) == []


@pytest.mark.parametrize(
    "own_work",
    [[event(Event.SOCKET, 1, 990)], [park(1, 990, FUTURE)], [sleep(1, 990)], samples(range(0, 1000, 20))],
)
def test_a_call_is_not_blamed_for_its_reply_or_for_what_runs_beside_it(own_work):
    assert gaps([request(call(0, 1000))], chunk(*own_work)) == []


def test_a_wait_for_a_pool_is_inside_the_call_and_the_reply_is_not():
    recording = chunk(park(1, 601, POOL), event(Event.SOCKET, 602, 990))
    found = gaps([request(call(0, 1000))], recording, columns=(*PLACE, "detail", "duration_ms"))
    assert found == [("inside", "lock", 10, "connection-pool", 600)]


@pytest.mark.parametrize(("pause", "expected"), [((200, 500), []), ((600, 990), [("inside", "gc", None)])])
def test_a_pause_is_inside_a_call_only_if_the_reply_did_not_come_long_after_it(pause, expected):
    recording = chunk(event(Event.SOCKET, 1, 995), pauses=[pause])
    assert gaps([request(call(0, 1000))], recording, columns=PLACE) == expected


def test_the_way_to_a_callee_is_still_transit():
    spans = request(call(0, 1000, server("GET /stock", 950, 990, service="stock", language="go")))
    assert gaps([spans], chunk(event(Event.SOCKET, 1, 995))) == [("transit", None)]


def test_a_wait_with_no_frame_of_the_application_has_no_line():
    (finding,) = analyzed([request()], chunk(park(1, 990, POOL, line=None))).findings
    assert (finding.cause, finding.code) == ("lock", None) and "stackdepth" in finding.advice


def test_samples_make_a_profile_that_is_merged_over_the_gaps():
    parse, hash_ = "com.fasterxml.jackson.core.Parser.next", "java.lang.String.hashCode"
    seen = [*samples(range(20, 1000, 20), parse), *samples(range(2020, 2700, 20), parse)]
    seen += samples(range(2700, 3000, 20), hash_)
    (finding,) = analyzed([request(), request(start=2000, end=3000)], chunk(*seen)).findings
    assert (finding.cause, finding.detail, finding.basis) == ("cpu", "serialization", "sampled")
    assert finding.profile == {"Parser.next": 1660, "String.hashCode": 300}


@pytest.mark.parametrize(
    ("times", "has_old_sampler", "expected"),
    [
        (range(50, 1000, 80), False, ("cpu", "inferred")),
        (range(50, 1000, 160), False, ("unknown", "none")),
        (range(50, 1000, 160), True, ("cpu", "inferred")),
        (range(50, 1000, 300), True, ("unknown", "none")),
        (range(20, 200, 20), True, ("unknown", "none")),
    ],
)
def test_sparse_samples_are_cpu_only_as_far_as_the_jvm_loses_samples(times, has_old_sampler, expected):
    recording = chunk(*samples(times), has_old_sampler=has_old_sampler)
    assert gaps([request()], recording, columns=("cause", "basis")) == [expected]


@pytest.mark.parametrize(
    "blind", [{"has_waits": False}, {"threshold": 10**9}, {"platform_threads": frozenset([2])}]
)
def test_sparse_samples_are_not_cpu_where_waits_between_them_would_go_unseen(blind):
    recording = chunk(*samples(range(50, 1000, 80)), has_old_sampler=True, **blind)
    assert gaps([request()], recording) == [("unknown", None)]


def test_asking_for_one_trace_does_not_hide_that_its_thread_went_on_to_another():
    (gap,) = otel_gap.analyze(jvm.stored(17), trace="moved").gaps.itertuples()
    assert (gap.cause, gap.unseen) == ("unknown", "moved-thread")


def test_threads_that_take_turns_at_the_sampler_are_each_running():
    rounds = [samples([20 * (turn // 5) + turn % 5 / 10], thread=turn % 20 + 1)[0] for turn in range(250)]
    assert gaps([request()], chunk(*rounds)) == [("cpu", 10)]


def test_pieces_shorter_than_the_time_between_samples_are_cpu_together():
    queries = [call(at, at + 7) for at in range(0, 1000, 13)]
    in_pieces = [time for time in range(0, 1000, 20) if time % 13 > 7]
    assert gaps([request(*queries)], chunk(*samples(in_pieces)), columns=PLACE) == [("scattered", "cpu", 10)]
    in_queries = [time for time in range(0, 1000, 20) if time % 13 < 7]
    assert gaps([request(*queries)], chunk(*samples(in_queries))) == [("unknown", None)]


@pytest.mark.parametrize(
    ("times", "expected"), [((200, 500, 800), ("io", "dns")), ((500,), ("unknown", None))]
)
def test_a_look_up_has_no_event_and_takes_several_samples(times, expected):
    seen = samples(times, "java.net.Inet6AddressImpl.lookupAllHostAddr", kind=Event.NATIVE_SAMPLE)
    others = [
        samples([at], kind=Event.NATIVE_SAMPLE, thread=2 + at // 20 % 15)[0] for at in range(0, 1000, 20)
    ]
    others = [each for each in others if each[1] % 300 != 200]
    assert gaps([request()], chunk(*seen, *others), columns=("cause", "detail")) == [expected]


def test_two_brief_look_ups_are_not_one_long_one():
    seen = samples((200, 800), "java.net.Inet6AddressImpl.lookupAllHostAddr", kind=Event.NATIVE_SAMPLE)
    acceptor = samples(range(10, 1000, 20), kind=Event.NATIVE_SAMPLE, thread=2)
    assert (
        gaps([request()], chunk(*seen)) == gaps([request()], chunk(*seen, *acceptor)) == [("unknown", None)]
    )


def test_joining_in_batches_changes_nothing(monkeypatch):
    whole = otel_gap.analyze(jvm.stored(17)).report("json")
    monkeypatch.setattr(evidence, "_BATCH_EVENTS", 10)
    assert otel_gap.analyze(jvm.stored(17)).report("json") == whole
