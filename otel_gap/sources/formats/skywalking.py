"""SkyWalking: a trace from its query API, or a segment as its agents report it.

A span's id is `SEGMENT:NUMBER`. Entry and exit spans of a message queue are consumers and producers.
"""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.spans import DecodedSpans, Document, Span
from otel_gap.span_table import Kind

_MS = 1_000_000
# From SkyWalking's component-libraries.yml.
_SYSTEMS = {
    **dict.fromkeys((27, 40, 41), "kafka"),
    **dict.fromkeys((25, 38, 39), "rocketmq"),
    **dict.fromkeys((44, 45, 46), "activemq"),
    **dict.fromkeys((51, 52, 53), "rabbitmq"),
    **dict.fromkeys((72, 73, 74), "pulsar"),
}


class _Tag(Struct, gc=False):
    """One attribute."""

    key: str
    value: Any = None


class _Reference(Struct, gc=False, rename="camel"):
    """A span's parent in another segment."""

    trace_id: str = ""
    parent_segment_id: str = ""
    parent_trace_segment_id: str = ""
    parent_span_id: int = 0


class _Span(Struct, gc=False, rename="camel"):
    """The fields of both forms. A segment omits what is zero, such as an Entry's type."""

    start_time: int
    end_time: int | None = None
    trace_id: str = ""
    segment_id: str = ""
    span_id: int = 0
    parent_span_id: int = 0
    refs: list[_Reference] | None = None
    service_code: str | None = None
    service_instance_name: str | None = None
    endpoint_name: str | None = None
    operation_name: str | None = None
    type: str | None = None
    span_type: str | int = "Entry"
    layer: str | None = None
    span_layer: str | int | None = None
    component: str | None = None
    component_id: int = 0
    peer: str | None = None
    is_error: bool | None = False
    tags: list[_Tag] | None = None


class _Container(Struct, rename="camel"):
    """An agent's segment, or the spans of a query's reply."""

    spans: list[Raw]
    trace_id: str = ""
    trace_segment_id: str = ""
    service: str | None = None
    service_instance: str | None = None


def _messaging_system(span: _Span, name: str) -> str | None:
    component = (span.component or "").lower()
    if span.component_id in _SYSTEMS:
        return _SYSTEMS[span.component_id]
    if "kafka" in component or name.startswith("Kafka/"):
        return "kafka"
    if (span.layer or span.span_layer) in ("MQ", 4):
        return component.split("-")[0] or name.split("/")[0].lower() or "unknown"
    return None


def _convert(span: _Span, container: _Container) -> Span:
    trace_id, segment = span.trace_id or container.trace_id, span.segment_id or container.trace_segment_id
    if not trace_id or not segment:
        raise ValueError("it has no trace or segment id")
    name = span.endpoint_name or span.operation_name or ""
    tags = {tag.key: tag.value for tag in span.tags or ()}
    system = _messaging_system(span, name)
    kind = Kind.INTERNAL
    if (role := span.type or span.span_type) in ("Entry", 0):
        kind = Kind.CONSUMER if system else Kind.SERVER
    elif role in ("Exit", 1):
        kind = Kind.PRODUCER if system else Kind.CLIENT
    if system and kind != Kind.INTERNAL:
        tags = {
            conventions.MESSAGING_SYSTEM: system,
            conventions.DESTINATION: attributes.first(tags, "mq.topic", "mq.queue"),
            "server.address": attributes.first(tags, "mq.broker") or span.peer,
            **tags,
        }
    elif kind == Kind.CLIENT:
        tags.setdefault("server.address", span.peer)
    # A span's number is unique only within its segment.
    targets = [
        (
            ref.trace_id or trace_id,
            f"{ref.parent_segment_id or ref.parent_trace_segment_id}:{ref.parent_span_id}",
        )
        for ref in span.refs or ()
    ]
    links = []
    if span.parent_span_id >= 0 and span.parent_span_id != span.span_id:
        parent = f"{segment}:{span.parent_span_id}"  # a query repeats the segment's references here
    else:
        parent = next((target for trace, target in targets if trace == trace_id), "")
        links = [target for target in targets if target != (trace_id, parent)]
    resource = {"service.instance.id": span.service_instance_name or container.service_instance}
    return Span(
        trace_id=trace_id,
        span_id=f"{segment}:{span.span_id}",
        parent_id=parent,
        name=name,
        kind=kind.value,
        start_ns=span.start_time * _MS,
        end_ns=span.end_time * _MS if span.end_time else None,
        error=bool(span.is_error),
        origin=attributes.origin_of(resource, None, span.service_code or container.service),
        attributes=tags,
        links=links,
    )


def read(document: Document, decoded: DecodedSpans) -> None:
    container = decode(document, type=_Container)
    decoded.each(container.spans, lambda raw: _convert(decode(raw, type=_Span, strict=False), container))
