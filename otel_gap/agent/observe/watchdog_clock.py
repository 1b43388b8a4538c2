"""How late the watchdog wakes, which shows a call that held the interpreter, or a stopped process."""

import sys
import time
from _thread import get_native_id
from collections import deque
from typing import NamedTuple

from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.clocks import CpuReadings

_BUSY = 0.15  # of a core
_OWN_WORK = 4  # the watchdog's own work lasts up to this many times its CPU time, beside busy threads
_MIN_STOP = 0.1  # seconds
_MAX_STOPS = 256


class _Sleep(NamedTuple):
    """When the watchdog is due to wake, and the clocks as it went to sleep."""

    due_at: int  # Unix nanoseconds
    due_monotonic: float
    wakes: int | None
    own_cpu: int
    process_cpu: int


class WatchdogClock:
    """The record of the watchdog's late wakes and of the process's CPU time.

    The watchdog writes it, and any thread may ask.
    """

    def __init__(self, tick: int) -> None:
        self.process = CpuReadings(128)  # of the process's CPU time, without the watchdog's own
        self.stops: deque[tuple[float, float]] = deque(maxlen=_MAX_STOPS)  # by `time.monotonic()`
        self._tick = tick
        self._throttled: int | None = None
        self._throttled_at = self._throttle_read_at = -1.0
        self._native_id: int | None = None
        self._sleep: _Sleep | None = None  # its latest; None without a watchdog

    def attach(self) -> None:
        """For the watchdog thread, as it starts."""
        self._native_id = get_native_id()

    def detach(self) -> None:
        self._native_id = self._sleep = None

    def note_sleep(self, seconds: float) -> None:
        """For the watchdog thread, as it goes to sleep."""
        if self._native_id is None:
            return
        self.now()
        due_at, due = time.time_ns() + int(seconds * 1e9), time.monotonic() + seconds
        self._sleep = _Sleep(due_at, due, kernel.own_wakes(), time.thread_time_ns(), time.process_time_ns())

    def note_alarm(self) -> None:
        """For a thread that wakes the watchdog early."""
        self.read_process()
        if sleep := self._sleep:
            due_at, due = time.time_ns() + self._tick, time.monotonic() + self._tick / 1e9
            self._sleep = sleep._replace(due_at=due_at, due_monotonic=due)

    def now(self) -> float:
        """`time.monotonic()`, for the watchdog thread. A stop of the process up to then is in `stops`."""
        now, sleep = time.monotonic(), self._sleep
        if sleep is None:
            return now
        since = max(sleep.due_monotonic, self.stops[-1][1] if self.stops else 0)
        if (late := now - since) >= _MIN_STOP:
            has_run = time.process_time_ns() - sleep.process_cpu >= _BUSY * late * 1e9
            if not has_run and not self._was_woken_for(sleep, late * 1e9):
                self.stops.append((since, now))
        return now

    def read_process(self) -> None:
        self.process.add(time.time_ns(), self.process_cpu())

    def was_throttled(self) -> bool:
        """Whether the container has used up its CPU quota within about a second. For the watchdog thread."""
        count, now = kernel.throttled_periods(), time.monotonic()
        if self._throttled is not None and count != self._throttled and now - self._throttle_read_at < 1:
            self._throttled_at = now
        self._throttled, self._throttle_read_at = count, now
        return now - self._throttled_at < 1

    def process_cpu(self) -> int:
        own = self._native_id and kernel.cpu_ns(self._native_id)
        return time.process_time_ns() - (own or 0)

    def lateness(self, now: int) -> int:
        return max(0, now - sleep.due_at) if (sleep := self._sleep) else 0

    def was_held(self, now: int) -> bool:
        """Whether the watchdog is well overdue, and not through work of its own."""
        sleep = self._sleep
        if sleep is None or (excess := now - sleep.due_at - 2 * self._tick) <= 0:
            return False
        cpu = self._native_id and kernel.cpu_ns(self._native_id)
        return not cpu or excess > _OWN_WORK * (cpu - sleep.own_cpu)

    def was_locked_out(self, now: int) -> bool:
        """Whether the late watchdog kept waking to ask for the interpreter, as a stopped one does not."""
        sleep = self._sleep
        return sleep is not None and self._was_woken_for(sleep, now - sleep.due_at)

    def _was_woken_for(self, sleep: _Sleep, late: float) -> bool:
        wakes = self._native_id and kernel.wakes_of(self._native_id)
        if wakes is None or sleep.wakes is None:
            return False
        return (wakes - sleep.wakes) * sys.getswitchinterval() * 1e9 > late / 2
