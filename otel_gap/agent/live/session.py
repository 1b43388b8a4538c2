"""Wires live detection together, and keeps it going across forks."""

import os
import time
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from opentelemetry import trace

from otel_gap.agent.guard import guarded, warn_once
from otel_gap.agent.live import support
from otel_gap.agent.live.gc_timer import GcTimer
from otel_gap.agent.live.metrics import Metrics
from otel_gap.agent.live.reporter import Gap, Reporter
from otel_gap.agent.live.sampler import Sampler
from otel_gap.agent.live.schedule import have_just_begun
from otel_gap.agent.live.snapshot import forget_holds, release_collections
from otel_gap.agent.live.tracker import Node, Tracker, has_whole_gap
from otel_gap.agent.live.view import OpenSpan, view_of
from otel_gap.agent.live.watchdog import Watchdog
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.watch import StallWatch

_SHORTEST_TICK, _LONGEST_TICK = 2_000_000, 100_000_000  # nanoseconds
_sessions: "WeakSet[Session]" = WeakSet()


class Session:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        min_gap = max(1, round(runtime.min_gap * 1e9))
        self._tick = min(_LONGEST_TICK, max(_SHORTEST_TICK, min_gap // 5))
        self._provider: Any = None
        self._watchdog: Watchdog | None = None
        self._stalls: StallWatch | None = None
        self._is_closed = True
        if reason := support.reason_to_stay_off(runtime.tracer_provider):
            warn_once(reason)
            return
        self._is_closed = False
        self._gc_timer = GcTimer()
        self._sampler = Sampler(self._tick, self._gc_timer)
        self._metrics = Metrics(runtime)
        self._reporter = Reporter(runtime.tracer, self._metrics)
        self._postponed: deque[Callable[[], None]] = deque(maxlen=1000)
        self._tracker = Tracker(
            min_gap,
            self._tick,
            self._rouse,
            self._on_gap,
            self._metrics.waiting,
            self._record_operations,
            self.close,
        )
        _sessions.add(self)
        self._join_provider()
        if not self._is_closed:
            self._start_watching()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        _sessions.discard(self)
        self._stop_watching()
        self._gc_timer.close()
        release_collections()
        if processors := getattr(self._provider, "_active_span_processor", None):
            # The SDK has no way to remove a processor.
            kept = (each for each in processors._span_processors if each is not self._tracker)
            processors._span_processors = tuple(kept)
        self._tracker.forget_all()
        self._metrics.close()

    def _join_provider(self) -> None:
        """The application may set its provider after it has turned the agent on."""
        provider: Any = self._runtime.tracer_provider
        if isinstance(provider, trace.ProxyTracerProvider):
            provider = trace.get_tracer_provider()
        if reason := support.reason_to_stay_off(provider):
            warn_once(reason)
            self.close()
        elif hasattr(provider, "add_span_processor"):
            self._provider = provider
            provider.add_span_processor(self._tracker)

    def _start_watching(self) -> None:
        if support.threads_are_green():
            warn_once(support.GREEN_THREADS)
            return
        if shortcoming := support.shortcoming():
            warn_once(shortcoming)
        self._stalls = StallWatch(
            self._runtime, open_spans=self._open_spans, record_operation=self._record_iteration
        )
        self._sampler.note_process_clock()
        self._watchdog = Watchdog(
            self._tick / 1e9, self._sampler, self._sample, self._do_chores, self._is_idle
        )

    def _stop_watching(self, wait: bool = True) -> None:
        if self._watchdog:
            self._watchdog.stop(wait)
        if self._stalls:
            self._stalls.close()
        self._watchdog = self._stalls = None

    def restart_in_child(self) -> None:
        self._stop_watching(wait=False)
        self._tracker.forget_all()
        self._postponed.clear()
        self._metrics.waiting.clear()  # they are the parent's
        self._gc_timer.collector = None
        self._sampler = Sampler(self._tick, self._gc_timer)
        self._start_watching()

    def _rouse(self) -> None:
        if watchdog := self._watchdog:
            watchdog.rouse()

    def _is_idle(self) -> bool:
        # Until the provider is joined, no request could rouse the watchdog.
        return self._provider is not None and not self._tracker.open

    def _sample(self) -> bool:
        if support.threads_are_green():
            warn_once(support.GREEN_THREADS)
            self._stop_watching(wait=False)
            return False
        if self._provider is None:
            self._join_provider()
        spans = self._tracker.open.copy()
        if is_needed := bool(spans) and not have_just_begun(spans, time.time_ns(), self._tick):
            self._sampler.sample(spans)
        else:
            self._sampler.note_process_clock()
        while self._postponed:
            self._postponed.popleft()()
        return is_needed

    def _do_chores(self) -> None:
        release_collections()
        self._tracker.forget_dropped()
        if stalls := self._stalls:
            stalls.check()

    def _open_spans(self) -> list[OpenSpan]:
        now, monotonic = time.time_ns(), time.monotonic()
        return [view_of(node, now, monotonic) for node in self._tracker.open.copy().values()]

    def _on_gap(self, node: Node, end: int) -> None:
        span, start, ident = node.span, node.since, get_ident()
        kafka = node.kafka[1] if node.kafka[0] == start else 0
        if not (node.had_child or has_whole_gap(span) or kafka * 2 >= end - start):
            return
        if node.place.is_greenlet:
            warn_once(support.GREEN_THREADS)
        gap = Gap(
            name=span.name,
            parent=span.context,
            start=start,
            end=end,
            trail=self._sampler.finish(node, end, ident),
            kafka=kafka,
            gc=sum(self._gc_timer.between(start, end, ident)),
        )
        node.trail = None
        if self._gc_timer.collector == ident:
            self._postponed.append(partial(self._reporter.report, gap))
        else:
            self._reporter.report(gap)

    def _record_iteration(self, name: str, seconds: float) -> None:
        self._metrics.waiting.append((name, seconds * 1e9))
        self._record_operations()

    def _record_operations(self) -> None:
        # A finalizer that ends a span may have interrupted the metrics SDK inside its own lock.
        if self._gc_timer.collector != get_ident():
            self._metrics.record_waiting()


@guarded
def _after_fork() -> None:
    forget_holds()
    for session in list(_sessions):
        session.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
