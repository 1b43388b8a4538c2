"""These tests run on the installed kafka-python, and `test_kafka_versions` runs them on the others."""

from contextlib import suppress

import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError
from opentelemetry.instrumentation.kafka import KafkaInstrumentor

from otel_gap import GapInstrumentor
from otel_gap.demo.broker import EmbeddedBroker
from tests.agent.traced import Traced


@pytest.fixture(autouse=True)
def undo():
    yield
    for instrumentor in (GapInstrumentor(), KafkaInstrumentor()):
        if instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.uninstrument()


@pytest.fixture
def broker():
    with EmbeddedBroker() as broker:
        broker.create_topic("orders")
        yield broker


@pytest.fixture
def connect(broker):
    """Makes producers that have already sent one record to `orders`."""
    producers = []

    def connect(**config):
        producer = KafkaProducer(**{**broker.client_config, "acks": -1, **config})
        producers.append(producer)
        if "transactional_id" not in config:
            producer.send("orders", b"warm-up")
            producer.flush(30)
        return producer

    yield connect
    for producer in producers:
        with suppress(KafkaTimeoutError):
            producer.close(5)


@pytest.fixture
def producer(connect):
    return connect()


@pytest.fixture
def traced(producer):
    return Traced().instrument()
