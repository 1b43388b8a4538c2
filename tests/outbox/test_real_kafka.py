"""With Apache Kafka."""

import os
import random
from contextlib import closing, suppress

import pytest
from opentelemetry import trace
from opentelemetry.instrumentation.kafka import KafkaInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_gap.outbox import Inbox, wsgi_app
from otel_gap.outbox.message import ID_HEADER, Message
from otel_gap.outbox.producer import Delivery, KafkaSettings, NonBlockingProducer
from tests.outbox.support import SECRET, id_of, move_all, read, resend, resender, rows, run_program, serving
from tests.servers.kafka import shared_kafka
from tests.servers.pythons import with_packages
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def kafka():
    return shared_kafka()


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def largest_value(outbox, topic, **fields):
    """Sends random bytes, as many as `send` takes."""
    noise = random.Random(1).randbytes(2**20)
    for size in range(len(noise), 0, -8):
        try:
            return outbox.send(topic, noise[:size], **fields), noise[:size]
        except ValueError:
            continue
    raise AssertionError("no size was accepted")


def test_all_of_a_message_survives_a_retry_and_its_confirmation_ends_it(
    make_outbox, kafka, topic, redis_server, redis, sql, sql_url, spans
):
    outbox = make_outbox(redis=redis_server.url, sql=sql_url, due_after=0.001)  # the first attempt is lost
    key, headers = b"\x00\xffkey", [("a", b"\x00\xff"), ("a", b""), ("é", b"x")]
    with trace.get_tracer("test").start_as_current_span("request") as request:
        large_id, large = largest_value(outbox, topic, key=key, headers=headers)
        expected = {
            large_id: (key, large),
            outbox.send(topic, key=b"tombstone", headers=headers): (b"tombstone", None),
            outbox.send(topic, b"twin", headers=headers): (None, b"twin"),
            outbox.send(topic, b"twin", headers=headers): (None, b"twin"),
        }
    assert len(expected) == 4
    assert len(large) > 2**20 - 500
    eventually(lambda: move_all(redis, sql) is not None and len(rows(sql)) == 4, "the move")
    with resender(sql, kafka.bootstrap, options={}) as relay:
        assert resend(relay) == {"sent": 4}

    records = read(kafka.bootstrap, 4, topic)
    assert {id_of(record): (record.key(), record.value()) for record in records} == expected
    for record in records:
        assert record.headers()[:3] == headers
        assert [name for name, _ in record.headers()[3:]] == ["traceparent", ID_HEADER]

    with serving(wsgi_app(outbox, secret=SECRET)) as url:
        with Inbox(callback=url, secret=SECRET, group="test", sql=sql_url) as inbox:
            assert all(inbox.handle(record, lambda *_: None) for record in records)
        eventually(lambda: not rows(sql), "the confirmations")
    ours = {span.context.span_id: span for span in spans.get_finished_spans() if span.status.is_ok}
    handled = [span for span in ours.values() if span.name == f"process {topic}"]
    assert len(handled) == 4
    for span in handled:
        stored = ours[span.parent.span_id]
        assert (stored.name, stored.parent) == (f"outbox {topic}", request.get_span_context())
        assert stored.attributes["messaging.message.id"] == span.attributes["messaging.message.id"]
        assert stored.attributes["otel_gap.outbox.store"] == "redis"


def test_the_stock_instrumentation_keeps_the_trace_and_the_largest_message_still_fits(
    make_outbox, kafka, topic, spans
):
    instrumentor = KafkaInstrumentor()
    instrumentor.instrument(tracer_provider=trace.get_tracer_provider())
    try:
        given = f"00-{'a' * 32}-{'b' * 16}-01"
        _, large = largest_value(make_outbox(kafka=kafka.bootstrap), topic, headers={"traceparent": given})
        (record,) = read(kafka.bootstrap, 1, topic)
    finally:
        instrumentor.uninstrument()
    assert record.value() == large
    assert {value[3:35] for name, value in record.headers() if name == "traceparent"} == {b"a" * 32}


def test_a_frozen_broker_is_noticed_although_the_client_reports_success(kafka, topic):
    settings = KafkaSettings(kafka.bootstrap, {"send_buffer_bytes": 2**15})
    with closing(NonBlockingProducer(settings, acks=0, timeout=60)) as producer:

        def deliver(timeout):
            delivery = Delivery(producer, [Message(topic, None, bytes(200_000), [])], topic_wait=60)
            with suppress(TimeoutError):
                eventually(delivery.advance, "the delivery", timeout, interval=0.01)
            return delivery

        assert deliver(60).errors == [None]
        with kafka.frozen():
            deliveries = (deliver(0.5) for _ in range(200))  # far more than the sockets hold
            assert any(not each.advance() and each.errors == [None] for each in deliveries)


FORKING = """
    import os, sys, time
    from otel_gap.outbox import Outbox, background

    background.BackgroundWorker.close.__defaults__ = (60,)  # a busy machine must not fail the test
    outbox, topic = Outbox(kafka=sys.argv[1], sql=sys.argv[2]), sys.argv[3]
    print(outbox.send(topic, "before"), flush=True)
    while outbox._sender._queues:
        time.sleep(0.01)
    time.sleep(0.1)
    for child in range(2):
        if os.fork() == 0:
            os.write(1, "".join(outbox.send(topic, "child") + "\\n" for _ in range(10)).encode())
            sys.exit()
    assert [os.wait()[1], os.wait()[1]] == [0, 0]
    print(outbox.send(topic, "still queued at exit"))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_send_and_exit_without_harm_to_the_parent(kafka, topic, sql, sql_url):
    result = run_program(FORKING, kafka.bootstrap, sql_url, topic)
    sent = result.stdout.split()
    assert len(set(sent)) == 22
    assert "Traceback" not in result.stderr
    assert sorted(id_of(record) for record in read(kafka.bootstrap, 22, topic)) == sorted(sent)
    assert sorted(rows(sql)) == sorted(sent)


def test_the_oldest_supported_libraries_send_move_and_resend(kafka, topic, redis_server, prefix, sqlite_url):
    environment = with_packages("kafka-python==2.0.2", "redis==5.0.0", "sqlalchemy==2.0.0", "cramjam==2.8.0")
    result = run_program(
        """
        import sys
        from otel_gap.cli.main import main
        from otel_gap.outbox import Outbox

        kafka, topic, redis, prefix, sql = sys.argv[1:]
        options = {"kafka": kafka, "redis": redis, "redis_prefix": prefix, "sql": sql}
        pinned = {"api_version": (2, 5, 0)}  # 2.0 cannot tell the version of Kafka 4
        outbox = Outbox(**options, redis_timeout=60, due_after=0.001, kafka_options=pinned)
        outbox._sender._due_after = 60  # due at once for the relay, yet the first attempt is made
        print(outbox.send(topic, "value", key="key"))
        outbox.close(timeout=60)
        sys.argv[1:] = ["outbox", "relay", "--once", "--kafka-options", '{"api_version": [2, 5, 0]}']
        sys.argv += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        main()
        """,
        *(kafka.bootstrap, topic, redis_server.url, prefix, sqlite_url),
        env=environment,
    )
    message_id, summary = result.stdout.splitlines()
    assert summary == "1 moved to SQL, 1 sent again"
    assert [id_of(record) for record in read(kafka.bootstrap, 2, topic)] == [message_id] * 2
