"""OTLP spans to columns, for JSON and protobuf alike. This is where a large export spends its time."""

from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.arrays import Factor, Ids
from otel_gap.sources.attributes import Attributes, Origin
from otel_gap.sources.otlp_attributes import Encoding, RawAttributes
from otel_gap.sources.spans import BATCH_ROWS, Document, Harvest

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
        self._attributes = RawAttributes()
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
        raw_attributes: Sequence[Document],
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
        self._attributes.extend(raw_attributes)

    def finish(self, harvest: Harvest, encoding: Encoding) -> None:
        starts, ends = (np.frombuffer(bytes(times), np.int64) for times in (self._starts, self._ends))
        names, name_codes = self._names.result()
        errors = np.zeros(self.size, np.bool_)
        errors[self._errors] = True
        origins, counts, places = zip(*self.runs, strict=True)
        distinct_origins, origin_of_run = arrays.factorize(origins)
        origin_of_row = origin_of_run.repeat(counts)
        ours = np.array([origin.scope == conventions.SCOPE for origin in distinct_origins])[origin_of_row]
        bad: dict[int, str] = {}
        batch = spans.assemble(
            {
                "trace_id": self._trace_ids.array(),
                "span_id": self._span_ids.array(),
                "parent_id": self._parent_ids.array(),
                "follows_from": arrays.flags(np.zeros(self.size, np.bool_)),
                "name": arrays.labels(
                    [n.decode(errors="replace") if isinstance(n, bytes) else n or "" for n in names],
                    name_codes,
                ),
                "kind": arrays.numbers(np.frombuffer(bytes(self._kinds).translate(_KNOWN_KINDS), np.int8)),
                "start_ns": arrays.numbers(starts),
                "end_ns": arrays.numbers(ends, ends > 0),
                "error": arrays.flags(errors),
                **arrays.grouped_labels(Origin._fields, distinct_origins, origin_of_row),
                **self._attributes.columns(ours, encoding, bad),
                "links": arrays.links(self.size, self._links),
            }
        )
        untimed = (starts < 0) | (ends < 0) | ((starts == 0) & (ends > spans.CALENDAR_NS))
        bad.update(dict.fromkeys(np.flatnonzero(untimed).tolist(), "a span has no valid start or end"))
        if bad := bad | self.bad:
            place_of_row = np.repeat(places, counts).tolist()
            faults = Counter((place_of_row[row], reason) for row, reason in sorted(bad.items()))
            for (place, reason), count in faults.items():
                harvest.skipped.add(place, reason, count)
            batch = batch.filter(arrays.flags([row not in bad for row in range(self.size)]))
        harvest.batches.append(batch)


class Gatherer(ABC, Generic[Row]):
    """Gathers the spans of many requests into a harvest's batches."""

    def __init__(self, harvest: Harvest) -> None:
        self._harvest = harvest
        self._columns = Columns()
        self._rows: list[Row] = []

    @abstractmethod
    def add(self, document: Any) -> None:
        """Take one request, and skip its bad spans. Raises if the request itself is malformed."""

    @abstractmethod
    def _add_columns(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def isolate_attributes(self, raw: bytes) -> Hashable: ...

    @abstractmethod
    def read_attributes(self, isolated: Any) -> Attributes: ...

    def _append(self, origin: Origin, group: Sequence[Row]) -> None:
        self._rows += group
        self._columns.runs.append((origin, len(group), self._harvest.place))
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
            self._columns.finish(self._harvest, self)
            self._columns = Columns()

    @classmethod
    def decode(cls, body: bytes, encoding: str, malformed: tuple[type[Exception], ...]) -> Harvest:
        harvest = Harvest()
        gatherer = cls(harvest)
        try:
            gatherer.add(body)
        except malformed as error:
            raise InputError(f"not an {encoding} request: {spans.reason_of(error)}") from None
        gatherer.flush()
        if harvest.skipped.count and not any(harvest.batches):
            raise InputError(f"no valid span in the {encoding} request: {harvest.skipped.first[0][1]}")
        return harvest
