"""Finds the gaps in spans' own time. Each is made of pieces: one, or several if it is scattered.

The agent's spans never cover, so a gap is the same with or without them. Under an otherwise childless span
they make it a `whole` gap if they last the minimum or half the span: a 2 ms wait does not turn a long
computation into a gap. A wait with no calling span lies under its `send` span, and is a `whole` gap of its
own length. A span with `otel_gap.position` makes an `inside` gap, or explains a `scattered` one.
"""

from dataclasses import dataclass, replace

import numpy as np

from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    best_of_each,
    flagged,
    group_rows,
    run_ends,
    run_starts,
    sort_by,
    sum_by,
)
from otel_gap.analysis.coverage import POSITIONS, Coverage, Stretches
from otel_gap.analysis.evidence import Evidence
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.producers import Producers
from otel_gap.conventions import SCATTERED_MIN_SHARE, Position
from otel_gap.span_table import Kind

_WAITED_SHARE = 0.9  # of a send's span, during which its parent must stand still
_MIN_REPEATS_FOR_N_PLUS_ONE = 5
_QUERY = r"(?i)^(select|insert|update|delete|get|post|put|http)\b|\b(query|db_query)$"


@dataclass(frozen=True)
class Gaps:
    """The gaps of a forest, as arrays, with the pieces that they are made of."""

    pieces: Stretches  # in order of owner and start
    of_piece: Ints  # each piece's gap
    extent: Stretches  # each gap from its first piece to its last
    duration: Ints  # the sum of its pieces
    awaited_until: Ints  # for each span, its end; or sooner, where its parent went on just before the ack

    def __len__(self) -> int:
        return len(self.duration)


@dataclass(frozen=True)
class Repeats:
    """For each scattered gap, the child that occurs most in its span."""

    child: Ints  # one of them; -1 in other gaps
    count: Ints
    n_plus_one: Bools  # they are calls, made one after another


def find_gaps(
    forest: Forest, coverage: Coverage, evidence: Evidence, producers: Producers, min_ns: int
) -> Gaps:
    uncovered = coverage.uncovered
    is_leaf = coverage.childless & ~forest.from_agent & (forest.duration >= min_ns)
    is_whole = is_leaf & (forest.does_work | evidence.fills_span(min_ns))
    whole = np.flatnonzero(is_whole)
    waits_seen = evidence.waits_inside(is_leaf & ~is_whole, min_ns)
    unexplained_leaf = is_leaf & ~is_whole & ~flagged(forest.size, waits_seen.owner)
    acks, parent_goes_on = _waits_for_ack(
        forest, coverage, unexplained_leaf & producers.is_kafka & producers.ends_on_ack, min_ns
    )
    awaited_until = forest.end.copy()
    awaited_until[acks.owner] = np.minimum(acks.end, parent_goes_on)
    pieces = uncovered.take(uncovered.duration >= min_ns).joined(
        Stretches.at(Position.WHOLE, whole, forest.start[whole], forest.end[whole]),
        _scattered(forest, uncovered, min_ns),
        waits_seen,
        acks,
        evidence.waits_after_send(min_ns),
    )
    pieces = pieces.take(sort_by(pieces.owner, pieces.start))

    is_scattered = pieces.is_at(Position.SCATTERED)
    of_piece, member = group_rows(pieces.owner, np.where(is_scattered, -1, np.arange(len(pieces))))
    one = pieces.take(member)
    np.minimum.at(one.start, of_piece, pieces.start)
    np.maximum.at(one.end, of_piece, pieces.end)
    one.after[is_scattered[member]] = one.before[is_scattered[member]] = -1
    return Gaps(pieces, of_piece, one, sum_by(of_piece, pieces.duration, len(member)), awaited_until)


def _scattered(forest: Forest, uncovered: Stretches, min_ns: int) -> Stretches:
    short = np.where(uncovered.duration < min_ns, uncovered.duration, 0)
    total = sum_by(uncovered.owner, short, forest.size)
    adds_up = (total >= min_ns) & (total >= forest.duration * SCATTERED_MIN_SHARE)
    pieces = uncovered.take(np.flatnonzero((short > 0) & adds_up[uncovered.owner]))
    return replace(pieces, position=np.full(len(pieces), POSITIONS.index(Position.SCATTERED), np.int8))


def _waits_for_ack(
    forest: Forest, coverage: Coverage, lasts_until_ack: Bools, min_ns: int
) -> tuple[Stretches, Ints]:
    """The sends whose parents did nothing else until the ack had all but come, and when each went on."""
    place = np.flatnonzero(lasts_until_ack[coverage.child])
    child, parent, start, end = (
        each[place] for each in (coverage.child, coverage.parent, coverage.start, coverage.end)
    )
    next_start = np.roll(coverage.start, -1)[place]
    goes_on = np.where(run_ends(coverage.parent)[place], forest.end[parent], next_start)
    # Of the sends of one batch, which begin in the same instant, the last stands for all.
    began_with_other_work = (
        ~run_starts(coverage.parent, coverage.start)[place] & ~lasts_until_ack[coverage.child[place - 1]]
    )
    waited = (
        (goes_on - forest.start[child] >= forest.duration[child] * _WAITED_SHARE)
        & (end - start >= min_ns)
        & ~began_with_other_work
    )
    return Stretches.at(Position.INSIDE, child[waited], start[waited], end[waited]), goes_on[waited]


def find_repeats(forest: Forest, coverage: Coverage, gaps: Gaps) -> Repeats:
    scattered = np.flatnonzero(gaps.extent.is_at(Position.SCATTERED))
    place = np.flatnonzero(flagged(forest.size, gaps.extent.owner[scattered])[coverage.parent])
    child, parent = coverage.child[place], coverage.parent[place]
    group, member = group_rows(parent, forest.operation.codes[child])
    count = np.bincount(group, minlength=len(member))
    most = best_of_each(parent[member], count, -forest.operation.codes[child[member]])

    is_call = (
        forest.is_a(Kind.CLIENT)
        | ((forest.labels("peer_system").codes >= 0) & ~forest.is_a(Kind.PRODUCER))
        | ~forest.in_parents_service
        | forest.name.matching(_QUERY, flagged(forest.size, child))
    )
    in_turn = np.bincount(group[is_call[child] & ~coverage.runs_beside[place]], minlength=len(member))
    repeats = Repeats(np.full(len(gaps), -1), np.zeros(len(gaps), np.int64), np.zeros(len(gaps), bool))
    repeats.child[scattered], repeats.count[scattered] = child[member[most]], count[most]
    repeats.n_plus_one[scattered] = ((in_turn >= _MIN_REPEATS_FOR_N_PLUS_ONE) & (2 * in_turn >= count))[most]
    return repeats


def longest_short_stretch(forest: Forest, coverage: Coverage, selected: Bools, min_ns: int) -> int:
    """The longest that would be a gap if the minimum were lower; 0 if there is none."""
    uncovered = coverage.uncovered
    leaves = selected & coverage.childless & forest.does_work & ~forest.from_agent
    lengths = np.concatenate([uncovered.duration[selected[uncovered.owner]], forest.duration[leaves]])
    return int(lengths.max(initial=0, where=lengths < min_ns))
