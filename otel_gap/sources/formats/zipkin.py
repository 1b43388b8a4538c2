"""Zipkin v2, where one span can come in several records, and a client and its server can share an id."""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import decode

from otel_gap import conventions
from otel_gap.sources import arrays, attributes
from otel_gap.sources.attributes import Origin
from otel_gap.sources.limits import MIB
from otel_gap.sources.spans import (
    CALENDAR_NS,
    NO_START,
    DecodedSpans,
    Document,
    Id,
    Span,
    check_times,
    from_micros,
)
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

_BROKERS = frozenset(("kafka", "rabbitmq", "jms", "activemq", "sqs", "pulsar", "rocketmq"))
_BUCKETS = 128


class _Endpoint(Struct, gc=False, rename="camel"):
    service_name: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None


class _Record(Struct, gc=False, rename="camel"):
    trace_id: Id
    id: Id
    parent_id: str | None = None
    name: str | None = None
    kind: str | None = None
    timestamp: int | float | None = None
    duration: int | float | None = None
    shared: bool | None = None
    local_endpoint: _Endpoint | None = None
    remote_endpoint: _Endpoint | None = None
    tags: dict[str, Any] | None = None
    binary_annotations: Any = None


def _convert(document: Document) -> Span:
    record = decode(document, type=_Record, strict=False)
    if record.binary_annotations is not None:
        raise ValueError("it is in Zipkin's v1 format: download it from /api/v2")
    tags, local = record.tags or {}, record.local_endpoint or _Endpoint()
    kind = attributes.kind_of(record.kind or ("server" if record.shared else None))
    if kind in (Kind.PRODUCER, Kind.CONSUMER):
        _name_the_broker(tags, record.remote_endpoint or _Endpoint())
    remote = record.remote_endpoint or _Endpoint()
    tags.setdefault("peer.address", remote.service_name or remote.ipv4 or remote.ipv6)
    scope = attributes.scope_in_tags(tags)
    start_ns = NO_START if record.timestamp is None else from_micros(record.timestamp)
    return Span(
        trace_id=arrays.clean_id(record.trace_id),
        span_id=arrays.clean_id(record.id),
        parent_id=arrays.clean_id(record.parent_id or ""),
        name=record.name or "",
        kind=kind,
        start_ns=start_ns,
        end_ns=None if record.duration is None else max(start_ns, 0) + from_micros(record.duration),
        error=attributes.error_in_tags(tags),
        origin=attributes.origin_of({"ip": local.ipv4 or local.ipv6, **tags}, scope, local.service_name),
        attributes=tags,
    )


def _name_the_broker(tags: dict[str, Any], remote: _Endpoint) -> None:
    """Brave has its own names for these."""
    if "kafka.topic" in tags:
        tags.setdefault(conventions.MESSAGING_SYSTEM, "kafka")
        tags.setdefault("message_bus.destination", tags["kafka.topic"])
    elif remote.service_name in _BROKERS:
        tags.setdefault(conventions.MESSAGING_SYSTEM, remote.service_name)


def read(document: Document, decoded: DecodedSpans) -> None:
    def hold(record: Document) -> None:
        span = _convert(record)
        if span.start_ns != NO_START:
            check_times(span.start_ns, span.end_ns)
        elif abs(span.end_ns or 0) > CALENDAR_NS:  # a duration, until another record gives the start
            raise ValueError("it has no start time, and lasts for years")
        decoded.zipkin.append(span)

    decoded.each([document], hold)


class Pending:
    """Records wait here, on disk if they are many, since any later file can hold more of their span."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(32 * MIB)  # noqa: SIM115 (see `close`)
        self._offsets: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, records: Iterable[Span]) -> None:
        buckets = defaultdict(list)
        for record in records:
            buckets[zlib.crc32(record.trace_id[-16:].encode()) % _BUCKETS].append(record)
        for bucket, members in buckets.items():
            self._offsets[bucket].append(self._file.tell())
            pickle.dump(msgspec.json.encode(members), self._file)

    def traces(self) -> Iterator[tuple[list[Span], list[Span]]]:
        """Each trace's spans, and those of them that never got a start time."""
        for offsets in self._offsets.values():
            traces = defaultdict(list)
            for offset in offsets:
                self._file.seek(offset)
                for record in msgspec.json.decode(pickle.load(self._file), type=list[Span]):
                    traces[
                        record.trace_id.zfill(32) if len(record.trace_id) == 16 else record.trace_id
                    ].append(record)
            for records in traces.values():
                spans = _resolve(records)
                timed = [span for span in spans if span.start_ns != NO_START]
                yield timed, [span for span in spans if span.start_ns == NO_START]

    def close(self) -> None:
        self._file.close()


