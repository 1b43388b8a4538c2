"""The thread that looks at the process, within a budget of CPU time."""

import threading
import time
from collections.abc import Callable

from otel_gap.agent.background import start_thread
from otel_gap.agent.guard import report_failure, tolerating
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.unpatched import allocate_lock, is_under_gevent, sleep

_SHARE = 0.03  # of a core, that sampling may take on average
_SAVED = 0.05  # seconds of CPU that it may save up for a burst of gaps
_CHECK_EVERY, _CHECK_AT_LEAST_EVERY = 0.5, 5.0  # seconds
_IDLE_AFTER = 1.0  # seconds without a request; longer than any tick


class Watchdog:
    """The agent's sampling thread, which sleeps while the process is idle."""

    def __init__(
        self,
        tick: float,
        clock: WatchdogClock,
        sample: Callable[[], bool],
        check: Callable[[], None],
        is_idle: Callable[[], bool],
    ) -> None:
        """`sample` says whether any span may be due for a look by the next tick."""
        self._tick = tick
        self._clock = clock
        self._sample = sample
        self._check = check
        self._is_idle = is_idle
        self._is_stopped = self._is_asleep = False
        self._request_at = time.monotonic()
        # Unlike setting an `Event`, releasing a lock never waits, so a finalizer may do it.
        self._alarm = allocate_lock()
        self._alarm.acquire()
        self._thread = start_thread("watchdog", self._run)

    def stop(self, wait: bool = True) -> None:
        self._is_stopped = True
        self.wake()
        self._clock.detach()
        if wait and self._thread and not is_under_gevent() and self._thread is not threading.current_thread():
            self._thread.join(timeout=1)

    def wake(self) -> None:
        """For a thread that begins a request."""
        self._request_at = time.monotonic()
        if self._is_asleep:
            self._is_asleep = False
            self._clock.note_alarm()
            with tolerating(RuntimeError):  # another thread was first
                self._alarm.release()

    def _sleep_while_idle(self, until: float) -> float:
        """If there has been no request for a while, sleeps until the next one. Returns the seconds slept."""
        request_at, now = self._request_at, time.monotonic()
        if now - request_at < _IDLE_AFTER or until <= now or not self._is_idle():
            return 0.0
        self._clock.note_sleep(until - now)
        self._is_asleep = True
        if self._request_at == request_at:  # or a request came too early to wake it
            self._alarm.acquire(timeout=until - now)
        self._is_asleep = False
        return time.monotonic() - now

    def _run(self) -> None:
        self._clock.attach()
        check_at = 0.0
        credit, spent = _SAVED, time.thread_time()
        while not self._is_stopped:
            self._clock.now()  # notes a stop before its own work can hide it
            try:
                ticks = 1 if self._sample() else 2
                cost = time.thread_time() - spent
                if (now := time.monotonic()) >= check_at:
                    check_at = now + _CHECK_EVERY
                    self._check()
                    check_cost = time.thread_time() - spent - cost
                    check_at = max(check_at, now + min(_CHECK_AT_LEAST_EVERY, check_cost / _SHARE))
            except Exception:
                report_failure("the watchdog")
                ticks, cost = 1, self._tick * _SHARE
            spent = time.thread_time()
            # One pause repays any debt: the host's collection can run on this thread, and is no sampling.
            credit = min(_SAVED, max(credit - cost, -_CHECK_EVERY * _SHARE))
            pause = min(_CHECK_EVERY, max(ticks * self._tick, -credit / _SHARE))
            if self._is_stopped:
                return
            if slept := self._sleep_while_idle(until=check_at):
                credit += slept * _SHARE
            else:
                credit += pause * _SHARE
                self._clock.note_sleep(pause)
                sleep(pause)
