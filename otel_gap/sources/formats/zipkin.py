"""Zipkin v2. Its records become spans in `shared_spans`, once every source has been read.

One span's records are merged, even across files. Where a client and a server share an id, the server becomes
the child `ID.1`.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_gap import conventions
from otel_gap.sources import arrays, attributes, times
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.column_builder import ColumnBuilder, GrowingColumns, nanos_of_micros
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.spans import BAD_JSON, CALENDAR_NS, MAX_REGULAR_BYTES, DecodedSpans, Document, Id
from otel_gap.sources.times import ABSENT
from otel_gap.span_table import Kind

_BROKERS = frozenset(("kafka", "rabbitmq", "jms", "activemq", "sqs", "pulsar", "rocketmq"))


class _Endpoint(Struct, gc=False, frozen=True, rename="camel"):
    """A span's own host, or its peer."""

    service_name: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None


class _Record(Struct, gc=False, kw_only=True, rename="camel"):
    """One Zipkin record, which may be only a part of a span."""

    # In the order that Zipkin writes them, which is the order that decodes fastest.
    trace_id: Id
    parent_id: str | None = None
    id: Id
    kind: str | None = None
    name: str | None = None
    timestamp: int | float | None = None
    duration: int | float | None = None
    local_endpoint: _Endpoint | None = None
    remote_endpoint: _Endpoint | None = None
    tags: Raw = Raw(b"{}")
    shared: bool | None = None
    binary_annotations: None = None


_regular = Decoder(_Record | list[_Record], strict=False).decode_lines
_one_record = Decoder(_Record, strict=False).decode


def _endpoints(columns: GrowingColumns, name: str) -> tuple[TextColumn, TextColumn]:
    """Their services and their addresses."""
    distinct, codes = columns.factors[name].result()
    services = TextColumn([each and each.service_name for each in distinct], codes)
    return services, TextColumn([each and (each.ipv4 or each.ipv6) for each in distinct], codes)


class _Builder(ColumnBuilder[_Record]):
    """Collects Zipkin's records into columns."""

    def _take_apart(self, rows: list[_Record], columns: GrowingColumns) -> None:
        fields = zip(*map(astuple, rows), strict=True)
        traces, parents, ids, kinds, names, starts, durations, local, remote, tags, shared, _ = fields
        if any(shared):
            kinds = tuple(
                kind or ("SERVER" if flag else None) for kind, flag in zip(kinds, shared, strict=True)
            )
        columns.trace_ids.extend(traces)
        columns.span_ids.extend(ids)
        columns.parent_ids.extend(parents)
        for name, values in (("name", names), ("kind", kinds), ("local", local), ("remote", remote)):
            columns.factors[name].extend(values)
        columns.numbers["start"].append(nanos_of_micros(starts))
        columns.numbers["duration"].append(nanos_of_micros(durations))
        columns.attributes.extend(tags)

    def _finish(self, columns: GrowingColumns) -> tuple[dict[str, Any], AttributeColumns]:
        tags = columns.attributes.columns(columns.bad)
        kinds = columns.labels("kind").each(attributes.kind_of, np.int8)
        (service, address), (peer, peer_address) = (_endpoints(columns, name) for name in ("local", "remote"))
        tags.set_default("ip", address)
        tags.set_default("peer.address", peer.otherwise(peer_address))
        # Brave has its own names for these.
        is_messaging = (kinds == Kind.PRODUCER) | (kinds == Kind.CONSUMER)
        topic = tags.first("kafka.topic").where(is_messaging)
        broker = peer.map(lambda name: name if name in _BROKERS else None).where(is_messaging)
        tags.set_default("message_bus.destination", topic)
        tags.set_default(conventions.MESSAGING_SYSTEM, topic.map(lambda _: "kafka").otherwise(broker))
        origin = tags.origin_columns()
        starts, durations = columns.joined("start"), columns.joined("duration")
        # A record with no start only adds to another. Until they meet, its end is its duration.
        is_part = (starts == ABSENT) & ((durations == ABSENT) | (np.abs(durations / CALENDAR_NS) < 1))
        return {
            "name": columns.labels("name"),
            "kind": kinds,
            "error": arrays.flags(tags.errors_in_tags()),
            **columns.times(starts, times.ends_of(starts, durations), exempt=is_part),
            **origin,
            "service": service.otherwise(origin["service"]),
        }, tags

    def _keep(self, batch: pa.RecordBatch) -> None:
        self._decoded.zipkin.append(batch)


def read_regular(text: Document, decoded: DecodedSpans) -> bool:
    records: list[_Record] = []
    try:
        for found in _regular(text) if len(text) <= MAX_REGULAR_BYTES else ():
            records += found if isinstance(found, list) else (found,)
    except BAD_JSON:
        return False
    decoded.builder(_Builder).append(records)
    return bool(records)


def read(document: Document, decoded: DecodedSpans) -> None:
    if b'"binaryAnnotations"' in bytes(document):
        decoded.skip("it is in Zipkin's v1 format: download it from /api/v2")
    else:
        decoded.builder(_Builder).append([_one_record(document)])
