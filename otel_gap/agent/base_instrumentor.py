"""OpenTelemetry's base class for instrumentors, or the little that we use of it where it is not installed.

Its package pins the version of the semantic conventions, so requiring it could move the host's SDK.
"""

from typing import Any, Self

from otel_gap.agent.guard import logger


class _PlainInstrumentor:
    """A singleton with `instrument` and `uninstrument`, in place of `BaseInstrumentor`."""

    _instance: Any = None
    is_instrumented_by_opentelemetry = False

    def __new__(cls) -> Self:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        instance: Self = cls._instance
        return instance

    def instrument(self: Any, **options: Any) -> None:
        if self.is_instrumented_by_opentelemetry:
            logger.warning("otel-gap: the agent is already on")
            return
        self._instrument(**options)
        self.is_instrumented_by_opentelemetry = True

    def uninstrument(self: Any, **options: Any) -> None:
        self._uninstrument(**options)
        self.is_instrumented_by_opentelemetry = False


BaseInstrumentor: Any
try:
    from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # type: ignore[no-redef]
except ImportError:
    BaseInstrumentor = _PlainInstrumentor

__all__ = ["BaseInstrumentor"]
