"""A table with a span in each row, whether it came from CSV, Parquet or a DataFrame."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa

from otel_gap import conventions
from otel_gap.sources import attributes
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import CALENDAR_NS, DecodedSpans, Span, check_times, reason_of
from otel_gap.sources.tables import cells
from otel_gap.sources.tables.layout import layout_of, service_of_pod

_NO_PARENT = cells.BLANKS | {"root", "0", "-1"}
_TRUE = frozenset(("true", "t", "yes", "y", "1", "1.0"))
_AS_ATTRIBUTES = {
    "messaging_system": conventions.MESSAGING_SYSTEM,
    "messaging_operation": "messaging.operation.type",
    "destination": conventions.DESTINATION,
    "partition": conventions.PARTITION,
    "broker": "server.address",
}


class Table:
    def __init__(self, names: Sequence[str], options: ReadOptions) -> None:
        self._layout = layout = layout_of(names, options)
        self._attribute_columns = layout.attributes | {
            key: layout.columns[field] for field, key in _AS_ATTRIBUTES.items() if field in layout.columns
        }
        self.needed = list(dict.fromkeys([*layout.columns.values(), *self._attribute_columns.values()]))
        self._last = "end" if "end" in layout.columns else "duration"
        # Beside a duration, the option is meant for that, and a calendar time shows its own unit.
        self._clocks = {
            field: cells.Clock(
                layout.columns[field],
                layout.units.get(field) or (options.time_unit if self._last == "end" else None),
                is_duration=field == "duration",
                fallback=options.time_unit,
            )
            for field in ("start", self._last)
        }
        self._real_ids: set[str] = set()  # words for "no parent" that this table uses as span ids
        self._text_mapping = lru_cache(1024)(cells.mapping)

    def _mapping(self, cell: object) -> dict[str, Any]:
        return self._text_mapping(cell) if isinstance(cell, str | None) else cells.mapping(cell)

    def decode(self, batch: pa.RecordBatch) -> DecodedSpans:
        columns, size = self._layout.columns, len(batch)
        trace_ids, span_ids, parent_ids = (
            cells.ids(batch[columns[field]], columns[field]) for field in ("trace_id", "span_id", "parent_id")
        )
        self._real_ids.update(text for text in span_ids if len(text) < 5 and text.lower() in _NO_PARENT)
        names, services, instances, versions, scopes, kinds, statuses, errors, follows = (
            cells.texts(batch[columns[field]]) if field in columns else [""] * size
            for field in (
                "name",
                "service",
                "instance",
                "version",
                "scope",
                "kind",
                "status",
                "error",
                "follows_from",
            )
        )
        maps, resources, links, link_traces, link_spans = (
            cells.values(batch[columns[field]]) if field in columns else [None] * size
            for field in ("attributes", "resource", "links", "link_trace_ids", "link_span_ids")
        )
        if self._layout.service_is_pod:
            services = list(map(lru_cache(None)(service_of_pod), services))
        flat = {key: cells.values(batch[name]) for key, name in self._attribute_columns.items()}
        starts, start_ns = self._clocks["start"].prepare(batch[columns["start"]])
        lasts, last_ns = self._clocks[self._last].prepare(batch[columns[self._last]])

        def convert(row: int) -> Span:
            if not trace_ids[row] or not span_ids[row]:
                raise ValueError("it has no trace id or no span id")
            if (start := start_ns(starts[row])) is None:
                raise ValueError("it has no start time")
            if (end := last_ns(lasts[row])) is not None and self._last == "duration":
                end += start
            check_times(start, end)
            values = self._mapping(maps[row]) | {
                key: value for key, column in flat.items() if (value := column[row]) not in (None, "")
            }
            scope, parent = scopes[row] or attributes.scope_in_tags(values), parent_ids[row]
            origin = attributes.origin_of(self._mapping(resources[row]), scope, services[row])
            return Span(
                trace_id=trace_ids[row],
                span_id=span_ids[row],
                parent_id="" if parent.lower() in _NO_PARENT and parent not in self._real_ids else parent,
                follows_from=follows[row].lower() in _TRUE,
                name=names[row],
                kind=attributes.kind_of(kinds[row] or values.get("span.kind")),
                start_ns=start,
                end_ns=None if end == 0 and start > CALENDAR_NS else end,
                error=errors[row].lower() in _TRUE or attributes.is_error(statuses[row]),
                origin=origin._replace(
                    instance=instances[row] or origin.instance, version=versions[row] or origin.version
                ),
                attributes=values,
                links=_links(links[row], link_traces[row], link_spans[row]),
            )

        decoded = DecodedSpans(recognised=True)
        for row in range(size):
            decoded.place = row + 1
            is_blank = not (trace_ids[row] or span_ids[row] or starts[row])
            if is_blank or trace_ids[row] == columns["trace_id"]:  # files joined with `cat` repeat the header
                continue
            try:
                decoded.add(convert(row))
            except (ValueError, RecursionError) as error:
                decoded.skip(reason_of(error))
        decoded.flush()
        return decoded


def _links(links: object, trace_ids: object, span_ids: object) -> list[tuple[str, str]]:
    if not links and not span_ids:
        return []
    try:
        pairs = list(zip(cells.structure(trace_ids) or (), cells.structure(span_ids) or (), strict=False))
        for link in cells.structure(links) or ():
            keys = {key.lower().replace("_", ""): value for key, value in link.items()}
            pairs.append((keys["traceid"], keys["spanid"]))
    except (TypeError, KeyError, AttributeError):
        raise ValueError("its links are not trace and span ids") from None
    return [(_id(trace), _id(span)) for trace, span in pairs if trace and span]


def _id(cell: object) -> str:
    return cell.hex() if isinstance(cell, bytes) else str(cell)
