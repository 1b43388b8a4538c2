"""Which parts of each span its children cover, and the stretches that they leave.

Only direct children cover, each clipped to its parent. One of zero length still splits a stretch.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    count_before,
    expand_ranges,
    flagged,
    leader_so_far,
    run_ends,
    run_starts,
    sort_by,
)
from otel_gap.analysis.forest import Forest
from otel_gap.conventions import Position

# Bounds the work on a trace in which thousands of spans overlap thousands of gaps.
MAX_OVERLAPS = 64
POSITIONS = list(Position)
# By whether a child comes after the stretch, plus two if one comes before it.
_BY_NEIGHBOURS = np.array(
    [
        POSITIONS.index(each)
        for each in (Position.WHOLE, Position.LEADING, Position.TRAILING, Position.BETWEEN)
    ],
    dtype=np.int8,
)


@dataclass(frozen=True)
class Stretches:
    """Intervals of time, each in one span. `owner`, `after` and `before` are rows of the forest."""

    owner: Ints
    start: Ints
    end: Ints
    after: Ints
    before: Ints
    position: Ints  # index into POSITIONS

    @classmethod
    def at(cls, position: Position, owner: Ints, start: Ints, end: Ints) -> Self:
        """Stretches that have no neighbours."""
        none = np.full(len(owner), -1)
        return cls(owner, start, end, none, none, np.full(len(owner), POSITIONS.index(position), np.int8))

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def duration(self) -> Ints:
        return self.end - self.start

    def is_at(self, position: Position) -> Bools:
        found: Bools = self.position == POSITIONS.index(position)
        return found

    def take(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, *others: Self) -> Self:
        every = (self, *others)
        return type(self)(*(np.concatenate([getattr(each, f.name) for each in every]) for f in fields(self)))

    def overlaps(
        self, owner: Ints, start: Ints, end: Ints, limit: Ints | int = MAX_OVERLAPS
    ) -> tuple[Ints, Ints, Ints, Ints]:
        """Where intervals meet their owners' stretches: interval, stretch, and the shared start and end.

        The stretches must be in order of owner and start.
        """
        first = count_before(self.owner, self.end, owner, start, inclusive=True)
        stop = count_before(self.owner, self.start, owner, end, inclusive=False)
        interval, stretch = expand_ranges(first, stop, limit)
        return (
            interval,
            stretch,
            np.maximum(start[interval], self.start[stretch]),
            np.minimum(end[interval], self.end[stretch]),
        )


class Coverage:
    """The covering children, clipped to their parents and in order of parent and start."""

    def __init__(self, forest: Forest) -> None:
        child: Ints = np.flatnonzero(forest.covers)
        parent = forest.parent[child]
        opens = forest.start[parent]
        start, end = np.maximum(forest.start[child], opens), np.minimum(forest.end[child], forest.end[parent])
        order = sort_by(parent, start - opens, end, forest.name.codes[child])
        child, parent, opens, start, end = (each[order] for each in (child, parent, opens, start, end))
        self.child, self.parent, self.start, self.end = child, parent, start, end
        self.childless: Bools = ~flagged(forest.size, parent)

        leader = leader_so_far(parent, end - opens)
        first, last = run_starts(parent), np.flatnonzero(run_ends(parent))
        previous = np.roll(leader, 1)
        covered_until = np.where(first, opens, end[previous])
        self.runs_beside: Bools = start < covered_until  # it began while a sibling still ran

        # Before each child, and after each last child.
        after = np.concatenate([np.where(first, -1, child[previous]), child[leader[last]]])
        before = np.concatenate([child, np.full(len(last), -1)])
        found = Stretches(
            owner=np.concatenate([parent, parent[last]]),
            start=np.concatenate([covered_until, end[leader[last]]]),
            end=np.concatenate([start, forest.end[parent[last]]]),
            after=after,
            before=before,
            position=_BY_NEIGHBOURS[(before >= 0) + 2 * (after >= 0)],
        )
        self.uncovered = found.take(np.flatnonzero(found.duration > 0))  # of any length, in no order
