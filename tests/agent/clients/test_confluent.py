import gc
import subprocess
import sys
import time
import weakref
from contextlib import suppress

import confluent_kafka
import pytest
from confluent_kafka import SerializingProducer, cimpl
from confluent_kafka.serialization import StringSerializer
from opentelemetry.trace import StatusCode

from otel_gap import GapInstrumentor
from otel_gap.agent.kafka.progress import SentRecord
from tests.agent.clients.drivers import Confluent
from tests.agent.traced import Traced, launcher, milliseconds, note

pytestmark = pytest.mark.slow


@pytest.fixture
def driver():
    return Confluent


def test_the_same_callbacks_hear_the_same_reports(kafka, topic, traced):
    def reports(make, **config):
        heard = []

        def callback(name):
            return lambda error, message: heard.append((name, error and error.name(), message.value()[:9]))

        producer = make({"bootstrap.servers": kafka.bootstrap, **config}, on_delivery=callback("default"))
        producer.produce(topic, b"plain")
        producer.produce(topic=topic, value=b"callback", callback=callback("own"))
        producer.produce(topic, b"alias", on_delivery=callback("own"))
        producer.produce(topic, b"both", callback=callback("first"), on_delivery=callback("second"))
        producer.produce(topic, b"none", callback=None, on_delivery=callback("second"))
        producer.produce(topic, b"position", None, 0, callback("own"))
        producer.produce(topic, b"next", None, 0, None, callback("second"))
        assert producer.flush(60) == 0
        producer.produce(topic, b"x" * 2000)
        assert producer.flush(60) == 0
        return heard

    assert len(bare := reports(cimpl.Producer)) == 8
    assert reports(confluent_kafka.Producer) == bare
    assert traced.deliveries()[topic, None].count == 7
    only_errors = {"delivery.report.only.error": True}
    assert reports(confluent_kafka.Producer, **only_errors) == reports(cimpl.Producer, **only_errors)


@pytest.mark.parametrize("arguments", [(), (7,), ("orders", 7), ("orders", b"x" * 2_000_000)], ids=range(4))
def test_a_bad_call_raises_what_it_raises_without_the_agent(kafka, traced, arguments):
    config = {"bootstrap.servers": kafka.bootstrap}
    with pytest.raises(Exception) as bare:
        cimpl.Producer(config).produce(*arguments)
    with pytest.raises(bare.type) as watched:
        confluent_kafka.Producer(config).produce(*arguments)
    assert str(watched.value) == str(bare.value)


