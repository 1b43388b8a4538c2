import inspect
import itertools
import logging

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.sender import Sender
from opentelemetry.instrumentation.kafka import KafkaInstrumentor
from opentelemetry.sdk.trace import SpanProcessor

from otel_gap import GapInstrumentor
from tests.agent.traced import Traced, milliseconds, note

CLASSES = (KafkaProducer, KafkaConsumer, FutureRecordMetadata, Sender)
ORDERS = [(GapInstrumentor, KafkaInstrumentor), (KafkaInstrumentor, GapInstrumentor)]


def our_log(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "otel_gap"]


def test_the_future_and_the_signatures_are_the_clients_own(producer):
    calls = (KafkaProducer.send, KafkaProducer.flush, FutureRecordMetadata.get)
    signatures = [inspect.signature(call) for call in calls]
    Traced().instrument()
    future = producer.send(topic="orders", value=b"x")
    assert type(future) is FutureRecordMetadata
    assert future.get(timeout=30) is future.value
    calls = (KafkaProducer.send, KafkaProducer.flush, FutureRecordMetadata.get)
    assert [inspect.signature(call) for call in calls] == signatures


def test_a_reused_headers_list_is_untouched_and_each_record_has_its_own_trace(broker, producer, traced):
    headers = [("tenant", b"7")]
    producer.send("orders", b"x", headers=headers)
    producer.send("orders", b"x", None, headers)
    producer.send("orders", b"x", None, None)
    producer.flush(30)
    assert headers == [("tenant", b"7")]

    consumer = KafkaConsumer(**broker.client_config, auto_offset_reset="earliest", consumer_timeout_ms=30_000)
    consumer.assign([TopicPartition("orders", 0)])
    records = list(itertools.islice(consumer, 1, 4))
    consumer.close()
    keys = [[key for key, _ in record.headers] for record in records]
    assert keys == [["tenant", "traceparent"], ["tenant", "traceparent"], ["traceparent"]]
    traces = [int(record.headers[-1][1].split(b"-")[1], 16) for record in records]
    assert traces == [span.context.trace_id for span in traced.spans("orders send")]


@pytest.mark.parametrize(
    "arguments", [(), ("orders",), ("orders", "text"), ("orders", b"x", None, (("key", b"in a tuple"),))]
)
def test_a_bad_call_raises_what_it_raises_without_the_agent(producer, arguments):
    with pytest.raises(Exception) as bare:
        producer.send(*arguments)
    Traced().instrument()
    with pytest.raises(bare.type) as watched:
        producer.send(*arguments)
    assert watched.value.args == bare.value.args


@pytest.mark.parametrize("loading", ORDERS)
@pytest.mark.parametrize("unloading", ORDERS)
def test_there_is_one_send_span_whichever_loads_or_unloads_first(producer, loading, unloading, caplog):
    untouched = [dict(vars(owner)) for owner in CLASSES]
    traced = Traced()

    def check():
        traced.exporter.clear()
        headers = []
        producer.send("orders", b"x", headers=headers).get(30)
        ours_is_on = GapInstrumentor().is_instrumented_by_opentelemetry
        assert bool(note(traced.span("orders send"), "watched")) == ours_is_on
        assert (headers == []) == ours_is_on

    for instrumentor in loading:
        instrumentor().instrument(tracer_provider=traced.provider)
        check()
    unloading[0]().uninstrument()
    check()
    unloading[1]().uninstrument()
    assert [dict(vars(owner)) for owner in CLASSES] == untouched
    assert not [record for record in caplog.records if record.name.startswith("opentelemetry")]


def test_the_users_own_stock_hooks_work_though_the_agent_came_first(producer, traced):
    def hook(span, *_):
        span.set_attribute("hooked", True)

    KafkaInstrumentor().instrument(tracer_provider=traced.provider, produce_hook=hook)
    producer.send("orders", b"x")
    assert traced.span("orders send").attributes["hooked"]


def test_the_undo_silences_records_that_are_still_on_their_way(broker, producer, traced):
    broker.delay_next(0.3)
    future = producer.send("orders", b"x")
    GapInstrumentor().uninstrument()
    future.get(30)
    producer.send("orders", b"x").get(30)
    assert (traced.names(), traced.deliveries()) == (["orders send"], {})


def test_a_disabled_stock_instrumentation_stays_off(broker, producer, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "redis, kafka")
    traced = Traced().instrument()
    broker.delay_next(0.3)
    with traced.request():
        producer.send("orders", b"x").get(30)
    assert traced.names() == ["wait orders", "request"]
    assert not traced.span("request").attributes
    assert not traced.span("wait orders").links


def test_our_errors_are_logged_sparingly_and_never_raised(broker, connect, agent_failures, caplog):
    class Broken(SpanProcessor):
        def on_start(self, span, parent_context=None):
            if span.name.startswith("wait"):
                raise RuntimeError("broken")

    producer = connect(linger_ms=20)
    traced = Traced().instrument()
    traced.provider.add_span_processor(Broken())
    while sum(agent_failures.values()) < 12:
        assert producer.send("orders", b"x").get(30).topic == "orders"
    assert len(our_log(caplog)) == 2
    agent_failures.clear()


@pytest.mark.parametrize("difference", ["method", "attribute"])
def test_on_other_internals_the_wait_is_still_timed_with_one_warning(
    broker, producer, monkeypatch, caplog, difference
):
    if difference == "method":
        failed_produce = Sender._failed_produce.__get__(producer._sender)
        monkeypatch.setattr(producer._sender, "_failed_produce", failed_produce)
        monkeypatch.delattr(Sender, "_failed_produce")
    else:
        monkeypatch.delitem(producer.config, "linger_ms")
    caplog.set_level(logging.WARNING)
    traced = Traced().instrument()
    for _ in range(2):
        broker.delay_next(0.3)
        producer.send("orders", b"x").get(30)
    waits = traced.spans("wait orders")
    assert [(milliseconds(wait) > 150, note(wait, "phase")) for wait in waits] == [(True, None)] * 2
    assert traced.deliveries()["orders", None].count == 2
    (warning,) = our_log(caplog)
    assert "phases are missing" in warning
