"""Traces as Jaeger's UI downloads them and its query API returns them.

`CHILD_OF` gives the parent; failing that, `FOLLOWS_FROM` gives a parent that does not wait. Other references
are links.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import astuple

from otel_gap import conventions
from otel_gap.sources import arrays, attributes, raw_attributes, spans, times
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.column_builder import ColumnBuilder, GrowingColumns, nanos_of_micros
from otel_gap.sources.spans import BAD_JSON, MAX_REGULAR_BYTES, DecodedSpans, Document, Id

Item = TypeVar("Item")
_UNPADDED_ID = re.compile(r"[0-9a-f]{13,15}|[0-9a-f]{29,31}")
_NO_SERVICE = "OTLPResourceNoServiceName"
_NULL = Raw(b"null")
# By the start of a Jaeger client's `jaeger.version`, where OpenTelemetry has another name.
_LANGUAGES = {"node": "nodejs", "c++": "cpp", "csharp": "dotnet"}


class _Process(Struct, gc=False, rename="camel"):
    """A span's service and its tags."""

    service_name: str | None = None
    tags: Raw = _NULL


class _Reference(Struct, gc=False, kw_only=True):
    """A span's parent, or a link."""

    kind: str = field(name="refType", default="CHILD_OF")
    trace_id: str = field(name="traceID", default="")
    span_id: str = field(name="spanID")


class _Span(Struct, gc=False, kw_only=True, rename="camel"):
    """One span, with its process or that process's id."""

    # In the order that Jaeger writes them, which is the order that decodes fastest.
    trace_id: str = field(name="traceID", default="")
    span_id: Id = field(name="spanID")
    operation_name: str | None = None
    references: list[_Reference] | None = None
    start_time: int | float
    duration: int | float | None = None
    tags: Raw = _NULL
    process_id: str | None = field(name="processID", default=None)
    parent_id: str | None = field(name="parentSpanID", default=None)
    process: Raw = _NULL


class _Trace(Struct, Generic[Item], gc=False):
    """One trace's spans and processes."""

    trace_id: str = field(name="traceID", default="")
    spans: list[Item] | None = None
    processes: dict[str, Raw] | None = None


class _ReplyOrTrace(_Trace[_Span], gc=False):
    """The API's reply, or a trace by itself."""

    data: list[_Trace[_Span]] | None = None
    errors: None = None


_regular = Decoder(_ReplyOrTrace, strict=False).decode_lines
_outline = Decoder(_Trace[Raw]).decode
_one_span = Decoder(_Span, strict=False).decode
_process = Decoder(_Process | None).decode


def _padded(text: str) -> str:
    """Old versions drop an id's leading zeros."""
    if len(text) % 16 and _UNPADDED_ID.fullmatch(text):
        return text.zfill(16 if len(text) < 16 else 32)
    return text


def _all_padded(ids: Sequence[str]) -> Sequence[str]:
    return ids if set(map(len, ids)) <= {0, 16, 32} else list(map(_padded, ids))


@lru_cache(4096)
def _origin(raw: bytes) -> Origin:
    process = _process(raw) or _Process()
    tags = raw_attributes.read(process.tags)
    if "-" in (client := attributes.first(tags, "jaeger.version") or ""):
        language = client.split("-")[0].lower()
        tags.setdefault("telemetry.sdk.language", _LANGUAGES.get(language, language))
    service = None if process.service_name == _NO_SERVICE else process.service_name
    return attributes.origin_of(tags, attributes.scope_in_tags(tags), service)


def _parent_and_links(span: _Span) -> tuple[str, bool, list[tuple[str, str]]]:
    """With whether the parent does not wait."""
    trace_id = _padded(span.trace_id)
    references = [
        (_padded(reference.trace_id) or trace_id, _padded(reference.span_id), reference.kind != "CHILD_OF")
        for reference in span.references or ()
    ]
    if span.parent_id and span.parent_id.strip("0") and not references:
        references = [(trace_id, _padded(span.parent_id), False)]
    in_trace = [reference for reference in references if reference[0].lstrip("0") == trace_id.lstrip("0")]
    parent = min(in_trace, key=lambda reference: reference[2], default=("", "", False))
    return parent[1], parent[2], [reference[:2] for reference in references if reference is not parent]


