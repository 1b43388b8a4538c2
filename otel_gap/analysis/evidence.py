"""What the agent's `wait` and `gap` spans say about the gaps that they lie in."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap import conventions
from otel_gap.analysis.arrays import Bools, Floats, Ints, best_of_each, flagged, group_rows, union_length
from otel_gap.analysis.columns import Labels, detail, nullable, numbers, take
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Stretches
from otel_gap.conventions import Basis, Cause, Phase
from otel_gap.span_table import Kind

CAUSES = list(Cause)
BASES = list(Basis)
PHASE_COLUMNS = {phase: f"{phase.replace('-', '_')}_ms" for phase in Phase}


@dataclass(frozen=True)
class Testimony:
    """One row for each stretch."""

    cause: Ints  # index into CAUSES; `unknown` unless one cause explains at least half
    basis: Ints
    explained_ns: Ints  # by the cause that explains most, even if that is less than half
    witness: Ints  # the span that says most about that cause, or -1
    saw_kafka_wait: Bools
    watched: Bools  # a `gap` span lies in it, so live gaps were on
    phases_ms: dict[Phase, Floats]


class Evidence:
    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        self.rows = np.flatnonzero(
            forest.has_detail(conventions.CAUSE)
            & ~forest.named(conventions.DELIVER_SPAN, conventions.STALL_SPAN)
            & (forest.parent >= 0)
        )
        self.owner = forest.parent[self.rows]
        self.details = take(forest.table["details"], self.rows)
        self.cause = self._indices(conventions.CAUSE, CAUSES, CAUSES.index(Cause.UNKNOWN))
        is_wait = forest.named(conventions.WAIT_SPAN)[self.rows]
        usual = np.where(is_wait, BASES.index(Basis.MEASURED), BASES.index(Basis.SAMPLED))
        self.basis = self._indices(conventions.BASIS, BASES, usual)

    def _indices(self, key: str, known: list[Cause] | list[Basis], otherwise: Ints | int) -> Ints:
        labels = Labels.of(detail(self.details, key))
        index = {str(value): number for number, value in enumerate(known)}
        indices = np.array([*(index.get(value, -1) for value in labels.values), -1])[labels.codes]
        return np.where(indices >= 0, indices, otherwise)

    def telling_owners(self, min_ns: int) -> Bools:
        """The spans whose evidence would make a gap: a 2 ms wait does not turn a long query into one."""
        forest = self.forest
        start = np.maximum(forest.start[self.rows], forest.start[self.owner])
        end = np.maximum(np.minimum(forest.end[self.rows], forest.end[self.owner]), start)
        seen = union_length(self.owner, start, end, forest.size)
        return (seen > 0) & ((seen >= min_ns) | (seen >= forest.duration - seen))

    def waits_after_send(self, min_ns: int) -> Stretches:
        """A `get()` that is called outside any span has only the ended `send` span to lie under."""
        forest = self.forest
        late = self.rows[
            forest.is_a(Kind.PRODUCER)[self.owner]
            & (forest.start[self.rows] >= forest.end[self.owner])
            & (forest.duration[self.rows] >= min_ns)
        ]
        late = late[best_of_each(forest.parent[late], forest.duration[late])]
        none = np.full(len(late), -1)
        return Stretches(forest.parent[late], forest.start[late], forest.end[late], none, none)

    def testify(self, stretches: Stretches) -> Testimony:
        size, unknown = len(stretches), CAUSES.index(Cause.UNKNOWN)
        forest = self.forest
        item, stretch, start, end = stretches.overlaps(
            self.owner, forest.start[self.rows], forest.end[self.rows]
        )
        claim, one_pair = group_rows(stretch, self.cause[item])  # one claim: one cause in one stretch
        length = union_length(claim, start, end, len(one_pair))
        claimed, claimed_cause = stretch[one_pair], self.cause[item[one_pair]]
        is_half = length >= stretches.duration[claimed] - length
        strongest = best_of_each(claimed, is_half & (claimed_cause != unknown), length, -claimed_cause)
        upheld = strongest[is_half[strongest]]

        pairs = np.flatnonzero(flagged(len(one_pair), upheld)[claim])
        main = pairs[best_of_each(stretch[pairs], (end - start)[pairs], -start[pairs])]
        cause, basis, witness = np.full(size, unknown), np.zeros(size, dtype=np.int64), np.full(size, -1)
        cause[stretch[main]] = self.cause[item[main]]
        basis[stretch[main]] = self.basis[item[main]]
        basis[cause == unknown] = BASES.index(Basis.NONE)
        witness[stretch[main]] = self.rows[item[main]]
        explained = np.zeros(size, dtype=np.int64)
        explained[claimed[strongest]] = np.where(claimed_cause == unknown, 0, length)[strongest]

        # A wait that reaches beyond the gap gives it the same share of each phase.
        share = (end - start)[pairs] / np.maximum(forest.duration[self.rows[item[pairs]]], 1)
        return Testimony(
            cause=cause,
            basis=basis,
            explained_ns=explained,
            witness=witness,
            saw_kafka_wait=flagged(size, stretch[self.cause[item] == CAUSES.index(Cause.KAFKA_WAIT)]),
            watched=flagged(size, stretch[forest.named(conventions.GAP_SPAN)[self.rows[item]]]),
            phases_ms=_sum_phases(take(self.details, item[pairs]), share, stretch[pairs], size),
        )


def _sum_phases(details: pa.Array, share: Floats, stretch: Ints, size: int) -> dict[Phase, Floats]:
    totals = {}
    for phase in Phase:
        ms = numbers(detail(details, conventions.phase_attribute(phase)))
        known = ~np.isnan(ms)
        total = np.bincount(stretch[known], weights=(ms * share)[known], minlength=size)
        totals[phase] = np.where(flagged(size, stretch[known]), total, np.nan)
    return totals


def evidence_columns(forest: Forest, testimony: Testimony) -> dict[str, pa.Array]:
    """The gap table's columns that only the agent can fill."""
    details = take(forest.table["details"], testimony.witness)
    line = np.floor(numbers(detail(details, conventions.CODE_LINE)))
    return {
        "phase": detail(details, conventions.KAFKA_PHASE),
        **{PHASE_COLUMNS[phase]: nullable(ms) for phase, ms in testimony.phases_ms.items()},
        "cpu_ms": nullable(numbers(detail(details, conventions.THREAD_CPU_MS))),
        "gc_ms": nullable(numbers(detail(details, conventions.GC_MS))),
        "code_file": detail(details, conventions.CODE_FILE),
        "code_line": nullable(line).cast(pa.int64()),
        "code_function": detail(details, conventions.CODE_FUNCTION),
        "stacktrace": detail(details, conventions.CODE_STACKTRACE).dictionary_encode(),
        "watched": pa.array(testimony.watched),
    }
