"""Sets one process's timeline against its spans, and gives rows of the evidence table."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import (
    NS_PER_MS,
    Bools,
    Floats,
    Ints,
    count_before,
    group_rows,
    leader_so_far,
    members,
    pick,
    run_ends,
    run_starts,
    sort_by,
    sum_by,
    union_length,
)
from otel_gap.analysis.columns import Labels
from otel_gap.analysis.coverage import Coverage, Stretches
from otel_gap.analysis.evidence import CAUSES, SCHEMA, UNKNOWN
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Gaps
from otel_gap.analysis.producers import Producers
from otel_gap.analysis.recorded.activities import Activity
from otel_gap.analysis.recorded.descriptions import DESCRIBED, describe
from otel_gap.analysis.recorded.threads import MIN_SAMPLES, Overlaps, SpanThreads
from otel_gap.analysis.recorded.timeline import NEVER, Timeline
from otel_gap.conventions import Cause, Detail, Position, Unseen
from otel_gap.recording import Event
from otel_gap.span_table import Kind
from otel_gap.waits.jvm import KAFKA_ACK

_MAX_HOLE_NS = 25 * NS_PER_MS  # between two waits that are one gap: a little over the default threshold
_WAKING_NS = (-5 * NS_PER_MS, 50 * NS_PER_MS)  # from the end of a send's span to that of the wait for it
_MIN_SAMPLED_SHARE = 0.6  # of a scattered gap: more than half, since samples only estimate it
_MIN_SHARE_IF_LOST = 0.25  # the same, where samples are lost and no wait was seen
_SETTING_UP = (Detail.DNS, Detail.CONNECT, Detail.TLS)
_IN_PROCESS_DATABASES = ("h2", "h2database", "hsqldb", "derby", "sqlite", "duckdb")
REASONS = list(Unseen)


class Verdicts(NamedTuple):
    """What a recording says of each gap besides its cause, as arrays."""

    gap: Ints
    gc_ms: Floats  # NaN where the recording cannot rule a pause out
    reason: Ints  # into `REASONS`: why the gap is `unknown`, if it is


class TimelineJoin:
    """One process's recorded events, set against its spans and gaps. `owns` marks the process's spans."""

    def __init__(
        self,
        forest: Forest,
        coverage: Coverage,
        producers: Producers,
        timeline: Timeline,
        owns: Bools,
        min_ns: int,
    ) -> None:
        self._forest, self._coverage, self._timeline = forest, coverage, timeline
        self.owns, self._min_ns = owns, min_ns
        self._long = owns & (forest.duration >= min_ns) & ~forest.from_agent
        self._threads = SpanThreads(forest, timeline, np.flatnonzero(self._long), coverage.childless)
        self._until_ack = producers.is_kafka & producers.ends_on_ack
        self._calls_peer = forest.is_a(Kind.CLIENT) | forest.is_a(Kind.PRODUCER)
        self._calls_peer &= ~forest.labels("peer_system").is_in(*_IN_PROCESS_DATABASES)

    def _seen(self, stretches: Stretches) -> tuple[Overlaps, Ints]:
        """What was seen in these stretches, and the number of each one's activity."""
        forest, timeline, activities = self._forest, self._timeline, self._timeline.activities
        found = self._threads.overlaps(stretches)
        # A wait for Kafka is a send's, even if a call that began later is still open.
        for_kafka = activities.each(
            timeline.activity(found.event), lambda each: each.cause is Cause.KAFKA_WAIT
        )
        found = found.take(~(for_kafka & forest.is_a(Kind.CLIENT)[stretches.owner[found.stretch]]))
        found = self._threads.with_lost_samples(stretches, self._threads.innermost(stretches, found))
        found = self._threads.with_pauses(stretches, found)
        activity = timeline.activity(found.event)

        # Spring and others hand the ack on through a future of their own, which ends with the send's span.
        owner = stretches.owner[found.stretch]
        woke = pick(timeline.end, found.event, 0) - (forest.end - forest.shift)[owner]
        on_ack = self._until_ack[owner] & (woke >= _WAKING_NS[0]) & (woke <= _WAKING_NS[1])
        activity[on_ack] = activities.each(
            activity[on_ack], lambda each: activities.number(_on_ack(each)), int
        )
        return found, activity

    def _is_own_work(self, owner: Ints, activity: Ints) -> Bools:
        of_call, of_other = (
            self._timeline.activities.each(activity, partial(_is_own_work, calls_peer=calls_peer))
            for calls_peer in (True, False)
        )
        return np.where(self._calls_peer[owner], of_call, of_other)

    def inside(self) -> pa.Table:
        forest, uncovered = self._forest, self._coverage.uncovered
        leaves = np.flatnonzero(self._long & self._coverage.childless)
        stretches = Stretches.at(Position.INSIDE, leaves, forest.start[leaves], forest.end[leaves]).joined(
            uncovered.take(self.owns[uncovered.owner] & (uncovered.duration >= self._min_ns))
        )
        found, activity = self._seen(stretches)
        owner = stretches.owner[found.stretch]
        wanted = (found.stretch < len(leaves)) & ~(forest.does_work | forest.long_by_design)[owner]
        is_own_work = self._is_own_work(owner, activity)
        found = found.take(wanted & ~is_own_work & ~self._cost_nothing(found, is_own_work))

        found = found.take(sort_by(found.stretch, found.start))
        end = found.end[leader_so_far(found.stretch, found.end)]
        opens = run_starts(found.stretch) | (found.start > np.roll(end, 1) + _MAX_HOLE_NS)
        run = np.cumsum(opens) - 1
        start, end = found.start[opens], end[run_ends(run)]
        seen = union_length(run, found.start, found.end, len(start))
        kept = (seen >= self._min_ns) & (2 * seen >= end - start)
        position = pa.array([Position.INSIDE] * int(kept.sum()), pa.string())
        span = stretches.owner[found.stretch[opens]][kept]
        return _rows(
            span, start[kept] + forest.shift[span], end[kept] + forest.shift[span], position=position
        )

    def _cost_nothing(self, found: Overlaps, is_own_work: Bools) -> Bools:
        """The pauses that a span's wait for its reply outlasted: the peer went on working meanwhile."""
        timeline = self._timeline
        waits = np.flatnonzero(
            is_own_work & (pick(timeline.kind, found.event, Event.PARK) < Event.JAVA_SAMPLE)
        )
        waits = waits[sort_by(found.stretch[waits], found.start[waits])]
        place = count_before(
            found.stretch[waits], found.start[waits], found.stretch, found.end, inclusive=False
        )
        resumed = np.append(waits, -1)[place]  # the first that goes on after each
        event = pick(found.event, resumed, -1)
        outlasted: Bools = (
            (found.event < 0)
            & (pick(found.stretch, resumed, -1) == found.stretch)
            & (pick(timeline.start, event, NEVER) < found.end)
            & (pick(timeline.end, event, 0) > found.end + _WAKING_NS[1])
        )
        return outlasted

    def of_gaps(self, gaps: Gaps) -> tuple[pa.Table, Verdicts]:
        """The rows that explain this process's gaps, and what holds for each whatever its cause."""
        rows = np.flatnonzero(self.owns[gaps.pieces.owner])
        pieces, gap = gaps.pieces.take(rows), gaps.of_piece[rows]
        found, activity = self._seen(pieces)
        is_own_work = self._is_own_work(pieces.owner[found.stretch], activity)
        kept = ~(is_own_work & self._is_transit(pieces)[found.stretch])
        found, activity = found.take(kept), activity[kept]
        cause = self._timeline.activities.each(activity, lambda each: CAUSES.index(each.cause), int)
        verdicts = self._verdicts(gaps, gap, found, cause)

        known = cause != UNKNOWN
        found, cause, activity = found.take(known), cause[known], activity[known]
        claim, one = group_rows(gap[found.stretch], cause)  # one claim: one cause in one gap
        filled, filled_claim = self._scattered_cpu(gaps, pieces, gap, found, cause, claim)
        gap_ns = gaps.duration[gap[found.stretch[one]]]
        # A cause needs half of the time in half of the pieces.
        could_hold = 4 * sum_by(claim, found.end - found.start, len(one)) >= gap_ns
        could_hold[filled_claim] = True
        descriptions = [
            describe(self._timeline, found.take(own), activity[own], ns) if wanted else {}
            for own, ns, wanted in zip(members(claim, len(one)), gap_ns.tolist(), could_hold, strict=True)
        ]

        # One row for each cause in each piece, as long as all its events there together.
        found, claim = found.joined(filled), np.append(claim, filled_claim)
        row, first = group_rows(found.stretch, claim)
        length = union_length(row, found.start, found.end, len(first))
        piece, claim = found.stretch[first], claim[first]
        columns = {name: _column([each.get(name) for each in descriptions]).take(claim) for name in DESCRIBED}
        send = np.where(pieces.is_at(Position.INSIDE), pieces.owner, pieces.after)
        send = np.where(pick(self._forest.is_a(Kind.PRODUCER), send, False), send, -1)
        columns |= {
            "cause": Labels(cause[one][claim], CAUSES).to_arrow(),
            "origin": pa.array(send[piece]),
        }
        start = pieces.start[piece]
        return _rows(pieces.owner[piece], start, start + length, **columns), verdicts

    def _is_transit(self, pieces: Stretches) -> Bools:
        """Beside its callee's span, a call's wait for the reply is `transit`, which says more than `io`."""
        after, before = (
            (side >= 0) & ~self._forest.same_service(pieces.owner, side)
            for side in (pieces.after, pieces.before)
        )
        is_transit: Bools = (after | before) & self._calls_peer[pieces.owner]
        return is_transit

    def _scattered_cpu(
        self, gaps: Gaps, pieces: Stretches, gap: Ints, found: Overlaps, cause: Ints, claim: Ints
    ) -> tuple[Overlaps, Ints]:
        """Pieces can be shorter than the time between samples, so a scattered gap's samples count together.

        Returns the pieces that this makes CPU, and the claim of each.
        """
        is_cpu, timeline = cause == CAUSES.index(Cause.CPU), self._timeline
        events, first = np.unique(found.event[is_cpu], return_index=True)
        sampled = gap[found.stretch[is_cpu]][first]
        estimate = sum_by(sampled, timeline.end[events] - timeline.start[events], len(gaps))
        may_be_lost = self._threads.max_lost_ns[gaps.extent.owner] > 0
        may_be_lost[gap[found.stretch[~is_cpu & (found.event >= 0)]]] = False
        computes = estimate >= gaps.duration * np.where(may_be_lost, _MIN_SHARE_IF_LOST, _MIN_SAMPLED_SHARE)
        computes &= np.bincount(sampled, minlength=len(gaps)) >= MIN_SAMPLES
        stood = sum_by(found.stretch[~is_cpu], (found.end - found.start)[~is_cpu], len(pieces))
        rows = np.flatnonzero(
            pieces.is_at(Position.SCATTERED) & computes[gap] & (2 * stood < pieces.duration)
        )
        claim_of_gap = np.zeros(len(gaps), np.int64)
        claim_of_gap[sampled] = claim[is_cpu][first]
        shift = self._forest.shift[pieces.owner[rows]]
        filled = Overlaps(rows, np.full(len(rows), -1), pieces.start[rows] - shift, pieces.end[rows] - shift)
        return filled, claim_of_gap[gap[rows]]

    def _verdicts(self, gaps: Gaps, gap: Ints, found: Overlaps, cause: Ints) -> Verdicts:
        timeline, threads, owner = self._timeline, self._threads, gaps.extent.owner
        start, end = (each - self._forest.shift[owner] for each in (gaps.extent.start, gaps.extent.end))

        def time_of(rows: Bools) -> Ints:
            return sum_by(gap[found.stretch[rows]], (found.end - found.start)[rows], len(gaps))

        gc_ns = time_of(cause == CAUSES.index(Cause.GC))
        gc_ms = np.where(timeline.has_pauses.hold(start, end) | (gc_ns > 0), gc_ns / NS_PER_MS, np.nan)
        is_wait = pick(timeline.kind, found.event, Event.PARK) < Event.JAVA_SAMPLE
        reasons = {
            Unseen.OUTSIDE: ~timeline.recorded.hold(start, end)
            & (2 * time_of(cause != UNKNOWN) < gaps.duration),
            Unseen.NO_THREAD: threads.thread[owner] < 0,
            Unseen.MOVED: threads.moved[owner],
            Unseen.VIRTUAL_THREAD: timeline.is_virtual(threads.thread[owner]),
            Unseen.NOT_RECORDED: ~timeline.has_waits.hold(start, end)
            | (2 * time_of(is_wait & (cause == UNKNOWN)) >= gaps.duration),
            Unseen.MIXED: 2 * time_of(cause != UNKNOWN) >= gaps.duration,
        }
        reason = np.select(
            list(reasons.values()), list(map(REASONS.index, reasons)), REASONS.index(Unseen.SHORT_WAITS)
        )
        own = np.flatnonzero(self.owns[owner])
        return Verdicts(own, gc_ms[own], reason[own])


