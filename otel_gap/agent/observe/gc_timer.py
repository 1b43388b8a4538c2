"""Times garbage collections, with callbacks that run no Python code.

Python discards what a signal's handler raises inside a `gc.callbacks` function, such as the exit on SIGTERM.
A handler runs only between bytecodes, so a callback that is made of C callables alone loses nothing.
"""

import gc
from _thread import RLock  # type: ignore[attr-defined,unused-ignore]
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat
from time import time_ns
from typing import Any

from otel_gap.agent.observe.gc_log import GcLog
from otel_gap.agent.unpatched import get_ident

_MAX_UNREAD = 16_384

_Event = tuple[str, int, int]  # "start" or "stop", the time, and the thread


class GcTimer:
    """The agent's entries in `gc.callbacks`, and the log of collections that they keep."""

    def __init__(self) -> None:
        self._events: deque[_Event] = deque(maxlen=_MAX_UNREAD)
        self._log = GcLog()
        self._lock = RLock()  # among readers; a finalizer can make one of them read again
        self._callbacks = [_callback(phase, self._events) for phase in ("start", "stop")]
        gc.callbacks.extend(self._callbacks)

    def close(self) -> None:
        gc.callbacks[:] = [each for each in gc.callbacks if not any(each is ours for ours in self._callbacks)]

    def log(self) -> GcLog:
        """Brought up to date."""
        log = self._log
        with self._lock:
            for _ in range(len(self._events)):  # no more, since reading them can cause collections
                if not self._events:
                    break
                phase, moment, thread = self._events.popleft()
                if phase == "stop" and log.ongoing:
                    started, log.ongoing = log.ongoing[0], None
                    log.add(started, moment, thread)
                elif phase == "start":
                    log.ongoing = moment, thread
        return log

    def is_collecting_here(self) -> bool:
        """Whether the caller is a finalizer, which may have interrupted its thread inside any lock."""
        ongoing = self.log().ongoing
        return ongoing is not None and ongoing[1] == get_ident()


def _callback(phase: str, events: deque[_Event]) -> Callable[..., Any]:
    """Appends an event when it is called with this phase.

    The call `(phase, info)` becomes `getattr(logger, phase, info)`, whose property runs `tuple(logger)`.
    That takes one step of the `map`, and ends at the empty tuple. `next` would do as well, but at the
    recursion limit Python 3.11 counts it as one more call, and then complains on stderr.
    """
    new_events = zip(repeat(phase), iter(time_ns, None), iter(get_ident, None))
    logger = type("GcLogger", (zip,), {phase: property(tuple)})(map(events.append, new_events), ())
    return partial(getattr, logger)
