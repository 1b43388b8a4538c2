"""Times garbage collections. The callback takes no lock and records no metric: either can deadlock."""

import gc
import sys
from _thread import get_ident
from collections import deque
from contextlib import suppress
from time import time_ns

from otel_gap.agent.live import stacks
from otel_gap.agent.stalls.actors import outwards

_LONG_NS = 10_000_000
_MERGE_NS = 5_000_000  # short collections this close together share an entry, so that the log reaches far


class GcTimer:
    def __init__(self) -> None:
        self.collector: int | None = None  # the thread that is collecting now
        self._started = 0
        self._log: deque[tuple[int, int, int, int]] = deque(maxlen=2048)  # start, end, time spent, thread
        self._last_long: tuple[int, int, stacks.Calls] = 0, 0, ()
        gc.callbacks.append(self._on_collection)

    def close(self) -> None:
        with suppress(ValueError):
            gc.callbacks.remove(self._on_collection)
        self.collector = None

    def _on_collection(self, phase: str, _: object) -> None:
        now = time_ns()
        if phase == "start":
            self._started, self.collector = now, get_ident()
        elif (thread := self.collector) is not None:
            log, start = self._log, self._started
            self.collector = None
            if log and (last := log[-1])[3] == thread and 0 <= now - last[0] < _MERGE_NS:
                log[-1] = last[0], now, last[2] + now - start, thread
            else:
                log.append((start, now, now - start, thread))
            if now - start > _LONG_NS:
                with suppress(RecursionError):
                    self._last_long = thread, now, stacks.read(outwards(sys._getframe()))

    def stack_since(self, start: int, thread: int) -> stacks.Calls:
        """Where this thread was at a long collection. It may have moved on before the watchdog could look."""
        collector, ended, calls = self._last_long
        return calls if collector == thread and ended > start else ()

    def between(self, start: int, end: int, thread: int) -> tuple[int, int]:
        """The nanoseconds of collections in this stretch: on that thread, and on others."""
        spent = [0, 0]
        if (collector := self.collector) is not None:
            spent[collector != thread] += max(0, end - max(start, self._started))
        log = self._log
        for index in range(1, len(log) + 1):  # an iterator would fail if a collection came meanwhile
            first, last, total, collector = log[-index]
            if last <= start:
                break
            if (overlap := min(end, last) - max(start, first)) > 0:
                spent[collector != thread] += total * overlap // (last - first)
        return spent[0], spent[1]
