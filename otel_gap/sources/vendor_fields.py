"""Brings the ways in which vendors store attributes and times back to OpenTelemetry's."""

from collections.abc import Mapping
from typing import Any

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.times import parse_timestamp

_NAMES = (
    *(key for keys in (*attributes.SPAN_KEYS.values(), *attributes.ORIGIN_KEYS.values()) for key in keys),
    *(name for name in vars(conventions).values() if isinstance(name, str) and "." in name),
    *(conventions.phase_attribute(phase) for phase in conventions.Phase),
)
_MAX_KEY_LENGTH = 200
_BY_UNDERSCORES = {name.replace(".", "_"): name for name in _NAMES}


def flattened(document: Mapping[str, Any]) -> dict[str, Any]:
    """Nested objects as one, with keys such as `service.node.name`."""
    flat, pending = {}, [("", document)]
    while pending:
        prefix, members = pending.pop()
        if len(prefix) > _MAX_KEY_LENGTH:  # each member would get a copy of it
            continue
        for key, value in members.items():
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}.", value))
            elif value is not None:
                flat[prefix + key] = value
    return flat


def with_dots(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Stores that allow no dot in a key write `@` or `_`. An underscore is undone in the names we know."""
    return {_BY_UNDERSCORES.get(key) or key.replace("@", "."): value for key, value in labels.items()}


def from_seconds(moment: float | str) -> int:
    """Nanoseconds of a date, or of seconds since 1970, in which a float is exact only to the microsecond."""
    return parse_timestamp(moment) if isinstance(moment, str) else round(moment * 1e6) * 1000
