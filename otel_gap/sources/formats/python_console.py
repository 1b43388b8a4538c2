"""What the Python SDK's console exporter prints for each span."""

from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_gap import conventions
from otel_gap.sources import arrays, attributes, spans, times
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.column_builder import ColumnBuilder, GrowingColumns
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.spans import BAD_JSON, MAX_REGULAR_BYTES, DecodedSpans, Document, Id
from otel_gap.span_table import Kind

_NULL = Raw(b"null")


class _Context(Struct, gc=False):
    """The SDK's `SpanContext`."""

    trace_id: Id
    span_id: Id


class _Link(Struct, gc=False):
    """The SDK's `Link`."""

    context: _Context


class _Status(Struct, gc=False):
    """The SDK's `Status`."""

    status_code: str | int | None = None


class _Scope(Struct, gc=False):
    """The SDK's `InstrumentationScope`."""

    name: str | None = None


class _Span(Struct, gc=False, kw_only=True):
    """One span, as `ReadableSpan.to_json` writes it."""

    name: str = ""
    context: _Context
    kind: str = ""
    parent_id: str | None = None
    start_time: Id
    end_time: str | None = None
    status: _Status | None = None
    attributes: Raw = _NULL
    links: list[_Link] | None = None
    resource: Raw = _NULL
    instrumentation_scope: _Scope | None = None


_spans = Decoder(_Span).decode_lines
_resource = Decoder(dict[str, Any] | None).decode


@lru_cache(1024)
def _origin(raw: bytes) -> Origin | None:
    try:
        resource = _resource(raw) or {}
    except BAD_JSON:
        return None
    if isinstance(resource.get("attributes"), dict):  # older SDKs print them without this level
        resource = resource["attributes"]
    return attributes.origin_of(resource, None)


def _agents_scope(names: TextColumn, kinds: Any, values: AttributeColumns) -> TextColumn:
    """The exporter prints no scope, but the agent's own spans can be told by their shape."""
    is_ours = values.has_agents_keys() & (kinds <= Kind.INTERNAL)
    if is_ours.any():
        is_ours &= names.each(lambda name: (name or "").split(" ")[0] in conventions.AGENT_SPANS)
    return TextColumn.repeated(conventions.SCOPE, len(names)).where(is_ours)


class _Builder(ColumnBuilder[_Span]):
    """Collects the console exporter's spans into columns."""

    def __init__(self, decoded: DecodedSpans) -> None:
        super().__init__(decoded)
        self._starts: list[str] = []
        self._ends: list[str] = []

    def _take_apart(self, rows: list[_Span], columns: GrowingColumns) -> None:
        fields = zip(*map(astuple, rows), strict=True)
        names, contexts, kinds, parents, starts, ends, statuses, values, links, resources, scopes = fields
        columns.trace_ids.extend([context.trace_id for context in contexts])
        columns.span_ids.extend([context.span_id for context in contexts])
        columns.parent_ids.extend(parents)
        columns.factors["name"].extend(names)
        columns.factors["kind"].extend(kinds)
        columns.factors["status"].extend([status and status.status_code for status in statuses])
        columns.factors["resource"].extend(list(map(bytes, resources)))
        columns.factors["scope"].extend([scope and scope.name for scope in scopes])
        columns.attributes.extend(values)
        self._starts += starts
        self._ends += [end or "" for end in ends]
        for row, targets in enumerate(links, columns.size) if any(links) else ():
            if targets:
                columns.links[row] = [(link.context.trace_id, link.context.span_id) for link in targets]

    def _finish(self, columns: GrowingColumns) -> tuple[dict[str, Any], AttributeColumns]:
        starts, ends = (
            times.parse_column(arrays.texts(each, optional=True), columns.bad)
            for each in (self._starts, self._ends)
        )
        self._starts, self._ends = [], []
        resources, codes = columns.factors["resource"].result()
        origins = list(map(_origin, resources))
        malformed = np.array([origin is None for origin in origins])[codes]
        columns.bad.update(dict.fromkeys(np.flatnonzero(malformed).tolist(), "a span has a bad resource"))
        names, values = columns.labels("name"), columns.attributes.columns(columns.bad)
        kinds = columns.labels("kind").each(attributes.kind_of, np.int8)
        return {
            "name": names,
            "kind": kinds,
            "error": arrays.flags(columns.labels("status").each(attributes.is_error)),
            **columns.times(starts, ends),
            **spans.origin_columns([origin or attributes.origin_of({}, None) for origin in origins], codes),
            "scope": columns.labels("scope").otherwise(_agents_scope(names, kinds, values)),
        }, values


def read_regular(text: Document, decoded: DecodedSpans) -> bool:
    try:
        found = _spans(text) if len(text) <= MAX_REGULAR_BYTES else []
    except BAD_JSON:
        return False
    decoded.builder(_Builder).append(found)
    return bool(found)


def read(document: Document, decoded: DecodedSpans) -> None:
    decoded.builder(_Builder).append(_spans(document))
