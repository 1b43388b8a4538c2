"""CPU per send for the bare client, the stock instrumentation and the agent, in one run.

    python -m benchmarks.kafka_send [--rounds 15] [--broker kafka|embedded]

The three take turns in short rounds, so that a change in the machine's speed meets them all alike.
Every send is sampled, under a request's span, and goes through the SDK's batch processor to an exporter
that drops it. A round's time for the process lasts until its records are acked and its spans exported.
"""

import argparse
import gc
import time
from contextlib import contextmanager, nullcontext
from statistics import median

import kafka
from opentelemetry.instrumentation.kafka import KafkaInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from benchmarks.sdk import instrumented, new_provider
from otel_gap import GapInstrumentor
from otel_gap.demo.broker import EmbeddedBroker
from tests.servers.kafka import Kafka

TOPIC = "benchmark"
VALUE = b"x" * 100
SENDS_PER_ROUND = {"send": 2000, "send + get": 400}


def providers():
    return {"tracer_provider": new_provider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}


@contextmanager
def broker(kind):
    """The settings of a client for a broker that has the topic."""
    with Kafka() if kind == "kafka" else EmbeddedBroker() as server:
        server.create_topic(TOPIC)
        yield {"bootstrap_servers": server.bootstrap} if kind == "kafka" else server.client_config


def one_round(producer, tracer_provider, workload):
    """Microseconds of CPU per send: on this thread, and for the process."""
    sends = SENDS_PER_ROUND[workload]
    gc.collect()
    with tracer_provider.get_tracer("benchmark").start_as_current_span("request"):
        process, thread = time.process_time(), time.thread_time()
        for _ in range(sends):
            future = producer.send(TOPIC, VALUE)
            if workload == "send + get":
                future.get(30)
        thread = time.thread_time() - thread
    producer.flush()
    tracer_provider.force_flush()
    return thread / sends * 1e6, (time.process_time() - process) / sends * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--broker", choices=["kafka", "embedded"], default="kafka")
    arguments = parser.parse_args()
    sdk = providers()
    modes = {
        "bare": nullcontext,
        "stock": lambda: instrumented(KafkaInstrumentor(), **sdk),
        "ours": lambda: instrumented(GapInstrumentor(), detect="kafka", **sdk),
    }
    print(
        f"kafka-python {kafka.__version__}; microseconds of CPU per send; median of {arguments.rounds} rounds"
    )
    print(f"{'':28}{'bare':>8}{'stock':>8}{'ours':>8}{'ours/stock':>12}")
    with broker(arguments.broker) as config:
        producer = kafka.KafkaProducer(**config)
        for workload in SENDS_PER_ROUND:
            rounds = {mode: [] for mode in modes}
            for _ in range(1 + arguments.rounds):
                for mode, turned_on in modes.items():
                    with turned_on():
                        rounds[mode].append(one_round(producer, sdk["tracer_provider"], workload))
            for column, where in enumerate(("calling thread", "process")):
                # The first round warms up.
                bare, stock, ours = (median(row[column] for row in rows[1:]) for rows in rounds.values())
                print(f"{f'{workload}, {where}':28}{bare:8.1f}{stock:8.1f}{ours:8.1f}{ours / stock:12.2f}")
        producer.close()


if __name__ == "__main__":
    main()
