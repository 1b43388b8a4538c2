"""What holds for the producer of every client, on Apache Kafka."""

import time
import uuid

import pytest
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from otel_gap import GapInstrumentor
from tests.agent.clients import drivers
from tests.agent.traced import Traced, milliseconds, note
from tests.support import eventually

pytestmark = pytest.mark.slow


def delivery_span(client, traced, topic):
    (span,) = eventually(lambda: client.idle(0.05) or traced.spans(f"deliver {topic}"), "it", interval=0)
    return span


def test_a_late_ack_is_one_wait_under_the_caller(kafka, topic, client, traced):
    kafka.proxy.delay_next_ack(0.5)
    with traced.request():
        before = time.time_ns()
        assert client.send_and_wait(topic) > 0
        after = time.time_ns()
    assert traced.names() == [client.wait_span(topic), "request"]
    wait = traced.span(client.wait_span(topic))
    assert wait.parent == traced.span("request").context
    assert before <= wait.start_time < wait.end_time <= after
    assert milliseconds(wait) > 400
    assert wait.status.status_code is StatusCode.UNSET
    expected = {
        "otel_gap.cause": "kafka-wait",
        "otel_gap.basis": "measured",
        "otel_gap.kafka.acks": -1,
        "messaging.system": "kafka",
        "messaging.destination.name": topic,
        "messaging.destination.partition.id": "0",
        "code.file.path": drivers.__file__,
    }
    assert {key: wait.attributes.get(key) for key in expected} == expected
    batch = [note(wait, name) for name in ("phase", "attempts", "broker")]
    assert batch == (["in-flight", 1, 1] if client.reveals_batches else [None] * 3)
    assert traced.deliveries()[topic, None].max >= 0.5


@pytest.mark.parametrize("first", ["stock", "agent"])
def test_with_the_stock_instrumentation_there_is_one_send_span_to_hang_on(
    kafka, topic, driver, connect, first
):
    traced = Traced()
    steps = [lambda: driver.stock().instrument(tracer_provider=traced.provider), traced.instrument]
    for step in steps if first == "stock" else reversed(steps):
        step()
    client = connect(traced)
    kafka.proxy.delay_next_ack(0.2)
    with traced.request():
        client.send_and_wait(topic)
    send, wait = traced.span(f"{topic} send"), traced.span(client.wait_span(topic))
    assert note(send, "watched") is True
    assert [link.context for link in wait.links] == [send.context]

    traced.exporter.clear()
    client.send(topic, b"x" * 2000)
    assert delivery_span(client, traced, topic).parent == traced.span(f"{topic} send").context

    GapInstrumentor().uninstrument()
    connect(traced).send_and_wait(topic)  # an idempotent producer does not recover from that error
    assert traced.names() == [f"{topic} send"]


def test_a_slow_delivery_that_nobody_waits_for_shows_in_its_trace(kafka, topic, client, traced):
    kafka.proxy.delay_next_ack(0.5)
    with traced.request():
        client.send(topic)
    deliver = delivery_span(client, traced, topic)
    assert traced.names() == ["request", f"deliver {topic}"]
    assert deliver.parent == traced.span("request").context
    assert deliver.status.status_code is StatusCode.UNSET
    assert milliseconds(deliver) > 400
    assert "otel_gap.cause" not in deliver.attributes


def test_a_failed_delivery_that_nobody_waits_for_is_an_error_span(topic, client, traced):
    client.send(topic, b"x" * 2000)
    deliver = delivery_span(client, traced, topic)
    assert (deliver.status.status_code, deliver.attributes["error.type"]) == (
        StatusCode.ERROR,
        client.too_large,
    )
    assert traced.deliveries()[topic, client.too_large].count == 1


def test_a_failure_reaches_the_caller_unchanged_and_is_told_once(topic, connect):
    traced = Traced()
    with pytest.raises(Exception) as bare:
        connect(traced).send_and_wait(topic, b"x" * 2000)
    client = connect(traced.instrument(), linger_ms=100)
    with pytest.raises(bare.type) as watched:
        client.send_and_wait(topic, b"x" * 2000)
    assert str(watched.value) == str(bare.value)
    failed = [span for span in traced.exporter.get_finished_spans() if not span.status.is_ok]
    assert [span.attributes["error.type"] for span in failed] == [client.too_large]


