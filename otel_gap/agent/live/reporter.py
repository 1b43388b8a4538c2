"""Turns the account of a gap into a span and a measurement."""

import sys
import time
from collections import Counter
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.util.types import AttributeValue

from otel_gap import conventions
from otel_gap.agent.guard import warn_once
from otel_gap.agent.live.metrics import Metrics
from otel_gap.agent.live.stacks import Calls, code_attributes, own_call
from otel_gap.agent.live.trail import Shares, Trail, merged, scaled
from otel_gap.conventions import Basis, Cause

BURST = 1000
PER_SECOND = 100
_NOISE = 0.02  # of a gap: a smaller share is below what sampling can tell


@dataclass(slots=True, kw_only=True)
class Gap:
    name: str  # of its span
    parent: trace.SpanContext
    start: int
    end: int
    trail: Trail
    kafka: int  # nanoseconds in waits that have their own spans
    gc: int


class Reporter:
    def __init__(self, tracer: trace.Tracer, metrics: Metrics) -> None:
        self._tracer = tracer
        self._metrics = metrics
        self._allowance = float(BURST)
        self._refilled_at = time.monotonic()

    def report(self, gap: Gap) -> None:
        length = gap.end - gap.start
        shares = _shares(gap)
        cause = max(shares, key=lambda each: shares[each])
        if shares[cause] * 2 < length - len(shares):  # rounding aside
            cause = Cause.UNKNOWN
        context = trace.set_span_in_context(trace.NonRecordingSpan(gap.parent), Context())
        self._metrics.record_gap(gap.name, cause, length / 1e9, context)
        if gap.kafka * 2 < length and self._is_allowed():
            attributes = _attributes(gap, cause, shares)
            name = f"{conventions.GAP_SPAN} {cause}"
            self._tracer.start_span(name, context, attributes=attributes, start_time=gap.start).end(gap.end)

    def _is_allowed(self) -> bool:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._refilled_at) * PER_SECOND)
        self._refilled_at = now
        if self._allowance < 1:
            warn_once(f"more than {PER_SECOND} gaps a second; the rest count in the metrics but get no span")
            return False
        self._allowance -= 1
        return True


def _shares(gap: Gap) -> Shares:
    length = gap.end - gap.start
    sampled = dict(gap.trail.shares)
    kafka = min(gap.kafka, length)
    if kafka:
        # Samples taken in a wait that was timed give way to it. A bare `await` looks like any future.
        excess = kafka - sampled.pop(Cause.KAFKA_WAIT, 0)
        sampled[Cause.FUTURE] = max(0, sampled.get(Cause.FUTURE, 0) - max(0, excess))
    return merged({Cause.KAFKA_WAIT: kafka}, scaled(sampled, length - kafka))


def _attributes(gap: Gap, cause: Cause, shares: Shares) -> dict[str, AttributeValue]:
    basis = {Cause.UNKNOWN: Basis.NONE, Cause.GC: Basis.MEASURED}.get(cause, Basis.SAMPLED)
    attributes: dict[str, AttributeValue] = {
        conventions.CAUSE: cause.value,
        conventions.BASIS: basis.value,
        conventions.GC_MS: _milliseconds(gap.gc),
    }
    if gap.trail.cpu is not None:
        attributes[conventions.THREAD_CPU_MS] = _milliseconds(min(gap.trail.cpu, gap.end - gap.start))
    notable = {each: length for each, length in shares.items() if length >= _NOISE * (gap.end - gap.start)}
    if len(notable) > 1:
        attributes |= {conventions.cause_attribute(each): _milliseconds(ns) for each, ns in notable.items()}
    package = _main_package()
    stacks = gap.trail.stacks_of(cause) or gap.trail.stacks_of(max(shares, key=lambda each: shares[each]))
    return attributes | code_attributes(_most_seen(stacks, package), package)


def _most_seen(stacks: list[tuple[Calls, int]], package: str) -> Calls:
    """The longest-seen stack at the longest-seen line: one line can lead to many stacks in a library."""
    lines = [(own := own_call(calls, package)) and own.frame for calls, _ in stacks]
    totals: Counter[object] = Counter()
    for line, (_, length) in zip(lines, stacks, strict=True):
        totals[line] += length
    best = max(range(len(stacks)), key=lambda index: (totals[lines[index]], stacks[index][1]), default=None)
    return () if best is None else stacks[best][0]


def _main_package() -> str:
    """`shop` after `python -m shop`. An application can be installed among its libraries."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = str(getattr(spec, "name", "")).partition(".")[0]
    return "" if package in ("flask", "gunicorn", "uvicorn", "celery", "pytest", "hypercorn") else package


def _milliseconds(nanoseconds: int) -> float:
    return round(nanoseconds / 1e6, 1)
