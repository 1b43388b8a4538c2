"""How much sooner the requests above a gap would end without it.

Each call is shortened by a finding's gaps, but only until parallel work holds it up.
"""

import numpy as np

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    group_rows,
    leader_so_far,
    pick,
    run_starts,
    sort_by,
    sum_by,
)
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Gaps

MAX_DEPTH = 256  # the walk goes level by level


class _Clusters:
    """Runs of overlapping siblings. Their parent goes on only when the last of a run has ended."""

    def __init__(self, forest: Forest, awaited_until: Ints, wanted: Bools) -> None:
        children = np.flatnonzero(forest.covers & wanted)
        children = children[sort_by(forest.parent[children], forest.start[children])]
        parent, start = forest.parent[children], forest.start[children]
        end = np.minimum(awaited_until[children], forest.end[parent])
        opens = run_starts(parent) | (start >= np.roll(end[leader_so_far(parent, end)], 1))
        order = sort_by(np.cumsum(opens), -end)

        # A span's place is in this order: by cluster, and the last to end first.
        self.span, self.end = children[order], end[order]
        self.first = np.maximum.accumulate(np.where(opens, np.arange(len(opens)), 0))
        self.start = np.maximum(start, forest.start[parent])[self.first]
        self.place = np.full(forest.size, -1)
        self.place[self.span] = np.arange(len(order))
        self._unclipped_end = awaited_until[self.span]

    def pass_up(self, site: Ints, span: Ints, saved: Ints) -> tuple[Ints, Ints, Ints]:
        """For each site and cluster: the site, a span of the cluster, and how much sooner it would end."""
        order = sort_by(site, self.place[span])
        site, place, saved = site[order], self.place[span[order]], saved[order]
        opens = run_starts(site, self.first[place])
        heads, group = np.flatnonzero(opens), np.cumsum(opens) - 1
        first = self.first[place[heads]]
        shortened_end = np.maximum.reduceat(self._unclipped_end[place] - saved, heads)

        # The sibling that ends last among those that gain nothing still holds the parent up.
        is_in_front = place - self.first[place] == np.arange(len(place)) - heads[group]
        unchanged = first + np.bincount(group[is_in_front], minlength=len(heads))
        unchanged[unchanged >= len(self.first)] = -1
        unchanged[pick(self.first, unchanged, -1) != first] = -1
        new_end = np.maximum(shortened_end, np.where(unchanged >= 0, self.end[unchanged], self.start[first]))
        return site[heads], self.span[first], np.maximum(self.end[first] - new_end, 0)


def savings(
    forest: Forest, gaps: Gaps, rows: Ints, site: Ints, depth: Ints, wanted: Bools
) -> tuple[Ints, Ints, Ints]:
    """Site, entry span, and how much shorter that span would be without the site's gaps.

    `site` and `depth` are those of the gaps' `rows`.
    The spans above one, and their siblings, must be `wanted`.
    """
    clusters = _Clusters(forest, gaps.awaited_until, wanted)
    owner, duration = gaps.extent.owner[rows], gaps.duration[rows]
    empty: Ints = np.empty(0, dtype=np.int64)
    sites, spans, saved = empty, empty, empty
    found = [(sites, spans, saved)]
    for level in range(int(depth.max(initial=-1)), -1, -1):
        here = depth == level
        sites = np.concatenate([sites, site[here]])
        spans = np.concatenate([spans, owner[here]])
        group, member = group_rows(sites, spans)
        saved = sum_by(group, np.concatenate([saved, duration[here]]), len(member))
        sites, spans = sites[member], spans[member]

        counts = forest.is_entry[spans] & (saved > 0)
        found.append((sites[counts], spans[counts], saved[counts]))
        rises = forest.covers[spans] & (saved > 0)
        sites, spans, saved = sites[rises], spans[rises], saved[rises]
        if len(spans):
            sites, spans, saved = clusters.pass_up(sites, spans, saved)
            spans = forest.parent[spans]
    sites, spans, saved = (np.concatenate(column) for column in zip(*found, strict=True))
    return sites, spans, saved
