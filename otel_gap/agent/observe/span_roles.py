"""What a span stands for, by its kind, name and attributes."""

from typing import Any

from opentelemetry.trace import SpanKind

from otel_gap.conventions import MESSAGING_OPERATIONS, STREAM_SCOPE
from otel_gap.span_names import FETCHES

HTTP_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_IN_PROCESS_DATABASES = ("sqlite", "duckdb")
_STOCK_HANDLERS = ("opentelemetry.instrumentation.pika", "opentelemetry.instrumentation.aio_pika")


def operation_of(span: Any) -> str:
    """A span's name, with its route if the name is only an HTTP method."""
    name: str = span._name
    route = name in HTTP_METHODS and span._attributes.get("http.route")
    return f"{name} {route}" if route else name


def has_whole_gap(span: Any) -> bool:
    """Whether this span should have had children. Any other reports its own time."""
    if span.kind is not SpanKind.CONSUMER:
        return span.kind is SpanKind.SERVER
    if span.instrumentation_scope.name.startswith(_STOCK_HANDLERS):  # which are called `receive`
        return True
    words = (span.name, *(span.attributes.get(key, "") for key in MESSAGING_OPERATIONS))
    return not any(FETCHES.search(str(each)) for each in words)


def calls_a_peer(span: Any) -> bool:
    """A query to a database inside the process is not such a call: computing is its work."""
    system = span.attributes.get("db.system") or span.attributes.get("db.system.name")
    return span.kind in (SpanKind.CLIENT, SpanKind.PRODUCER) and system not in _IN_PROCESS_DATABASES


def is_stream(span: Any) -> bool:
    """The agent's span for a streamed reply. It has no work of its own, so any pause in it is a gap."""
    return bool(span.instrumentation_scope.name == STREAM_SCOPE)


def is_reply_chunk(span: Any) -> bool:
    """One of ASGI's. The short pauses between those are the pace of a stream."""
    return str(span._name).endswith((" http send", " websocket send", " websocket receive"))


def may_only_listen(span: Any) -> bool:
    """ASGI's span for the request's body, which a framework also uses to wait for a disconnect."""
    return str(span._name).endswith(" http receive")


def awaits_a_client(name: object) -> bool:
    """A WebSocket may be silent for as long as its client likes."""
    return str(name).endswith(" websocket receive")
