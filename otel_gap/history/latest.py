"""The history that is in memory: the latest spans, analysed anew for each question."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import span_table
from otel_gap.analysis import gap_table
from otel_gap.analysis.columns import Labels, groups_of, joined, to_numpy
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.resolved import resolve_spans
from otel_gap.analysis.result import Result, summarize
from otel_gap.analysis.selection import Selection
from otel_gap.api import Analysis, analyze
from otel_gap.history.keys import REMEMBERED_TRACES, RecentKeys, hashed
from otel_gap.history.queries import (
    Overview,
    Query,
    Service,
    TraceLookup,
    TraceState,
    finding_id,
    numbered,
    spelled,
    trace_gaps,
)

_COURSE_STEPS = 60
_TABLES_OVERHEAD = 32_768  # bytes of Arrow's and Python's objects, whatever the tables hold
_REUSE = 4  # an analysis serves for so many times as long as it took, so that open pages leave time to intake


class _Batch(NamedTuple):
    """The spans and gaps of traces that were analysed together."""

    spans: pa.Table
    gaps: pa.Table  # `gap_table.SCHEMA`
    first_ns: int
    last_ns: int
    size: int


class _Cached(NamedTuple):
    """A result that is reused for a while."""

    selection: Selection
    added: int
    expires: float
    result: Result


class LatestHistory:
    """Answers the page's and the API's queries from the spans in memory. Only one thread may add."""

    def __init__(
        self, selection: Selection, max_bytes: int, doubt: Callable[[str], TraceState | None]
    ) -> None:
        """`doubt` says if a trace is still waiting, or was incomplete."""
        self.selection, self._max_bytes, self._doubt = selection, max_bytes, doubt
        self._lock = threading.Lock()  # guards the next five
        self._batches: deque[_Batch] = deque()
        self._size = self._added = 0
        self._seen = RecentKeys(REMEMBERED_TRACES)
        self._with_gaps = RecentKeys(REMEMBERED_TRACES)
        self._analysing = threading.Lock()  # each analysis takes memory
        self._cached: _Cached | None = None

    @property
    def latest(self) -> Self:
        return self

    def add(self, spans: pa.Table, gaps: pa.Table) -> None:
        first, last = pc.min(spans["start_ns"]).as_py(), pc.max(spans["start_ns"]).as_py()
        size = spans.get_total_buffer_size() + gaps.get_total_buffer_size() + _TABLES_OVERHEAD
        seen, with_gaps = (hashed(pc.unique(table["trace_id"])) for table in (spans, gaps))
        with self._lock:
            # Those with gaps are fewer, so a trace never turns into one without by being forgotten.
            self._with_gaps.add(with_gaps)
            self._seen.add(seen)
            self._batches.append(_Batch(spans, gaps, first, last, size))
            self._size += size
            self._added += 1
            while self._size > self._max_bytes and len(self._batches) > 1:
                self._size -= self._batches.popleft().size

    def _snapshot(self) -> list[_Batch]:
        with self._lock:
            return list(self._batches)

    def analysis(self, since_ns: int | None = None, until_ns: int | None = None) -> Analysis | None:
        if not (batches := self._snapshot()):
            return None
        return analyze(
            pa.concat_tables(batch.spans for batch in batches),
            min_gap=timedelta(microseconds=self.selection.min_gap_ns / 1000),
            ignore=self.selection.ignore,
            since=_moment(since_ns),
            until=_moment(until_ns),
        )

    def overview(self, query: Query) -> Overview:
        batches = self._snapshot()
        held = (min(b.first_ns for b in batches), max(b.last_ns for b in batches)) if batches else None
        cuts = held and query.since_ns and query.since_ns > held[0]
        result = self._result(query.since_ns if cuts else None, query.until_ns)
        starts, finding = to_numpy(result.gaps["start_ns"]), to_numpy(result.gaps["finding"])
        moments = np.concatenate([starts, to_numpy(result.entries["start_ns"])])
        first, last = (int(moments.min()), int(moments.max())) if len(moments) else (0, 0)
        step = (last - first) // _COURSE_STEPS + 1
        courses = np.zeros((len(result.findings), _COURSE_STEPS))
        np.add.at(courses, (finding, (starts - first) // step), to_numpy(result.gaps["duration_ms"]))
        return Overview(
            result=result,
            ids=[finding_id(site) for site in sorted(result.finding_at, key=result.finding_at.__getitem__)],
            course_edges=first + step * np.arange(_COURSE_STEPS + 1),
            courses=courses,
            services=services_of(result.entries, result.gaps),
            held=held,
            is_stored=False,
        ).narrowed(query)

    def _result(self, since_ns: int | None, until_ns: int | None) -> Result:
        selection = replace(self.selection, since_ns=since_ns, until_ns=until_ns)
        with self._analysing:
            cached, added, began = self._cached, self._added, time.monotonic()
            if cached and cached.selection == selection and (cached.added == added or began < cached.expires):
                return cached.result
            self._cached = cached = None
            analysis = self.analysis(since_ns, until_ns)
            result = analysis._result if analysis else empty_result(selection)
            took = time.monotonic() - began
            self._cached = _Cached(selection, added, began + took + _REUSE * took * (took > 0.5), result)
            return result

    def trace(self, trace_id: str) -> TraceLookup:
        return self.looked_up(spelled(trace_id), *self.rows_of([spelled(trace_id)]))

    def traces(self, trace_ids: Collection[str], finding_ids: Sequence[str]) -> tuple[pa.Table, pa.Table]:
        spans, gaps = self.rows_of(trace_ids)
        return resolve_spans(spans), numbered(gaps, finding_ids)

    def rows_of(self, trace_ids: Collection[str]) -> tuple[pa.Table, pa.Table]:
        """Their spans as they came, and their `TRACE_GAPS`."""
        wanted, batches = pa.array(list(trace_ids), pa.string()), self._snapshot()

        def chosen(schema: pa.Schema, tables: list[pa.Table]) -> pa.Table:
            masks = (pc.is_in(table["trace_id"], wanted) for table in tables)
            found = [t.filter(mask) for t, mask in zip(tables, masks, strict=True) if pc.any(mask).as_py()]
            return joined(found or [schema.empty_table()])

        gaps = chosen(gap_table.SCHEMA, [batch.gaps for batch in batches])
        return chosen(span_table.SCHEMA, [batch.spans for batch in batches]), trace_gaps(gaps)

    def looked_up(self, trace_id: str, spans: pa.Table, gaps: pa.Table) -> TraceLookup:
        """What is known of a trace of which these rows were found."""
        key = hashed(pa.array([trace_id]))
        with self._lock:
            seen, had_gaps = self._seen.has(key)[0], self._with_gaps.has(key)[0]
        if len(gaps):
            state = TraceState.GAPS
        elif had_gaps:
            state = TraceState.GAPS_NOT_KEPT
        else:
            state = self._doubt(trace_id) or (TraceState.NO_GAP if seen else TraceState.NOT_KEPT)
        is_drawn = len(spans) and state != TraceState.GAPS_NOT_KEPT
        return TraceLookup(
            trace_id=trace_id,
            state=state,
            gaps=numbered(gaps, ()),
            spans=resolve_spans(spans) if is_drawn else None,
        )


def empty_result(selection: Selection) -> Result:
    return summarize([analyze_partition(span_table.SCHEMA.empty_table(), selection)], selection)


def services_of(*tables: pa.Table) -> list[Service]:
    found = set()
    for table in filter(len, tables):
        rows = table.select(Service._fields).take(groups_of(table, *Service._fields)[1])
        found |= set(zip(*(Labels.of(column).to_list() for column in rows.columns), strict=True))
    return [Service(*names) for names in sorted(found, key=lambda names: [name or "" for name in names])]


def _moment(unix_ns: int | None) -> datetime | None:
    if unix_ns is None:
        return None
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=max(unix_ns, 0) // 1000)
