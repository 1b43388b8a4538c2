"""AWS X-Ray's segment documents, alone or in the reply of `batch-get-traces`.

- A segment is a SERVER span of the service that it names, called `METHOD /path` if it has a request. A
  subsegment is a CLIENT span in the namespaces `aws` and `remote`, and otherwise INTERNAL.
- Annotations and `default` metadata are attributes. With `messaging.system`, the span produces or consumes.
- `fault` is an error. So is `error`, a 4xx, but not on the server's side.
- An inferred segment has no gaps, and one in progress has no end. Lambda's own segment is called
  `Lambda.Invoke`; its caller does not wait for it if it answered 202.
"""

import re
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.attributes import Origin, first
from otel_gap.sources.spans import BAD_JSON, DecodedSpans, Document, Id, Span, check_times, reason_of
from otel_gap.sources.vendor_fields import flattened, from_seconds, with_dots
from otel_gap.span_table import Kind

_TRACE_ID = re.compile(r"1-([0-9a-f]{8})-([0-9a-f]{24})")
_URL = re.compile(r"(?:[^/?#]*//)?(?:[^/?#]*@)?([^/?#:]*)[^/?#]*([^?#]*)")
_LANGUAGES = {"node": "nodejs", "python": "python", "java": "java", "go": "go", "ruby": "ruby"}
_LAMBDA = "AWS::Lambda"  # the service's own segment, around that of the function
_UNKNOWN_ORIGIN = attributes.origin_of({}, None)
_CUT = "X-Ray's size limit cut a trace: its missing spans can look like gaps"


class _Link(Struct):
    """A segment's link."""

    trace_id: str
    id: str


class _Segment(Struct):
    """A segment or a subsegment."""

    id: Id
    start_time: float
    end_time: float | None = None
    name: str | None = None
    trace_id: str = ""
    parent_id: str | None = None
    type: str | None = None
    namespace: str | None = None
    origin: str | None = None
    inferred: bool = False
    fault: bool = False
    error: bool = False
    http: dict[str, Any] | None = None
    aws: dict[str, Any] | None = None
    sql: dict[str, Any] | None = None
    service: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    links: list[_Link] | None = None
    subsegments: list[Raw] | None = None


class _Stored(Struct):
    """A segment from the API, whose document is JSON in a string."""

    document: Raw = field(name="Document", default=Raw(b"null"))


class _Reply(Struct, rename="pascal"):
    """One trace from the API."""

    segments: list[_Stored] | None = None
    limit_exceeded: bool | None = None


def _trace_id(text: str) -> str:
    """The same trace's id in OpenTelemetry."""
    return "".join(match.groups()) if (match := _TRACE_ID.fullmatch(text)) else text


def _attributes(segment: _Segment) -> dict[str, Any]:
    """OpenTelemetry's exporter keeps a span's attributes as annotations, or as `default` metadata."""
    recorded = (segment.metadata or {}).get("default")
    values = with_dots(segment.annotations or {}) | (recorded if isinstance(recorded, dict) else {})
    known = {"url.full": first(flattened(segment.http or {}), "request.url")}
    if segment.sql:
        address = _URL.match(first(segment.sql, "url", "connection_string") or "")
        known |= {"db.system": first(segment.sql, "database_type"), "server.address": address and address[1]}
    elif segment.namespace == "aws":
        known |= {"rpc.system": "aws-api", "peer.service": segment.name}
    return {key: value for key, value in known.items() if value} | values


def _origin(segment: _Segment, values: dict[str, Any]) -> Origin:
    aws, service = flattened(segment.aws or {}), segment.service or {}
    words = re.findall(r"[a-z]+", (first(aws, "xray.sdk") or "").lower())  # such as "X-Ray for Java"
    resource = {
        "service.version": service.get("version"),
        "container.id": first(aws, "eks.pod", "ecs.container", "ec2.instance_id"),
        "deployment.environment": first(aws, "elastic_beanstalk.environment_name"),
        "telemetry.sdk.language": next(filter(None, map(_LANGUAGES.get, words)), None),
        **{key.removeprefix("otel.resource."): values[key] for key in values if "otel.resource." in key},
    }
    return attributes.origin_of(resource, None, segment.name)