class _Builder(ColumnBuilder[_Span]):
    """Collects Jaeger's spans into columns."""

    def __init__(self, decoded: DecodedSpans) -> None:
        super().__init__(decoded)
        self._origins: list[Origin] = []  # of each span

    def origins_of(self, trace: _Trace[Any], members: list[_Span]) -> list[Origin]:
        """Raises if a process is malformed."""
        listed = {key: _origin(bytes(raw)) for key, raw in (trace.processes or {}).items()}
        try:
            return [listed[span.process_id] for span in members]  # type: ignore[index]
        except KeyError:
            if any(span.process_id not in listed and span.process == _NULL for span in members):
                self._decoded.warnings.add(
                    "some spans name a process that their trace does not list, so their service is unknown"
                )
            return [listed.get(span.process_id or "") or _origin(bytes(span.process)) for span in members]

    def add(self, trace: _Trace[Any], members: list[_Span], origins: list[Origin]) -> None:
        for span in members:
            if not span.trace_id:
                span.trace_id = trace.trace_id
        self._origins += origins
        self.append(members)

    def _take_apart(self, rows: list[_Span], columns: GrowingColumns) -> None:
        fields = zip(*map(astuple, rows), strict=True)
        traces, ids, names, references, starts, durations, tags, _, old_parents, _ = fields
        parents: list[Any] = [
            found[0].span_id
            if found and len(found) == 1 and found[0].trace_id == trace and found[0].kind == "CHILD_OF"
            else (None if found or old_parent else "")
            for found, trace, old_parent in zip(references, traces, old_parents, strict=True)
        ]
        for i in [i for i, parent in enumerate(parents) if parent is None]:
            parents[i], follows_from, links = _parent_and_links(rows[i])
            columns.follows_from += [columns.size + i] * follows_from
            if links:
                columns.links[columns.size + i] = links
        if not all(traces):
            untraced = (row for row, trace in enumerate(traces, columns.size) if not trace)
            columns.bad.update(dict.fromkeys(untraced, "a span has no trace id"))
        columns.trace_ids.extend(_all_padded(traces))
        columns.span_ids.extend(_all_padded(ids))
        columns.parent_ids.extend(_all_padded(parents))
        columns.factors["name"].extend(names)
        columns.numbers["start"].append(nanos_of_micros(starts))
        columns.numbers["duration"].append(nanos_of_micros(durations))
        columns.attributes.extend(tags)

    def _finish(self, columns: GrowingColumns) -> tuple[dict[str, Any], AttributeColumns]:
        tags = columns.attributes.columns(columns.bad)
        # OpenTracing had no name for the system.
        kafka = tags.first("component").map(lambda name: "kafka" if name == "java-kafka" else None)
        tags.set_default(conventions.MESSAGING_SYSTEM, kafka)
        origin, self._origins = spans.origin_columns(*arrays.factorize(self._origins)), []
        starts = columns.joined("start")
        return {
            "name": columns.labels("name"),
            "kind": tags.first(attributes.KIND_TAG).each(attributes.kind_of, np.int8),
            "error": arrays.flags(tags.errors_in_tags()),
            **columns.times(starts, times.ends_of(starts, columns.joined("duration"))),
            **origin,
            "scope": tags.first(*attributes.SCOPE_TAGS).otherwise(origin["scope"]),
        }, tags


def read_regular(text: Document, decoded: DecodedSpans) -> bool:
    builder = decoded.builder(_Builder)
    try:
        documents = _regular(text) if len(text) <= MAX_REGULAR_BYTES else []
        traces = [trace for each in documents for trace in each.data or [each]]
        origins = [builder.origins_of(trace, trace.spans or []) for trace in traces]
    except BAD_JSON:
        return False
    if not (traces and all(origins)):
        return False
    for trace, found in zip(traces, origins, strict=True):
        builder.add(trace, trace.spans or [], found)
    return True


def read(document: Document, decoded: DecodedSpans) -> None:
    if not read_regular(document, decoded):
        builder, trace = decoded.builder(_Builder), _outline(document)
        members: list[_Span] = []
        decoded.each(trace.spans or (), lambda raw: members.append(_one_span(raw)))
        builder.add(trace, members, builder.origins_of(trace, members))
