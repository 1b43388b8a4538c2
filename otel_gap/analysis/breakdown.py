"""Gives every instant on an entry span's critical path a label, and sums them for each endpoint.

A call is named by its peer; by its system where the peer is absent, `localhost` or an IP address; and with
neither, by its span. A gap that a filter leaves out keeps its cause here.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    flagged,
    fold_upward,
    group_rows,
    pick,
    sum_by,
    top_ancestor,
    with_ancestors,
)
from otel_gap.analysis.columns import Labels
from otel_gap.analysis.coverage import Coverage
from otel_gap.analysis.critical_path import Windows
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Gaps
from otel_gap.analysis.impact import MAX_DEPTH
from otel_gap.span_table import Kind

WORK, SHORT_GAPS, CALL = "work", "short-gaps", "call"
_USUAL = [SHORT_GAPS, WORK]  # by whether a span is childless
_BAND_BITS = 7  # so that durations within 1.6% of each other can share a band
# Such an address says less than the name of the system behind it.
_NAMELESS = r"^(localhost|\d+(\.\d+){3}|\[?[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*\]?)(:\d+)?$"


@dataclass(frozen=True)
class GapLabels:
    """What the breakdown needs to know of each gap."""

    cause: Labels
    hidden: Bools  # it counts as hidden time
    provisional: Bools  # a later stage may change its cause


@dataclass(frozen=True)
class _Segments:
    """Labelled intervals, each on the critical path of one entry span."""

    entry: Ints
    start: Ints
    end: Ints
    code: Ints  # of the label; odd if the interval is taken away from that label

    def within(self, entry: Ints, start: Ints, end: Ints) -> Self:
        start, end = np.maximum(self.start, start), np.minimum(self.end, end)
        rows = np.flatnonzero((end > start) & (entry >= 0))
        return type(self)(entry[rows], start[rows], end[rows], self.code[rows])


def duration_band(duration: Ints) -> Ints:
    """A duration with only its leading bits. Time is summed by band, so that no row is kept for each call."""
    dropped = np.maximum(np.frexp(duration)[1] - _BAND_BITS, 0)
    band: Ints = duration >> dropped << dropped
    return band


def time_by_label(
    forest: Forest, coverage: Coverage, in_parent: Windows, gaps: Gaps, labels: GapLabels, endpoint: Labels
) -> pa.Table:
    """The `ns` and `hidden_ns` of each `endpoint`, `band` and `label`, and `gap` if the label is provisional.

    `endpoint` has a row for each span, and is null for all but the entry spans that count.
    """
    usual = _usual_labels(forest, coverage)
    kind_of_gap, one_gap = group_rows(
        labels.cause.codes,
        labels.hidden.astype(np.int8),
        np.where(labels.provisional, np.arange(len(gaps)), -1),
    )
    entries = np.flatnonzero(endpoint.codes >= 0)
    band = duration_band(forest.duration[entries])
    of_entry, one_entry = group_rows(endpoint.codes[entries], np.unique(band, return_inverse=True)[1])
    group = np.full(forest.size, -1)
    group[entries] = of_entry

    # The time of a gap in a childless span is taken from the label that the span has otherwise.
    leaves, pieces = np.flatnonzero(coverage.childless), gaps.pieces
    in_leaves = pieces.take(coverage.childless[pieces.owner])
    of_gaps = len(usual.texts) + kind_of_gap[gaps.of_piece]
    segments = _Segments(
        np.concatenate([leaves, pieces.owner, in_leaves.owner]),
        np.concatenate([forest.start[leaves], pieces.start, in_leaves.start]),
        np.concatenate([forest.end[leaves], pieces.end, in_leaves.end]),
        np.concatenate([usual.codes[leaves] * 2, of_gaps * 2, usual.codes[in_leaves.owner] * 2 + 1]),
    )
    (summed, code, ns), too_deep = _sum_upward(forest, in_parent, segments, group)
    ns = np.where(code & 1, -ns, ns)

    # Short gaps are half of all segments, so they are not followed: they are what is left.
    count = len(one_entry)
    left = sum_by(of_entry, forest.duration[entries], count) - sum_by(summed, ns, count)
    code_of_left = np.where(
        flagged(count, of_entry[too_deep[entries]]), _USUAL.index(WORK), _USUAL.index(SHORT_GAPS)
    )
    group, code, ns = _summed(
        np.concatenate([summed, np.arange(count)]),
        np.concatenate([code >> 1, code_of_left]),
        np.concatenate([ns, left]),
    )

    gap = pick(one_gap, np.maximum(code - len(usual.texts), -1), -1)
    label = labels.cause.at(gap).otherwise(Labels(np.where(gap < 0, code, -1), usual.texts).pruned())
    return pa.table(
        {
            "endpoint": endpoint.at(entries[one_entry[group]]).to_arrow(),
            "band": band[one_entry[group]],
            "label": label.to_arrow(),
            "gap": np.where(pick(labels.provisional, gap, False), gap, -1).astype(np.int64),
            "ns": ns,
            "hidden_ns": np.where(pick(labels.hidden, gap, False), ns, 0),
        }
    )


def _usual_labels(forest: Forest, coverage: Coverage) -> Labels:
    """The label of each span's own time, where that is in no gap."""
    system, address = forest.labels("peer_system"), forest.labels("peer_address")
    calls = coverage.childless & (
        forest.is_a(Kind.CLIENT)
        | forest.is_a(Kind.PRODUCER)
        | forest.polls
        | ((system.codes >= 0) & ~forest.does_work)
    )
    is_named = (address.codes >= 0) & ~(address.matching(_NAMELESS) & (system.codes >= 0))
    peer = address.only(is_named).otherwise(system).only(calls)
    peer = peer.otherwise(forest.operation.only(calls & (peer.codes < 0)).pruned())
    texts = [pa.array(_USUAL), pc.binary_join_element_wise(CALL, peer.texts, " ")]
    return Labels(np.where(calls, peer.codes + len(_USUAL), coverage.childless), pa.concat_arrays(texts))


