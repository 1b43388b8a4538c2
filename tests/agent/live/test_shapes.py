"""Which stretches are gaps, whose stack they get, and what the analyzer makes of them."""

import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka import KafkaProducer
from opentelemetry import trace
from opentelemetry.trace import SpanKind

import otel_gap
from otel_gap.agent.trace_file import TraceFile
from otel_gap.demo.broker import EmbeddedBroker

SECOND = 10**9


def finished(stage, prefix):
    stage.provider.force_flush()
    return [span for span in stage.exporter.get_finished_spans() if span.name.startswith(prefix)]


def gaps_of(stage, children, kind=SpanKind.SERVER, name="request", child_kind=SpanKind.INTERNAL):
    """The gaps of a back-dated span of 10 s, in seconds from its start."""
    origin = time.time_ns() - 20 * SECOND
    parent = stage.tracer.start_span(name, kind=kind, start_time=origin)
    context, spans = trace.set_span_in_context(parent), {}
    events = [(start, 0, index) for index, (start, _) in enumerate(children)]
    events += [(end, 1, index) for index, (_, end) in enumerate(children)] + [(10, 2, None)]
    for moment, is_end, index in sorted(events):
        at = origin + round(moment * SECOND)
        if is_end:
            spans.get(index, parent).end(at)
        else:
            spans[index] = stage.tracer.start_span("child", context, child_kind, start_time=at)
    gaps = finished(stage, "gap ")
    assert all(gap.parent == parent.context and gap.kind is SpanKind.INTERNAL for gap in gaps)
    return [((gap.start_time - origin) / SECOND, (gap.end_time - origin) / SECOND) for gap in gaps]


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        ([], [(0, 10)]),
        ([(1, 2), (5, 6)], [(0, 1), (2, 5), (6, 10)]),
        ([(0, 6), (2, 3), (5, 10)], []),
        ([(4, 4)], [(0, 4), (4, 10)]),
        ([(0, 5), (5.099, 9.9)], [(9.9, 10)]),
        ([(0, 1), (8, 12)], [(1, 8)]),
        ([(0, 9), (11, 12)], [(9, 10)]),
    ],
)
def test_each_uncovered_stretch_is_one_gap(stage, children, expected):
    assert gaps_of(stage, children) == expected
    assert {gap.name for gap in finished(stage, "gap ")} <= {"gap unknown"}  # nothing saw that time


@pytest.mark.parametrize(
    ("kind", "name", "is_gap"),
    [
        (SpanKind.CONSUMER, "orders process", True),
        (SpanKind.CONSUMER, "orders receive", False),
        (SpanKind.CLIENT, "SELECT", False),
        (SpanKind.INTERNAL, "compute", False),
    ],
)
def test_a_childless_span_has_a_gap_only_if_it_should_have_had_children(stage, kind, name, is_gap):
    assert gaps_of(stage, [], kind, name) == [(0, 10)] * is_gap


def test_time_before_a_back_dated_span_was_made_is_not_blamed_on_what_follows(stage):
    with stage.tracer.start_as_current_span(
        "request", kind=SpanKind.SERVER, start_time=time.time_ns() - SECOND
    ):
        time.sleep(0.2)
    assert stage.gap().name == "gap unknown"


def test_a_consumer_does_not_cover_its_producer(stage):
    assert gaps_of(stage, [(5, 5.01)], SpanKind.PRODUCER, child_kind=SpanKind.CONSUMER) == []


def test_a_span_left_behind_never_gets_the_next_requests_stack(stage):
    parked = stage.tracer.start_span("request", kind=SpanKind.SERVER)
    with stage.request("another"):
        time.sleep(0.3)
    parked.end()
    assert stage.gap().name == "gap unknown" and "code.stacktrace" not in stage.gap().attributes


def test_a_span_handed_to_another_thread_never_gets_the_first_threads_stack(stage):
    handed = stage.tracer.start_span("request", kind=SpanKind.SERVER)
    ender = threading.Timer(0.3, handed.end)
    ender.start()
    time.sleep(0.5)
    ender.join()
    assert stage.gap().name == "gap unknown" and "code.stacktrace" not in stage.gap().attributes


def test_a_span_is_followed_to_the_thread_where_its_children_start(stage):
    handed = stage.tracer.start_span("request", kind=SpanKind.SERVER)

    def work():
        with trace.use_span(handed, end_on_exit=True):
            stage.tracer.start_span("step").end()
            time.sleep(0.3)

    stage.start(work).join()
    assert stage.gap().name == "gap sleep"
    assert stage.gap().attributes["code.function.name"].endswith("work")


