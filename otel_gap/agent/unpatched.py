"""Functions as they were before gevent replaced them, since the watchdog is a real thread."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def original(module: str, name: str) -> Any:
    saved = getattr(sys.modules.get("gevent.monkey"), "saved", {})
    return saved.get(module, {}).get(name) or getattr(import_module(module), name)


allocate_lock: Callable[[], Any] = original("_thread", "allocate_lock")
get_ident: Callable[[], int] = original("_thread", "get_ident")
sleep: Callable[[float], None] = original("time", "sleep")
start_new_thread: Callable[..., int] = original("_thread", "start_new_thread")
ThreadLocal: Any = original("_thread", "_local")


def is_under_gevent() -> bool:
    """Patching can come late: gunicorn does it in each worker."""
    return "threading" in getattr(sys.modules.get("gevent.monkey"), "saved", ())


def is_under_eventlet() -> bool:
    return "thread" in getattr(sys.modules.get("eventlet.patcher"), "already_patched", ())
