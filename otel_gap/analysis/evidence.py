"""The evidence table: what was seen to fill a span's time. Its rows come from the agent and recordings."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap import conventions
from otel_gap.analysis.arrays import (
    Bools,
    Floats,
    Ints,
    best_of_each,
    flagged,
    group_rows,
    leader_so_far,
    pick,
    run_ends,
    run_starts,
    sort_by,
    union_length,
)
from otel_gap.analysis.columns import Labels, detail, nullable, numbers, take, to_numpy
from otel_gap.analysis.coverage import MAX_OVERLAPS, Stretches
from otel_gap.analysis.forest import Forest
from otel_gap.conventions import Basis, Cause, Phase, Position
from otel_gap.durations import parse_duration
from otel_gap.span_table import LABEL, Kind

CAUSES = list(Cause)
BASES = list(Basis)
UNKNOWN = CAUSES.index(Cause.UNKNOWN)
PHASE_COLUMNS = {phase: f"{phase.replace('-', '_')}_ms" for phase in Phase}

SCHEMA = pa.schema(
    [
        ("span", pa.int64()),  # the row in the forest of the span whose time it was
        ("origin", pa.int64()),  # that of the span that reported it, or -1
        ("start_ns", pa.int64()),  # on the corrected clock
        ("end_ns", pa.int64()),
        ("cause", LABEL),
        ("basis", LABEL),
        ("position", LABEL),  # `scattered`, `inside` or `queued`, if it is meant for such a gap
        ("watched", pa.bool_()),  # its source looked for every cause, and not for one
        ("detail", LABEL),
        ("phase", LABEL),
        *((name, pa.float64()) for name in (*PHASE_COLUMNS.values(), "cpu_ms", "gc_ms")),
        ("code_file", pa.string()),
        ("code_line", pa.int64()),
        ("code_function", pa.string()),
        ("stacktrace", LABEL),
        ("profile", LABEL),  # JSON: milliseconds of CPU by function
        ("waits_for", LABEL),  # only a recording gives this and the next
        ("holder", LABEL),
    ]
)
_TEXT_ATTRIBUTES = {
    "cause": conventions.CAUSE,
    "position": conventions.POSITION,
    "detail": conventions.DETAIL,
    "phase": conventions.KAFKA_PHASE,
    "code_file": conventions.CODE_FILE,
    "code_function": conventions.CODE_FUNCTION,
    "stacktrace": conventions.CODE_STACKTRACE,
    "profile": conventions.PROFILE,
}
_NUMBER_ATTRIBUTES = {
    **{name: conventions.phase_attribute(phase) for phase, name in PHASE_COLUMNS.items()},
    "cpu_ms": conventions.THREAD_CPU_MS,
    "gc_ms": conventions.GC_MS,
}
_AGENTS_MIN_NS = round(parse_duration(conventions.DEFAULT_MIN_GAP) * 1e9)


def agent_evidence(forest: Forest) -> pa.Table:
    """One row of `SCHEMA` for each of the agent's `wait` and `gap` spans."""
    has_cause = forest.has_detail(conventions.CAUSE) & (forest.parent >= 0)
    has_cause &= ~forest.labels("scope").is_in(conventions.SERVE_SCOPE)
    is_report = forest.named(conventions.DELIVER_SPAN, conventions.STALL_SPAN, among=has_cause)
    if not len(rows := np.flatnonzero(has_cause & ~is_report)):
        return SCHEMA.empty_table()
    details = take(forest.table["details"], rows)
    is_wait = forest.named(conventions.WAIT_SPAN, among=has_cause)[rows]
    basis = Labels.of(detail(details, conventions.BASIS))
    usual_basis = Labels(is_wait.astype(np.int32), [Basis.SAMPLED, Basis.MEASURED])
    columns = {
        "span": forest.parent[rows],
        "origin": rows,
        "start_ns": forest.start[rows],
        "end_ns": forest.end[rows],
        "basis": basis.only(basis.is_in(*BASES)).otherwise(usual_basis).to_arrow(),
        "watched": forest.named(conventions.GAP_SPAN, among=has_cause)[rows],
        "code_line": nullable(np.floor(numbers(detail(details, conventions.CODE_LINE)))),
        **dict.fromkeys(("waits_for", "holder"), pa.nulls(len(rows), LABEL)),
        **{name: detail(details, key) for name, key in _TEXT_ATTRIBUTES.items()},
        **{name: nullable(numbers(detail(details, key))) for name, key in _NUMBER_ATTRIBUTES.items()},
    }
    return pa.table(columns).select(SCHEMA.names).cast(SCHEMA)