def _same_host(one: Origin, other: Origin) -> bool:
    return (one.service == other.service or UNKNOWN_SERVICE in (one.service, other.service)) and (
        one.instance == other.instance or None in (one.instance, other.instance)
    )


def _merge(span: Span, part: Span) -> None:
    if span.start_ns == NO_START:
        if span.end_ns is not None and part.start_ns != NO_START:
            span.end_ns += part.start_ns
        span.start_ns = part.start_ns
    if span.end_ns is None and part.end_ns is not None:
        span.end_ns = part.end_ns + (max(span.start_ns, 0) if part.start_ns == NO_START else 0)
    span.name = span.name or part.name
    span.parent_id = span.parent_id or part.parent_id
    span.error |= part.error
    service = part.origin.service if span.origin.service == UNKNOWN_SERVICE else span.origin.service
    known = (a or b for a, b in zip(span.origin, part.origin, strict=True))
    span.origin = Origin._make(known)._replace(service=service)
    span.attributes = {**part.attributes, **{k: v for k, v in span.attributes.items() if v is not None}}


def _sides(records: list[Span]) -> list[Span]:
    """The spans that one id's records make up, the caller's first."""
    sides: dict[tuple[int, str, str | None], Span] = {}
    # The fullest records come first, so that the others have something to join.
    records.sort(
        key=lambda r: (
            not r.kind,
            r.end_ns is None,
            r.origin.instance is None,
            r.origin.service == UNKNOWN_SERVICE,
        )
    )
    latest: dict[int, Span] = {}
    for record in records:
        key = (record.kind, record.origin.service, record.origin.instance)
        candidates = [side for kind, side in latest.items() if record.kind in (kind, Kind.UNSPECIFIED)]
        side = sides.get(key) or next((s for s in candidates if _same_host(s.origin, record.origin)), None)
        if side is None and not record.kind and candidates:
            side = candidates[0]
        if side is None:
            sides[key] = latest[record.kind] = record
        else:
            _merge(side, record)
    return sorted(sides.values(), key=lambda side: (side.kind in (Kind.SERVER, Kind.CONSUMER), side.start_ns))


def _resolve(records: list[Span]) -> list[Span]:
    """One trace's spans, each with an id of its own. A shared id stays with the caller."""
    by_id = defaultdict(list)
    for record in records:
        by_id[record.span_id].append(record)
    if len(by_id) == len(records):
        return records
    spans: list[Span] = []
    callees: dict[str, dict[tuple[str, str | None] | None, Span]] = {}
    callers: dict[str, Span] = {}
    for shared_id, group in by_id.items():
        caller, *others = _sides(group) if len(group) > 1 else group
        spans += [caller, *others]
        for number, callee in enumerate(others, 1):
            callee.span_id = f"{shared_id}.{number}"
            hosts = callees.setdefault(shared_id, {None: callee})
            hosts.setdefault(callee.origin[:2], callee)
            if callee.kind != caller.kind:
                caller.parent_id, callee.parent_id = caller.parent_id or callee.parent_id, shared_id
        callers[shared_id] = caller
    for span in spans:
        if (hosts := callees.get(span.parent_id, {})) and not span.span_id.startswith(f"{span.parent_id}."):
            # A child of a shared id ran on the callee, unless it plainly ran beside the caller.
            if own := hosts.get(span.origin[:2]):
                span.parent_id = own.span_id
            elif span.origin.service == hosts[None].origin.service or not _same_host(
                span.origin, callers[span.parent_id].origin
            ):
                span.parent_id = hosts[None].span_id
    return spans