def _kind(segment: _Segment, values: dict[str, Any], is_entry: bool) -> Kind:
    if segment.inferred:  # X-Ray's copy of a call to something untraced, which has no time to explain
        return Kind.UNSPECIFIED
    if conventions.MESSAGING_SYSTEM in values:
        operation = first(values, *conventions.MESSAGING_OPERATIONS)
        return Kind.CONSUMER if is_entry or operation in ("receive", "process") else Kind.PRODUCER
    if is_entry:
        return Kind.SERVER
    return Kind.CLIENT if segment.namespace in ("aws", "remote") else Kind.INTERNAL


def _name(segment: _Segment, http: dict[str, Any], is_entry: bool) -> str:
    """A segment is named for its service, and a call to AWS for the service that it calls."""
    if segment.origin == _LAMBDA:  # under the function's name, each invocation would count twice
        return "Lambda.Invoke"
    if operation := first(segment.aws or {}, "operation"):
        return f"{segment.name}.{operation}"
    method, url = first(http, "request.method"), _URL.match(first(http, "request.url") or "")
    return f"{method} {url[2] or '/'}" if is_entry and method and url and url[0] else segment.name or ""


def _convert(segment: _Segment, outer: Span | None) -> Span:
    if not (trace_id := outer.trace_id if outer else _trace_id(segment.trace_id)):
        raise ValueError("it has no trace id")
    values, http = _attributes(segment), flattened(segment.http or {})
    is_entry = outer is None and segment.type != "subsegment"
    origin = _origin(segment, values) if is_entry else outer.origin if outer else _UNKNOWN_ORIGIN
    is_queued = segment.origin == _LAMBDA and http.get("response.status") == 202  # nobody waits for it
    span = Span(
        trace_id=trace_id,
        span_id=segment.id,
        parent_id=outer.span_id if outer else segment.parent_id or "",
        follows_from=is_queued,
        name=_name(segment, http, is_entry),
        kind=Kind.CONSUMER if is_queued else _kind(segment, values, is_entry),
        start_ns=from_seconds(segment.start_time),
        end_ns=None if segment.end_time is None else from_seconds(segment.end_time),
        error=segment.fault or (segment.error and not is_entry),  # `error` is a 4xx, the caller's mistake
        origin=origin,
        attributes=values,
        links=[(_trace_id(link.trace_id), link.id) for link in segment.links or ()],
    )
    check_times(span.start_ns, span.end_ns)
    return span


class _Segments:
    """Holds back what later documents complete: spans in progress, and subsegments sent on their own."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        self._origins: dict[tuple[str, str], Origin] = {}
        self._ended: set[tuple[str, str]] = set()
        self._held: list[Span] = []

    def add(self, document: Document) -> None:
        pending: list[tuple[Document, Span | None]] = [(document, None)]
        while pending:
            text, outer = pending.pop()
            try:
                segment = decode(text, type=_Segment, strict=False)
                span = _convert(segment, outer)
            except (ValueError, OverflowError, *BAD_JSON) as error:
                self._decoded.skip(f"a segment: {reason_of(error)}")
                continue
            pending += [(each, span) for each in reversed(segment.subsegments or ())]
            self._take(span)

    def _take(self, span: Span) -> None:
        key = span.trace_id, span.span_id
        if span.origin is not _UNKNOWN_ORIGIN:
            self._origins[key] = span.origin
        if span.end_ns is not None:
            self._ended.add(key)
        if span.origin is _UNKNOWN_ORIGIN or span.end_ns is None:
            self._held.append(span)
        else:
            self._decoded.add(span)

    def flush(self) -> None:
        # In this order a parent comes before its children.
        for span in sorted(self._held, key=lambda span: (span.start_ns, -(span.end_ns or 2**63))):
            key = span.trace_id, span.span_id
            parent = self._origins.get((span.trace_id, span.parent_id), _UNKNOWN_ORIGIN)
            span.origin = self._origins.setdefault(key, parent)
            if span.end_ns is not None or key not in self._ended:
                self._decoded.add(span)


def read(document: Document, decoded: DecodedSpans) -> None:
    segments, reply = decoded.builder(_Segments), decode(document, type=_Reply)
    if reply.limit_exceeded:
        decoded.warnings.add(_CUT)
    if reply.segments is None:
        segments.add(document)
    for stored in reply.segments or ():
        is_text = memoryview(stored.document)[0] == ord('"')  # the API gives a text, the console an object
        segments.add(decode(stored.document, type=str).encode() if is_text else stored.document)
