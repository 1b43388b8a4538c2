"""What all the recordings say of one partition."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import Bools
from otel_gap.analysis.columns import Labels, nullable, to_numpy
from otel_gap.analysis.coverage import Coverage
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gap_table import with_columns
from otel_gap.analysis.gaps import Gaps
from otel_gap.analysis.producers import Producers
from otel_gap.analysis.recorded.join import REASONS, TimelineJoin, Verdicts
from otel_gap.analysis.recorded.timeline import Timeline
from otel_gap.conventions import Cause, Unseen

_BATCH_EVENTS = 200_000


class RecordedEvidence:
    """The evidence that the recordings give for one partition.

    Ask for `inside` before the gaps are found, then for `of_gaps`, then for `with_verdicts`.
    """

    def __init__(
        self,
        forest: Forest,
        coverage: Coverage,
        producers: Producers,
        timelines: Mapping[str, Timeline],
        min_ns: int,
    ) -> None:
        self._joins = [
            TimelineJoin(forest, coverage, producers, timelines[key], batch, min_ns)
            for code, key in enumerate(forest.process.values if timelines else ())
            if key in timelines
            for batch in _batches(forest, timelines[key], forest.process.codes == code, min_ns)
        ]
        self._verdicts: tuple[Verdicts, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._joins)

    def inside(self) -> list[pa.Table]:
        """Evidence that marks the time in childless spans which was not their own work."""
        return [join.inside() for join in self._joins]

    def of_gaps(self, gaps: Gaps) -> list[pa.Table]:
        tables, self._verdicts = zip(*(join.of_gaps(gaps) for join in self._joins), strict=True)
        return list(tables)

    def with_verdicts(self, gaps: pa.Table) -> pa.Table:
        """The gap table, with the columns that a recording fills whatever the cause."""
        reason, gc_ms = np.full(len(gaps), -1), to_numpy(gaps["gc_ms"], np.nan).copy()
        for verdicts in self._verdicts:
            reason[verdicts.gap], gc_ms[verdicts.gap] = verdicts.reason, verdicts.gc_ms
        is_unknown = Labels.of(gaps["cause"]).is_in(Cause.UNKNOWN)
        return with_columns(
            gaps,
            gc_ms=nullable(gc_ms),
            recorded=pa.array(reason != REASONS.index(Unseen.OUTSIDE), mask=reason < 0),
            unseen=Labels(reason.astype(np.int32), REASONS).only(is_unknown).to_arrow(),
        )


def _batches(forest: Forest, timeline: Timeline, owns: Bools, min_ns: int) -> Iterator[Bools]:
    """A process's spans, in as many sets of whole traces as it takes to bound the memory of a join."""
    rows = np.flatnonzero(owns & (forest.duration >= min_ns))
    thread, shift = to_numpy(forest.table["thread_id"], -1)[rows], forest.shift[rows]
    events = timeline.count_during(thread, forest.start[rows] - shift, forest.end[rows] - shift)
    count = events // _BATCH_EVENTS + 1
    return (owns & (forest.trace % count == number) for number in range(count))
