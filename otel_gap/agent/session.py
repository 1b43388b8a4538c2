"""Wires live gaps and stalls together, and keeps them going across forks."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from otel_gap.agent import compatibility, providers
from otel_gap.agent.async_views import follow_async_views
from otel_gap.agent.background import Worker
from otel_gap.agent.guard import guarded, run_guarded, tolerating, warn_once
from otel_gap.agent.live.metrics import GapMetrics
from otel_gap.agent.live.monitor import GapMonitor
from otel_gap.agent.live.reporter import GapReporter
from otel_gap.agent.live.schedule import have_just_begun
from otel_gap.agent.observe.gap_sampler import GapSampler
from otel_gap.agent.observe.gc_hold import forget_holds, release_collections
from otel_gap.agent.observe.gc_timer import GcTimer
from otel_gap.agent.observe.open_spans import innermost_spans
from otel_gap.agent.observe.span_roles import operation_of
from otel_gap.agent.observe.tracker import TrackedSpan, Tracker
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.queue_time import QueueTime
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.watch import StallWatch
from otel_gap.agent.streams import StreamHooks
from otel_gap.agent.watchdog import Watchdog
from otel_gap.forks import in_each_child

_MIN_TICK, _MAX_TICK = 2_000_000, 100_000_000  # nanoseconds
MAX_UNREPORTED = 20_000  # gaps
_FLUSH_TIMEOUT, _FLUSH_PATIENCE = 10.0, 2.0  # seconds for all gaps, and for one
_COLLECTION_FLUSH = 0.5  # seconds; the application's own metrics must not miss their deadline
_sessions: "WeakSet[Session]" = WeakSet()


def start(runtime: Runtime) -> Callable[[], None]:
    """Turn live gaps and stalls on. The function returned turns them off again."""
    if reason := compatibility.reason_to_stay_off(providers.resolve(runtime.tracer_provider)):
        warn_once(reason)
        return lambda: None
    return Session(runtime).close


class Session:
    """The running live gaps and stall watch of one process, which listen to the tracker."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._min_gap = min_gap = max(1, round(runtime.min_gap * 1e9))
        self._tick = min(_MAX_TICK, max(_MIN_TICK, min_gap // 5))
        self._provider: Any = None  # that has the tracker
        self._is_wrapped = False
        self._watchdog: Watchdog | None = None
        self._stalls: StallWatch | None = None
        self._worker: Worker | None = None
        self._postponed: deque[Callable[[], None]] = deque(maxlen=MAX_UNREPORTED)
        self._metrics = GapMetrics(runtime, partial(self.flush, _COLLECTION_FLUSH))
        self._tracker = Tracker(min_gap, self._tick, self, self._metrics.waiting)
        self._queue_time = QueueTime(self._tracker, min_gap)
        self._streams = StreamHooks(self._tracker, runtime.tracer_provider)
        self._leave_async_views = follow_async_views(self._tracker)
        self._is_closed = False
        _sessions.add(self)
        self._renew_observers()
        try:
            self._join_provider()
            self._start_threads()
        except BaseException:  # such as at the limit of threads; nobody could remove the hooks afterwards
            self.close()
            raise

    def on_request(self) -> None:
        if watchdog := self._watchdog:
            watchdog.wake()

    def on_quiet_end(self, tracked: TrackedSpan, end: int, child: Any) -> None:
        for report in self._monitor.note_quiet_end(tracked, end, child):
            self._submit(report, at_once=providers.drops_late_spans(self._provider))

    def on_followed_end(self, tracked: TrackedSpan, end: int) -> None:
        for report in self._monitor.note_span_end(tracked, end):
            self._submit(report, at_once=providers.drops_late_spans(self._provider))

    def on_server_end(self, span: Any) -> None:
        if waiting := self._queue_time.waiting_since(span):
            since, basis = waiting
            report = partial(
                self._reporter.report_queued, operation_of(span), span.context, since, span.start_time, basis
            )
            self._submit(report, at_once=providers.drops_late_spans(self._provider))

    def on_operations(self) -> None:
        self._submit(self._metrics.record_waiting)

    def flush(self, timeout: float = _FLUSH_TIMEOUT) -> bool:
        """Reports the gaps that have ended."""
        self._run_postponed()
        return (worker := self._worker) is None or worker.flush(timeout, _FLUSH_PATIENCE)

    def on_shutdown(self) -> None:
        if self._is_wrapped:  # and so may be followed by another
            self.flush()
        else:
            self.close()

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        _sessions.discard(self)
        providers.remove_processor(self._provider, self._tracker)
        self._queue_time.remove()
        self._streams.remove()
        self._leave_async_views()
        self.flush()
        self._stop_threads()
        self._gc_timer.close()
        release_collections()
        self._tracker.forget_all()
        self._metrics.close()

    def restart_in_child(self) -> None:
        self._stop_threads(wait=False)
        self._gc_timer.close()
        self._tracker.forget_all()
        self._postponed.clear()  # these are the parent's
        self._metrics.waiting.clear()
        self._renew_observers()
        self._start_threads()

    def _renew_observers(self) -> None:
        self._gc_timer = GcTimer()
        self._clock = WatchdogClock(self._tick)
        self._reporter = GapReporter(self._runtime.tracer, self._metrics)
        sampler = GapSampler(self._tick, self._clock)
        self._monitor = GapMonitor(self._min_gap, self._tick, sampler, self._gc_timer, self._reporter)

    def _start_threads(self) -> None:
        green = compatibility.green_threads()
        for warning in filter(None, (green, compatibility.shortcoming())):
            warn_once(warning)
        if not green:
            worker = Worker("reporter", MAX_UNREPORTED)
            self._worker = worker if worker.start() else None
            self._stalls = StallWatch(
                self._runtime,
                self._clock,
                open_spans=partial(innermost_spans, self._tracker),
                record_operation=self._tracker.note_operation,
            )
        if green != compatibility.EVENTLET:
            self._clock.read_process()
            self._watchdog = Watchdog(self._tick / 1e9, self._clock, self._sample, self._check, self._is_idle)

    def _stop_threads(self, wait: bool = True) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.stop(wait)
        self._stop_reporting_threads()

    def _stop_reporting_threads(self) -> None:
        """They would call exporters and log handlers, whose locks and sockets may belong to greenlets."""
        stalls, worker = self._stalls, self._worker
        self._stalls = self._worker = None
        if stalls:
            stalls.close()
        if worker:
            worker.stop()

    def _join_provider(self) -> None:
        """The application may set its provider after it has turned the agent on."""
        provider = providers.resolve(self._runtime.tracer_provider)
        inner = providers.unwrap(provider)
        if inner is self._provider or providers.is_unset(provider):
            return
        if reason := compatibility.reason_to_stay_off(provider):
            warn_once(reason)
            self.close()
        elif providers.takes_processors(inner):
            self._provider, self._is_wrapped = inner, inner is not provider
            providers.add_processor_first(inner, self._tracker)

    def _submit(self, call: Callable[[], None], at_once: bool = False) -> None:
        if at_once or (worker := self._worker) is None or compatibility.green_threads():
            self._postponed.append(call)
            self._run_postponed()
        elif not worker.submit(call):
            warn_once(f"more than {MAX_UNREPORTED:,} gaps wait for a slow exporter; further ones are dropped")

    def _run_postponed(self) -> None:
        # A finalizer that ends a span may have interrupted the SDK inside one of its locks.
        while self._postponed and not self._gc_timer.is_collecting_here():
            with tolerating(IndexError):  # another thread was first
                run_guarded(self._postponed.popleft())

    def _is_idle(self) -> bool:
        # Until the provider is joined, no request could wake the watchdog.
        return self._provider is not None and not self._tracker.open

    def _sample(self) -> bool:
        if self._stalls and (green := compatibility.green_threads()):
            self._stop_reporting_threads()
            self._postponed.append(partial(warn_once, green))
            if green == compatibility.EVENTLET:
                self._stop_threads(wait=False)
                return False
        if self._provider is None or self._is_wrapped:
            self._join_provider()
        spans, now = self._tracker.open.copy(), time.time_ns()
        if is_needed := bool(spans) and not have_just_begun(spans, now, self._tick):
            self._monitor.sample(self._tracker, spans, now)
        else:
            self._clock.read_process()
        return is_needed

    def _check(self) -> None:
        release_collections()
        self._gc_timer.log()
        self._tracker.forget_dropped()
        if stalls := self._stalls:
            stalls.check()


@guarded
def _flush_all() -> None:
    """For a process that is about to end, perhaps without shutting its provider down."""
    for session in list(_sessions):
        session.flush()


@guarded
def _after_fork() -> None:
    forget_holds()
    for session in list(_sessions):
        session.restart_in_child()


in_each_child(_after_fork)
atexit.register(_flush_all)
with tolerating(AttributeError, RuntimeError):  # a child of `multiprocessing` runs these, and not `atexit`
    threading._register_atexit(_flush_all)  # type: ignore[attr-defined]
