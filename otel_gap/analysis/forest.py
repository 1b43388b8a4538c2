"""A table of whole traces as trees: each span once, under its parent, on a corrected clock.

A span sent twice counts once. One with no end or a negative duration is an instant at its start. A parent
cycle is cut at its earliest span. A SERVER span that is shorter than its successful CLIENT parent, yet does
not fit inside it, has a skewed clock: it is centred in the client with its descendants, consumers excepted.
"""

from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import conventions
from otel_gap.analysis import instrumentations
from otel_gap.analysis.arrays import (
    Bools,
    Ints,
    best_of_each,
    count_before,
    flagged,
    fold_upward,
    group_rows,
    pick,
    top_ancestor,
)
from otel_gap.analysis.columns import Labels, detail, joint_key, to_numpy, whole
from otel_gap.analysis.ids import first_rows
from otel_gap.analysis.notices import Notice
from otel_gap.analysis.operation_names import operation_names
from otel_gap.span_table import Kind

SERVICE_COLUMNS = ("service", "namespace", "environment")
_PRESENT_NS = (14 * 10**17, 25 * 10**17)  # 2014 to 2049


class Forest:
    """The spans of whole traces as trees. Every array has one row for each span of `table`."""

    def __init__(self, table: pa.Table) -> None:
        self.notices: Counter[Notice] = Counter()
        self.table = table.unify_dictionaries().combine_chunks()
        self._link_parents()
        self.size = self.table.num_rows
        self._labels: dict[str, Labels] = {}
        self.kind: Ints = to_numpy(self.table["kind"])
        self.service = self.labels("service")
        self.name = self.labels("name")
        # Services of one name in two namespaces or environments have different numbers.
        self.service_number, _ = group_rows(*(self.labels(name).codes for name in SERVICE_COLUMNS))
        self.operation = operation_names(self.name, self.labels("route"))
        self._read_times()
        self._cut_cycles()
        self._correct_clocks()

    def labels(self, column: str) -> Labels:
        if column not in self._labels:
            self._labels[column] = Labels.of(self.table[column])
        return self._labels[column]

    def rows_of(self, trace_ids: pa.Array, span_ids: pa.Array) -> Ints:
        """The rows of these spans; -1 for one that is not here."""
        trace = to_numpy(pc.index_in(trace_ids, self.trace_ids), -1)
        span = to_numpy(pc.index_in(span_ids, self._span_ids), -1)
        return self._find(trace, span)

    def has_detail(self, key: str) -> Bools:
        return to_numpy(detail(whole(self.table["details"]), key).is_valid())

    @cached_property
    def from_agent(self) -> Bools:
        """The agent's own spans, which never cover."""
        has_details: Bools = to_numpy(self.table["details"].is_valid())
        ours: Bools = (
            self.labels("scope").where(conventions.SCOPE.__eq__)
            | self.has_detail(conventions.CAUSE)
            | self.has_detail(conventions.STALL_KIND)
            | self.named(*conventions.AGENT_SPANS, among=has_details & (self.kind <= Kind.INTERNAL))
        )
        return ours

    def is_a(self, kind: Kind) -> Bools:
        found: Bools = self.kind == int(kind)
        return found

    def named(self, *first_words: str, among: Bools) -> Bools:
        return self.name.matching(f"^({'|'.join(first_words)})( |$)", among)

    def same_service(self, rows: Ints, others: Ints) -> Bools:
        """False where the other row is -1."""
        same: Bools = self.service_number[rows] == pick(self.service_number, others, -1)
        return same

    @cached_property
    def process(self) -> Labels:
        """A key for each span's process, as far as the export tells processes apart."""
        pid = self.table["pid"].combine_chunks().dictionary_encode()
        return joint_key(*map(self.labels, (*SERVICE_COLUMNS, "instance")), Labels.of(pid))

    @cached_property
    def in_parents_service(self) -> Bools:
        return self.same_service(np.arange(self.size), self.parent)

    @cached_property
    def instrumentation(self) -> Ints:
        """Each messaging span's index into `instrumentations.KNOWN`, or -1."""
        among = self.is_a(Kind.PRODUCER) | self.is_a(Kind.CONSUMER)
        return instrumentations.recognise(
            self.labels("scope"), self.labels("messaging_system"), self.name, among
        )

    @cached_property
    def consumes_parent(self) -> Bools:
        return self.is_a(Kind.CONSUMER) & self.is_a(Kind.PRODUCER)[self.parent] & (self.parent >= 0)

    @cached_property
    def detached(self) -> Bools:
        follows_from: Bools = to_numpy(self.table["follows_from"])
        return self.consumes_parent | follows_from

    @cached_property
    def covers(self) -> Bools:
        """The children that cover some part of their parent, if only an instant."""
        opens, closes = self.start[self.parent], self.end[self.parent]
        overlaps = (self.start < closes) & (self.end > opens)
        is_instant_within: Bools = (self.start == self.end) & (self.start >= opens) & (self.end <= closes)
        could_cover = (self.parent >= 0) & ~self.detached & ~self.from_agent & ~self.listens
        return could_cover & (overlaps | is_instant_within)

    @cached_property
    def listens(self) -> Bools:
        """ASGI's `receive` spans that wait for a disconnect while the work goes on."""
        is_child = (self.parent >= 0) & ~self.from_agent
        internal = is_child & (self.kind <= Kind.INTERNAL)
        listens = self.name.matching(instrumentations.ASGI_RECEIVE, internal)
        if len(rows := np.flatnonzero(listens)):
            parent, start, end = self.parent[rows], self.start[rows], self.end[rows]
            sends = self.name.matching(instrumentations.ASGI_SEND, internal)
            reply_begins = np.full(self.size, np.iinfo(np.int64).max)
            np.minimum.at(reply_begins, self.parent[sends], self.start[sends])
            siblings = self.parent[is_child], self.start[is_child]
            by_start = count_before(*siblings, parent, start, inclusive=True)
            by_end = count_before(*siblings, parent, end, inclusive=False)
            listens[rows] = (reply_begins[parent] < end) | (by_end > by_start)
        return listens

    @cached_property
    def polls(self) -> Bools:
        """The consumers' spans that wait for messages, and do no work on them."""
        among = self.is_a(Kind.CONSUMER)
        by_words = instrumentations.says_poll(self.name, self.labels("messaging_operation"), among)
        return among & instrumentations.is_poll(self.instrumentation, by_words)

    @cached_property
    def streams(self) -> Bools:
        """The streaming RPCs, which stay open for as long as their clients like."""
        return self.name.matching(
            instrumentations.STREAMING_RPC, self.duration >= instrumentations.MIN_STREAM_NS
        )

    @cached_property
    def long_by_design(self) -> Bools:
        return self.streams | self.polls | self.listens

    @cached_property
    def does_work(self) -> Bools:
        """The spans whose time should be explained by children, even if they have none."""
        return self.is_a(Kind.SERVER) | (self.is_a(Kind.CONSUMER) & ~self.polls)

    @cached_property
    def is_entry(self) -> Bools:
        """Where work enters a service, also in exports that have no span kinds."""
        by_kind = self.is_a(Kind.SERVER) | self.is_a(Kind.CONSUMER)
        return (by_kind | ~self.in_parents_service) & self.ended & ~self.from_agent

    def _link_parents(self) -> None:
        traces = whole(self.table["trace_id"]).dictionary_encode()
        self.trace_ids, self._span_ids = traces.dictionary, whole(self.table["span_id"])
        self.trace: Ints = to_numpy(traces.indices)
        own, parent = first_rows(self._span_ids, whole(self.table["parent_id"]))
        has_parent = to_numpy(self.table["parent_id"].is_valid())

        key = self._key(self.trace, own)
        self._by_key = np.argsort(key, kind="stable")
        self._keys = key[self._by_key]
        if (self._keys[1:] == self._keys[:-1]).any():
            # Of a span's copies, the one that was sent last has the latest end.
            ends, starts = to_numpy(self.table["end_ns"], -1), to_numpy(self.table["start_ns"])
            kept = best_of_each(key, ends, -starts, has_parent)
            self.table, self.trace = self.table.take(kept), self.trace[kept]
            parent, has_parent = parent[kept], has_parent[kept]
            self._by_key, self._keys = np.arange(len(kept)), key[kept]
        self.parent = self._find(self.trace, parent)
        self.orphan: Bools = has_parent & (self.parent < 0)

    def _key(self, trace: Ints, span: Ints) -> Ints:
        # Span first: ids are numbered as they appear, so the keys are nearly in order already.
        return span.astype(np.int64) * len(self.trace_ids) + trace

    def _find(self, trace: Ints, span: Ints) -> Ints:
        if not len(self._keys):
            return np.full(len(trace), -1)
        key = self._key(trace, span)
        place = np.minimum(np.searchsorted(self._keys, key), len(self._keys) - 1)
        return np.where((self._keys[place] == key) & (trace >= 0) & (span >= 0), self._by_key[place], -1)

    def _read_times(self) -> None:
        """A span without a usable end is an instant at its start."""
        self.start: Ints = to_numpy(self.table["start_ns"])
        has_end = to_numpy(self.table["end_ns"].is_valid())
        end = to_numpy(self.table["end_ns"], 0)
        backwards = has_end & (end < self.start)
        self.never_ended: Bools = ~has_end
        self.ended: Bools = has_end & ~backwards
        self.end: Ints = np.where(self.ended, end, self.start)
        self.duration: Ints = self.end - self.start
        self.notices[Notice.NO_END] = int(self.never_ended.sum())
        self.notices[Notice.NEGATIVE_DURATION] = int(backwards.sum())
        early = self.start[self.start < _PRESENT_NS[0]]
        self.notices[Notice.WRONG_UNIT] = sum(
            int(((early >= _PRESENT_NS[0] // scale) & (early < _PRESENT_NS[1] // scale)).sum())
            for scale in (10**3, 10**6)
        )

    def _cut_cycles(self) -> None:
        self.root = top_ancestor(self.parent)
        in_cycle = np.unique(self.root[self.parent[self.root] >= 0])
        if not len(in_cycle):
            return
        ring = np.where(flagged(self.size, in_cycle), self.parent, -1)
        cycle = fold_upward(ring, np.arange(self.size), np.minimum)[in_cycle]
        by_id = to_numpy(pc.rank(self.table["span_id"].take(in_cycle)))
        earliest = in_cycle[best_of_each(cycle, -self.start[in_cycle], self.duration[in_cycle], by_id)]
        self.parent[earliest] = -1
        self.root = top_ancestor(self.parent)
        self.notices[Notice.CYCLE] = len(earliest)

    def _correct_clocks(self) -> None:
        """Centre in its client each server span that cannot have run when it says it did."""
        self.shift: Ints = np.zeros(self.size, dtype=np.int64)
        servers = np.flatnonzero(self.is_a(Kind.SERVER) & (self.parent >= 0) & self.ended)
        clients = self.parent[servers]
        spare = self.duration[clients] - self.duration[servers]
        skewed = (
            (self.kind[clients] == Kind.CLIENT)
            & ~to_numpy(self.table["error"])[clients]
            & (spare > 0)
            & ((self.start[servers] < self.start[clients]) | (self.end[servers] > self.end[clients]))
        )
        if not skewed.any():
            return
        self.shift[servers[skewed]] = (self.start[clients] + spare // 2 - self.start[servers])[skewed]
        self.shift = fold_upward(np.where(self.is_a(Kind.CONSUMER), -1, self.parent), self.shift, np.add)
        self.start, self.end = self.start + self.shift, self.end + self.shift
        self.notices[Notice.CLOCK_SKEW] = int(skewed.sum())
