"""Sends each gap to the user's backend, as a span in the trace that it was found in."""

import logging
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import urllib3
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_gap import conventions
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.conventions import Basis
from otel_gap.history.measures import Batch
from otel_gap.history.queries import finding_id
from otel_gap.receiver.settings import ExportTarget

_log = logging.getLogger(__name__)
MAX_WAITING = 20_000  # gaps
_AT_ONCE = 500
_RETRIED = (429, 502, 503, 504)  # as the OTLP specification has it
_RETRY_SECONDS, _MAX_PAUSE_SECONDS = 600, 15
_TIMEOUT = urllib3.Timeout(connect=5, read=10)
_MAX_REPLY_BYTES = 1 << 16
# Attributes, and the columns of the gap table that they come from.
_RESOURCE = {
    "service.name": "service",
    conventions.NAMESPACE: "namespace",
    conventions.ENVIRONMENT: "environment",
    "service.instance.id": "instance",
    "service.version": "version",
}
_ATTRIBUTES = {
    conventions.CAUSE: "cause",
    conventions.BASIS: "basis",
    conventions.DETAIL: "detail",
    conventions.POSITION: "position",
    **{
        conventions.ATTRIBUTE_PREFIX + name: name
        for name in ("after", "before", "peer", "duration_ms", "pieces", "repeated", "repeats")
    },
}
_COLUMNS = [
    *("trace_id", "span_id", "within_span_id", "site", "start_ns", "end_ns", "clock_shift_ns"),
    *_RESOURCE.values(),
    *_ATTRIBUTES.values(),
]
_Gap = dict[str, Any]


class Exporter:
    """The queue of gaps for the backend, and the thread that sends them.

    Only one thread may add. While the backend fails, gaps wait in memory, and the newest are dropped.
    """

    def __init__(self, target: ExportTarget) -> None:
        self._target = target
        self._pool = urllib3.PoolManager(timeout=_TIMEOUT, retries=False)
        self._changed = threading.Condition()  # guards the next two
        self._waiting: deque[_Gap] = deque()
        self.counts = Counter(dict.fromkeys(("sent", "rejected", "dropped"), 0))
        self._closing = threading.Event()
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._run, name="export", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, batch: Batch) -> None:
        gaps = batch.gaps
        by_agent = to_numpy(gaps["watched"], False) | Labels.of(gaps["basis"]).is_in(
            Basis.MEASURED, Basis.SAMPLED
        )
        gaps = gaps.filter(pc.and_(gaps["by_design"].is_null(), pa.array(~by_agent))).select(_COLUMNS)
        taken = gaps.slice(0, max(MAX_WAITING - len(self._waiting), 0))
        columns = [
            Labels.of(c).to_list() if pa.types.is_dictionary(c.type) else c.to_pylist() for c in taken.columns
        ]
        advice = {site: finding.advice for site, finding in batch.findings}
        rows = [dict(zip(_COLUMNS, values, strict=True)) for values in zip(*columns, strict=True)]
        with self._changed:
            self._waiting.extend(row | {"advice": advice[row["site"]]} for row in rows)
            self.counts["dropped"] += len(gaps) - len(taken)
            self._changed.notify()

    def close(self, seconds: float) -> bool:
        """Whether nothing was left unsent."""
        dropped = self.counts["dropped"]
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(seconds)
        return not self._thread.is_alive() and self.counts["dropped"] == dropped

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                gaps = [self._waiting.popleft() for _ in range(min(len(self._waiting), _AT_ONCE))]
            if not gaps:
                return
            request, count = _request_of(gaps)
            outcomes = self._send(request.SerializeToString(), count) if count else {}
            with self._changed:
                self.counts.update(outcomes)
                self.counts["rejected"] += len(gaps) - count

    def _send(self, body: bytes, count: int) -> Mapping[str, int]:
        headers = {**self._target.headers, "Content-Type": "application/x-protobuf", "User-Agent": "otel-gap"}
        deadline, pause = time.monotonic() + _RETRY_SECONDS, 0.5
        while True:
            is_last, asked = self._closing.is_set() or time.monotonic() > deadline, ""
            try:
                reply = self._pool.request(
                    "POST", self._target.url, body, headers=headers, preload_content=False
                )
                data = reply.read(_MAX_REPLY_BYTES)
                reply.close()
                reply.release_conn()
            except (urllib3.exceptions.HTTPError, OSError) as error:
                self._note(f"cannot be reached ({type(error.__cause__ or error).__name__})")
            else:
                self._note(None if reply.status < 300 else f"answers with status {reply.status}")
                if reply.status not in _RETRIED:
                    rejected = min(_rejected_in(data), count) if reply.status < 300 else count
                    return {"sent": count - rejected, "rejected": rejected}
                asked = reply.headers.get("Retry-After", "")
            if is_last:
                return {"dropped": count}
            self._closing.wait(max(pause * random.uniform(0.8, 1.2), _seconds_in(asked)))
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    def _note(self, fault: str | None) -> None:
        if fault != self._fault:
            _log.warning("--export-to %s %s", self._target.name, fault or "works again")
        self._fault = fault


def _seconds_in(retry_after: str) -> float:
    with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return min(urllib3.Retry().parse_retry_after(retry_after), 4 * _MAX_PAUSE_SECONDS)
    return 0


def _rejected_in(reply: bytes) -> int:
    with suppress(DecodeError):
        return max(ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans, 0)
    return 0


def _request_of(gaps: list[_Gap]) -> tuple[ExportTraceServiceRequest, int]:
    """And how many it holds. OTLP JSON can bring ids that protobuf has no form for."""
    request, count = ExportTraceServiceRequest(), 0
    groups: dict[tuple[Any, ...], Any] = {}
    for gap in gaps:
        try:
            span = _span_of(gap)
        except ValueError:
            continue
        resource = {key: gap[column] for key, column in _RESOURCE.items()}
        if (key := tuple(resource.values())) not in groups:
            group = request.resource_spans.add(resource={"attributes": _pairs(resource)})
            groups[key] = group.scope_spans.add(scope={"name": conventions.SERVE_SCOPE})
        groups[key].spans.append(span)
        count += 1
    return request, count


def _span_of(gap: _Gap) -> Span:
    trace_id = bytes.fromhex(gap["trace_id"].zfill(32))
    parent = bytes.fromhex((gap["within_span_id"] or gap["span_id"]).zfill(16))
    if (len(trace_id), len(parent)) != (16, 8):
        raise ValueError("not an OTLP id")
    attributes = {key: gap[column] for key, column in _ATTRIBUTES.items()}
    attributes |= {conventions.FINDING: finding_id(gap["site"]), conventions.ADVICE: gap["advice"]}
    # The backend has the parent by its own clock, and not the corrected one.
    start, end = (gap[name] - gap["clock_shift_ns"] for name in ("start_ns", "end_ns"))
    return Span(
        trace_id=trace_id,
        # The same whoever finds it, so that a backend can drop a repeat.
        span_id=blake2b(trace_id + parent + f"{start} {end} {gap['site']}".encode(), digest_size=8).digest(),
        parent_span_id=parent,
        name=f"{conventions.GAP_SPAN} {gap['cause']}",
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=start,
        end_time_unix_nano=end,
        attributes=_pairs(attributes),
    )


def _pairs(attributes: Mapping[str, Any]) -> list[Any]:
    kinds = {str: "string_value", int: "int_value", float: "double_value"}
    return [
        {"key": key, "value": {kinds[type(value)]: value}}
        for key, value in attributes.items()
        if value is not None
    ]
