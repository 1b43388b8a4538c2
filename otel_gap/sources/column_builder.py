"""Takes decoded records apart into columns, many at a time. This is where a large export spends its time."""

from abc import ABC, abstractmethod
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from otel_gap.sources import arrays, limits, spans
from otel_gap.sources.arrays import Factor, Ids, Mask
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.raw_attributes import RawAttributes
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans
from otel_gap.sources.times import ABSENT, INVALID, Times

Row = TypeVar("Row")

# Records are taken apart while they are still in the CPU's cache, which is twice as fast.
_CHUNK_ROWS = 400
_MAX_MICROS = limits.LATEST_NS // 1000


class GrowingColumns:
    """One batch in the making."""

    def __init__(self) -> None:
        self.size = 0  # of the chunks that are done
        self.bad: dict[int, str] = {}  # the rows to leave out, each with its reason
        self.trace_ids, self.span_ids, self.parent_ids = Ids(), Ids(), Ids(optional=True)
        self.factors: defaultdict[str, Factor[Any]] = defaultdict(Factor)
        self.numbers: defaultdict[str, list[Any]] = defaultdict(list)  # in parts, as buffers of int64
        self.attributes = RawAttributes()
        self.links: dict[int, Sequence[tuple[str, str]]] = {}
        self.follows_from: list[int] = []

    def labels(self, name: str) -> TextColumn:
        return TextColumn(*self.factors[name].result())

    def joined(self, name: str) -> NDArray[np.int64]:
        return np.frombuffer(b"".join(self.numbers[name]), np.int64)

    def times(self, starts: Times, ends: Times, *, exempt: Mask | None = None) -> dict[str, pa.Array]:
        """The two columns of times. Rows whose times are impossible become bad."""
        impossible = spans.impossible_times(starts, ends)
        rows = np.flatnonzero(impossible if exempt is None else impossible & ~exempt).tolist()
        self.bad = dict.fromkeys(rows, "a span has no valid start or end") | self.bad
        return {"start_ns": arrays.numbers(starts), "end_ns": arrays.numbers(ends, ends != ABSENT)}


class ColumnBuilder(ABC, Generic[Row]):
    """Gathers the records of many documents into batches."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        self._columns = GrowingColumns()
        self._rows: list[Row] = []
        self._runs: list[tuple[int, int]] = []  # each place, with its number of rows

    @abstractmethod
    def _take_apart(self, rows: list[Row], columns: GrowingColumns) -> None:
        """Extend the columns by these rows."""

    @abstractmethod
    def _finish(self, columns: GrowingColumns) -> tuple[dict[str, Any], AttributeColumns]:
        """The arguments of `spans.assemble`, but for the ids, links and `follows_from`."""

    def _keep(self, batch: pa.RecordBatch) -> None:
        self._decoded.batches.append(batch)

    def append(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        self._runs.append((self._decoded.place, len(rows)))
        if len(self._rows) >= _CHUNK_ROWS:
            self._end_chunk()
            if self._columns.size >= BATCH_ROWS:
                self.flush()

    def _end_chunk(self) -> None:
        self._take_apart(self._rows, self._columns)
        self._columns.size += len(self._rows)
        self._rows = []

    def flush(self) -> None:
        if self._rows:
            self._end_chunk()
        columns, runs, self._columns, self._runs = self._columns, self._runs, GrowingColumns(), []
        if not columns.size:
            return
        own, attributes = self._finish(columns)
        follows_from = np.zeros(columns.size, np.bool_)
        follows_from[columns.follows_from] = True
        common = {
            "trace_id": columns.trace_ids.array(),
            "span_id": columns.span_ids.array(),
            "parent_id": columns.parent_ids.array(),
            "follows_from": arrays.flags(follows_from),
            "links": arrays.links(columns.size, columns.links),
        }
        batch = spans.assemble(common | own, attributes)
        if bad := columns.bad:
            place_of_row = [place for place, count in runs for _ in range(count)]
            faults = Counter((place_of_row[row], reason) for row, reason in sorted(bad.items()))
            for (place, reason), count in faults.items():
                self._decoded.skipped.add(place, reason, count)
            batch = batch.filter(arrays.flags([row not in bad for row in range(columns.size)]))
        self._keep(batch)


def nanos_of_micros(values: Sequence[Any]) -> Times:
    try:
        micros = np.frombuffer(array("q", values), np.int64)
    except (TypeError, OverflowError):
        return np.array([_nanos(value) for value in values], np.int64)
    return np.where((micros > -_MAX_MICROS) & (micros < _MAX_MICROS), micros * 1000, INVALID)


def _nanos(micros: float | None) -> int:
    if micros is None:
        return ABSENT
    if 2**63 <= micros < 2**64:  # Jaeger prints a negative duration as an unsigned number
        micros -= 2**64
    return spans.from_micros(micros) if abs(micros) < _MAX_MICROS else INVALID
