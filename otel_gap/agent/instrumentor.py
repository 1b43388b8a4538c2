"""Turns the agent on and off."""

import sys
from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from typing import Any

from opentelemetry import metrics, trace

from otel_gap.agent import installation
from otel_gap.agent.base_instrumentor import BaseInstrumentor
from otel_gap.agent.guard import guarded, report_failure, warn_once
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.settings import Detect, Duration, is_disabled, read_settings
from otel_gap.conventions import SCOPE

# Each is a module with `start(runtime)`, which returns its own undo.
_PARTS = {
    Detect.OFF: (),
    Detect.KAFKA: ("otel_gap.agent.kafka",),
    Detect.ALL: ("otel_gap.agent.kafka", "otel_gap.agent.session"),
}

_LAUNCHER = "opentelemetry.instrumentation.auto_instrumentation"


class GapInstrumentor(BaseInstrumentor):  # type: ignore[misc]
    """Measures the time that spans leave out.

    `instrument()` takes `tracer_provider`, `meter_provider`, `detect` ("kafka", "all" or "off"),
    `min_gap` and `stall_after` (seconds, a `timedelta`, or text such as "100ms") and `stall_exempt` (glob
    patterns). What is left out comes from the global providers and the OTEL_PYTHON_GAP_* variables.
    """

    _undo: tuple[Callable[[], None], ...] = ()

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        detect: str | None = None,
        min_gap: Duration | None = None,
        stall_after: Duration | None = None,
        stall_exempt: str | Iterable[str] | None = None,
        **_: Any,  # a distro may pass every instrumentor options of its own
    ) -> None:
        settings = read_settings(
            detect=detect, min_gap=min_gap, stall_after=stall_after, stall_exempt=stall_exempt
        )
        if is_disabled("gap"):
            return
        tracer_provider = tracer_provider or trace.get_tracer_provider()
        release = installation.own_version()
        _warn_of_the_installation()
        runtime = Runtime(
            tracer_provider=tracer_provider,
            tracer=tracer_provider.get_tracer(SCOPE, release),
            meter=metrics.get_meter(SCOPE, release, meter_provider),
            min_gap=settings.min_gap,
            stall_after=settings.stall_after,
            stall_exempt=settings.stall_exempt,
        )
        for part in _PARTS[settings.detect]:
            try:
                self._undo += (import_module(part).start(runtime),)
            except Exception:
                report_failure(f"starting {part}")

    def _uninstrument(self, **_: Any) -> None:
        undo, self._undo = self._undo, ()
        for stop in reversed(undo):
            guarded(stop)()


@guarded
def _warn_of_the_installation() -> None:
    is_launched = _LAUNCHER in sys.modules
    for problem in (installation.double_installation(), is_launched and installation.distro_conflict()):
        if problem:
            warn_once(problem)
