"""Elastic APM's transactions and spans, as Elasticsearch stores them: in its fields or OpenTelemetry's.

A `request` transaction is a SERVER span, and a `messaging` one a CONSUMER. Spans of type `db`, `cache`,
`external` and `storage` are CLIENT spans. Labels are attributes; Elastic writes `_` for each dot, which is
undone in the names that we read. Errors and metrics are passed over.
"""

from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Struct, convert, field
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.attributes import first
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span, from_micros
from otel_gap.sources.times import parse_timestamp
from otel_gap.sources.vendor_fields import flattened, with_dots
from otel_gap.span_table import Kind

_RESOURCE_FIELDS = {
    "service.name": ("service.name",),
    "service.version": ("service.version",),
    "service.instance.id": ("service.node.name", "kubernetes.pod.name"),
    "container.id": ("container.id",),
    "host.name": ("host.hostname", "host.name"),
    "process.pid": ("process.pid",),
    "deployment.environment.name": ("service.environment",),
    "telemetry.sdk.language": ("service.language.name",),
}
_ATTRIBUTE_FIELDS = {
    conventions.DESTINATION: ("span.message.queue.name", "transaction.message.queue.name"),
    "server.address": ("destination.address",),
    "peer.address": ("service.target.name", "span.destination.service.resource"),
    "thread.id": ("process.thread.id",),
    "thread.name": ("process.thread.name",),
    "url.full": ("url.original",),
    "http.request.header.x-request-start": ("http.request.headers.X-Request-Start",),
    "http.request.header.x-queue-start": ("http.request.headers.X-Queue-Start",),
}
_LINK_FIELDS = ("span.links.trace.id", "span.links.span.id")
_UNSAMPLED = "transactions that were not sampled are left out: their spans were never recorded"
_DROPPED = "the agent dropped spans of some transactions: those can look like gaps"


class _OtelLink(Struct):
    """A link of an `_OtelSpan`."""

    trace_id: str
    span_id: str


class _OtelSpan(Struct):
    """A span in Elasticsearch's OpenTelemetry mapping."""

    trace_id: Id
    span_id: Id
    duration: int
    timestamp: str | int | float = field(name="@timestamp")
    parent_span_id: str | None = None
    name: str | None = None
    kind: str = ""
    status: dict[str, Any] = {}
    scope: dict[str, Any] = {}
    resource: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    links: list[_OtelLink] | None = None


def _timestamp(value: object) -> int:
    """Of a date field, which is a date or milliseconds since 1970."""
    text = str(value)
    is_number = text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 30
    return int(Decimal(text) * 10**6) if is_number else parse_timestamp(text)


def _from_otel(span: _OtelSpan) -> Span:
    resource = {key.removeprefix("attributes."): value for key, value in flattened(span.resource).items()}
    start_ns = _timestamp(span.timestamp)
    return Span(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_id=span.parent_span_id or "",
        name=span.name or "",
        kind=attributes.kind_of(span.kind),
        start_ns=start_ns,
        end_ns=start_ns + span.duration,
        error=attributes.is_error(span.status.get("code")),
        origin=attributes.origin_of(resource, first(span.scope, "name")),
        attributes=flattened(span.attributes),
        links=[(link.trace_id, link.span_id) for link in span.links or ()],
    )


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    """A document's fields. A search hit has them in `_source`, or each as a list in `fields`."""
    flat = flattened(document)
    if "_source" in document or "trace.id" not in flat:
        parts = ("fields.", "_source.")
        flat = {key[len(part) :]: flat[key] for part in parts for key in flat if key.startswith(part)}
    return {
        key: value[0] if isinstance(value, list) and value and "links" not in key else value
        for key, value in flat.items()
    }


def _links(fields: dict[str, Any]) -> list[tuple[str, str]]:
    if "span.links" in fields:
        links = map(flattened, convert(fields["span.links"], list[dict[str, Any]]))
        return [(str(link.get("trace.id")), str(link.get("span.id"))) for link in links]
    traces, spans = (convert(fields.get(key, []), list[str] | str) for key in _LINK_FIELDS)
    return [(traces, str(spans))] if isinstance(traces, str) else list(zip(traces, spans, strict=False))


def _kind(fields: dict[str, Any], event: str) -> int:
    if kind := attributes.kind_of(fields.get("span.kind")):
        return kind
    category = first(fields, f"{event}.type")
    if event == "transaction":
        return {"request": Kind.SERVER, "messaging": Kind.CONSUMER}.get(category or "", Kind.INTERNAL)
    if category == "messaging":
        receives = first(fields, "span.action") in ("poll", "receive", "process")
        return Kind.CONSUMER if receives else Kind.PRODUCER
    calls = category in ("db", "cache", "external", "storage")
    return Kind.CLIENT if calls or "span.destination.service.resource" in fields else Kind.INTERNAL


def _attributes(fields: dict[str, Any]) -> dict[str, Any]:
    values = {name: first(fields, *keys) for name, keys in _ATTRIBUTE_FIELDS.items()}
    category, system = first(fields, "span.type"), first(fields, "span.subtype")
    if category == "messaging":
        values[conventions.MESSAGING_SYSTEM] = system
        values["messaging.operation"] = first(fields, "span.action")
    elif category in ("db", "cache", "storage") or system == "grpc":
        values["rpc.system" if system == "grpc" else "db.system"] = system
    parts = (key.partition(".") for key in fields)
    labels = {
        name: fields[f"{group}.{name}"] for group, _, name in parts if name and group.endswith("labels")
    }
    return {name: value for name, value in values.items() if value} | with_dots(labels)


def _convert(document: dict[str, Any], warnings: set[str]) -> Span | None:
    if "trace_id" in document:
        return _from_otel(convert(document, _OtelSpan, strict=False))
    fields = _fields(document)
    event = "transaction" if "transaction.duration.us" in fields else "span"
    if event == "transaction" and fields.get("transaction.sampled") is False:
        warnings.add(_UNSAMPLED)
        return None
    if attributes.integer(first(fields, "transaction.span_count.dropped")):
        warnings.add(_DROPPED)
    trace_id, span_id = first(fields, "trace.id"), first(fields, f"{event}.id")
    if not trace_id or not span_id:
        raise ValueError(f"it has no `trace.id` or no `{event}.id`")
    if "timestamp.us" in fields:
        start_ns = from_micros(convert(fields["timestamp.us"], int | float, strict=False))
    else:
        start_ns = _timestamp(fields.get("@timestamp"))
    values = _attributes(fields)
    resource = {name: first(fields, *keys) for name, keys in _RESOURCE_FIELDS.items()}
    agent = first(fields, "agent.name") or ""
    # With OpenTelemetry's SDKs, the server stores the scope as the framework.
    scope = first(fields, "service.framework.name") if agent.startswith(("opentelemetry", "otlp")) else None
    resource["service.namespace"] = first(values, "service.namespace")
    if agent == "nodejs":  # whose language is "javascript"
        resource["telemetry.sdk.language"] = agent
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=first(fields, "parent.id") or "",
        name=first(fields, f"{event}.name") or "",
        kind=_kind(fields, event),
        start_ns=start_ns,
        end_ns=start_ns + from_micros(convert(fields.get(f"{event}.duration.us"), int | float, strict=False)),
        error=fields.get("event.outcome") == "failure",
        origin=attributes.origin_of(resource, scope),
        attributes=values,
        links=_links(fields),
    )


def read(document: Document, decoded: DecodedSpans) -> None:
    decoded.each([decode(document, type=dict[str, Any])], partial(_convert, warnings=decoded.warnings))
