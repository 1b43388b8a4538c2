"""What the Collector's debug exporter, once called logging, prints at `verbosity: detailed`."""

import re
from contextlib import suppress
from typing import Any

from msgspec.json import decode

from otel_gap.sources.attributes import ORIGIN_KEYS
from otel_gap.sources.times import parse_timestamp

MARKER = re.compile(rb"ResourceSpans #\d|    Trace ID {7}: ")
# The first heading of a batch follows the logger's time and level.
_BATCH = re.compile(rb"(?:^|\s)Resource(Spans|Log|Metrics|Profiles) #\d+$")
_HEADING = re.compile(
    rb"(Span|SpanEvent|SpanLink|ScopeSpans|InstrumentationLibrarySpans) #\d+$"
    rb"|(Resource attributes|Resource labels|Attributes|InstrumentationScope attributes):$"
    rb"|Instrumentation(?:Scope|Library)(?: (.*))?$"
)
_FIELD = re.compile(rb" {4}(\w[\w ]{0,30}?) *:(?: (.*))?$")
_ITEM = re.compile(rb" {5}-> (.{1,300}?):(?: (.*))?$")
_TYPED_VALUE = re.compile(r"(\w+)\((.*?)\)?")  # a text of several lines has no bracket on its first
_RESOURCE_KEYS = frozenset(key for keys in ORIGIN_KEYS.values() for key in keys)
_MAX_REPEATED_LENGTH = 1000  # the resource and the scope are written again with each span
_REQUIRED = ("Trace ID", "ID", "Start time", "End time", "Status code")


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _value(text: str) -> Any:
    if not (match := _TYPED_VALUE.fullmatch(text)):
        return text
    if match[1].upper() in ("SLICE", "ARRAY"):
        with suppress(ValueError, RecursionError):
            return decode(match[2], type=list[str | int | float | bool])
    return match[2]


class PrintedSpan:
    """The lines of one span, so far."""

    def __init__(self, resource: dict[str, Any], scope: str) -> None:
        self.resource, self.scope = resource, scope
        self.fields: dict[str, str] = {}
        self.attributes: dict[str, Any] = {}
        self.links: list[dict[str, Any]] = []

    def to_otlp(self) -> dict[str, Any]:
        """The span as an OTLP `ResourceSpans`. Raises `ValueError` if it is not whole."""
        fields = self.fields
        if missing := [name for name in _REQUIRED if name not in fields]:
            raise ValueError(f"it is cut off: a span has no {missing[0]!r}")
        span = {
            "traceId": fields["Trace ID"],
            "spanId": fields["ID"],
            "parentSpanId": fields.get("Parent ID"),
            "name": fields.get("Name"),
            "kind": fields.get("Kind"),
            "startTimeUnixNano": str(parse_timestamp(fields["Start time"])),
            "endTimeUnixNano": str(parse_timestamp(fields["End time"])),
            "attributes": self.attributes,
            "links": [{"traceId": link.get("Trace ID"), "spanId": link.get("ID")} for link in self.links],
            "status": {"code": fields["Status code"]},
        }
        return {
            "resource": {"attributes": self.resource},
            "scopeSpans": [{"scope": {"name": self.scope}, "spans": [span]}],
        }


class DebugOutput:
    """Follows the output of one Collector, line by line."""

    def __init__(self) -> None:
        self.is_in_batch = False
        self._resource: dict[str, Any] = {}
        self._scope = ""
        self._span: PrintedSpan | None = None
        self._items: dict[str, Any] | None = None  # where the lines with an arrow go

    def read_line(self, line: bytes) -> PrintedSpan | None:
        """The span that this line comes after, if it is the first to."""
        if line.startswith(b"     -> "):
            if self._items is not None and (item := _ITEM.match(line)):
                self._add_item(self._items, _text(item[1]), _text(item[2]).rstrip())
        elif line.startswith(b"    "):
            if self._span and self._items is None and (field := _FIELD.match(line)):
                self._span.fields.setdefault(_text(field[1]), _text(field[2]).strip())
        elif heading := _HEADING.match(line.rstrip()):
            return self._begin(heading)
        elif b" #" in line and (batch := _BATCH.search(line.rstrip()[-40:])):
            finished = self._end_span()
            self.is_in_batch = batch[1] == b"Spans"
            self._resource, self._scope = {}, ""
            return finished
        elif line.startswith(b'\t{"'):  # the logger's own fields end the message
            return self.end_batch()
        return None

    def end_batch(self) -> PrintedSpan | None:
        self.is_in_batch = False
        return self._end_span()

    def _add_item(self, items: dict[str, Any], key: str, text: str) -> None:
        if items is not self._resource:
            items[key] = _value(text)
        elif key in _RESOURCE_KEYS:
            items[key] = _value(text[:_MAX_REPEATED_LENGTH])

    def _end_span(self) -> PrintedSpan | None:
        span, self._span, self._items = self._span, None, None
        return span

    def _begin(self, heading: re.Match[bytes]) -> PrintedSpan | None:
        self._items = None
        match heading[1] or heading[2]:
            case b"Span":
                finished, self._span = self._span, PrintedSpan(self._resource, self._scope)
                self.is_in_batch = True  # also where the log was cut and begins here
                return finished
            case b"ScopeSpans" | b"InstrumentationLibrarySpans":
                return self._end_span()
            case b"Resource attributes" | b"Resource labels" if self.is_in_batch:
                self._items = self._resource
            case b"Attributes" if self._span:
                self._items = self._span.attributes
            case b"SpanLink" if self._span:
                self._items = {}
                self._span.links.append(self._items)
            case None:
                self._scope = _text(heading[3])[:_MAX_REPEATED_LENGTH].partition(" ")[
                    0
                ]  # its version follows
        return None
