"""Where the agent must hold back, and the one warning for each."""

import sys
from typing import Any

from otel_gap.agent import providers
from otel_gap.agent.unpatched import is_under_eventlet, is_under_gevent

GEVENT = "under gevent, gaps get their causes and lines, but stalls are not watched"
EVENTLET = "under eventlet, gaps are timed but not sampled, and stalls are not watched"
_NO_CLOCKS = "only Linux shows other threads' CPU time, so here a gap of `cpu` or `gil` is `unknown`"
_FREE_THREADING = (
    "live gaps and stalls are off: without the GIL, reading other threads' frames can crash the process"
)
_CONCURRENT = "live gaps and stalls are off: a ConcurrentMultiSpanProcessor hides which thread a span runs on"


def reason_to_stay_off(provider: Any) -> str | None:
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return _FREE_THREADING
    if not providers.takes_processors(provider) and not providers.is_unset(provider):
        kind = f"{type(provider).__module__}.{type(provider).__name__}"
        return (
            f"live gaps and stalls are off: the tracer provider is a {kind}, which takes no span processor."
            " They need the OpenTelemetry SDK's"
        )
    is_concurrent = type(providers.processor_list(provider)).__name__ == "ConcurrentMultiSpanProcessor"
    return _CONCURRENT if is_concurrent else None


def shortcoming() -> str | None:
    return None if sys.platform == "linux" else _NO_CLOCKS


def green_threads() -> str | None:
    """The warning, if threads have become greenlets."""
    return GEVENT if is_under_gevent() else EVENTLET if is_under_eventlet() else None
