"""The one safe way to look at other threads' frames."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Collections are held off by a threshold that is never reached. `gc.disable()` would do as well, but
# afterwards nobody could tell whether the application had called it too in the meantime.
_NEVER = 2**31 - 2
_application_threshold = 700


@contextmanager
def collections_held() -> Iterator[None]:
    """Keeps automatic collections from starting. For the watchdog thread alone; it may nest.

    On Python 3.11, one that starts inside `sys._current_frames()` can deadlock the process, and one
    that starts inside `frame.f_back` can crash it (cpython#106883).
    """
    global _application_threshold
    threshold = gc.get_threshold()[0]
    if threshold == _NEVER:
        yield
        return
    _application_threshold = threshold
    gc.set_threshold(_NEVER)
    try:
        yield
    finally:
        release_collections()


def release_collections() -> None:
    """Ends a hold, unless the application has set a threshold since. A forked child must call this."""
    if gc.get_threshold()[0] == _NEVER:
        gc.set_threshold(_application_threshold)


@contextmanager
def held_frames() -> Iterator[dict[int, FrameType]]:
    """Every thread's innermost frame, by thread id. Keep no frame past the block, and do not block in it."""
    with collections_held():
        frames = sys._current_frames()
        try:
            yield frames
        finally:
            frames.clear()
