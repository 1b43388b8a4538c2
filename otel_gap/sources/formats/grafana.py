"""Grafana's data frame of a trace, as its query API, query inspector and panel inspector give it."""

from itertools import zip_longest
from typing import Any

from msgspec import Struct, convert, field
from msgspec.json import decode
from msgspec.structs import fields

from otel_gap.sources import attributes
from otel_gap.sources.spans import DecodedSpans, Document, Id, Span
from otel_gap.sources.times import parse_timestamp
from otel_gap.sources.vendor_fields import with_dots

_TRACE_FIELDS = frozenset(("traceID", "spanID", "startTime", "duration"))


class _Field(Struct):
    """One column of a frame."""

    name: str = ""
    values: list[Any] = []


class _Schema(Struct):
    """A frame's columns, where their values are kept apart."""

    fields: list[_Field] = []


class _Data(Struct):
    """A frame's values, a list for each column."""

    values: list[list[Any]] = []


class _Frame(Struct):
    """A data frame, in either of its layouts."""

    schema: _Schema | None = None
    data: _Data = field(default_factory=_Data)
    fields: list[_Field] = []  # in the browser, each field holds its values


class _Tag(Struct):
    """One attribute."""

    key: str
    value: Any = None


class _Row(Struct, rename="camel"):
    """One row of a trace's frame, which is a span."""

    trace_id: Id = field(name="traceID")
    span_id: Id = field(name="spanID")
    start_time: float | str
    duration: float
    parent_id: str = field(name="parentSpanID", default="")
    operation_name: str = ""
    service_name: str = ""
    service_namespace: str = ""
    instrumentation_library_name: str = ""
    kind: str | int = 0
    status_code: str | int = 0
    status: Any = None  # OpenSearch's
    service_tags: list[_Tag] | str = []
    tags: list[_Tag] | str = []
    references: list[dict[str, Any]] | str = []
    links: list[dict[str, Any]] | str = []  # OpenSearch's


_READ_FIELDS = frozenset(each.encode_name for each in fields(_Row))


def _tags(cell: list[_Tag] | str) -> dict[str, Any]:
    tags = decode(cell or "[]", type=list[_Tag]) if isinstance(cell, str) else cell
    return with_dots({tag.key: tag.value for tag in tags})


def _from_millis(millis: float) -> int:
    return round(millis * 1000) * 1000  # a float holds a date only to the microsecond


def _convert(cells: dict[str, Any]) -> Span:
    row = convert({name: cell for name, cell in cells.items() if cell is not None}, _Row)
    tags, resource = _tags(row.tags), {"service.namespace": row.service_namespace} | _tags(row.service_tags)
    start_ns = (
        parse_timestamp(row.start_time) if isinstance(row.start_time, str) else _from_millis(row.start_time)
    )
    listed = row.references or row.links
    references = decode(listed or "[]", type=list[dict[str, Any]]) if isinstance(listed, str) else listed
    links = [
        (attributes.first(each, "traceID", "traceId") or row.trace_id, span_id)
        for each in references
        if (span_id := attributes.first(each, "spanID", "spanId")) and span_id != row.parent_id
    ]
    # Of Jaeger's references, Grafana takes only CHILD_OF for a parent.
    followed = None if row.parent_id else next((link for link in links if link[0] == row.trace_id), None)
    followed = followed if any("refType" in each for each in references) else None
    status = row.status.get("code") if isinstance(row.status, dict) else row.status_code
    scope = row.instrumentation_library_name or attributes.scope_in_tags(tags)
    return Span(
        trace_id=row.trace_id,
        span_id=row.span_id,
        parent_id=followed[1] if followed else row.parent_id,
        follows_from=followed is not None,
        name=row.operation_name,
        kind=attributes.kind_of(row.kind) or attributes.kind_of(tags.get(attributes.KIND_TAG)),
        start_ns=start_ns,
        end_ns=start_ns + _from_millis(row.duration),
        error=attributes.is_error(status) or attributes.error_in_tags(tags),
        origin=attributes.origin_of(resource, scope, row.service_name),
        attributes=tags,
        links=[link for link in links if link is not followed],
    )


def read(document: Document, decoded: DecodedSpans) -> None:
    frame = decode(document, type=_Frame)
    names = [each.name for each in (frame.schema.fields if frame.schema else frame.fields)]
    columns = frame.data.values if frame.schema else [each.values for each in frame.fields]
    read = {name: cells for name, cells in zip(names, columns, strict=False) if name in _READ_FIELDS}
    if _TRACE_FIELDS.issubset(names):  # a reply also has frames for the node graph
        decoded.each((dict(zip(read, row, strict=True)) for row in zip_longest(*read.values())), _convert)
    elif "traceID" in names:
        decoded.warnings.add("a frame lists traces without their spans: open a trace, and save its frame")