def test_a_callbacks_exception_comes_out_of_flush(topic, client, traced):
    client.producer.produce(topic, b"x", on_delivery=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.producer.flush(60)
    assert traced.span("wait flush").attributes["error.type"] == "ZeroDivisionError"


def test_a_slow_callback_is_callback_time_and_not_delivery_time(topic, client, traced):
    for _ in range(2):
        client.producer.produce(topic, b"x", on_delivery=lambda *_: time.sleep(0.8))
    before = traced.deliveries()[topic, None].sum
    client.call("flush")
    wait = traced.span("wait flush")
    assert (note(wait, "phase"), note(wait, "callback_ms") >= 1600) == ("callback", True)
    assert traced.deliveries()[topic, None].sum - before < 0.8


def test_a_poll_is_a_wait_only_while_it_blocks_for_a_record(kafka, topic, client, traced):
    kafka.proxy.delay_next_ack(0.5)
    with traced.request():
        assert client.producer.poll(0.4) == 0
        client.send(topic)
        assert client.producer.poll(0) == 0
        assert client.producer.poll(60) == 1
    wait = traced.span("wait poll")
    assert (milliseconds(wait) > 400, wait.attributes["messaging.destination.name"]) == (True, topic)


def test_late_polling_does_not_pass_for_a_slow_broker(kafka, topic, client, traced):
    client.send(topic)
    time.sleep(1)
    assert client.producer.poll(0) == 1
    assert traced.names() == []

    with kafka.proxy.holding_acks():
        client.send(topic)
        time.sleep(0.5)
        assert client.producer.poll(0) == 0
    time.sleep(1)
    client.call("flush")
    assert 500 <= milliseconds(traced.span(f"deliver {topic}")) < 1500


def test_a_slow_record_that_another_trace_flushes_shows_in_its_own(kafka, topic, client, traced):
    kafka.proxy.delay_next_ack(0.4)
    with traced.request():
        client.send(topic)
    with traced.request():
        client.call("flush")
    assert traced.span(f"deliver {topic}").parent == traced.spans("request")[0].context


def test_a_full_queue_is_an_error_and_the_poll_after_it_is_buffer_time(kafka, topic, connect, traced):
    client = connect(traced, queue_buffering_max_messages=1)
    kafka.proxy.delay_next_ack(0.2)
    with traced.request():
        client.send(topic)
        with pytest.raises(BufferError):
            client.send(topic)
        client.producer.poll(60)
        client.send(topic)
        client.producer.poll(60)
    refused = traced.span(f"wait {topic}")
    assert (refused.status.status_code, note(refused, "phase")) == (StatusCode.ERROR, "buffer")
    assert [note(wait, "phase") for wait in traced.spans("wait poll")] == ["buffer", None]
    assert traced.deliveries()[topic, "BufferError"].count == 1


def test_a_flush_that_gives_up_says_how_many_records_are_left(kafka, topic, client, traced):
    with kafka.proxy.holding_acks():
        client.send(topic)
        client.send(topic)
        assert client.producer.flush(0.2) == 2
    assert note(traced.span("wait flush"), "pending_records") == 2


def test_a_serializing_producer_that_was_imported_earlier_is_watched(kafka, topic, traced):
    heard = []
    config = {"bootstrap.servers": kafka.proxy.bootstrap, "value.serializer": StringSerializer()}
    kafka.proxy.delay_next_ack(0.3)
    with SerializingProducer(config) as producer:
        assert isinstance(producer, confluent_kafka.Producer)
        producer.produce(topic, value="text", on_delivery=lambda _, message: heard.append(message.value()))
    assert heard == [b"text"]
    assert milliseconds(traced.span("wait close")) > 300
    assert traced.deliveries()[topic, None].count == 1


def test_a_producer_from_before_the_agent_keeps_its_default_callback(kafka, topic):
    heard = []
    config = {"bootstrap.servers": kafka.proxy.bootstrap, "on_delivery": lambda *report: heard.append(report)}
    producer = SerializingProducer(config)
    traced = Traced().instrument()
    kafka.proxy.delay_next_ack(0.3)
    producer.produce(topic, value=b"x")
    producer.flush(60)
    assert (len(heard), traced.names()) == (1, ["wait flush"])


def test_a_producer_is_freed_when_it_is_dropped(kafka, topic, traced):
    gc.disable()
    try:
        client = Confluent(kafka.bootstrap)
        client.send_and_wait(topic)
        alive = weakref.ref(client.producer)
        del client
        assert alive() is None
    finally:
        gc.enable()


def test_nothing_is_kept_of_records_that_were_served_or_refused(topic, connect, traced):
    def records():
        gc.collect()
        return sum(type(item) is SentRecord for item in gc.get_objects())

    client = connect(traced, queue_buffering_max_messages=10)
    before = records()
    for _ in range(100):
        with suppress(BufferError):
            client.send(topic)
    assert records() <= before + 11
    client.call("flush")
    assert records() <= before


def test_the_undo_puts_the_classes_back():
    def classes():
        subclasses = (SerializingProducer, confluent_kafka.DeserializingConsumer)
        return confluent_kafka.Producer, confluent_kafka.Consumer, *(each.__mro__ for each in subclasses)

    untouched = classes()
    Traced().instrument(detect="all")
    assert all(before != now for before, now in zip(untouched, classes(), strict=True))
    GapInstrumentor().uninstrument()
    assert classes() == untouched


@pytest.mark.parametrize("disabled", ["nothing", "confluent_kafka"])
def test_an_unchanged_program_is_watched_under_the_launcher(kafka, topic, disabled):
    script = f"""
from confluent_kafka import Producer
producer = Producer({{"bootstrap.servers": "{kafka.bootstrap}", "log_level": 0}})
producer.produce("{topic}", b"x")
producer.flush(60)
"""
    flags = ("--traces_exporter", "console", "--disabled_instrumentations", disabled)
    result = subprocess.run(launcher(*flags, sys.executable, "-c", script), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count('"name": "wait flush"') == 1
    assert result.stdout.count(f'"name": "{topic} send"') == (disabled == "nothing")
