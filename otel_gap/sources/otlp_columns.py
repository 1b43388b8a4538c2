"""OTLP spans to columns, for JSON and protobuf alike."""

from abc import abstractmethod
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from otel_gap.errors import InputError
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Origin
from otel_gap.sources.column_builder import ColumnBuilder, GrowingColumns, Row
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.spans import DecodedSpans
from otel_gap.sources.times import ABSENT

Link = tuple[str, str, bool]  # with whether it is marked as OpenTracing's FOLLOWS_FROM
FOLLOWS_FROM = b"follows_from"  # the value of a link's `opentracing.ref_type`

_KNOWN_KINDS = bytes(map(attributes.kind_of, range(256)))


class RequestBuilder(ColumnBuilder[Row]):
    """Collects the spans of OTLP requests, each under its resource and scope."""

    def __init__(self, decoded: DecodedSpans) -> None:
        super().__init__(decoded)
        self._origin_runs: list[tuple[Origin, int]] = []  # each with its number of spans
        self._kinds = bytearray()
        self._errors: list[int] = []

    @abstractmethod
    def add(self, document: Any) -> None:
        """Take one request, and skip its bad spans. Raises if the request itself is malformed."""

    @abstractmethod
    def _attributes(self, columns: GrowingColumns) -> AttributeColumns: ...

    def _add_group(self, origin: Origin, group: Sequence[Row]) -> None:
        self._origin_runs.append((origin, len(group)))
        self.append(group)

    def _extend(
        self,
        columns: GrowingColumns,
        *,
        trace_ids: Sequence[str],
        span_ids: Sequence[str],
        parent_ids: Sequence[str | None],
        names: Sequence[str | bytes | None],
        kinds: Sequence[Any],
        statuses: Sequence[object],
        starts: Sequence[int],
        ends: Sequence[int],
        links: Mapping[int, Sequence[Link]],
    ) -> None:
        columns.trace_ids.extend(trace_ids)
        columns.span_ids.extend(span_ids)
        columns.parent_ids.extend(parent_ids)
        columns.factors["name"].extend(names)
        columns.numbers["start"].append(array("Q", starts))
        columns.numbers["end"].append(array("Q", ends))
        try:
            self._kinds += bytes(kinds)
        except (TypeError, ValueError):
            self._kinds += bytes(
                map({each: attributes.kind_of(each) for each in set(kinds)}.__getitem__, kinds)
            )
        if failures := set(filter(attributes.is_error, set(statuses))):
            self._errors += [row for row, status in enumerate(statuses, columns.size) if status in failures]
        for i, targets in links.items():
            parent = (trace_ids[i], parent_ids[i], True)
            if parent in targets:  # as Jaeger writes a parent that does not wait
                columns.follows_from.append(columns.size + i)
            if others := [target[:2] for target in targets if target != parent]:
                columns.links[columns.size + i] = others

    def _finish(self, columns: GrowingColumns) -> tuple[dict[str, Any], AttributeColumns]:
        names, name_codes = columns.factors["name"].result()
        errors = np.zeros(columns.size, np.bool_)
        errors[self._errors] = True
        origins, counts = zip(*self._origin_runs, strict=True)
        distinct_origins, origin_of_run = arrays.factorize(origins)
        ends = columns.joined("end")
        own = {
            "name": TextColumn(
                [n.decode(errors="replace") if isinstance(n, bytes) else n for n in names], name_codes
            ),
            "kind": np.frombuffer(bytes(self._kinds).translate(_KNOWN_KINDS), np.int8),
            "error": arrays.flags(errors),
            **columns.times(columns.joined("start"), np.where(ends == 0, ABSENT, ends)),
            **spans.origin_columns(distinct_origins, origin_of_run.repeat(counts)),
        }
        self._origin_runs, self._kinds, self._errors = [], bytearray(), []
        return own, self._attributes(columns)

    def add_request(
        self, pieces: Iterable[bytes], encoding: str, malformed: tuple[type[Exception], ...]
    ) -> None:
        """Takes all there is, and flushes. Raises `InputError` if it is malformed, or no span is valid."""
        decoded = self._decoded
        try:
            for piece in pieces:
                self.add(piece)
        except malformed as error:
            raise InputError(f"not an {encoding} request: {spans.reason_of(error)}") from None
        self.flush()
        if decoded.skipped.count and not any(decoded.batches):
            raise InputError(f"no valid span in the {encoding} request: {decoded.skipped.first[0][1]}")
