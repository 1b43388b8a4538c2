"""Datadog's spans: as tracers send and log them, and as its trace and span search APIs return them.

A span's name is its `resource`, and its kind `span.kind` or else by its `type`. Integrations give a query a
service such as `postgres`; it gets its process's instead, or each gap beside it would look like transit. Only
a process's first span has the trace id's high 64 bits, so spans that come one a line keep the low 64.
"""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct, convert, field
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.attributes import first
from otel_gap.sources.spans import BAD_JSON, DecodedSpans, Document, Span, reason_of
from otel_gap.sources.times import parse_timestamp
from otel_gap.sources.vendor_fields import flattened, from_seconds
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

_Id = int | str | None
_HEX_ID = re.compile(r"[0-9a-fA-F]{16}(?:[0-9a-fA-F]{16})?")
_CALL_TYPES = frozenset(("sql", "db", "cache", "http", "redis", "memcached", "mongodb", "cassandra"))
_CALLS = (Kind.CLIENT, Kind.PRODUCER)
_RENAMED_TAGS = {
    "server.address": ("out.host", "network.destination.name"),
    conventions.DESTINATION: ("kafka.topic",),
    conventions.PARTITION: ("kafka.partition", "partition"),
}
_LANGUAGES = {"jvm": "java", "javascript": "nodejs", "golang": "go"}
_MAX_SECONDS = 1e11  # a start below it is in seconds, as the web page's download has it
_MORE_PAGES = "the search has further pages: without them, missing spans can look like gaps"
_CUT = "Datadog's size limit cut a trace: its missing spans can look like gaps"


class _Link(Struct):
    """One of `span_links`."""

    trace_id: _Id
    span_id: _Id
    trace_id_high: int = 0


class _Span(Struct):
    """A span as a tracer sends it. The other shapes are converted to this."""

    trace_id: int | str
    span_id: int | str
    start: int | float
    parent_id: _Id = None
    duration: int | float = 0  # tracers leave out a zero
    name: str | None = None
    resource: str | None = None
    service: str | None = None
    type: str | None = None
    error: Any = None
    meta: dict[str, Any] | None = None
    metrics: dict[str, Any] | None = None
    span_links: list[_Link] | None = None


class _Found(Struct):
    """The `attributes` of a result of the span search."""

    trace_id: str
    span_id: str
    start_timestamp: str
    end_timestamp: str
    parent_id: str | None = None
    operation_name: str | None = None
    resource_name: str | None = None
    service: str | None = None
    type: str | None = None
    status: str | None = None
    env: str | None = None
    host: str | None = None
    custom: dict[str, Any] | None = None


class _Tree(Struct):
    """Connected spans, in the web page's download."""

    spans: dict[str, Raw] | list[Raw] = {}


class _Reply(Struct):
    """An object that holds spans, from an API or the web page."""

    spans: dict[str, Raw] | list[Raw] | None = None
    trace: _Tree = field(default_factory=_Tree)
    orphaned: list[_Tree] | None = None
    is_truncated: bool | None = None
    data: list[Raw] | None = None  # a page of the span search that is not its last


def _from_search(found: _Found) -> _Span:
    tags = {"env": found.env, "_dd.hostname": found.host} | flattened(found.custom or {})
    start_ns = parse_timestamp(found.start_timestamp)  # to the millisecond; the duration is exact
    duration = attributes.integer(first(tags, "duration"))
    return _Span(
        trace_id=found.trace_id if len(found.trace_id) == 32 else int(found.trace_id),
        span_id=int(found.span_id),
        parent_id=int(found.parent_id or 0),
        start=start_ns,
        duration=parse_timestamp(found.end_timestamp) - start_ns if duration is None else duration,
        name=found.operation_name,
        resource=found.resource_name,
        service=found.service,
        type=found.type,
        error=found.status == "error" if found.status else "error.message" in tags,
        meta={key: value for key, value in tags.items() if key != "_dd.p.tid"},  # only a root has it
    )


