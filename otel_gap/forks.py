"""Keeps a forked child working. Servers such as `gunicorn --preload` fork after the application is set up."""

import os
import signal
import threading
import weakref
from _thread import get_ident
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

from opentelemetry.metrics import Instrument

InstrumentT = TypeVar("InstrumentT", bound=Instrument)

# All but those that a thread's own instruction causes, which must still reach `faulthandler`.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")
ASYNCHRONOUS_SIGNALS = frozenset(signal.valid_signals()) - {getattr(signal, name, 0) for name in _FAULTS}

_instruments: weakref.WeakSet[Instrument] = weakref.WeakSet()


_SetMask = Callable[[int, object, object], int]


def _signal_masks() -> tuple[_SetMask, object, Callable[[], object]] | None:
    """The C library's `pthread_sigmask`, a set of the signals to block, and a maker of empty sets.

    Python discards what a signal's handler raises inside a fork's hook, so signals wait while ours run.
    `signal.pthread_sigmask` will not do, since it runs the handler there and then.
    """
    try:
        import ctypes

        libc, new_set = ctypes.PyDLL(None), partial(ctypes.create_string_buffer, 128)
        blocked = new_set()
        for number in ASYNCHRONOUS_SIGNALS:
            libc.sigaddset(blocked, int(number))
        return libc.pthread_sigmask, blocked, new_set
    except (ImportError, OSError, AttributeError, TypeError):
        return None


_MASKS = _signal_masks() if hasattr(os, "register_at_fork") else None


def in_each_child(call: Callable[[], object]) -> None:
    """Registers a call for after each fork."""
    steps = [call] if hasattr(os, "register_at_fork") else []
    if _MASKS:
        set_mask, blocked, new_set = _MASKS
        own = new_set()
        steps.insert(0, partial(set_mask, signal.SIG_BLOCK, blocked, own))
        steps.append(partial(set_mask, signal.SIG_SETMASK, own, None))
    for step in steps:
        os.register_at_fork(after_in_child=step)


def wait_before_fork(must_wait: Callable[[], bool], wait: Callable[[], None]) -> None:
    """Registers a wait for before each fork at which `must_wait()`."""
    if not _MASKS:
        return
    set_mask, blocked, new_set = _MASKS
    own: dict[int, object] = {}  # the mask of each thread that is waiting

    def before() -> None:
        if must_wait():
            own[get_ident()] = mask = new_set()
            set_mask(signal.SIG_BLOCK, blocked, mask)
            wait()

    # In C alone. Given None for a mask, `pthread_sigmask` changes nothing.
    masks = map(own.pop, iter(get_ident, None), repeat(None))
    restore = partial(next, map(set_mask, repeat(signal.SIG_SETMASK), masks, repeat(None)))
    os.register_at_fork(before=before, after_in_parent=restore, after_in_child=restore)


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
