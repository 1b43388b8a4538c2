"""The bulk writer of the silent stall, after the design of Elasticsearch's BulkProcessor.

It has the fault on purpose. With `Retries.SHARED_SCHEDULER`, the flush timer waits for the one request in
flight; that request waits for its retry; and the retry is queued on the thread that runs the timer.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

logger = logging.getLogger(__name__)


class Retries(StrEnum):
    """Where a failed request's retry runs."""

    SHARED_SCHEDULER = "shared-scheduler"
    SEPARATE_POOL = "separate-pool"
    NONE = "no-retries"


@dataclass(frozen=True, eq=False)
class Action:
    """One document to write."""

    body: bytes  # its part of a bulk request
    origin: Any = None  # for the callbacks to know it by


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When the writer flushes, and how it retries."""

    actions: int = 1000
    size: int = 5 * 2**20  # bytes
    interval: float = 1.0  # seconds between flushes
    retries: int = 5
    backoff: float = 1.0  # seconds between tries


Failures = dict[Action, str]  # each with its reason


class Scheduler:
    """One thread that runs jobs after a delay, as Java's `newSingleThreadScheduledExecutor` does."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, thread_name_prefix=name)

    def later(self, seconds: float, job: Callable[[], object]) -> None:
        timer = threading.Timer(seconds, self._submit, [job])
        timer.daemon = True
        timer.start()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _submit(self, job: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # it has been closed
            self._pool.submit(job)


class BulkWriter:
    """Gathers actions from many threads, and has one request in flight.

    `send` makes a request and returns the actions that failed. `settled` is then told of the whole
    batch, with those that failed every try.
    """

    def __init__(
        self,
        send: Callable[[Sequence[Action]], Failures],
        settled: Callable[[Sequence[Action], Failures], object],
        retries: Retries,
        limits: Limits | None = None,
    ) -> None:
        self._send, self._settled = send, settled
        self._limits = limits or Limits()
        self._tries = 1 if retries is Retries.NONE else 1 + self._limits.retries
        self._lock = threading.Lock()
        self._in_flight = threading.Semaphore(1)
        self._batch: list[Action] = []
        self._size = 0
        self._is_abandoned = False
        self._io = ThreadPoolExecutor(1, thread_name_prefix="bulk-io")
        self._scheduler = Scheduler("bulk-scheduler")
        # The cure is this one line.
        self._retrier = Scheduler("bulk-retry") if retries is Retries.SEPARATE_POOL else self._scheduler
        self._scheduler.later(self._limits.interval, self._on_timer)

    def add(self, action: Action) -> None:
        with self._lock:
            self._batch.append(action)
            self._size += len(action.body)
            if len(self._batch) >= self._limits.actions or self._size >= self._limits.size:
                self._execute()

    def flush(self) -> None:
        with self._lock:
            if self._batch:
                self._execute()

    def close(self) -> None:
        """Writes what is left, and waits for it."""
        self.flush()
        with self._in_flight:
            self.abandon()

    def abandon(self) -> None:
        """Stops without writing what is left, and lets every stuck thread go."""
        self._is_abandoned = True
        self._scheduler.close()
        self._retrier.close()
        self._io.shutdown(wait=False)
        self._in_flight.release()

    def _on_timer(self) -> None:
        self.flush()
        if not self._is_abandoned:
            self._scheduler.later(self._limits.interval, self._on_timer)

    def _execute(self) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        self._in_flight.acquire()
        if self._is_abandoned:
            self._in_flight.release()
        else:
            self._start(batch, batch, self._tries)

    def _start(self, batch: list[Action], remaining: list[Action], tries: int) -> None:
        with suppress(RuntimeError):  # it has been abandoned
            self._io.submit(self._try, batch, remaining, tries)

    def _try(self, batch: list[Action], remaining: list[Action], tries: int) -> None:
        try:
            failures = self._send(remaining)
        except Exception as error:
            failures = dict.fromkeys(remaining, repr(error))
        if failures and tries > 1:  # the retry keeps the permit
            self._retrier.later(self._limits.backoff, partial(self._start, batch, list(failures), tries - 1))
            return
        try:
            self._settled(batch, failures)
        except Exception:
            logger.exception("a batch of %d actions could not be settled", len(batch))
        finally:
            self._in_flight.release()
