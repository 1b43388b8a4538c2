"""Keeps the stock kafka-python instrumentation on, exactly once, and beneath our own `send` wrapper."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from opentelemetry.trace import TracerProvider

from otel_gap.agent.guard import guarded
from otel_gap.agent.patches import Method, Patches
from otel_gap.agent.settings import is_disabled

STOCK_MODULE = "opentelemetry.instrumentation.kafka"


class StockInstrumentation:
    """Stands in for the user: while they do not have it on, we do, unless they have disabled it.

    Their own `instrument()` takes over from ours, with their hooks and provider, and outlives our undo.
    """

    def __init__(
        self, tracer_provider: TracerProvider, send_lifted: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._tracer_provider = tracer_provider
        self._send_lifted = send_lifted
        self._wanted = not is_disabled("kafka")
        self._is_ours = False
        self._patches = Patches()

    def load(self) -> None:
        if self._wanted:
            import_module(STOCK_MODULE)

    def adopt(self, instrumentor: type) -> None:
        self._stock = stock = instrumentor()
        self._instrument, self._uninstrument = stock.instrument, stock.uninstrument
        self._patches.wrap(instrumentor, "instrument", self._around_instrument)
        self._patches.wrap(instrumentor, "uninstrument", self._around_uninstrument)
        with self._send_lifted():
            self._stand_in()

    def release(self) -> None:
        self._patches.undo()
        self._wanted = False
        self._stand_down()

    def _around_instrument(self, instrument: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._send_lifted():
                self._stand_down()
                try:
                    return instrument(*args, **kwargs)
                finally:
                    self._stand_in()  # theirs may have declined

        return wrapper

    def _around_uninstrument(self, uninstrument: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._send_lifted():
                try:
                    return uninstrument(*args, **kwargs)
                finally:
                    self._stand_in()

        return wrapper

    @guarded
    def _stand_in(self) -> None:
        if self._wanted and not self._stock.is_instrumented_by_opentelemetry:
            # Its check goes by the distribution's name, and so refuses forks of kafka-python.
            self._instrument(tracer_provider=self._tracer_provider, skip_dep_check=True)
            self._is_ours = True

    @guarded
    def _stand_down(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._uninstrument()
