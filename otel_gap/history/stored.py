"""The history that is in a database."""

import threading
import time
import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from otel_gap.analysis.arrays import group_rows
from otel_gap.analysis.columns import Labels, joined, to_numpy
from otel_gap.analysis.resolved import resolve_spans
from otel_gap.errors import InputError
from otel_gap.history import levels
from otel_gap.history.database import EVENTS, TRACES, HistoryDatabase
from otel_gap.history.events import StoredEvent
from otel_gap.history.kept_traces import decode_traces, trace_key
from otel_gap.history.latest import LatestHistory
from otel_gap.history.overview import overview_of
from otel_gap.history.queries import Overview, Query, TraceLookup, Unavailable, numbered, spelled
from otel_gap.history.summary import NS_PER_MINUTE
from otel_gap.history.writer import Writer
from otel_gap.sources.limits import LATEST_NS

Answer = TypeVar("Answer")
_READERS = 2  # each takes memory
_READ_SECONDS, _FLUSH_SECONDS = 8, 2
_MAX_EVENTS = 20_000
_KEYS_AT_ONCE = 500
_PASSING = ("disk is full", "disk I/O error", "is locked")  # in SQLite's words


class StoredHistory:
    """Answers the page's and the API's queries from a store."""

    def __init__(
        self, location: str, keep: float, latest: LatestHistory, clock: Callable[[], float] = time.time
    ) -> None:
        self._database, self.latest = HistoryDatabase(location), latest
        self.writer = Writer(self._database, keep, clock)
        self._readers = threading.Semaphore(_READERS)
        self._adding_up = threading.Lock()

    def open(self) -> None:
        """Raises `InputError` for a store that will never work. A server that is down may come up."""
        try:
            self._read(lambda connection: None)
        except Unavailable as error:
            if self._database.is_file and not any(words in str(error) for words in _PASSING):
                raise InputError(
                    f"{error}. --store takes a file of its own, in a folder that exists"
                ) from None
        self.writer.start()

    def close(self, seconds: float) -> bool:
        """Whether everything was written."""
        is_written = self.writer.close(seconds)
        if is_written:  # otherwise closing may hang too
            self._database.close()
        return is_written

    def overview(self, query: Query) -> Overview:
        """The range is widened to whole minutes."""
        since_ns, until_ns = (
            max(query.since_ns or 0, 0),
            LATEST_NS if query.until_ns is None else query.until_ns,
        )
        wanted = since_ns // NS_PER_MINUTE, -(-until_ns // NS_PER_MINUTE)
        warnings = []
        if not self.writer.flush(_FLUSH_SECONDS):
            warnings.append(f"the newest traces are left out: {self.writer.fault or 'the store is slow'}")
        if dropped := self.writer.dropped_spans:
            warnings.append(f"{dropped:,} spans were lost to history while the store could not be written")

        def read(
            connection: sa.Connection,
        ) -> tuple[levels.Range | None, levels.FoundSummaries, list[StoredEvent]]:
            held, e = levels.held_minutes(connection), EVENTS.c
            events = sa.select(e.kind, e.start_ns, e.end_ns, e.data).order_by(e.written.desc())
            events = events.where(e.end_ns >= since_ns, e.start_ns < until_ns).limit(_MAX_EVENTS)
            found = levels.read_range(connection, wanted, held or wanted)
            return held, found, [StoredEvent(*row) for row in connection.execute(events)]

        held, found, events = self._asked(read)
        if found.damaged:
            warnings.append(f"{found.damaged:,} damaged summaries in the store are left out")
        if len(events) == _MAX_EVENTS:
            warnings.append(f"only the latest {_MAX_EVENTS:,} reports of stalls and cliffs were read")
        known = held or (wanted[0], wanted[0] + 1)
        first = min(max(wanted[0], known[0]), known[1] - 1)
        with self._adding_up:
            overview = overview_of(
                found.summaries,
                events,
                replace(self.latest.selection, since_ns=query.since_ns, until_ns=query.until_ns),
                minutes=(first, max(min(wanted[1], known[1]), first + 1)),
                course_minutes=found.course_minutes,
            )
        return replace(
            overview,
            result=replace(overview.result, warnings=[*warnings, *overview.result.warnings]),
            held=held and (held[0] * NS_PER_MINUTE, held[1] * NS_PER_MINUTE),
        ).narrowed(query)

    def trace(self, trace_id: str) -> TraceLookup:
        return self.latest.looked_up(spelled(trace_id), *self._rows_of([spelled(trace_id)]))

    def traces(self, trace_ids: Collection[str], finding_ids: Sequence[str]) -> tuple[pa.Table, pa.Table]:
        spans, gaps = self._rows_of(trace_ids)
        return resolve_spans(spans), numbered(gaps, finding_ids)

    def _rows_of(self, trace_ids: Collection[str]) -> tuple[pa.Table, pa.Table]:
        """From the store and from memory, since a trace can be analysed in parts."""
        keys = list(map(trace_key, trace_ids))

        def read(connection: sa.Connection) -> list[bytes]:
            return [
                data
                for at in range(0, len(keys), _KEYS_AT_ONCE)
                for data in connection.scalars(
                    sa.select(TRACES.c.data).where(TRACES.c.trace.in_(keys[at : at + _KEYS_AT_ONCE]))
                )
            ]

        try:
            stored = decode_traces(self._asked(read))
        except (zlib.error, ValueError) as error:
            raise Unavailable(f"a stored trace is damaged: {error}") from None
        spans, gaps = map(joined, zip(stored, self.latest.rows_of(trace_ids), strict=True))
        same = [Labels.of(gaps[name]).codes for name in ("trace_id", "span_id", "finding_id")]
        start = np.unique(to_numpy(gaps["start_ns"]), return_inverse=True)[1]
        return spans, gaps.take(group_rows(*same, start)[1])

    def _asked(self, read: Callable[[sa.Connection], Answer]) -> Answer:
        try:
            return self._read(read)
        except InputError as error:  # the asker is not at fault
            raise Unavailable(str(error)) from None

    def _read(self, read: Callable[[sa.Connection], Answer]) -> Answer:
        """On a thread that can be left behind: no driver's timeout notices a server that is frozen."""
        deadline = time.monotonic() + _READ_SECONDS
        answer: Future[Answer] = Future()

        def run() -> None:
            try:
                with self._database.transaction() as connection:
                    found = read(connection)
                answer.set_result(found)
            except Exception as error:
                answer.set_exception(error)
            finally:
                self._readers.release()

        if self._readers.acquire(timeout=_READ_SECONDS):
            threading.Thread(target=run, name="store reader", daemon=True).start()
        try:
            return answer.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise Unavailable(
                f"the store {self._database.name} gave no answer in {_READ_SECONDS} s"
            ) from None
