"""The two histograms, with a bounded number of label values."""

from typing import Any

from opentelemetry.context import Context

from otel_gap import conventions
from otel_gap.agent.guard import warn_once
from otel_gap.agent.runtime import Runtime
from otel_gap.conventions import Cause
from otel_gap.span_names import normalize

MAX_NAMES = 500
OTHER = "other"
_LONGEST_NAME = 200


class Metrics:
    def __init__(self, runtime: Runtime) -> None:
        self._gaps = runtime.histogram(conventions.GAP_DURATION, "Time in a span that no child explains")
        self._operations = runtime.histogram(
            conventions.OPERATION_DURATION, "Duration of entry spans and consumers' iterations"
        )
        self._labels: dict[str, dict[str, Any]] = {}

    def record_gap(self, name: str, cause: Cause, seconds: float, context: Context) -> None:
        self._gaps.record(seconds, self._labels_of(name) | {conventions.CAUSE: cause.value}, context)

    def record_operation(self, name: str, seconds: float) -> None:
        if seconds >= 0:
            self._operations.record(seconds, self._labels.get(name) or self._labels_of(name))

    def _labels_of(self, name: str) -> dict[str, Any]:
        name = normalize(str(name)[:_LONGEST_NAME])
        if name not in self._labels and len(self._labels) >= MAX_NAMES:
            warn_once(f"more than {MAX_NAMES} span names; in metrics, further ones are called '{OTHER}'")
            name = OTHER
        return self._labels.setdefault(name, {conventions.SPAN_NAME: name})
