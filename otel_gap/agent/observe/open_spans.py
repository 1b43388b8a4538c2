"""The open spans and their tasks as plain data, for the stall watch."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import ref

from opentelemetry.trace import SpanContext

from otel_gap.agent.observe.coroutines import is_running, loop_of
from otel_gap.agent.observe.tracker import TrackedSpan, Tracker

_MAX_UNSEEN = 1.0  # seconds; the watch looks twice in that time


def thread_key(ident: int) -> str:
    return f"thread {ident}"


def task_key(task: object) -> str:
    return f"task {id(task)}"


class TaskHandle(NamedTuple):
    """An unfinished asyncio task. Only `observe` follows `task` and `loop`."""

    key: str
    loop_id: int
    is_running: bool  # so its frames are its thread's
    task: Callable[[], Any] = type(None)

    def loop(self) -> Any:
        return loop_of(self.task())


def handle_of(task: Any) -> TaskHandle | None:
    if task is None or task.done():
        return None
    return TaskHandle(task_key(task), id(loop_of(task)), is_running(task), ref(task))


class OpenSpan(NamedTuple):
    """A span that has not ended, and where it is running."""

    name: str
    context: SpanContext
    thread_id: int | None  # of the thread that started it; None once that thread has ended
    task: TaskHandle | None  # that started it, if any
    is_current: bool  # still the current span there; if not, that stack may be other work's
    progressed_at: float  # `time.monotonic()` of its start, or of its latest child's end


def innermost_spans(tracker: Tracker) -> list[OpenSpan]:
    """Those with no running child."""
    now, monotonic = time.time_ns(), time.monotonic()
    return [_describe(each, now, monotonic) for each in tracker.open.copy().values() if not each.running]


def _describe(tracked: TrackedSpan, now: int, monotonic: float) -> OpenSpan:
    span, since = tracked.span, tracked.since
    if tracked.progress[0] != since:
        # Spans carry the wall clock, which can jump, and a start can be back-dated.
        tracked.progress = since, monotonic - min(_MAX_UNSEEN, max(0, now - since) / 1e9)
    current = tracked.current_context(span.context.span_id)
    context = current or tracked.context
    return OpenSpan(
        name=span.name,
        context=span.context,
        thread_id=context.ident if context.has_own_stack() and context.greenlet is None else None,
        task=handle_of(context.task),
        is_current=current is not None,
        progressed_at=tracked.progress[1],
    )