def _rows(span: Ints, start: Ints, end: Ints, **given: pa.Array) -> pa.Table:
    """An evidence table, with null in the columns that are not given."""
    count = len(span)
    usual = {"span": span, "start_ns": start, "end_ns": end, "origin": np.full(count, -1)}
    columns = {name: pa.array(values) for name, values in usual.items()} | given
    columns["watched"] = pa.array(np.zeros(count, bool))
    filled = [columns.get(field.name, pa.nulls(count, field.type)).cast(field.type) for field in SCHEMA]
    return pa.table(filled, schema=SCHEMA)


def _column(values: list[object]) -> pa.Array:
    """Each distinct value is copied once: many gaps share a long stack."""
    places: dict[object, int] = {}
    indices = [None if value is None else places.setdefault(value, len(places)) for value in values]
    if not places:
        return pa.nulls(len(values))
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), pa.array(list(places)))


def _on_ack(activity: Activity) -> Activity:
    is_future = activity.cause is Cause.FUTURE
    return activity._replace(cause=Cause.KAFKA_WAIT, waits_for=KAFKA_ACK.what) if is_future else activity


def _is_own_work(activity: Activity, calls_peer: bool) -> bool:
    """A call's own work is to wait for its reply, on a socket or a future. Another span's is CPU and I/O."""
    match activity.cause:
        case Cause.IO:
            return activity.detail not in _SETTING_UP
        case Cause.FUTURE:
            return calls_peer
        # While a call is open, the application's own code runs only if the call is asynchronous.
        case Cause.SLEEP:
            return calls_peer and not activity.in_library
        case Cause.CPU:
            return not (calls_peer and activity.in_library)
    return activity.cause is Cause.UNKNOWN
