"""The one thread of live detection."""

import threading
import time
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress

from otel_gap.agent.guard import report_failure
from otel_gap.agent.live.sampler import Sampler
from otel_gap.agent.stalls.actors import AGENT_THREADS

_SHARE = 0.03  # of a core, that sampling may take on average
_SAVED = 0.05  # seconds of CPU that it may save up for a burst of gaps
_CHORES_EVERY, _CHORES_AT_LEAST_EVERY = 0.5, 5.0  # seconds
_DOZE_AFTER = 1.0  # seconds without a request; longer than any tick


class Watchdog:
    def __init__(
        self,
        tick: float,
        sampler: Sampler,
        sample: Callable[[], bool],
        chores: Callable[[], None],
        is_idle: Callable[[], bool],
    ) -> None:
        """`sample` says whether any span may be due for a look by the next tick."""
        self._tick = tick
        self._sampler = sampler
        self._sample = sample
        self._chores = chores
        self._is_idle = is_idle
        self._is_stopped = self._is_dozing = False
        self._roused_at = time.monotonic()
        # Unlike setting an `Event`, releasing a lock never waits, so a finalizer may do it.
        self._alarm = allocate_lock()
        self._alarm.acquire()
        self._thread = threading.Thread(target=self._run, name=f"{AGENT_THREADS}watchdog", daemon=True)
        self._thread.start()

    def stop(self, wait: bool = True) -> None:
        self._is_stopped = True
        self.rouse()
        self._sampler.due_at = 0
        if wait and self._thread is not threading.current_thread():
            self._thread.join(timeout=1)

    def rouse(self) -> None:
        """For a thread that begins a request."""
        self._roused_at = time.monotonic()
        if self._is_dozing:
            self._is_dozing = False
            self._sampler.note_process_clock()
            self._sampler.due_at = time.time_ns() + int(self._tick * 1e9)
            with suppress(RuntimeError):  # another thread was first
                self._alarm.release()

    def _doze(self, until: float) -> float:
        """If there has been no request for a while, sleeps until the next one. Returns the seconds slept."""
        roused_at, now = self._roused_at, time.monotonic()
        if now - roused_at < _DOZE_AFTER or until <= now or not self._is_idle():
            return 0.0
        self._sampler.note_pause(until - now)
        self._is_dozing = True
        if self._roused_at == roused_at:  # or a request came too early to ring
            self._alarm.acquire(timeout=until - now)
        self._is_dozing = False
        return time.monotonic() - now

    def _run(self, sleep: Callable[[float], None] = time.sleep) -> None:  # as it was before any patch
        self._sampler.watchdog_id = self._thread.native_id
        chores_at = 0.0
        credit, spent = _SAVED, time.thread_time()
        while not self._is_stopped:
            try:
                ticks = 1 if self._sample() else 2
                cost = time.thread_time() - spent
                if (now := time.monotonic()) >= chores_at:
                    chores_at = now + _CHORES_EVERY
                    self._chores()
                    chores_cost = time.thread_time() - spent - cost
                    chores_at = max(chores_at, now + min(_CHORES_AT_LEAST_EVERY, chores_cost / _SHARE))
            except Exception:
                report_failure("the watchdog")
                ticks, cost = 1, self._tick * _SHARE
            spent = time.thread_time()
            credit = min(_SAVED, credit - cost)
            pause = min(_CHORES_EVERY, max(ticks * self._tick, -credit / _SHARE))
            if self._is_stopped:
                return
            if dozed := self._doze(until=chores_at):
                credit += dozed * _SHARE
            else:
                credit += pause * _SHARE
                self._sampler.note_pause(pause)
                sleep(pause)
