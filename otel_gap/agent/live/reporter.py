"""Turns an ended gap into a span and a measurement."""

import json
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
from otel_gap.conventions import Basis, Cause, Position
from otel_gap.waits.model import Frame, Stack
from otel_gap.waits.own_frame import application_frame, library_entry, own_frame

BURST = 1000
PER_SECOND = 100
_MAX_PROFILED = 6
_NOISE = 0.02  # of a gap: a smaller share is below what sampling can tell


@dataclass(slots=True, kw_only=True)
class EndedGap:
    """A gap that is over, with what was sampled in it. Times are nanoseconds."""

    name: str  # of its span
    parent: trace.SpanContext
    start: int
    end: int
    samples: GapSamples
    length: int  # less than from start to end, if it is scattered
    gc: int
    kafka: int = 0  # nanoseconds in waits that have their own spans
    position: Position | None = None  # if the analyzer could not tell it from the span's times


class GapReporter:
    """Makes `gap` spans, at a bounded rate, and counts every gap in the metrics."""

    def __init__(self, tracer: trace.Tracer, metrics: GapMetrics) -> None:
        self._tracer = tracer
        self._metrics = metrics
        self._allowance = float(BURST)
        self._refilled_at = time.monotonic()

    def report(self, gap: EndedGap) -> None:
        shares = _shares(gap)
        cause = max(shares, key=lambda each: shares[each])
        if shares[cause] * 2 < gap.length - len(shares):  # rounding aside
            cause = Cause.UNKNOWN
        context = _under(gap.parent)
        self._metrics.record_gap(gap.name, cause, gap.length / 1e9, context)
        if gap.kafka * 2 < gap.length and self._is_allowed():
            self._make_span(cause, context, _attributes(gap, cause, shares), gap.start, gap.end)

    def report_queued(self, name: str, parent: trace.SpanContext, start: int, end: int, basis: Basis) -> None:
        cause, context = Cause.SERVER_QUEUE, _under(parent)
        self._metrics.record_gap(name, cause, (end - start) / 1e9, context)
        if self._is_allowed():
            marks = {
                conventions.CAUSE: cause,
                conventions.BASIS: basis,
                conventions.POSITION: Position.QUEUED,
            }
            self._make_span(cause, context, {key: value.value for key, value in marks.items()}, start, end)

    def _make_span(
        self, cause: Cause, context: Context, attributes: dict[str, AttributeValue], start: int, end: int
    ) -> None:
        name = f"{conventions.GAP_SPAN} {cause}"
        self._tracer.start_span(name, context, attributes=attributes, start_time=start).end(end)

    def _is_allowed(self) -> bool:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._refilled_at) * PER_SECOND)
        self._refilled_at = now
        if self._allowance < 1:
            warn_once(f"more than {PER_SECOND} gaps a second; the rest count in the metrics but get no span")
            return False
        self._allowance -= 1
        return True


def _under(parent: trace.SpanContext) -> Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _shares(gap: EndedGap) -> Shares:
    length = gap.length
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
    if gap.position:
        attributes[conventions.POSITION] = gap.position.value
    if gap.samples.cpu is not None:
        attributes[conventions.THREAD_CPU_MS] = _milliseconds(min(gap.samples.cpu, gap.length))
    notable = {each: length for each, length in shares.items() if length >= _NOISE * gap.length}
    if len(notable) > 1 or gap.position is Position.SCATTERED:
        attributes |= {conventions.cause_attribute(each): _milliseconds(ns) for each, ns in notable.items()}
    if cause is Cause.CPU and (functions := Counter(gap.samples.functions)):
        top = functions.most_common(_MAX_PROFILED)
        profile = {name: _milliseconds(shares[cause] * seen // functions.total()) for name, seen in top}
        attributes[conventions.PROFILE] = json.dumps(profile)
    largest = max(shares, key=lambda each: shares[each]) if cause is Cause.UNKNOWN else cause
    kinds = {detail: time for (each, detail), time in gap.samples.kinds.items() if each is largest}
    detail = max(kinds, key=lambda each: kinds[each].length, default=None)
    if (
        detail
        and largest is cause
        and kinds[detail].length * 2 >= sum(time.length for time in kinds.values())
    ):
        attributes[conventions.DETAIL] = detail.value
        kinds = {detail: kinds[detail]}
    stacks = [each for time in kinds.values() for each in time.stacks.items()]
    return attributes | stack_attributes(*_most_seen(stacks, largest))


def _most_seen(stacks: list[tuple[Stack, int]], cause: Cause) -> tuple[Stack, Frame | None]:
    """The longest-seen stack at the longest-seen line: one line can lead to many stacks in a library."""
    lines = [_line_of(stack, cause) for stack, _ in stacks]
    totals: Counter[object] = Counter()
    for line, (_, length) in zip(lines, stacks, strict=True):
        totals[line] += length
    best = max(range(len(stacks)), key=lambda index: (totals[lines[index]], stacks[index][1]), default=None)
    return ((), None) if best is None else (stacks[best][0], lines[best])


def _line_of(stack: Stack, cause: Cause) -> Frame | None:
    """Where a library waits is worth knowing. Where it happened to be computing is chance."""
    package = main_package()
    if cause in (Cause.CPU, Cause.GC, Cause.GIL, Cause.STARVED, Cause.EVENT_LOOP):
        return application_frame(stack, package) or library_entry(stack, package) or own_frame(stack, package)
    return own_frame(stack, package)


def _milliseconds(nanoseconds: int) -> float:
    return round(nanoseconds / 1e6, 1)
