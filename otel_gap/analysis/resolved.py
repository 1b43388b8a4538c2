"""The spans as the analysis saw them, for waterfalls and notebooks."""

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, depths
from otel_gap.analysis.coverage import Coverage
from otel_gap.analysis.critical_path import critical_in_parent, critical_in_trace
from otel_gap.analysis.forest import Forest


def resolve_spans(spans: pa.Table) -> pa.Table:
    """Each span of these whole traces once, on the corrected clock, with its place in the tree.

    `depth` is 0 for a root, an orphan and the span at which a cycle was cut. From `critical_start_ns`
    to `critical_end_ns` (null if never) the span, or something under it, is on the critical path.
    """
    forest = Forest(spans)
    everything = np.ones(forest.size, dtype=bool)
    critical = critical_in_trace(forest, critical_in_parent(forest, Coverage(forest)), everything)
    off_path = critical.end <= critical.start
    columns = dict(zip(forest.table.column_names, forest.table.columns, strict=True))
    return pa.table(
        columns
        | {
            "operation": forest.operation.to_arrow(),
            "start_ns": forest.start,
            "end_ns": pa.array(forest.end, mask=~forest.ended),
            "duration_ms": pa.array(forest.duration / NS_PER_MS, mask=~forest.ended),
            "clock_shift_ns": forest.shift,
            "depth": depths(forest.parent),
            "detached": forest.detached | forest.listens,
            "from_agent": forest.from_agent,
            "critical_start_ns": pa.array(critical.start, mask=off_path),
            "critical_end_ns": pa.array(critical.end, mask=off_path),
        }
    )
