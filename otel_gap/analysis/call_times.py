"""Histograms of the time that calls spent within each service, and on the way between two services.

Time within a service is its entry span, less the waits for other traced services. Time on the way is the
caller's client span, less the entry span; without a client span it counts as the caller's own. Streams, polls
and calls with an ignored gap do not count.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import Bools, Ints, flagged, group_rows, sum_by, top_ancestor, union_length
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.forest import SERVICE_COLUMNS, Forest
from otel_gap.span_table import Kind

CALLER_COLUMNS = tuple(f"caller_{key}" for key in SERVICE_COLUMNS)
SITE_COLUMNS = (*SERVICE_COLUMNS, "span", *CALLER_COLUMNS)
_SUMS = ("count", "total_ns", "untraced_ns")
_BUCKETS_PER_DOUBLING = 8
_MAX_NS = 10**13  # about three hours; a longer call is a wrong timestamp, and could overflow a sum


def count_call_times(forest: Forest, in_time: Bools, selected: Bools, ignored: Ints) -> pa.Table:
    """One row for each bucket of each site's histogram. Tables of different traces can be joined.

    A row without a caller counts the calls of an entry span by their own time: what is left when the waits
    for other traced services are taken out. `untraced_ns` is the part of it in CLIENT spans that have no
    child, such as queries. A row with a caller counts by the time that the caller waited and the entry span
    did not run. A call that the user did not select, or that holds one of the `ignored` spans, is only
    counted for comparison.
    """
    parent, entry = forest.parent, forest.is_entry
    awaited = (parent >= 0) & ~forest.detached & ~forest.from_agent & ~forest.is_a(Kind.CONSUMER)
    children = np.bincount(parent[awaited], minlength=forest.size)
    entry_above = top_ancestor(np.where(entry, -1, parent))

    callee = np.flatnonzero(entry & awaited)
    client = parent[callee]
    # Without a span around the call alone, its way there and back cannot be told from the caller's work.
    is_timed = forest.ended[client] & (
        forest.is_a(Kind.CLIENT)[client] | (~entry[client] & (children[client] == 1))
    )
    waiting = np.where(is_timed, client, callee)
    is_leaf = forest.is_a(Kind.CLIENT) & (children == 0)
    leaves, streams = (np.flatnonzero(is_leaf & (forest.streams == streams)) for streams in (False, True))
    waits = entry_above[np.concatenate([client, streams])], np.concatenate([waiting, streams])
    own_ns = forest.duration - _time_within(forest, *waits)
    untraced_ns = np.minimum(sum_by(entry_above[leaves], forest.duration[leaves], forest.size), own_ns)
    # Durations alone, so that the two clocks need not agree.
    transit_ns = forest.duration[client] - sum_by(client, forest.duration[callee], forest.size)[client]

    counted = entry & in_time & ~forest.long_by_design
    entries, hops = np.flatnonzero(counted), is_timed & counted[callee]
    span = np.concatenate([entries, callee[hops]])
    caller = np.concatenate([np.full(len(entries), -1), client[hops]])
    time_ns = np.concatenate([own_ns[entries], transit_ns[hops] // children[client[hops]]]).clip(0, _MAX_NS)
    is_ignored = np.where(
        caller < 0, flagged(forest.size, entry_above[ignored])[span], flagged(forest.size, ignored)[caller]
    )
    keys = {key: forest.labels(key).at(span) for key in SERVICE_COLUMNS}
    keys["span"] = forest.operation.at(span)
    keys |= {f"caller_{key}": forest.labels(key).at(caller) for key in SERVICE_COLUMNS}
    return _summed(
        keys,
        bucket=(np.log2(time_ns + 1) * _BUCKETS_PER_DOUBLING).astype(np.int16),
        selected=(selected[span] | ((caller >= 0) & selected[entry_above[caller]])) & ~is_ignored,
        sums=(np.ones(len(span), np.int64), time_ns, np.where(caller < 0, untraced_ns[span], 0)),
    )


def sum_call_times(table: pa.Table) -> pa.Table:
    """With one row in place of those that differ only in their sums."""
    return _summed(
        {key: Labels.of(table[key]) for key in SITE_COLUMNS},
        bucket=to_numpy(table["bucket"]),
        selected=to_numpy(table["selected"]),
        sums=[to_numpy(table[name]) for name in _SUMS],
    )


def _time_within(forest: Forest, entry: Ints, span: Ints) -> Ints:
    """For each row of the forest, how much of it the spans that are given with it cover."""
    start = np.maximum(forest.start[span], forest.start[entry])
    end = np.minimum(forest.end[span], forest.end[entry])
    return union_length(entry, start, np.maximum(start, end), forest.size)


def _summed(keys: dict[str, Labels], bucket: Ints, selected: Bools, sums: Iterable[Ints]) -> pa.Table:
    group, member = group_rows(*(labels.codes for labels in keys.values()), bucket, selected.view(np.int8))
    return pa.table(
        {
            **{key: labels.at(member).to_arrow() for key, labels in keys.items()},
            "bucket": bucket[member],
            "selected": selected[member],
            **{name: sum_by(group, values, len(member)) for name, values in zip(_SUMS, sums, strict=True)},
        }
    )
