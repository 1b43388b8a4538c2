"""The options that have fixed values."""

from enum import StrEnum
from typing import Self

from otel_gap.errors import InputError

DEFAULT_RUNBOOK = "docs/alerts.md"


class _OptionValue(StrEnum):
    """A value of an option, with an error that lists the others."""

    @classmethod
    def named(cls, value: str) -> Self:
        try:
            return cls(value)
        except ValueError:
            raise InputError(
                f"the {cls.__name__.removeprefix('Rule').lower()} {value!r} is none of {', '.join(cls)}"
            ) from None


class RuleFormat(_OptionValue):
    """What the rules are written for."""

    PROMETHEUS = "prometheus"
    OPERATOR = "operator"
    GRAFANA = "grafana"


class Translation(_OptionValue):
    """The `translation_strategy` of Prometheus's OTLP receiver, or of the Collector's exporter."""

    UNDERSCORES_WITH_SUFFIXES = "UnderscoreEscapingWithSuffixes"
    UNDERSCORES = "UnderscoreEscapingWithoutSuffixes"
    DOTS_WITH_SUFFIXES = "NoUTF8EscapingWithSuffixes"
    NONE = "NoTranslation"
