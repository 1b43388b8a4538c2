"""OTLP spans to columns, for JSON and protobuf alike. This is where a large export spends its time."""

from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.arrays import Factor, Ids
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.labels import Labels
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans

Row = TypeVar("Row")

# Decoded spans are taken apart while they are still in the CPU's cache, which is twice as fast.
_CHUNK_ROWS = 400
_KNOWN_KINDS = bytes(map(attributes.kind_of, range(256)))


class Columns:
    """One batch in the making."""

    def __init__(self) -> None:
        self.size = 0
        self.runs: list[tuple[Origin, int, int]] = []  # each with its number of spans, and its place
        self.bad: dict[int, str] = {}  # the rows to leave out, each with its reason
        self._trace_ids, self._span_ids, self._parent_ids = Ids(), Ids(), Ids(optional=True)
        self._names: Factor[str | bytes | None] = Factor()
        self._kinds = bytearray()
        self._errors: list[int] = []
        self._starts, self._ends = bytearray(), bytearray()
        self._links: dict[int, Sequence[tuple[str, str]]] = {}

    def extend(
        self,
        *,
        trace_ids: Sequence[str],
        span_ids: Sequence[str],
        parent_ids: Sequence[str | None],
        names: Sequence[str | bytes | None],
        kinds: Sequence[Any],
        statuses: Sequence[object],
        starts: Sequence[int],
        ends: Sequence[int],
        links: Mapping[int, Sequence[tuple[str, str]]],
    ) -> None:
        base = self.size
        self.size += len(trace_ids)
        self._trace_ids.extend(trace_ids)
        self._span_ids.extend(span_ids)
        self._parent_ids.extend(parent_ids)
        self._names.extend(names)
        try:
            self._kinds += bytes(kinds)
        except (TypeError, ValueError):
            self._kinds += bytes(
                map({each: attributes.kind_of(each) for each in set(kinds)}.__getitem__, kinds)
            )
        self._starts += array("Q", starts)
        self._ends += array("Q", ends)
        if failures := set(filter(attributes.is_error, set(statuses))):
            self._errors += [row for row, status in enumerate(statuses, base) if status in failures]
        self._links.update((base + i, targets) for i, targets in links.items() if targets)

    def finish(self, decoded: DecodedSpans, span_attributes: AttributeColumns) -> None:
        starts, ends = (np.frombuffer(bytes(times), np.int64) for times in (self._starts, self._ends))
        names, name_codes = self._names.result()
        errors = np.zeros(self.size, np.bool_)
        errors[self._errors] = True
        origins, counts, places = zip(*self.runs, strict=True)
        distinct_origins, origin_of_run = arrays.factorize(origins)
        batch = spans.assemble(
            {
                "trace_id": self._trace_ids.array(),
                "span_id": self._span_ids.array(),
                "parent_id": self._parent_ids.array(),
                "name": Labels(
                    [n.decode(errors="replace") if isinstance(n, bytes) else n or "" for n in names],
                    name_codes,
                ),
                "kind": np.frombuffer(bytes(self._kinds).translate(_KNOWN_KINDS), np.int8),
                "start_ns": arrays.numbers(starts),
                "end_ns": arrays.numbers(ends, ends > 0),
                "error": arrays.flags(errors),
                **spans.origin_columns(distinct_origins, origin_of_run.repeat(counts)),
                "links": arrays.links(self.size, self._links),
            },
            span_attributes,
        )
        untimed = (starts < 0) | (ends < 0) | ((starts == 0) & (ends > spans.CALENDAR_NS))
        bad = dict.fromkeys(np.flatnonzero(untimed).tolist(), "a span has no valid start or end")
        if bad := bad | self.bad:
            place_of_row = np.repeat(places, counts).tolist()
            faults = Counter((place_of_row[row], reason) for row, reason in sorted(bad.items()))
            for (place, reason), count in faults.items():
                decoded.skipped.add(place, reason, count)
            batch = batch.filter(arrays.flags([row not in bad for row in range(self.size)]))
        decoded.batches.append(batch)


class RequestBuilder(ABC, Generic[Row]):
    """Gathers the spans of many requests into batches."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        self._columns = Columns()
        self._rows: list[Row] = []

    @abstractmethod
    def add(self, document: Any) -> None:
        """Take one request, and skip its bad spans. Raises if the request itself is malformed."""

    @abstractmethod
    def _add_columns(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def take_attributes(self, bad: dict[int, str]) -> AttributeColumns:
        """Those of the spans since the last call. Adds to `bad` the rows whose attributes are malformed."""

    def _append(self, origin: Origin, group: Sequence[Row]) -> None:
        self._rows += group
        self._columns.runs.append((origin, len(group), self._decoded.place))
        if len(self._rows) >= _CHUNK_ROWS:
            self._take_apart()
            if self._columns.size >= BATCH_ROWS:
                self.flush()

    def _take_apart(self) -> None:
        self._add_columns(self._rows)
        self._rows = []

    def flush(self) -> None:
        if self._rows:
            self._take_apart()
        if self._columns.size:
            self._columns.finish(self._decoded, self.take_attributes(self._columns.bad))
            self._columns = Columns()

    @classmethod
    def decode(cls, body: bytes, encoding: str, malformed: tuple[type[Exception], ...]) -> DecodedSpans:
        decoded = DecodedSpans()
        builder = cls(decoded)
        try:
            builder.add(body)
        except malformed as error:
            raise InputError(f"not an {encoding} request: {spans.reason_of(error)}") from None
        builder.flush()
        if decoded.skipped.count and not any(decoded.batches):
            raise InputError(f"no valid span in the {encoding} request: {decoded.skipped.first[0][1]}")
        return decoded
