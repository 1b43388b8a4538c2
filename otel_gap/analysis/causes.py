"""Names each gap's cause: from the evidence where there is some, else from the trace's shape."""

from dataclasses import dataclass

import numpy as np

from otel_gap.analysis.arrays import (
    Bools,
    Floats,
    Ints,
    best_of_each,
    count_before,
    expand_ranges,
    flagged,
    group_rows,
    pick,
    sort_by,
    sum_by,
    union_length,
)
from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.coverage import MAX_OVERLAPS, Stretches
from otel_gap.analysis.evidence import BASES, CAUSES, UNKNOWN, Evidence, GapEvidence, sum_known
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Gaps
from otel_gap.analysis.producers import Producers
from otel_gap.conventions import Basis, Cause, Phase, Position
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

_MAX_GENERATIONS = 32  # between a gap's span and the descendant that explains it
_AFTER_SEND = [CAUSES.index(Cause.KAFKA_WAIT), CAUSES.index(Cause.MESSAGING_WAIT)]


@dataclass(frozen=True)
class GapCauses:
    """Each gap's cause and what it rests on, as arrays with one row for each gap."""

    cause: Ints  # index into CAUSES
    basis: Ints  # index into BASES
    explained_ns: Ints  # 0 where nothing was seen to fill the gap
    peer: Ints  # the child in another service, for `transit`; else -1
    producer: Ints  # the span that knows the broker and partition, for a wait for a send; else -1
    evidence: Ints  # the row of the evidence table that says most about the cause, or -1
    watched: Bools  # live gaps were on
    phases_ms: dict[Phase, Floats]


def find_causes(forest: Forest, gaps: Gaps, evidence: Evidence, producers: Producers) -> GapCauses:
    """Each piece is judged alone, and a gap takes the cause and peer that have at least half of its time."""
    pieces, gap, seen = gaps.pieces, gaps.of_piece, evidence.weigh(gaps.pieces)
    cause, basis, explained, peer = _judge(forest, pieces, seen, producers)
    claim, one_piece = group_rows(gap, cause, pick(forest.service_number, peer, -1))
    length = sum_by(claim, pieces.duration, len(one_piece))
    is_half = length >= gaps.duration[gap[one_piece]] - length
    known = is_half & (cause[one_piece] != UNKNOWN)
    # Claims are numbered by cause and peer, so a tie breaks alike in any input.
    strongest = best_of_each(gap[one_piece], known, is_half, length)
    counted = np.flatnonzero(flagged(len(one_piece), strongest)[claim])
    main = counted[best_of_each(gap[counted], seen.row[counted] >= 0, pieces.duration[counted])]

    upheld = is_half[strongest]
    cause, row = np.where(upheld, cause[main], UNKNOWN), np.where(upheld, seen.row[main], -1)
    sender = np.where(pieces.is_at(Position.INSIDE), pieces.owner, pieces.after)[main]
    sender = np.where(seen.cause[main] == UNKNOWN, sender, pick(to_numpy(evidence.table["origin"]), row, -1))
    return GapCauses(
        cause=cause,
        basis=np.where(upheld, basis[main], BASES.index(Basis.NONE)),
        explained_ns=sum_by(gap[counted], explained[counted], len(gaps)),
        peer=np.where(upheld, peer[main], -1),
        producer=np.where(np.isin(cause, _AFTER_SEND), sender, -1),
        evidence=row,
        watched=flagged(len(gaps), gap[seen.watched]),
        phases_ms={
            phase: np.where(upheld, sum_known(gap[counted], ms[counted], len(gaps)), np.nan)
            for phase, ms in seen.phases_ms.items()
        },
    )


