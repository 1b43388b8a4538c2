"""The first stage: all that can be learnt from one table of whole traces. Such tables need not meet."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import conventions
from otel_gap.analysis import gap_table
from otel_gap.analysis.arrays import (
    NS_PER_MS,
    Bools,
    Ints,
    best_of_each,
    depths,
    group_rows,
    pick,
    sort_by,
    with_ancestors,
)
from otel_gap.analysis.breakdown import GapLabels, time_by_label
from otel_gap.analysis.call_times import count_call_times
from otel_gap.analysis.causes import find_causes
from otel_gap.analysis.cliffs import timeline_of
from otel_gap.analysis.columns import Labels, joined, joint_key, to_numpy
from otel_gap.analysis.coverage import Coverage
from otel_gap.analysis.critical_path import critical_in_parent, critical_in_trace
from otel_gap.analysis.evidence import Evidence, agent_evidence
from otel_gap.analysis.forest import SERVICE_COLUMNS, Forest
from otel_gap.analysis.gaps import Gaps, find_gaps, find_repeats, longest_short_stretch
from otel_gap.analysis.handoffs import consumer_links, find_handoffs
from otel_gap.analysis.impact import MAX_DEPTH, savings
from otel_gap.analysis.notices import Notice
from otel_gap.analysis.pauses import activity_of, may_be_event_loop
from otel_gap.analysis.producers import Producers
from otel_gap.analysis.queue_time import find_queued
from otel_gap.analysis.recorded.evidence import RecordedEvidence
from otel_gap.analysis.recorded.timeline import Timeline
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.traits import count_calls

_GAPS_IN_PART = 2**32  # more than one table can hold


class LongestSpan(NamedTuple):
    """The longest childless span, which a report names where it finds no gap."""

    duration_ms: float
    name: str
    service: str


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The counts of one partition."""

    spans: int
    traces: int
    selected_spans: int  # those that pass the selection's names and times
    longest_short_ns: int  # the longest stretch that would be a gap under a lower minimum
    longest_childless: LongestSpan | None  # of those that are not long by design
    notices: Counter[Notice]


@dataclass(frozen=True, kw_only=True)
class Part:
    """What one partition hands to the later stages."""

    totals: Totals
    ignored: Counter[str | None]  # the gaps that each rule of `ignore` matched; under None, any rule
    gaps: pa.Table  # see `gap_table.SCHEMA`
    entries: pa.Table  # each entry span's endpoint, as a key and by its columns, and its times
    entry_rows: Ints  # their rows among the spans, if no span was there twice
    times: pa.Table  # see `breakdown.time_by_label`
    savings: pa.Table  # without the gaps of `site`, a call of `endpoint` would be `saved_ns` shorter
    calls: pa.Table  # see `traits.count_calls`
    call_times: pa.Table  # see `call_times.count_call_times`
    activity: pa.Table  # see `pauses.activity_of`
    timeline: pa.Table  # see `cliffs.timeline_of`
    reports: pa.Table  # the agent's `stall` and `deliver` spans

    def output(self, number: int) -> dict[str, Any]:
        """As a stage's output. Each part of an export has its own number."""
        tables = {name: value for name, value in vars(self).items() if isinstance(value, pa.Table)}
        for name, table in tables.items():
            if "gap" in table.column_names:
                gap = to_numpy(table["gap"])
                numbered = np.where(gap < 0, -1, gap + number * _GAPS_IN_PART)
                tables[name] = gap_table.with_columns(table, gap=pa.array(numbered))
        operations = pc.unique(self.gaps["operation"].cast(pa.string())).to_pylist()
        return tables | {"totals": [self.totals], "ignored": [self.ignored], "gap_operations": operations}


