"""What the Python SDK's console exporter prints for one span."""

from typing import Any

from msgspec import Struct
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span
from otel_gap.sources.times import parse_timestamp


class _Context(Struct):
    trace_id: Id
    span_id: Id


class _Link(Struct):
    context: _Context


class _Span(Struct):
    context: _Context
    start_time: str
    end_time: str | None = None
    parent_id: str | None = None
    name: str = ""
    kind: str = ""
    status: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    links: list[_Link] | None = None
    resource: dict[str, Any] | None = None
    instrumentation_scope: dict[str, Any] | None = None


def _scope(span: _Span, kind: int) -> str | None:
    """The exporter prints no scope, but the agent's own spans can be told by their shape."""
    if span.instrumentation_scope:
        return attributes.first(span.instrumentation_scope, "name")
    has_ours = any(key.startswith(conventions.ATTRIBUTE_PREFIX) for key in span.attributes or ())
    return (
        conventions.SCOPE
        if has_ours and kind <= 1 and span.name.split(" ")[0] in conventions.AGENT_SPANS
        else None
    )


def _convert(document: Document) -> Span:
    span = decode(document, type=_Span)
    values, resource = span.attributes or {}, span.resource or {}
    if isinstance(resource.get("attributes"), dict):  # older SDKs print them without this level
        resource = resource["attributes"]
    kind = attributes.kind_of(span.kind)
    scope = _scope(span, kind)
    return Span(
        trace_id=span.context.trace_id,
        span_id=span.context.span_id,
        parent_id=span.parent_id or "",
        name=span.name,
        kind=kind,
        start_ns=parse_timestamp(span.start_time),
        end_ns=parse_timestamp(span.end_time) if span.end_time else None,
        error=attributes.is_error((span.status or {}).get("status_code")),
        origin=attributes.origin_of(resource, scope),
        attributes=values,
        links=[(link.context.trace_id, link.context.span_id) for link in span.links or ()],
    )


def read(document: Document, decoded: DecodedSpans) -> None:
    decoded.each([document], _convert)
