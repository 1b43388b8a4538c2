import inspect
import threading
import time

import confluent_kafka
import kafka
import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, TopicAuthorizationFailedError
from opentelemetry.trace import SpanKind, StatusCode

from otel_gap.demo.broker import NOT_LEADER, TOPIC_AUTHORIZATION_FAILED, ApiKey
from tests.agent.traced import Traced, milliseconds, note

has_transactions = pytest.mark.skipif(not hasattr(KafkaProducer, "init_transactions"), reason="since 2.2")
has_buffer_pool = pytest.mark.skipif(not hasattr(kafka.producer, "buffer"), reason="until 2.1")
splits_batches = pytest.mark.skipif(kafka.__version__ < "3", reason="since 3.0")
delays_metadata = pytest.mark.skipif(
    confluent_kafka.libversion()[1] < 0x020F0000, reason="the embedded broker can since librdkafka 2.15"
)
MESSAGE_TOO_LARGE = 10


def test_a_late_ack_is_a_wait_in_flight_under_the_caller_and_linked_to_the_send(broker, producer, traced):
    broker.delay_next(0.6)
    with traced.request() as request:
        future = producer.send("orders", b"x")
        before = time.time_ns()
        future.get(30)
        line = inspect.currentframe().f_lineno - 1
        after = time.time_ns()

    wait, send = traced.span("wait orders"), traced.span("orders send")
    assert sorted(traced.names()) == ["orders send", "request", "wait orders"]
    assert wait.kind is SpanKind.INTERNAL
    assert wait.instrumentation_scope.name == "otel_gap"
    assert wait.status.status_code is StatusCode.UNSET
    assert wait.parent.span_id == request.get_span_context().span_id
    assert [link.context.span_id for link in wait.links] == [send.context.span_id]
    assert before <= wait.start_time < wait.end_time <= after
    assert note(send, "watched") is True
    assert note(wait, "in-flight_ms") > 400
    phases = sum(value for key, value in wait.attributes.items() if key.endswith("_ms"))
    assert 0.8 * milliseconds(wait) < phases <= milliseconds(wait) + 0.001
    assert {key: value for key, value in wait.attributes.items() if not key.endswith("_ms")} == {
        "otel_gap.cause": "kafka-wait",
        "otel_gap.basis": "measured",
        "otel_gap.kafka.phase": "in-flight",
        "otel_gap.kafka.attempts": 1,
        "otel_gap.kafka.acks": -1,
        "otel_gap.kafka.broker": 1,
        "messaging.system": "kafka",
        "messaging.destination.name": "orders",
        "messaging.destination.partition.id": "0",
        "code.file.path": __file__,
        "code.line.number": line,
        "code.function.name": f"{__name__}.{inspect.currentframe().f_code.co_name}",
    }


def test_lingering_is_queue_time(connect):
    producer = connect(linger_ms=500)
    traced = Traced().instrument()
    producer.send("orders", b"x").get(30)
    wait = traced.span("wait orders")
    assert (note(wait, "phase"), note(wait, "linger_ms")) == ("queue", 500)
    assert note(wait, "queue_ms") > 300


def test_failed_attempts_and_their_back_off_are_retry_time(broker, connect):
    producer = connect(retries=5, retry_backoff_ms=250)
    traced = Traced().instrument()
    broker.fail_next(NOT_LEADER, count=2)
    producer.send("orders", b"x").get(30)
    wait = traced.span("wait orders")
    assert (note(wait, "phase"), note(wait, "attempts")) == ("retry", 3)
    assert note(wait, "retry_ms") > 300


def test_a_slow_callback_is_callback_time_and_not_delivery_time(broker, producer, traced):
    broker.delay_next(0.2)
    producer.send("orders", b"x").add_callback(lambda _: time.sleep(0.8)).get(30)
    wait = traced.span("wait orders")
    assert note(wait, "phase") == "callback"
    assert note(wait, "callback_ms") >= 800
    assert 0.2 <= traced.deliveries()["orders", None].sum < 0.8


def test_only_the_time_that_the_caller_waited_is_split(broker, connect):
    producer = connect(linger_ms=200)
    traced = Traced().instrument()
    broker.delay_next(1.2)
    future = producer.send("orders", b"x")
    time.sleep(0.7)
    future.get(30)
    assert note(traced.span("wait orders"), "queue_ms") is None


@delays_metadata
def test_a_send_that_blocks_for_metadata_says_so(broker, producer, traced):
    broker.create_topic("fresh")
    broker.delay_next(0.4, ApiKey.METADATA)
    producer.send("fresh", b"x")
    wait, send = traced.span("wait fresh"), traced.span("fresh send")
    assert wait.parent.span_id == send.context.span_id
    assert note(wait, "phase") == "metadata"
    assert note(wait, "metadata_ms") == note(send, "metadata_ms") > 300


@delays_metadata
def test_a_send_that_gives_up_on_metadata_is_an_error_and_a_failed_delivery(broker, producer, traced):
    producer.config["max_block_ms"] = 200
    broker.delay_next(1, ApiKey.METADATA)
    with pytest.raises(KafkaTimeoutError):
        producer.send("fresh", b"x").get(30)
    wait = traced.spans("wait fresh")[0]
    assert (note(wait, "phase"), wait.status.status_code) == ("metadata", StatusCode.ERROR)
    assert traced.deliveries()["fresh", "KafkaTimeoutError"].count == 1