def analyze_partition(
    spans: pa.Table,
    selection: Selection,
    links: pa.Table | None = None,
    timelines: Mapping[str, Timeline] | None = None,
) -> Part:
    """`links` are the `consumer_links` that point into these traces; by default, those of `spans` alone.

    `timelines` are the flight recordings, by process.
    """
    min_ns = max(selection.min_gap_ns, 1)
    forest = Forest(spans)
    coverage, producers = Coverage(forest), Producers(forest, min_ns)
    recorded = RecordedEvidence(forest, coverage, producers, timelines or {}, min_ns)
    of_agent = agent_evidence(forest)
    evidence = Evidence(forest, joined([of_agent, *recorded.inside()]))
    gaps = find_gaps(forest, coverage, evidence, producers, min_ns)
    if recorded:
        evidence = Evidence(forest, joined([of_agent, *recorded.of_gaps(gaps)]))
    causes = find_causes(forest, gaps, evidence, producers)

    # Only the spans above a gap, and their siblings, bear on what it costs.
    above_gap = with_ancestors(forest.parent, gaps.extent.owner)
    wanted = pick(above_gap, forest.parent, True)
    in_parent = critical_in_parent(forest, coverage)
    critical = critical_in_trace(forest, in_parent, wanted)
    in_spans = gap_table.gap_rows(
        forest, gaps, causes, find_repeats(forest, coverage, gaps), evidence, critical
    )
    if recorded:
        in_spans = recorded.with_verdicts(in_spans)
    handoffs = find_handoffs(forest, consumer_links(forest.table) if links is None else links, min_ns)
    outside = (
        gap_table.handoff_rows(forest, *handoffs),
        gap_table.queued_rows(forest, find_queued(forest, evidence, min_ns)),
    )
    table = gap_table.with_keys(joined([in_spans, *outside]))
    kept, ignored = selection.keeps(table)

    depth = depths(np.where(above_gap, forest.parent, -1))[gaps.extent.owner]
    hidden = kept[: len(gaps)] & to_numpy(in_spans["by_design"].is_null())
    forest.notices[Notice.TOO_DEEP] = int((hidden & (depth > MAX_DEPTH)).sum())
    hidden &= (depth <= MAX_DEPTH) & (gaps.extent.start < forest.end[gaps.extent.owner])
    labels = GapLabels(Labels.of(in_spans["cause"]), hidden, may_be_event_loop(in_spans))

    in_time = selection.times(forest.start, forest.end)
    selected = in_time & selection.names(forest.service, forest.name, forest.operation)
    entries = np.flatnonzero(forest.is_entry & in_time)
    endpoint = _endpoint_keys(forest, entries)
    ignored_in = gaps.extent.owner[~kept[: len(gaps)]]
    is_report = forest.named(conventions.STALL_SPAN, conventions.DELIVER_SPAN, among=forest.from_agent)
    return Part(
        totals=Totals(
            spans=forest.size,
            traces=len(forest.trace_ids),
            selected_spans=int(selected.sum()),
            longest_short_ns=longest_short_stretch(forest, coverage, selected, min_ns),
            longest_childless=_longest(forest, selected & coverage.childless & ~forest.long_by_design),
            notices=forest.notices,
        ),
        ignored=ignored,
        gaps=table.filter(kept),
        entries=pa.table(
            {
                "endpoint": endpoint.at(entries).to_arrow(),
                **{name: forest.labels(name).at(entries).to_arrow() for name in SERVICE_COLUMNS},
                "span": forest.operation.at(entries).to_arrow(),
                "start_ns": forest.start[entries],
                "duration_ns": forest.duration[entries],
                "selected": selected[entries],
                "long_by_design": forest.long_by_design[entries],
            }
        ),
        entry_rows=entries,
        times=time_by_label(forest, coverage, in_parent, gaps, labels, endpoint),
        savings=_savings(
            forest, gaps, Labels.of(table["site"]), np.flatnonzero(hidden), depth, wanted, endpoint
        ),
        calls=count_calls(forest, in_time),
        call_times=count_call_times(forest, in_time, selected, ignored_in[selected[ignored_in]]),
        activity=activity_of(forest),
        timeline=timeline_of(forest.trace[entries], forest.start[entries]),
        reports=forest.table.take(np.flatnonzero(is_report & in_time & selection.names(forest.service))),
    )


def _longest(forest: Forest, among: Bools) -> LongestSpan | None:
    duration = np.where(among & ~forest.from_agent, forest.duration, 0)
    if not (longest := int(duration.max(initial=0))):
        return None
    rows = np.flatnonzero(duration == longest)
    row = rows[sort_by(forest.operation.codes[rows], forest.service.codes[rows])[-1:]]
    name, service = (str(labels.at(row).pruned()[0]) for labels in (forest.operation, forest.service))
    return LongestSpan(longest / NS_PER_MS, name, service)


def _endpoint_keys(forest: Forest, entries: Ints) -> Labels:
    """Null for any other span."""
    parts = (*map(forest.labels, SERVICE_COLUMNS), forest.operation)
    keys, codes = joint_key(*(part.at(entries) for part in parts)), np.full(forest.size, -1, dtype=np.int32)
    codes[entries] = keys.codes
    return Labels(codes, keys.texts)


def _savings(
    forest: Forest, gaps: Gaps, site: Labels, rows: Ints, depth: Ints, wanted: Bools, endpoint: Labels
) -> pa.Table:
    """The gaps of one site in one trace go together, and `gap` is the longest of them."""
    owner, duration = gaps.extent.owner[rows], gaps.duration[rows]
    together, _ = group_rows(site.codes[rows], forest.trace[owner])
    longest = rows[best_of_each(together, duration, -gaps.extent.start[rows])]
    together, span, saved = savings(forest, gaps, rows, together, depth[rows], wanted)
    counts = endpoint.codes[span] >= 0
    gap, span = longest[together[counts]], span[counts]
    return pa.table(
        {
            "endpoint": endpoint.at(span).to_arrow(),
            "duration_ns": forest.duration[span],
            "site": site.at(gap).to_arrow(),
            "gap": gap,
            "saved_ns": saved[counts],
        }
    )
