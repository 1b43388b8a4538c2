"""Records the notebook's two exports from the demo's coupon service, with the agent on. Takes 40 s.

python notebooks/record_exports.py
"""

import gc
import gzip
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from kafka import KafkaProducer
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind

import otel_gap
from otel_gap.agent.trace_file import TraceFile
from otel_gap.demo.broker import NOT_LEADER, EmbeddedBroker
from otel_gap.demo.coupons import TOPICS, issue_coupon

EXPORTS = Path(__file__).resolve().parent / "exports"
REQUESTS = 300
INTERVAL = 0.05  # seconds between requests
WORKERS = 6  # each with a producer of its own

# By the number of the request that meets them: seconds by which an ack is late, and attempts that fail.
USUAL_DELAYS = {70: 0.25, 150: 0.15, 230: 0.3}
INCIDENT_DELAYS = {
    30: 0.2,
    90: 0.6,
    100: 1.1,
    110: 4,
    125: 2.2,
    140: 1.6,
    155: 0.9,
    170: 0.5,
    190: 0.3,
    250: 0.2,
}
INCIDENT_FAILURES = {215: 5}
INCIDENT_RELOADS = (10, 60, 285)


def record(name, version, delays, failures, reloads):
    with tempfile.NamedTemporaryFile() as file, EmbeddedBroker() as broker:
        resource = {"service.name": "coupon-service", "service.version": version}
        provider = TracerProvider(resource=Resource.create(resource))
        provider.add_span_processor(TraceFile(Path(file.name)))
        tracer, agent = provider.get_tracer("coupon-service"), otel_gap.GapInstrumentor()
        for topic in TOPICS:
            broker.create_topic(topic)
        producers = SimpleQueue()
        for _ in range(WORKERS):
            producers.put(warm_producer(broker))

        def serve(number):
            if number in reloads:
                reload_rules(tracer)
                return
            if number in delays:
                broker.delay_next(delays[number])
            if number in failures:
                broker.fail_next(NOT_LEADER, count=failures[number])
            producer = producers.get()
            issue_coupon(tracer, producer)
            producers.put(producer)

        agent.instrument(tracer_provider=provider, meter_provider=NoOpMeterProvider(), detect="all")
        with ThreadPoolExecutor(WORKERS, "worker") as workers:
            list(workers.map(serve, arrivals()))
        provider.force_flush()
        agent.uninstrument()
        while not producers.empty():
            producers.get().close()
        (EXPORTS / name).write_bytes(gzip.compress(without_local_paths(file.read()), mtime=0))


def arrivals():
    for number in range(REQUESTS):
        time.sleep(INTERVAL)
        yield number


def warm_producer(broker):
    producer = KafkaProducer(**broker.client_config, retries=10)
    for topic in TOPICS:
        producer.send(topic, b"warm-up").get(timeout=10)
    return producer


def reload_rules(tracer):
    """A second endpoint, which forces a full collection of a large heap."""
    with tracer.start_as_current_span("POST /rules/reload", kind=SpanKind.SERVER):
        with tracer.start_as_current_span("load rules"):
            time.sleep(0.005)
        gc.collect()
        with tracer.start_as_current_span("render response"):
            time.sleep(0.002)


def without_local_paths(export):
    folders = {sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(EXPORTS.parent.parent)}
    for folder in sorted(folders, key=len, reverse=True):
        export = export.replace(f"{folder}/".encode(), b"")
    return export


if __name__ == "__main__":
    record("baseline.otlp.jsonl.gz", "1.4.0", USUAL_DELAYS, {}, ())
    cached_rules = [[number] for number in range(4_000_000)]  # what makes a collection slow
    record("incident.otlp.jsonl.gz", "1.5.0", INCIDENT_DELAYS, INCIDENT_FAILURES, INCIDENT_RELOADS)
