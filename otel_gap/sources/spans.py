"""One span as a row, for the formats that are read span by span; and what a reader hands back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.sources import arrays, limits
from otel_gap.sources.attributes import NO_MESSAGING, Messaging, Origin
from otel_gap.span_table import SCHEMA, Kind

Record = TypeVar("Record")
Document = bytes | memoryview | msgspec.Raw

Nanos = Annotated[int, msgspec.Meta(ge=0, le=limits.LATEST_NS)]
Id = Annotated[str, msgspec.Meta(min_length=1)]
BATCH_ROWS = 16_384
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)
_PLACES_KEPT = 5
_VERSION_1_COLUMNS = 20
NO_START = -1  # of a Zipkin record that only adds to another
# Zero is a start only on a clock that begins with the trace. Beside a calendar time it is none.
CALENDAR_NS = 10**17


class Span(msgspec.Struct, gc=False, array_like=True, kw_only=True):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    kind: int
    start_ns: int
    end_ns: int | None
    error: bool
    origin: Origin
    follows_from: bool = False
    messaging: Messaging = NO_MESSAGING
    links: Sequence[tuple[str, str]] = ()
    details: dict[str, str] | None = None


def assemble(columns: Mapping[str, Any]) -> pa.RecordBatch:
    calls = arrays.flags(np.from_dlpack(columns["kind"]) != Kind.SERVER)
    address = columns["peer_address"]
    indices = pc.if_else(calls, address.indices, pa.nulls(len(calls), pa.int32()))
    columns = {**columns, "peer_address": pa.DictionaryArray.from_arrays(indices, address.dictionary)}
    return pa.RecordBatch.from_arrays([columns[name] for name in SCHEMA.names], schema=SCHEMA)


def is_span_table(schema: pa.Schema) -> bool:
    """Whether these are the span table's columns, of this version or an earlier one."""
    return len(schema) >= _VERSION_1_COLUMNS and schema.equals(pa.schema(list(SCHEMA)[: len(schema)]))


def upgraded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A batch of any version of the span table, with nulls in the columns that came later."""
    later = [pa.nulls(len(batch), each.type) for each in list(SCHEMA)[batch.num_columns :]]
    return pa.RecordBatch.from_arrays([*batch.columns, *later], schema=SCHEMA)


def to_batch(spans: Sequence[Span]) -> pa.RecordBatch:
    size = len(spans)
    ends = np.array([-1 if span.end_ns is None else span.end_ns for span in spans], np.int64)
    return assemble(
        {
            "trace_id": arrays.ids([span.trace_id for span in spans]),
            "span_id": arrays.ids([span.span_id for span in spans]),
            "parent_id": arrays.ids([span.parent_id for span in spans], optional=True),
            "follows_from": arrays.flags([span.follows_from for span in spans]),
            "name": arrays.labels(*arrays.factorize([span.name for span in spans])),
            "kind": arrays.numbers(np.array([span.kind for span in spans], np.int8)),
            "start_ns": arrays.numbers(np.array([span.start_ns for span in spans], np.int64)),
            "end_ns": arrays.numbers(ends, ends >= 0),
            "error": arrays.flags([span.error for span in spans]),
            **arrays.grouped_labels(Origin._fields, *arrays.factorize([span.origin for span in spans])),
            **arrays.grouped_labels(Messaging._fields, *arrays.factorize([s.messaging for s in spans])),
            "links": arrays.links(size, {i: span.links for i, span in enumerate(spans) if span.links}),
            "details": arrays.details(
                size, {i: span.details for i, span in enumerate(spans) if span.details is not None}
            ),
        }
    )


def from_micros(micros: float) -> int:
    return micros * 1000 if isinstance(micros, int) else int(micros) * 1000 + round(micros % 1 * 1000)


def check_times(start_ns: int, end_ns: int | None) -> None:
    if not 0 <= start_ns <= limits.LATEST_NS or not 0 <= (end_ns or 0) <= limits.LATEST_NS:
        raise ValueError("its time is not between 1970 and 2262")
    if start_ns == 0 and (end_ns or 0) > CALENDAR_NS:
        raise ValueError("it has no start time")


def reason_of(error: BaseException) -> str:
    return limits.TOO_DEEP if isinstance(error, RecursionError) else str(error)[:200]


def _serialized(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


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


@dataclass
class Harvest:
    """What one stretch of a source held."""

    batches: list[pa.RecordBatch] = field(default_factory=list)
    rows: list[Span] = field(default_factory=list)
    zipkin: list[Span] = field(default_factory=list)  # not final until every source has been read
    skipped: Skipped = field(default_factory=Skipped)
    warnings: set[str] = field(default_factory=set)
    place: int = 0  # the line or message being read; in the end, how many there were
    recognised: bool = False  # it is a known format, even if it holds no span

    def __getstate__(self) -> dict[str, Any]:
        """Between processes, Arrow's own format takes a third of the time of its pickles."""
        return vars(self) | {"batches": list(map(_serialized, self.batches))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        batches = [pa.ipc.open_stream(data).read_next_batch() for data in state["batches"]]
        vars(self).update(state, batches=batches)

    def skip(self, reason: str) -> None:
        self.skipped.add(self.place, reason)

    def each(self, records: Iterable[Record], convert: Callable[[Record], Span], into: list[Span]) -> None:
        """Convert the records that can be, and count the others."""
        for number, record in enumerate(records, 1):
            try:
                span = convert(record)
                if into is self.rows or span.start_ns != NO_START:
                    check_times(span.start_ns, span.end_ns)
                elif abs(span.end_ns or 0) > CALENDAR_NS:  # a duration, until another record gives the start
                    raise ValueError("it has no start time, and lasts for years")
            except (ValueError, OverflowError, *BAD_JSON) as error:
                self.skip(f"span {number}: {reason_of(error)}")
                continue
            into.append(span)
            if len(self.rows) >= BATCH_ROWS:
                self.flush()

    def flush(self) -> None:
        if self.rows:
            self.batches.append(to_batch(self.rows))
            self.rows.clear()
