"""Names each gap's cause: from the agent's evidence where there is some, else from the trace's shape."""

from dataclasses import dataclass

import numpy as np

from otel_gap import conventions
from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    count_before,
    expand_ranges,
    flagged,
    pick,
    sort_by,
    union_length,
)
from otel_gap.analysis.evidence import BASES, CAUSES, Testimony
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import MOST_OVERLAPS, Stretches
from otel_gap.conventions import Basis, Cause
from otel_gap.span_table import UNKNOWN_SERVICE, Kind

# The scopes whose producer span lasts until the ack, so that no wait for it can follow.
_ENDS_ON_ACK = ("io.opentelemetry.kafka-clients", "@opentelemetry/instrumentation-kafkajs")
_MOST_GENERATIONS = 32  # between a gap's span and the descendant that explains it


@dataclass(frozen=True)
class Verdicts:
    """One row for each stretch."""

    cause: Ints
    basis: Ints
    explained_ns: Ints  # 0 where nothing was seen to fill the gap
    peer: Ints  # the child in another service, for `transit`; else -1
    producer: Ints  # the span that knows the broker and partition, for a wait after a send; else -1


def judge(forest: Forest, stretches: Stretches, testimony: Testimony) -> Verdicts:
    after, duration = stretches.after, stretches.duration
    is_kafka, may_wait = _producers(forest)
    waited = pick(may_wait, after, False) & ~testimony.saw_kafka_wait
    orphans = _time_of_orphans(forest, stretches)
    outliving = _time_of_outliving_descendants(forest, stretches)
    peer = _remote_neighbour(forest, stretches)
    nothing = np.zeros(len(stretches), dtype=np.int64)

    # The first rule that holds decides.
    rules = [
        (pick(forest.never_ended, after, False), Cause.MISSING_SPANS, nothing),
        (waited & pick(is_kafka, after, False), Cause.KAFKA_WAIT, nothing),
        (waited, Cause.MESSAGING_WAIT, nothing),
        (orphans >= duration - orphans, Cause.MISSING_SPANS, orphans),
        (outliving >= duration - outliving, Cause.ASYNC_CHILD, outliving),
        (peer >= 0, Cause.TRANSIT, nothing),
        (orphans > 0, Cause.MISSING_SPANS, orphans),
    ]
    undecided = testimony.cause == CAUSES.index(Cause.UNKNOWN)
    holds = [undecided & condition for condition, _, _ in rules]
    cause = np.select(holds, [CAUSES.index(cause) for _, cause, _ in rules], testimony.cause)
    after_send = np.isin(cause, [CAUSES.index(Cause.KAFKA_WAIT), CAUSES.index(Cause.MESSAGING_WAIT)])
    return Verdicts(
        cause=cause,
        basis=np.where(np.any(holds, axis=0), BASES.index(Basis.INFERRED), testimony.basis),
        explained_ns=np.select(holds, [explained for _, _, explained in rules], testimony.explained_ns),
        peer=np.where(cause == CAUSES.index(Cause.TRANSIT), peer, -1),
        producer=np.where(after_send, np.where(undecided, after, testimony.witness), -1),
    )


def _producers(forest: Forest) -> tuple[Bools, Bools]:
    """Which spans are Kafka's, and which are producers that their parent may have waited for unseen."""
    system, scope = forest.labels("messaging_system"), forest.labels("scope")
    is_kafka = system.where("kafka".__eq__) | ((system.codes < 0) & scope.where(lambda name: "kafka" in name))
    agent_children = forest.from_agent & (forest.parent >= 0) & ~forest.named(conventions.GAP_SPAN)
    watched = forest.has_detail(conventions.KAFKA_WATCHED) | flagged(
        forest.size, forest.parent[agent_children]
    )
    may_wait = (
        forest.is_a(Kind.PRODUCER)
        & forest.ended
        & (forest.service.codes == forest.service.codes[forest.parent])
        & ~scope.where(lambda name: name.startswith(_ENDS_ON_ACK))
        & ~watched
    )
    return is_kafka, may_wait


def _remote_neighbour(forest: Forest, stretches: Stretches) -> Ints:
    """The child beside each gap that is in another service; -1 if neither is, or if they name two peers."""
    service = np.where(forest.service.where(UNKNOWN_SERVICE.__eq__), -1, forest.service.codes)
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
        MOST_OVERLAPS,
    )
    orphan, owner = orphans[item], stretches.owner[stretch]
    could_descend = (orphan != forest.root[owner]) & (forest.end[orphan] <= forest.end[owner])
    orphan, stretch = orphan[could_descend], stretch[could_descend]
    end = np.minimum(forest.end[orphan], stretches.end[stretch])
    return union_length(stretch, forest.start[orphan], end, len(stretches))


def _time_of_outliving_descendants(forest: Forest, stretches: Stretches) -> Ints:
    """The part of each gap in which a descendant in the same service ran on after its own parent."""
    service = forest.service.codes
    local = (service == service[forest.parent]) & ~forest.consumes_parent & ~forest.from_agent
    up = np.where(local, forest.parent, -1)
    span = np.flatnonzero((up >= 0) & (forest.end > forest.end[forest.parent]))
    ancestor, has_gap = up[span], flagged(forest.size, stretches.owner)
    spans, owners = [], []
    for _ in range(_MOST_GENERATIONS):
        # A detached child is its parent's word that it does not wait.
        climbs = up[ancestor] >= 0
        span, below = span[climbs], ancestor[climbs]
        ancestor = up[below]
        explains = has_gap[ancestor] & ~forest.detached[below]
        spans.append(span[explains])
        owners.append(ancestor[explains])
    span = np.concatenate(spans)
    _, stretch, start, end = stretches.overlaps(np.concatenate(owners), forest.start[span], forest.end[span])
    return union_length(stretch, start, end, len(stretches))
