"""Sentry's transactions, as SDKs send them and its API returns them, and the spans that SDKs stream.

A span's name is its description, and its `op` gives its kind. Sentry has no service, so the first of these
stands for it: `service.name`, the project's slug, the release's name, the project's number, the server's
name.
"""

import re
from functools import partial
from typing import Any

from msgspec import Raw, Struct, convert, field
from msgspec.json import decode

from otel_gap.sources import attributes
from otel_gap.sources.attributes import Origin, first
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span, check_times
from otel_gap.sources.vendor_fields import flattened, from_seconds
from otel_gap.span_table import Kind

_Time = float | str | None
_Tags = dict[str, Any] | list[Any] | None
_KINDS = {
    Kind.SERVER: re.compile(r"(http|rpc|grpc|websocket)\.server$|function\.(aws|gcp|azure)"),
    Kind.PRODUCER: re.compile(r"queue\.(publish|submit)|topic\.send"),
    Kind.CONSUMER: re.compile(r"queue\.(process|task|receive)|topic\.(process|receive)"),
    Kind.CLIENT: re.compile(r"(http|rpc|grpc)\.client|http$|(db|cache)\b"),
}
_FINE = (None, "ok", "unset", "unknown", "cancelled")
# The statuses of a 4xx reply, which is an error only for the caller.
_REFUSED = (
    *("invalid_argument", "unauthenticated", "permission_denied", "not_found", "already_exists"),
    *("failed_precondition", "resource_exhausted", "out_of_range"),
)
_LANGUAGES = {"node": "nodejs", "csharp": "dotnet", "javascript": "webjs"}
_MAX_SPANS = 1000  # of one transaction, in Sentry's SDKs
_CUT = f"Sentry keeps {_MAX_SPANS:,} spans of a transaction: those past that can look like gaps"


class _Link(Struct):
    """A span's link."""

    trace_id: str
    span_id: str


class _Span(Struct):
    """One span, or a transaction's trace context."""

    span_id: Id
    trace_id: str = ""
    parent_span_id: str | None = None
    start_timestamp: _Time = None
    timestamp: _Time = None
    end_timestamp: _Time = None
    op: str | None = None
    description: str | None = None
    name: str | None = None
    status: str | None = None
    origin: str | None = None
    is_segment: bool | None = None
    data: dict[str, Any] | None = None
    tags: _Tags = None
    attributes: dict[str, Any] | None = None
    links: list[_Link] | None = None


class _Entry(Struct):
    """One section of an event from the API."""

    type: str = ""
    data: Raw = Raw(b"[]")


class _Event(Struct):
    """A transaction, or another object that holds spans."""

    contexts: dict[str, Any] | None = None
    transaction: str | None = None
    start_timestamp: _Time = None
    timestamp: _Time = None
    spans: list[Raw] | None = None
    tags: _Tags = None
    release: str | dict[str, Any] | None = None
    environment: str | None = None
    server_name: str | None = None
    platform: str | None = None
    project: Any = None
    items: list[Raw] | None = None  # streamed spans
    # The API's names
    title: str | None = None
    start: _Time = field(name="startTimestamp", default=None)
    end: _Time = field(name="endTimestamp", default=None)
    project_slug: str | None = field(name="projectSlug", default=None)
    project_id: Any = field(name="projectID", default=None)
    entries: list[_Entry] | None = None


def _tags(tags: _Tags) -> dict[str, Any]:
    """SDKs send a map. Sentry stores pairs, and its API gives each as `key` and `value`."""
    if not isinstance(tags, list):
        return tags or {}
    pairs = [[tag.get("key"), tag.get("value")] if isinstance(tag, dict) else tag for tag in tags]
    return {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}


def _attributes(span: _Span) -> dict[str, Any]:
    typed = span.attributes or {}
    plain = {key: value.get("value") if isinstance(value, dict) else value for key, value in typed.items()}
    return _tags(span.tags) | (span.data or {}) | plain


