"""Holds garbage collection off while other threads' frames are read, which only Python 3.11 needs.

There, a collection that starts inside `sys._current_frames()` can deadlock the process, and one that starts
inside `frame.f_back` can crash it (cpython#106883). Later versions collect only between bytecodes.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

IS_NEEDED = sys.version_info < (3, 12)
# The hold is a threshold that is never reached. `gc.disable()` would do as well, but afterwards nobody
# could tell whether the application had called it too in the meantime.
# The application's threshold is added to it, in case the application saves that value and sets it later.
_HELD = range(0x5000_0000, 0x5800_0000)
_holds: list[None] = []


@contextmanager
def collections_held() -> Iterator[None]:
    """For the watchdog thread alone; it may nest."""
    _holds.append(None)
    if IS_NEEDED and 0 <= (threshold := gc.get_threshold()[0]) < len(_HELD):
        gc.set_threshold(_HELD[threshold])
    try:
        yield
    finally:
        del _holds[-1:]
        release_collections()


def release_collections() -> None:
    """Undoes a hold that has ended, unless the application has set a threshold of its own since."""
    if IS_NEEDED and not _holds and (threshold := gc.get_threshold()[0]) in _HELD:
        gc.set_threshold(_HELD.index(threshold))


def forget_holds() -> None:
    """For a forked child, which does not have the thread that would end them."""
    _holds.clear()
    release_collections()
