"""The two histograms, with a bounded number of label values."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation

from otel_gap import conventions
from otel_gap.agent.guard import report_failure, tolerating, warn_once
from otel_gap.agent.live.histograms import record_many
from otel_gap.agent.observe.tracker import Operations
from otel_gap.agent.runtime import Runtime
from otel_gap.conventions import Cause
from otel_gap.span_names import normalize

MAX_NAMES = 500
OTHER = "other"
_MAX_NAME_LENGTH = 200
_MAX_WAITING = 100_000  # reached only while the reporting thread is stuck
# Or a measurement would get an exemplar from whichever request records it.
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN, Context())

# The SDK keeps the first callback of an instrument for good, so it cannot belong to one `GapMetrics`.
_in_use: "WeakSet[GapMetrics]" = WeakSet()
_closed: "deque[GapMetrics]" = deque(maxlen=100)  # kept alive for the next collection


class GapMetrics:
    """The histograms of gaps and of operations."""

    def __init__(self, runtime: Runtime, flush_gaps: Callable[[], object]) -> None:
        """`flush_gaps` is called before each collection."""
        self._runtime = runtime
        self.flush_gaps = flush_gaps
        self._gaps = runtime.histogram(conventions.GAP_DURATION, "Time in a span that no child explains")
        self._operations = runtime.histogram(
            conventions.OPERATION_DURATION, "Duration of entry spans and consumers' iterations"
        )
        self._labels: dict[str, dict[str, Any]] = {}
        # Recorded in a row, a measurement costs a fraction of what it does alone in a request.
        self.waiting: Operations = deque(maxlen=_MAX_WAITING)
        _in_use.add(self)
        # It has no values, so it is never exported. A callback is the one way to run before a collection.
        runtime.meter.create_observable_gauge(f"{conventions.SCOPE}.flush", [_before_collection])

    def record_gap(self, name: str, cause: Cause, seconds: float, context: Context) -> None:
        self._gaps.record(seconds, self._labels_of(name) | {conventions.CAUSE: cause.value}, context)

    def record_waiting(self) -> None:
        """Several threads may do so at once."""
        durations = defaultdict(list)
        with tolerating(IndexError):
            for _ in range(len(self.waiting)):
                name, duration = self.waiting.popleft()
                if duration >= 0:
                    durations[name if type(name) is str else str(name)].append(duration / 1e9)
        for name, seconds in durations.items():
            try:
                record_many(
                    self._operations, seconds, self._labels.get(name) or self._labels_of(name), _NO_SPAN
                )
            except Exception:
                report_failure("recording a duration")

    def close(self) -> None:
        """Records nothing: a signal handler may call it while its thread holds the histogram's lock."""
        if self.waiting:
            _closed.append(self)

    def _labels_of(self, name: str) -> dict[str, Any]:
        name = normalize(str(name)[:_MAX_NAME_LENGTH])
        if name not in self._labels and len(self._labels) >= MAX_NAMES:
            warn_once(f"more than {MAX_NAMES} span names; in metrics, further ones are called '{OTHER}'")
            name = OTHER
        return self._labels.setdefault(name, {conventions.SPAN_NAME: name, **self._runtime.labels()})


def _before_collection(_: CallbackOptions) -> list[Observation]:
    try:
        for metrics in list(_in_use):
            metrics.flush_gaps()
            metrics.record_waiting()
        with tolerating(IndexError):
            while _closed:
                _closed.popleft().record_waiting()
    except Exception:
        report_failure("recording durations")
    return []
