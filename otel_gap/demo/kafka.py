"""The hidden Kafka wait: one request whose ack is late, traced without the agent and then with it."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_gap.agent.instrumentor import GapInstrumentor
from otel_gap.agent.trace_file import TraceFile
from otel_gap.api import analyze
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.demo.broker import EmbeddedBroker
from otel_gap.demo.coupons import TOPICS, issue_coupon
from otel_gap.errors import require_extra
from otel_gap.report.terminal import printable
from otel_gap.report.waterfall.text import render_waterfall

ACK_DELAY = 4  # seconds


def run(folder: Path) -> None:
    require_extra("demo", "kafka", "confluent_kafka")
    from kafka import KafkaProducer
    from opentelemetry.instrumentation.kafka import KafkaInstrumentor

    acts = (
        ("1. As the stock instrumentation leaves it", folder / "stock.otlp.jsonl", KafkaInstrumentor()),
        ("2. The same request with the agent", folder / "agent.otlp.jsonl", GapInstrumentor()),
    )
    with EmbeddedBroker() as broker, closing(KafkaProducer(**broker.client_config)) as producer:
        for topic in TOPICS:
            broker.create_topic(topic)
            producer.send(topic, b"warm-up").get(timeout=10)
        for title, export, instrumentor in acts:
            export.write_bytes(b"")
            print(f"Issuing a coupon while the broker holds one ack for {ACK_DELAY} s...", file=sys.stderr)
            broker.delay_next(ACK_DELAY)
            _trace_request(instrumentor, producer, export)
            analysis = analyze(export)
            print(f"\n{title}\n\n{render_waterfall(analysis._trace())}\n{analysis}", flush=True)
    print("The exports are kept; `otel-gap analyze FILE` reads them:")
    for _, export, _ in acts:
        print(f"  {printable(str(export))}")


def _trace_request(instrumentor: Any, producer: Any, export: Path) -> None:
    provider = TracerProvider(ALWAYS_ON, Resource.create({"service.name": "coupon-service"}))
    provider.add_span_processor(TraceFile(export))
    instrumentor.instrument(
        tracer_provider=provider, meter_provider=NoOpMeterProvider(), detect="kafka", min_gap=DEFAULT_MIN_GAP
    )
    try:
        issue_coupon(provider.get_tracer("coupon-service"), producer)
    finally:
        instrumentor.uninstrument()
