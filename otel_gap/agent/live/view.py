"""What the stall watch may know of the open spans."""

from asyncio import Task
from typing import Any, NamedTuple

from opentelemetry.trace import SpanContext


class OpenSpan(NamedTuple):
    name: str
    context: SpanContext
    parent_id: int | None  # the parent's span id; that span may have ended, or be remote
    thread_id: int | None  # of the thread that started it; None once that thread has ended
    task: Task[Any] | None  # that started it, if any, and it has not finished
    is_current: bool  # still the current span there; if not, that stack may be other work's
    running_children: int
    progressed_at: float  # `time.monotonic()` of its start, or of its latest child's end
