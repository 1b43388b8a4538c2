"""Follows each gap from its first sample to its report."""

from collections.abc import Callable
from functools import partial
from threading import get_ident

from opentelemetry.trace import SpanContext

from otel_gap.agent.live.causes import with_end, with_sample
from otel_gap.agent.live.gap_samples import GapSamples, no_samples
from otel_gap.agent.live.reporter import EndedGap, GapReporter
from otel_gap.agent.live.schedule import Sampled, choose, crowd_of, next_look
from otel_gap.agent.observe.gap_sampler import Cursor, GapSampler
from otel_gap.agent.observe.gc_timer import GcTimer
from otel_gap.agent.observe.samples import BlindSample, GapEnd
from otel_gap.agent.observe.tracker import TrackedSpan, has_whole_gap, operation_of


class GapMonitor:
    def __init__(self, tick: int, sampler: GapSampler, gc_timer: GcTimer, reporter: GapReporter) -> None:
        self._tick = tick
        self._sampler = sampler
        self._gc_timer = gc_timer
        self._reporter = reporter

    def sample(self, spans: dict[int, TrackedSpan], now: int) -> None:
        """For the watchdog thread."""
        if due := choose(spans, now, self._tick):
            crowd = crowd_of(spans, now)
            with self._sampler.look(spans.values()) as look:
                for span_id, tracked in due:
                    samples, cursor, _ = _so_far(tracked)
                    if look.now <= cursor.until:  # it has moved on, or the clock was set back
                        continue
                    sample, cursor = self._sampler.sample(span_id, tracked, cursor, look)
                    samples = with_sample(samples, sample, self._gc_timer.log(), self._tick)
                    was_found = not isinstance(sample, BlindSample)
                    tracked.sampled = Sampled(
                        samples, cursor, next_look(samples.since, look.now, was_found, crowd)
                    )
        self._sampler.read_clocks(reversed(spans.values()))

    def note_end(self, tracked: TrackedSpan, end: int) -> Callable[[], None] | None:
        """For the thread that ends a quiet stretch. Returns the work of judging and reporting it, if any."""
        span, start = tracked.span, tracked.since
        kafka = tracked.kafka[1] if tracked.kafka[0] == start else 0
        if not (tracked.had_child or has_whole_gap(span) or kafka * 2 >= end - start):
            return None
        is_here = tracked.context.is_here(get_ident())
        samples, cursor, _ = _so_far(tracked)
        if not (cursor.was_current or is_here):
            samples, cursor, _ = _from_the_start(tracked)
        tracked.sampled = None
        noted = self._sampler.note_end(tracked.context, cursor, end, is_here)
        return partial(self._report, operation_of(span), span.context, kafka, samples, noted)

    def _report(self, name: str, parent: SpanContext, kafka: int, samples: GapSamples, noted: GapEnd) -> None:
        gc = self._gc_timer.log()
        gap = EndedGap(
            name=name,
            parent=parent,
            start=samples.since,
            end=noted.end,
            samples=with_end(samples, noted, gc, self._tick),
            kafka=kafka,
            gc=sum(gc.between(samples.since, noted.end, noted.thread)),
        )
        self._reporter.report(gap)


def _so_far(tracked: TrackedSpan) -> Sampled:
    sampled: Sampled | None = tracked.sampled
    return sampled if sampled and sampled.samples.since == tracked.since else _from_the_start(tracked)


def _from_the_start(tracked: TrackedSpan) -> Sampled:
    samples = no_samples(tracked.since, tracked.context.made_at)
    return Sampled(samples, Cursor(samples.until), 0)
