"""Recent readings of CPU clocks, from which the CPU time of any recent moment is estimated."""

import time
from _thread import get_native_id
from collections import deque
from collections.abc import Callable
from weakref import ref

from otel_gap.agent.observe import kernel
from otel_gap.agent.unpatched import ThreadLocal, get_ident


class CpuReadings:
    """The recent readings of one CPU clock."""

    def __init__(self, length: int) -> None:
        self._readings: deque[tuple[int, int]] = deque(maxlen=length)

    def add(self, moment: int, value: int) -> None:
        self._readings.append((moment, value))

    def used_since(self, start: int, now: int, value: int) -> int | None:
        """How far the clock, which reads `value` now, has moved since `start`."""
        later = now, value
        for moment, reading in reversed(self._readings.copy()):
            if moment <= start:
                share = (later[0] - start) / max(1, later[0] - moment)
                return max(0, value - later[1] + round((later[1] - reading) * share))
            if moment < now:
                later = moment, reading
        return None if later[0] == now else max(0, value - later[1])

    def burst_since(self, start: int, value: int) -> int | None:
        """The same for a count that grows in bursts: up to `start`, it is taken to have kept its pace."""
        earlier = [each for each in self._readings.copy() if each[0] <= start][-2:]
        if not earlier:
            return self.used_since(start, time.time_ns(), value)
        (first_at, first), (last_at, last) = earlier[0], earlier[-1]
        span = last_at - first_at
        return max(0, value - last - (last - first) * min(start - last_at, span) // max(1, span))

    def latest(self) -> int | None:
        return self._readings[-1][1] if self._readings else None


class ThreadClock:
    """One thread's CPU clock, with its recent readings."""

    def __init__(self, ident: int, native_id: int) -> None:
        self.ident = ident
        self.native_id = native_id
        self.cpu = CpuReadings(16)
        self.wakes = CpuReadings(16)
        self.stale_at = 0
        self.life: Callable[[], object] = object  # gives None once the thread has ended

    @property
    def has_ended(self) -> bool:
        """After which its ids may be another thread's."""
        return self.life() is None

    def read_own(self, now: int, valid_for: int) -> None:
        self.stale_at = now + valid_for
        if (wakes := kernel.own_wakes()) is not None:
            self.wakes.add(now, wakes)
        self.cpu.add(now, time.thread_time_ns())


class OwnClock(ThreadLocal):  # type: ignore[misc]
    """The `ThreadClock` of whichever thread asks."""

    def __init__(self) -> None:
        self.clock = ThreadClock(get_ident(), get_native_id())
        self._token: set[None] = set()  # held by the thread's storage alone, so it goes when the thread does
        self.clock.life = ref(self._token)
