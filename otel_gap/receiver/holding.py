"""Keeps spans until their trace can be judged. The caller gives the time.

A trace is ready when nothing has come for it for a while and no span in it lacks its parent. Quiet alone
is not enough: a trace is quiet during the very gap that we look for, and its root comes only afterwards.
"""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.analysis.columns import to_numpy
from otel_gap.history.keys import REMEMBERED_TRACES, Keys, RecentKeys, among, hashed
from otel_gap.history.queries import TraceState
from otel_gap.sources import arrays
from otel_gap.span_table import Kind

Mask = NDArray[np.bool_]

_BATCH_OVERHEAD = 16_384  # bytes of Arrow's and Python's objects, whatever a batch holds
_TRACE_OVERHEAD = 128
_TRACES_AT_ONCE = 20_000  # bounds the analysis's own memory
# The parent of such a span is in another process, which may not send its spans here at all.
_IS_ENTRY = np.array([kind in (Kind.SERVER, Kind.CONSUMER) for kind in Kind])
_ROW = np.dtype(
    [("trace", np.int64), ("span", np.int64), ("parent", np.int64), ("awaits", np.bool_), ("arrived", float)]
)


def size_of(spans: pa.Table) -> int:
    return int(spans.get_total_buffer_size()) + _BATCH_OVERHEAD


@dataclass(frozen=True)
class _Chunk:
    """Some held spans, with their size in bytes."""

    spans: pa.Table
    rows: NDArray[np.void]
    size: int

    @classmethod
    def of(cls, spans: pa.Table, rows: NDArray[np.void]) -> "_Chunk":
        return cls(spans, rows, size_of(spans) + rows.nbytes)

    @classmethod
    def joined(cls, chunks: list["_Chunk"]) -> "_Chunk":
        spans = pa.concat_tables([chunk.spans for chunk in chunks]).combine_chunks()
        return cls.of(spans, np.concatenate([chunk.rows.view(np.uint8) for chunk in chunks]).view(_ROW))

    def where(self, mask: Mask) -> "_Chunk":
        return (
            self if mask.all() else self.of(self.spans.filter(arrays.flags(mask)), self.rows.compress(mask))
        )