def _judge(
    forest: Forest, pieces: Stretches, seen: GapEvidence, producers: Producers
) -> tuple[Ints, Ints, Ints, Ints]:
    """Each piece's cause, basis, explained time and peer."""
    after, duration = pieces.after, pieces.duration
    is_inside = pieces.is_at(Position.INSIDE)
    waited = pick(producers.may_be_waited_for, after, False) & ~seen.saw_kafka_wait
    orphans = np.where(is_inside, 0, _time_of_orphans(forest, pieces))
    outliving = _time_of_outliving_descendants(forest, pieces)
    peer = _remote_neighbour(forest, pieces)
    nothing = np.zeros(len(pieces), dtype=np.int64)

    # The first rule that holds decides.
    rules = [
        (is_inside & producers.ends_on_ack[pieces.owner] & ~seen.watched, Cause.KAFKA_WAIT, nothing),
        (pick(forest.never_ended, after, False), Cause.MISSING_SPANS, nothing),
        (waited & pick(producers.is_kafka, after, False), Cause.KAFKA_WAIT, nothing),
        (waited, Cause.MESSAGING_WAIT, nothing),
        (orphans >= duration - orphans, Cause.MISSING_SPANS, orphans),
        (outliving >= duration - outliving, Cause.ASYNC_CHILD, outliving),
        (peer >= 0, Cause.TRANSIT, nothing),
        (orphans > 0, Cause.MISSING_SPANS, orphans),
    ]
    holds = [(seen.cause == UNKNOWN) & condition for condition, _, _ in rules]
    cause = np.select(holds, [CAUSES.index(cause) for _, cause, _ in rules], seen.cause)
    return (
        cause,
        np.where(np.any(holds, axis=0), BASES.index(Basis.INFERRED), seen.basis),
        np.select(holds, [explained for _, _, explained in rules], seen.explained_ns),
        np.where(cause == CAUSES.index(Cause.TRANSIT), peer, -1),
    )


def _remote_neighbour(forest: Forest, stretches: Stretches) -> Ints:
    """The child beside each gap that is in another service; -1 if neither is, or if they name two peers."""
    service = np.where(forest.service.is_in(UNKNOWN_SERVICE), -1, forest.service_number)
    own = service[stretches.owner]
    after, before = pick(service, stretches.after, -1), pick(service, stretches.before, -1)
    after_remote, before_remote = ((side >= 0) & (own >= 0) & (side != own) for side in (after, before))
    return np.select(
        [after_remote & before_remote & (after != before), before_remote, after_remote],
        [-1, stretches.before, stretches.after],
        -1,
    )


def _time_of_orphans(forest: Forest, stretches: Stretches) -> Ints:
    """The time of the spans that begin in each gap and whose parents are not in the export."""
    # Nobody waits for a consumer, so its lost producer explains nothing.
    orphans = np.flatnonzero(forest.orphan & ~forest.is_a(Kind.CONSUMER) & ~forest.detached)
    orphans = orphans[sort_by(forest.trace[orphans], forest.start[orphans])]
    keys, trace = (forest.trace[orphans], forest.start[orphans]), forest.trace[stretches.owner]
    stretch, item = expand_ranges(
        count_before(*keys, trace, stretches.start, inclusive=False),
        count_before(*keys, trace, stretches.end, inclusive=False),
        MAX_OVERLAPS,
    )
    orphan, owner = orphans[item], stretches.owner[stretch]
    could_descend = (orphan != forest.root[owner]) & (forest.end[orphan] <= forest.end[owner])
    orphan, stretch = orphan[could_descend], stretch[could_descend]
    end = np.minimum(forest.end[orphan], stretches.end[stretch])
    return union_length(stretch, forest.start[orphan], end, len(stretches))


def _time_of_outliving_descendants(forest: Forest, stretches: Stretches) -> Ints:
    """The part of each gap in which a descendant in the same service ran on after its own parent."""
    local = forest.in_parents_service & ~forest.consumes_parent & ~forest.from_agent
    up = np.where(local, forest.parent, -1)
    span = np.flatnonzero((up >= 0) & (forest.end > forest.end[forest.parent]))
    ancestor, has_gap = up[span], flagged(forest.size, stretches.owner)
    spans, owners = [], []
    for _ in range(_MAX_GENERATIONS):
        # A detached child is its parent's word that it does not wait.
        climbs = up[ancestor] >= 0
        span, below = span[climbs], ancestor[climbs]
        ancestor = up[below]
        explains = has_gap[ancestor] & ~forest.detached[below]
        spans.append(span[explains])
        owners.append(ancestor[explains])
        if not len(span):
            break
    span = np.concatenate(spans)
    _, stretch, start, end = stretches.overlaps(np.concatenate(owners), forest.start[span], forest.end[span])
    return union_length(stretch, start, end, len(stretches))