def test_every_record_is_counted_though_nothing_is_sampled(topic, connect):
    traced = Traced(ALWAYS_OFF).instrument()
    client = connect(traced)
    for _ in range(10):
        client.send(topic)
    client.call("flush")
    assert traced.deliveries()[topic, None].count == 1 + 10
    assert traced.names() == []


@pytest.mark.parametrize("closes", [False, True], ids=["flush", "close"])
def test_flush_and_close_are_one_wait_each(kafka, topic, client, traced, closes):
    call = client.closing_call if closes else "flush"
    kafka.proxy.delay_next_ack(0.4)
    with traced.request():
        client.send(topic)
        client.call(call)
    assert [name for name in traced.names() if name.startswith("wait")] == [f"wait {call}"]
    wait = traced.span(f"wait {call}")
    assert (wait.parent, wait.attributes["messaging.destination.name"]) == (
        traced.span("request").context,
        topic,
    )
    assert milliseconds(wait) > 300


def test_a_flush_with_nothing_to_wait_for_costs_no_span(client, traced):
    with traced.request():
        client.call("flush")
    assert traced.names() == ["request"]


def test_transaction_calls_are_waits(kafka, topic, connect, traced):
    client = connect(traced, transactional_id=uuid.uuid4().hex)
    client.call("begin_transaction")
    kafka.proxy.delay_next_ack(0.4)
    client.send(topic)
    client.call("commit_transaction")
    commit = traced.span("wait commit_transaction")
    assert milliseconds(commit) > 300
    assert commit.attributes["messaging.destination.name"] == topic

    client.call("begin_transaction")
    client.send_and_wait(topic)
    client.call("abort_transaction")
    assert note(traced.span("wait abort_transaction"), "phase") == "in-flight"


def test_a_transaction_call_that_fails_is_an_error(client, traced):
    with pytest.raises(Exception, match=r"(?i)transaction"):
        client.call("begin_transaction")
    assert traced.span("wait begin_transaction").status.status_code is StatusCode.ERROR


@pytest.mark.parametrize("driver", [drivers.KafkaPython, drivers.Aiokafka])
def test_lingering_is_queue_time(topic, connect, traced):
    connect(traced, linger_ms=400).send_and_wait(topic)
    wait = traced.span(f"wait {topic}")
    assert (note(wait, "phase"), note(wait, "linger_ms")) == ("queue", 400)


@pytest.mark.parametrize("driver", [drivers.KafkaPython, drivers.Aiokafka])
def test_a_quota_is_throttle_time(kafka, connect, traced):
    client_id, roomy = uuid.uuid4().hex, kafka.create_topic()
    client = connect(traced, client_id=client_id)
    kafka.limit_producer(client_id, 25_000)

    def throttled():
        client.send_and_wait(roomy, b"x" * 20_000)
        return any((note(wait, "throttle_ms") or 0) > 200 for wait in traced.spans(f"wait {roomy}"))

    eventually(throttled, "a throttled wait")


def test_the_undo_silences_records_that_are_still_on_their_way(kafka, topic, client, traced):
    kafka.proxy.delay_next_ack(0.4)
    client.send(topic)
    GapInstrumentor().uninstrument()
    client.call("flush")
    client.send_and_wait(topic)
    assert (traced.names(), traced.deliveries()[topic, None].count) == ([], 1)


def test_an_error_of_ours_never_reaches_the_application(kafka, topic, client, traced, agent_failures):
    class Broken(SpanProcessor):
        def on_start(self, span, parent_context=None):
            raise RuntimeError("broken")

    traced.provider.add_span_processor(Broken())
    kafka.proxy.delay_next_ack(0.4)
    assert client.send_and_wait(topic) > 0
    assert agent_failures
    agent_failures.clear()
