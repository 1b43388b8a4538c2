"""Runs calls to a store on worker threads, so that the caller can stop waiting at a deadline.

The drivers' own timeouts cannot do that. They apply to each read, psycopg has none for a query, and
none covers a DNS lookup or a disk that hangs.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from otel_gap.forks import after_fork
from otel_gap.outbox.failures import OutboxError

T = TypeVar("T")

MAX_OVERDUE = 32  # calls still running after their deadline; each holds a thread
_IDLE_SECONDS = 30.0
_WAIT_SHARE = 0.95  # of the timeout; the rest is for waking up, so that the caller is back by the deadline

_Job = tuple[Callable[[], Any], Future[Any]]


class DeadlineRunner:
    """A pool of daemon threads that grows with its callers, so that no call waits behind another.

    `ThreadPoolExecutor` would keep a process with a frozen store from exiting.
    """

    def __init__(self, store_name: str, timeout: float) -> None:
        self._store_name, self._timeout = store_name, timeout
        self._reset()
        after_fork(self._reset)

    def call(self, work: Callable[[], T], cancel: Callable[[], None] = lambda: None) -> T:
        """The result of `work`. At the deadline, calls `cancel`, which must not block, and raises."""
        if len(self._overdue) >= MAX_OVERDUE:
            raise OutboxError(f"{self._store_name} failed: it has not answered {MAX_OVERDUE} earlier calls")
        future = self.start(work)
        try:
            future.exception(self._timeout * _WAIT_SHARE)
        except BaseException as error:  # KeyboardInterrupt too
            self._overdue.add(future)
            future.add_done_callback(self._overdue.discard)
            cancel()
            if isinstance(error, TimeoutError):
                raise OutboxError(f"{self._store_name} failed: no answer in {self._timeout:g} s") from None
            raise
        return future.result()

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Begin `work` in the caller's context, so that a driver's spans keep their parent."""
        future: Future[T] = Future()
        job = partial(copy_context().run, work), future
        if not self._idle.acquire(blocking=False):
            try:
                threading.Thread(target=self._serve, name="otel-gap-outbox-store", daemon=True).start()
            except RuntimeError:  # no thread can start while the interpreter exits
                _run(job)
                return future
        self._jobs.put(job)
        return future

    def close(self) -> None:
        """End the idle threads. A later call starts a new one."""
        while self._idle.acquire(blocking=False):
            self._jobs.put(None)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)  # waiting threads for which no job is queued
        self._overdue: set[Future[Any]] = set()

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            if job is None:
                return
            _run(job)
            del job  # it holds the message
            self._idle.release()


def _run(job: _Job) -> None:
    work, future = job
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
