"""OTLP spans to columns, for JSON and protobuf alike. This is where a large export spends its time.

Most of an export is attributes, and few spans have one that matters here. So they stay raw bytes,
and are decoded only where a search finds a name of interest.
"""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.arrays import Factor, Ids
from otel_gap.sources.attributes import NO_MESSAGING, Attributes, Messaging, Origin
from otel_gap.sources.spans import BAD_JSON, BATCH_ROWS, Document, Harvest

Row = TypeVar("Row")
Read = Callable[[Any], Attributes]

# Decoded spans are taken apart while they are still in the CPU's cache, which is twice as fast.
_CHUNK_ROWS = 400
_KNOWN_KINDS = bytes(map(attributes.kind_of, range(256)))
# Wherever seven bytes lie, four of them are an aligned word. Comparing words is far faster than `find`.
_MARKER_WORDS = sorted(
    set(
        np.frombuffer(
            b"".join(each[-7:][i : i + 4] for each in attributes.MARKERS for i in range(4)), np.uint32
        )
    )
)


def _mentioning_a_marker(raws: Sequence[Document]) -> list[int]:
    """These, and a few that only seem to. One search through all is far quicker than one for each span."""
    joined = b"".join(raws)
    words = np.frombuffer(joined, np.uint32, len(joined) // 4)
    matches = words == _MARKER_WORDS[0]
    for word in _MARKER_WORDS[1:]:
        matches |= words == word
    if not len(found := matches.nonzero()[0]):
        return []
    is_marked = np.zeros(len(raws), np.bool_)
    is_marked[arrays.lengths_of(raws).cumsum().searchsorted(found * 4, "right")] = True
    rows: list[int] = is_marked.nonzero()[0].tolist()
    return rows


class _Described:
    """The rows whose attributes are worth reading. Equal attributes are read once."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.raws: list[Hashable] = []
        self.ours: set[int] = set()  # the rows in the agent's scope

    def columns(self, size: int, read: Read, bad: dict[int, str]) -> dict[str, Any]:
        """Adds to `bad` the rows whose attributes cannot be read."""
        distinct, codes = arrays.factorize(self.raws)
        messaging = [NO_MESSAGING] * (len(distinct) + 1)
        found: dict[tuple[int, str | None], dict[str, str]] = {}  # by code and scope
        reasons: dict[int, str] = {}
        for code, raw in enumerate(distinct):
            try:
                values = read(raw)
                messaging[code] = attributes.messaging_of(values)
                for scope in (None, conventions.SCOPE) if self.ours else (None,):
                    if (own := attributes.details_of(values, scope)) is not None:
                        found[code, scope] = own
            except (ValueError, *BAD_JSON) as error:
                reasons[code] = f"a span has bad attributes: {spans.reason_of(error)}"
        details: dict[int, dict[str, str]] = {}
        for row, code in zip(self.rows, codes.tolist(), strict=True) if found or reasons else ():
            if code in reasons:
                bad[row] = reasons[code]
            elif (key := (code, conventions.SCOPE if row in self.ours else None)) in found:
                details[row] = found[key]
        choices, choice_of_code = arrays.factorize(messaging)
        choice_of_row = np.full(size, choice_of_code[-1])
        choice_of_row[self.rows] = choice_of_code[codes]
        return {
            **arrays.grouped_labels(Messaging._fields, choices, choice_of_row),
            "details": arrays.details(size, details),
        }


class Columns:
    """One batch in the making."""

    def __init__(self) -> None:
        self.size = 0
        self.runs: list[tuple[Origin, int, int]] = []  # each with its number of spans, and its place
        self.described = _Described()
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
        parent_ids: Sequence[str],
        names: Sequence[str | bytes | None],
        kinds: Sequence[Any],
        statuses: Sequence[object],
        starts: Sequence[int],
        ends: Sequence[int],
        links: Mapping[int, Sequence[tuple[str, str]]],
        described: Sequence[int],
        raw_attributes: Iterable[Hashable],
    ) -> None:
        """`raw_attributes` are those of the rows in `described`."""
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
        self.described.rows += [base + row for row in described]
        self.described.raws += raw_attributes

    def finish(self, harvest: Harvest, read_attributes: Read) -> None:
        starts, ends = (np.frombuffer(bytes(times), np.int64) for times in (self._starts, self._ends))
        names, name_codes = self._names.result()
        errors = np.zeros(self.size, np.bool_)
        errors[self._errors] = True
        origins, counts, places = zip(*self.runs, strict=True)
        distinct_origins, origin_of_run = arrays.factorize(origins)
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
                **arrays.grouped_labels(Origin._fields, distinct_origins, origin_of_run.repeat(counts)),
                **self.described.columns(self.size, read_attributes, bad),
                "links": arrays.links(self.size, self._links),
            }
        )
        untimed = (starts < 0) | (ends < 0) | ((starts == 0) & (ends > spans.CALENDAR_NS))
        bad.update(dict.fromkeys(np.flatnonzero(untimed).tolist(), "a span has no valid start or end"))
        if bad:
            place_of_row = np.repeat(places, counts).tolist()
            for row, reason in sorted(bad.items()):
                harvest.skipped.add(place_of_row[row], reason)
            batch = batch.filter(arrays.flags([row not in bad for row in range(self.size)]))
        harvest.batches.append(batch)


class Gatherer(ABC, Generic[Row]):
    """Gathers the spans of many requests into a harvest's batches."""

    def __init__(self, harvest: Harvest) -> None:
        self._harvest = harvest
        self._columns = Columns()
        self._rows: list[Row] = []
        self._ours: list[int] = []  # those of the rows that are in the agent's scope

    @abstractmethod
    def add(self, document: Any) -> None:
        """Take one request, and skip its bad spans. Raises if the request itself is malformed."""

    @abstractmethod
    def _add_columns(self, rows: list[Row]) -> None: ...

    @abstractmethod
    def _read_attributes(self, raw: Any) -> Attributes: ...

    def _worth_reading(self, raws: Sequence[Document]) -> list[int]:
        marked = _mentioning_a_marker(raws)
        return list({*marked, *self._ours}) if self._ours else marked

    def _append(self, origin: Origin, group: Sequence[Row]) -> None:
        if origin.scope == conventions.SCOPE:
            self._ours += range(len(self._rows), len(self._rows) + len(group))
        self._rows += group
        self._columns.runs.append((origin, len(group), self._harvest.place))
        if len(self._rows) >= _CHUNK_ROWS:
            self._take_apart()
            if self._columns.size >= BATCH_ROWS:
                self.flush()

    def _take_apart(self) -> None:
        self._columns.described.ours.update(self._columns.size + row for row in self._ours)
        self._add_columns(self._rows)
        self._rows, self._ours = [], []

    def flush(self) -> None:
        if self._rows:
            self._take_apart()
        if self._columns.size:
            self._columns.finish(self._harvest, self._read_attributes)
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
