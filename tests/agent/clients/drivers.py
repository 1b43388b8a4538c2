"""The three clients behind one blocking interface, each used as its own manual shows."""

import asyncio
import time
from contextlib import closing
from contextvars import copy_context

import aiokafka
import confluent_kafka
import kafka
from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
from opentelemetry.instrumentation.confluent_kafka import ConfluentKafkaInstrumentor
from opentelemetry.instrumentation.kafka import KafkaInstrumentor


class KafkaPython:
    stock = KafkaInstrumentor
    too_large = "MessageSizeTooLargeError"
    closing_call = "close"
    reveals_batches = True

    def __init__(self, bootstrap, **config):
        self.producer = kafka.KafkaProducer(bootstrap_servers=bootstrap, acks=-1, **config)
        if "transactional_id" in config:
            self.producer.init_transactions()

    @staticmethod
    def wait_span(topic):
        return f"wait {topic}"

    def send(self, topic, value=b"x", headers=None):
        self.producer.send(topic, value, headers=headers)

    def send_and_wait(self, topic, value=b"x"):
        return self.producer.send(topic, value).get(60).offset

    def call(self, name):
        getattr(self.producer, name)()

    def idle(self, seconds):
        time.sleep(seconds)

    @staticmethod
    def consume(bootstrap, topic, records, handle, *, in_batches=False):
        """Takes so many records one by one, and then calls `handle` until that returns true."""
        with closing(
            kafka.KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest")
        ) as consumer:
            consumer.assign([kafka.TopicPartition(topic, 0)])
            while records:
                records -= bool(consumer.poll(100, max_records=1) if in_batches else next(consumer))
            while not handle():
                time.sleep(0.05)


class Aiokafka(KafkaPython):
    stock = AIOKafkaInstrumentor
    closing_call = "stop"

    def __init__(self, bootstrap, **config):
        async def start():
            producer = aiokafka.AIOKafkaProducer(bootstrap_servers=bootstrap, acks=-1, **config)
            await producer.start()
            return producer

        self.runner = asyncio.Runner()
        self.producer = self.run(start())

    def run(self, coroutine):
        return self.runner.run(coroutine, context=copy_context())

    def send(self, topic, value=b"x", headers=None):
        return self.run(self.producer.send(topic, value, headers=headers))

    def send_and_wait(self, topic, value=b"x"):
        async def request():
            return await self.producer.send_and_wait(topic, value)

        return self.run(request()).offset

    def call(self, name):
        self.run(getattr(self.producer, name)())

    def idle(self, seconds):
        self.run(asyncio.sleep(seconds))

    @staticmethod
    def consume(bootstrap, topic, records, handle, *, in_batches=False):
        async def main(left):
            asyncio.current_task().set_name("consumer")
            async with aiokafka.AIOKafkaConsumer(
                bootstrap_servers=bootstrap, auto_offset_reset="earliest"
            ) as consumer:
                consumer.assign([aiokafka.TopicPartition(topic, 0)])
                while left:
                    taking = (
                        consumer.getmany(timeout_ms=100, max_records=1) if in_batches else anext(consumer)
                    )
                    left -= bool(await taking)
                while not handle():
                    await asyncio.sleep(0.05)

        asyncio.run(main(records))


class Confluent(KafkaPython):
    stock = ConfluentKafkaInstrumentor
    too_large = "MSG_SIZE_TOO_LARGE"
    reveals_batches = False

    def __init__(self, bootstrap, **config):
        config = {name.replace("_", "."): value for name, value in config.items()}
        self.producer = confluent_kafka.Producer({"bootstrap.servers": bootstrap, **config})
        if "transactional.id" in config:
            self.producer.init_transactions(60)

    @staticmethod
    def wait_span(topic):
        return "wait flush"

    def send(self, topic, value=b"x", headers=None):
        self.producer.produce(topic, value, headers=headers)

    def send_and_wait(self, topic, value=b"x"):
        reports = []
        self.producer.produce(topic, value, on_delivery=lambda *report: reports.append(report))
        self.producer.flush(60)
        ((error, message),) = reports
        if error:
            raise confluent_kafka.KafkaException(error)
        return message.offset()

    def idle(self, seconds):
        self.producer.poll(seconds)

    @staticmethod
    def consume(bootstrap, topic, records, handle, *, in_batches=False):
        config = {"bootstrap.servers": bootstrap, "group.id": topic, "enable.auto.commit": False}
        with closing(confluent_kafka.Consumer(config)) as consumer:
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
            while records:
                records -= bool(consumer.consume(1, 0.1) if in_batches else consumer.poll(0.1))
            while not handle():
                time.sleep(0.05)


DRIVERS = (KafkaPython, Aiokafka, Confluent)
