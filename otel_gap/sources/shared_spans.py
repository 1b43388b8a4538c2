"""Makes spans of Zipkin's records. A span can come in several, and a client and a server can share an id."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.sources import arrays
from otel_gap.sources.spool import Spool
from otel_gap.sources.times import ABSENT
from otel_gap.sources.trace_ids import TraceIdSpellings
from otel_gap.span_table import SCHEMA, UNKNOWN_SERVICE, Kind

Numbers = NDArray[Any]
_UNKNOWN = -1  # the code of a service or an instance


class PendingRecords:
    """Records wait here, on disk if they are many, since any later file can hold more of their span."""

    def __init__(self, spellings: TraceIdSpellings) -> None:
        self._spool, self._spellings = Spool(SCHEMA), spellings
        self._is_empty = True
        self.untimed = 0  # the spans that never got a start
        self.example = ""

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            self._is_empty = False
            self._spool.add(pa.Table.from_batches([self._spellings.unify(batch)]))

    def spans(self) -> Iterator[pa.RecordBatch]:
        if self._is_empty:
            return
        self._spool.flush()
        for buckets in self._spool.partitions():
            records = self._spool.read(buckets)
            for spans in map(_resolved, records.unify_dictionaries().combine_chunks().to_batches()):
                is_untimed = arrays.to_numpy(spans["start_ns"]) == ABSENT
                if is_untimed.any():
                    self.untimed += int(is_untimed.sum())
                    (example,) = spans.slice(is_untimed.argmax(), 1).to_pylist()
                    self.example = f"span {example['span_id']} of trace {example['trace_id']}"
                    spans = spans.filter(arrays.flags(~is_untimed))
                yield spans


@dataclass(slots=True)
class _Record:
    """One span's records, as far as they have been merged."""

    rows: list[int]  # its own, and then those of the records that were merged into it
    kind: int
    service: int
    instance: int
    start: int
    end: int


def _same_host(service: Any, instance: Any, other_service: Any, other_instance: Any) -> Any:
    """For numbers or arrays."""
    return ((service == other_service) | (service == _UNKNOWN) | (other_service == _UNKNOWN)) & (
        (instance == other_instance) | (instance == _UNKNOWN) | (other_instance == _UNKNOWN)
    )


def _merge(span: _Record, part: _Record) -> None:
    if span.start == ABSENT:
        if span.end != ABSENT and part.start != ABSENT:
            span.end = min(span.end + part.start, 2**63 - 1)
        span.start = part.start
    if span.end == ABSENT and part.end != ABSENT:
        span.end = min(part.end + (max(span.start, 0) if part.start == ABSENT else 0), 2**63 - 1)
    span.service = part.service if span.service == _UNKNOWN else span.service
    span.instance = part.instance if span.instance == _UNKNOWN else span.instance
    span.rows += part.rows


def _sides(records: list[_Record]) -> list[_Record]:
    """The spans that one id's records make up."""
    sides: dict[tuple[int, int, int], _Record] = {}
    latest: dict[int, _Record] = {}
    # The fullest records come first, so that the others have something to join.
    records.sort(key=lambda r: (not r.kind, r.end == ABSENT, r.instance == _UNKNOWN, r.service == _UNKNOWN))
    for record in records:
        key = (record.kind, record.service, record.instance)
        candidates = [side for kind, side in latest.items() if record.kind in (kind, Kind.UNSPECIFIED)]
        side = sides.get(key) or next(
            (s for s in candidates if _same_host(s.service, s.instance, *key[1:])), None
        )
        if side is None and not record.kind and candidates:
            side = candidates[0]
        if side is None:
            sides[key] = latest[record.kind] = record
        else:
            _merge(side, record)
    return list(sides.values())


def _hosts(batch: pa.RecordBatch) -> tuple[Numbers, Numbers]:
    """The codes of the services and the instances."""
    services = arrays.filled(batch["service"].indices, _UNKNOWN)
    unknown = batch["service"].dictionary.index(UNKNOWN_SERVICE).as_py()
    return np.where(services == unknown, _UNKNOWN, services), arrays.filled(
        batch["instance"].indices, _UNKNOWN
    )


def _keys(batch: pa.RecordBatch) -> tuple[Numbers, Numbers]:
    """A small number for each span's id within its trace, and likewise for its parent's."""
    ids = pa.concat_arrays([batch["span_id"], batch["parent_id"]]).dictionary_encode(null_encoding="encode")
    traces = arrays.to_numpy(batch["trace_id"].dictionary_encode().indices).astype(np.int64)
    pairs = np.tile(traces, 2) << 32 | arrays.to_numpy(ids.indices)
    keys = arrays.to_numpy(arrays.numbers(pairs).dictionary_encode().indices).astype(np.int64)
    return keys[: len(batch)], keys[len(batch) :]


