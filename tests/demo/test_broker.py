import logging
from contextlib import closing

import confluent_kafka
import pytest
from kafka import KafkaProducer

from otel_gap.demo.broker import EmbeddedBroker
from tests.support import eventually


@pytest.fixture
def broker():
    with EmbeddedBroker() as broker:
        broker.create_topic("orders")
        yield broker


def stored(broker):
    config = {"bootstrap.servers": broker.bootstrap, "group.id": "counter"}
    with closing(confluent_kafka.Consumer(config)) as consumer:
        return consumer.get_watermark_offsets(confluent_kafka.TopicPartition("orders", 0), 30)[1]


def test_kafka_python_without_acks_gets_no_answer_and_loses_no_record(broker, caplog):
    with closing(KafkaProducer(**broker.client_config, acks=0)) as producer:
        for count in range(1, 11):
            producer.send("orders", b"x").get(30)
            eventually(lambda count=count: stored(broker) == count, "the record", timeout=10)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_librdkafka_without_acks_gets_no_answer(broker, caplog):
    config = {"bootstrap.servers": broker.bootstrap, "acks": 0, "debug": "broker,protocol"}
    caplog.set_level(logging.DEBUG, "client")
    producer = confluent_kafka.Producer(config, logger=logging.getLogger("client"))
    producer.produce("orders", b"x")
    assert producer.flush(30) == 0
    producer.list_topics(timeout=30)  # answered after the produce request would have been
    producer.poll(0.1)
    assert "Sent ProduceRequest" in caplog.text
    assert "unknown CorrId" not in caplog.text
    assert stored(broker) == 1
