"""What the Node.js SDK's console exporter prints for one span: a JavaScript literal, not JSON."""

import re
from typing import Any

from msgspec import Struct, convert

from otel_gap.sources.spans import from_micros

MARKER = re.compile(rb"  traceId: '[0-9a-f]{32}',")
_SPAN_ID = re.compile(rb"  id: '[0-9a-f]{16}',")
_TOKEN = re.compile(
    # A text needs no closing quote, or each quote in an unclosed one would start another search for it.
    r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|`(?:[^`\\]++|\\.)*+`?|[^\s'"`{}\[\]:,]++|\S"""
)
_ESCAPE = re.compile(r"\\(?:x([0-9A-F]{2})|u([0-9A-F]{4})|(.))", re.IGNORECASE)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v"}
_CONSTANTS = {"undefined": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?\d{1,30}(\.\d+)?(e[+-]\d{1,2})?")
_MAX_DEPTH = 50


class _Context(Struct, rename="camel"):
    """Node's `SpanContext`."""

    trace_id: str = ""
    span_id: str = ""


class _Link(Struct):
    """Node's `Link`."""

    context: _Context


class _Resource(Struct):
    """Node's `Resource`."""

    attributes: dict[str, Any] | None = None


class _Scope(Struct):
    """Node's `InstrumentationScope`."""

    name: str | None = None


class _Status(Struct):
    """Node's `SpanStatus`."""

    code: int = 0


class _Span(Struct, rename="camel"):
    """One span, as the exporter prints it."""

    trace_id: str
    id: str
    timestamp: int | float
    duration: int | float
    name: str = ""
    kind: int = 0
    parent_id: str | None = None  # until version 2 of the SDK
    parent_span_context: _Context | None = None
    resource: _Resource | None = None
    instrumentation_scope: _Scope | None = None
    attributes: dict[str, Any] | None = None
    status: _Status | None = None
    links: list[_Link | list[Any] | str] | None = None  # old versions abbreviate them


def is_span(record: bytes) -> bool:
    """Whether this is a span, and not an object that the application or the log exporter printed."""
    return bool(MARKER.search(record) and (_SPAN_ID.search(record) or b"  parentSpanContext: " in record))


def _unescape(match: re.Match[str]) -> str:
    if match[3]:
        return _ESCAPED.get(match[3], match[3])
    code = int(match[1] or match[2], 16)
    return "\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code)


def _scalar(token: str) -> Any:
    if token[0] in "'\"`":
        return _ESCAPE.sub(_unescape, token[1:-1]) if "\\" in token else token[1:-1]
    if number := _NUMBER.fullmatch(token):
        return float(token) if number.lastindex else int(token)
    return _CONSTANTS.get(token, token)


def _parse(text: str) -> Any:
    """The value that `util.inspect` printed. Of a class's name and its members, only the members stay."""
    outer: list[tuple[Any, str]] = []
    container: Any = []
    key, values = "", list[Any]()
    for token in _TOKEN.findall(text):
        if token in ("{", "["):
            if len(outer) > _MAX_DEPTH:
                raise ValueError(f"it is nested deeper than {_MAX_DEPTH} levels")
            outer.append((container, key))
            container, key, values = {} if token == "{" else [], "", []
        elif token in (":", "=>"):
            key, values = str(values[-1]) if values else "", []
        elif token in (",", "}", "]"):
            if values:
                # A text of several lines is printed as a sum.
                value = "".join(map(str, values[::2])) if values[1:2] == ["+"] else values[-1]
                if isinstance(container, dict):
                    container[key] = value
                else:
                    container.append(value)
            values = []
            if token != ",":
                if len(outer) <= 1:
                    return container
                values = [container]
                container, key = outer.pop()
        else:
            values.append(_scalar(token))
    raise ValueError("it is cut off")


def to_otlp(record: bytes) -> dict[str, Any]:
    """The span as an OTLP `ResourceSpans`. Raises `ValueError` if it is not whole."""
    span = convert(_parse(record.decode(errors="replace")), _Span)
    start_ns = from_micros(span.timestamp)
    translated = {
        "traceId": span.trace_id,
        "spanId": span.id,
        "parentSpanId": span.parent_span_context.span_id if span.parent_span_context else span.parent_id,
        "name": span.name,
        "kind": span.kind + 1,  # the API's numbers lack OTLP's UNSPECIFIED
        "startTimeUnixNano": str(start_ns),
        "endTimeUnixNano": str(start_ns + from_micros(span.duration)),
        "attributes": span.attributes,
        "links": [link.context for link in span.links or () if isinstance(link, _Link)],
        "status": span.status,
    }
    return {
        "resource": span.resource,
        "scopeSpans": [{"scope": span.instrumentation_scope, "spans": [translated]}],
    }
