"""Where a span's work runs: a thread, perhaps an asyncio task on it, and their context variables."""

from asyncio import AbstractEventLoop, Task, _get_running_loop, current_task
from contextvars import Context, ContextVar
from sys import modules
from typing import Any
from weakref import ref

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_gap.agent.observe.clocks import ThreadClock

PROBE: ContextVar[None] = ContextVar("otel_gap_probe")
_OTEL_CONTEXT = getattr(otel_context._RUNTIME_CONTEXT, "_current_context", None)


class ExecutionContext:
    """Made where the work runs. The spans of a request that start there share one.

    It refers to the task and the variables weakly, or a span that never ends would keep its request alive.
    """

    __slots__ = ("_is_entered", "_task", "ident", "in_loop", "is_greenlet", "made_at", "thread", "variables")

    def __init__(self, thread: ThreadClock, variables: Context, now: int) -> None:
        self.made_at = now
        self.thread = thread
        self.ident = thread.ident
        self.variables = ref(variables)
        loop = _get_running_loop()
        self.in_loop = loop is not None
        if loop is not None:
            task = current_task(loop)
            self._task = None if task is None else ref(task)
            self.is_greenlet = self._is_entered = False
            return
        self._task = None
        self.is_greenlet = "greenlet" in modules and _is_in_greenlet()
        # A pool runs one job in a context that it enters. A thread's own context is never entered.
        self._is_entered = _is_entered(variables)

    @property
    def is_plain_thread(self) -> bool:
        """Whether this is a thread in its own context, which all of its requests have in common."""
        return not (self.in_loop or self.is_greenlet or self._is_entered)

    @property
    def is_task(self) -> bool:
        return self._task is not None

    @property
    def task(self) -> Task[Any] | None:
        return None if self._task is None else self._task()

    def is_here(self, ident: int) -> bool:
        loop: AbstractEventLoop | None = _get_running_loop()
        running = None if loop is None else current_task(loop)
        if self._task is None:
            return ident == self.ident and running is None
        return running is not None and self._task() is running

    def has_own_stack(self) -> bool:
        """Greenlets and a loop's callbacks take turns on a thread, whose stack may be any one's."""
        variables = self.variables()
        if variables is None or self.thread.has_ended or self.is_greenlet:
            return False
        if self._is_entered and not _is_entered(variables):
            return False
        if self._task is None:
            return not self.in_loop
        return (task := self._task()) is not None and not task.done()

    def current_span(self) -> trace.SpanContext:
        """What is current there at this moment. Any thread may ask."""
        if _OTEL_CONTEXT is None or (variables := self.variables()) is None:
            return trace.INVALID_SPAN_CONTEXT
        span = trace.get_current_span(variables.get(_OTEL_CONTEXT) or otel_context.Context())
        return span.get_span_context()


def _is_in_greenlet() -> bool:
    getcurrent = getattr(modules.get("greenlet"), "getcurrent", None)
    return getcurrent is not None and getcurrent().parent is not None


def _is_entered(variables: Context) -> bool:
    try:
        variables.run(int)  # no bytecode runs in this, so no other thread can find the context taken
    except RuntimeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # from a signal's handler
            raise
        return True
    return False
