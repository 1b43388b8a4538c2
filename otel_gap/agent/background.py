"""The agent's own threads, which take none of the application's signals."""

import signal
import threading
import time
from _queue import SimpleQueue  # in C, so a finalizer may put to it; and gevent leaves this name alone
from _thread import allocate_lock, get_ident
from collections.abc import Callable

from otel_gap.agent import THREAD_PREFIX
from otel_gap.agent.guard import raise_if_interrupt, run_guarded
from otel_gap.forks import ASYNCHRONOUS_SIGNALS

_POLL = 0.1  # seconds


def start_thread(name: str, run: Callable[[], None]) -> threading.Thread:
    """A daemon thread with signals blocked from its first moment, as `sigwait` in the host requires."""
    thread = threading.Thread(target=run, name=f"{THREAD_PREFIX}{name}", daemon=True)
    if not hasattr(signal, "pthread_sigmask"):
        thread.start()
        return thread
    own = signal.pthread_sigmask(signal.SIG_BLOCK, ())  # asked first, since blocking can run a handler
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, ASYNCHRONOUS_SIGNALS)
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, own)
    return thread


class Worker:
    """Runs calls in order on one thread. Submitting never blocks, and past the backlog drops the call."""

    def __init__(self, name: str, max_backlog: int) -> None:
        self._name = name
        self._max_backlog = max_backlog
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._steps = 0  # odd during a call

    def start(self) -> bool:
        """False if the process can have no more threads, or is exiting."""
        if self._thread is None:
            try:
                self._thread = start_thread(self._name, self._run)
            except RuntimeError:
                raise_if_interrupt()
                return False
        return True

    def submit(self, call: Callable[[], object]) -> bool:
        if has_room := self._calls.qsize() < self._max_backlog:
            self._calls.put(call)
        return has_room

    def is_busy(self) -> bool:
        return bool(self._steps % 2) or not self._calls.empty()

    def flush(self, timeout: float, patience: float) -> bool:
        """Waits for the calls so far, but for no single one longer than `patience`. Both are seconds.

        The caller may be a signal's handler that holds the very lock which a call needs.
        """
        if self._thread is None or self._thread.ident == get_ident() or not self._thread.is_alive():
            return self._calls.empty()
        reached = allocate_lock()
        reached.acquire()
        self._calls.put(reached.release)
        started = moved_at = now = time.monotonic()
        steps = self._steps
        while not reached.acquire(timeout=max(0, min(_POLL, started + timeout - now))):
            now = time.monotonic()
            if steps != self._steps:
                steps, moved_at = self._steps, now
            if now - moved_at >= patience or now - started >= timeout:
                return False
        return True

    def stop(self) -> None:
        """Its thread ends after the calls so far."""
        self._calls.put(None)
        self._thread = None

    def _run(self) -> None:
        while (call := self._calls.get()) is not None:
            self._steps += 1
            run_guarded(call)
            del call  # or it would live until the next one
            self._steps += 1
