"""The registry of formats. A format is one module of this package and one line here.

A line gives the name for `--input-format`, the module, and how to recognise the content. The first line
that matches wins. A module is imported only when its format is met.

- A `JsonFormat`'s module has `read(document, decoded)`, which adds the spans of one JSON object to a
  `DecodedSpans`. The objects are found for it: alone, in lists, in `ENVELOPES`, one a line, one after
  another, or among the lines of a log. It may also have `read_regular(text, decoded)`, a shortcut that takes
  a whole text of its usual documents and returns True, or takes nothing and returns False. If it has
  `read_list(documents, decoded)`, it is given whole any list that begins with one of its objects.
- A `BinaryFormat`'s or `TextFormat`'s module has `read(source)`, which returns the `DecodedSpans` of an
  `OpenSource` part by part, or None if the content is something else after all. Its `PLACE` says what
  it counts in warnings, such as "row". A `TextFormat` gets UTF-8 with no byte-order mark.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Generic, Protocol, TypeVar

Content = TypeVar("Content")


class JsonKeys(Protocol):
    """The keys of a JSON object."""

    def has(self, path: str) -> bool:
        """Whether there is a key such as `spans`, or `spans/spanID` in its object or its list's first."""

    def is_table_row(self) -> bool:
        """Whether they are the columns of a span table."""


@dataclass(frozen=True)
class Format(Generic[Content]):
    """A line of the registry: a format's name, its module, and how to recognise it."""

    name: str
    module_name: str
    recognises: Callable[[Content], bool]

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.module_name}")


class BinaryFormat(Format[bytes]):
    """Recognised by the first bytes, after decompression."""


class TextFormat(Format[bytes]):
    """Recognised by the first 256 KiB of the text."""


class JsonFormat(Format[JsonKeys]):
    """Recognised by the keys of one object."""


def keys(*choices: str) -> Callable[[JsonKeys], bool]:
    """Matches an object with all the keys of any one choice. `a b|c` stands for `a`, and `b` or `c`."""
    wanted = [[paths.split("|") for paths in choice.split()] for choice in choices]

    def matches(found: JsonKeys) -> bool:  # runs for each object, where generators would be slow
        for choice in wanted:
            for paths in choice:
                if not any(map(found.has, paths)):
                    break
            else:
                return True
        return False

    return matches


def _is_framed(head: bytes) -> bool:
    return 0 < int.from_bytes(head[:4]) < 9 << 24 and head[4:].startswith(
        (b"\x0a", b"{", b"\x28\xb5\x2f\xfd")
    )


def _is_protobuf(head: bytes) -> bool:
    # Its first byte is also a newline, but no text has the tag of a second field.
    return head.startswith(b"\x0a") and b"\x12" in head[:4096]


def _is_zipkin(found: JsonKeys) -> bool:
    # A logger writes such keys too, of the request and of itself.
    return _has_zipkin_keys(found) and not _has_log_keys(found) and not _is_stored_row(found)


def _is_xray(found: JsonKeys) -> bool:
    return _has_xray_keys(found) and not _is_stored_row(found)


def _is_stored_row(found: JsonKeys) -> bool:
    """Whether its `id` is a database's key, beside the span's own."""
    return _has_span_id(found) and found.is_table_row()


def _is_datadog(found: JsonKeys) -> bool:
    # A row with an end, or with a unit in its duration's name, is a table's.
    return _has_datadog_keys(found) and (found.has("duration") or not found.is_table_row())


_has_zipkin_keys = keys("traceId id timestamp|duration|localEndpoint|kind|name|annotations|tags|parentId")
_has_log_keys = keys("level|severity|message|msg")
_has_columns = keys("columns rows|data|values", "meta/name meta/type data rows")
_has_span_id = keys("span_id|spanId|spanID")
_has_xray_keys = keys("Id Segments", "id name start_time trace_id end_time|in_progress")
_ELASTIC_KEYS = (
    "trace/id span/duration|transaction/duration",
    "trace.id span.duration.us|transaction.duration.us",
    "fields/trace.id fields/span.duration.us|fields/transaction.duration.us",
    "trace_id span_id @timestamp duration resource scope|data_stream",
)
_has_datadog_keys = keys(
    "trace_id span_id start service resource|meta|metrics",  # from a tracer
    "attributes/span_id attributes/resource_name",  # from the span search
    "meta/page/after data/attributes/resource_name",  # its reply, where more pages follow
    "spans/spanID spans/resource",  # from the trace API
    "trace/root_id trace/spans",  # from the web page
)
_SENTRY_KEYS = (
    "contexts/trace start_timestamp|startTimestamp",
    "items/span_id items/start_timestamp",
    "trace_id span_id start_timestamp op|is_segment",
)

FORMATS = (
    BinaryFormat("parquet", "parquet", lambda head: head.startswith(b"PAR1")),
    BinaryFormat("otlp-json", "otlp_framed", _is_framed),
    BinaryFormat("otlp-proto", "otlp_framed", _is_framed),
    BinaryFormat("otlp-proto", "otlp_proto", _is_protobuf),
    TextFormat("csv", "csv_table", lambda head: not head.lstrip().startswith((b"{", b"[{"))),
    JsonFormat("otlp-json", "otlp_json", keys("resourceSpans|resource_spans|batches")),
    JsonFormat("console", "python_console", keys("context start_time")),
    JsonFormat("zipkin", "zipkin", _is_zipkin),
    JsonFormat("datadog", "datadog", _is_datadog),
    JsonFormat("jaeger", "jaeger", keys("spans processes", "spans/spanID")),
    JsonFormat("skywalking", "skywalking", keys("spans traceSegmentId", "spans/segmentId")),
    JsonFormat("otlp-json", "java_logging", keys("scopeSpans|instrumentationLibrarySpans")),
    JsonFormat("console", "go_stdout", keys("SpanContext StartTime")),
    JsonFormat("jaeger", "jaeger_elasticsearch", keys("traceID spanID startTime process")),
    JsonFormat("xray", "xray", _is_xray),
    JsonFormat("elastic", "elastic", keys(*_ELASTIC_KEYS)),
    JsonFormat("sentry", "sentry", keys(*_SENTRY_KEYS)),
    JsonFormat("grafana", "grafana", keys("schema/fields data/values", "fields/name fields/values")),
    JsonFormat("json-rows", "json_columns", lambda found: _has_columns(found) and not _has_log_keys(found)),
    JsonFormat("json-rows", "json_rows", lambda found: found.is_table_row()),
)
# Keys under which an object that is in no format is searched for objects that are.
ENVELOPES = frozenset(
    (
        *("data", "result", "trace", "traces", "segments", "Traces", "attributes"),
        *("hits", "_source", "docs", "responses", "rawResponse"),  # Elasticsearch and Kibana
        *("response", "results", "frames", "series"),  # Grafana
        *("tables", "rows", "records", "items", "spans", "value"),  # around a table's rows
    )
)
