"""Finds when a web request began to wait for a worker: by the proxy's header, or as the server saw it."""

import re
import sys
from collections.abc import Callable
from functools import partial
from time import time_ns
from types import ModuleType
from typing import Any

from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.tracker import Tracker
from otel_gap.agent.patches import Method, Patches, when_imported
from otel_gap.agent.unpatched import ThreadLocal
from otel_gap.conventions import MAX_QUEUED_NS, QUEUE_HEADERS, QUEUE_STAMP, Basis

_STOCK = "opentelemetry.instrumentation."
_COLLECT = "collect_request_attributes"
_WSGI_KEYS = {f"HTTP_{name.upper().replace('-', '_')}": name for name in QUEUE_HEADERS}
_ASGI_KEYS = {name.encode(): name for name in QUEUE_HEADERS}
_MAX_HEADER_LENGTH = 64
_STAMP = re.compile(QUEUE_STAMP)
_NOTES = "_otel_gap"


def _attribute(name: str) -> str:
    return f"http.request.header.{name.replace('-', '_')}"


def _stamp_in(attributes: Any) -> int | None:
    """The proxy's time, in Unix nanoseconds, among a span's attributes."""
    for name in QUEUE_HEADERS:
        values = attributes.get(_attribute(name))
        if values and (found := _STAMP.match(str(values[0]))):
            return int("".join(found.groups(""))[:19].ljust(19, "0"))
    return None


class QueueTime:
    """The hooks that find when a request began to wait for a worker.

    The proxy's header becomes an attribute of the stock span, as if the user had captured it.
    """

    def __init__(self, tracker: Tracker, min_gap: int) -> None:
        self._tracker = tracker
        self._min_gap = min_gap
        self._thread = ThreadLocal()
        self._patches = Patches()
        self._undos = [
            when_imported(f"{_STOCK}wsgi", _COLLECT, partial(self._hook_stock, _wsgi_headers)),
            when_imported(f"{_STOCK}asgi", _COLLECT, partial(self._hook_stock, _asgi_headers)),
            when_imported("gunicorn.workers.gthread", "ThreadWorker", self._hook_gunicorn),
        ]

    def remove(self) -> None:
        for undo in self._undos:
            undo()

    def waiting_since(self, span: Any) -> tuple[int, Basis] | None:
        """For the thread that ends this SERVER span. None if it did not wait for as long as a gap takes."""
        entered_at = vars(self._thread).pop("entered_at", None)
        for since, basis in ((_stamp_in(span.attributes), Basis.INFERRED), (entered_at, Basis.MEASURED)):
            if since and self._min_gap <= span.start_time - since < MAX_QUEUED_NS:
                return since, basis
        return None

    def _hook_stock(self, headers: Callable[[Any], Any], stock: ModuleType) -> Callable[[], None]:
        def around(collect: Method) -> Method:
            def wrapper(request: Any, /, *args: Any, **kwargs: Any) -> Any:
                attributes = collect(request, *args, **kwargs)
                if found := headers(request):
                    attributes.update(found)
                    self._tracker.reads_queue_time = True
                return attributes

            return wrapper

        # Django's instrumentation, among others, has imported it under a name of its own.
        original = getattr(stock, _COLLECT)
        for name, module in list(sys.modules.items()):
            for alias, value in list(vars(module).items()) if name.startswith(_STOCK) and module else ():
                if value is original:
                    self._patches.wrap(module, alias, around)
        return self._patches.undo

    def _hook_gunicorn(self, gthread: ModuleType) -> Callable[[], None]:
        """A connection with a request waits in the pool's queue between these two calls."""

        def around_enqueue(enqueue: Method) -> Method:
            def wrapper(worker: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
                setattr(connection, _NOTES, time_ns())
                return enqueue(worker, connection, *args, **kwargs)

            return wrapper

        def around_handle(handle: Method) -> Method:
            def wrapper(worker: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
                entered_at = getattr(connection, _NOTES, None)
                has_waited = entered_at is not None and time_ns() - entered_at >= self._min_gap
                self._thread.entered_at = entered_at if has_waited else None
                if has_waited:
                    self._tracker.reads_queue_time = True
                return handle(worker, connection, *args, **kwargs)

            return wrapper

        self._patches.wrap(gthread.ThreadWorker, "enqueue_req", around_enqueue)
        self._patches.wrap(gthread.ThreadWorker, "handle", around_handle)
        return self._patches.undo


@guarded
def _wsgi_headers(environ: Any) -> dict[str, Any]:
    return {
        _attribute(name): (environ[key][:_MAX_HEADER_LENGTH],)
        for key, name in _WSGI_KEYS.items()
        if key in environ
    }


@guarded
def _asgi_headers(scope: Any) -> dict[str, Any]:
    return {
        _attribute(_ASGI_KEYS[key]): (value[:_MAX_HEADER_LENGTH].decode("latin-1"),)
        for key, value in scope.get("headers") or ()
        if key in _ASGI_KEYS
    }