def _origin(about: dict[str, Any]) -> Origin:
    """Sentry has no service, so the best name that the event has stands for it."""
    package, _, version = (first(about, "release", "sentry.release") or "").rpartition("@")
    project, host = first(about, "project"), first(about, "server_name")
    platform = first(about, "platform", "sentry.platform")
    resource = {
        "service.version": version,
        "host.name": host,
        "deployment.environment.name": first(about, "environment", "sentry.environment"),
        "telemetry.sdk.language": _LANGUAGES.get(platform or "", platform),
    }
    service = first(about, "service.name", "project_slug") or package or (project and f"project {project}")
    return attributes.origin_of(resource | about, None, service or host)


def _convert(span: _Span, origin: Origin, trace_id: str = "") -> Span:
    values, end = _attributes(span), span.end_timestamp or span.timestamp
    if not (span.trace_id or trace_id) or span.start_timestamp is None:
        raise ValueError("it has no trace id or no start time")
    op = span.op or first(values, "sentry.op") or ""
    kind = attributes.kind_of(first(values, "otel.kind", "sentry.kind")) or next(
        (kind for kind, pattern in _KINDS.items() if pattern.match(op)), Kind.INTERNAL
    )
    integration = span.origin or first(values, "sentry.origin")  # such as `auto.queue.celery`
    values.setdefault("url.full", values.get("url"))
    return Span(
        trace_id=span.trace_id or trace_id,
        span_id=span.span_id,
        parent_id=span.parent_span_id or "",
        name=span.name or span.description or op,
        kind=kind,
        start_ns=from_seconds(span.start_timestamp),
        end_ns=None if end is None else from_seconds(end),
        error=span.status not in _FINE and not (kind == Kind.SERVER and span.status in _REFUSED),
        origin=origin._replace(scope=integration and f"sentry.{integration}"),
        attributes=values,
        links=[(link.trace_id, link.span_id) for link in span.links or ()],
    )


def _read_transaction(event: _Event, decoded: DecodedSpans) -> None:
    contexts = event.contexts or {}
    root = convert(contexts.get("trace"), _Span)
    root.name = event.transaction or event.title
    root.start_timestamp, root.timestamp = event.start_timestamp or event.start, event.end or event.timestamp
    own = {
        "release": event.release.get("version") if isinstance(event.release, dict) else event.release,
        "environment": event.environment,
        "server_name": event.server_name,
        "platform": event.platform,
        "project": event.project or event.project_id,
        "project_slug": event.project_slug,
    }
    otel = {key.removeprefix("otel.resource."): value for key, value in flattened(contexts).items()}
    origin = _origin(otel | _tags(event.tags) | {key: value for key, value in own.items() if value})
    listed = [entry.data for entry in event.entries or () if entry.type == "spans"]
    spans = event.spans or (decode(listed[0], type=list[Raw]) if listed else [])
    if len(spans) >= _MAX_SPANS:
        decoded.warnings.add(_CUT)
    decoded.each([root], partial(_convert, origin=origin))
    decoded.each(spans, lambda span: _convert(decode(span, type=_Span), origin, root.trace_id))


class _StreamedSpans:
    """Holds streamed spans until the one that began their process's work, which knows the host, has come."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        self._origins: dict[tuple[str, str | None], Origin] = {}
        self._held: list[Span] = []

    def add(self, document: Document) -> None:
        span = decode(document, type=_Span)
        values = _attributes(span)
        host = {"server_name": values.get("server.address")} if span.is_segment else {}
        converted = _convert(span, _origin(values | host))
        check_times(converted.start_ns, converted.end_ns)
        if span.is_segment:
            self._origins[span.trace_id, span.span_id] = converted.origin
        self._held.append(converted)

    def flush(self) -> None:
        for span in self._held:
            segment = span.trace_id, first(span.attributes, "sentry.segment.id")
            span.origin = self._origins.get(segment, span.origin)._replace(scope=span.origin.scope)
            if span.attributes.get("server.address") == span.origin.host:  # the default, and not its peer
                span.attributes = {**span.attributes, "server.address": None}
            self._decoded.add(span)


def read(document: Document, decoded: DecodedSpans) -> None:
    event = decode(document, type=_Event)
    if event.contexts:
        _read_transaction(event, decoded)
    else:
        decoded.each(event.items or [document], decoded.builder(_StreamedSpans).add)