def _decode_span(document: Document) -> _Span:
    members = decode(document, type=dict[str, Any])
    if isinstance(members.get("attributes"), dict) and "span_id" not in members:
        return _from_search(convert(members["attributes"], _Found))
    if "spanID" in members:  # the trace API's names
        members |= {
            "trace_id": members.get("traceIDFull") or members.get("traceID"),
            "span_id": members["spanID"],
            "parent_id": members.get("parentID"),
            "start": members.get("startTime"),
        }
    return convert(members, _Span, strict=False)


class _Chunk:
    """Spans that came together. Only the first of a process's spans has the tags that hold for them all."""

    def __init__(self, spans: Sequence[_Span], is_whole: bool) -> None:
        texts = [each for span in spans for each in (span.span_id, span.parent_id) if isinstance(each, str)]
        # Tracers log ids in hex, and the API gives them in decimal, which seldom has just 16 digits.
        is_hex = all(map(_HEX_ID.fullmatch, texts)) or not all(each.isdigit() for each in texts if each)
        self._base = 16 if is_hex else 10
        self._is_whole = is_whole
        self._high_bits = {
            span.trace_id: high for span in spans if (high := first(span.meta or {}, "_dd.p.tid"))
        }
        self._converted: dict[tuple[str, str], tuple[_Span, Span]] = {}

    def _number(self, given: _Id) -> int:
        number = (
            int(given or "0", 16 if len(given) == 32 else self._base) if isinstance(given, str) else given
        )
        return (number or 0) % (2**64 if (number or 0) < 0 else 2**128)  # some tracers' ids are signed

    def _trace_id(self, number: int) -> str:
        return f"{number:032x}" if number >> 64 else f"{number:016x}"

    def _own_trace_id(self, span: _Span) -> str:
        number, high = self._number(span.trace_id), self._high_bits.get(span.trace_id, "")
        # A span that comes alone keeps the low bits, which are all that the rest of its trace has.
        if self._is_whole and not number >> 64 and len(high) == 16 and _HEX_ID.fullmatch(high):
            number |= int(high, 16) << 64
        return self._trace_id(number)

    def _links(self, span: _Span, tags: dict[str, Any]) -> list[tuple[str, str]]:
        links = span.span_links or decode(first(tags, "_dd.span_links") or "[]", type=list[_Link])
        found = []
        for link in links:
            trace, target = (
                int(n, 16) if isinstance(n, str) else n or 0 for n in (link.trace_id, link.span_id)
            )
            trace = trace | link.trace_id_high << 64 if self._is_whole else trace % 2**64
            found.append((self._trace_id(trace % 2**128), f"{target % 2**64:016x}"))
        return found

    def convert(self, span: _Span) -> Span:
        """The span. Its parent, if it is in the chunk, must have come before it."""
        tags = (span.metrics or {}) | (span.meta or {})
        tags = {name: first(tags, *keys) for name, keys in _RENAMED_TAGS.items()} | tags
        if (span.name or "").startswith("kafka."):
            tags.setdefault(conventions.MESSAGING_SYSTEM, "kafka")
        trace_id, parent_id = self._own_trace_id(span), f"{self._number(span.parent_id):016x}"
        parent = self._converted.get((trace_id, parent_id))
        kind = _kind(span, tags, parent and parent[0])
        in_seconds = isinstance(span.start, float) and span.start < _MAX_SECONDS
        start_ns, duration = (from_seconds(n) if in_seconds else int(n) for n in (span.start, span.duration))
        converted = Span(
            trace_id=trace_id,
            span_id=f"{self._number(span.span_id):016x}",
            parent_id=parent_id,
            name=span.resource or span.name or "",
            kind=kind,
            start_ns=start_ns,
            end_ns=start_ns + duration,
            error=span.error in (1, "1", "true"),
            origin=_origin(span, tags, kind, parent),
            attributes={key: value for key, value in tags.items() if value is not None},
            links=self._links(span, tags),
        )
        self._converted[trace_id, converted.span_id] = span, converted
        return converted


