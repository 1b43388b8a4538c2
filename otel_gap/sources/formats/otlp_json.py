"""OTLP JSON, in the dialects of the specification, older SDKs, Tempo and Jaeger's API.

Ids are hex or base64, keys camelCase or snake_case, and enums numbers or names. A link to the parent that
Jaeger marks `follows_from` makes it a parent that does not wait.
"""

import re
from collections.abc import Iterator
from itertools import chain, compress
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_gap.sources import attributes, raw_attributes, spans
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.column_builder import GrowingColumns
from otel_gap.sources.otlp_columns import FOLLOWS_FROM, RequestBuilder
from otel_gap.sources.spans import BAD_JSON, MAX_REGULAR_BYTES, DecodedSpans, Document, Id, Nanos

Item = TypeVar("Item")
_NO_ATTRIBUTES = Raw(b"[]")
_SNAKE_CASE_KEY = re.compile(
    rb'"((?:resource|scope|instrumentation_library)_spans|instrumentation_library'
    rb'|(?:trace|span|parent_span)_id|(?:start|end)_time_unix_nano)"(?=\s*:)'
)


class _Status(Struct, gc=False):
    """OTLP's `Status`."""

    code: int | str | None = 0


class _Link(Struct, gc=False, rename="camel"):
    """OTLP's `Span.Link`."""

    trace_id: str | None = None
    span_id: str | None = None
    attributes: Raw = _NO_ATTRIBUTES


class _Span(Struct, gc=False, rename="camel"):
    """OTLP's `Span`, with its attributes still as JSON."""

    # In the order that the Collector writes them, which is the order that decodes fastest.
    trace_id: Id
    span_id: Id
    parent_span_id: str | None = ""
    flags: Any = None
    name: str | None = ""
    kind: int | str | None = 0
    start_time_unix_nano: Nanos = 0
    end_time_unix_nano: Nanos | None = 0
    attributes: Raw = _NO_ATTRIBUTES
    links: list[_Link] | None = None
    status: _Status | None = None


class _Scope(Struct, gc=False):
    """OTLP's `InstrumentationScope`."""

    name: str | None = None


class _ScopeSpans(Struct, Generic[Item], gc=False, rename="camel"):
    """OTLP's `ScopeSpans`, or its older form."""

    scope: _Scope | None = None
    instrumentation_library: _Scope | None = None
    spans: list[Item] | None = None


class _Resource(Struct, gc=False):
    """OTLP's `Resource`."""

    attributes: Raw = _NO_ATTRIBUTES


class _ResourceSpans(Struct, Generic[Item], gc=False, rename="camel"):
    """OTLP's `ResourceSpans`."""

    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans[Item]] | None = None
    instrumentation_library_spans: list[_ScopeSpans[Item]] | None = None


class _Request(Struct, Generic[Item], gc=False, rename="camel"):
    """An export request, or Tempo's `batches`."""

    resource_spans: list[_ResourceSpans[Item]] | None = None
    batches: list[_ResourceSpans[Item]] | None = None


def plain(value: Any) -> Any:
    """An `AnyValue` without its wrapping."""
    if not isinstance(value, dict):
        return value
    for kind, content in value.items():
        if not isinstance(content, dict):
            if content is not None:
                return content
        elif isinstance(items := content.get("values"), list):
            if kind.startswith("array"):
                return [plain(item) for item in items]
            return {
                str(item.get("key")): plain(item.get("value")) for item in items if isinstance(item, dict)
            }
    return None


def _camel_case(match: re.Match[bytes]) -> bytes:
    head, _, tail = match[1].partition(b"_")
    return b'"' + head + tail.title().replace(b"_", b"") + b'"'


class JsonRequests(RequestBuilder[_Span]):
    """Collects the spans of OTLP JSON requests into columns."""

    def __init__(self, decoded: DecodedSpans) -> None:
        super().__init__(decoded)
        self._whole = Decoder(_Request[_Span], strict=False).decode_lines
        self._outline = Decoder(_Request[Raw], strict=False).decode
        self._one_span = Decoder(_Span, strict=False).decode
        self._origins: dict[tuple[bytes, str | None], Origin] = {}

    def add_regular(self, document: Document) -> bool:
        """Take requests with spans in which nothing is amiss. Leave any other, and say so."""
        if len(document) > MAX_REGULAR_BYTES:
            return False
        try:
            requests = [list(self._groups(request)) for request in self._whole(document)]
        except BAD_JSON:
            return False
        if not all(requests):
            return False
        for origin, group in chain.from_iterable(requests):
            self._add_group(origin, group)
        return bool(requests)

    def add(self, document: Document) -> None:
        """Take any request, and skip its bad spans. Raises if the request itself is malformed."""
        if self.add_regular(document):
            return
        number = 0
        if _SNAKE_CASE_KEY.search(document):
            document = _SNAKE_CASE_KEY.sub(_camel_case, document)
            if self.add_regular(document):
                return
        for origin, group in list(self._groups(self._outline(document))):
            for raw in group:
                number += 1
                try:
                    self._add_group(origin, [self._one_span(raw)])
                except BAD_JSON as error:
                    self._decoded.skip(f"span {number}: {spans.reason_of(error)}")

    def _groups(self, request: _Request[Item]) -> Iterator[tuple[Origin, list[Item]]]:
        for resource_spans in request.resource_spans or request.batches or ():
            resource = bytes((resource_spans.resource or _Resource()).attributes)
            for group in resource_spans.scope_spans or resource_spans.instrumentation_library_spans or ():
                scope = (group.scope or group.instrumentation_library or _Scope()).name
                if (origin := self._origins.get((resource, scope))) is None:
                    origin = self._origins[resource, scope] = self._read_origin(resource, scope)
                if group.spans:
                    yield origin, group.spans

    def _read_origin(self, resource: bytes, scope: str | None) -> Origin:
        return attributes.origin_of(raw_attributes.read(resource, plain), scope)

    def _attributes(self, columns: GrowingColumns) -> AttributeColumns:
        return columns.attributes.columns(columns.bad, plain)

    def _take_apart(self, rows: list[_Span], columns: GrowingColumns) -> None:
        fields = zip(*map(astuple, rows), strict=True)  # twice as fast as a comprehension for each
        traces, ids, parents, _, names, kinds, starts, ends, raws, links, statuses = fields
        self._extend(
            columns,
            trace_ids=traces,
            span_ids=ids,
            parent_ids=parents,
            names=names,
            kinds=kinds,
            statuses=[status and status.code for status in statuses],
            starts=starts,
            ends=ends if all(ends) else [end or 0 for end in ends],
            links={
                i: [
                    (link.trace_id, link.span_id, FOLLOWS_FROM in bytes(link.attributes))
                    for link in links[i]
                    if link.trace_id and link.span_id
                ]
                for i in compress(range(len(rows)), links if any(links) else ())
            },
        )
        columns.attributes.extend(raws)


def read(document: Document, decoded: DecodedSpans) -> None:
    decoded.builder(JsonRequests).add(document)


def read_regular(text: Document, decoded: DecodedSpans) -> bool:
    return decoded.builder(JsonRequests).add_regular(text)
