"""Holds a stream of rows, on disk once it is large, and gives it back in partitions of whole traces."""

import tempfile
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.errors import InputError
from otel_gap.sources import arrays

_BUCKETS = 4096
_BUCKETS_IN_BATCH = 64  # of a file, which is read a batch at a time
CHUNK_ROWS = 100_000
PARTITION_ROWS = 130_000  # small enough for the analysis to work in the processor's cache
MAX_BYTES_IN_MEMORY = 256 * 2**20


def even_partitions(count: int) -> list[range]:
    """Ranges of buckets on which separate spools agree; at most one for each bucket."""
    cuts = np.linspace(0, _BUCKETS, min(count, _BUCKETS) + 1).astype(int).tolist()
    return [range(first, stop) for first, stop in pairwise(cuts)]


def _bucket(trace_id: bytes) -> int:
    return crc32(trace_id.lstrip(b"0")) % _BUCKETS  # a 64-bit id goes with its padded form


class Spool:
    """Rows are kept in chunks, each sorted by a hash of `trace_id`; a partition is a range of hashes."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._pending: list[pa.Table] = []
        self._chunks: list[tuple[pa.Table | Path, np.ndarray]] = []  # with the first row of each bucket
        self._bytes_in_memory = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None  # removes itself with the spool

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self._pending.append(rows)
        if sum(map(len, self._pending)) >= CHUNK_ROWS:
            self.flush()

    def flush(self) -> None:
        """Call after the last `add`."""
        if not self._pending:
            return
        rows = pa.concat_tables(self._pending)
        self._pending = []
        traces = rows["trace_id"].cast(pa.binary()).combine_chunks().dictionary_encode()
        bucket_of_trace = np.fromiter(map(_bucket, traces.dictionary.to_pylist()), dtype=np.uint16)
        bucket = bucket_of_trace[traces.indices.to_numpy()]
        order = pa.array(np.argsort(bucket, kind="stable"))
        rows = _in_one_chunk(rows, order)
        bounds = np.concatenate([[0], np.cumsum(np.bincount(bucket, minlength=_BUCKETS))])
        self._bytes_in_memory += rows.nbytes
        self._chunks.append(
            (rows if self._bytes_in_memory <= MAX_BYTES_IN_MEMORY else self._spill(rows, bounds), bounds)
        )

    def partitions(self) -> list[range]:
        """At least one range of buckets, for `read`."""
        bounds = sum((bounds for _, bounds in self._chunks), np.zeros(_BUCKETS + 1, dtype=np.int64))
        shares = np.linspace(0, bounds[-1], -(-bounds[-1] // PARTITION_ROWS) + 1)[1:-1]
        places = np.searchsorted(bounds, shares)
        if len(places) < 2 * _BUCKETS // _BUCKETS_IN_BATCH:  # then no batch need be read twice
            places -= places % _BUCKETS_IN_BATCH
        cuts = sorted({0, _BUCKETS, *places.tolist()})
        return [range(first, stop) for first, stop in pairwise(cuts)]

    def read(self, buckets: range) -> pa.Table:
        pieces = [self._schema.empty_table()]
        for chunk, bounds in self._chunks:
            if bounds[buckets.stop] > bounds[buckets.start]:
                pieces.append(without_unused_labels(_rows_of(chunk, bounds, buckets)))
        return _in_one_chunk(pa.concat_tables(pieces))

    def traces(self, trace_ids: Collection[str]) -> pa.Table:
        buckets = sorted({_bucket(trace_id.encode(errors="replace")) for trace_id in trace_ids})
        wanted = pa.array([trace_id.encode(errors="replace") for trace_id in trace_ids], pa.string())
        pieces = [self._schema.empty_table()]
        for chunk, bounds in self._chunks if buckets else ():
            rows = _mapped(chunk) if isinstance(chunk, Path) else chunk
            near = rows.take(np.concatenate([np.arange(bounds[b], bounds[b + 1]) for b in buckets]))
            pieces.append(without_unused_labels(near.filter(pc.is_in(near["trace_id"], wanted))))
        return pa.concat_tables(pieces)

    def _spill(self, rows: pa.Table, bounds: np.ndarray) -> Path:
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="otel-gap-")
            path = Path(self._folder.name) / f"{len(self._chunks)}.arrow"
            with pa.ipc.new_file(str(path), rows.schema) as file:
                (whole,) = rows.to_batches()
                for first, stop in pairwise(bounds[::_BUCKETS_IN_BATCH].tolist()):
                    file.write_batch(whole.slice(first, stop - first))
        except OSError as error:
            raise InputError(
                f"cannot keep the spans in {tempfile.gettempdir()}: {error}; set TMPDIR to a folder with room"
            ) from None
        return path


def _in_one_chunk(rows: pa.Table, order: pa.Array | None = None) -> pa.Table:
    def joined(column: pa.ChunkedArray) -> pa.Array:
        if column.null_count == len(column):
            return arrays.nulls(column.type, len(column))
        whole = column.unify_dictionaries().combine_chunks()
        return whole if order is None else pc.take(whole, order, boundscheck=False)

    return pa.Table.from_arrays(list(map(joined, rows.columns)), schema=rows.schema)


def _rows_of(chunk: pa.Table | Path, bounds: np.ndarray, buckets: range) -> pa.Table:
    first, count = int(bounds[buckets.start]), int(bounds[buckets.stop] - bounds[buckets.start])
    if not isinstance(chunk, Path):
        return chunk.slice(first, count)
    # Read, not mapped: the system maps far more than is touched, and a partition touches every file.
    batches = range(buckets.start // _BUCKETS_IN_BATCH, (buckets.stop - 1) // _BUCKETS_IN_BATCH + 1)
    with pa.OSFile(str(chunk)) as file:
        rows = pa.Table.from_batches(map(pa.ipc.open_file(file).get_batch, batches))
    return rows.slice(first - int(bounds[batches.start * _BUCKETS_IN_BATCH]), count)


def _mapped(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def without_unused_labels(rows: pa.Table) -> pa.Table:
    """Where names hold ids, a slice's dictionary can be far larger than the slice."""
    for number, column in enumerate(rows.columns):
        if pa.types.is_dictionary(column.type) and any(len(c.dictionary) > len(c) for c in column.chunks):
            rows = rows.set_column(number, rows.field(number), column.cast(pa.string()).dictionary_encode())
    return rows
