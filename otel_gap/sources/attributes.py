"""Which attributes of a span and of its resource the span table keeps, whatever the format."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_gap import conventions
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

Attributes = Mapping[str, Any]


class Origin(NamedTuple):
    """The columns that come from a span's resource and scope."""

    service: str
    instance: str | None
    version: str | None
    scope: str | None
    pid: int | None = None
    host: str | None = None
    namespace: str | None = None
    environment: str | None = None
    language: str | None = None


# The attributes that each column is taken from, starting with the current name in the semantic conventions.
ORIGIN_KEYS = {
    "service": ("service.name",),
    "instance": ("service.instance.id", "k8s.pod.name", "host.name", "hostname", "container.id", "ip"),
    "version": ("service.version",),
    "pid": ("process.pid",),
    "host": ("host.name", "hostname"),
    "namespace": ("service.namespace",),
    "environment": ("deployment.environment.name", "deployment.environment"),
    "language": ("telemetry.sdk.language",),
}
_ADDRESS = ("server.address", "net.peer.name", "network.peer.address", "net.sock.peer.addr", "net.peer.ip")
SPAN_KEYS = {
    "messaging_system": (conventions.MESSAGING_SYSTEM,),
    "messaging_operation": tuple(conventions.MESSAGING_OPERATIONS),
    "destination": (
        conventions.DESTINATION,
        "messaging.destination",
        "messaging.source.name",
        "message_bus.destination",
    ),
    "partition": (
        conventions.PARTITION,
        "messaging.kafka.destination.partition",
        "messaging.kafka.source.partition",
        "messaging.kafka.partition",
    ),
    "broker": (conventions.KAFKA_BROKER, *_ADDRESS),
    "thread_id": ("thread.id",),
    "thread_name": ("thread.name",),
    "route": ("http.route",),
    "peer_system": (
        "db.system.name",
        "db.system",
        "db.type",
        conventions.MESSAGING_SYSTEM,
        "rpc.system.name",
        "rpc.system",
    ),
    "peer_address": ("service.peer.name", "peer.service", *_ADDRESS, "peer.hostname", "peer.address"),
    "queue_header": tuple(
        f"http.request.header.x{dash}{word}{dash}start" for word in ("request", "queue") for dash in "-_"
    ),
    "delay": ("celery.eta", "celery.countdown", "messaging.rocketmq.message.delivery_timestamp"),
}
URL_KEYS = ("url.full", "http.url")  # many HTTP clients name their peer nowhere else
# Jaeger, Zipkin and tables have no field for these, so exporters use tags.
SCOPE_TAGS = ("otel.scope.name", "otel.library.name")
KIND_TAG, ERROR_TAG, STATUS_TAG = "span.kind", "error", "otel.status_code"
DETAIL_PREFIXES = (conventions.ATTRIBUTE_PREFIX, "code.")

_KEPT = frozenset(
    (
        *(key for keys in (*SPAN_KEYS.values(), *ORIGIN_KEYS.values()) for key in keys),
        *URL_KEYS,
        *SCOPE_TAGS,
        *(KIND_TAG, ERROR_TAG, STATUS_TAG, conventions.ERROR_TYPE),
        *("component", "kafka.topic"),  # how OpenTracing and Brave mark Kafka
    )
)
# Matches the start of a kept key that is followed by a quote.
KEPT_PATTERN = "|".join(map(re.escape, [*(f'{key}"' for key in sorted(_KEPT)), *DETAIL_PREFIXES]))
_KINDS = {
    spelling: kind.value
    for kind in Kind
    for spelling in (kind.name, f"SPAN_KIND_{kind.name}", f"SPANKIND.{kind.name}", str(kind.value))
}


def is_kept(key: str) -> bool:
    return key in _KEPT or key.startswith(DETAIL_PREFIXES)


def text_of(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # formats disagree on whether it is 2 or 2.0
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return str(value)


def first(attributes: Attributes, *keys: str) -> str | None:
    """The text of the first of these attributes that has a value."""
    for key in keys:
        if (value := attributes.get(key)) is not None and value != "":
            return text_of(value)
    return None


def integer(text: str | None) -> int | None:
    return int(text) if text and len(text) < 19 and text.isascii() and text.isdigit() else None


def origin_of(resource: Attributes, scope: str | None, service: str | None = None) -> Origin:
    found = {column: first(resource, *keys) for column, keys in ORIGIN_KEYS.items()}
    return Origin(
        service or found["service"] or UNKNOWN_SERVICE,
        found["instance"],
        found["version"],
        scope or None,
        integer(found["pid"]),
        found["host"],
        found["namespace"],
        found["environment"],
        (found["language"] or "").lower() or None,
    )


def kind_of(spelling: object) -> int:
    """The kind in `2`, `server`, `SPAN_KIND_SERVER` or `SpanKind.SERVER`."""
    return _KINDS.get(text_of(spelling).strip().upper(), 0)


def is_error(status: object) -> bool:
    """Whether a status code, by number or by any of its names, is ERROR."""
    spelling = text_of(status).strip().upper()
    return spelling == "2" or spelling.endswith("ERROR")


def scope_in_tags(tags: Attributes) -> str | None:
    return first(tags, *SCOPE_TAGS)


def error_in_tags(tags: Attributes) -> bool:
    if ERROR_TAG in tags and text_of(tags[ERROR_TAG]).lower() != "false":
        return True  # in Zipkin its value is the message, which may be empty
    return STATUS_TAG in tags and is_error(tags[STATUS_TAG])
