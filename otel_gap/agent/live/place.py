"""Where a span's work runs: a thread, perhaps an asyncio task on it, and their context."""

import gc
import sys
from asyncio import Task, _get_running_loop, current_task
from contextvars import Context, ContextVar
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_gap.agent.live.clocks import ThreadClock

_probe: ContextVar[None] = ContextVar("otel_gap_probe")
_OTEL_CONTEXT = getattr(otel_context._RUNTIME_CONTEXT, "_current_context", None)


class Place:
    """Made where the work runs. The spans of a request that start there share one."""

    __slots__ = ("_is_lent", "_token", "ident", "is_greenlet", "loop", "made_at", "task", "thread")

    def __init__(self, thread: ThreadClock, now: int) -> None:
        self.made_at = now
        self.thread = thread
        self.ident = thread.ident
        self.loop = loop = _get_running_loop()
        self.task: Task[Any] | None = None if loop is None else current_task(loop)
        greenlet = sys.modules.get("greenlet") if loop is None else None
        self.is_greenlet = hasattr(greenlet, "getcurrent") and greenlet.getcurrent().parent is not None  # type: ignore[union-attr]
        # Python hands out only copies of the running context, but a token refers to the real one.
        self._token = _probe.set(None)
        _probe.reset(self._token)
        # A pool lends its thread to a context for one job. A thread's own context is never entered.
        self._is_lent = loop is None and _is_entered(gc.get_referents(self._token)[0])

    def is_here(self, ident: int) -> bool:
        loop = _get_running_loop()
        return ident == self.ident and self.task is (None if loop is None else current_task(loop))

    def has_own_stack(self) -> bool:
        """Greenlets and a loop's callbacks take turns on a thread, whose stack may be any one's."""
        if self.thread.has_ended or self.is_greenlet:
            return False
        if self._is_lent and not _is_entered(gc.get_referents(self._token)[0]):
            return False
        return self.loop is None if self.task is None else not self.task.done()

    def current_span(self) -> trace.SpanContext:
        """What is current there at this moment. Any thread may ask."""
        for context in gc.get_referents(self._token):
            if type(context) is Context and _OTEL_CONTEXT is not None:
                span = trace.get_current_span(context.get(_OTEL_CONTEXT) or otel_context.Context())
                return span.get_span_context()
        return trace.INVALID_SPAN_CONTEXT


def _is_entered(context: Context) -> bool:
    try:
        context.run(int)  # no bytecode runs in this, so no other thread can find the context taken
    except RuntimeError:
        return True
    return False
