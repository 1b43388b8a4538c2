"""Turns the account of a gap into a span and a measurement."""

import time
from collections import Counter
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.util.types import AttributeValue

from otel_gap import conventions
from otel_gap.agent.guard import warn_once
from otel_gap.agent.live.gap_samples import GapSamples, Shares, merged, scaled
from otel_gap.agent.live.metrics import GapMetrics
from otel_gap.agent.observe.stacks import main_package, stack_attributes
from otel_gap.conventions import Basis, Cause
from otel_gap.waits.model import Stack
from otel_gap.waits.own_frame import own_frame
from otel_gap.waits.python import library_wait, standard_wait

BURST = 1000
PER_SECOND = 100
_NOISE = 0.02  # of a gap: a smaller share is below what sampling can tell


@dataclass(slots=True, kw_only=True)
class EndedGap:
    name: str  # of its span
    parent: trace.SpanContext
    start: int
    end: int
    samples: GapSamples
    kafka: int  # nanoseconds in waits that have their own spans
    gc: int


class GapReporter:
    def __init__(self, tracer: trace.Tracer, metrics: GapMetrics) -> None:
        self._tracer = tracer
        self._metrics = metrics
        self._allowance = float(BURST)
        self._refilled_at = time.monotonic()

    def report(self, gap: EndedGap) -> None:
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


def _shares(gap: EndedGap) -> Shares:
    length = gap.end - gap.start
    sampled = dict(gap.samples.shares)
    kafka = min(gap.kafka, length)
    if kafka:
        # Samples taken in a wait that was timed give way to it. A bare `await` looks like any future.
        excess = kafka - sampled.pop(Cause.KAFKA_WAIT, 0)
        sampled[Cause.FUTURE] = max(0, sampled.get(Cause.FUTURE, 0) - max(0, excess))
    return merged({Cause.KAFKA_WAIT: kafka}, scaled(sampled, length - kafka))


def _attributes(gap: EndedGap, cause: Cause, shares: Shares) -> dict[str, AttributeValue]:
    basis = {Cause.UNKNOWN: Basis.NONE, Cause.GC: Basis.MEASURED}.get(cause, Basis.SAMPLED)
    attributes: dict[str, AttributeValue] = {
        conventions.CAUSE: cause.value,
        conventions.BASIS: basis.value,
        conventions.GC_MS: _milliseconds(gap.gc),
    }
    if gap.samples.cpu is not None:
        attributes[conventions.THREAD_CPU_MS] = _milliseconds(min(gap.samples.cpu, gap.end - gap.start))
    notable = {each: length for each, length in shares.items() if length >= _NOISE * (gap.end - gap.start)}
    if len(notable) > 1:
        attributes |= {conventions.cause_attribute(each): _milliseconds(ns) for each, ns in notable.items()}
    stacks = gap.samples.stacks_of(cause) or gap.samples.stacks_of(max(shares, key=lambda each: shares[each]))
    stack = _most_seen(stacks)
    found = library_wait(stack, is_io=cause is Cause.IO) or standard_wait(stack)
    if found and found.wait.detail and found.wait.cause is cause:
        attributes[conventions.DETAIL] = found.wait.detail.value
    return attributes | stack_attributes(stack)


def _most_seen(stacks: list[tuple[Stack, int]]) -> Stack:
    """The longest-seen stack at the longest-seen line: one line can lead to many stacks in a library."""
    package = main_package()
    lines = [own_frame(stack, package) for stack, _ in stacks]
    totals: Counter[object] = Counter()
    for line, (_, length) in zip(lines, stacks, strict=True):
        totals[line] += length
    best = max(range(len(stacks)), key=lambda index: (totals[lines[index]], stacks[index][1]), default=None)
    return () if best is None else stacks[best][0]


def _milliseconds(nanoseconds: int) -> float:
    return round(nanoseconds / 1e6, 1)
