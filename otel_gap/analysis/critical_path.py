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
from otel_gap.analysis.forest import Forest


@dataclass(frozen=True)
class Windows:
    """One stretch of time for each span; empty where the end is not after the start."""

    start: Ints
    end: Ints


def critical_in_parent(forest: Forest, wanted: Bools) -> Windows:
    """When each wanted span is the child that its parent waits for. Siblings must be wanted together."""
    children = np.flatnonzero(forest.covers & wanted)
    parent = forest.parent[children]
    start = np.maximum(forest.start[children], forest.start[parent])
    end = np.minimum(forest.end[children], forest.end[parent])
    order = sort_by(parent, -end, start, forest.name.codes[children])
    children, parent, start, end = children[order], parent[order], start[order], end[order]

    # A child is critical until the first of the siblings that end later begins.
    displaced = np.where(run_starts(parent), end, np.roll(start[leader_so_far(parent, -start)], 1))
    windows = Windows(forest.start.copy(), forest.start.copy())
    windows.start[children], windows.end[children] = start, np.minimum(end, displaced)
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
