"""Finds the time between a proxy's stamp on a request and the start of its SERVER span.

The stamp's size tells its unit. One that is in the future or too old is passed over, and one that is passed
on to other services counts once.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Ints, best_of_each, group_rows
from otel_gap.analysis.columns import Labels, take, to_numpy
from otel_gap.analysis.coverage import Stretches
from otel_gap.analysis.evidence import Evidence
from otel_gap.analysis.forest import Forest
from otel_gap.conventions import MAX_QUEUED_NS, QUEUE_STAMP, Position
from otel_gap.span_table import Kind


def find_queued(forest: Forest, evidence: Evidence, min_ns: int) -> Stretches:
    """By the header where a span has one, and else as the agent saw it."""
    seen = evidence.waits_for_a_worker(min_ns)
    has_header = to_numpy(take(forest.table["queue_header"], seen.owner).is_valid())
    return _by_header(forest, min_ns).joined(seen.take(~has_header))


def _by_header(forest: Forest, min_ns: int) -> Stretches:
    stamped = to_numpy(forest.table["queue_header"].is_valid())
    rows = np.flatnonzero(stamped & forest.is_a(Kind.SERVER) & ~forest.from_agent)
    if not len(rows):
        return Stretches.at(Position.QUEUED, rows, rows, rows)
    headers = take(forest.table["queue_header"], rows)
    # A service that passes its headers on shows the same stamp to those that it calls.
    same_stamp, _ = group_rows(forest.trace[rows], Labels.of(headers).codes)
    first = best_of_each(same_stamp, -forest.start[rows], forest.duration[rows])
    rows, stamp = rows[first], _nanoseconds(headers.take(first))
    start = forest.start[rows]
    waited = start - forest.shift[rows] - stamp
    found = Stretches.at(Position.QUEUED, rows, start - waited, start)
    return found.take((stamp > 0) & (waited >= min_ns) & (waited < MAX_QUEUED_NS))


def _nanoseconds(headers: pa.Array) -> Ints:
    """0 for a header that holds no time."""
    digits = pc.binary_join_element_wise(*pc.extract_regex(headers, QUEUE_STAMP).flatten(), "")
    return to_numpy(pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, 19), 19, "0").cast(pa.int64()), 0)
