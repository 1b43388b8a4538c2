"""The outbox's error and log, which tell of a failure in one line and without secrets."""

import logging
import time

from otel_gap.errors import InputError

log = logging.getLogger("otel_gap.outbox")

_REPEAT_AFTER = 60.0
_MAX_SECONDS = 365 * 86400


class OutboxError(Exception):
    """A store did not do what was asked. The message names the store and the reason."""


def describe(error: BaseException) -> str:
    """One line. Of an SQL error only the driver's part, which leaves out the statement's values."""
    error = getattr(error, "orig", None) or error
    name, text = type(error).__name__, str(error).strip().partition("\n")[0]
    return text if text.startswith(name) else f"{name}: {text}".removesuffix(": ")


def check_seconds(**options: object) -> None:
    for name, seconds in options.items():
        if not (isinstance(seconds, int | float) and 0 < seconds <= _MAX_SECONDS):
            raise InputError(f"{name} is a number of seconds, above 0 and up to a year, not {seconds!r}")


class ThrottledWarnings:
    """A log that gives each kind of warning once a minute at most, since an outage repeats it."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, template: str, *arguments: object) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(template, now):
            self._quiet_until[template] = now + _REPEAT_AFTER
            log.warning(template, *arguments)
