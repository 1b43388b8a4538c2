"""Finds the thread that took a span over with `use_span`, which tells the span processor nothing."""

from collections.abc import Iterator, Mapping
from types import FrameType

from opentelemetry import trace

from otel_gap.agent.observe.bytecode import sites_of
from otel_gap.agent.observe.objects import attribute
from otel_gap.agent.observe.open_spans import OpenSpan
from otel_gap.agent.observe.stacks import outwards, thread_frames
from otel_gap.agent.observe.survey.expressions import evaluate


class SpanHandoverFinder:
    """Matches open spans to the threads that are parked inside their `use_span`."""

    def __init__(self) -> None:
        self._in_use: dict[tuple[int, float], int | None] = {}  # a span's id, by thread and its last run

    def follow(self, spans: list[OpenSpan], idle: Mapping[int, float], deadline: float) -> list[OpenSpan]:
        """The spans, with the overdue ones moved to the idle threads that are in them."""
        if not any(_is_unplaced(span) and span.progressed_at <= deadline for span in spans):
            return spans
        # A thread that does not run cannot change its stack, so one look is enough.
        self._in_use = {key: self._in_use[key] for key in idle.items() if key in self._in_use}
        if new := idle.items() - self._in_use.keys():
            with thread_frames() as frames:
                self._in_use |= {key: next(_spans_used(frames.get(key[0])), None) for key in new}
        users = {span_id: ident for (ident, _), span_id in self._in_use.items()}
        return [
            span._replace(thread_id=users[span.context.span_id], task=None, is_current=True)
            if _is_unplaced(span) and span.context.span_id in users
            else span
            for span in spans
        ]


def _is_unplaced(span: OpenSpan) -> bool:
    return not span.is_current


def _spans_used(innermost: FrameType | None) -> Iterator[int]:
    for frame in outwards(innermost):
        if "use_span" not in frame.f_code.co_names:
            continue
        for *callee, (kind, arguments) in sites_of(frame.f_code).entered(frame.f_lasti):
            if kind == "call" and arguments and evaluate(tuple(callee), frame) is trace.use_span:
                context = attribute(evaluate(arguments[0], frame), "_context")
                if type(context) is trace.SpanContext:
                    yield context.span_id
