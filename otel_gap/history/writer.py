"""Writes analysed traces to the store on a thread of its own, so that its faults hold up nothing."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from otel_gap.errors import InputError
from otel_gap.history import levels
from otel_gap.history.database import EVENTS, SUMMARIES, TRACES, HistoryDatabase
from otel_gap.history.events import CliffWatch, StoredEvent, stall_event
from otel_gap.history.kept_traces import TraceChooser, encode_traces
from otel_gap.history.measures import Batch, summary_of
from otel_gap.history.queries import Unavailable, trace_gaps
from otel_gap.history.summary import Summary

_log = logging.getLogger(__name__)
_WRITE_EVERY_SECONDS = 2
_UPKEEP_EVERY_SECONDS = 5
_HUNG_SECONDS = 10
_MAX_WAITING_BYTES = 64 << 20
_ROW_OVERHEAD = 600  # bytes of Python's objects


@dataclass(frozen=True)
class _Write:
    """The rows of one transaction."""

    rows: dict[sa.Table, list[levels.Row]]
    spans: int
    size: int
    sealed: float = field(default_factory=time.monotonic)


class Writer:
    """The queue of writes to the store, and its thread.

    Only one thread may add. While the store fails, writes wait in memory, and the oldest are dropped.
    """

    def __init__(
        self, database: HistoryDatabase, keep: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._database, self._keep, self._clock = database, keep, clock
        self._chooser, self._cliffs = TraceChooser(), CliffWatch()
        self._sealing = threading.Lock()  # guards the next five
        self._summaries: list[Summary] = []
        self._traces: list[tuple[int, bytes]] = []
        self._events: list[StoredEvent] = []
        self._spans = 0
        self._sealed = 0.0
        self._changed = threading.Condition()  # guards the next four
        self._waiting: deque[_Write] = deque()
        self.waiting_bytes = 0
        self.dropped_spans = 0
        self._is_closed = False
        self.stored_spans = 0
        self.fault: str | None = None
        self._thread = threading.Thread(target=self._run, name="store", daemon=True)

    @property
    def is_up(self) -> bool:
        with self._changed:
            since = self._waiting[0].sealed if self._waiting else time.monotonic()
        return not self.fault and time.monotonic() - since < _HUNG_SECONDS

    def start(self) -> None:
        self._thread.start()

    def add(self, batch: Batch) -> None:
        now = self._clock()
        chosen = self._chooser.choose(batch, now)
        summary, traces = summary_of(batch, chosen), []
        if chosen:
            wanted = pa.array(list(chosen), pa.string())
            spans, gaps = (t.filter(pc.is_in(t["trace_id"], wanted)) for t in (batch.spans, batch.gaps))
            traces = list(encode_traces(spans, trace_gaps(gaps)))
        self._cliffs.add(batch.part, now)
        with self._sealing:
            self._summaries.append(summary)
            self._traces += traces
            self._events += map(stall_event, batch.context.found["stalls"])
            self._spans += len(batch.spans)

    def tick(self) -> None:
        """After each sweep, from the thread that adds."""
        now = self._clock()
        cliffs = self._cliffs.events(now)
        with self._sealing:
            self._events += cliffs
        if abs(now - self._sealed) >= _WRITE_EVERY_SECONDS:
            self._seal()

    def flush(self, seconds: float) -> bool:
        """Whether all that was added has been written, within that time."""
        self._seal()
        with self._changed:
            last = self._waiting[-1] if self._waiting else None

            def is_written() -> bool:
                return not any(write is last for write in self._waiting)

            self._changed.wait_for(lambda: self.fault or is_written(), seconds)
            return is_written()

    def close(self, seconds: float) -> bool:
        is_written = self.flush(seconds)
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join(1)
        return is_written

    def _seal(self) -> None:
        with self._sealing:
            summaries, traces, events, spans = self._summaries, self._traces, self._events, self._spans
            if not (summaries or events):
                return
            self._summaries, self._traces, self._events, self._spans = [], [], [], 0
            self._sealed = self._clock()
            written = int(self._sealed)
            summary = summaries[0] if len(summaries) == 1 else Summary.sum_of(summaries)
            rows = {
                SUMMARIES: list(levels.summary_rows(summary, 0, written)),
                EVENTS: [{"id": uuid.uuid4().hex, "written": written, **vars(event)} for event in events],
                TRACES: [
                    {"id": uuid.uuid4().hex, "written": written, "trace": key, "data": data}
                    for key, data in traces
                ],
            }
            size = sum(len(row["data"]) + _ROW_OVERHEAD for each in rows.values() for row in each)
            with self._changed:
                self._waiting.append(_Write({table: r for table, r in rows.items() if r}, spans, size))
                self.waiting_bytes += size
                # The first may be being written.
                while self.waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 2:
                    dropped = self._waiting[1]
                    del self._waiting[1]
                    self.waiting_bytes -= dropped.size
                    self.dropped_spans += dropped.spans
                self._changed.notify_all()

    def _run(self) -> None:
        upkeep_due = 0.0
        while not self._is_closed:
            faults = [_fault_of(self._write_waiting)]
            # Also after a failed write: deleting is what mends a full disk.
            if (self.fault or time.monotonic() >= upkeep_due) and not self._is_closed:
                upkeep_due = time.monotonic() + _UPKEEP_EVERY_SECONDS
                faults.append(_fault_of(self._keep_up))
            with self._changed:
                self._note(faults[0] or faults[-1])
                self._changed.notify_all()
                if not self._is_closed and (self.fault or not self._waiting):
                    self._changed.wait(_WRITE_EVERY_SECONDS)

    def _note(self, fault: str | None) -> None:
        if fault and not self.fault:
            _log.warning("%s. New history waits in memory", fault)
        elif self.fault and not fault:
            _log.warning("the store %s works again", self._database.name)
        self.fault = fault

    def _write_waiting(self) -> None:
        while self._waiting:
            write = self._waiting[0]
            with self._database.transaction() as connection:
                table, rows = next(iter(write.rows.items()))
                # A commit can succeed and its answer be lost.
                if not connection.scalar(sa.select(table.c.id).where(table.c.id == rows[0]["id"])):
                    for table, rows in write.rows.items():
                        connection.execute(table.insert(), rows)
            with self._changed:
                self._waiting.popleft()
                self.waiting_bytes -= write.size
                self.stored_spans += write.spans
                self._changed.notify_all()

    def _keep_up(self) -> None:
        for step in (levels.expire, levels.roll_up):
            while step(self._database, self._keep, self._clock()) and not self._is_closed:
                self._write_waiting()


def _fault_of(work: Callable[[], None]) -> str | None:
    try:
        work()
    except (Unavailable, InputError) as error:
        return str(error)
    except Exception as error:  # the thread must outlive it
        _log.debug("the store failed", exc_info=True)
        return f"the store failed with {error!r}"
    return None
