"""OTLP protobuf: one request, or several written one after another."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gap.sources import attributes, limits
from otel_gap.sources.attributes import Origin
from otel_gap.sources.otlp_columns import Gatherer
from otel_gap.sources.spans import Harvest, Skipped
from otel_gap.sources.streams import Stream

__all__ = ["decode_request"]

_RESOURCE_SPANS_TAG = b"\x0a"
_LEGACY_SCOPE_SPANS = 1000  # the field's number while it was `instrumentation_library_spans`


@cache
def _request_class() -> Any:
    """OTLP's own schema, but with what is costly or may be malformed left as bytes."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    schema = descriptor_pb2.FileDescriptorProto.FromString(trace_pb2.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in schema.message_type}
    for field in [*messages["Span"].field, *messages["ResourceSpans"].field]:
        if field.name in ("name", "trace_state", "attributes", "events", "resource"):
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
    messages["ResourceSpans"].ClearField("reserved_range")
    messages["ResourceSpans"].field.add(
        name="legacy_spans",
        number=_LEGACY_SCOPE_SPANS,
        label=field.LABEL_REPEATED,
        type=field.TYPE_MESSAGE,
        type_name=f".{schema.package}.ScopeSpans",
    )
    pool.AddSerializedFile(schema.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{schema.package}.TracesData"))


def _plain(value: common_pb2.AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: _plain(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return value.bytes_value.hex()
    return kind and getattr(value, kind)


class _Pairs(dict[bytes, tuple[str, Any]]):
    """Decodes each distinct attribute once."""

    def __missing__(self, raw: bytes) -> tuple[str, Any]:
        try:
            pair = common_pb2.KeyValue.FromString(raw)
        except DecodeError as error:
            raise ValueError(str(error)) from None
        return self.setdefault(raw, (pair.key, _plain(pair.value)))


class Requests(Gatherer[Any]):
    def __init__(self, harvest: Harvest) -> None:
        super().__init__(harvest)
        self._pairs = _Pairs()
        self._origins: dict[tuple[bytes, str], Origin] = {}

    def add(self, document: bytes) -> None:
        for resource_spans in _request_class().FromString(document).resource_spans:
            for group in resource_spans.scope_spans or resource_spans.legacy_spans:
                rows = list(group.spans)
                # Metrics and logs parse under this schema too, but have nothing where a span has its times.
                if any(row.start_time_unix_nano or row.end_time_unix_nano for row in rows):
                    self._append(
                        self._origin(resource_spans.resource, group.scope.name), self._with_ids(rows)
                    )

    def _with_ids(self, rows: list[Any]) -> Sequence[Any]:
        good = [row for row in rows if row.trace_id and row.span_id]
        if len(good) < len(rows):
            self._harvest.skipped.add(self._harvest.place, "a span has no id", len(rows) - len(good))
        return good

    def _origin(self, resource: bytes, scope: str) -> Origin:
        if (origin := self._origins.get((resource, scope))) is None:
            pairs = resource_pb2.Resource.FromString(resource).attributes
            origin = attributes.origin_of({pair.key: _plain(pair.value) for pair in pairs}, scope)
            self._origins[resource, scope] = origin
        return origin

    def _add_columns(self, rows: list[Any]) -> None:
        pairs = [row.attributes[:] for row in rows]
        self._columns.extend(
            trace_ids=[row.trace_id.hex() for row in rows],
            span_ids=[row.span_id.hex() for row in rows],
            parent_ids=[row.parent_span_id.hex() for row in rows],
            names=[row.name for row in rows],
            kinds=[row.kind for row in rows],
            statuses=[row.status.code for row in rows],
            starts=[row.start_time_unix_nano for row in rows],
            ends=[row.end_time_unix_nano for row in rows],
            links={
                i: [(link.trace_id.hex(), link.span_id.hex()) for link in row.links if link.span_id]
                for i, row in enumerate(rows)
                if row.links
            },
            raw_attributes=list(map(b"".join, pairs)),
            attributes_at=lambda i: dict(map(self._pairs.__getitem__, pairs[i])),
        )


def decode_request(body: bytes, skipped: Skipped | None = None) -> pa.RecordBatch:
    """The spans of one export request, less any that lack an id or a start, which go to `skipped`.

    Raises `InputError` if the body is no such request, or none of its spans is valid.
    """
    return Requests.decode(body, skipped, "OTLP protobuf", (DecodeError,))


def split_requests(stream: Stream) -> Iterator[bytes]:
    """A request for each resource: requests in a row are one request, and may be any size."""
    while header := stream.read(1):
        size = 0
        for shift in range(0, 64, 7):
            header += stream.read(1)
            size |= (header[-1] & 0x7F) << shift
            if header[-1] < 0x80:
                break
        if not header.startswith(_RESOURCE_SPANS_TAG):
            stream.tear("what follows the last whole message is not OTLP protobuf")
            return
        if size > limits.RECORD_BYTES:
            raise limits.record_too_large()
        yield header + stream.read(size)
