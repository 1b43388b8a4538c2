"""Threads that have not run at all, by their CPU clocks. This needs no span, so sampling cannot hide it."""

import threading
from dataclasses import dataclass

from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.objects import attribute

_RUNNING = 0.1  # of a core
_STOPPING_NS = 1_000_000


@dataclass(slots=True)
class _Clock:
    """The last reading of one thread's CPU clock."""

    native_id: int
    cpu_ns: int
    since: float  # when it was last seen to have run
    running: bool = False


def known_threads() -> dict[int, threading.Thread]:
    """As `threading.enumerate()`, without its lock."""
    return threading._active.copy()  # type: ignore[attr-defined,no-any-return]


def known_thread(ident: int) -> threading.Thread | None:
    return threading._active.get(ident)  # type: ignore[attr-defined,no-any-return]


class IdleThreads:
    """Keeps the time since which each thread has not run."""

    def __init__(self) -> None:
        self._clocks: dict[int, _Clock] = {}
        self._read_at = 0.0

    def read(self, now: float, *, was_stopped: bool = False) -> None:
        """Stopping a process wakes each of its threads for a moment, which is no progress."""
        slack = _STOPPING_NS if was_stopped else 0
        earlier, self._clocks = self._clocks, {}
        for ident, thread in known_threads().items():
            clock = earlier.get(ident)
            native_id = clock.native_id if clock else attribute(thread, "_native_id")
            if type(native_id) is not int or (cpu_ns := kernel.cpu_ns(native_id)) is None:
                continue  # which also drops the clock of an ended thread whose ident is reused
            if clock is None:
                clock = _Clock(native_id, cpu_ns, now)
            clock.running = cpu_ns - clock.cpu_ns > _RUNNING * (now - self._read_at) * 1e9
            if abs(cpu_ns - clock.cpu_ns) > slack:
                clock.since = now
            clock.cpu_ns = cpu_ns
            self._clocks[ident] = clock
        self._read_at = now

    def idle_since(self, moment: float) -> dict[int, float]:
        """The threads that have not run since this moment, and when each last did."""
        return {ident: clock.since for ident, clock in self._clocks.items() if clock.since <= moment}

    def running(self) -> set[int]:
        return {ident for ident, clock in self._clocks.items() if clock.running}
