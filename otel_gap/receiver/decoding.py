"""Decodes one export request within a bound on memory, whatever it holds.

Two bytes of protobuf or JSON can become hundreds in memory, so the size of a request is no such bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from otel_gap import conventions
from otel_gap.analysis.arrays import group_rows
from otel_gap.receiver.splitting import TooMany, split_request
from otel_gap.sources import attributes, raw_attributes
from otel_gap.sources.attributes import Attributes, Origin
from otel_gap.sources.formats import otlp_json, otlp_proto
from otel_gap.sources.otlp_columns import RequestBuilder
from otel_gap.sources.spans import BAD_JSON, DecodedSpans
from otel_gap.span_table import LABEL

LABELS = "labels"  # the column that follows the span table's: the chosen resource attributes, as a JSON list
_MAX_CHARACTERS = 1024  # of a name; the analysis copies it into the key of every group
_BYTES_PER_SPAN, _BYTES_PER_JSON_VALUE = 256, 32  # of the room that a request is given
_BYTES_PER_NAME, _COPIES_OF_NAME = 2500, 12
_NAMES = ["name", "route", "service", "namespace", "environment"]
_PIECES_AT_ONCE = 3
_MARK = "\x1e"  # JSON text never holds it


class DecodedRequest(NamedTuple):
    """The spans of one export request."""

    spans: DecodedSpans
    own_spans: int  # those that a receiver exported, which are left out


class _WithLabels(RequestBuilder[Any]):
    """A mixin for the OTLP readers that keeps the resource attributes of `--label`.

    It carries them in the `version` column, from which `_with_labels` takes them.
    """

    keys: Sequence[str] = ()
    own_spans = 0

    def _labelled(self, origin: Origin, resource: Attributes) -> Origin:
        values = [(attributes.first(resource, key) or "")[:_MAX_CHARACTERS] for key in self.keys]
        return origin._replace(version=f"{msgspec.json.encode(values).decode()}{_MARK}{origin.version or ''}")

    def _add_group(self, origin: Origin, group: Sequence[Any]) -> None:
        if origin.scope == conventions.SERVE_SCOPE:
            self.own_spans += len(group)
        else:
            super()._add_group(origin, group)


class _Protobuf(_WithLabels, otlp_proto.ProtoRequests):
    """The reader of OTLP protobuf, with labels."""

    def _read_origin(self, resource: bytes, scope: str) -> Origin:
        origin = super()._read_origin(resource, scope)
        if not self.keys:
            return origin
        pairs = Resource.FromString(resource).attributes
        return self._labelled(origin, {p.key: otlp_proto.plain(p.value) for p in pairs if p.key in self.keys})


class _Json(_WithLabels, otlp_json.JsonRequests):
    """The reader of OTLP JSON, with labels."""

    def _read_origin(self, resource: bytes, scope: str | None) -> Origin:
        origin = super()._read_origin(resource, scope)
        return self._labelled(origin, raw_attributes.read(resource, otlp_json.plain)) if self.keys else origin


@dataclass(frozen=True)
class Decoder:
    """Turns a request's body into spans.

    It raises `InputError` for a malformed request, and `TooMany` for one too large for `room` bytes.
    """

    is_json: bool
    label_keys: tuple[str, ...]
    room: int

    def __call__(self, body: bytes) -> DecodedRequest:
        decoded = DecodedSpans()
        builder = (_Json if self.is_json else _Protobuf)(decoded)
        builder.keys = self.label_keys
        if self.is_json:
            builder.add_request(self._counted(body), "OTLP JSON", BAD_JSON)
        else:
            builder.add_request(self._pieces(body, builder, decoded), "OTLP protobuf", (DecodeError,))
        decoded.batches = [_shortened(_with_labels(b) if self.label_keys else b) for b in decoded.batches]
        if _has_too_many_names(decoded.batches, self.room):
            raise TooMany("too many different span names")
        return DecodedRequest(decoded, builder.own_spans)

    def _pieces(self, body: bytes, builder: _WithLabels, decoded: DecodedSpans) -> Iterator[bytes]:
        limit = self.room // _BYTES_PER_SPAN
        for number, piece in enumerate(split_request(body, limit), 1):
            yield piece
            if number % _PIECES_AT_ONCE == 0:
                builder.flush()  # until then it holds them parsed
                if sum(len(batch["links"].values) for batch in decoded.batches) > limit:
                    raise TooMany(f"more than {limit:,} links")

    def _counted(self, body: bytes) -> Iterator[bytes]:
        if len(body) > self.room // 2:  # one wide character makes a text four times as large
            raise TooMany(f"more than {self.room >> 21} MiB of JSON")
        limit = self.room // _BYTES_PER_JSON_VALUE
        if len(body) > limit and sum(map(body.count, (b",", b"{", b"["))) > limit:
            raise TooMany(f"more than {limit:,} JSON values")
        yield body


def _relabelled(column: pa.DictionaryArray, texts: pa.Array) -> pa.Array:
    """With these texts, which may repeat or be null, in place of its dictionary."""
    return texts.dictionary_encode().take(column.indices)


def _with_labels(batch: pa.RecordBatch) -> pa.RecordBatch:
    column = batch["version"]
    parts = pc.split_pattern(column.dictionary, _MARK, max_splits=1)
    labels, version = pc.list_element(parts, 0), pc.list_element(parts, 1)
    version = _relabelled(column, pc.if_else(pc.equal(version, ""), None, version))
    batch = batch.set_column(batch.schema.get_field_index("version"), "version", version)
    return batch.append_column(LABELS, _relabelled(column, labels))


def _longest(column: pa.DictionaryArray) -> int:
    if column.dictionary.nbytes <= _MAX_CHARACTERS // 8:
        return int(column.dictionary.nbytes)
    return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)


def _shortened(batch: pa.RecordBatch) -> pa.RecordBatch:
    for place, (field, column) in enumerate(zip(batch.schema, batch.columns, strict=True)):
        if field.type == LABEL and field.name != LABELS and _longest(column) > _MAX_CHARACTERS:
            texts = pc.utf8_slice_codeunits(column.dictionary, 0, _MAX_CHARACTERS)
            batch = batch.set_column(place, field, _relabelled(column, texts))
    return batch


def _has_too_many_names(batches: list[pa.RecordBatch], room: int) -> bool:
    """Each can become an endpoint and a finding, whose keys hold its service's names too."""
    text = sum(max((_longest(batch[name]) for batch in batches), default=0) for name in _NAMES)
    if sum(map(len, batches)) * (_BYTES_PER_NAME + _COPIES_OF_NAME * text) <= room:
        return False
    names = pa.Table.from_batches([batch.select(_NAMES) for batch in batches]).unify_dictionaries()
    columns = [column.combine_chunks() for column in names.columns]
    codes = [column.indices.fill_null(-1).to_numpy() for column in columns]
    rows = group_rows(*codes)[1]
    text = sum(
        pc.sum(pc.binary_length(c.dictionary).take(c.indices.take(rows))).as_py() or 0 for c in columns
    )
    return bool(len(rows) * _BYTES_PER_NAME + _COPIES_OF_NAME * text > room)
