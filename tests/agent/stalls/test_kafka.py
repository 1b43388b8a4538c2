"""Consumers that do not come back, and producers that wait in their own callbacks."""

import threading
from contextlib import closing, suppress
from itertools import permutations

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError
from opentelemetry.instrumentation.kafka import KafkaInstrumentor

from otel_gap import GapInstrumentor
from otel_gap.demo.broker import EmbeddedBroker
from tests.agent.traced import run_tests
from tests.servers.pythons import with_packages
from tests.support import eventually


@pytest.fixture(scope="module")
def broker():
    with EmbeddedBroker() as broker:
        broker.create_topic("empty")
        broker.create_topic("changes")
        with closing(KafkaProducer(**broker.client_config)) as producer:
            for _ in range(3):
                producer.send("changes", b"change", headers=[("traceparent", TRACEPARENT)]).get(60)
        yield broker


TRACEPARENT = f"00-{7:032x}-{9:016x}-01".encode()


def consumer_of(broker, topic):
    consumer = KafkaConsumer(**broker.client_config, auto_offset_reset="earliest")
    consumer.assign([TopicPartition(topic, 0)])
    return consumer


def take_by_polling(consumer):
    while not consumer.poll(timeout_ms=100, max_records=1):
        pass


@pytest.mark.parametrize("take", [next, take_by_polling])
def test_a_consumer_that_does_not_come_back_is_a_stall_without_a_span(serve, broker, take):
    service = serve()

    def consume():
        with closing(consumer_of(broker, "changes")) as consumer:
            take(consumer)
            take(consumer)
            service.release.wait()

    service.start("consumer", consume, span=None)
    stall = service.stall(kind="blocked", root="consumer")
    assert [link.context.trace_id for link in stall.links] == [7]
    service.finish()
    eventually(lambda: service.gauges() == (0, 0), "the stall to clear")

    def iterations():
        points = service.points("otel_gap.operation.duration")
        return [
            point
            for point in points
            if point.attributes == {"span.name": "consume changes"} and point.count == 2
        ]

    assert eventually(iterations, "both iterations in the histogram")[0].max >= 0.4


def test_a_consumer_that_waits_has_closed_or_is_exempt_is_not_stalled(serve, broker):
    service, ready = serve(stall_after=1, stall_exempt="consume ch*"), threading.Barrier(3)

    def wait_for_records():
        with closing(consumer_of(broker, "empty")) as consumer:
            ready.wait()
            while not service.release.is_set():
                consumer.poll(timeout_ms=100)

    def exempt():
        with closing(consumer_of(broker, "changes")) as consumer:
            next(consumer)
            ready.wait()
            service.release.wait()

    service.start("poller", wait_for_records, span="consumer loop")
    service.start("exempt", exempt, span=None)
    ready.wait()
    service.assert_no_stall()


def test_a_consumer_that_has_closed_or_whose_thread_has_ended_is_not_stalled(serve, broker):
    service = serve(stall_after=1)
    with closing(consumer_of(broker, "changes")) as left_open:
        service.start("gone", lambda: next(left_open), span=None)
        with closing(consumer_of(broker, "changes")) as closed:
            next(closed)
        service.threads[0].join()
        service.assert_no_stall()


@pytest.mark.parametrize("call", ["get", "flush"])
def test_waiting_in_a_producers_callback_is_a_deadlock(serve, broker, call):
    service = serve()
    producer = KafkaProducer(**broker.client_config, client_id="shop")
    producer.send("changes", b"warm-up").get(60)
    called = threading.Event()

    def callback(_):
        audit = producer.send("changes", b"audit")
        called.set()
        while not service.release.is_set():
            with suppress(KafkaError):
                producer.flush(0.7) if call == "flush" else audit.get(0.7)

    broker.delay_next(0.5)
    producer.send("changes", b"order").add_callback(callback)
    assert called.wait(60)
    later = producer.send("changes", b"order")

    def request():
        with suppress(KafkaError):
            later.get(60)

    service.start("request", request)
    try:
        stall = service.stall(kind="deadlock", root="shop-network-thread", blocked=1)
    finally:
        service.release.set()
        producer.close(timeout=10)
    assert stall.attributes["code.function.name"].endswith(".callback")
    assert "in a callback" in stall.attributes["otel_gap.stall.advice"]


@pytest.mark.parametrize("steps", list(permutations(["stock", "agent"])), ids="-".join)
@pytest.mark.parametrize("undo", list(permutations(["stock", "agent"])), ids="-".join)
def test_the_hook_and_the_stock_wrapper_come_and_go_in_any_order(steps, undo):
    before = dict(vars(KafkaConsumer))
    instrumentors = {"stock": KafkaInstrumentor(), "agent": GapInstrumentor()}

    def layers():
        method, found = vars(KafkaConsumer)["__next__"], []
        while method is not before["__next__"]:
            found.append("stock" if hasattr(method, "_self_wrapper") else "agent")
            method = method.__wrapped__
        return found

    for name in steps:
        instrumentors[name].instrument(detect="all")
    try:
        assert layers() == ["stock", "agent"]
    finally:
        instrumentors[undo[0]].uninstrument()
        remaining = layers()
        instrumentors[undo[1]].uninstrument()
    assert undo[1] in remaining
    assert undo[0] == "stock" or remaining == ["stock"]
    assert dict(vars(KafkaConsumer)) == before


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.0.2", "2.2.15"])
def test_older_clients_are_watched_too(release):
    chosen = "(come_back and next) or (callback and get)"
    assert "2 passed" in run_tests(with_packages(f"kafka-python=={release}"), __file__, "-k", chosen)
