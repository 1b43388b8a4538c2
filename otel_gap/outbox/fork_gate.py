"""Keeps an SQLite file closed across a fork.

A child that inherits an open connection believes that it holds locks which are its parent's. It then
finds the file locked for good, or commits to a log that the parent has deleted.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_gap.outbox.failures import OutboxError

_FORK_WAITS = 2.0  # seconds; the transaction may be a handler's, and be waiting for that very fork

_gates: "weakref.WeakSet[ForkGate]" = weakref.WeakSet()
_inherited: set[str] = set()  # by path, since SQLite shares a file's state among a process's connections
_forking = threading.local()


class ForkGate:
    """Lets one thread at a time use the file, or else fork."""

    def __init__(self, path: str, close: Callable[[], None], timeout: float) -> None:
        self._path, self._close, self._timeout = path, close, timeout
        self._lock = threading.RLock()
        self._uses = 0
        _gates.add(self)

    @contextmanager
    def using(self) -> Iterator[None]:
        if self._path in _inherited:
            raise OutboxError(
                f"SQLite at {self._path} was in use when this process was forked: "
                "fork between transactions, or use a database server"
            )
        if not (lock := self._lock).acquire(timeout=self._timeout):
            raise OutboxError(f"SQLite at {self._path} is busy: another thread has had it for too long")
        self._uses += 1
        try:
            yield
        finally:
            self._uses -= 1
            lock.release()


def _shut_gates() -> None:
    _forking.shut = shut = []
    for gate in list(_gates):
        if gate._path not in _inherited and gate._lock.acquire(timeout=_FORK_WAITS):
            shut.append(gate)
            if not gate._uses:  # or else this very thread is in a transaction
                gate._close()


def _open_gates() -> None:
    for gate in vars(_forking).pop("shut", ()):
        gate._lock.release()


def _renew_gates() -> None:
    shut = vars(_forking).pop("shut", ())
    for gate in _gates:
        gate._lock = threading.RLock()
        if gate._uses or gate not in shut:
            _inherited.add(gate._path)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_shut_gates, after_in_parent=_open_gates, after_in_child=_renew_gates)
