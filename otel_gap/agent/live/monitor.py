"""Follows each time in which a span has no running child, from its first sample to its report."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from otel_gap.agent.live.causes import with_end, with_sample
from otel_gap.agent.live.gap_samples import GapSamples, no_samples
from otel_gap.agent.live.inside import waits_inside
from otel_gap.agent.live.reporter import EndedGap, GapReporter
from otel_gap.agent.live.scattered import MAX_SAMPLED, Pieces, scattered_samples
from otel_gap.agent.live.schedule import GapProgress, choose, crowd_of, next_look
from otel_gap.agent.observe.gap_sampler import GapSampler, SamplingCursor
from otel_gap.agent.observe.gc_timer import GcTimer
from otel_gap.agent.observe.samples import BlindSample, GapEnd
from otel_gap.agent.observe.span_roles import (
    calls_a_peer,
    has_whole_gap,
    is_reply_chunk,
    is_stream,
    operation_of,
)
from otel_gap.agent.observe.tracker import TrackedSpan, Tracker
from otel_gap.conventions import Cause, Position

Report = Callable[[], None]
_CALL_EVERY = 16  # pieces, between two readings of the request's own stack


class GapMonitor:
    """Samples the spans that are quiet, and has each stretch judged when it ends."""

    def __init__(
        self, min_gap: int, tick: int, sampler: GapSampler, gc_timer: GcTimer, reporter: GapReporter
    ) -> None:
        self._min_gap = min_gap
        self._tick = tick
        self._sampler = sampler
        self._gc_timer = gc_timer
        self._reporter = reporter

    def sample(self, tracker: Tracker, spans: dict[int, TrackedSpan], now: int) -> None:
        """For the watchdog thread."""
        for span_id, tracked in spans.items():
            if tracked.pieces is None and tracked.span.start_time <= now - self._tick:
                if tracked.had_child:
                    tracker.follow_pieces(tracked, Pieces(now))
                elif not tracked.is_followed:
                    tracker.follow_leaf(span_id, tracked)
        if due := choose(spans, now, self._tick):
            crowd = crowd_of(spans, now)
            with self._sampler.round(spans.values()) as this_round:
                for span_id, tracked in due:
                    samples, cursor, _ = _so_far(tracked)
                    # It may have moved on, or the clock may have been set back.
                    if this_round.now <= cursor.until or tracked.running:
                        continue
                    sample, cursor = self._sampler.sample(span_id, tracked, cursor, this_round)
                    samples = with_sample(samples, sample, self._gc_timer.log(), self._tick)
                    due_at = next_look(
                        samples.since, this_round.now, not isinstance(sample, BlindSample), crowd
                    )
                    tracked.sampled = GapProgress(samples, cursor, due_at)
        self._sampler.read_clocks(reversed(spans.values()))

    def note_quiet_end(self, tracked: TrackedSpan, end: int, child: Any) -> Iterator[Report]:
        """For the thread that ends a quiet stretch, by starting `child` or by ending the span.

        Yields the work of judging and reporting it, if there is any.
        """
        length, pieces = end - tracked.since, tracked.pieces
        if length < self._min_gap:
            if pieces is not None and length > 0 and not (child and is_reply_chunk(child)):
                self._note_piece(tracked, pieces, end)
            return
        if pieces is not None:
            pieces.long_gaps += length
        span, start = tracked.span, tracked.since
        kafka = tracked.kafka[1] if tracked.kafka[0] == start else 0
        is_inside = not (tracked.had_child or has_whole_gap(span) or kafka * 2 >= length)
        if is_inside and tracked.sampled is None:
            return
        is_here = self._sampler.is_here(tracked)
        samples, cursor, _ = _so_far(tracked)
        if not (cursor.was_current or is_here):
            samples, cursor, _ = _from_the_start(tracked)
        tracked.sampled = None
        noted = self._sampler.note_end(tracked.context, cursor, end, is_here)
        if is_inside:
            yield partial(
                self._report_inside, span, tracked.listed_under or operation_of(span), samples, noted
            )
        else:
            yield partial(self._report, span, kafka, samples, noted)

    def note_span_end(self, tracked: TrackedSpan, end: int) -> Iterator[Report]:
        """The same for a span's short stretches together."""
        span, pieces, context = tracked.span, tracked.pieces, tracked.context
        if pieces is not None and pieces.add_up_to_a_gap(span.start_time, end, self._min_gap):
            yield partial(
                self._report_scattered, span, pieces, end, context.ident, not context.is_plain_stack
            )

    def _note_piece(self, tracked: TrackedSpan, pieces: Pieces, end: int) -> None:
        length = end - tracked.since
        pieces.first, pieces.last = pieces.first or tracked.since, end
        pieces.count += 1
        pieces.length += length
        if (cpu := self._sampler.cpu_since_child(tracked)) is not None:
            pieces.timed += length
            pieces.cpu += min(cpu, length)
        if not pieces.count % _CALL_EVERY:
            pieces.note_call(self._sampler.own_stack())
        progress: GapProgress | None = tracked.sampled
        if progress and progress.samples.since == tracked.since and len(pieces.sampled) < MAX_SAMPLED:
            pieces.sampled.append((progress.samples, length))

    def _report(self, span: Any, kafka: int, samples: GapSamples, noted: GapEnd) -> None:
        samples = with_end(samples, noted, self._gc_timer.log(), self._tick)
        self._send(span, operation_of(span), samples, samples.since, noted.end, noted.thread, kafka=kafka)

    def _report_inside(self, span: Any, name: str, samples: GapSamples, noted: GapEnd) -> None:
        samples = with_end(samples, noted, self._gc_timer.log(), self._tick)
        waits = waits_inside(samples, self._min_gap, calls_a_peer=calls_a_peer(span))
        for each in [samples] if is_stream(span) else waits:
            where = {"position": Position.INSIDE, "gc": each.shares.get(Cause.GC, 0)}
            self._send(span, name, each, each.since, each.until, noted.thread, **where)

    def _report_scattered(self, span: Any, pieces: Pieces, end: int, thread: int, is_shared: bool) -> None:
        total = pieces.estimate(span.start_time, end)
        samples = scattered_samples(pieces, total, self._tick, is_shared)
        where = {"position": Position.SCATTERED, "length": total}
        self._send(span, operation_of(span), samples, span.start_time, pieces.last, thread, **where)

    def _send(
        self, span: Any, name: str, samples: GapSamples, start: int, end: int, thread: int, **more: Any
    ) -> None:
        gc = sum(self._gc_timer.log().between(start, end, thread))
        more = {"length": end - start, "gc": gc} | more
        self._reporter.report(
            EndedGap(name=name, parent=span.context, start=start, end=end, samples=samples, **more)
        )


def _so_far(tracked: TrackedSpan) -> GapProgress:
    progress: GapProgress | None = tracked.sampled
    return progress if progress and progress.samples.since == tracked.since else _from_the_start(tracked)


def _from_the_start(tracked: TrackedSpan) -> GapProgress:
    samples = no_samples(tracked.since, tracked.context.made_at)
    return GapProgress(samples, SamplingCursor.at(samples.until, tracked), 0)