@has_buffer_pool
def test_a_send_that_blocks_for_buffer_space_says_so(broker, connect):
    producer = connect(buffer_memory=1024, batch_size=1024)
    traced = Traced().instrument()
    broker.delay_next(0.6)
    producer.send("orders", b"x" * 700)
    producer.send("orders", b"x" * 700)
    wait, send = traced.span("wait orders"), traced.spans("orders send")[1]
    assert wait.parent.span_id == send.context.span_id
    assert note(wait, "phase") == "buffer"
    assert note(wait, "buffer_ms") == note(send, "buffer_ms") > 300


@pytest.mark.parametrize(
    ("config", "phase", "attempts"),
    [
        ({"linger_ms": 5000}, "queue", 0),
        ({}, "in-flight", 1),
        ({"retries": 1, "retry_backoff_ms": 1000}, "retry", 1),
    ],
)
def test_a_get_that_times_out_says_where_the_record_was(broker, connect, config, phase, attempts):
    producer = connect(**config)
    traced = Traced().instrument()
    if phase == "retry":
        broker.fail_next(NOT_LEADER)
    elif phase == "in-flight":
        broker.delay_next(1)
    with pytest.raises(KafkaTimeoutError):
        producer.send("orders", b"x").get(0.5)
    wait = traced.span("wait orders")
    assert wait.status.status_code is StatusCode.ERROR
    assert phase in wait.status.description
    assert wait.attributes["error.type"] == "KafkaTimeoutError"
    assert [note(wait, name) for name in ("pending_phase", "attempts", "broker")] == [phase, attempts, 1]


def test_a_get_after_success_costs_no_span(producer, traced):
    future = producer.send("orders", b"x")
    producer.flush(30)
    assert future.get(30).topic == "orders"
    assert not traced.spans("wait orders")


def test_a_get_after_failure_is_an_error_span(broker, producer, traced):
    broker.fail_next(TOPIC_AUTHORIZATION_FAILED)
    future = producer.send("orders", b"x")
    producer.flush(30)
    with pytest.raises(TopicAuthorizationFailedError) as raised:
        future.get(30)
    assert raised.value is future.exception
    wait = traced.span("wait orders")
    assert wait.attributes["error.type"] == "TopicAuthorizationFailedError"
    assert note(wait, "pending_phase") is None
    assert wait.links[0].context == traced.span("orders send").context


def test_a_wait_on_another_thread_belongs_to_that_threads_span(broker, producer, traced):
    def wait_elsewhere():
        with traced.request():
            future.get(30)

    broker.delay_next(0.5)
    future = producer.send("orders", b"x")
    thread = threading.Thread(target=wait_elsewhere)
    thread.start()
    thread.join()
    assert traced.span("wait orders").parent == traced.span("request").context


def test_a_wait_outside_any_span_stays_in_the_sends_trace(broker, producer, traced):
    broker.delay_next(0.3)
    producer.send("orders", b"x").get(30)
    assert traced.span("wait orders").parent == traced.span("orders send").context


def test_a_record_sent_before_the_agent_started_is_timed_too(broker, producer):
    broker.delay_next(0.6)
    future = producer.send("orders", b"x")
    traced = Traced().instrument()
    future.get(30)
    assert milliseconds(traced.span("wait orders")) > 200


@pytest.mark.parametrize("call", ["flush", "close"])
def test_flush_and_close_are_one_wait_each(broker, producer, traced, call):
    broker.delay_next(0.5)
    with traced.request():
        producer.send("orders", b"x")
        getattr(producer, call)(30)
    assert [name for name in traced.names() if name.startswith("wait")] == [f"wait {call}"]
    wait = traced.span(f"wait {call}")
    assert wait.parent == traced.span("request").context
    assert (note(wait, "phase"), wait.attributes["messaging.destination.name"]) == ("in-flight", "orders")


def test_a_flush_that_times_out_is_an_error(broker, producer, traced):
    broker.delay_next(1)
    producer.send("orders", b"x")
    with pytest.raises(KafkaTimeoutError):
        producer.flush(0.5)
    wait = traced.span("wait flush")
    assert (wait.status.status_code, note(wait, "pending_phase")) == (StatusCode.ERROR, "in-flight")


def test_calls_with_nothing_to_wait_for_cost_no_span(producer):
    traced = Traced().instrument(min_gap="10s")
    with traced.request():
        producer.flush()
    producer.close()
    with traced.request():
        producer.close()
    assert traced.names() == ["request", "request"]


@has_transactions
def test_transaction_calls_are_waits(broker, connect):
    traced = Traced().instrument(min_gap="10s")
    producer = connect(transactional_id="orders-writer")
    producer.init_transactions()
    for finish in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.send("orders", b"x")
        producer.flush(30)
        broker.delay_next(0.3, ApiKey.END_TRANSACTION)
        finish()
        wait = traced.span(f"wait {finish.__name__}")
        assert note(wait, "phase") == "in-flight"
        assert milliseconds(wait) > 250
    assert traced.spans("wait init_transactions")
    assert not traced.spans("wait begin_transaction")


@has_transactions
def test_a_transaction_call_that_fails_is_an_error(producer, traced):
    with pytest.raises(KafkaError):
        producer.begin_transaction()
    assert traced.span("wait begin_transaction").status.status_code is StatusCode.ERROR


@splits_batches
def test_a_record_is_followed_when_its_batch_is_split(broker, connect):
    producer = connect(linger_ms=300, enable_idempotence=False)
    traced = Traced().instrument()
    broker.fail_next(MESSAGE_TOO_LARGE)
    broker.delay_next(0.8, count=2)
    futures = [producer.send("orders", b"x") for _ in range(2)]
    futures[0].get(30)
    producer.flush(30)
    wait = traced.span("wait orders")
    assert (note(wait, "phase"), note(wait, "attempts")) == ("in-flight", 2)
    assert traced.deliveries()["orders", None].count == 2
