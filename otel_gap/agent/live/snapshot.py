"""The one safe way to look at other threads' frames."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Collections are held off by a threshold that is never reached. `gc.disable()` would do as well, but
# afterwards nobody could tell whether the application had called it too in the meantime.
# The application's threshold is added to it, in case the application saves that value and sets it later.
_HELD = range(0x5000_0000, 0x5800_0000)
_holds: list[None] = []


@contextmanager
def collections_held() -> Iterator[None]:
    """Keeps automatic collections from starting. For the watchdog thread alone; it may nest.

    On Python 3.11, one that starts inside `sys._current_frames()` can deadlock the process, and one
    that starts inside `frame.f_back` can crash it (cpython#106883).
    """
    _holds.append(None)
    if 0 <= (threshold := gc.get_threshold()[0]) < len(_HELD):
        gc.set_threshold(_HELD[threshold])
    try:
        yield
    finally:
        del _holds[-1:]
        release_collections()


def release_collections() -> None:
    """Undoes a hold that has ended, unless the application has set a threshold of its own since."""
    if not _holds and (threshold := gc.get_threshold()[0]) in _HELD:
        gc.set_threshold(_HELD.index(threshold))


def forget_holds() -> None:
    """For a forked child, which does not have the thread that would end them."""
    _holds.clear()
    release_collections()


@contextmanager
def held_frames() -> Iterator[dict[int, FrameType]]:
    """Every thread's innermost frame, by thread id. Keep no frame past the block, and do not block in it."""
    with collections_held():
        frames = sys._current_frames()
        try:
            yield frames
        finally:
            frames.clear()
