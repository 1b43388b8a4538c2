"""Keeps the agent's own errors away from the application."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("otel_gap")
_failures: dict[str, int] = {}
_warned: set[str] = set()


def report_failure(where: str) -> None:
    """Log the exception being handled: the 1st, 10th, 100th... time that it happens in `where`."""
    count = _failures[where] = _failures.get(where, 0) + 1
    if str(count).rstrip("0") == "1":
        with suppress(Exception):  # the application's log handlers can fail too
            logger.exception("otel-gap failed in %s (time %d); the application goes on", where, count)


def guarded(hook: Callable[P, R]) -> Callable[P, R | None]:
    """The hook, returning None instead of raising."""

    @wraps(hook)
    def safely(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return hook(*args, **kwargs)
        except Exception:
            report_failure(hook.__qualname__)
            return None

    return safely


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        with suppress(Exception):
            logger.warning("otel-gap: %s", message)
