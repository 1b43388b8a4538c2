"""What the span table keeps of a span's and a resource's attributes, whatever the format."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_gap import conventions
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

Attributes = Mapping[str, Any]


class Origin(NamedTuple):
    service: str
    instance: str | None
    version: str | None
    scope: str | None
    pid: int | None = None
    host: str | None = None
    namespace: str | None = None
    environment: str | None = None
    language: str | None = None


class Messaging(NamedTuple):
    messaging_system: str | None = None
    messaging_operation: str | None = None
    destination: str | None = None
    partition: str | None = None
    broker: str | None = None
    thread_id: int | None = None
    thread_name: str | None = None
    route: str | None = None
    peer_system: str | None = None
    peer_address: str | None = None
    queue_header: str | None = None


NO_MESSAGING = Messaging()

# Each list starts with the current name in the semantic conventions.
_INSTANCE = ("service.instance.id", "k8s.pod.name", "host.name", "hostname", "container.id", "ip")
_DESTINATION = (
    conventions.DESTINATION,
    "messaging.destination",
    "messaging.source.name",
    "message_bus.destination",
)
_PARTITION = (
    conventions.PARTITION,
    "messaging.kafka.destination.partition",
    "messaging.kafka.source.partition",
    "messaging.kafka.partition",
)
_BROKER = (
    conventions.KAFKA_BROKER,
    "server.address",
    "net.peer.name",
    "network.peer.address",
    "net.sock.peer.addr",
    "net.peer.ip",
)
_MESSAGING_KEYS = frozenset(
    (
        conventions.MESSAGING_SYSTEM,
        conventions.KAFKA_BROKER,
        *conventions.MESSAGING_OPERATIONS,
        *_DESTINATION,
        *_PARTITION,
    )
)
_PEER_SYSTEM = (
    "db.system.name",
    "db.system",
    "db.type",
    conventions.MESSAGING_SYSTEM,
    "rpc.system.name",
    "rpc.system",
)
_PEER_ADDRESS = ("service.peer.name", "peer.service", *_BROKER[1:], "peer.hostname", "peer.address")
_QUEUE_HEADER = tuple(
    f"http.request.header.x{dash}{word}{dash}start" for word in ("request", "queue") for dash in "-_"
)
# Outside the agent's scope, attributes with none of these in their names can be left unread. Each has
# at least seven bytes.
MARKERS = (
    b"messagi",
    b"message",
    conventions.ATTRIBUTE_PREFIX.encode(),
    b"thread.",
    b"http.route",
    *(key.encode() for key in (*_PEER_SYSTEM, *_PEER_ADDRESS, *_QUEUE_HEADER)),
)

_KINDS = {
    spelling: kind.value
    for kind in Kind
    for spelling in (kind.name, f"SPAN_KIND_{kind.name}", f"SPANKIND.{kind.name}", str(kind.value))
}


def text_of(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # formats disagree on whether it is 2 or 2.0
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return str(value)


def first(attributes: Attributes, *keys: str) -> str | None:
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            return text_of(value)
    return None


def integer(text: str | None) -> int | None:
    return int(text) if text and len(text) < 19 and text.isascii() and text.isdigit() else None


def origin_of(resource: Attributes, scope: str | None, service: str | None = None) -> Origin:
    return Origin(
        service or first(resource, "service.name") or UNKNOWN_SERVICE,
        first(resource, *_INSTANCE),
        first(resource, "service.version"),
        scope or None,
        integer(first(resource, "process.pid")),
        first(resource, "host.name", "hostname"),
        first(resource, "service.namespace"),
        first(resource, "deployment.environment.name", "deployment.environment"),
        (first(resource, "telemetry.sdk.language") or "").lower() or None,
    )


def messaging_of(attributes: Attributes) -> Messaging:
    header = next(filter(None, map(attributes.get, _QUEUE_HEADER)), None)
    system = first(attributes, conventions.MESSAGING_SYSTEM)
    return Messaging(
        system and system.lower(),
        first(attributes, *conventions.MESSAGING_OPERATIONS),
        first(attributes, *_DESTINATION),
        first(attributes, *_PARTITION),
        None if _MESSAGING_KEYS.isdisjoint(attributes) else first(attributes, *_BROKER),
        integer(first(attributes, "thread.id")),
        first(attributes, "thread.name"),
        first(attributes, "http.route"),
        (first(attributes, *_PEER_SYSTEM) or "").lower() or None,
        first(attributes, *_PEER_ADDRESS),
        header and text_of(header[0] if isinstance(header, list) else header),
    )


def details_of(attributes: Attributes, scope: str | None) -> dict[str, str] | None:
    if scope != conventions.SCOPE and f"\n{conventions.ATTRIBUTE_PREFIX}" not in "\n".join(["", *attributes]):
        return None
    return {
        key: text_of(value)
        for key, value in attributes.items()
        if value is not None
        and (key.startswith((conventions.ATTRIBUTE_PREFIX, "code.")) or key == conventions.ERROR_TYPE)
    }


def kind_of(spelling: object) -> int:
    """The kind in `2`, `server`, `SPAN_KIND_SERVER` or `SpanKind.SERVER`."""
    return _KINDS.get(text_of(spelling).strip().upper(), 0)


def is_error(status: object) -> bool:
    """Whether a status code, by number or by any of its names, is ERROR."""
    spelling = text_of(status).strip().upper()
    return spelling == "2" or spelling.endswith("ERROR")


def scope_in_tags(tags: Attributes) -> str | None:
    """Jaeger and Zipkin have no field for the scope or the status, so exporters use tags."""
    return first(tags, "otel.scope.name", "otel.library.name")


def error_in_tags(tags: Attributes) -> bool:
    if "error" in tags and text_of(tags["error"]).lower() != "false":
        return True  # in Zipkin its value is the message, which may be empty
    return "otel.status_code" in tags and is_error(tags["otel.status_code"])
