"""Finds the waits of messages between their producers and their consumers."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Bools, Ints, flagged, group_rows
from otel_gap.analysis.columns import Labels, joined, to_numpy, whole
from otel_gap.analysis.coverage import Stretches
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.instrumentations import says_poll
from otel_gap.conventions import Position
from otel_gap.durations import parse_time
from otel_gap.errors import InputError
from otel_gap.span_table import Kind

LINK_SCHEMA = pa.schema(
    [
        ("trace_id", pa.string()),  # of the producer, as is the span id
        ("span_id", pa.string()),
        ("consumer_trace_id", pa.string()),
        ("consumer_span_id", pa.string()),
        ("name", pa.string()),
        ("service", pa.string()),
        ("start_ns", pa.int64()),
        ("kind", pa.int8()),
        ("delay", pa.string()),
    ]
)
_NO_LINKS = pa.Table.from_batches([], LINK_SCHEMA)
_OF_CONSUMER = ("trace_id", "span_id", *LINK_SCHEMA.names[4:])
_EPOCH_SECONDS = 1e9  # no countdown is so long
_TIMER_NS = 10**9  # how late Celery's timer can be on an idle worker


def consumer_links(spans: pa.Table) -> pa.Table:
    """One row for each link of a consumer. It belongs with the producer's trace, which may be another."""
    if spans["links"].null_count == len(spans):
        return _NO_LINKS
    linking = joined([spans.filter(spans["links"].is_valid())])
    kind = to_numpy(linking["kind"])
    # Newer conventions make a receive a CLIENT span. So is the send of a batch, which has links too.
    name, operation = Labels.of(linking["name"]), Labels.of(linking["messaging_operation"])
    consumers = linking.filter((kind == Kind.CONSUMER) | says_poll(name, operation, kind == Kind.CLIENT))
    links = whole(consumers["links"])
    targets = links.flatten()
    rows = consumers.take(pc.list_parent_indices(links))
    found = _as_links(targets.field("trace_id"), targets.field("span_id"), rows)
    return found.filter(pc.and_(found["trace_id"].is_valid(), found["span_id"].is_valid()))


def _as_links(trace_ids: pa.Array, span_ids: pa.Array, consumers: pa.Table) -> pa.Table:
    own = [consumers[column] for column in _OF_CONSUMER]
    return pa.table([trace_ids, span_ids, *own], names=LINK_SCHEMA.names).cast(LINK_SCHEMA)


def find_handoffs(forest: Forest, links: pa.Table, min_ns: int) -> tuple[Stretches, pa.Table]:
    """The waits after producers, and for each its consumer, as a row of `LINK_SCHEMA`."""
    children = forest.table.take(np.flatnonzero(forest.consumes_parent))
    links = pa.concat_tables([links, _as_links(children["trace_id"], children["parent_id"], children)])
    producer: Ints = np.empty(0, dtype=np.int64)
    if len(links):
        producer = forest.rows_of(whole(links["trace_id"]), whole(links["span_id"]))
        # A consumer can be both child and link, or be sent twice.
        _, once = group_rows(
            producer, Labels.of(links["consumer_trace_id"]).codes, Labels.of(links["consumer_span_id"]).codes
        )
        once = once[(producer[once] >= 0) & ~_is_poll_before_handler(producer, links)[once]]
        links, producer = links.take(once), producer[once]
    found = Stretches.at(Position.HANDOFF, producer, forest.end[producer], to_numpy(links["start_ns"]))
    waited = (forest.kind[producer] == Kind.PRODUCER) & forest.ended[producer] & (found.duration >= min_ns)
    return replace(found, after=producer).take(waited), links.filter(waited)


def is_on_time(forest: Forest, waits: Stretches, consumers: pa.Table) -> Bools:
    """The messages that were sent with a delay, and began about when they were due."""
    delay = forest.labels("delay").at(waits.owner).otherwise(Labels.of(consumers["delay"])).pruned()
    seconds = np.array([*map(_seconds, delay.values), np.nan])[delay.codes]
    due = np.where(seconds < _EPOCH_SECONDS, waits.start, 0) + seconds * 1e9
    on_time: Bools = waits.end - due < np.maximum(waits.duration / 2, _TIMER_NS)
    on_time &= due > waits.start
    return on_time


def _seconds(delay: str) -> float:
    """A countdown, or a time since the epoch; NaN for a text that is neither."""
    try:
        number = float(delay)
        return number if number < _EPOCH_SECONDS else number / 1000
    except ValueError:
        try:
            return (parse_time(datetime.fromisoformat(delay)) or 0) / 1e9
        except (ValueError, InputError):
            return np.nan


def _is_poll_before_handler(producer: Ints, links: pa.Table) -> Bools:
    """The CLIENT spans whose message also has a CONSUMER span in their service: it waited only once."""
    delivery, member = group_rows(producer, Labels.of(links["service"]).codes)
    is_handler: Bools = to_numpy(links["kind"]) == Kind.CONSUMER
    return ~is_handler & flagged(len(member), delivery[is_handler])[delivery]
