"""What the Go SDK's stdouttrace exporter prints for one span."""

from typing import Any

from msgspec import Struct, field
from msgspec.json import decode

from otel_gap.sources import attributes
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span
from otel_gap.sources.times import parse_timestamp

_Attributes = list[dict[str, Any]] | dict[str, Any] | None
_ZERO_TIME = "0001-01-01T"  # the end of a span that has none


class _Context(Struct):
    """Go's `SpanContext`."""

    trace_id: Id = field(name="TraceID")
    span_id: Id = field(name="SpanID")


class _Link(Struct, rename="pascal"):
    """Go's `Link`."""

    span_context: _Context


class _Status(Struct, rename="pascal"):
    """Go's `Status`."""

    code: str = ""


class _Scope(Struct, rename="pascal"):
    """Go's instrumentation scope."""

    name: str = ""


class _Span(Struct, rename="pascal"):
    """One span, which Go calls a `SpanStub`."""

    span_context: _Context
    start_time: str
    end_time: str = _ZERO_TIME
    parent: _Context | None = None
    name: str = ""
    span_kind: int | str = 0
    attributes: _Attributes = None
    resource: _Attributes = None
    links: list[_Link] | None = None
    status: _Status | None = None
    instrumentation_scope: _Scope | None = None
    instrumentation_library: _Scope | None = None


def _plain(printed: _Attributes) -> dict[str, Any]:
    """Most versions print pairs of `Key` and `Value`. The latest print maps, and lists of them."""
    if not isinstance(printed, list):
        return printed or {}
    values = {}
    for item in printed:
        if "Key" in item and isinstance(typed := item.get("Value"), dict):
            values[str(item["Key"])] = typed.get("Value")
        else:
            values.update(item)
    return values


def _convert(document: Document) -> Span:
    span = decode(document, type=_Span)
    scope = span.instrumentation_scope or span.instrumentation_library or _Scope()
    return Span(
        trace_id=span.span_context.trace_id,
        span_id=span.span_context.span_id,
        parent_id=span.parent.span_id if span.parent else "",
        name=span.name,
        kind=attributes.kind_of(span.span_kind),
        start_ns=parse_timestamp(span.start_time),
        end_ns=None if span.end_time.startswith(_ZERO_TIME) else parse_timestamp(span.end_time),
        error=bool(span.status and attributes.is_error(span.status.code)),
        origin=attributes.origin_of(_plain(span.resource), scope.name),
        attributes=_plain(span.attributes),
        links=[(link.span_context.trace_id, link.span_context.span_id) for link in span.links or ()],
    )


def read(document: Document, decoded: DecodedSpans) -> None:
    decoded.each([document], _convert)
