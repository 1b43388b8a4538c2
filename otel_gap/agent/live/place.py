"""Where a span's work runs: a thread, perhaps an asyncio task on it, and their context."""

from asyncio import Task, _get_running_loop, current_task
from contextvars import Context, ContextVar
from sys import modules
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_gap.agent.live.clocks import ThreadClock

PROBE: ContextVar[None] = ContextVar("otel_gap_probe")
_OTEL_CONTEXT = getattr(otel_context._RUNTIME_CONTEXT, "_current_context", None)


class Place:
    """Made where the work runs. The spans of a request that start there share one."""

    __slots__ = ("_is_lent", "context", "ident", "is_greenlet", "loop", "made_at", "task", "thread")

    def __init__(self, thread: ThreadClock, context: Context, now: int) -> None:
        self.made_at = now
        self.thread = thread
        self.ident = thread.ident
        self.loop = loop = _get_running_loop()
        self.context = context
        if loop is not None:
            self.task: Task[Any] | None = current_task(loop)
            self.is_greenlet = self._is_lent = False
            return
        self.task = None
        self.is_greenlet = "greenlet" in modules and _is_in_greenlet()
        # A pool lends its thread to a context for one job. A thread's own context is never entered.
        self._is_lent = _is_entered(context)

    @property
    def is_home(self) -> bool:
        """Whether this is a thread in its own context, which all of its requests have in common."""
        return self.loop is None and not (self.is_greenlet or self._is_lent)

    def is_here(self, ident: int) -> bool:
        loop = _get_running_loop()
        return ident == self.ident and self.task is (None if loop is None else current_task(loop))

    def has_own_stack(self) -> bool:
        """Greenlets and a loop's callbacks take turns on a thread, whose stack may be any one's."""
        if self.thread.has_ended or self.is_greenlet:
            return False
        if self._is_lent and not _is_entered(self.context):
            return False
        return self.loop is None if self.task is None else not self.task.done()

    def current_span(self) -> trace.SpanContext:
        """What is current there at this moment. Any thread may ask."""
        if _OTEL_CONTEXT is None:
            return trace.INVALID_SPAN_CONTEXT
        span = trace.get_current_span(self.context.get(_OTEL_CONTEXT) or otel_context.Context())
        return span.get_span_context()


def _is_in_greenlet() -> bool:
    getcurrent = getattr(modules.get("greenlet"), "getcurrent", None)
    return getcurrent is not None and getcurrent().parent is not None


def _is_entered(context: Context) -> bool:
    try:
        context.run(int)  # no bytecode runs in this, so no other thread can find the context taken
    except RuntimeError:
        return True
    return False
