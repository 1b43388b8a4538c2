"""Keeps the agent's own errors away from the application, and lets the application's own through."""

import logging
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from otel_gap.agent.interrupts import is_interrupt

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("otel_gap")
_failures: dict[str, int] = {}
_warned: set[str] = set()


def raise_if_interrupt() -> None:
    """For every `except Exception` that can run on a thread of the application."""
    error = sys.exception()
    if error is not None and is_interrupt(error):
        raise error


class tolerating:
    """A context manager like `contextlib.suppress`, for a thread of the application.

    There, the exception of a time limit can be of any class.
    """

    def __init__(self, *expected: type[Exception]) -> None:
        self._expected = expected

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, self._expected) and not is_interrupt(error)


def report_failure(where: str) -> None:
    """Log the exception being handled: the 1st, 10th, 100th... time that it happens in `where`.

    One that only interrupted the agent is raised again.
    """
    raise_if_interrupt()
    count = _failures[where] = _failures.get(where, 0) + 1
    if str(count).rstrip("0") == "1":
        try:
            logger.exception("otel-gap failed in %s (time %d); the application goes on", where, count)
        except Exception:  # the application's log handlers can fail too
            raise_if_interrupt()


def guarded(hook: Callable[P, R]) -> Callable[P, R | None]:
    """The hook, returning None instead of raising."""

    @wraps(hook)
    def safely(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return hook(*args, **kwargs)
        except RecursionError:  # the application is at its limit, where not even a log record fits
            return None
        except Exception:
            report_failure(hook.__qualname__)
            return None

    return safely


@guarded
def run_guarded(call: Callable[[], object]) -> None:
    call()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        try:
            logger.warning("otel-gap: %s", message)
        except Exception:
            raise_if_interrupt()
