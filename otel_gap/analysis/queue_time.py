"""Finds the time between a proxy's stamp on a request and the start of its SERVER span."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Ints, best_of_each, group_rows
from otel_gap.analysis.columns import Labels, take, to_numpy
from otel_gap.analysis.coverage import Stretches
from otel_gap.analysis.forest import Forest
from otel_gap.conventions import Position
from otel_gap.span_table import Kind

# Seconds, milliseconds, microseconds or nanoseconds since the epoch: ten digits of seconds, then the rest.
# Apache adds ` D=...`, and each further proxy `, t=...`.
_STAMP = r"^\s*(?:t=)?(?P<seconds>[1-8]\d{9})(?P<rest>(?:\d{3}){0,3})(?:\.(?P<fraction>\d+))?(?:[\s,;]|$)"
# No proxy holds a request for so long: the stamp is forged, or its clock is in another time zone.
_MAX_QUEUED_NS = 15 * 60 * 10**9


def find_queued(forest: Forest, min_ns: int) -> Stretches:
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
    return found.take((stamp > 0) & (waited >= min_ns) & (waited < _MAX_QUEUED_NS))


def _nanoseconds(headers: pa.Array) -> Ints:
    """0 for a header that holds no time."""
    digits = pc.binary_join_element_wise(*pc.extract_regex(headers, _STAMP).flatten(), "")
    return to_numpy(pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, 19), 19, "0").cast(pa.int64()), 0)
