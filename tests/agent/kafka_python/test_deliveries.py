import gc
import threading
import weakref

import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from otel_gap.agent.kafka.progress import SentRecord
from otel_gap.conventions import BUCKET_EDGES
from otel_gap.demo.broker import TOPIC_AUTHORIZATION_FAILED
from tests.agent.traced import Traced, milliseconds, note
from tests.support import eventually


def test_every_record_is_counted_once_though_nobody_waits_and_nothing_is_sampled(broker, producer):
    traced = Traced(ALWAYS_OFF).instrument()
    broker.delay_next(0.3)
    threads = [
        threading.Thread(target=lambda: [producer.send("orders", b"x") for _ in range(250)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    producer.flush(30)
    point = traced.deliveries()["orders", None]
    assert (point.count, tuple(point.explicit_bounds)) == (1000, BUCKET_EDGES)
    assert point.max >= 0.3
    assert traced.names() == []


def test_a_slow_delivery_that_nobody_waits_for_shows_under_its_send(broker, producer, traced):
    broker.delay_next(0.4)
    producer.send("orders", b"x")
    (deliver,) = eventually(lambda: traced.spans("deliver orders"), "the deliver span")
    assert deliver.parent == traced.span("orders send").context
    assert deliver.status.status_code is StatusCode.UNSET
    assert note(deliver, "phase") == "in-flight"
    assert note(deliver, "queue_ms") + note(deliver, "in-flight_ms") == pytest.approx(milliseconds(deliver))
    assert "otel_gap.cause" not in deliver.attributes


def test_a_quick_delivery_costs_no_span(producer):
    traced = Traced().instrument(min_gap="20s")
    producer.send("orders", b"x")
    eventually(traced.deliveries, "the ack")
    assert traced.names() == ["orders send"]


def test_a_failed_delivery_that_nobody_waits_for_is_an_error_span(broker, producer, traced):
    broker.fail_next(TOPIC_AUTHORIZATION_FAILED)
    producer.send("orders", b"x")
    (deliver,) = eventually(lambda: traced.spans("deliver orders"), "the deliver span")
    assert deliver.status.status_code is StatusCode.ERROR
    assert deliver.attributes["error.type"] == "TopicAuthorizationFailedError"
    assert list(traced.deliveries()) == [("orders", "TopicAuthorizationFailedError")]


def test_a_failure_that_a_get_waits_for_is_told_once(broker, connect):
    producer = connect(linger_ms=300)
    traced = Traced().instrument()
    broker.fail_next(TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(KafkaError):
        producer.send("orders", b"x").get(30)
    assert traced.names() == ["orders send", "wait orders"]


def test_the_outcome_still_shows_after_a_get_gave_up(broker, producer, traced):
    broker.delay_next(0.7)
    with pytest.raises(KafkaTimeoutError):
        producer.send("orders", b"x").get(0.05)
    (deliver,) = eventually(lambda: traced.spans("deliver orders"), "the deliver span")
    assert milliseconds(deliver) >= 700


def test_a_record_that_the_client_gives_up_on_is_a_failed_delivery(broker, connect):
    limits = {"request_timeout_ms": 1000, "delivery_timeout_ms": 1100, "retries": 1}
    producer = connect(**{key: limits[key] for key in limits.keys() & KafkaProducer.DEFAULT_CONFIG})
    traced = Traced().instrument()
    broker.down()
    future = producer.send("orders", b"x")
    (deliver,) = eventually(lambda: traced.spans("deliver orders"), "the deliver span")
    assert deliver.attributes["error.type"] == type(future.exception).__name__
    assert note(deliver, "phase") in ("queue", "retry")


def test_without_acks_a_record_is_still_counted(connect):
    producer = connect(acks=0, linger_ms=200)
    traced = Traced().instrument()
    producer.send("orders", b"x").get(30)
    assert note(traced.span("wait orders"), "acks") == 0
    assert traced.deliveries()["orders", None].count == 1


def test_nothing_is_kept_of_a_record_once_its_future_is_dropped(producer, traced):
    def records():
        gc.collect()
        return sum(type(item) is SentRecord for item in gc.get_objects())

    before = records()
    for _ in range(300):
        producer.send("orders", b"x")
    producer.flush(30)
    producer.send("orders", b"x").get(30)  # the client itself holds on to its last request
    eventually(lambda: records() <= before + 1, "the records to be freed", timeout=10)


def test_a_future_does_not_keep_its_producer_from_being_finalized(broker, traced):
    producer = KafkaProducer(**broker.client_config)
    future = producer.send("orders", b"x")
    future.get(30)
    alive = weakref.ref(producer)
    del producer
    assert alive() is None
