"""The span table: what every source produces, and all that the analysis reads."""

from enum import IntEnum

import pyarrow as pa


class Kind(IntEnum):
    """Span kinds, numbered as in OTLP."""

    UNSPECIFIED = 0
    INTERNAL = 1
    SERVER = 2
    CLIENT = 3
    PRODUCER = 4
    CONSUMER = 5


UNKNOWN_SERVICE = "unknown_service"  # the `service` of a span that names none

LABEL = pa.dictionary(pa.int32(), pa.string())
LINKS = pa.list_(pa.struct([("trace_id", pa.string()), ("span_id", pa.string())]))
DETAILS = pa.map_(pa.string(), pa.string())

# What a source does not say is null. Hex ids are lower case; other ids stay as they are.
SCHEMA = pa.schema(
    [
        pa.field("trace_id", pa.string(), nullable=False),
        pa.field("span_id", pa.string(), nullable=False),
        pa.field("parent_id", pa.string()),  # null for a root
        pa.field("follows_from", pa.bool_(), nullable=False),  # the parent does not wait for it
        pa.field("name", LABEL, nullable=False),
        pa.field("kind", pa.int8(), nullable=False),
        pa.field("start_ns", pa.int64(), nullable=False),
        pa.field("end_ns", pa.int64()),  # null if it never ended; may lie before the start
        pa.field("error", pa.bool_(), nullable=False),
        pa.field("service", LABEL, nullable=False),
        pa.field("instance", LABEL),  # the process, pod or host
        pa.field("version", LABEL),
        pa.field("scope", LABEL),
        pa.field("messaging_system", LABEL),  # lower case
        pa.field("messaging_operation", LABEL),
        pa.field("destination", LABEL),
        pa.field("partition", LABEL),
        pa.field("broker", LABEL),  # of messaging spans only
        pa.field("links", LINKS),
        # On a span with any `otel_gap.*` attribute: those, `code.*` and `error.type`, as text.
        pa.field("details", DETAILS),
        # Version 2 of the stored table added the rest.
        pa.field("thread_id", pa.int64()),
        pa.field("thread_name", LABEL),
        pa.field("pid", pa.int64()),
        pa.field("host", LABEL),
        pa.field("route", LABEL),  # `http.route`
        pa.field("namespace", LABEL),
        pa.field("environment", LABEL),
        pa.field("language", LABEL),  # of the SDK, lower case
        pa.field("peer_system", LABEL),  # the database, RPC or messaging system, lower case
        pa.field("peer_address", LABEL),  # the service or host that is called; null on a SERVER span
        pa.field("queue_header", pa.string()),  # `X-Request-Start` or `X-Queue-Start`, as the proxy wrote it
        pa.field("delay", LABEL),  # when a message is due, or after how many seconds, as the sender wrote it
    ]
)