@dataclass(frozen=True)
class GapEvidence:
    """What the evidence says of each stretch, as arrays with one row for each."""

    cause: Ints  # index into CAUSES; `unknown` unless one cause explains at least half
    basis: Ints
    explained_ns: Ints  # by the cause that explains most, even if that is less than half
    row: Ints  # of the evidence table: the one that says most about that cause, or -1
    saw_kafka_wait: Bools
    watched: Bools
    phases_ms: dict[Phase, Floats]  # only the phases that some evidence has


class Evidence:
    """An evidence table, set against the forest whose spans it speaks of."""

    def __init__(self, forest: Forest, table: pa.Table) -> None:
        self._forest, self.table = forest, table
        self._span, self._start, self._end = (
            to_numpy(table[name]) for name in ("span", "start_ns", "end_ns")
        )
        self._cause = _indices(table["cause"], CAUSES, UNKNOWN)
        self._basis = _indices(table["basis"], BASES, BASES.index(Basis.NONE))
        position = Labels.of(table["position"])
        self._inside, self.scattered = position.is_in(Position.INSIDE), position.is_in(Position.SCATTERED)
        self._queued = position.is_in(Position.QUEUED)
        self._unmarked = np.flatnonzero(~self._inside & ~self.scattered & ~self._queued)

    def _clipped(self, rows: Ints) -> tuple[Ints, Ints, Ints]:
        span = self._span[rows]
        start = np.maximum(self._start[rows], self._forest.start[span])
        return span, start, np.maximum(np.minimum(self._end[rows], self._forest.end[span]), start)

    def fills_span(self, min_ns: int) -> Bools:
        """The spans whose evidence would make a gap: a 2 ms wait does not turn a long query into one."""
        seen = union_length(*self._clipped(self._unmarked), self._forest.size)
        return (seen > 0) & ((seen >= min_ns) | (seen >= self._forest.duration - seen))

    def waits_inside(self, wanted: Bools, min_ns: int) -> Stretches:
        """The time marked `inside` in the wanted spans. Marks that overlap are one stretch."""
        span, start, end = self._clipped(np.flatnonzero(self._inside & wanted[self._span]))
        order = sort_by(span, start)
        span, start, end = span[order], start[order], end[order]
        end = end[leader_so_far(span, end)]
        opens = run_starts(span) | (start >= np.roll(end, 1))
        found = Stretches.at(Position.INSIDE, span[opens], start[opens], end[run_ends(np.cumsum(opens))])
        return found.take(found.duration >= min_ns)

    def waits_for_a_worker(self, min_ns: int) -> Stretches:
        """The time marked `queued` before SERVER spans: the longest for each."""
        rows = np.flatnonzero(self._queued & self._forest.is_a(Kind.SERVER)[self._span])
        span = self._span[rows]
        start = self._forest.start[span]
        found = Stretches.at(Position.QUEUED, span, start - (self._end - self._start)[rows], start)
        found = found.take(found.duration >= min_ns)
        return found.take(best_of_each(found.owner, found.duration))

    def waits_after_send(self, min_ns: int) -> Stretches:
        """A `get()` that is called outside any span has only the ended `send` span to lie under."""
        forest, rows = self._forest, self._unmarked
        span, start, end = self._span[rows], self._start[rows], self._end[rows]
        found = Stretches.at(Position.WHOLE, span, start, end)
        found = found.take(
            (forest.kind[span] == Kind.PRODUCER) & (start >= forest.end[span]) & (end - start >= min_ns)
        )
        return found.take(best_of_each(found.owner, found.duration))

    def _overlaps(self, stretches: Stretches) -> tuple[Ints, Ints, Ints, Ints]:
        """Row, stretch, and their shared start and end."""
        marks = np.flatnonzero(self.scattered)
        limit = np.full(len(self._span), MAX_OVERLAPS)
        limit[marks[best_of_each(self._span[marks], (self._end - self._start)[marks])]] = len(stretches)
        row, stretch, start, end = stretches.overlaps(self._span, self._start, self._end, limit)
        if not len(marks):
            return row, stretch, start, end
        # A `scattered` mark reaches across its span, but speaks only of short stretches that nothing else
        # explains. Under a lower minimum than the agent's, each of those is a gap of its own.
        direct, length = ~self.scattered[row], stretches.duration
        seen = union_length(stretch[direct], start[direct], end[direct], len(stretches))
        is_short = stretches.is_at(Position.SCATTERED) | (length < _AGENTS_MIN_NS)
        kept = direct | (is_short & (seen < length - seen))[stretch]
        return row[kept], stretch[kept], start[kept], end[kept]

    def weigh(self, stretches: Stretches) -> GapEvidence:
        size = len(stretches)
        row, stretch, start, end = self._overlaps(stretches)
        claim, one_pair = group_rows(stretch, self._cause[row])  # one claim: one cause in one stretch
        length = union_length(claim, start, end, len(one_pair))
        claimed, claimed_cause = stretch[one_pair], self._cause[row[one_pair]]
        is_half = length >= stretches.duration[claimed] - length
        strongest = best_of_each(claimed, is_half & (claimed_cause != UNKNOWN), length, -claimed_cause)
        upheld = strongest[is_half[strongest]]

        pairs = np.flatnonzero(flagged(len(one_pair), upheld)[claim])
        main = pairs[best_of_each(stretch[pairs], (end - start)[pairs], -start[pairs])]
        main_row = np.full(size, -1)
        main_row[stretch[main]] = row[main]
        cause = pick(self._cause, main_row, UNKNOWN)
        explained = np.zeros(size, dtype=np.int64)
        explained[claimed[strongest]] = np.where(claimed_cause == UNKNOWN, 0, length)[strongest]

        # A wait that reaches beyond the gap gives it the same share of each phase.
        share = (end - start)[pairs] / np.maximum((self._end - self._start)[row[pairs]], 1)
        return GapEvidence(
            cause=cause,
            basis=np.where(cause == UNKNOWN, BASES.index(Basis.NONE), pick(self._basis, main_row, 0)),
            explained_ns=explained,
            row=main_row,
            saw_kafka_wait=flagged(size, stretch[self._cause[row] == CAUSES.index(Cause.KAFKA_WAIT)]),
            watched=flagged(size, stretch[to_numpy(self.table["watched"])[row]]),
            phases_ms={
                phase: sum_known(stretch[pairs], to_numpy(self.table[name], np.nan)[row[pairs]] * share, size)
                for phase, name in PHASE_COLUMNS.items()
                if self.table[name].null_count < len(self.table)
            },
        )


def sum_known(group: Ints, values: Floats, count: int) -> Floats:
    """Each group's sum without its NaNs; NaN if it has nothing else."""
    known = ~np.isnan(values)
    total = np.bincount(group[known], weights=values[known], minlength=count)
    return np.where(flagged(count, group[known]), total, np.nan)


def _indices(column: pa.ChunkedArray, known: list[Cause] | list[Basis], otherwise: int) -> Ints:
    labels = Labels.of(column)
    index = {str(value): number for number, value in enumerate(known)}
    return np.array([*(index.get(value, otherwise) for value in labels.values), otherwise]).take(labels.codes)
