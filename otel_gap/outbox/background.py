"""The base class of the outbox's background threads in the user's process."""

import atexit
import threading
from abc import ABC, abstractmethod
from contextlib import suppress

from otel_gap.forks import after_fork
from otel_gap.outbox.failures import ThrottledWarnings, describe

CLOSE_TIMEOUT = 5.0


class BackgroundWorker(ABC):
    """A queue and its thread, which starts on demand, starts anew after a fork, and is drained at exit.

    Its work only saves time: whatever it leaves undone, the relay makes good.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._warnings = ThrottledWarnings()
        self._reset()
        after_fork(self._reset)

    def close(self, timeout: float = CLOSE_TIMEOUT) -> None:
        atexit.unregister(self.close)
        with self._changed:
            self._closing.set()
            self._changed.notify()
        if self._thread:
            self._thread.join(timeout)
        with self._changed:
            self._empty_queue()  # so that the thread ends, if it has not
            self._changed.notify()

    def _reset(self) -> None:
        """Start empty. After a fork the queue is the parent's, and the lock may be held for good."""
        self._changed = threading.Condition()  # guards the queue
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._empty_queue()

    def _start(self) -> None:
        """Call with the lock held."""
        if self._thread is None:
            thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            with suppress(RuntimeError):  # no thread can start while the interpreter exits
                thread.start()
                self._thread = thread
                self._drain_first_at_exit()

    def _drain_first_at_exit(self) -> None:
        atexit.unregister(self.close)
        atexit.register(self.close)

    def _run(self) -> None:
        while True:
            try:
                return self._work()
            except Exception as error:
                self._failed(describe(error))
                if self._closing.wait(1.0):
                    return None

    @abstractmethod
    def _empty_queue(self) -> None: ...

    @abstractmethod
    def _work(self) -> None:
        """Return once closed and drained. After an exception, it is called again."""

    @abstractmethod
    def _failed(self, reason: str) -> None: ...
