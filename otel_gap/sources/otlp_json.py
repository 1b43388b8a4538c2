"""OTLP JSON, in the dialects of the specification, older SDKs, Tempo and Jaeger's API.

Most of an export is attributes, and few spans have one that matters here. So they stay raw bytes,
and are decoded only where a search finds a name of interest.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.attributes import NO_MESSAGING, Messaging, Origin
from otel_gap.sources.spans import BAD_JSON, BATCH_ROWS, Document, Harvest, Id, Nanos

__all__ = ["decode_request"]

Item = TypeVar("Item")
ROOT_KEYS = frozenset(("resourceSpans", "resource_spans", "batches"))
_NO_ATTRIBUTES = Raw(b"[]")
_LARGE_DOCUMENT = 32 << 20  # its spans are decoded a batch at a time, to save memory
_SNAKE_CASE_KEY = re.compile(
    rb'"((?:resource|scope|instrumentation_library)_spans|instrumentation_library'
    rb'|(?:trace|span|parent_span)_id|(?:start|end)_time_unix_nano)"(?=\s*:)'
)


class _Status(Struct, gc=False):
    code: int | str | None = 0


class _Link(Struct, gc=False, rename="camel"):
    trace_id: str | None = None
    span_id: str | None = None


class _Span(Struct, gc=False, rename="camel"):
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
    name: str | None = None


class _ScopeSpans(Struct, Generic[Item], gc=False, rename="camel"):
    scope: _Scope | None = None
    instrumentation_library: _Scope | None = None
    spans: list[Item] | None = None


class _Resource(Struct, gc=False):
    attributes: Raw = _NO_ATTRIBUTES


class _ResourceSpans(Struct, Generic[Item], gc=False, rename="camel"):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans[Item]] | None = None
    instrumentation_library_spans: list[_ScopeSpans[Item]] | None = None


class _Request(Struct, Generic[Item], gc=False, rename="camel"):
    resource_spans: list[_ResourceSpans[Item]] | None = None
    batches: list[_ResourceSpans[Item]] | None = None


class _Attribute(Struct, gc=False):
    key: str = ""
    value: Any = None


def _plain(value: Any) -> Any:
    """An `AnyValue` without its wrapping."""
    if not isinstance(value, dict):
        return value
    for kind, content in value.items():
        if not isinstance(content, dict):
            if content is not None:
                return content
        elif isinstance(items := content.get("values"), list):
            if kind.startswith("array"):
                return [_plain(item) for item in items]
            return {
                str(item.get("key")): _plain(item.get("value")) for item in items if isinstance(item, dict)
            }
    return None


def _camel_case(match: re.Match[bytes]) -> bytes:
    head, _, tail = match[1].partition(b"_")
    return b'"' + head + tail.title().replace(b"_", b"") + b'"'


class Requests:
    """Gathers the spans of many requests, and turns them into columns all at once."""

    def __init__(self, harvest: Harvest) -> None:
        self._harvest = harvest
        self._whole = Decoder(_Request[_Span], strict=False).decode
        self._outline = Decoder(_Request[Raw], strict=False).decode
        self._one_span = Decoder(_Span, strict=False).decode
        self._pairs = Decoder(list[_Attribute] | dict[str, Any] | None).decode
        self._origins: dict[tuple[bytes, str | None], Origin] = {}
        self._spans: list[_Span] = []
        self._runs: list[tuple[Origin, int, int]] = []  # with its number of spans, and its place

    def add_regular(self, document: Document) -> bool:
        """Take a request with spans in which nothing is amiss. Leave any other, and say so."""
        if len(document) > _LARGE_DOCUMENT:
            return False
        try:
            groups = list(self._groups(self._whole(document)))
        except BAD_JSON:
            return False
        for origin, group in groups:
            self._append(origin, group)
        return bool(groups)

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
                    self._append(origin, [self._one_span(raw)])
                except msgspec.ValidationError as error:
                    self._harvest.skip(f"span {number}: {spans.reason_of(error)}")

    def _groups(self, request: _Request[Item]) -> Iterator[tuple[Origin, list[Item]]]:
        for resource_spans in request.resource_spans or request.batches or ():
            resource = bytes((resource_spans.resource or _Resource()).attributes)
            for group in resource_spans.scope_spans or resource_spans.instrumentation_library_spans or ():
                scope = (group.scope or group.instrumentation_library or _Scope()).name
                if (origin := self._origins.get((resource, scope))) is None:
                    origin = attributes.origin_of(self._attributes(resource), scope)
                    self._origins[resource, scope] = origin
                if group.spans:
                    yield origin, group.spans

    def _attributes(self, raw: bytes) -> dict[str, Any]:
        pairs = self._pairs(raw) or {}
        if isinstance(pairs, dict):
            return pairs
        return {pair.key: _plain(pair.value) for pair in pairs}

    def _append(self, origin: Origin, group: list[_Span]) -> None:
        self._spans += group
        self._runs.append((origin, len(group), self._harvest.place))
        if len(self._spans) >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        if not (rows := self._spans):
            return
        origins, counts, places = zip(*self._runs, strict=True)
        self._spans, self._runs = [], []
        distinct, run_codes = arrays.factorize(origins)
        origin_codes = np.repeat(run_codes, counts)
        ours = np.array([origin.scope == conventions.SCOPE for origin in distinct])[origin_codes]
        starts = np.array([row.start_time_unix_nano for row in rows], np.int64)
        ends = np.array([row.end_time_unix_nano or 0 for row in rows], np.int64)
        kinds, kind_codes = arrays.factorize([row.kind for row in rows])
        statuses, status_codes = arrays.factorize([row.status and row.status.code for row in rows])
        bad = dict.fromkeys(
            np.flatnonzero((starts == 0) & (ends > spans.CALENDAR_NS)), "it has no start time"
        )
        batch = spans.assemble(
            {
                "trace_id": arrays.ids([row.trace_id for row in rows]),
                "span_id": arrays.ids([row.span_id for row in rows]),
                "parent_id": arrays.ids([row.parent_span_id or "" for row in rows], optional=True),
                "follows_from": arrays.flags(np.zeros(len(rows), np.bool_)),
                "name": arrays.labels(*arrays.factorize([row.name or "" for row in rows])),
                "kind": arrays.numbers(np.array(list(map(attributes.kind_of, kinds)), np.int8)[kind_codes]),
                "start_ns": arrays.numbers(starts),
                "end_ns": arrays.numbers(ends, ends > 0),
                "error": arrays.flags(np.array(list(map(attributes.is_error, statuses)))[status_codes]),
                **arrays.grouped_labels(Origin._fields, distinct, origin_codes),
                **self._attribute_columns([row.attributes for row in rows], ours, bad),
                "links": _links(rows),
            }
        )
        if bad:
            place_of = np.repeat(places, counts)
            for row, reason in sorted(bad.items()):
                self._harvest.skipped.add(int(place_of[row]), f"span {rows[row].span_id[:32]}: {reason}")
            batch = batch.filter(arrays.flags([row not in bad for row in range(len(rows))]))
        self._harvest.batches.append(batch)

    def _attribute_columns(self, raws: list[Raw], ours: arrays.Mask, bad: dict[Any, str]) -> dict[str, Any]:
        wanted = np.flatnonzero(ours | _mention_a_marker(raws))
        distinct, codes = arrays.factorize([bytes(raws[row]) for row in wanted.tolist()])
        messaging, decoded = [NO_MESSAGING], []
        for code, raw in enumerate(distinct):
            try:
                values = self._attributes(raw)
            except BAD_JSON as error:
                values = {}
                bad.update(dict.fromkeys(wanted[codes == code], f"its attributes: {spans.reason_of(error)}"))
            messaging.append(attributes.messaging_of(values))
            decoded.append(values)
        messaging_codes = np.zeros(len(raws), np.int32)
        messaging_codes[wanted] = codes + 1
        prefix = conventions.ATTRIBUTE_PREFIX.encode()
        detailed = ours[wanted] | np.array([prefix in raw for raw in distinct], np.bool_)[codes]
        details = {
            row: attributes.details_of(decoded[code], conventions.SCOPE if ours[row] else None)
            for row, code in zip(wanted[detailed].tolist(), codes[detailed].tolist(), strict=True)
        }
        return {
            **arrays.grouped_labels(Messaging._fields, messaging, messaging_codes),
            "details": arrays.details(len(raws), {row: d for row, d in details.items() if d is not None}),
        }


def _mention_a_marker(raws: Sequence[Raw]) -> arrays.Mask:
    """One search through all the spans' attributes is far quicker than one for each span."""
    joined = b"".join(raws)
    ends = np.cumsum(arrays.lengths_of(raws))
    found = np.zeros(len(raws), np.bool_)
    for marker in attributes.MARKERS:
        parts = joined.split(marker.encode())
        positions = np.cumsum(arrays.lengths_of(parts[:-1]) + len(marker))
        found[np.searchsorted(ends, positions)] = True
    return found


def _links(rows: list[_Span]) -> pa.Array:
    linked = {
        i: [(link.trace_id, link.span_id) for link in row.links if link.trace_id and link.span_id]
        for i, row in enumerate(rows)
        if row.links
    }
    return arrays.links(len(rows), linked)


def decode_request(body: bytes) -> pa.RecordBatch:
    """The spans of one export request, less any that lack an id or a start.

    Raises `InputError` if the body is no such request.
    """
    harvest = Harvest()
    requests = Requests(harvest)
    try:
        requests.add(body)
    except BAD_JSON as error:
        raise InputError(f"not an OTLP JSON request: {spans.reason_of(error)}") from None
    requests.flush()
    if harvest.skipped.count and not any(harvest.batches):
        raise InputError(f"no valid span in the OTLP JSON request: {harvest.skipped.first[0][1]}")
    return pa.concat_batches(harvest.batches) if harvest.batches else spans.to_batch([])
