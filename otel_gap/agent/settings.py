"""The agent's settings: an argument if given, else its environment variable, else the default."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, SupportsFloat, TypeVar

from otel_gap.agent import environment_variables as names
from otel_gap.agent.guard import warn_once
from otel_gap.conventions import DEFAULT_MIN_GAP, DEFAULT_STALL_AFTER
from otel_gap.durations import parse_duration
from otel_gap.errors import InputError

T = TypeVar("T")
Duration = str | float | timedelta  # a number is seconds

DISABLED_VARIABLE = "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"


class Detect(StrEnum):
    """The values of `--gap_detect`."""

    KAFKA = "kafka"
    ALL = "all"
    OFF = "off"


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """The agent's settings, parsed and checked."""

    detect: Detect
    min_gap: float  # seconds
    stall_after: float  # seconds
    stall_exempt: tuple[str, ...]


def read_settings(
    *,
    detect: str | None = None,
    min_gap: Duration | None = None,
    stall_after: Duration | None = None,
    stall_exempt: str | Iterable[str] | None = None,
) -> AgentSettings:
    """A bad argument raises. A bad variable only warns, since it must not stop a deployment."""
    return AgentSettings(
        detect=_choose(detect, names.OTEL_PYTHON_GAP_DETECT, Detect.KAFKA, _detect),
        min_gap=_choose(min_gap, names.OTEL_PYTHON_GAP_MIN, DEFAULT_MIN_GAP, _seconds),
        stall_after=_choose(stall_after, names.OTEL_PYTHON_GAP_STALL_AFTER, DEFAULT_STALL_AFTER, _seconds),
        stall_exempt=_choose(stall_exempt, names.OTEL_PYTHON_GAP_STALL_EXEMPT, "", _items),
    )


def is_disabled(instrumentation: str) -> bool:
    return instrumentation in _items(os.environ.get(DISABLED_VARIABLE, ""))


def _choose(argument: object, variable: str, default: str, parse: Callable[[Any], T]) -> T:
    if argument is not None:
        return parse(argument)
    try:
        return parse(os.environ.get(variable, "").strip() or default)
    except InputError as error:
        warn_once(f"{variable}: {error}; using {default}")
        return parse(default)


def _detect(value: object) -> Detect:
    try:
        return Detect(str(value).strip().lower())
    except ValueError:
        raise InputError(f"{value!r} is not something to detect: give kafka, all or off") from None


def _seconds(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, SupportsFloat) and not isinstance(value, str | bool):
        value = f"{float(value):.9f}s"
    return parse_duration(str(value))


def _items(value: str | Iterable[str]) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    return tuple(item.strip() for item in items if item.strip())
