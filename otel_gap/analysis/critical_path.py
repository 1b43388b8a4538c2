"""The critical path: at each instant, of a span's running children, the one that ends last."""

from dataclasses import dataclass

import numpy as np

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    best_of_each,
    flagged,
    fold_upward,
    leader_so_far,
    run_starts,
    sort_by,
)
from otel_gap.analysis.coverage import Coverage
from otel_gap.analysis.forest import Forest


@dataclass(frozen=True)
class Windows:
    """One stretch of time for each span; empty where the end is not after the start."""

    start: Ints
    end: Ints


def critical_in_parent(forest: Forest, coverage: Coverage) -> Windows:
    """When each span is the child that its parent waits for."""
    windows = Windows(forest.start.copy(), forest.start.copy())
    windows.start[coverage.child], windows.end[coverage.child] = coverage.start, coverage.end

    # Where siblings overlap, one is critical until the first of those that end later begins.
    rows = np.flatnonzero(flagged(forest.size, coverage.parent[coverage.runs_beside])[coverage.parent])
    child, parent, start, end = (
        each[rows] for each in (coverage.child, coverage.parent, coverage.start, coverage.end)
    )
    closes = forest.end[parent]
    order = sort_by(parent, closes - end, start, forest.name.codes[child])
    child, parent, start, end, closes = (each[order] for each in (child, parent, start, end, closes))
    displaced = np.where(run_starts(parent), end, np.roll(start[leader_so_far(parent, closes - start)], 1))
    windows.end[child] = np.minimum(end, displaced)
    return windows


def critical_in_trace(forest: Forest, in_parent: Windows, wanted: Bools) -> Windows:
    """When each wanted span, or something under it, is on the path of its trace's main root."""
    roots = np.flatnonzero((forest.parent < 0) & wanted & ~forest.from_agent)
    main = roots[
        best_of_each(forest.trace[roots], ~forest.orphan[roots], forest.duration[roots], -forest.start[roots])
    ]
    end = np.where(flagged(forest.size, main), forest.end, in_parent.end)
    parent = np.where(wanted, forest.parent, -1)
    return Windows(fold_upward(parent, in_parent.start, np.maximum), fold_upward(parent, end, np.minimum))
