"""Keeps a forked child working. Servers such as `gunicorn --preload` fork after the application is set up."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from opentelemetry.metrics import Instrument

InstrumentT = TypeVar("InstrumentT", bound=Instrument)

_instruments: weakref.WeakSet[Instrument] = weakref.WeakSet()


def after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each forked child, for as long as its object lives."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=call)


def fork_safe(instrument: InstrumentT) -> InstrumentT:
    """The instrument, made usable in a child.

    The SDK does not renew an instrument's locks at a fork. If a thread was recording or exporting just
    then, the child's first measurement would block for good, on one of the application's threads.
    """
    _instruments.add(instrument)
    return instrument


def _renew_locks() -> None:
    for proxy in list(_instruments):
        instrument = getattr(proxy, "_real_instrument", proxy)
        for storage in _values(getattr(instrument, "_measurement_consumer", None), "_reader_storages"):
            storage._lock = threading.RLock()
            for match in getattr(storage, "_instrument_view_instrument_matches", {}).get(instrument, ()):
                series = _values(match, "_attributes_aggregation")
                for holder in (match, *series, *(getattr(each, "_reservoir", None) for each in series)):
                    if holder is not None:
                        holder._lock = threading.Lock()


def _values(owner: object, name: str) -> list[Any]:
    return list(getattr(owner, name, {}).values())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
