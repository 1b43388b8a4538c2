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

_BUCKETS = 4096
CHUNK_ROWS = 100_000
PARTITION_ROWS = 130_000  # small enough for the analysis to work in the processor's cache
MOST_BYTES_IN_MEMORY = 256 * 2**20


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
        rows = pa.concat_tables(self._pending).unify_dictionaries().combine_chunks()
        self._pending = []
        traces = rows["trace_id"].cast(pa.binary()).combine_chunks().dictionary_encode()
        bucket_of_trace = np.fromiter(map(_bucket, traces.dictionary.to_pylist()), dtype=np.uint16)
        bucket = bucket_of_trace[traces.indices.to_numpy()]
        rows = rows.take(np.argsort(bucket, kind="stable"))
        bounds = np.concatenate([[0], np.cumsum(np.bincount(bucket, minlength=_BUCKETS))])
        self._bytes_in_memory += rows.nbytes
        self._chunks.append(
            (rows if self._bytes_in_memory <= MOST_BYTES_IN_MEMORY else self._spill(rows), bounds)
        )

    def partitions(self) -> list[range]:
        """At least one range of buckets, for `read`."""
        bounds = sum((bounds for _, bounds in self._chunks), np.zeros(_BUCKETS + 1, dtype=np.int64))
        shares = np.linspace(0, bounds[-1], -(-bounds[-1] // PARTITION_ROWS) + 1)[1:-1]
        cuts = sorted({0, _BUCKETS, *np.searchsorted(bounds, shares).tolist()})
        return [range(first, stop) for first, stop in pairwise(cuts)]

    def read(self, buckets: range) -> pa.Table:
        pieces = [self._schema.empty_table()]
        for chunk, bounds in self._chunks:
            first, stop = int(bounds[buckets.start]), int(bounds[buckets.stop])
            if stop > first:
                pieces.append(without_unused_labels(_opened(chunk).slice(first, stop - first)))
        return pa.concat_tables(pieces)

    def traces(self, trace_ids: Collection[str]) -> pa.Table:
        buckets = sorted({_bucket(trace_id.encode(errors="replace")) for trace_id in trace_ids})
        wanted = pa.array([trace_id.encode(errors="replace") for trace_id in trace_ids], pa.string())
        pieces = [self._schema.empty_table()]
        for chunk, bounds in self._chunks if buckets else ():
            near = _opened(chunk).take(np.concatenate([np.arange(bounds[b], bounds[b + 1]) for b in buckets]))
            pieces.append(without_unused_labels(near.filter(pc.is_in(near["trace_id"], wanted))))
        return pa.concat_tables(pieces)

    def _spill(self, rows: pa.Table) -> Path:
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="otel-gap-")
            path = Path(self._folder.name) / f"{len(self._chunks)}.arrow"
            with pa.ipc.new_file(str(path), rows.schema) as file:
                file.write_table(rows)
        except OSError as error:
            raise InputError(
                f"cannot keep the spans in {tempfile.gettempdir()}: {error}; set TMPDIR to a folder with room"
            ) from None
        return path


def _opened(chunk: pa.Table | Path) -> pa.Table:
    # Mapped, so that only the rows in use are read, and they leave memory with the table.
    return pa.ipc.open_file(pa.memory_map(str(chunk))).read_all() if isinstance(chunk, Path) else chunk


def without_unused_labels(rows: pa.Table) -> pa.Table:
    """Where names hold ids, a slice's dictionary can be far larger than the slice."""
    for number, column in enumerate(rows.columns):
        if pa.types.is_dictionary(column.type) and any(len(c.dictionary) > len(c) for c in column.chunks):
            rows = rows.set_column(number, rows.field(number), column.cast(pa.string()).dictionary_encode())
    return rows
