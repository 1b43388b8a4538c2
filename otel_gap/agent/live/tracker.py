"""The span processor. Every span of the application passes through it, so it does bookkeeping alone."""

from _thread import get_ident
from asyncio import _get_running_loop, current_task
from collections.abc import Callable
from contextlib import suppress
from time import time_ns
from typing import Any
from weakref import ref

from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind

from otel_gap.agent.guard import report_failure, warn_once
from otel_gap.agent.live.clocks import OwnClock
from otel_gap.agent.live.place import Place
from otel_gap.agent.live.trail import Trail
from otel_gap.conventions import CAUSE, SCOPE, Cause
from otel_gap.span_names import FETCHES

MAX_OPEN = 20_000
_SPAN_ID = 1  # a span's context is a tuple
_SERVER, _CONSUMER, _PRODUCER = SpanKind.SERVER, SpanKind.CONSUMER, SpanKind.PRODUCER
_OPERATION_ATTRIBUTES = ("messaging.operation.type", "messaging.operation.name", "messaging.operation")


class Node:
    """An open span. It has no `__init__`, whose call would cost as much as all the rest."""

    span: "ref[Any]"  # weak, so that a span that was dropped without being ended can go
    place: Place
    since: int  # its start, or its latest child's end
    parent: "Node | None" = None  # that it covers
    running = 0  # children
    had_child = False
    guest: Place | None = None  # the latest other place where a child of it started
    trail: Trail | None = None  # samples of its latest quiet stretch
    kafka: tuple[int, int] = (0, 0)  # a stretch's `since`, and the Kafka waits measured in it
    progress: tuple[int, float] = (0, 0.0)  # `since`, and the same by the monotonic clock

    def current_place(self, span_id: int) -> Place | None:
        for place in (self.place, self.guest):
            if place and place.has_own_stack() and place.current_span().span_id == span_id:
                return place
        return None


class Tracker(SpanProcessor):
    """It takes no lock: a finalizer may start or end a span between any two of its lines.

    It reads the SDK's private fields, as each public property would cost a call.
    """

    def __init__(
        self,
        min_gap: int,
        tick: int,
        on_gap: Callable[[Node, Any, int], None],
        on_entry_end: Callable[[str, float], None],
        on_shutdown: Callable[[], None],
    ) -> None:
        self.open: dict[int, Node] = {}  # by span id
        self._min_gap = min_gap
        self._tick = tick
        self._on_gap = on_gap
        self._on_entry_end = on_entry_end
        self._on_shutdown = on_shutdown
        self._own = OwnClock()

    def forget_all(self) -> None:
        self.open.clear()
        self._own = OwnClock()

    def forget_dropped(self) -> None:
        """Spans that the application let go of without ending them."""
        for key, node in self.open.copy().items():
            if node.span() is None and self.open.pop(key, None) is node and (parent := node.parent):
                node.parent = None
                parent.since = time_ns()
                parent.running -= 1

    def on_start(self, span: Any, parent_context: object = None) -> None:
        try:
            scope = span._instrumentation_scope
            if scope is not None and scope._name == SCOPE:
                return
            spans = self.open
            node = Node()
            node.span = ref(span)
            node.since = start = span._start_time
            parent = span._parent and spans.get(span._parent[_SPAN_ID])
            if parent is None or (span._kind is _CONSUMER and _is_producer(parent)):
                node.place = self._new_place()
            else:
                place, loop = parent.place, _get_running_loop()
                if place.ident != get_ident() or place.task is not (loop and current_task(loop)):
                    place = parent.guest = self._new_place()
                node.place = place
                node.parent = parent
                parent.had_child = True
                parent.running += 1
                if start - parent.since >= self._min_gap and parent.running == 1:
                    self._on_gap(parent, parent.span(), start)
            spans[span._context[_SPAN_ID]] = node
            if len(spans) > MAX_OPEN:
                self._forget_oldest()
        except Exception:
            report_failure("noting a span's start")

    def on_end(self, span: Any) -> None:
        try:
            node = self.open.pop(span._context[_SPAN_ID], None)
            if node is None:
                self._note_kafka_wait(span)
                return
            end, parent, kind = span._end_time, node.parent, span._kind
            if parent is not None:
                node.parent = None  # or a chain of spans, each started under the last, is never freed
                if end > parent.since:
                    parent.since = end
                parent.running -= 1
            if end - node.since >= self._min_gap and not node.running:
                self._on_gap(node, span, end)
            if span._parent is None or kind is _SERVER or kind is _CONSUMER:
                self._on_entry_end(span._name, (end - span._start_time) / 1e9)
        except Exception:
            report_failure("noting a span's end")

    _on_ending = staticmethod(id)  # type: ignore[assignment]  # the cheapest way to do nothing

    def shutdown(self) -> None:
        self._on_shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def _new_place(self) -> Place:
        clock, now = self._own.clock, time_ns()
        if now > clock.stale_at:
            clock.read_own(now, self._tick)
        return Place(clock, now)

    def _forget_oldest(self) -> None:
        warn_once(f"more than {MAX_OPEN:,} spans are open; the oldest are no longer watched")
        for key in list(self.open)[: MAX_OPEN // 10]:
            with suppress(KeyError):
                self.open.pop(key).parent = None

    def _note_kafka_wait(self, span: Any) -> None:
        node = span.parent and self.open.get(span.parent.span_id)
        if node is not None and not node.running and span.attributes.get(CAUSE) == Cause.KAFKA_WAIT:
            since, waited = node.kafka
            length = max(0, span.end_time - max(span.start_time, node.since))
            node.kafka = node.since, length + (waited if since == node.since else 0)


def _is_producer(node: Node) -> bool:
    return getattr(node.span(), "kind", None) is _PRODUCER


def has_whole_gap(span: Any) -> bool:
    """Whether this span should have had children. Any other reports its own time."""
    if span.kind is not _CONSUMER:
        return span.kind is _SERVER
    words = (span.name, *(span.attributes.get(key, "") for key in _OPERATION_ATTRIBUTES))
    return not any(FETCHES.search(str(each)) for each in words)
