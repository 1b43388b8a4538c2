"""Where a span's work runs: a thread, perhaps a task or greenlet on it, and their context variables."""

from asyncio import AbstractEventLoop, Task, _get_running_loop, current_task
from contextvars import Context, ContextVar
from sys import modules
from typing import Any
from weakref import ref

from opentelemetry import context as otel_context
from opentelemetry import trace

from otel_gap.agent.observe.clocks import ThreadClock
from otel_gap.agent.unpatched import get_ident, is_under_gevent

PROBE: ContextVar[None] = ContextVar("otel_gap_probe")
_OTEL_CONTEXT = getattr(otel_context._RUNTIME_CONTEXT, "_current_context", None)


class ExecutionContext:
    """The thread, task or greenlet that a span's work runs on.

    It is made there, and the spans of a request that start there share one.

    It refers to the task and the variables weakly, or a span that never ends would keep its request alive.
    """

    __slots__ = (
        *("_greenlet", "_is_entered", "_task", "ident", "in_loop"),
        *("made_at", "sole_thread", "thread", "variables"),
    )

    def __init__(self, thread: ThreadClock, variables: Context, now: int) -> None:
        self.made_at = now
        self.thread = thread
        self.ident = self.sole_thread = thread.ident  # the latter is 0 where the thread says too little
        self.variables = ref(variables)
        loop = _get_running_loop()
        self.in_loop = loop is not None
        task = None if loop is None else current_task(loop)
        self._task = None if task is None else ref(task)
        self._greenlet: ref[Any] | None = None
        self._is_entered = False
        if loop is not None:
            return
        if "greenlet" in modules and (greenlet := _current_greenlet()) is not None:
            self._greenlet, self.sole_thread = ref(greenlet), 0
        else:
            # A pool runs one job in a context that it enters. A thread's own context is never entered.
            self._is_entered = _is_entered(variables)

    @property
    def is_plain_thread(self) -> bool:
        """Whether this is a thread in its own context, which all of its requests have in common."""
        return self.is_plain_stack and not self._is_entered

    @property
    def is_plain_stack(self) -> bool:
        """Whether its work has a thread to itself, and does not take turns with other tasks or greenlets."""
        return not self.in_loop and self._greenlet is None

    @property
    def task(self) -> Task[Any] | None:
        return None if self._task is None else self._task()

    @property
    def greenlet(self) -> Any:
        return None if self._greenlet is None else self._greenlet()

    def is_here(self) -> bool:
        loop: AbstractEventLoop | None = _get_running_loop()
        running = None if loop is None else current_task(loop)
        if self._task is not None:
            return running is not None and self._task() is running
        if self._greenlet is not None:
            return self._greenlet() is modules["greenlet"].getcurrent()
        return running is None and get_ident() == self.ident

    def has_own_stack(self) -> bool:
        """A loop's callbacks take turns on a thread, whose stack may be any one's."""
        variables = self.variables()
        if variables is None or self.thread.has_ended:
            return False
        if self._greenlet is not None:
            return (greenlet := self._greenlet()) is not None and not greenlet.dead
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


def _current_greenlet() -> Any:
    """None for a thread's first, unless gevent may suspend that too."""
    getcurrent = getattr(modules.get("greenlet"), "getcurrent", None)
    greenlet = None if getcurrent is None else getcurrent()
    return greenlet if greenlet is not None and (greenlet.parent is not None or is_under_gevent()) else None


def _is_entered(variables: Context) -> bool:
    try:
        variables.run(int)  # no bytecode runs in this, so no other thread can find the context taken
    except RuntimeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # from a signal's handler
            raise
        return True
    return False
