"""One trace, written as each tool would write it."""

import base64
import csv
import io
import json
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_gap.receiver.decoding import Decoder
from otel_gap.sources import ReadLog, ReadOptions, read

TRACE = "39bfc7fd75d0acdf0e9b977a527447d0"
EPOCH_MS = 1_750_000_000_000
KINDS = ["", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]


class Step(NamedTuple):
    id: str
    parent: str
    service: str
    name: str
    kind: int
    start_ms: int
    end_ms: int
    tags: dict

    def times(self, per_ms):
        return (EPOCH_MS + self.start_ms) * per_ms, (EPOCH_MS + self.end_ms) * per_ms


KAFKA = {"messaging.system": "kafka", "messaging.destination.name": "issued"}
STEPS = [
    Step("00000000000000a1", "", "shop", "POST /café", 2, 0, 4700, {}),
    Step("1234567890123456", "00000000000000a1", "shop", "issued send", 4, 2, 3, KAFKA),
    Step("00000000000001e5", "00000000000000a1", "shop", "GET", 3, 4003, 4698, {}),
    Step("00000000000000d4", "00000000000001e5", "stock", "GET /stock", 2, 4650, 4690, {}),
]
GAPS = [("POST /café", "kafka-wait", 4000.0), ("GET", "transit", 647.0)]


def spans_of(*sources, **options):
    log = ReadLog()
    batches = list(read(sources, ReadOptions(**options), log))
    for batch in batches:
        batch.validate(full=True)
    return [row for batch in batches for row in batch.to_pylist()], log.warnings


def decode_request(body, is_json=False):
    return Decoder(is_json, (), room=1 << 30)(body).spans


def pairs(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def otlp(steps=STEPS, spell=str, trace=TRACE, **extra):
    def resource(step):
        start, end = step.times(10**6)
        span = {
            "traceId": spell(trace),
            "spanId": spell(step.id),
            "parentSpanId": spell(step.parent),
            "name": step.name,
            "kind": step.kind,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(end),
            "attributes": pairs(step.tags),
            **extra,
        }
        return {
            "resource": {"attributes": pairs({"service.name": step.service})},
            "scopeSpans": [{"spans": [span]}],
        }

    return {"resourceSpans": list(map(resource, steps))}


def as_base64(text):
    return base64.b64encode(bytes.fromhex(text)).decode()


def dumps(document, **options):
    return json.dumps(document, ensure_ascii=False, **options).encode()


def lines(steps=STEPS):
    return b"".join(dumps(otlp([step])) + b"\n" for step in steps)


def protobuf(steps=STEPS):
    return ParseDict(otlp(steps, as_base64), TracesData()).SerializeToString()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def framed(messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def tempo(steps=STEPS):
    return {"batches": otlp(steps, as_base64)["resourceSpans"]}


def jaeger(steps=STEPS, reference="CHILD_OF"):
    spans = [
        {
            "traceID": TRACE,
            "spanID": step.id,
            "operationName": step.name,
            "references": [{"refType": reference, "traceID": TRACE, "spanID": step.parent}]
            * bool(step.parent),
            "startTime": step.times(1000)[0],
            "duration": (step.end_ms - step.start_ms) * 1000,
            "tags": [
                {"key": k, "value": v}
                for k, v in {**step.tags, "span.kind": KINDS[step.kind].lower()}.items()
            ],
            "processID": step.service,
        }
        for step in steps
    ]
    processes = {step.service: {"serviceName": step.service} for step in steps}
    return {"data": [{"traceID": TRACE, "spans": spans, "processes": processes}]}


def zipkin(steps=STEPS, trace=TRACE):
    return [
        {
            "traceId": trace,
            "id": step.id,
            "parentId": step.parent or None,
            "name": step.name,
            "kind": KINDS[step.kind],
            "timestamp": step.times(1000)[0],
            "duration": (step.end_ms - step.start_ms) * 1000,
            "localEndpoint": {"serviceName": step.service},
            "tags": step.tags,
        }
        for step in steps
    ]


def skywalking():
    def span(number, parent, role, **extra):
        start, end = STEPS[number].times(1)
        ids = {"spanId": number % 3, "parentSpanId": parent}
        return {
            **ids,
            "operationName": STEPS[number].name,
            "spanType": role,
            "startTime": start,
            "endTime": end,
            **extra,
        }

    shop = [span(0, -1, "Entry"), span(1, 0, "Exit", componentId=40, spanLayer="MQ"), span(2, 0, "Exit")]
    stock = [span(3, -1, "Entry", refs=[{"parentTraceSegmentId": "s.1", "parentSpanId": 2}])]
    return [
        {"traceId": TRACE, "traceSegmentId": "s.1", "service": "shop", "spans": shop},
        {"traceId": TRACE, "traceSegmentId": "s.2", "service": "stock", "spans": stock},
    ]


def iso(ms):
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="microseconds")


def console(steps=STEPS):
    def span(step):
        return {
            "name": step.name,
            "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{step.id}"},
            "kind": f"SpanKind.{KINDS[step.kind]}",
            "parent_id": f"0x{step.parent}" if step.parent else None,
            "start_time": iso(step.times(1)[0]),
            "end_time": iso(step.times(1)[1]),
            "attributes": {**step.tags, "limit": float("inf")},
            "resource": {"attributes": {"service.name": step.service}},
        }

    return b"".join(b"[INFO] handled {x}\n" + dumps(span(step), indent=4) + b"\n" for step in steps)


def clickhouse(steps=STEPS, delimiter=","):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    header = "Timestamp TraceId SpanId ParentSpanId SpanName SpanKind ServiceName SpanAttributes Duration"
    writer.writerow(header.split())
    for step in steps:
        start, duration = iso(step.times(1)[0])[:-6].replace("T", " "), (step.end_ms - step.start_ms) * 10**6
        kind = KINDS[step.kind].title()
        writer.writerow(
            [start, TRACE, step.id, step.parent, step.name, kind, step.service, step.tags, duration]
        )
    return text.getvalue().encode()
