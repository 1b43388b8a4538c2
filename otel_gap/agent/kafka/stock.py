"""Keeps the stock kafka-python instrumentation on, exactly once, and beneath our own `send` wrapper.

There is one `send` span for as long as either is loaded, in any order. The application's own `instrument()`
takes over with its hooks, and outlasts our undo. The stock wrapper gets a copy of the headers, so a reused
list collects no `traceparent` entries, and `send(topic, value, None, None)` works.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from opentelemetry.trace import TracerProvider

from otel_gap.agent.guard import guarded, warn_once
from otel_gap.agent.installation import stock_kafka_problem
from otel_gap.agent.patches import Method, Patches
from otel_gap.agent.settings import is_disabled

STOCK_MODULE = "opentelemetry.instrumentation.kafka"


class StockInstrumentation:
    """The stock instrumentation, which we turn on unless the user has, or it is disabled, absent or old.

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
        if self._is_usable():
            import_module(STOCK_MODULE)

    def adopt(self, instrumentor: type) -> None:
        self._stock = stock = instrumentor()
        self._instrument, self._uninstrument = stock.instrument, stock.uninstrument
        self._patches.wrap(instrumentor, "instrument", self._around_instrument)
        self._patches.wrap(instrumentor, "uninstrument", self._around_uninstrument)
        with self._send_lifted():
            self._turn_on()

    def release(self) -> None:
        self._patches.undo()
        self._wanted = False
        self._turn_off()

    def _is_usable(self) -> bool:
        if self._wanted and (problem := stock_kafka_problem()):
            warn_once(problem)
            self._wanted = False
        return self._wanted

    def _around_instrument(self, instrument: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._send_lifted():
                self._turn_off()
                try:
                    return instrument(*args, **kwargs)
                finally:
                    self._turn_on()  # theirs may have declined

        return wrapper

    def _around_uninstrument(self, uninstrument: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._send_lifted():
                try:
                    return uninstrument(*args, **kwargs)
                finally:
                    self._turn_on()

        return wrapper

    @guarded
    def _turn_on(self) -> None:
        if self._is_usable() and not self._stock.is_instrumented_by_opentelemetry:
            # Its check goes by the distribution's name, and so refuses forks of kafka-python.
            self._instrument(tracer_provider=self._tracer_provider, skip_dep_check=True)
            self._is_ours = True

    @guarded
    def _turn_off(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._uninstrument()
