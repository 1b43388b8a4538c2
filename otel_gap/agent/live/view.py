"""What the stall watch may know of the open spans."""

from asyncio import Task
from typing import Any, NamedTuple

from opentelemetry.trace import SpanContext

from otel_gap.agent.live.tracker import Node

_LONGEST_UNSEEN = 1.0  # seconds; the watch looks twice in that time


class OpenSpan(NamedTuple):
    name: str
    context: SpanContext
    parent_id: int | None  # the parent's span id; that span may have ended, or be remote
    thread_id: int | None  # of the thread that started it; None once that thread has ended
    task: Task[Any] | None  # that started it, if any, and it has not finished
    is_current: bool  # still the current span there; if not, that stack may be other work's
    running_children: int
    progressed_at: float  # `time.monotonic()` of its start, or of its latest child's end


def view_of(node: Node, now: int, monotonic: float) -> OpenSpan:
    span, since = node.span, node.since
    if node.progress[0] != since:
        # Spans carry the wall clock, which can jump, and a start can be back-dated.
        node.progress = since, monotonic - min(_LONGEST_UNSEEN, max(0, now - since) / 1e9)
    context = span.context
    current = None if node.running else node.current_place(context.span_id)
    place = current or node.place
    return OpenSpan(
        name=span.name,
        context=context,
        parent_id=span.parent and span.parent.span_id,
        thread_id=place.ident if place.has_own_stack() else None,
        task=place.task if place.task is not None and not place.task.done() else None,
        is_current=current is not None,
        running_children=node.running,
        progressed_at=node.progress[1],
    )
