"""The span processor. Every span of the application passes through it, so it does bookkeeping alone."""

import asyncio
import sys
from collections import deque
from gc import get_referents
from time import thread_time_ns, time_ns
from typing import Any, Protocol

from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind, get_current_span

from otel_gap.agent.guard import guarded, report_failure, tolerating, warn_once
from otel_gap.agent.observe.clocks import OwnClock
from otel_gap.agent.observe.coroutines import AwaitChain
from otel_gap.agent.observe.execution_context import PROBE, ExecutionContext
from otel_gap.agent.observe.span_roles import HTTP_METHODS, may_only_listen, operation_of
from otel_gap.agent.unpatched import get_ident
from otel_gap.conventions import CAUSE, SCOPE, Cause

MAX_OPEN = 20_000
OPERATIONS_AT_ONCE = 256
# Empty while no task runs anywhere, which spares threads the question. From Python 3.14 it is not kept.
_running_tasks: object = asyncio.tasks._current_tasks if sys.version_info < (3, 14) else True  # type: ignore[attr-defined]
_LEAF = False  # a zero that can be told from a count
_ALWAYS = -(1 << 62)
_LISTENER = "listen_for_disconnect"  # Starlette and Django both call it so
_SERVER, _CONSUMER, _PRODUCER = SpanKind.SERVER, SpanKind.CONSUMER, SpanKind.PRODUCER


class TrackedSpan:
    """An open span. It has no `__init__`, whose call would cost as much as all the rest."""

    __slots__ = ("__dict__", "context", "parent", "running", "since", "span")

    span: Any
    context: ExecutionContext
    since: int  # its start, or its latest child's end
    parent: "TrackedSpan | None"  # that it covers
    running: int  # children; `_LEAF` while it can have no gap, as a plain child with none
    notice_after: (
        int  # the length from which the listener hears of a quiet stretch; its tracker's class has it
    )
    is_followed = False  # the watchdog has seen it as a leaf
    chunk_at = 0  # `since`, if that is when it streamed a chunk, and it has had no child
    pieces: Any = None  # what the listener keeps of its short stretches
    clock: tuple[int, int, int] = (
        0,
        0,
        0,
    )  # with `pieces`: a stretch's `since`, a thread, and its CPU time then
    listed_under = ""  # with `is_followed`: the name of its parent's span, or of its own
    had_early_child = False  # that ended without moving `since`
    child_context: ExecutionContext | None = None  # the latest other one in which a child of it started
    bridged: tuple[ExecutionContext, ...] = ()  # the tasks that its thread waits for, innermost first
    sampled: Any = None  # what the listener has learnt of its latest quiet stretch
    kafka: tuple[int, int] = (0, 0)  # a stretch's `since`, and the Kafka waits measured in it
    progress: tuple[int, float] = (0, 0.0)  # `since`, and the same by the monotonic clock

    @property
    def had_child(self) -> bool:
        return bool(
            self.running or self.had_early_child or self.since not in (self.span.start_time, self.chunk_at)
        )

    def current_context(self, span_id: int, *among: ExecutionContext) -> ExecutionContext | None:
        for context in among or (self.context, self.child_context):
            if context and context.has_own_stack() and context.current_span().span_id == span_id:
                return context
        return None


Operations = deque[tuple[str, float]]  # entry spans that have ended, each with its name and nanoseconds


class Listener(Protocol):
    """What the tracker calls, on the application's threads."""

    def on_request(self) -> None:
        """At most once a tick for each thread."""

    def on_quiet_end(self, tracked: TrackedSpan, end: int, child: Any) -> None:
        """A stretch with no running child has ended, perhaps because this `child` starts."""

    def on_followed_end(self, tracked: TrackedSpan, end: int) -> None:
        """A span that has `pieces` has ended."""

    def on_server_end(self, span: Any) -> None:
        """Only while `reads_queue_time`."""

    def on_operations(self) -> None:
        """Enough of them have ended to be worth recording."""

    def flush(self, timeout: float) -> bool: ...

    def on_shutdown(self) -> None: ...


