"""A table with a span in each row, whether it came from CSV, JSON, Parquet or a DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.sources import arrays, attributes, spans, times
from otel_gap.sources.arrays import Codes, Mask
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import ORIGIN_KEYS, SPAN_KEYS
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import CALENDAR_NS, DecodedSpans
from otel_gap.sources.tables import cells
from otel_gap.sources.tables.layout import layout_of, service_of_pod
from otel_gap.sources.tables.notation import Notation
from otel_gap.sources.tables.time_column import TimeColumn
from otel_gap.sources.times import ABSENT, Times
from otel_gap.span_table import Kind

_NO_PARENT = arrays.texts(sorted(cells.BLANKS | {"root", "0", "-1", "0" * 16}))
_TRUE = frozenset(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero", "vero"))
_FALSE = frozenset(("false", "f", "no", "n", "0", "0.0", "failure", "falsch", "faux", "falso"))
# What Application Insights and Honeycomb call the rows of a table that also holds other things.
_KIND_OF_ROW = {
    "request": Kind.SERVER,
    "apprequests": Kind.SERVER,
    "dependency": Kind.CLIENT,
    "appdependencies": Kind.CLIENT,
}
_ELASTIC_CALLS = frozenset(("db", "cache", "external", "storage"))
_NO_SPANS = frozenset(("span_event", "link", "trace", "exception", "customevent", "custommetric"))
_NO_SPANS |= {"apptraces", "appexceptions", "appevents", "appmetrics"}
_MEMBERS = {"status": "code", "scope": "name", "service": "name"}  # where the cell is an object
_HOUR_NS = 3600 * 10**9


def _is_in(words: frozenset[str]) -> Callable[[str | None], bool]:
    return lambda text: (text or "").lower() in words


class Table:
    """Decodes the rows of one table into spans."""

    def __init__(
        self,
        names: Sequence[str],
        options: ReadOptions,
        *,
        may_lack_columns: bool = False,
        has_semicolons: bool = False,
    ) -> None:
        self._layout = layout = layout_of(names, options, may_lack_columns=may_lack_columns)
        groups = layout.columns, layout.attributes, layout.of_transactions
        self.needed = list(dict.fromkeys(name for group in groups for name in group.values()))
        self._has_end = "end" in layout.columns
        self._notation = Notation(has_semicolons)
        # Beside a duration, the option is meant for that, and a calendar time shows its own unit.
        self._start, self._last = (
            TimeColumn(
                layout.columns[field],
                layout.units.get(field) or (options.time_unit if self._has_end else None),
                self._notation,
                is_duration=field == "duration",
                fallback=options.time_unit,
            )
            for field in ("start", "end" if self._has_end else "duration")
        )
        self.required = [
            self._start.name,
            self._last.name,
            *(layout.columns[f] for f in ("trace_id", "span_id")),
        ]
        self._real_ids: set[str] = set()  # words for "no parent" that this table uses as span ids

    def observe(self, batch: pa.RecordBatch) -> bool:
        """Learn how the table writes numbers and dates. False if later rows could still change that."""
        for column in (self._start, self._last):
            column.observe(batch[column.name])
        return self._notation.is_settled()

    def decode_all(self, batches: Callable[[], Iterable[pa.RecordBatch]]) -> Iterator[DecodedSpans]:
        """For a table that can be gone through twice."""
        any(map(self.observe, batches()))
        return map(self.decode, batches())

    def decode(self, batch: pa.RecordBatch, places: NDArray[Any] | None = None) -> DecodedSpans:
        """`places` are the rows' numbers in warnings, where they are not 1, 2, 3 and so on."""
        decoded = DecodedSpans(recognised=True, place=len(batch))
        if not len(batch):
            return decoded
        batch = self._with_transactions(batch)
        self.observe(batch)
        reasons: dict[int, str] = {}
        trace_ids, span_ids, parent_ids = (
            self._ids(batch, field) for field in ("trace_id", "span_id", "parent_id")
        )
        parent_ids = self._parents(parent_ids, span_ids, trace_ids)
        starts, ends = self._times(batch, reasons)
        has_trace, has_id = (arrays.to_numpy(pc.binary_length(each)) > 0 for each in (trace_ids, span_ids))
        is_header = arrays.to_mask(
            pc.equal(trace_ids, self._layout.columns["trace_id"])
        )  # of files joined by `cat`
        is_other = self._labels(batch, "row_type").each(_is_in(_NO_SPANS))
        if self._layout.of_transactions:  # its errors have a trace's ids too, but no duration
            is_other |= ends == ABSENT
        is_span = (has_trace | has_id | (starts != ABSENT)) & ~is_header & ~is_other
        is_bad = is_span & (~has_trace | ~has_id | spans.impossible_times(starts, ends))
        for row in np.flatnonzero(is_bad).tolist():
            if not (has_trace[row] and has_id[row]):
                reasons[row] = "it has no trace id or no span id"
            other = (
                "it has no start time"
                if starts[row] in (ABSENT, 0)
                else "its time is not between 1970 and 2262"
            )
            decoded.skipped.add(row + 1 if places is None else int(places[row]), reasons.get(row, other))
        keep = is_span & ~is_bad
        if not keep.all():
            mask = arrays.flags(keep)
            batch, trace_ids, span_ids, parent_ids = (
                a.filter(mask) for a in (batch, trace_ids, span_ids, parent_ids)
            )
            starts, ends = starts[keep], ends[keep]
        if len(batch):
            self._check_times(batch, starts, ends, decoded.warnings)
            columns, values = self._described(batch, decoded.warnings)
            columns |= {
                "trace_id": trace_ids,
                "span_id": span_ids,
                "parent_id": parent_ids,
                "start_ns": arrays.numbers(starts),
                "end_ns": arrays.numbers(ends, ends != ABSENT),
                "links": self._links(batch, trace_ids, parent_ids, decoded.warnings),
            }
            decoded.batches.append(spans.assemble(columns, values))
        return decoded

    def _is_transaction(self, batch: pa.RecordBatch) -> Mask:
        return cells.labels(batch[self._layout.of_transactions["duration"]]).map(_unless_blank).present()

    def _with_transactions(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With the cells of Elastic's transactions in the columns of its spans."""
        if not self._layout.of_transactions:
            return batch
        is_transaction = arrays.flags(self._is_transaction(batch))
        for field, other in self._layout.of_transactions.items():
            name = self._layout.columns[field]
            joined = pc.if_else(is_transaction, cells.texts(batch[other]), cells.texts(batch[name]))
            batch = batch.set_column(batch.schema.names.index(name), name, joined)
        return batch

    def _ids(self, batch: pa.RecordBatch, field: str) -> pa.Array:
        name = self._layout.columns.get(field)
        return cells.ids(batch[name], name) if name else arrays.texts([""] * len(batch))

    def _labels(self, batch: pa.RecordBatch, field: str) -> TextColumn:
        name = self._layout.columns.get(field)
        labels = cells.labels(batch[name]) if name else TextColumn.repeated(None, len(batch))
        return labels.map(partial(cells.member, key=_MEMBERS[field])) if field in _MEMBERS else labels

    def _parents(self, parent_ids: pa.Array, span_ids: pa.Array, trace_ids: pa.Array) -> pa.Array:
        words = span_ids.filter(pc.is_in(pc.ascii_lower(span_ids), _NO_PARENT))
        self._real_ids.update(word for word in words.unique().to_pylist() if 0 < len(word) < 5)
        is_root = arrays.to_mask(pc.is_in(pc.ascii_lower(parent_ids), _NO_PARENT))
        if self._real_ids:
            is_root &= ~arrays.to_mask(pc.is_in(parent_ids, arrays.texts(list(self._real_ids))))
        if "success" in self._layout.columns or "row_type" in self._layout.columns:
            # Application Insights gives a root its trace's id as its parent.
            is_root |= arrays.to_mask(pc.equal(parent_ids, trace_ids))
        return pc.if_else(arrays.flags(is_root), pa.scalar(None, pa.string()), parent_ids)

    def _times(self, batch: pa.RecordBatch, reasons: dict[int, str]) -> tuple[Times, Times]:
        starts, lasts = (column.read(batch[column.name], reasons) for column in (self._start, self._last))
        ends = lasts if self._has_end else times.ends_of(starts, lasts)
        return starts, np.where((ends == 0) & (starts > CALENDAR_NS), ABSENT, ends)

    def _check_times(self, batch: pa.RecordBatch, starts: Times, ends: Times, warnings: set[str]) -> None:
        starts, ends = starts[ends != ABSENT], ends[ends != ABSENT]
        if self._notation.dates_are_in_doubt():
            # Past midnight, one order gives a moment and the other a month, so only a long span is in doubt.
            if (
                self._has_end
                and (
                    (abs(ends - starts) > _HOUR_NS) & (ends // (24 * _HOUR_NS) != starts // (24 * _HOUR_NS))
                ).any()
            ):
                raise Unreadable(
                    f"the dates in {self._start.name} do not show which is the day and which the month, "
                    "and a duration depends on it: save them as year-month-day"
                )
            warnings.add(self._notation.remark())
        is_rounded = (ends == starts).any() if self._has_end else (ends % 10**9).any()
        are_whole = len(starts) > 1 and starts.min() > CALENDAR_NS and not (starts % 10**9).any()
        if is_rounded and are_whole and not self._start.shows_fractions(batch[self._start.name]):
            warnings.add(
                f"the times in {self._start.name} have no fraction of a second, so a gap may be only their "
                "rounding: export them in full"
            )

    def _structures(
        self, batch: pa.RecordBatch, field: str, convert: Callable[[Any], Any], warnings: set[str]
    ) -> tuple[list[Any], Codes]:
        if (name := self._layout.columns.get(field)) is None:
            return [convert(None)], np.zeros(len(batch), np.int32)
        distinct, codes = cells.structures(batch[name], convert)
        if None in distinct:
            warnings.add(
                f"some cells of {name} are not a map or a list, so their spans were read without them"
            )
        return [each or convert(None) for each in distinct], codes

    def _attributes(self, batch: pa.RecordBatch, field: str, warnings: set[str]) -> AttributeColumns:
        maps, codes = self._structures(batch, field, cells.as_map, warnings)
        return AttributeColumns.of_maps(maps).take(codes)

    def _described(
        self, batch: pa.RecordBatch, warnings: set[str]
    ) -> tuple[dict[str, Any], AttributeColumns]:
        """The columns that say what each span is, and its attributes."""
        values = AttributeColumns(
            len(batch), {key: cells.labels(batch[name]) for key, name in self._layout.attributes.items()}
        )
        values.by_key = {key: labels.map(_unless_blank) for key, labels in values.by_key.items()}
        for field in SPAN_KEYS.keys() & self._layout.columns.keys():
            key = "server.address" if field == "broker" else SPAN_KEYS[field][0]
            values.set_default(key, self._labels(batch, field))
        resource = self._attributes(batch, "resource", warnings).origin_columns()
        for field in ("attributes", "number_attributes"):
            for key, labels in self._attributes(batch, field, warnings).by_key.items():
                values.set_default(key, labels)
        in_tags = values.origin_columns()
        origin = {
            field: self._labels(batch, field).otherwise(resource[field]).otherwise(in_tags[field])
            for field in (*ORIGIN_KEYS, "scope")
        }
        origin["language"] = origin["language"].map(str.lower)
        if self._layout.service_is_pod:
            origin["service"] = origin["service"].map(service_of_pod)
        errors = self._labels(batch, "error").each(_is_in(_TRUE)) | self._labels(batch, "success").each(
            _is_in(_FALSE)
        )
        return {
            **origin,
            "name": self._labels(batch, "name"),
            "kind": self._kinds(batch, values),
            "error": arrays.flags(errors | self._labels(batch, "status").each(attributes.is_error)),
            "follows_from": arrays.flags(self._labels(batch, "follows_from").each(_is_in(_TRUE))),
        }, values

    def _kinds(self, batch: pa.RecordBatch, values: AttributeColumns) -> NDArray[np.int8]:
        kinds = (
            self._labels(batch, "kind")
            .otherwise(values.first(attributes.KIND_TAG))
            .each(attributes.kind_of, np.int8)
        )
        if "row_type" in self._layout.columns:
            of_rows = self._labels(batch, "row_type").each(
                lambda text: _KIND_OF_ROW.get((text or "").lower(), 0), np.int8
            )
            systems = self._labels(batch, "peer_system").map(str.lower)
            is_call: Mask = of_rows == Kind.CLIENT
            of_rows[is_call & systems.each(lambda text: (text or "").startswith("inproc"))] = Kind.INTERNAL
            of_rows[is_call & systems.each(lambda text: (text or "").startswith("queue message"))] = (
                Kind.PRODUCER
            )
            if self._layout.of_transactions:
                types, is_entry = self._labels(batch, "row_type"), self._is_transaction(batch)
                of_rows[(of_rows == 0) & types.map(_unless_blank).present()] = Kind.INTERNAL
                of_rows[types.each(_is_in(_ELASTIC_CALLS))] = Kind.CLIENT
                is_message = types.each(lambda text: text == "messaging")
                of_rows[is_message] = np.where(is_entry, Kind.CONSUMER, Kind.PRODUCER)[is_message]
            kinds = np.where(kinds > 0, kinds, of_rows)
        return kinds

    def _links(
        self, batch: pa.RecordBatch, trace_ids: pa.Array, parent_ids: pa.Array, warnings: set[str]
    ) -> pa.Array:
        pairs, pair_codes = self._structures(batch, "links", cells.as_links, warnings)
        traces, trace_codes = self._structures(batch, "link_trace_ids", cells.as_ids, warnings)
        targets, target_codes = self._structures(batch, "link_span_ids", cells.as_ids, warnings)
        rows = np.flatnonzero(arrays.lengths_of(pairs)[pair_codes] + arrays.lengths_of(targets)[target_codes])
        parents = zip(
            *(ids.take(arrays.numbers(rows)).to_pylist() for ids in (trace_ids, parent_ids)), strict=True
        )
        links = {}
        for row, parent in zip(rows.tolist(), parents, strict=True):
            found = [
                *zip(traces[trace_codes[row]], targets[target_codes[row]], strict=False),
                *pairs[pair_codes[row]],
            ]
            if found := [
                link for link in found if all(link) and link != parent
            ]:  # SigNoz lists the parent too
                links[row] = found
        return arrays.links(len(batch), links)


def _unless_blank(text: str) -> str | None:
    return None if text.lower() in cells.BLANKS else text
