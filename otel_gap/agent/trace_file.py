"""Writes spans to a file as OTLP JSON Lines, for use without a backend."""

import json
import os
from collections.abc import Mapping, Sequence
from math import isfinite
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import SpanContext

from otel_gap.agent.guard import guarded, tolerating


class TraceFile(SpanProcessor):
    """Appends each span as it ends, to a file that must exist.

    Nothing is buffered, so no signal or `os._exit` loses a span, and the program's signal handlers
    stay its own. One write in append mode keeps the lines of several processes apart.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    @guarded
    def on_end(self, span: ReadableSpan) -> None:
        line = json.dumps(_request(span), separators=(",", ":")).encode() + b"\n"
        with tolerating(FileNotFoundError):  # a process that outlived `otel-gap run`
            # Opened each time: a daemon closes what it inherits, and the number then names a file of its own.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True


def _request(span: ReadableSpan) -> dict[str, Any]:
    encoded = {
        **_ids(span.context),
        "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
        "name": _text(span.name),
        "kind": span.kind.value + 1,  # OTLP counts from UNSPECIFIED
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        "attributes": _pairs(span.attributes),
        "events": [
            {
                "timeUnixNano": str(event.timestamp),
                "name": _text(event.name),
                "attributes": _pairs(event.attributes),
            }
            for event in span.events
        ],
        "links": [{**_ids(link.context), "attributes": _pairs(link.attributes)} for link in span.links],
        "status": {"code": span.status.status_code.value, "message": _text(span.status.description or "")},
    }
    scope = span.instrumentation_scope
    scoped = {
        "scope": {"name": scope.name, "version": scope.version or ""} if scope else {},
        "spans": [encoded],
    }
    resource = {"attributes": _pairs(span.resource.attributes)}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def _ids(context: SpanContext) -> dict[str, str]:
    return {"traceId": f"{context.trace_id:032x}", "spanId": f"{context.span_id:016x}"}


def _pairs(attributes: Mapping[str, object] | None) -> list[dict[str, Any]]:
    return [{"key": _text(key), "value": _value(value)} for key, value in (attributes or {}).items()]


def _value(value: object) -> dict[str, Any]:
    match value:
        case str() | bytes():
            return {"stringValue": _text(value)}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": f"{value:d}"} if -(1 << 63) <= value < 1 << 63 else _value(str(value))
        case float():
            return {"doubleValue": value if isfinite(value) else json.dumps(value)}
        case Mapping():
            return {"kvlistValue": {"values": _pairs(value)}}
        case Sequence():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {}


def _text(value: object) -> str:
    """Valid Unicode, which a file name that Python decoded need not be."""
    data = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return data.decode(errors="backslashreplace")
