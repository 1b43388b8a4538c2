"""The span processor. Every span of the application passes through it, so it does bookkeeping alone."""

import asyncio
import sys
from _thread import get_ident
from collections.abc import Callable
from contextlib import suppress
from gc import get_referents
from time import time_ns
from typing import Any

from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind

from otel_gap.agent.guard import report_failure, warn_once
from otel_gap.agent.live.clocks import OwnClock
from otel_gap.agent.live.metrics import Operations
from otel_gap.agent.live.place import PROBE, Place
from otel_gap.agent.live.trail import Trail
from otel_gap.conventions import CAUSE, MESSAGING_OPERATIONS, SCOPE, Cause
from otel_gap.span_names import FETCHES

MAX_OPEN = 20_000
OPERATIONS_AT_ONCE = 20
# Empty while no task runs anywhere, which spares threads the question. From Python 3.14 it is not kept.
_running_tasks: object = asyncio.tasks._current_tasks if sys.version_info < (3, 14) else True  # type: ignore[attr-defined]
_LEAF = False  # a zero that can be told from a count
_SERVER, _CONSUMER, _PRODUCER = SpanKind.SERVER, SpanKind.CONSUMER, SpanKind.PRODUCER


class Node:
    """An open span. It has no `__init__`, whose call would cost as much as all the rest."""

    __slots__ = ("__dict__", "parent", "place", "running", "since", "span")

    span: Any
    place: Place
    since: int  # its start, or its latest child's end
    parent: "Node | None"  # that it covers
    running: int  # children; `_LEAF` until a span of any kind has been under it
    had_early_child = False  # that ended without moving `since`
    guest: Place | None = None  # the latest other place where a child of it started
    trail: Trail | None = None  # samples of its latest quiet stretch
    kafka: tuple[int, int] = (0, 0)  # a stretch's `since`, and the Kafka waits measured in it
    progress: tuple[int, float] = (0, 0.0)  # `since`, and the same by the monotonic clock

    @property
    def had_child(self) -> bool:
        return bool(self.running or self.had_early_child or self.since != self.span.start_time)

    def current_place(self, span_id: int) -> Place | None:
        for place in (self.place, self.guest):
            if place and place.has_own_stack() and place.current_span().span_id == span_id:
                return place
        return None


class _Own(OwnClock):
    home: Place | None = None  # shared by the thread's requests until its clock is read again


class Tracker(SpanProcessor):
    """It takes no lock: a finalizer may start or end a span between any two of its lines.

    It reads the SDK's private fields, as each public property would cost a call. Its cost goes by the
    number of its instructions.
    """

    def __init__(
        self,
        min_gap: int,
        tick: int,
        on_request: Callable[[], None],
        on_gap: Callable[[Node, int], None],
        operations: Operations,
        on_operations: Callable[[], None],
        on_shutdown: Callable[[], None],
    ) -> None:
        self.open: dict[int, Node] = {}  # by span id
        self._min_gap = min_gap
        self._tick = tick
        self._on_request = on_request  # at most once a tick for each thread
        self._on_gap = on_gap
        self._operations = operations
        self._on_operations = on_operations
        self._on_shutdown = on_shutdown
        self._own = _Own()

    def forget_all(self) -> None:
        self.open.clear()
        self._own = _Own()

    def forget_dropped(self) -> None:
        """Spans that the application let go of without ending them. Weak references would cost more."""
        for key, node in self.open.copy().items():
            is_dropped = sys.getrefcount(node.span) <= 2  # the node's, and the argument
            if is_dropped and self.open.pop(key, None) is node and (parent := node.parent):
                node.parent = None
                parent.since = time_ns()
                parent.running -= 1
        self._keep_within_limit()

    def on_start(self, span: Any, parent_context: object = None) -> None:
        try:
            if span._instrumentation_scope._name == SCOPE:
                return
            node = Node()
            node.span = span
            node.since = start = span._start_time
            node.running = _LEAF
            # A span's context is a tuple, with the span id second.
            parent = span._parent and self.open.get(span._parent[1])
            if parent is None or (span._kind is _CONSUMER and parent.span.kind is _PRODUCER):
                node.parent = None
                node.place = self._place_here()
            else:
                node.parent = parent
                node.place = place = parent.place
                if place.ident != get_ident() or (_running_tasks and not place.is_here(place.ident)):
                    node.place = parent.guest = self._place_here()
                parent.running += 1
                if start - parent.since >= self._min_gap and parent.running == 1:
                    self._on_gap(parent, start)
            self.open[span._context[1]] = node
        except Exception:
            report_failure("noting a span's start")

    def on_end(self, span: Any) -> None:
        try:
            node = self.open.pop(span._context[1], None)
            if node is None:
                self._note_kafka_wait(span)
                return
            end = span._end_time
            if (parent := node.parent) is not None:
                node.parent = None  # or a chain of spans, each started under the last, is never freed
                if end > parent.since:
                    parent.since = end
                else:
                    parent.had_early_child = True
                parent.running -= 1
                if node.running is _LEAF and span._kind is not _SERVER and span._kind is not _CONSUMER:
                    return
            if end - node.since >= self._min_gap and not node.running:
                self._on_gap(node, end)
            if span._parent is None or span._kind is _SERVER or span._kind is _CONSUMER:
                self._operations.append((span._name, end - span._start_time))
                if len(self._operations) >= OPERATIONS_AT_ONCE:
                    self._on_operations()
        except Exception:
            report_failure("noting a span's end")

    _on_ending = staticmethod(callable)  # type: ignore[assignment]  # the cheapest way to do nothing

    def shutdown(self) -> None:
        self._on_shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def _place_here(self) -> Place:
        # Python hands out only copies of the running context, but a token refers to the real one.
        context, now = get_referents(PROBE.set(None))[0], time_ns()
        home = self._own.home
        if home is not None and home.context is context and home.made_at <= now <= home.thread.stale_at:
            return home
        clock = self._own.clock
        if not now <= clock.stale_at <= now + self._tick:  # the wall clock may be set back
            clock.read_own(now, self._tick)
            self._own.home = None
            self._on_request()
            self._keep_within_limit()
        place = Place(clock, context, now)
        if place.is_home:
            self._own.home = place
        return place

    def _keep_within_limit(self) -> None:
        if len(self.open) <= MAX_OPEN:
            return
        warn_once(f"more than {MAX_OPEN:,} spans are open; the oldest are no longer watched")
        for key in list(self.open)[: -MAX_OPEN * 9 // 10]:
            with suppress(KeyError):
                self.open.pop(key).parent = None

    def _note_kafka_wait(self, span: Any) -> None:
        node = span.parent and self.open.get(span.parent.span_id)
        if node is not None and not node.running and span.attributes.get(CAUSE) == Cause.KAFKA_WAIT:
            node.running += 0  # no longer a leaf
            since, waited = node.kafka
            length = max(0, span.end_time - max(span.start_time, node.since))
            node.kafka = node.since, length + (waited if since == node.since else 0)


def has_whole_gap(span: Any) -> bool:
    """Whether this span should have had children. Any other reports its own time."""
    if span.kind is not _CONSUMER:
        return span.kind is _SERVER
    words = (span.name, *(span.attributes.get(key, "") for key in MESSAGING_OPERATIONS))
    return not any(FETCHES.search(str(each)) for each in words)
