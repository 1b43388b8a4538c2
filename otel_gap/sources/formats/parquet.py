"""Parquet: anyone's span table, and the one that `otel-gap convert` writes."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from otel_gap.errors import InputError
from otel_gap.sources.detection import OpenSource
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans, is_span_table, upgraded
from otel_gap.sources.streams import CHUNK_BYTES, Expansion
from otel_gap.sources.tables.table import Table
from otel_gap.span_table import SCHEMA

PLACE = "row"
VERSION_KEY = b"otel_gap.span_table.version"
VERSION = b"2"
_GROUP_ROWS = 131_072


def read(source: OpenSource) -> Iterator[DecodedSpans]:
    stream, file, options, _ = source
    with ExitStack() as stack:
        if file is None:  # its index is at its end
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-gap-"))
            with open(Path(folder, "spans.parquet"), "wb") as file:
                shutil.copyfileobj(stream, file, CHUNK_BYTES)
        else:
            stream.expansion.stored = os.fstat(file.fileno()).st_size
        try:
            # Arrow's own file: a thread that still holds a Python one can abort the process as it exits.
            native = stack.enter_context(pa.OSFile(os.fsencode(file.name)))
            yield from _parts(pq.ParquetFile(native, pre_buffer=False), options, stream.expansion)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise Unreadable(f"it is not a whole Parquet file: {str(error).strip()}") from None


def _parts(file: pq.ParquetFile, options: ReadOptions, expansion: Expansion) -> Iterator[DecodedSpans]:
    schema = file.schema_arrow
    version = (schema.metadata or {}).get(VERSION_KEY)
    if version not in (None, b"1", VERSION):
        raise Unreadable(
            f"it is a span table of version {version.decode(errors='replace')}, "
            f"and this otel-gap reads up to version {VERSION.decode()}: upgrade otel-gap"
        )
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    expansion.add(sum(group.total_byte_size for group in groups))
    table = None if version and is_span_table(schema) else Table(schema.names, options)
    yield DecodedSpans(recognised=True)

    def batches(rows: int, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
        for group in range(len(groups)):  # one by one, since each has its own dictionaries
            for batch in file.iter_batches(rows, [group], columns):
                batch.validate(full=True)  # the reader takes damaged text for UTF-8
                yield batch

    if table:
        yield from table.decode_all(lambda: batches(BATCH_ROWS, table.needed))
    else:
        for batch in batches(_GROUP_ROWS, None):
            yield DecodedSpans(batches=[upgraded(batch)], place=len(batch))


def write(batches: Iterable[pa.RecordBatch], path: Path) -> int:
    """Write the span table, all or nothing, and return how many spans it has."""
    schema = SCHEMA.with_metadata({VERSION_KEY: VERSION})
    target = Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    total = 0
    try:
        with partial.open("wb") as file:
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                for group in _groups(batches):
                    total += len(group)
                    writer.write_table(group.unify_dictionaries().replace_schema_metadata(schema.metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if os.path.exists(partial):
            partial.unlink()
    return total


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    group, rows = [], 0
    for batch in batches:
        group.append(batch)
        rows += len(batch)
        if rows >= _GROUP_ROWS:
            yield pa.Table.from_batches(group)
            group, rows = [], 0
    if group:
        yield pa.Table.from_batches(group)
