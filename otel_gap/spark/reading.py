"""Spark's DataFrames and files as messages of the span table, through the local readers."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions

from otel_gap.analysis.columns import joined
from otel_gap.errors import InputError
from otel_gap.sources import json_text, recordings
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import DecodedSpans
from otel_gap.sources.spool import CHUNK_ROWS
from otel_gap.sources.tables.table import Table
from otel_gap.span_table import SCHEMA
from otel_gap.spark.exchange import ShuffleMessage, Topic, from_rows

Source = DataFrame | str | os.PathLike[str]

_PARQUET = b"PAR1"
_MAX_WARNINGS = 20


def name_of(source: object) -> str:
    if isinstance(source, DataFrame):
        return "the DataFrame"
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    raise InputError(f"the {type(source).__name__} is neither a Spark DataFrame nor a path")


def read(session: SparkSession, source: Source, options: ReadOptions) -> DataFrame:
    """Messages of spans; and for the driver, their `count`, what was `skipped` and what was `refused`."""
    name = name_of(source)
    try:
        if isinstance(source, DataFrame):
            return _read_table(source, name, options)
        lines = session.read.option("recursiveFileLookup", True).text(name)
        lines = lines.select(lines["value"].cast("binary"), "_metadata.file_path")
        first = lines.select(functions.substring("value", 1, len(_PARQUET))).first()
        if first and first[0] == _PARQUET:
            return _read_table(session.read.option("recursiveFileLookup", True).parquet(name), name, options)
    except (AnalysisException, Unreadable) as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}") from None
    return from_rows(lines, lambda batches: _messages(name, _decode_lines(batches)))


def check(sources: list[str], received: defaultdict[str, list[Any]]) -> list[str]:
    """The warnings about what was read. Raises if it cannot be analysed."""
    if received["refused"]:
        raise InputError(min(received["refused"]))
    skipped = defaultdict(list)
    for name, count, reason in sorted(received["skipped"]):
        skipped[name].append((count, reason))
    warnings = [
        f"{name}: skipped {sum(count for count, _ in groups):,} bad record(s) ({groups[0][1]})"
        for name, groups in skipped.items()
    ]
    if not sum(received["count"]):
        no_span = f"{', '.join(sources[:3])}: it holds no span as a table or as OTLP JSON Lines"
        raise InputError("; ".join([no_span, *warnings[:1]]))
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"{len(warnings) - _MAX_WARNINGS:,} more warnings about the input"]
    return warnings


def _read_table(rows: DataFrame, name: str, options: ReadOptions) -> DataFrame:
    table = Table(rows.columns, options)  # a missing column is found before any job starts
    needed = SCHEMA.names if rows.columns == SCHEMA.names else table.needed
    # By number, since PySpark takes a dot in a name for a nested field.
    numbered = rows.toDF(*map(str, range(len(rows.columns))))
    chosen = numbered.select(*(str(rows.columns.index(column)) for column in needed))
    decode = partial(_decode_rows, name, rows.columns, needed, options)
    return from_rows(chosen, lambda batches: _messages(name, decode(batches)))


def _decode_rows(
    name: str, columns: list[str], needed: list[str], options: ReadOptions, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[str, DecodedSpans]]:
    table = Table(columns, options)
    for batch in batches:
        batch = batch.rename_columns(needed)
        yield name, _as_converted(batch) or table.decode(batch)


def _as_converted(batch: pa.RecordBatch) -> DecodedSpans | None:
    """What `otel-gap convert` wrote needs only its types back."""
    if batch.schema.names == SCHEMA.names:
        with suppress(ValueError, pa.ArrowException):
            return DecodedSpans(batches=[batch.cast(SCHEMA)])
    return None


def _decode_lines(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, DecodedSpans]]:
    for batch in batches:
        rows = zip(batch["file_path"].to_pylist(), batch["value"].to_pylist(), strict=True)
        for file, lines in groupby(rows, key=lambda row: row[0]):
            block = b"\n".join(line for _, line in lines)
            if block.startswith(_PARQUET):
                raise Unreadable("it holds both text and Parquet: give each kind a path or a glob of its own")
            if block.startswith(recordings.MAGIC):
                raise Unreadable(
                    "it holds a flight recording, which only otel_gap.analyze reads, without Spark"
                )
            yield file, json_text.decode_block(block, ReadOptions(input_format="otlp-json"), in_log=False)


def _messages(source: str, parts: Iterable[tuple[str, DecodedSpans]]) -> Iterator[ShuffleMessage]:
    pending: list[pa.RecordBatch] = []

    def flush() -> Iterator[ShuffleMessage]:
        spans = joined([pa.Table.from_batches(pending, SCHEMA)])
        pending.clear()
        yield ShuffleMessage(Topic.SPANS, None, spans)
        yield ShuffleMessage(Topic.DRIVER, "count", len(spans))

    try:
        for name, decoded in parts:
            if decoded.skipped.count:
                yield ShuffleMessage(
                    Topic.DRIVER, "skipped", (name, decoded.skipped.count, decoded.skipped.first[0][1])
                )
            pending += decoded.batches
            if sum(map(len, pending)) >= CHUNK_ROWS:
                yield from flush()
    except Unreadable as error:  # raised, it would be tried again and then come as a Java stack trace
        yield ShuffleMessage(Topic.DRIVER, "refused", f"{source}: {error}")
    yield from flush()
