"""Servers such as `gunicorn --preload` fork after the application has made its outbox."""

import os
import weakref
from collections.abc import Callable
from typing import Literal


def at_fork(when: Literal["before", "after_in_child"], method: Callable[[], None]) -> None:
    """Call a bound method at each fork, for as long as its object lives."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**{when: call})
