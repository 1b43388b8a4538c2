"""What runs on the executors: the local engine's stages, each on groups of rows that it needs whole."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Ints, flagged, members
from otel_gap.analysis.columns import Labels, as_text, joined, to_numpy
from otel_gap.analysis.endpoints import Operations
from otel_gap.analysis.gap_table import as_shown
from otel_gap.analysis.handoffs import LINK_SCHEMA, consumer_links
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.stages import STAGES, Context, Output, Stage
from otel_gap.sources.spans import BATCH_ROWS
from otel_gap.sources.spool import Spool, without_unused_labels
from otel_gap.sources.trace_ids import TraceIdSpellings
from otel_gap.span_table import SCHEMA
from otel_gap.spark.exchange import ShuffleMessage, Topic, round_topic


def stride_of(context: Context) -> int:
    """One in so many gaps and calls come to the driver."""
    (sample,) = context.found["sample"]
    return max(-(-int(np.sum(context.found["sizes"], axis=0).max()) // sample), 1)


def _sample_entries(context: Context, entries: pa.Table) -> Output:
    entries = entries.filter(context.selection.names(Labels.of(entries["service"])))
    operations, stride = Operations(entries), stride_of(context)
    by_time = (rows[np.argsort(operations.start[rows], kind="stable")] for rows in operations.rows)
    rows = np.concatenate([np.empty(0, np.int64), *(_one_in(stride, rows) for rows in by_time)])
    return {"sampled_entries": [_piece(entries, rows)]}


SPARK_STAGES = (*STAGES, Stage(_sample_entries, ("entries",), key="endpoint", round=STAGES[-1].round))


@dataclass(frozen=True)
class Task:
    """What a stage's task is given."""

    context: Context
    buckets: int  # how many tasks share a stage's keys
    empty: Mapping[str, pa.Table]  # each table with no rows


def _piece(table: pa.Table, rows: Ints) -> pa.Table:
    return without_unused_labels(table.take(rows))


def deal(partitions: list[range], chunks: Iterator[pa.Table]) -> Iterator[ShuffleMessage]:
    """Each span goes to its trace's partition, and each consumer's link to its producer's."""
    spans, links = Spool(SCHEMA), Spool(LINK_SCHEMA)
    for chunk in chunks:
        spans.add(chunk)
        links.add(consumer_links(chunk))
    spans.flush()
    links.flush()
    for number, buckets in enumerate(partitions):
        pieces = joined([spans.read(buckets)]), joined([links.read(buckets)])
        if any(map(len, pieces)):
            yield ShuffleMessage(Topic.TRACES, number, (number, *pieces))


def analyze_traces(task: Task, pieces: Iterator[tuple[int, pa.Table, pa.Table]]) -> Iterator[ShuffleMessage]:
    numbers, *tables = zip(*pieces, strict=True)
    spans, links = map(joined, tables)
    spellings, selection = TraceIdSpellings(), task.context.selection
    spans = spellings.in_columns(spans, "trace_id")
    part = analyze_partition(spans, selection, spellings.in_columns(links, "trace_id", "consumer_trace_id"))
    chosen_calls = int(selection.names(Labels.of(part.entries["service"])).sum())
    yield from _routed(task, part.output(numbers[0]) | {"sizes": [(len(part.gaps), chosen_calls)]})


def run_stage(task: Task, pieces: Iterator[tuple[int, str, pa.Table]]) -> Iterator[ShuffleMessage]:
    tables = defaultdict(list)
    for number, name, table in pieces:
        stage = SPARK_STAGES[number]
        tables[name].append(table)
    inputs = (joined(tables[name] or [task.empty[name]]) for name in stage.reads)
    yield from _routed(task, stage.run(task.context, *inputs))


def _routed(task: Task, output: Output) -> Iterator[ShuffleMessage]:
    """Lists go to the driver, and each table's rows to the tasks of the stages that read it."""
    for name, value in output.items():
        if isinstance(value, list):
            yield ShuffleMessage(Topic.DRIVER, name, value)
            continue
        if name == "final_gaps":
            yield ShuffleMessage(Topic.GAPS, None, value)
        for number, stage in enumerate(SPARK_STAGES):
            if name in stage.reads:
                yield from _split(task, number, name, value)


def _split(task: Task, number: int, name: str, table: pa.Table) -> Iterator[ShuffleMessage]:
    stage = SPARK_STAGES[number]
    key = Labels.of(table[stage.key])
    bucket = np.array([crc32(text.encode()) % task.buckets for text in key.values], dtype=np.int64)[key.codes]
    for place, rows in enumerate(members(bucket, task.buckets)):
        if len(rows):
            yield ShuffleMessage(
                round_topic(stage.round), (number, place), (number, name, _piece(table, rows))
            )


def _one_in(stride: int, rows: Ints) -> Ints:
    """Evenly through these rows, and at least the middle one."""
    return rows[min(stride, len(rows)) // 2 :: stride]


def gap_rows(finding_at: Mapping[str, int], tables: Iterator[pa.Table]) -> Iterator[pa.RecordBatch]:
    for gaps in tables:
        for start in range(0, len(gaps), BATCH_ROWS):
            yield from as_text(as_shown(gaps.slice(start, BATCH_ROWS), finding_at)).to_batches()


def sample_gaps(
    stride: int, examples: Collection[str], tables: Iterator[pa.Table]
) -> Iterator[ShuffleMessage]:
    wanted = pa.array(examples, pa.string())
    for gaps in filter(None, tables):
        site = Labels.of(gaps["site"]).pruned()
        of_each = [_one_in(stride, rows) for rows in members(site.codes, len(site.texts))]  # by length
        sampled = flagged(len(gaps), np.concatenate(of_each))
        rows = np.flatnonzero(sampled | to_numpy(pc.is_in(gaps["trace_id"], wanted)))
        yield ShuffleMessage(
            Topic.DRIVER, "gaps", _piece(gaps, rows).append_column("sampled", [sampled[rows]])
        )


def pick_traces(trace_ids: Collection[str], chunks: Iterator[pa.Table]) -> Iterator[ShuffleMessage]:
    """In either spelling of a 64-bit id."""
    wanted = pa.array([trace_id.lstrip("0") for trace_id in trace_ids], pa.string())
    for spans in chunks:
        rows = np.flatnonzero(to_numpy(pc.is_in(pc.utf8_ltrim(spans["trace_id"], "0"), wanted)))
        if len(rows):
            yield ShuffleMessage(Topic.DRIVER, "spans", _piece(spans, rows))
