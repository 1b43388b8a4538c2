"""CPU per send for the bare client, its stock instrumentation, and that with the agent, in one run.

    python -m benchmarks.kafka_send [--rounds 15] [--broker kafka|embedded] [CLIENT...]

The three take turns in short rounds, so that a change in the machine's speed meets them all alike.
Every send is sampled, under a request's span, and goes through the SDK's batch processor to an exporter
that drops it. A round's time for the process lasts until its records are acked and its spans exported.
"""

import argparse
import asyncio
import gc
import time
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from statistics import median

import aiokafka
import confluent_kafka
import kafka
from opentelemetry.instrumentation.aiokafka import AIOKafkaInstrumentor
from opentelemetry.instrumentation.confluent_kafka import ConfluentKafkaInstrumentor
from opentelemetry.instrumentation.kafka import KafkaInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from benchmarks.sdk import instrumented, new_provider
from otel_gap import GapInstrumentor
from otel_gap.demo.broker import EmbeddedBroker
from tests.servers.kafka import Kafka

TOPIC = "benchmark"
VALUE = b"x" * 100
SENDS_PER_ROUND = {"send": 2000, "send + wait": 400}


def providers():
    return {"tracer_provider": new_provider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}


@contextmanager
def broker(kind):
    """The address of a broker that has the topic, and what else kafka-python needs for it."""
    with Kafka() if kind == "kafka" else EmbeddedBroker() as server:
        server.create_topic(TOPIC)
        yield {"bootstrap_servers": server.bootstrap} if kind == "kafka" else server.client_config


@contextmanager
def kafka_python(config):
    """Each client gives a function that sends so many records, and one that waits for all."""
    producer = kafka.KafkaProducer(**config)

    def send(count, waits):
        for _ in range(count):
            future = producer.send(TOPIC, VALUE)
            if waits:
                future.get(30)

    yield send, producer.flush
    producer.close()


@contextmanager
def aio_kafka(config):
    async def start():
        producer = aiokafka.AIOKafkaProducer(bootstrap_servers=config["bootstrap_servers"])
        await producer.start()
        return producer

    async def send(count, waits):
        for _ in range(count):
            future = await producer.send(TOPIC, VALUE)
            if waits:
                await future

    with asyncio.Runner() as runner:
        producer = runner.run(start())
        yield (
            lambda *how: runner.run(send(*how), context=copy_context()),
            lambda: runner.run(producer.flush()),
        )
        runner.run(producer.stop())


@contextmanager
def confluent(config):
    producer = confluent_kafka.Producer({"bootstrap.servers": config["bootstrap_servers"], "linger.ms": 0})

    def send(count, waits):
        for _ in range(count):
            producer.produce(TOPIC, VALUE)
            producer.flush(30) if waits else producer.poll(0)

    yield send, producer.flush


CLIENTS = {
    "kafka-python": (kafka_python, KafkaInstrumentor),
    "aiokafka": (aio_kafka, AIOKafkaInstrumentor),
    "confluent-kafka": (confluent, ConfluentKafkaInstrumentor),
}


def one_round(client, tracer_provider, workload):
    """Microseconds of CPU per send: on this thread, and for the process."""
    (send, flush), sends = client, SENDS_PER_ROUND[workload]
    send(5, True)  # past the connection and the metadata
    gc.collect()
    with tracer_provider.get_tracer("benchmark").start_as_current_span("request"):
        process, thread = time.process_time(), time.thread_time()
        send(sends, workload != "send")
        thread = time.thread_time() - thread
    flush()
    tracer_provider.force_flush()
    return thread / sends * 1e6, (time.process_time() - process) / sends * 1e6


def measure(name, config, rounds):
    connect, stock = CLIENTS[name]
    sdk = providers()
    modes = {"bare": (), "stock": (stock,), "ours": (GapInstrumentor, stock)}
    for workload in SENDS_PER_ROUND:
        rows = {mode: [] for mode in modes}
        for _ in range(rounds):
            for mode, instrumentors in modes.items():
                with ExitStack() as stack:
                    for instrumentor in instrumentors:
                        stack.enter_context(instrumented(instrumentor(), **sdk))
                    client = stack.enter_context(connect(config))
                    rows[mode].append(one_round(client, sdk["tracer_provider"], workload))
        for column, where in enumerate(("calling thread", "process")):
            bare, theirs, ours = (median(row[column] for row in each) for each in rows.values())
            print(
                f"{f'{name}, {workload}, {where}':46}{bare:8.1f}{theirs:8.1f}{ours:8.1f}{ours / theirs:12.2f}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--broker", choices=["kafka", "embedded"], default="kafka")
    parser.add_argument("clients", nargs="*", default=list(CLIENTS))
    arguments = parser.parse_args()
    print(f"microseconds of CPU per send; median of {arguments.rounds} rounds")
    print(f"{'':46}{'bare':>8}{'stock':>8}{'ours':>8}{'ours/stock':>12}")
    with broker(arguments.broker) as config:
        for name in arguments.clients:
            measure(name, config, arguments.rounds)


if __name__ == "__main__":
    main()
