"""Analyses one table of whole traces. Tables of different traces need not meet until `summarize`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap import conventions
from otel_gap.analysis.arrays import Bools, Ints, depths, group_rows, members, pick, with_ancestors
from otel_gap.analysis.causes import judge
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.critical_path import critical_in_parent, critical_in_trace
from otel_gap.analysis.evidence import Evidence
from otel_gap.analysis.findings import site_codes
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gap_table import handoff_table, uncovered_table
from otel_gap.analysis.gaps import consumer_links, find_handoffs, find_stretches
from otel_gap.analysis.impact import DEEPEST, hidden_time, savings
from otel_gap.analysis.notices import Notice
from otel_gap.analysis.pauses import Process
from otel_gap.analysis.selection import Selection


@dataclass(frozen=True, kw_only=True)
class Part:
    span_count: int
    trace_count: int
    selected_count: int  # the spans that pass the selection's names and times
    ignored_count: int
    notices: Counter[Notice]
    gaps: pa.Table
    entries: pa.Table  # service, span, start_ns, duration_ns, hidden_ns and selected, of each entry span
    savings: pa.Table  # without the finding of row `gap`, row `entry` would be `saved_ns` shorter
    calls: pa.Table  # the `count` of spans by operation, caller, instance, version, broker and partition
    activity: dict[Process, Ints]  # when each process began a span, by its own clock
    reports: pa.Table  # the agent's `stall` and `deliver` spans


def analyze_partition(spans: pa.Table, selection: Selection, links: pa.Table | None = None) -> Part:
    """`links` are the `consumer_links` that point into these traces; by default, those of `spans` alone."""
    forest = Forest(spans)
    min_ns = max(selection.min_gap_ns, 1)
    evidence = Evidence(forest)
    stretches = find_stretches(forest, min_ns, evidence.telling_owners(min_ns))
    stretches = stretches.merged(evidence.waits_after_send(min_ns))
    testimony = evidence.testify(stretches)
    # Only the spans above a gap, and their siblings, bear on what it costs.
    above_gap = with_ancestors(forest.parent, stretches.owner)
    wanted = pick(above_gap, forest.parent, True)
    in_parent = critical_in_parent(forest, wanted)
    uncovered = uncovered_table(
        forest,
        stretches,
        testimony,
        judge(forest, stretches, testimony),
        critical_in_trace(forest, in_parent, wanted),
    )
    handoffs = find_handoffs(forest, consumer_links(forest.table) if links is None else links, min_ns)
    gaps = pa.concat_tables([uncovered, handoff_table(forest, *handoffs)], promote_options="default")
    asked, ignored = _select(gaps, selection)
    kept = asked & ~ignored
    gaps, stretches = gaps.filter(kept), stretches.take(kept[: len(stretches)])

    depth = depths(np.where(above_gap, forest.parent, -1))[stretches.owner]
    forest.notices[Notice.TOO_DEEP] = int((depth > DEEPEST).sum())
    within_reach = np.flatnonzero((depth <= DEEPEST) & (stretches.start < forest.end[stretches.owner]))
    stretches = stretches.take(within_reach)
    site, gap_of_site = site_codes(gaps)
    saving_site, saving_span, saved = savings(
        forest, stretches, site[within_reach], depth[within_reach], wanted
    )

    in_time = selection.times(forest.start, forest.end)
    selected = in_time & selection.names(forest.service, forest.name)
    is_entry = forest.is_entry & in_time
    entries, counts = np.flatnonzero(is_entry), is_entry[saving_span]
    is_report = forest.from_agent & forest.named(conventions.STALL_SPAN, conventions.DELIVER_SPAN)
    return Part(
        span_count=forest.size,
        trace_count=len(forest.trace_ids),
        selected_count=int(selected.sum()),
        ignored_count=int((asked & ignored).sum()),
        notices=forest.notices,
        gaps=gaps,
        entries=pa.table(
            {
                "service": forest.service.at(entries).to_arrow(),
                "span": forest.operation.at(entries).to_arrow(),
                "start_ns": forest.start[entries],
                "duration_ns": forest.duration[entries],
                "hidden_ns": hidden_time(forest, stretches, in_parent)[entries],
                "selected": selected[entries],
            }
        ),
        savings=pa.table(
            {
                "gap": gap_of_site[saving_site[counts]],
                "entry": np.searchsorted(entries, saving_span[counts]),
                "saved_ns": saved[counts],
            }
        ),
        calls=_count_calls(forest, in_time),
        activity=_activity(forest),
        reports=forest.table.take(np.flatnonzero(is_report & in_time & selection.names(forest.service))),
    )


def _select(gaps: pa.Table, selection: Selection) -> tuple[Bools, Bools]:
    """The gaps that were asked for, and those to ignore."""
    labels = {name: Labels.of(gaps[name]) for name in ("service", "span", "after", "before", "peer", "cause")}
    start = to_numpy(gaps["start_ns"])
    in_time = selection.times(start, start + to_numpy(gaps["duration_ns"]))
    return in_time & selection.names(labels["service"], labels["span"]), selection.ignores(labels)


def _count_calls(forest: Forest, counted: Bools) -> pa.Table:
    own = {"service": forest.service, "span": forest.operation}
    own |= {name: forest.labels(name) for name in ("instance", "version", "broker", "partition")}
    kind_of_span, one_span = group_rows(*(labels.codes for labels in own.values()))
    site, _ = group_rows(forest.service.codes[one_span], forest.operation.codes[one_span])
    caller = np.where(forest.parent >= 0, site[kind_of_span[forest.parent]], -1)
    group, member = group_rows(kind_of_span, caller)
    return pa.table(
        {
            **{name: labels.at(member).to_arrow() for name, labels in own.items()},
            "caller_service": forest.service.at(forest.parent[member]).to_arrow(),
            "caller_span": forest.operation.at(forest.parent[member]).to_arrow(),
            "count": np.bincount(group[counted], minlength=len(member)),
        }
    )


def _activity(forest: Forest) -> dict[Process, Ints]:
    service, instance = forest.service, forest.labels("instance")
    process, member = group_rows(service.codes, instance.codes)
    own_clock, is_work = forest.start - forest.shift, ~forest.from_agent
    narrow = process.astype(np.min_scalar_type(len(member)))  # sorts in linear time
    return {
        (service[row], instance[row]): own_clock[rows[is_work[rows]]]
        for row, rows in zip(member, members(narrow, len(member)), strict=True)
    }