def _sum_upward(
    forest: Forest, in_parent: Windows, segments: _Segments, group: Ints
) -> tuple[tuple[Ints, Ints, Ints], Bools]:
    """Group, code and time, of the segments as they lie on the path of each entry span above them.

    Also the entry spans that some segment lay too far below to reach.
    """
    # First to the nearest entry span, in one step; then from one entry span to the next.
    up = np.where(forest.is_entry | ~forest.covers, -1, forest.parent)
    nearest = top_ancestor(up)
    nearest = np.where(forest.is_entry[nearest], nearest, -1)
    opens = fold_upward(up, np.where(up < 0, forest.start, in_parent.start), np.maximum)
    closes = fold_upward(up, np.where(up < 0, forest.end, in_parent.end), np.minimum)
    segments = segments.within(nearest[segments.entry], opens[segments.entry], closes[segments.entry])

    above = np.where(forest.covers, nearest[forest.parent], -1)
    opens = np.maximum(in_parent.start, opens[forest.parent])
    closes = np.minimum(in_parent.end, closes[forest.parent])
    sums = []
    for _ in range(MAX_DEPTH):
        entry = segments.entry
        sums.append(_summed(group[entry], segments.code, segments.end - segments.start))
        segments = segments.within(above[entry], opens[entry], closes[entry])
        if not len(segments.entry):
            break
    group, code, ns = map(np.concatenate, zip(*sums, strict=True))
    return (group, code, ns), with_ancestors(above, np.unique(segments.entry))


def _summed(group: Ints, code: Ints, ns: Ints) -> tuple[Ints, Ints, Ints]:
    pair, member = group_rows(group, code)
    total = sum_by(pair, ns, len(member))
    kept = (total != 0) & (group[member] >= 0)
    return group[member[kept]], code[member[kept]], total[kept]
