"""One trace as Jaeger's UI downloads it and its query API returns it."""

import re
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.attributes import Origin
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span, from_micros

_UNPADDED_ID = re.compile(r"[0-9a-f]{13,15}|[0-9a-f]{29,31}")
_NO_SERVICE = "OTLPResourceNoServiceName"


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Process(Struct, gc=False, rename="camel"):
    service_name: str | None = None
    tags: list[_Tag] | None = None


class _Reference(Struct, gc=False):
    span_id: str = field(name="spanID")
    trace_id: str = field(name="traceID", default="")
    kind: str = field(name="refType", default="CHILD_OF")


class _Span(Struct, gc=False, rename="camel"):
    span_id: Id = field(name="spanID")
    start_time: int | float
    trace_id: str = field(name="traceID", default="")
    parent_id: str | None = field(name="parentSpanID", default=None)
    process_id: str | None = field(name="processID", default=None)
    operation_name: str | None = None
    duration: int | float | None = None
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    process: _Process | None = None


class _Trace(Struct):
    spans: list[Raw]
    trace_id: str = field(name="traceID", default="")
    processes: dict[str, _Process] | None = None


def _padded(text: str) -> str:
    """Old versions drop an id's leading zeros."""
    if len(text) % 16 and _UNPADDED_ID.fullmatch(text):
        return text.zfill(16 if len(text) < 16 else 32)
    return text


def _origin(process: _Process) -> Origin:
    tags = {tag.key: tag.value for tag in process.tags or ()}
    service = None if process.service_name == _NO_SERVICE else process.service_name
    return attributes.origin_of(tags, attributes.scope_in_tags(tags), service)


def _convert(span: _Span, trace: _Trace, origins: dict[str | None, Origin], warnings: set[str]) -> Span:
    if not (trace_id := _padded(span.trace_id or trace.trace_id)):
        raise ValueError("it has no trace id")
    tags = {tag.key: tag.value for tag in span.tags or ()}
    if tags.get("component") == "java-kafka":  # OpenTracing had no name for the system
        tags.setdefault(conventions.MESSAGING_SYSTEM, "kafka")
    if span.process is None and span.process_id not in origins:
        warnings.add("some spans name a process that their trace does not list, so their service is unknown")
    origin = origins.get(span.process_id) or _origin(span.process or _Process())
    scope = attributes.scope_in_tags(tags) or origin.scope
    references = [
        (_padded(reference.trace_id) or trace_id, _padded(reference.span_id), reference.kind != "CHILD_OF")
        for reference in span.references or ()
    ]
    if span.parent_id and span.parent_id.strip("0") and not references:
        references = [(trace_id, _padded(span.parent_id), False)]
    in_trace = [reference for reference in references if reference[0].lstrip("0") == trace_id.lstrip("0")]
    parent = min(in_trace, key=lambda reference: reference[2], default=None)
    start_ns = from_micros(span.start_time)
    return Span(
        trace_id=trace_id,
        span_id=_padded(span.span_id),
        parent_id=parent[1] if parent else "",
        follows_from=bool(parent and parent[2]),
        name=span.operation_name or "",
        kind=attributes.kind_of(tags.get("span.kind")),
        start_ns=start_ns,
        end_ns=None if span.duration is None else start_ns + from_micros(_signed(span.duration)),
        error=attributes.error_in_tags(tags),
        origin=origin._replace(scope=scope),
        attributes=tags,
        links=[reference[:2] for reference in references if reference is not parent],
    )


def _signed(duration: float) -> float:
    """Jaeger prints a negative duration as an unsigned number."""
    return duration - 2**64 if duration >= 2**63 else duration


def read(document: Document, decoded: DecodedSpans) -> None:
    trace = decode(document, type=_Trace)
    origins: dict[str | None, Origin] = {
        key: _origin(value) for key, value in (trace.processes or {}).items()
    }
    decoded.each(
        trace.spans,
        lambda raw: _convert(decode(raw, type=_Span, strict=False), trace, origins, decoded.warnings),
    )
