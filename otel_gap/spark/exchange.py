"""Moves Arrow tables between the executors as messages, so that Spark never takes them apart into rows."""

import io
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from enum import StrEnum, auto
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame

_SCHEMA = pa.schema([("topic", pa.string()), ("key", pa.string()), ("content", pa.binary())])
_COLUMNS = "topic string, key string, content binary"


class Topic(StrEnum):
    """The kind of a message, which says what its key is."""

    DRIVER = auto()  # the name of a small result
    SPANS = auto()  # none: spans as they were read
    TRACES = auto()  # the number of a partition of whole traces
    GAPS = auto()  # none: finished gaps, with all of a finding's together


def round_topic(number: int) -> str:
    """The topic of a round's input. The key is a stage's number and a bucket of that stage's keys."""
    return f"round {number}"


class ShuffleMessage(NamedTuple):
    """A value on its way to the task that gets all those of one topic and key."""

    topic: str
    key: object  # messages meet if their keys print alike
    content: Any


Step = Callable[[Iterator[Any]], Iterable[ShuffleMessage]]


def _table_from(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


class _Pickler(pickle.Pickler):
    """A pickler that writes only the rows that an Arrow table shows."""

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, pa.Table):
            return NotImplemented
        # Arrow's own pickle of a slice holds the whole table.
        sink = io.BytesIO()
        with pa.ipc.new_stream(sink, value.schema) as stream:
            stream.write_table(value)
        return _table_from, (sink.getvalue(),)


def packed(messages: Iterable[ShuffleMessage]) -> Iterator[pa.RecordBatch]:
    for topic, key, content in messages:
        sink = io.BytesIO()
        _Pickler(sink, pickle.HIGHEST_PROTOCOL).dump(content)
        yield pa.record_batch([[str(topic)], [str(key)], [sink.getvalue()]], schema=_SCHEMA)


def contents(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for content in batch["content"]:
            yield pickle.loads(content.as_buffer())


def from_rows(rows: DataFrame, step: Step) -> DataFrame:
    """The messages that `step` makes of each task's Arrow batches."""
    return rows.mapInArrow(lambda batches: packed(step(iter(batches))), _COLUMNS)


def about(messages: DataFrame, *topics: str) -> DataFrame:
    return messages.where(messages["topic"].isin([str(topic) for topic in topics]))


def in_place(messages: DataFrame, topic: Topic, step: Step) -> DataFrame:
    """Runs `step` on the contents that each task already holds."""
    return from_rows(about(messages, topic), lambda batches: step(contents(batches)))


def by_key(messages: DataFrame, topic: str, step: Step, tasks: int) -> DataFrame:
    """Runs `step` once for each key of the topic, on all the contents that have it."""

    def run(group: pa.Table) -> pa.Table:
        return pa.Table.from_batches(packed(step(contents(group.to_batches()))), _SCHEMA)

    grouped = about(messages, topic).repartition(tasks, "key").groupBy("key")
    return grouped.applyInArrow(run, _COLUMNS)


def kept(messages: DataFrame, until: ExitStack) -> DataFrame:
    """On the executors' disks, since later steps read them more than once."""
    until.callback(messages.persist(StorageLevel.DISK_ONLY).unpersist)
    return messages


def collect(messages: DataFrame) -> defaultdict[str, list[Any]]:
    """The contents that are meant for the driver, by name. Nothing else leaves the executors."""
    found = defaultdict(list)
    for row in about(messages, Topic.DRIVER).collect():
        found[row["key"]].append(pickle.loads(row["content"]))
    return found
