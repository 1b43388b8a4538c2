"""OTLP protobuf: one request, or several written one after another."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gap.sources import arrays, attributes, limits
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.column_builder import GrowingColumns
from otel_gap.sources.detection import OpenSource
from otel_gap.sources.documents import Documents
from otel_gap.sources.otlp_columns import FOLLOWS_FROM, Link, RequestBuilder
from otel_gap.sources.spans import BAD_JSON, DecodedSpans, reason_of
from otel_gap.sources.streams import CHUNK_BYTES, Stream
from otel_gap.sources.workers import Pool

PLACE = "message"

_RESOURCE_SPANS_TAG = b"\x0a"
_LEGACY_SCOPE_SPANS = 1000  # the field's number while it was `instrumentation_library_spans`
_MAY_BE_MALFORMED = ("name", "trace_state", "attributes", "events", "status", "resource")
_UNPARSED = (*_MAY_BE_MALFORMED, "links")  # each list that is touched would become a Python object
# For each column, a value that no sound span has and that costs Python no new object.
_DIVIDER = {
    **dict.fromkeys(("trace_id", "span_id", "parent_span_id", "name", "status", "links"), b"\xff"),
    **dict.fromkeys(("kind", "start_time_unix_nano", "end_time_unix_nano"), 99),
}
_COLUMNS = tuple(_DIVIDER)
_END_OF_SPAN = b"\xff"  # among attributes


@cache
def _class_of(message: str, *as_bytes: str, repeated: Collection[str] = ()) -> Any:
    """OTLP's own schema, but with these fields left as bytes, and with lists for those `repeated`."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    schema = descriptor_pb2.FileDescriptorProto.FromString(trace_pb2.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in schema.message_type}
    for field in [*messages["Span"].field, *messages["ScopeSpans"].field, *messages["ResourceSpans"].field]:
        if field.name in as_bytes:
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
            if field.name == "links":
                field.label = field.LABEL_OPTIONAL  # only to see whether there are any
        if field.name in repeated:
            field.label = field.LABEL_REPEATED
    messages["ResourceSpans"].ClearField("reserved_range")
    messages["ResourceSpans"].field.add(
        name="legacy_spans",
        number=_LEGACY_SCOPE_SPANS,
        label=field.LABEL_REPEATED,
        type=field.TYPE_MESSAGE,
        type_name=f".{schema.package}.ScopeSpans",
    )
    pool.AddSerializedFile(schema.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{schema.package}.{message}"))


def plain(value: common_pb2.AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return {pair.key: plain(pair.value) for pair in value.kvlist_value.values}
        case "bytes_value":
            return value.bytes_value.hex()
    return kind and getattr(value, kind)


def _kept_pair(raw: bytes) -> tuple[str, Any] | None:
    """Raises `DecodeError`. The key nearly always comes first, so most pairs need not be parsed."""
    is_key_first = len(raw) > 1 and raw[0] == 0x0A and raw[1] < 0x80
    if raw == _END_OF_SPAN or (
        is_key_first and not attributes.is_kept(raw[2 : 2 + raw[1]].decode("latin-1"))
    ):
        return None
    pair = common_pb2.KeyValue.FromString(raw)
    return pair.key, plain(pair.value)


class ProtoRequests(RequestBuilder[Any]):
    """Collects the spans of OTLP protobuf requests into columns."""

    def __init__(self, decoded: DecodedSpans) -> None:
        super().__init__(decoded)
        self._pairs: list[bytes] = []  # those of the batch in the making, with a mark after each span's
        self._origins: dict[tuple[bytes, str], Origin] = {}

    def add(self, document: bytes) -> None:
        parsed, raw = (
            _class_of("TracesData", *each).FromString(document) for each in (_UNPARSED, ("spans", "resource"))
        )
        for (resource, group), (_, raw_group) in zip(_groups(parsed), _groups(raw), strict=True):
            spans = group.spans[:]
            # Metrics and logs parse under this schema too, but have nothing where a span has its times.
            if any(span.start_time_unix_nano or span.end_time_unix_nano for span in spans):
                rows = list(zip(spans, raw_group.spans[:], strict=True))
                self._add_group(self._origin(resource, group.scope.name), rows)

    def _origin(self, resource: bytes, scope: str) -> Origin:
        if (origin := self._origins.get((resource, scope))) is None:
            origin = self._origins[resource, scope] = self._read_origin(resource, scope)
        return origin

    def _read_origin(self, resource: bytes, scope: str) -> Origin:
        pairs = resource_pb2.Resource.FromString(resource).attributes
        return attributes.origin_of({pair.key: plain(pair.value) for pair in pairs}, scope)

    def _take_apart(self, rows: list[Any], columns: GrowingColumns) -> None:
        spans, raws = zip(*rows, strict=True)
        merged = _merged(raws)
        traces, ids, parents, names, statuses, links, kinds, starts, ends = _columns_of(spans, merged)
        self._pairs += _attributes_of(spans, merged)
        if not (all(traces) and all(ids)):
            for row, pair in enumerate(zip(traces, ids, strict=True), columns.size):
                if not all(pair):
                    columns.bad[row] = "a span has no id"
        code_of = {status: _status_code(status) for status in set(statuses)}
        self._extend(
            columns,
            trace_ids=list(map(bytes.hex, traces)),
            span_ids=list(map(bytes.hex, ids)),
            parent_ids=list(map(bytes.hex, parents)),
            names=names,
            kinds=kinds,
            statuses=list(map(code_of.__getitem__, statuses)),
            starts=starts,
            ends=ends,
            links={i: _links(raws[i]) for i in compress(range(len(rows)), links)},
        )

    def _attributes(self, columns: GrowingColumns) -> AttributeColumns:
        (distinct, codes), self._pairs = arrays.factorize(self._pairs), []
        rows = (codes == distinct.index(_END_OF_SPAN)).cumsum()
        pairs, malformed = {}, []
        for code, raw in enumerate(distinct):
            try:
                if pair := _kept_pair(raw):
                    pairs[code] = pair
            except DecodeError:
                malformed.append(code)
        columns.bad.update(
            dict.fromkeys(rows[np.isin(codes, malformed)].tolist(), "a span has bad attributes")
        )
        return AttributeColumns.of_pairs(columns.size, rows, codes, pairs)


def _merged(raws: Sequence[bytes]) -> Any:
    """Spans in a row parse as one with a list for each field, which is far quicker than asking each."""
    merged_class = _class_of("Span", *_UNPARSED, repeated=_COLUMNS)
    divider = merged_class(attributes=[_END_OF_SPAN], **{name: [mark] for name, mark in _DIVIDER.items()})
    try:
        return merged_class.FromString(divider.SerializeToString().join(raws))
    except DecodeError:  # a number came as bytes, which one span passes over
        return None


def _attributes_of(spans: Sequence[Any], merged: Any) -> list[bytes]:
    """The spans' attributes in a row, with `_END_OF_SPAN` after each span's."""
    if merged is not None and (found := merged.attributes[:]).count(_END_OF_SPAN) == len(spans) - 1:
        return [*found, _END_OF_SPAN]
    return [raw for span in spans for raw in (*filter(_END_OF_SPAN.__ne__, span.attributes), _END_OF_SPAN)]


def _columns_of(spans: Sequence[Any], merged: Any) -> Iterator[Sequence[Any]]:
    """A span may lack a field or repeat it, so a list serves only if it alternates with the dividers."""
    if merged is None:
        yield from (list(map(attrgetter(name), spans)) for name in _COLUMNS)
        return
    dividers = len(spans) - 1
    for name, mark in _DIVIDER.items():
        values = getattr(merged, name)
        if len(values) == dividers:
            yield [getattr(spans[0], name)] * len(spans)
        elif len(values) == dividers + len(spans) and values[1::2].count(mark) == dividers:
            yield values[::2]
        else:
            yield list(map(attrgetter(name), spans))


def _groups(request: Any) -> Iterator[tuple[bytes, Any]]:
    for resource_spans in request.resource_spans:
        for group in resource_spans.scope_spans or resource_spans.legacy_spans:
            yield resource_spans.resource, group


def _status_code(raw: bytes) -> int:
    try:
        return int(trace_pb2.Status.FromString(raw).code)
    except DecodeError:  # only an error has a message, and this one is not UTF-8
        return int(trace_pb2.Status.STATUS_CODE_ERROR)


def _links(raw: bytes) -> list[Link]:
    try:
        links = _class_of("Span", *_MAY_BE_MALFORMED).FromString(raw).links
    except DecodeError:
        return []
    return [
        (link.trace_id.hex(), link.span_id.hex(), FOLLOWS_FROM in link.SerializeToString())
        for link in links
        if link.span_id
    ]


def read(source: OpenSource) -> Iterator[DecodedSpans]:
    return read_messages(_split_requests(source.stream), source.pool)


def read_messages(messages: Iterator[bytes], pool: Pool) -> Iterator[DecodedSpans]:
    return pool.map(_decode_block, _blocks(messages), lambda block: sum(map(len, block)))


def _blocks(messages: Iterator[bytes]) -> Iterator[list[bytes]]:
    block, size = [], 0
    for message in messages:
        block.append(message)
        size += len(message) + 1
        if size >= CHUNK_BYTES // 2:
            yield block
            block, size = [], 0
    yield block


def _decode_block(block: list[bytes]) -> DecodedSpans:
    decoded = DecodedSpans()
    requests, documents = decoded.builder(ProtoRequests), Documents(decoded)
    for decoded.place, message in enumerate(block, 1):
        try:
            if message.startswith(b"{"):  # the Collector frames JSON too, when it compresses it
                documents.add(message)
            else:
                requests.add(message)
                decoded.recognised = True
        except DecodeError:
            decoded.skip("it is cut off, or is not OTLP protobuf")
        except BAD_JSON as error:
            decoded.skip(reason_of(error))
    decoded.flush()
    return decoded


def _split_requests(stream: Stream) -> Iterator[bytes]:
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