def _resolved(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Whole traces' records as spans, each with an id of its own."""
    if len(batch["span_id"].unique()) == len(batch):
        return batch
    own, parent = _keys(batch)
    if (merged := _merged(batch, own)) is not batch:
        own, parent = _keys(merged)
    return _unshared(merged, own, parent)


def _merged(batch: pa.RecordBatch, keys: Numbers) -> pa.RecordBatch:
    kinds = arrays.to_numpy(batch["kind"])
    count, clients, servers = (
        np.bincount(keys, rows)[keys] for rows in (None, kinds == Kind.CLIENT, kinds == Kind.SERVER)
    )
    is_whole = (count == 1) | ((count == 2) & (clients == 1) & (servers == 1))
    if is_whole.all():
        return batch
    starts, ends = (arrays.filled(batch[name], ABSENT).copy() for name in ("start_ns", "end_ns"))
    services, instances = _hosts(batch)
    rows = np.flatnonzero(~is_whole)
    rows = rows[keys[rows].argsort(kind="stable")]
    fields = zip(*(each[rows].tolist() for each in (kinds, services, instances, starts, ends)), strict=True)
    records = (_Record([row], *values) for row, values in zip(rows.tolist(), fields, strict=True))
    spans = [side for _, group in groupby(records, lambda r: keys[r.rows[0]]) for side in _sides(list(group))]
    heads = [span.rows[0] for span in spans]
    starts[heads], ends[heads] = [span.start for span in spans], [span.end for span in spans]
    is_whole[heads] = True
    head_of_part = np.repeat(heads, [len(span.rows) for span in spans])[::-1]
    parts = np.array([row for span in spans for row in span.rows])[::-1]
    columns = {"start_ns": arrays.numbers(starts), "end_ns": arrays.numbers(ends, ends != ABSENT)}
    for name in set(SCHEMA.names) - set(columns):  # each from the first record that says anything
        column, source = batch[name], np.arange(len(batch))
        says = arrays.to_mask(_says(name, column))[parts]
        source[head_of_part[says]] = parts[says]
        columns[name] = column.take(arrays.numbers(source))
    return _with(batch, columns).filter(arrays.flags(is_whole))


def _says(name: str, column: pa.Array) -> pa.Array:
    if name in ("name", "service"):
        return pc.not_equal(column.cast(pa.string()), "" if name == "name" else UNKNOWN_SERVICE)
    return column if name == "error" else column.is_valid()


def _unshared(batch: pa.RecordBatch, own: Numbers, parent: Numbers) -> pa.RecordBatch:
    """A shared id stays with the caller, and each callee becomes its child `ID.1`, `ID.2` and so on."""
    kinds, size = arrays.to_numpy(batch["kind"]), len(batch)
    shared = np.flatnonzero(np.bincount(own)[own] > 1)
    if not len(shared):
        return batch
    is_served = (kinds == Kind.SERVER) | (kinds == Kind.CONSUMER)
    shared = shared[np.lexsort((arrays.to_numpy(batch["start_ns"])[shared], is_served[shared], own[shared]))]
    number = np.arange(len(shared)) - own[shared].searchsorted(own[shared])
    callees, callers = shared[number > 0], shared[np.arange(len(shared)) - number][number > 0]
    suffixes = arrays.numbers(number[number > 0]).cast(pa.string())
    new_ids = pc.binary_join_element_wise(batch["span_id"].take(arrays.numbers(callees)), suffixes, ".")
    # Each row's id and parent, as a place among the old ids, the old parents and the new ids.
    ids = pa.concat_arrays([batch["span_id"], batch["parent_id"], new_ids])
    id_of, parent_of, parent = np.arange(size), np.arange(size, 2 * size), parent.copy()
    id_of[callees] = np.arange(2 * size, len(ids))
    differs, has_parent = kinds[callees] != kinds[callers], arrays.to_mask(batch["parent_id"].is_valid())
    adopts = differs & ~has_parent[callers] & has_parent[callees]
    parent_of[callers[adopts]], parent[callers[adopts]] = parent_of[callees[adopts]], parent[callees[adopts]]
    parent_of[callees[differs]], parent[callees[differs]] = callers[differs], own[callees[differs]]

    # A child of a shared id ran on the callee, unless it plainly ran beside the caller.
    first_callee = np.full(2 * size, -1)
    first_callee[own[callees[::-1]]] = np.arange(len(callees))[::-1]
    children = np.flatnonzero((first_callee[parent] >= 0) & (parent != own))
    callee, caller = callees[first_callee[parent[children]]], callers[first_callee[parent[children]]]
    services, instances = _hosts(batch)
    is_beside = _same_host(services[children], instances[children], services[caller], instances[caller])
    moves = ~is_beside | (services[children] == services[callee])
    parent_of[children[moves]] = id_of[callee[moves]]
    hosts = np.unique(services.astype(np.int64) * (size + 1) + instances, return_inverse=True)[1]
    known, first = np.unique(own[callees] * size + hosts[callees], return_index=True)
    wanted = parent[children] * size + hosts[children]
    found = np.minimum(known.searchsorted(wanted), len(known) - 1)
    is_on_callee = known[found] == wanted
    parent_of[children[is_on_callee]] = id_of[callees[first[found[is_on_callee]]]]
    return _with(
        batch, {"span_id": ids.take(arrays.numbers(id_of)), "parent_id": ids.take(arrays.numbers(parent_of))}
    )


def _with(batch: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(
        [columns.get(name, batch[name]) for name in SCHEMA.names], schema=SCHEMA
    )
