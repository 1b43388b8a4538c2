"""Keeps a forked child working. Servers such as `gunicorn --preload` fork after the application is set up."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from opentelemetry.metrics import Instrument

InstrumentT = TypeVar("InstrumentT", bound=Instrument)

# All but those that a thread's own instruction causes, which must still reach `faulthandler`.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")
ASYNCHRONOUS_SIGNALS = frozenset(signal.valid_signals()) - {getattr(signal, name, 0) for name in _FAULTS}

_instruments: weakref.WeakSet[Instrument] = weakref.WeakSet()


def in_each_child(call: Callable[[], object]) -> None:
    """Registers a call for after each fork, during which signals wait.

    Python discards what a signal's handler raises inside such a call. The signals are blocked and unblocked
    through the C library, since `signal.pthread_sigmask` would run the handler there and then.
    """
    if not hasattr(os, "register_at_fork"):
        return
    steps = [call]
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        libc, blocked, own = ctypes.PyDLL(None), *(ctypes.create_string_buffer(128) for _ in range(2))
        for number in ASYNCHRONOUS_SIGNALS:
            libc.sigaddset(blocked, int(number))
        block = partial(libc.pthread_sigmask, int(signal.SIG_BLOCK), blocked, own)
        steps = [block, call, partial(libc.pthread_sigmask, int(signal.SIG_SETMASK), own, None)]
    for step in steps:
        os.register_at_fork(after_in_child=step)


def after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each forked child, for as long as its object lives."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    in_each_child(call)


def fork_safe(instrument: InstrumentT) -> InstrumentT:
    """The instrument, made to start afresh in a child.

    The SDK does nothing for an instrument at a fork. The child would export its parent's counts again, and
    if a thread was recording or exporting just then, its first measurement would block for good.
    """
    _instruments.add(instrument)
    return instrument


def _reset_instruments() -> None:
    for instrument in list(_instruments):
        for storage, matches in storages_of(instrument):
            storage._lock = threading.RLock()
            for match in matches:
                match._lock, match._attributes_aggregation = threading.Lock(), {}


def storages_of(proxy: Instrument) -> Iterator[tuple[Any, list[Any]]]:
    """The SDK's storage for each reader, and the instrument's series there, one set for each view."""
    instrument = getattr(proxy, "_real_instrument", proxy)
    consumer = getattr(instrument, "_measurement_consumer", None)
    for storage in list(getattr(consumer, "_reader_storages", {}).values()):
        yield storage, getattr(storage, "_instrument_view_instrument_matches", {}).get(instrument, [])


in_each_child(_reset_instruments)