class _ThreadLocals(OwnClock):
    """What the tracker keeps for each thread."""

    shared: ExecutionContext | None = None  # shared by the thread's requests until its clock is read again


class Tracker(SpanProcessor):
    """The span processor, which keeps track of the open spans and of when each went quiet.

    It takes no lock: a finalizer may start or end a span between any two of its lines.

    It reads the SDK's private fields, as each public property would cost a call. Its cost goes by the
    number of its instructions.
    """

    def __init__(self, min_gap: int, tick: int, listener: Listener, operations: Operations) -> None:
        self.open: dict[int, TrackedSpan] = {}  # by span id
        self.reads_queue_time = False
        self._new_span = type("TrackedSpan", (TrackedSpan,), {"__slots__": (), "notice_after": min_gap})
        self._min_gap = min_gap
        self._tick = tick
        self._listener = listener
        self._operations = operations
        self._own = _ThreadLocals()

    def forget_all(self) -> None:
        self.open.clear()
        self._own = _ThreadLocals()

    def note_operation(self, name: str, seconds: float) -> None:
        """One that has no span, such as a consumer's iteration."""
        self._operations.append((name, seconds * 1e9))
        if not len(self._operations) % OPERATIONS_AT_ONCE:
            self._listener.on_operations()

    @guarded
    def current(self) -> TrackedSpan | None:
        return self.open.get(get_current_span().get_span_context().span_id)

    @guarded
    def note_bridged(self, tracked: TrackedSpan) -> None:
        """For a task that works for this span, while the span's thread waits for it."""
        tracked.bridged = self._context_here(), *filter(ExecutionContext.has_own_stack, tracked.bridged)

    @guarded
    def note_progress(self, span: Any, may_end_a_gap: bool = True) -> None:
        """For a span that has streamed a chunk. That ends a quiet stretch, as a child would."""
        tracked, now = self.open.get(span.get_span_context().span_id), time_ns()
        if tracked is not None and not tracked.running:
            if may_end_a_gap and now - tracked.since >= self._min_gap:
                self._listener.on_quiet_end(tracked, now, None)
            tracked.chunk_at, tracked.since = 0 if tracked.had_child else now, now

    def follow_pieces(self, tracked: TrackedSpan, pieces: object) -> None:
        """From now on, the listener hears of its every quiet stretch. Only slow requests pay for that."""
        tracked.pieces, tracked.notice_after = pieces, _ALWAYS

    def follow_leaf(self, span_id: int, tracked: TrackedSpan) -> None:
        """From now on, the listener hears of its end. One that only listens stops covering its parent."""
        parent = tracked.parent
        if parent is not None and may_only_listen(tracked.span):
            has_company = parent.running > 1 or parent.since > tracked.since
            frames = AwaitChain(tracked.context.task).frames
            is_listening = has_company or any(frame.f_code.co_name == _LISTENER for frame in frames)
            if is_listening and self.open.pop(span_id, None) is tracked:
                tracked.parent = None
                tracked.running = 1  # so that it is not sampled
                parent.running -= 1
            return
        tracked.is_followed, tracked.listed_under = True, operation_of((parent or tracked).span)
        tracked.running += 0  # no longer `_LEAF`

    def forget_dropped(self) -> None:
        """Spans that the application let go of without ending them. Weak references would cost more."""
        for key, tracked in self.open.copy().items():
            is_dropped = sys.getrefcount(tracked.span) <= 2  # the `TrackedSpan`'s, and the argument
            if is_dropped and self.open.pop(key, None) is tracked and (parent := tracked.parent):
                tracked.parent = None
                parent.since = time_ns()
                parent.running -= 1
        self._keep_within_limit()

    def on_start(self, span: Any, parent_context: object = None) -> None:
        try:
            if span._instrumentation_scope._name == SCOPE:
                return
            tracked = self._new_span()
            tracked.span = span
            tracked.since = start = span._start_time
            # A span's context is a tuple, with the span id second.
            link, kind = span._parent, span._kind
            tracked.parent = parent = None if link is None else self.open.get(link[1])
            if parent is None or (kind is _CONSUMER and parent.span.kind is _PRODUCER):
                tracked.parent = None
                tracked.running = 0
                tracked.context = self._context_here()
                self.open[span._context[1]] = tracked
                return
            tracked.running = 0 if kind is _SERVER or kind is _CONSUMER else _LEAF
            tracked.context = context = parent.context
            if (context.sole_thread != get_ident() or _running_tasks) and not context.is_here():
                tracked.context = parent.child_context = self._context_here()
            self.open[span._context[1]] = tracked
            parent.running += 1
            if start - parent.since >= parent.notice_after:
                if parent.pieces is not None:
                    tracked.running += 0  # no longer `_LEAF`, so that its end is heard of
                if parent.running == 1:
                    self._listener.on_quiet_end(parent, start, span)
        except RecursionError:  # the application is at its limit, where not even a log record fits
            pass
        except Exception:
            report_failure("noting a span's start")

    def on_end(self, span: Any) -> None:
        try:
            tracked = self.open.pop(span._context[1], None)
            if tracked is None:
                self._note_kafka_wait(span)
                return
            end = span._end_time
            if (parent := tracked.parent) is not None:
                if end > parent.since:
                    parent.since = end
                else:
                    parent.had_early_child = True
                parent.running -= 1
                if tracked.running is _LEAF:
                    return
                tracked.parent = None  # or a chain of spans, each started under the last, is never freed
                if parent.pieces is not None:
                    parent.clock = parent.since, get_ident(), thread_time_ns()
            if end - tracked.since >= tracked.notice_after:
                if not tracked.running:
                    self._listener.on_quiet_end(tracked, end, None)
                if tracked.pieces is not None:
                    self._listener.on_followed_end(tracked, end)
            if span._parent is None or span._kind is _SERVER or span._kind is _CONSUMER:
                name, operations = span._name, self._operations
                operations.append(
                    (operation_of(span) if name in HTTP_METHODS else name, end - span._start_time)
                )
                if not len(operations) % OPERATIONS_AT_ONCE:
                    self._listener.on_operations()
                if self.reads_queue_time and span._kind is _SERVER:
                    self._listener.on_server_end(span)
        except RecursionError:  # the application is at its limit, where not even a log record fits
            pass
        except Exception:
            report_failure("noting a span's end")

    _on_ending = staticmethod(callable)  # type: ignore[assignment]  # the cheapest way to do nothing

    def shutdown(self) -> None:
        self._listener.on_shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        # The processors after this one need their time too, and the SDK may skip them after a failure.
        self._listener.flush(timeout_millis / 2000)
        return True

    def _context_here(self) -> ExecutionContext:
        # Python hands out only copies of the running context, but a token refers to the real one.
        variables, now = get_referents(PROBE.set(None))[0], time_ns()
        shared = self._own.shared
        if (
            shared is not None
            and shared.variables() is variables
            and shared.made_at <= now <= shared.thread.stale_at
        ):
            return shared
        clock = self._own.clock
        if not now <= clock.stale_at <= now + self._tick:  # the wall clock may be set back
            clock.read_own(now, self._tick)
            self._own.shared = None
            self._listener.on_request()
            self._keep_within_limit()
        context = ExecutionContext(clock, variables, now)
        if context.is_plain_thread:
            self._own.shared = context
        return context

    def _keep_within_limit(self) -> None:
        if len(self.open) <= MAX_OPEN:
            return
        warn_once(f"more than {MAX_OPEN:,} spans are open; the oldest are no longer watched")
        for key in list(self.open)[: -MAX_OPEN * 9 // 10]:
            with tolerating(KeyError):
                self.open.pop(key).parent = None

    def _note_kafka_wait(self, span: Any) -> None:
        tracked = span.parent and self.open.get(span.parent.span_id)
        if tracked is not None and not tracked.running and span.attributes.get(CAUSE) == Cause.KAFKA_WAIT:
            tracked.running += 0  # no longer a leaf
            since, waited = tracked.kafka
            length = max(0, span.end_time - max(span.start_time, tracked.since))
            tracked.kafka = tracked.since, length + (waited if since == tracked.since else 0)
