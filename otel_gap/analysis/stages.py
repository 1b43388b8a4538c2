"""The stages that follow `analyze_partition`. The local engine, Spark and `serve` all run this one list.

A stage takes tables and returns named outputs. A table goes on to later stages, and may be spread over a
cluster: a stage is only promised that the rows which share its `key` come together. A list is small, and
is added to `Context.found`, where every later round can read it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from otel_gap.analysis.agent_reports import read_reports
from otel_gap.analysis.call_times import sum_call_times
from otel_gap.analysis.cliffs import find_cliffs, outline
from otel_gap.analysis.columns import Labels, joined, to_numpy
from otel_gap.analysis.endpoints import Operations, measure_endpoints, measure_gains
from otel_gap.analysis.findings import group_findings
from otel_gap.analysis.gap_table import longest_first, site_with_cause, with_columns
from otel_gap.analysis.partition import Part
from otel_gap.analysis.pauses import as_event_loop, find_pauses, may_be_event_loop
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.traits import Calls, add_traits, sum_calls
from otel_gap.conventions import Cause

Output = Mapping[str, pa.Table | list[Any]]


@dataclass(frozen=True)
class Context:
    """What every stage can read, wherever it runs."""

    selection: Selection
    found: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Stage:
    """One step of the analysis, with the tables that it reads."""

    run: Callable[..., Output]  # takes the context, then the tables
    reads: tuple[str, ...]
    key: str  # a column of each of those tables
    round: int  # it reads only what earlier rounds gave


def _mark_pauses(context: Context, gaps: pa.Table, activity: pa.Table) -> Output:
    gaps = longest_first(gaps)
    paused, pauses = find_pauses(gaps, activity)
    blocked = to_numpy(paused, False) & may_be_event_loop(gaps)
    gaps = as_event_loop(with_columns(gaps, process_pause=paused), blocked)
    kept = np.ones(len(gaps), dtype=bool)
    kept[blocked], ignored = context.selection.keeps(gaps.filter(blocked))
    number = to_numpy(gaps["gap"])
    return {
        "judged_gaps": gaps if kept.all() else gaps.filter(kept),
        "pauses": pauses,
        "event_loop_gaps": number[blocked].tolist(),
        "ignored_gaps": number[~kept].tolist(),
        "ignored": [ignored],
    }


def _sum_calls(context: Context, calls: pa.Table) -> Output:
    return {"calls": [sum_calls(calls, context.found["gap_operations"])]}


def _sum_call_times(context: Context, call_times: pa.Table) -> Output:
    return {"summed_call_times": [sum_call_times(call_times)]}


def _read_reports(context: Context, reports: pa.Table) -> Output:
    stalls, deliveries = read_reports(reports)
    return {"stalls": stalls, "deliveries": deliveries}


def _outline(context: Context, timeline: pa.Table) -> Output:
    return {"outline": [outline(timeline)]}


def _make_findings(context: Context, gaps: pa.Table) -> Output:
    gaps = longest_first(gaps)
    sites, findings, rows_of = group_findings(gaps)
    add_traits(findings, rows_of, gaps, Calls(context.found["calls"]))
    return {"final_gaps": gaps, "findings": list(zip(sites, findings, strict=True))}


def with_event_loops(context: Context, times: pa.Table, savings: pa.Table) -> tuple[pa.Table, pa.Table]:
    """A part's tables, with the causes that `_mark_pauses` changed."""
    if blocked := context.found["event_loop_gaps"]:
        ignored = context.found["ignored_gaps"]
        hidden_ns = np.where(np.isin(to_numpy(times["gap"]), ignored), 0, to_numpy(times["hidden_ns"]))
        times = with_columns(times, hidden_ns=pa.array(hidden_ns))
        times = _changed(times, blocked, "label", lambda label: Cause.EVENT_LOOP)
        savings = savings.filter(~np.isin(to_numpy(savings["gap"]), ignored))
        savings = _changed(savings, blocked, "site", lambda site: site_with_cause(site, Cause.EVENT_LOOP))
    return times, savings


def _measure_endpoints(context: Context, entries: pa.Table, times: pa.Table, savings: pa.Table) -> Output:
    times, savings = with_event_loops(context, times, savings)
    operations = Operations(entries)
    return {
        "endpoints": measure_endpoints(operations, times),
        "gains": measure_gains(operations, savings),
        "cliffs": find_cliffs(operations, context.found["outline"]),
    }


def _changed(table: pa.Table, gaps: list[int], column: str, change: Callable[[str], str]) -> pa.Table:
    labels = Labels.of(table[column])
    changed = labels.only(np.isin(to_numpy(table["gap"]), gaps)).pruned().mapped(change)
    return with_columns(table, **{column: changed.otherwise(labels).to_arrow()})


STAGES = (
    Stage(_mark_pauses, ("gaps", "activity"), key="process", round=1),
    Stage(_sum_calls, ("calls",), key="service", round=1),
    Stage(_read_reports, ("reports",), key="service", round=1),
    Stage(_outline, ("timeline",), key="hour", round=1),
    Stage(_make_findings, ("judged_gaps",), key="site", round=2),
    Stage(_sum_call_times, ("call_times",), key="service", round=2),
    Stage(_measure_endpoints, ("entries", "times", "savings"), key="endpoint", round=2),
)


def run_stages(
    parts: Sequence[Part], context: Context, stages: Iterable[Stage] = STAGES
) -> dict[str, pa.Table]:
    """Runs them in this process, and returns every table. There must be a part, if only an empty one."""
    pieces: dict[str, list[pa.Table]] = defaultdict(list)

    def keep(output: Output) -> None:
        for name, value in output.items():
            if isinstance(value, list):
                context.found[name] += value
            else:
                pieces[name].append(value)

    for number, part in enumerate(parts):
        keep(part.output(number))
    for stage in stages:
        keep(stage.run(context, *(joined(pieces[name]) for name in stage.reads)))
    return {name: pa.concat_tables(tables) for name, tables in pieces.items()}
