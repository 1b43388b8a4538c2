"""The agent's own threads, which take none of the application's signals."""

import os
import signal
import threading
import time
from _queue import SimpleQueue  # in C, so a finalizer may put to it; and gevent leaves this name alone
from collections.abc import Callable
from functools import partial

from otel_gap.agent import THREAD_PREFIX
from otel_gap.agent.guard import raise_if_interrupt, run_guarded
from otel_gap.agent.unpatched import allocate_lock, get_ident, is_under_gevent, sleep, start_new_thread
from otel_gap.forks import ASYNCHRONOUS_SIGNALS, wait_before_fork

_POLL = 0.1  # seconds
_FORK_PATIENCE = 10.0  # seconds, as an exporter's usual timeout

_calling: set[int] = set()  # the workers' threads that are in a call
_forks: list[None] = []  # that are under way


def start_thread(name: str, run: Callable[[], None]) -> threading.Thread | None:
    """A daemon thread with signals blocked from its first moment, as `sigwait` in the host requires.

    Under gevent it is a real thread all the same, which `threading` does not know: the result is None.
    """
    thread = None
    if not is_under_gevent():
        thread = threading.Thread(target=_run_known, args=[run], name=THREAD_PREFIX + name, daemon=True)
    start = thread.start if thread else partial(start_new_thread, run, ())
    if not hasattr(signal, "pthread_sigmask"):
        start()
        return thread
    own = signal.pthread_sigmask(signal.SIG_BLOCK, ())  # asked first, since blocking can run a handler
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, ASYNCHRONOUS_SIGNALS)
        start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, own)
    return thread


def _run_known(run: Callable[[], None]) -> None:
    """If gevent has patched meanwhile, `threading` looks for the ending thread under a greenlet's id."""
    try:
        run()
    finally:
        known = vars(threading)["_active"]
        if is_under_gevent() and (thread := known.pop(get_ident(), None)):
            known[threading.get_ident()] = thread


class Worker:
    """Runs calls in order on one thread. Submitting never blocks, and past the backlog drops the call."""

    def __init__(self, name: str, max_backlog: int) -> None:
        self._name = name
        self._max_backlog = max_backlog
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._done = 0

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
        done = self._done
        while not reached.acquire(timeout=max(0, min(_POLL, started + timeout - now))):
            now = time.monotonic()
            if done != self._done:
                done, moved_at = self._done, now
            if now - moved_at >= patience or now - started >= timeout:
                return False
        return True

    def stop(self) -> None:
        """Its thread ends after the calls so far."""
        self._calls.put(None)
        self._thread = None

    def _run(self) -> None:
        ident = get_ident()
        while (call := self._calls.get()) is not None:
            _calling.add(ident)
            while _forks:
                _calling.discard(ident)
                sleep(0.001)
                _calling.add(ident)
            run_guarded(call)
            _calling.discard(ident)
            del call  # or it would live until the next one
            self._done += 1


def _pause_workers() -> bool:
    """Or a child would inherit an exporter's lock that one of them holds. True if one is busy."""
    _forks.append(None)
    return bool(_calling - {get_ident()})


def _wait_for_workers() -> None:
    deadline = time.monotonic() + _FORK_PATIENCE
    while _calling - {get_ident()} and time.monotonic() < deadline:
        sleep(0.001)


wait_before_fork(_pause_workers, _wait_for_workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_forks.clear, after_in_child=_forks.clear)
    os.register_at_fork(after_in_child=_calling.clear)
