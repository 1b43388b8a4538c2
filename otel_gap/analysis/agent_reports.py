"""The agent's `stall` and `deliver` spans, which belong to no gap."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa

from otel_gap import conventions
from otel_gap.analysis.arrays import NS_PER_MS


@dataclass(frozen=True, kw_only=True)
class ReportedStall:
    """A stall that the agent reported in a `stall` span."""

    service: str
    instance: str | None
    kind: str | None
    root: str | None
    blocked: int
    basis: str | None
    start_ns: int
    duration_ms: float  # as far as it had lasted at its last report
    chain: list[dict[str, Any]]
    advice: str | None
    trace_id: str  # of the `stall` span itself
    examples: list[str]  # the stuck traces
    namespace: str | None = None
    environment: str | None = None


@dataclass(frozen=True, kw_only=True)
class Deliveries:
    """Records that were slow or failed while nobody waited for them."""

    service: str
    topic: str
    error_type: str | None  # null for those that were only slow
    count: int
    max_ms: float
    examples: list[str]
    namespace: str | None = None
    environment: str | None = None


def read_reports(reports: pa.Table) -> tuple[list[ReportedStall], list[Deliveries]]:
    stalls: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    deliveries: dict[tuple[Any, ...], list[tuple[float, str]]] = defaultdict(list)
    for span in reports.sort_by([("start_ns", "ascending"), ("span_id", "ascending")]).to_pylist():
        details = span["details"] = dict(span["details"] or ())
        span["end_ns"] = max(span["end_ns"] or 0, span["start_ns"])
        service = span["service"], span["namespace"], span["environment"]
        kind, _, topic = span["name"].partition(" ")
        if kind == conventions.STALL_SPAN:
            stalls[service, details.get(conventions.STALL_ID, span["span_id"])].append(span)
        else:
            error = details.get(conventions.ERROR_TYPE) or ("error" if span["error"] else None)
            ms = (span["end_ns"] - span["start_ns"]) / NS_PER_MS
            deliveries[*service, topic, error].append((ms, span["trace_id"]))
    summed = [
        Deliveries(
            service=service,
            namespace=namespace,
            environment=environment,
            topic=topic,
            error_type=error,
            count=len(records),
            max_ms=max(records)[0],
            examples=list(dict.fromkeys(trace for _, trace in sorted(records, reverse=True)))[:3],
        )
        for (service, namespace, environment, topic, error), records in deliveries.items()
    ]
    return list(map(_stall, stalls.values())), summed


def worst_first(
    stalls: list[ReportedStall], deliveries: list[Deliveries]
) -> tuple[list[ReportedStall], list[Deliveries]]:
    return (
        sorted(stalls, key=lambda stall: (-stall.blocked, stall.start_ns, stall.service)),
        sorted(deliveries, key=lambda group: (group.error_type is None, -group.count, group.service)),
    )


def _stall(updates: list[dict[str, Any]]) -> ReportedStall:
    """One stall, as it was at its largest."""
    worst = max(updates, key=lambda span: (_blocked(span), span["end_ns"]))
    details, start = worst["details"], updates[0]["start_ns"]
    try:
        chain = msgspec.json.decode(details.get(conventions.STALL_CHAIN) or "[]", type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError):
        chain = []  # backends cut long attributes
    return ReportedStall(
        service=worst["service"],
        namespace=worst["namespace"],
        environment=worst["environment"],
        instance=worst["instance"],
        kind=details.get(conventions.STALL_KIND),
        root=details.get(conventions.STALL_ROOT),
        blocked=_blocked(worst),
        basis=details.get(conventions.STALL_BASIS),
        start_ns=start,
        duration_ms=(max(span["end_ns"] for span in updates) - start) / NS_PER_MS,
        chain=chain,
        advice=details.get(conventions.STALL_ADVICE),
        trace_id=worst["trace_id"],
        examples=list(dict.fromkeys(link["trace_id"] for link in worst["links"] or ()))[:10],
    )


def _blocked(span: dict[str, Any]) -> int:
    digits = (span["details"].get(conventions.STALL_BLOCKED) or "").partition(".")[0]
    return int(digits[:12]) if digits.isdecimal() else 0
