"""OTLP spans to columns, for JSON and protobuf alike. This is where a large export spends its time.

Most of an export is attributes, and few spans have one that matters here. So they stay raw bytes,
and are decoded only where a search finds a name of interest.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.arrays import Factor, Ids
from otel_gap.sources.attributes import NO_MESSAGING, Attributes, Messaging, Origin
from otel_gap.sources.spans import BAD_JSON, BATCH_ROWS, Document, Harvest, Skipped

Row = TypeVar("Row")

# Decoded spans are taken apart while they are still in the CPU's cache, which is twice as fast.
_CHUNK_ROWS = 400
_OUR_PREFIX = conventions.ATTRIBUTE_PREFIX.encode()
# Wherever seven bytes lie, four of them are an aligned word. Comparing words is far faster than `find`.
_MARKER_WORDS = sorted(
    set(
        np.frombuffer(
            b"".join(each[-7:][i : i + 4] for each in attributes.MARKERS for i in range(4)), np.uint32
        )
    )
)


def mentioning_a_marker(raws: Sequence[Document]) -> set[int]:
    """These, and a few that only seem to. One search through all is far quicker than one for each span."""
    joined = b"".join(raws)
    words = np.frombuffer(joined, np.uint32, len(joined) // 4)
    matches = words == _MARKER_WORDS[0]
    for word in _MARKER_WORDS[1:]:
        matches |= words == word
    if not len(found := matches.nonzero()[0]):
        return set()
    return set(np.searchsorted(np.cumsum(arrays.lengths_of(raws)), found * 4, "right").tolist())


class Columns:
    """One batch in the making."""

    def __init__(self) -> None:
        self.size = 0
        self.origins: Factor[Origin] = Factor()
        self.places: Factor[int] = Factor()
        self.ours: set[int] = set()  # the rows of the next `extend` that are in the agent's scope
        self._trace_ids, self._span_ids, self._parent_ids = Ids(), Ids(), Ids(optional=True)
        self._names: Factor[str | bytes | None] = Factor()
        self._kinds: Factor[object] = Factor()
        self._errors: list[int] = []
        self._starts: list[NDArray[np.uint64]] = []
        self._ends: list[NDArray[np.uint64]] = []
        self._links: dict[int, Sequence[tuple[str, str]]] = {}
        self._details: dict[int, dict[str, str]] = {}
        self._messaging = {NO_MESSAGING: 0}
        self._messaging_codes: dict[int, int] = {}
        self._plain: dict[bytes, int] = {}  # attributes seen before, with nothing of the agent's
        self._bad: dict[int, str] = {}

    def extend(
        self,
        *,
        trace_ids: Sequence[str],
        span_ids: Sequence[str],
        parent_ids: Sequence[str],
        names: Sequence[str | bytes | None],
        kinds: Sequence[object],
        statuses: Sequence[object],
        starts: Sequence[int],
        ends: Sequence[int],
        links: Mapping[int, Sequence[tuple[str, str]]],
        raw_attributes: Sequence[Document],
        attributes_at: Callable[[int], Attributes],
    ) -> None:
        base = self.size
        self.size += len(trace_ids)
        self._trace_ids.extend(trace_ids)
        self._span_ids.extend(span_ids)
        self._parent_ids.extend(parent_ids)
        self._names.extend(names)
        self._kinds.extend(kinds)
        self._starts.append(np.fromiter(starts, np.uint64, len(starts)))
        self._ends.append(np.fromiter(ends, np.uint64, len(ends)))
        if failures := set(filter(attributes.is_error, set(statuses))):
            self._errors += [row for row, status in enumerate(statuses, base) if status in failures]
        self._links.update((base + i, targets) for i, targets in links.items() if targets)
        for i in mentioning_a_marker(raw_attributes) | self.ours:
            raw, ours = bytes(raw_attributes[i]), i in self.ours
            if not ours and (code := self._plain.get(raw)) is not None:
                self._messaging_codes[base + i] = code
                continue
            try:
                self._describe(base + i, raw, attributes_at(i), ours)
            except (ValueError, *BAD_JSON) as error:
                self._bad[base + i] = f"a span has bad attributes: {spans.reason_of(error)}"

    def _describe(self, row: int, raw: bytes, values: Attributes, ours: bool) -> None:
        code = self._messaging.setdefault(attributes.messaging_of(values), len(self._messaging))
        self._messaging_codes[row] = code
        if not ours and _OUR_PREFIX not in raw:
            self._plain[raw] = code
        elif (details := attributes.details_of(values, conventions.SCOPE if ours else None)) is not None:
            self._details[row] = details

    def finish(self, harvest: Harvest) -> None:
        starts, ends = (np.concatenate(parts).view(np.int64) for parts in (self._starts, self._ends))
        names, name_codes = self._names.result()
        kinds, kind_codes = self._kinds.result()
        errors = np.zeros(self.size, np.bool_)
        errors[self._errors] = True
        messaging_codes = np.zeros(self.size, np.int32)
        messaging_codes[list(self._messaging_codes)] = list(self._messaging_codes.values())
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
                "kind": arrays.numbers(np.array(list(map(attributes.kind_of, kinds)), np.int8)[kind_codes]),
                "start_ns": arrays.numbers(starts),
                "end_ns": arrays.numbers(ends, ends > 0),
                "error": arrays.flags(errors),
                **arrays.grouped_labels(Origin._fields, *self.origins.result()),
                **arrays.grouped_labels(Messaging._fields, list(self._messaging), messaging_codes),
                "links": arrays.links(self.size, self._links),
                "details": arrays.details(self.size, self._details),
            }
        )
        untimed = (starts < 0) | (ends < 0) | ((starts == 0) & (ends > spans.CALENDAR_NS))
        self._bad.update(dict.fromkeys(np.flatnonzero(untimed).tolist(), "a span has no valid start or end"))
        if self._bad:
            places, codes = self.places.result()
            for row, reason in sorted(self._bad.items()):
                harvest.skipped.add(places[codes[row]], reason)
            batch = batch.filter(arrays.flags([row not in self._bad for row in range(self.size)]))
        harvest.batches.append(batch)


class Gatherer(ABC, Generic[Row]):
    """Gathers the spans of many requests into a harvest's batches."""

    def __init__(self, harvest: Harvest) -> None:
        self._harvest = harvest
        self._columns = Columns()
        self._rows: list[Row] = []
        self._runs: list[tuple[Origin, int, int]] = []  # each with its number of spans, and its place

    @abstractmethod
    def add(self, document: Any) -> None:
        """Take one request, and skip its bad spans. Raises if the request itself is malformed."""

    @abstractmethod
    def _add_columns(self, rows: list[Row]) -> None: ...

    def _append(self, origin: Origin, group: Sequence[Row]) -> None:
        if origin.scope == conventions.SCOPE:
            self._columns.ours.update(range(len(self._rows), len(self._rows) + len(group)))
        self._rows += group
        self._runs.append((origin, len(group), self._harvest.place))
        if len(self._rows) >= _CHUNK_ROWS:
            self._take_apart()
            if self._columns.size >= BATCH_ROWS:
                self.flush()

    def _take_apart(self) -> None:
        origins, counts, places = zip(*self._runs, strict=True)
        self._columns.origins.extend(origins, counts)
        self._columns.places.extend(places, counts)
        self._add_columns(self._rows)
        self._rows, self._runs, self._columns.ours = [], [], set()

    def flush(self) -> None:
        if self._rows:
            self._take_apart()
        if self._columns.size:
            self._columns.finish(self._harvest)
            self._columns = Columns()

    @classmethod
    def decode(
        cls, body: bytes, skipped: Skipped | None, encoding: str, malformed: tuple[type[Exception], ...]
    ) -> pa.RecordBatch:
        harvest = Harvest(skipped=skipped or Skipped())
        gatherer = cls(harvest)
        try:
            gatherer.add(body)
        except malformed as error:
            raise InputError(f"not an {encoding} request: {spans.reason_of(error)}") from None
        gatherer.flush()
        if harvest.skipped.count and not any(harvest.batches):
            raise InputError(f"no valid span in the {encoding} request: {harvest.skipped.first[0][1]}")
        return pa.concat_batches(harvest.batches) if harvest.batches else spans.to_batch([])