class HeldTraces:
    """The spans that wait for the rest of their trace. Any thread may add, and one thread releases."""

    def __init__(self, *, quiet: float, max_wait: float, max_bytes: int) -> None:
        self._quiet, self._max_wait, self._max_bytes = quiet, max_wait, max_bytes
        self._lock = threading.Lock()  # guards the next three
        self._fresh: deque[_Chunk] = deque()  # requests younger than the quiet period
        self._fresh_size = 0
        self._last_seen: dict[int, float] = {}
        self._waiting: list[_Chunk] = []
        self._waiting_size = 0
        remembered = max(max_bytes // 128, 65_536)
        self._released_spans = RecentKeys(remembered)
        self._released_traces = RecentKeys(remembered // 4)
        self._given_up_parents = RecentKeys(remembered // 16)
        self._incomplete_traces = RecentKeys(REMEMBERED_TRACES)
        self.counts = Counter(dict.fromkeys(("repeated", "late", "complete", "incomplete"), 0))

    @property
    def size(self) -> int:
        return self._fresh_size + self._waiting_size + len(self._last_seen) * _TRACE_OVERHEAD

    @property
    def full(self) -> bool:
        return self.size >= self._max_bytes

    def add(self, batch: pa.RecordBatch, now: float) -> None:
        if not batch.num_rows:
            return
        rows = np.empty(batch.num_rows, _ROW)
        rows["trace"] = hashed(batch["trace_id"])
        rows["span"] = rows["trace"] * 31 + hashed(batch["span_id"])
        rows["parent"] = rows["trace"] * 31 + hashed(batch["parent_id"])
        rows["awaits"] = to_numpy(batch["parent_id"].is_valid()) & ~_IS_ENTRY.take(to_numpy(batch["kind"]))
        rows["arrived"] = now
        chunk = _Chunk.of(pa.Table.from_batches([batch]), rows)
        with self._lock:
            self._fresh.append(chunk)
            self._fresh_size += chunk.size
            self._last_seen.update(dict.fromkeys(rows["trace"].tolist(), now))

    def doubt(self, trace_id: str) -> TraceState | None:
        """Why a trace with no gap is not cleared. Any thread may ask."""
        key = hash(trace_id)
        if key in self._last_seen or any(key in chunk.rows["trace"] for chunk in list(self._waiting)):
            return TraceState.WAITING
        return TraceState.INCOMPLETE if self._incomplete_traces.has(np.array([key]))[0] else None

    def release(self, now: float = inf) -> Iterator[pa.Table]:
        """Tables of the traces that are ready. Without a time, of all that is held."""
        crowding = self._crowding()
        quiet = self._ripen(now - self._quiet)
        overdue = np.union1d(crowding, _arrived_by(now - self._max_wait, self._waiting))
        due = np.union1d(quiet, overdue)
        for start in range(0, len(due), _TRACES_AT_ONCE):
            chunk = self._without_repeats(self._take(due[start : start + _TRACES_AT_ONCE]))
            orphans = self._orphans(chunk.rows)
            unfinished = np.setdiff1d(chunk.rows["trace"][orphans], overdue)
            stays = among(chunk.rows["trace"], unfinished)
            if stays.any():
                self._waiting.append(chunk.where(stays))
            if not stays.all():
                yield self._let_go(chunk.where(~stays), orphans[~stays])
        self._waiting_size = sum(chunk.size for chunk in self._waiting)

    def _ripen(self, before: float) -> Keys:
        """Move old requests among the waiting, and name those of their traces that have gone quiet."""
        ripe = []
        with self._lock:
            while self._fresh and self._fresh[0].rows["arrived"][0] <= before:
                ripe.append(self._fresh.popleft())
            moved = sum(chunk.size for chunk in ripe)
            self._waiting_size += moved
            self._fresh_size -= moved
            traces = {trace for chunk in ripe for trace in chunk.rows["trace"].tolist()}
            quiet = [trace for trace in traces if self._last_seen.get(trace, before) <= before]
            for trace in quiet:
                self._last_seen.pop(trace, None)
        if ripe:
            self._waiting.append(_Chunk.joined(ripe))
        return np.array(quiet, np.int64)

    def _crowding(self) -> Keys:
        """The oldest waiting traces, past half of the memory.

        Otherwise they could fill it, and the parents that they wait for would be refused.
        """
        newer_too = np.cumsum([chunk.size for chunk in reversed(self._waiting)])
        return _arrived_by(inf, self._waiting[: int((newer_too > self._max_bytes // 2).sum())])

    def _take(self, traces: Keys) -> _Chunk:
        taken, left = [], []
        while self._waiting:
            chunk = self._waiting.pop(0)  # so that its memory is free before the next is copied
            wanted = among(chunk.rows["trace"], traces)
            if wanted.any():
                taken.append(chunk.where(wanted))
            if not wanted.all():
                left.append(chunk.where(~wanted))
        self._waiting = left
        return _Chunk.joined(taken)

    def _without_repeats(self, chunk: _Chunk) -> _Chunk:
        first = np.zeros(len(chunk.rows), np.bool_)
        first[np.unique(chunk.rows["span"], return_index=True)[1]] = True
        late = self._is_late(chunk.rows)
        first[late] &= ~self._released_spans.has(chunk.rows["span"][late])
        self.counts["repeated"] += int((~first).sum())
        return chunk.where(first)

    def _is_late(self, rows: NDArray[np.void]) -> Mask:
        traces, trace_of_row = np.unique(rows["trace"], return_inverse=True)
        return self._released_traces.has(traces)[trace_of_row]

    def _orphans(self, rows: NDArray[np.void]) -> Mask:
        orphans: Mask = rows["awaits"] & ~among(rows["parent"], np.sort(rows["span"]))
        orphans[orphans] = ~self._released_spans.has(rows["parent"][orphans])
        return orphans

    def _let_go(self, chunk: _Chunk, orphans: Mask) -> pa.Table:
        rows, late = chunk.rows, self._is_late(chunk.rows)
        traces = np.unique(rows["trace"][~late])
        incomplete = len(np.unique(rows["trace"][orphans & ~late]))
        self.counts.update(late=int(late.sum()), incomplete=incomplete, complete=len(traces) - incomplete)
        bereft = late.copy()
        bereft[late] = self._given_up_parents.has(rows["span"][late])
        self._released_spans.add(rows["span"])
        self._released_traces.add(traces)
        self._incomplete_traces.add(np.unique(rows["trace"][orphans | late]))
        self._given_up_parents.add(np.unique(rows["parent"][orphans]))
        return _never_ended(chunk.spans, bereft) if bereft.any() else chunk.spans


def _arrived_by(time: float, chunks: list[_Chunk]) -> Keys:
    traces = [chunk.rows["trace"][chunk.rows["arrived"] <= time] for chunk in chunks]
    return np.concatenate([np.empty(0, np.int64), *traces])


def _never_ended(spans: pa.Table, which: Mask) -> pa.Table:
    """A parent whose children have gone would look like one long gap. With no end, it has none."""
    ends = pc.if_else(arrays.flags(which), pa.nulls(len(which), pa.int64()), spans["end_ns"])
    return spans.set_column(spans.schema.get_field_index("end_ns"), "end_ns", ends)
