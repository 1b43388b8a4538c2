"""Where live detection must hold back, and the one warning for each."""

import sys
from typing import Any

from otel_gap.agent.live import kernel

GREEN_THREADS = (
    "greenlets share a thread's stack, so under gevent or eventlet gaps are timed but not sampled,"
    " and stalls are not watched"
)
_NO_CLOCKS = "only Linux shows other threads' CPU time, so here a gap of `cpu` or `gil` is `unknown`"
_FREE_THREADING = (
    "live gaps and stalls are off: without the GIL, reading other threads' frames can crash the process"
)
_CONCURRENT = "live gaps and stalls are off: a ConcurrentMultiSpanProcessor hides which thread a span runs on"


def reason_to_stay_off(provider: Any) -> str | None:
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return _FREE_THREADING
    processors = getattr(provider, "_active_span_processor", None)
    return _CONCURRENT if type(processors).__name__ == "ConcurrentMultiSpanProcessor" else None


def shortcoming() -> str | None:
    return None if kernel.HAS_THREAD_CLOCKS else _NO_CLOCKS


def threads_are_green() -> bool:
    """Patching can come late: gunicorn does it in each worker."""
    gevent = getattr(sys.modules.get("gevent.monkey"), "saved", ())
    eventlet = getattr(sys.modules.get("eventlet.patcher"), "already_patched", ())
    return "threading" in gevent or "thread" in eventlet
