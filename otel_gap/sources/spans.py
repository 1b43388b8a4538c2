"""What a format's reader hands over: batches of the span table, made of columns or of single spans."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeVar, cast

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.sources import arrays, limits
from otel_gap.sources.arrays import Codes, Mask
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Attributes, Origin
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.times import ABSENT, Times
from otel_gap.span_table import SCHEMA, UNKNOWN_SERVICE

Record = TypeVar("Record")
Document = bytes | memoryview | msgspec.Raw

Nanos = Annotated[int, msgspec.Meta(ge=0, le=limits.LATEST_NS)]
Id = Annotated[str, msgspec.Meta(min_length=1)]
BATCH_ROWS = 16_384
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
_PLACES_KEPT = 5
_VERSION_1_COLUMNS = 20
MAX_REGULAR_BYTES = 32 * limits.MIB  # the spans of a larger document are decoded in parts, to save memory
# Zero is a start only on a clock that begins with the trace. Beside a calendar time it is none.
CALENDAR_NS = 10**17


class Span(msgspec.Struct, gc=False, array_like=True, kw_only=True):
    """One span, for a format that is read span by span."""

    trace_id: str
    span_id: str
    parent_id: str  # empty or all zeros for a root
    name: str
    kind: int
    start_ns: int
    end_ns: int | None
    error: bool
    origin: Origin
    follows_from: bool = False
    attributes: Attributes = {}  # under OpenTelemetry's names; `attributes.SPAN_KEYS` says which are kept
    links: Sequence[tuple[str, str]] = ()


def assemble(columns: Mapping[str, Any], attributes: AttributeColumns) -> pa.RecordBatch:
    """A batch of these columns, and of those that the attributes give. Any other is null or false.

    `name` and the fields of `Origin` are `TextColumn`, `kind` is a NumPy array, and the rest are Arrow's.
    """
    size = attributes.size
    columns = {
        "follows_from": arrays.flags(np.zeros(size, np.bool_)),
        **attributes.span_columns(columns["kind"]),
        **columns,
        "kind": arrays.numbers(columns["kind"]),
        "name": arrays.labels([name or "" for name in columns["name"].choices], columns["name"].codes),
        "service": columns["service"].otherwise(TextColumn.repeated(UNKNOWN_SERVICE, size)),
        "details": attributes.details(columns["scope"]),
    }
    found = [
        arrays.nulls(each.type, size)
        if (column := columns.get(each.name)) is None
        else column.array(each.type)
        if isinstance(column, TextColumn)
        else column
        for each in SCHEMA
    ]
    return pa.RecordBatch.from_arrays(found, schema=SCHEMA)


def origin_columns(origins: Sequence[Origin], codes: Codes) -> dict[str, TextColumn]:
    """The columns of spans that each have the origin `origins[code]`."""
    fields = zip(Origin._fields, zip(*origins, strict=True), strict=True)
    return {name: TextColumn.of(values).take(codes) for name, values in fields}


def is_span_table(schema: pa.Schema) -> bool:
    """Whether these are the span table's columns, of this version or an earlier one."""
    return len(schema) >= _VERSION_1_COLUMNS and schema.equals(pa.schema(list(SCHEMA)[: len(schema)]))


