"""Chooses the traces whose spans are stored, and turns them into rows and back."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import span_table
from otel_gap.analysis.columns import Labels
from otel_gap.history.measures import Batch
from otel_gap.history.queries import TRACE_GAPS

_PERIOD_SECONDS = 3600
_MORE_PER_SECOND, _MORE_AT_ONCE = 1, 1000
_MAX_FINDINGS = 100_000
_MAX_SPANS, _MAX_GAPS = 10_000, 10_000  # of one trace


class TraceChooser:
    """Chooses the traces to store.

    These are each finding's worst trace of each hour and a typical one, then others at a bounded rate.
    """

    def __init__(self) -> None:
        self._period = -1
        self._worst_ms: dict[str, float] = {}  # by site, in this period
        self._last_chosen: dict[str, float] = {}
        self._allowance, self._last_time = float(_MORE_AT_ONCE), 0.0

    def choose(self, batch: Batch, now: float) -> set[str]:
        if now // _PERIOD_SECONDS != self._period or len(self._worst_ms) > _MAX_FINDINGS:
            self._period, self._worst_ms, self._last_chosen = int(now // _PERIOD_SECONDS), {}, {}
        earned = max(now - self._last_time, 0) * _MORE_PER_SECOND
        self._allowance, self._last_time = min(self._allowance + earned, _MORE_AT_ONCE), now
        chosen = set()
        for site, finding in batch.findings:
            if site not in self._worst_ms and finding.typical:
                chosen.add(finding.typical)
            if (finding.max_ms or 0) > self._worst_ms.get(site, 0):
                self._worst_ms[site] = finding.max_ms or 0
                chosen.add(finding.examples[0])
        for trace_id in self._others(batch, now):
            if trace_id not in chosen:
                chosen.add(trace_id)
                self._allowance -= 1
        return chosen

    def _others(self, batch: Batch, now: float) -> Iterator[str]:
        """Findings take turns, so that a frequent one does not use up the allowance."""
        for site, finding in sorted(batch.findings, key=lambda each: self._last_chosen.get(each[0], 0)):
            if self._allowance < 1:
                return
            self._last_chosen[site] = now
            yield finding.examples[0]
        for trace_id in pc.unique(batch.gaps["trace_id"][:_MORE_AT_ONCE]).to_pylist():
            if self._allowance < _MORE_AT_ONCE / 2:  # the rest is for the next incident's worst
                return
            yield trace_id


def trace_key(trace_id: str) -> int:
    return int.from_bytes(blake2b(trace_id.encode(), digest_size=8).digest(), signed=True)


def encode_traces(spans: pa.Table, gaps: pa.Table) -> Iterator[tuple[int, bytes]]:
    """Each trace's key, and its rows as JSON, which a later version with other columns can still read."""
    spans_of, gaps_of = _by_trace(spans, _MAX_SPANS + 1), _by_trace(gaps, _MAX_GAPS)
    for trace_id, own in gaps_of.items():
        whole = spans_of[trace_id] if len(spans_of[trace_id]) <= _MAX_SPANS else []
        yield trace_key(trace_id), zlib.compress(msgspec.json.encode({"spans": whole, "gaps": own}), 3)


def _by_trace(table: pa.Table, limit: int) -> dict[str, list[dict[str, Any]]]:
    columns = {
        name: Labels.of(column).to_list() if column.type == span_table.LABEL else column.to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
        if column.null_count < len(column)
    }
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for values in zip(*columns.values(), strict=True):
        if len(own := rows[values[0]]) < limit:
            own.append(
                {name: value for name, value in zip(columns, values, strict=True) if value is not None}
            )
    return rows


def decode_traces(stored: Iterable[bytes]) -> tuple[pa.Table, pa.Table]:
    """The spans, and the `TRACE_GAPS`."""
    traces = [msgspec.json.decode(zlib.decompress(data)) for data in stored]
    spans, gaps = ([row for trace in traces for row in trace[name]] for name in ("spans", "gaps"))
    for span in spans:
        if "details" in span:
            span["details"] = dict(span["details"])
    return pa.Table.from_pylist(spans, span_table.SCHEMA), pa.Table.from_pylist(gaps, TRACE_GAPS)