def _parents_first(spans: Sequence[_Span]) -> list[_Span]:
    children: dict[tuple[_Id, _Id], list[_Span]] = {}
    ids = {(span.trace_id, span.span_id) for span in spans}
    ordered = [span for span in spans if (span.trace_id, span.parent_id) not in ids]
    for span in spans:
        if (span.trace_id, span.parent_id) in ids:
            children.setdefault((span.trace_id, span.parent_id), []).append(span)
    for span in ordered:  # which grows meanwhile
        ordered += children.pop((span.trace_id, span.span_id), ())
    return ordered + [span for in_cycle in children.values() for span in in_cycle]


def _kind(span: _Span, tags: dict[str, Any], parent: _Span | None) -> int:
    if kind := attributes.kind_of(tags.get(attributes.KIND_TAG)):
        return kind
    # Older tracers have only a type, which some frameworks give to their middleware too.
    if span.type in ("web", "serverless"):
        return Kind.INTERNAL if parent and parent.service == span.service else Kind.SERVER
    if action := re.search(r"\.(produce|consume)$", span.name or ""):
        return Kind.PRODUCER if action[1] == "produce" else Kind.CONSUMER
    return Kind.CLIENT if span.type in _CALL_TYPES else Kind.INTERNAL


def _origin(
    span: _Span, tags: dict[str, Any], kind: int, parent: tuple[_Span, Span] | None
) -> attributes.Origin:
    """Integrations put their own name in `service`. Taken as it is, each query would leave the process."""
    service, component = first(tags, "_dd.base_service", "base_service"), first(tags, "component")
    scope = attributes.scope_in_tags(tags) or (component and f"datadog.{component}")
    if parent and "runtime-id" not in tags:
        is_local = service == parent[1].origin.service if service else kind in _CALLS
        if is_local or (not service and span.service == parent[0].service):
            return parent[1].origin._replace(scope=scope)
    if not service and kind in _CALLS:
        system = first(tags, *attributes.SPAN_KEYS["peer_system"], "component") or span.type
        if parent or (system and span.service and (system in span.service or span.service in system)):
            service = parent[1].origin.service if parent else UNKNOWN_SERVICE
    language = first(tags, "language")
    resource = {
        "service.version": tags.get("version"),
        "service.instance.id": first(tags, "pod_name", "_dd.hostname", "runtime-id"),
        "host.name": tags.get("_dd.hostname"),
        "process.pid": first(tags, "process_id", "system.pid"),
        "deployment.environment.name": tags.get("env"),
        "service.namespace": tags.get("service.namespace"),
        "telemetry.sdk.language": _LANGUAGES.get(language or "", language),
    }
    return attributes.origin_of(resource, scope, service or span.service)


def read_list(documents: Sequence[Document], decoded: DecodedSpans, is_whole: bool = True) -> None:
    spans = []
    for number, document in enumerate(documents, 1):
        try:
            spans.append(_decode_span(document))
        except (ValueError, *BAD_JSON) as error:
            decoded.skip(f"span {number}: {reason_of(error)}")
    chunk = _Chunk(spans, is_whole)
    decoded.each(_parents_first(spans), chunk.convert)


def read(document: Document, decoded: DecodedSpans) -> None:
    reply = decode(document, type=_Reply)
    if reply.is_truncated:
        decoded.warnings.add(_CUT)
    if reply.data:
        decoded.warnings.add(_MORE_PAGES)
    groups = [
        reply.spans or reply.data or [],
        reply.trace.spans,
        *(tree.spans for tree in reply.orphaned or ()),
    ]
    spans = [span for group in groups for span in (group.values() if isinstance(group, dict) else group)]
    read_list(spans or [document], decoded, is_whole=bool(spans))
