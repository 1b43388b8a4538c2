"""Finds the stretches of a span that no child covers, and the handoffs between producers and consumers."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    count_before,
    expand_ranges,
    flagged,
    group_rows,
    leader_so_far,
    run_ends,
    run_starts,
    sort_by,
)
from otel_gap.analysis.columns import Labels, to_numpy, whole
from otel_gap.analysis.forest import Forest
from otel_gap.span_table import Kind

# Bounds the work on a trace in which thousands of spans overlap thousands of gaps.
MOST_OVERLAPS = 64

LINK_SCHEMA = pa.schema(
    [
        ("trace_id", pa.string()),  # of the producer, as is the span id
        ("span_id", pa.string()),
        ("consumer_trace_id", pa.string()),
        ("consumer_span_id", pa.string()),
        ("name", pa.string()),
        ("service", pa.string()),
        ("start_ns", pa.int64()),
    ]
)


@dataclass(frozen=True)
class Stretches:
    """Uncovered time, in order of owner and start. All but the times are rows of the forest."""

    owner: Ints
    start: Ints
    end: Ints
    after: Ints
    before: Ints

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def duration(self) -> Ints:
        return self.end - self.start

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def merged(self, other: Self) -> Self:
        both = type(self)(
            *(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self))
        )
        return both.take(sort_by(both.owner, both.start))

    def overlaps(self, owner: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Where intervals meet their owners' stretches: interval, stretch, and the shared start and end."""
        first = count_before(self.owner, self.end, owner, start, inclusive=True)
        stop = count_before(self.owner, self.start, owner, end, inclusive=False)
        interval, stretch = expand_ranges(first, stop, MOST_OVERLAPS)
        return (
            interval,
            stretch,
            np.maximum(start[interval], self.start[stretch]),
            np.minimum(end[interval], self.end[stretch]),
        )


def find_stretches(forest: Forest, min_ns: int, with_evidence: Bools) -> Stretches:
    """Also the whole of each childless span that is `with_evidence`."""
    long_enough = forest.duration >= min_ns
    children = np.flatnonzero(forest.covers & long_enough[forest.parent])
    parent = forest.parent[children]
    start = np.maximum(forest.start[children], forest.start[parent])
    end = np.minimum(forest.end[children], forest.end[parent])
    order = sort_by(parent, start, end, forest.name.codes[children])
    children, parent, start, end = children[order], parent[order], start[order], end[order]

    leader = leader_so_far(parent, end)
    first, last = run_starts(parent), run_ends(parent)
    previous = np.roll(leader, 1)
    childless = np.flatnonzero(
        long_enough & ~flagged(forest.size, parent) & ~forest.from_agent & (forest.does_work | with_evidence)
    )
    none = np.full(len(childless), -1)
    found = Stretches(
        # Before each child, after each last child, and in place of any.
        owner=np.concatenate([parent, parent[last], childless]),
        start=np.concatenate(
            [np.where(first, forest.start[parent], end[previous]), end[leader[last]], forest.start[childless]]
        ),
        end=np.concatenate([start, forest.end[parent[last]], forest.end[childless]]),
        after=np.concatenate([np.where(first, -1, children[previous]), children[leader[last]], none]),
        before=np.concatenate([children, np.full(last.sum(), -1), none]),
    )
    found = found.take(found.duration >= min_ns)
    return found.take(sort_by(found.owner, found.start))


def consumer_links(spans: pa.Table) -> pa.Table:
    """One row for each link of a consumer. It belongs with the producer's trace, which may be another."""
    if spans["links"].null_count == len(spans):
        return LINK_SCHEMA.empty_table()
    consumers = spans.filter(pc.and_(pc.equal(spans["kind"], int(Kind.CONSUMER)), spans["links"].is_valid()))
    links = whole(consumers["links"])
    targets = links.flatten()
    rows = consumers.take(pc.list_parent_indices(links))
    return _as_links(targets.field("trace_id"), targets.field("span_id"), rows).drop_null()


def _as_links(trace_ids: pa.Array, span_ids: pa.Array, consumers: pa.Table) -> pa.Table:
    own = [consumers[column] for column in ("trace_id", "span_id", "name", "service", "start_ns")]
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
        links, producer = links.take(once[producer[once] >= 0]), producer[once][producer[once] >= 0]
    found = Stretches(
        producer, forest.end[producer], to_numpy(links["start_ns"]), producer, np.full(len(producer), -1)
    )
    waited = (forest.kind[producer] == Kind.PRODUCER) & forest.ended[producer] & (found.duration >= min_ns)
    return found.take(waited), links.filter(waited)
