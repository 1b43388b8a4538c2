"""Chooses which quiet spans (those with no running child) to sample now."""

from typing import NamedTuple

from opentelemetry.trace import SpanKind

from otel_gap.agent.live.gap_samples import GapSamples
from otel_gap.agent.observe.gap_sampler import SamplingCursor
from otel_gap.agent.observe.tracker import TrackedSpan

_MAX_AT_ONCE = 128
_PATIENCE = 25  # a gap is looked at again after this part of its age
_MAX_PAUSE = 5_000_000_000
_PAUSE_PER_SPAN = 3_000_000  # in which the watchdog earns about one look
_YOUNG = 2_000_000_000
_CLIENT_TICKS = 2  # most calls to a peer that outlast one tick are over by the second


class GapProgress(NamedTuple):
    """What a `TrackedSpan` keeps of its latest quiet stretch."""

    samples: GapSamples
    cursor: SamplingCursor
    next_look: int


def have_just_begun(spans: dict[int, TrackedSpan], now: int, tick: int) -> bool:
    """Whether the process is as good as idle, as one that serves only quick requests always is."""
    moment = now - tick // 4
    return all(tracked.span.start_time > moment for tracked in spans.values())


def choose(spans: dict[int, TrackedSpan], now: int, tick: int) -> list[tuple[int, TrackedSpan]]:
    quiet_since = now - tick
    due = [
        (key, span)
        for key, span in spans.items()
        if ((since := span.since) <= quiet_since or span.pieces is not None)
        and not span.running
        and ((sampled := span.sampled) is None or sampled.next_look <= now or sampled.samples.since != since)
    ]
    if len(due) > _MAX_AT_ONCE:
        # Half are the newest spans, which a heap of abandoned ones must not crowd out, and half take turns.
        half = _MAX_AT_ONCE // 2
        due = due[-half:] + sorted(due[:-half], key=_last_look)[:half]
    young = now - _CLIENT_TICKS * tick
    return [(key, span) for key, span in due if span.since <= young or not _is_plain_client(span)]


def crowd_of(spans: dict[int, TrackedSpan], now: int) -> int:
    """The gaps that are young, and so looked at often."""
    young = now - _YOUNG
    return sum(
        span.since > young and not span.running and span.sampled is not None for span in spans.values()
    )


def next_look(since: int, now: int, was_found: bool, crowd: int) -> int:
    """In a crowd, looking again must not use up the budget for other gaps' first looks."""
    age = now - since
    pause = max(age // _PATIENCE, min(age, crowd * _PAUSE_PER_SPAN))
    return now + (min(_MAX_PAUSE, pause) if was_found else age // 2)


def _last_look(each: tuple[int, TrackedSpan]) -> int:
    sampled: GapProgress | None = each[1].sampled
    return sampled.samples.until if sampled else each[1].since


def _is_plain_client(tracked: TrackedSpan) -> bool:
    return not tracked.had_child and tracked.span.kind is SpanKind.CLIENT