def upgraded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A batch of any version of the span table, with nulls in the columns that came later."""
    later = [pa.nulls(len(batch), each.type) for each in list(SCHEMA)[batch.num_columns :]]
    return pa.RecordBatch.from_arrays([*batch.columns, *later], schema=SCHEMA)


def to_batch(spans: Sequence[Span]) -> pa.RecordBatch:
    ends = np.array([-1 if span.end_ns is None else span.end_ns for span in spans], np.int64)
    return assemble(
        {
            "trace_id": arrays.ids([span.trace_id for span in spans]),
            "span_id": arrays.ids([span.span_id for span in spans]),
            "parent_id": arrays.ids([span.parent_id for span in spans], optional=True),
            "follows_from": arrays.flags([span.follows_from for span in spans]),
            "name": TextColumn.of([span.name for span in spans]),
            "kind": np.array([span.kind for span in spans], np.int8),
            "start_ns": arrays.numbers(np.array([span.start_ns for span in spans], np.int64)),
            "end_ns": arrays.numbers(ends, ends >= 0),
            "error": arrays.flags([span.error for span in spans]),
            **origin_columns(*arrays.factorize([span.origin for span in spans])),
            "links": arrays.links(len(spans), {i: span.links for i, span in enumerate(spans) if span.links}),
        },
        AttributeColumns.of_maps([span.attributes for span in spans]),
    )


def from_micros(micros: float) -> int:
    return micros * 1000 if isinstance(micros, int) else int(micros) * 1000 + round(micros % 1 * 1000)


def check_times(start_ns: int, end_ns: int | None) -> None:
    if not 0 <= start_ns <= limits.LATEST_NS or not 0 <= (end_ns or 0) <= limits.LATEST_NS:
        raise ValueError("its time is not between 1970 and 2262")
    if start_ns == 0 and (end_ns or 0) > CALENDAR_NS:
        raise ValueError("it has no start time")


def impossible_times(starts: Times, ends: Times) -> Mask:
    """As `check_times`, for columns."""
    out_of_range = (starts < 0) | ((ends < 0) & (ends != ABSENT))
    return cast(Mask, out_of_range | ((starts == 0) & (ends > CALENDAR_NS)))


def reason_of(error: BaseException) -> str:
    return limits.TOO_DEEP if isinstance(error, RecursionError) else str(error)[:200]


def _serialized(batch: pa.RecordBatch) -> tuple[pa.Schema, pa.Buffer]:
    """Without the columns that are all null."""
    filled = batch.select([n for n, column in enumerate(batch.columns) if column.null_count < len(column)])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, filled.schema) as stream:
        stream.write_batch(filled)
    return batch.schema, sink.getvalue()


def _deserialized(schema: pa.Schema, data: pa.Buffer) -> pa.RecordBatch:
    filled = pa.ipc.open_stream(data).read_next_batch()
    found = dict(zip(filled.schema.names, filled.columns, strict=True))
    columns = [found.get(each.name) or arrays.nulls(each.type, len(filled)) for each in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


@dataclass
class Skipped:
    """How many records were left out, with the place and reason of the first few."""

    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)

    def add(self, place: int, reason: str, count: int = 1) -> None:
        self.count += count
        if len(self.first) < _PLACES_KEPT:
            self.first.append((place, reason))

    def extend(self, other: "Skipped", offset: int = 0) -> None:
        self.count += other.count
        self.first += [(place + offset, reason) for place, reason in sorted(other.first)]
        del self.first[_PLACES_KEPT:]

    def describe(self, unit: str) -> str:
        places = "; ".join(f"{unit} {place}: {reason}" for place, reason in self.first)
        more = "; and others" if self.count > len(self.first) else ""
        return f"skipped {self.count:,} bad record{'s' * (self.count != 1)} ({places}{more})"


class Builder(Protocol):
    """Gathers one format's spans, over many documents, into the batches of a `DecodedSpans`."""

    def __init__(self, decoded: "DecodedSpans") -> None: ...

    def flush(self) -> None: ...


SomeBuilder = TypeVar("SomeBuilder", bound=Builder)


@dataclass
class DecodedSpans:
    """The spans of one part of a source, and what was wrong with that part."""

    options: ReadOptions = field(default_factory=ReadOptions)
    batches: list[pa.RecordBatch] = field(default_factory=list)
    zipkin: list[pa.RecordBatch] = field(default_factory=list)  # not final until every source has been read
    skipped: Skipped = field(default_factory=Skipped)
    warnings: set[str] = field(default_factory=set)
    place: int = 0  # the line or message being read; in the end, how many there were
    recognised: bool = False  # it is a known format, even if it holds no span
    _rows: list[Span] = field(default_factory=list)
    _builders: dict[type, Builder] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Between processes, Arrow's own format takes a third of the time of its pickles."""
        lists = {name: list(map(_serialized, getattr(self, name))) for name in ("batches", "zipkin")}
        return vars(self) | lists | {"_builders": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in ("batches", "zipkin"):
            setattr(self, name, [_deserialized(*each) for each in state[name]])

    def has_spans(self) -> bool:
        """After `flush`."""
        return any(self.batches) or any(self.zipkin)

    def skip(self, reason: str) -> None:
        self.skipped.add(self.place, reason)

    def add(self, span: Span) -> None:
        """Raises `ValueError` if its times are impossible."""
        check_times(span.start_ns, span.end_ns)
        self._rows.append(span)
        if len(self._rows) >= BATCH_ROWS:
            self._flush_rows()

    def each(self, records: Iterable[Record], convert: Callable[[Record], Span | None]) -> None:
        """Add each record's span, if it is one. A record for which `convert` raises is counted as bad."""
        for number, record in enumerate(records, 1):
            try:
                if (span := convert(record)) is not None:
                    self.add(span)
            except (ValueError, OverflowError, *BAD_JSON) as error:
                self.skip(f"span {number}: {reason_of(error)}")

    def builder(self, kind: type[SomeBuilder]) -> SomeBuilder:
        """This part's one builder of that class."""
        if kind not in self._builders:
            self._builders[kind] = kind(self)
        return cast(SomeBuilder, self._builders[kind])

    def flush(self) -> None:
        """Make batches of all that has been added."""
        for builder in list(self._builders.values()):
            builder.flush()
        self._builders.clear()  # they refer back to this, which would keep its batches until a collection
        self._flush_rows()

    def _flush_rows(self) -> None:
        if self._rows:
            self.batches.append(to_batch(self._rows))
            self._rows = []
