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

_FORK_TIMEOUT = 2.0  # seconds; the transaction may be a handler's, and be waiting for that very fork

_locks: "weakref.WeakSet[ForkLock]" = weakref.WeakSet()
_inherited: set[str] = set()  # by path, since SQLite shares a file's state among a process's connections
_forking = threading.local()


class ForkLock:
    """A lock that lets one thread at a time use the file, or else fork."""

    def __init__(self, path: str, close: Callable[[], None], timeout: float) -> None:
        self._path, self._close, self._timeout = path, close, timeout
        self._lock = threading.RLock()
        self._uses = 0
        _locks.add(self)

    @contextmanager
    def held(self) -> Iterator[None]:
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


def _before_fork() -> None:
    _forking.taken = taken = []
    for each in list(_locks):
        if each._path not in _inherited and each._lock.acquire(timeout=_FORK_TIMEOUT):
            taken.append(each)
            if not each._uses:  # or else this very thread is in a transaction
                each._close()


def _after_fork_in_parent() -> None:
    for each in vars(_forking).pop("taken", ()):
        each._lock.release()


def _after_fork_in_child() -> None:
    taken = vars(_forking).pop("taken", ())
    for each in _locks:
        each._lock = threading.RLock()
        if each._uses or each not in taken:
            _inherited.add(each._path)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