def test_a_span_that_is_never_made_current_is_sampled_when_it_is_alone(stage):
    span = stage.tracer.start_span("request", kind=SpanKind.SERVER)
    time.sleep(0.3)
    span.end()
    assert stage.gap().name == "gap sleep"


def test_a_thread_that_reuses_an_ended_threads_id_is_not_blamed(stage):
    spans = []

    def begin():
        spans.append(stage.tracer.start_span("request", kind=SpanKind.SERVER))
        trace.context_api.attach(trace.set_span_in_context(spans[0]))

    stage.start(begin).join()
    for thread in [stage.start(time.sleep, 0.3) for _ in range(4)]:
        thread.join()
    spans[0].end()
    assert stage.gap().name == "gap unknown" and "code.stacktrace" not in stage.gap().attributes


def test_a_span_left_current_in_a_pools_job_never_gets_the_next_jobs_stack(stage):
    """As when a web framework runs a generator's steps in its pool, each in a copy of the context."""

    def begin():
        span = stage.tracer.start_span("request", kind=SpanKind.SERVER)
        trace.context_api.attach(trace.set_span_in_context(span))
        return span

    with ThreadPoolExecutor(1) as pool:
        span = pool.submit(contextvars.copy_context().run, begin).result()
        pool.submit(contextvars.copy_context().run, time.sleep, 0.3).result()
    span.end()
    assert stage.gap().name == "gap unknown" and "code.stacktrace" not in stage.gap().attributes


def test_a_pools_job_is_sampled_while_its_context_runs(stage):
    def handle():
        with stage.request():
            time.sleep(0.3)

    stage.start(contextvars.copy_context().run, handle).join()
    assert stage.gap().name == "gap sleep"


def test_a_context_that_has_left_does_not_get_the_stack_of_its_threads_own_requests(stage):
    def work():
        stage.tracer.start_span("quick").end()
        span = contextvars.copy_context().run(stage.tracer.start_span, "request", kind=SpanKind.SERVER)
        time.sleep(0.3)
        span.end()

    stage.start(work).join()
    assert stage.gap().name == "gap unknown"


def test_a_loops_callbacks_do_not_get_each_others_stacks(stage):
    async def main():
        loop, spans = asyncio.get_running_loop(), []
        begin = lambda: spans.append(stage.tracer.start_span("request", kind=SpanKind.SERVER))  # noqa: E731
        loop.call_soon(begin, context=contextvars.Context())
        loop.call_soon(time.sleep, 0.3)
        loop.call_soon(lambda: spans[0].end())
        await asyncio.sleep(0.01)

    asyncio.run(main())
    assert stage.gap().name == "gap unknown"


@pytest.mark.parametrize(("sleep", "expected"), [(0, []), (1.2, ["gap sleep"])])
def test_a_kafka_wait_is_not_reported_twice(stage, sleep, expected):
    with EmbeddedBroker() as broker:
        broker.create_topic("orders")
        producer = KafkaProducer(**broker.client_config)
        producer.send("orders", b"warm").get(30)
        stage.exporter.clear()
        broker.delay_next(0.4)
        with stage.request():
            producer.send("orders", b"x").get(30)
            time.sleep(sleep)
        producer.close()
    (wait,) = finished(stage, "wait orders")
    assert [gap.name for gap in finished(stage, "gap ")] == expected
    if expected:
        share = stage.gap().attributes["otel_gap.cause.kafka-wait_ms"]
        assert share == pytest.approx((wait.end_time - wait.start_time) / 1e6, abs=0.1)


def test_the_analyzer_takes_gap_spans_as_evidence_and_groups_them_by_line(stage):
    export = stage.folder / "traces.jsonl"
    export.touch()
    stage.provider.add_span_processor(TraceFile(export))
    for is_first in (True, True, False):
        with stage.request():
            if is_first:
                time.sleep(0.25)
            else:
                time.sleep(0.2)
    stage.provider.force_flush()
    findings = otel_gap.analyze(export).findings
    assert findings[["cause", "basis", "count"]].values.tolist() == [
        ["sleep", "sampled", 2],
        ["sleep", "sampled", 1],
    ]
    assert findings["code"][1]["line"] - findings["code"][0]["line"] == 2
