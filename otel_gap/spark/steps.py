"""What runs on the executors: the local engine's functions, each on a group of rows that it needs whole."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.agent_reports import read_reports
from otel_gap.analysis.arrays import Ints, flagged, group_rows, members
from otel_gap.analysis.cliffs import find_cliffs, outline
from otel_gap.analysis.columns import Labels, as_text, joined, to_numpy
from otel_gap.analysis.endpoints import Operations, measure_endpoints
from otel_gap.analysis.findings import SiteKey, group_findings, site_codes, site_keys
from otel_gap.analysis.gaps import LINK_SCHEMA, consumer_links
from otel_gap.analysis.partition import Part, analyze_partition
from otel_gap.analysis.pauses import Process, find_pauses
from otel_gap.analysis.result import as_shown, longest_first
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.traits import Calls, add_traits
from otel_gap.sources.spans import BATCH_ROWS
from otel_gap.sources.spool import Spool, without_unused_labels
from otel_gap.sources.trace_ids import Spellings
from otel_gap.span_table import SCHEMA
from otel_gap.spark.exchange import Parcel, Topic

_HOUR_NS = 3600 * 10**9
_TOTALS = ("span_count", "trace_count", "selected_count", "ignored_count", "notices")

# Entry spans, the sites whose gaps cost them time, and `savings` whose `gap` counts through those sites.
EndpointShare = tuple[pa.Table, list[SiteKey], pa.Table]


def _groups(table: pa.Table, *columns: str) -> Iterator[tuple[Any, Ints]]:
    labels = [Labels.of(table[name]) for name in columns]
    group, one_row = group_rows(*(each.codes for each in labels))
    for first, rows in zip(one_row, members(group, len(one_row)), strict=True):
        yield tuple(each[first] for each in labels), rows


def _piece(table: pa.Table, rows: Ints) -> pa.Table:
    return without_unused_labels(table.take(rows))


def deal(partitions: list[range], chunks: Iterator[pa.Table]) -> Iterator[Parcel]:
    """Each span goes to its trace's partition, and each consumer's link to its producer's."""
    spans, links = Spool(SCHEMA), Spool(LINK_SCHEMA)
    for chunk in chunks:
        spans.add(chunk)
        links.add(consumer_links(chunk))
    spans.flush()
    links.flush()
    for number, buckets in enumerate(partitions):
        pieces = joined([spans.read(buckets)]), joined([links.read(buckets)])
        if any(map(len, pieces)):
            yield Parcel(Topic.TRACES, number, pieces)


def analyze_traces(selection: Selection, pieces: Iterator[tuple[pa.Table, pa.Table]]) -> Iterator[Parcel]:
    spans, links = map(joined, zip(*pieces, strict=True))
    spellings = Spellings()
    spans = spellings.in_columns(spans, "trace_id")
    part = analyze_partition(spans, selection, spellings.in_columns(links, "trace_id", "consumer_trace_id"))

    chosen_calls = int(selection.names(Labels.of(part.entries["service"])).sum())
    yield Parcel(Topic.DRIVER, "totals", {name: getattr(part, name) for name in _TOTALS})
    yield Parcel(Topic.DRIVER, "sizes", (len(part.gaps), chosen_calls))
    rows_of = dict(_groups(part.gaps, "service", "instance"))
    for process, starts in part.activity.items():
        gaps = _piece(part.gaps, rows_of[process]) if process in rows_of else None
        yield Parcel(Topic.PROCESS, process, (process, starts, gaps))
    for topic, table in ((Topic.CALLS, part.calls), (Topic.REPORTS, part.reports)):
        for service, rows in _groups(table, "service"):
            yield Parcel(topic, service, _piece(table, rows))
    starts = outline(to_numpy(part.entries["start_ns"]))
    hours, firsts = np.unique(starts // _HOUR_NS, return_index=True)
    for hour, within in zip(hours.tolist(), np.split(starts, firsts)[1:], strict=True):
        yield Parcel(Topic.PERIOD, hour, within)
    yield from _endpoint_shares(part)


def _endpoint_shares(part: Part) -> Iterator[Parcel]:
    operations, entry = Operations(part.entries), to_numpy(part.savings["entry"])
    gaps, site = np.unique(to_numpy(part.savings["gap"]), return_inverse=True)
    keys, saved_ns = site_keys(part.gaps, gaps), to_numpy(part.savings["saved_ns"])
    savings_of = members(operations.of_entry[entry], len(operations.rows))
    for name, rows, own in zip(operations.names, operations.rows, savings_of, strict=True):
        sites, number = np.unique(site[own], return_inverse=True)
        savings = {"gap": number, "entry": np.searchsorted(rows, entry[own]), "saved_ns": saved_ns[own]}
        share = _piece(part.entries, rows), [keys[each] for each in sites], pa.table(savings)
        yield Parcel(Topic.ENDPOINT, name, share)


def mark_pauses(pieces: Iterator[tuple[Process, Ints, pa.Table | None]]) -> Iterator[Parcel]:
    processes, starts, tables = zip(*pieces, strict=True)
    if not any(tables):
        return
    gaps = joined(filter(None, tables))
    gaps = gaps.take(longest_first(gaps))
    paused, pauses = find_pauses(gaps, {processes[0]: list(starts)})
    yield from (Parcel(Topic.DRIVER, "pauses", pause) for pause in pauses)
    gaps = gaps.append_column("process_pause", paused)
    site, one_gap = site_codes(gaps)
    for key, rows in zip(site_keys(gaps, one_gap), members(site, len(one_gap)), strict=True):
        yield Parcel(Topic.SITE, key, _piece(gaps, rows))


def sum_calls(tables: Iterator[pa.Table]) -> Iterator[Parcel]:
    calls = as_text(joined(tables))
    keys = [name for name in calls.column_names if name != "count"]
    summed = calls.group_by(keys).aggregate([("count", "sum")])
    yield Parcel(Topic.DRIVER, "calls", summed.rename_columns({"count_sum": "count"}))


def sum_reports(tables: Iterator[pa.Table]) -> Iterator[Parcel]:
    stalls, deliveries = read_reports(joined(tables))
    yield from (Parcel(Topic.DRIVER, "stalls", stall) for stall in stalls)
    yield from (Parcel(Topic.DRIVER, "deliveries", group) for group in deliveries)


def outline_period(starts: Iterator[Ints]) -> Iterator[Parcel]:
    yield Parcel(Topic.DRIVER, "outline", outline(np.concatenate(list(starts))))


def make_finding(calls: Calls, tables: Iterator[pa.Table]) -> Iterator[Parcel]:
    gaps = joined(tables)
    gaps = gaps.take(longest_first(gaps))
    (finding,), rows_of = group_findings(gaps)
    add_traits([finding], rows_of, gaps, calls)
    (key,) = site_keys(gaps, rows_of[0][:1])
    yield Parcel(Topic.DRIVER, "findings", (key, finding))
    yield Parcel(Topic.GAPS, None, (key, gaps))


def measure_endpoint(
    selection: Selection, everything: Ints, stride: int, shares: Iterator[EndpointShare]
) -> Iterator[Parcel]:
    numbers: dict[SiteKey, int] = {}
    tables: list[pa.Table] = []
    site, entry, saved_ns, entries_before = [], [], [], 0
    for entries, keys, savings in shares:
        number = np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)
        site.append(number[to_numpy(savings["gap"])])
        entry.append(to_numpy(savings["entry"]) + entries_before)
        saved_ns.append(to_numpy(savings["saved_ns"]))
        tables.append(entries)
        entries_before += len(entries)
    entries, keys = joined(tables), list(numbers)
    operations = Operations(entries)
    endpoints, gains = measure_endpoints(operations, *map(np.concatenate, (site, entry, saved_ns)))
    yield from (Parcel(Topic.DRIVER, "endpoints", endpoint) for endpoint in endpoints)
    yield Parcel(Topic.DRIVER, "gains", [(keys[number], gain) for number, gain in gains])
    yield from (Parcel(Topic.DRIVER, "cliffs", cliff) for cliff in find_cliffs(operations, everything))
    if selection.names(Labels.of(entries["service"][:1])).all():
        by_time = np.argsort(operations.start, kind="stable")
        yield Parcel(Topic.DRIVER, "entries", entries.take(_one_in(stride, by_time)))


def _one_in(stride: int, rows: Ints) -> Ints:
    """Evenly through these rows, and at least the middle one."""
    return rows[min(stride, len(rows)) // 2 :: stride]


def gap_rows(
    ranks: Mapping[SiteKey, int], sites: Iterator[tuple[SiteKey, pa.Table]]
) -> Iterator[pa.RecordBatch]:
    for key, gaps in sites:
        for start in range(0, len(gaps), BATCH_ROWS):
            rows = gaps.slice(start, BATCH_ROWS)
            yield from as_text(as_shown(rows, np.full(len(rows), ranks[key]))).to_batches()


def sample_gaps(
    ranks: Mapping[SiteKey, int],
    stride: int,
    examples: Collection[str],
    sites: Iterator[tuple[SiteKey, pa.Table]],
) -> Iterator[Parcel]:
    wanted = pa.array(examples, pa.string())
    for key, gaps in sites:
        sampled = flagged(len(gaps), _one_in(stride, np.arange(len(gaps))))  # they come by length
        rows = np.flatnonzero(sampled | to_numpy(pc.is_in(gaps["trace_id"], wanted)))
        yield Parcel(Topic.DRIVER, "gaps", (ranks[key], _piece(gaps, rows), sampled[rows]))


def pick_traces(trace_ids: Collection[str], chunks: Iterator[pa.Table]) -> Iterator[Parcel]:
    """In either spelling of a 64-bit id."""
    wanted = pa.array([trace_id.lstrip("0") for trace_id in trace_ids], pa.string())
    for spans in chunks:
        rows = np.flatnonzero(to_numpy(pc.is_in(pc.utf8_ltrim(spans["trace_id"], "0"), wanted)))
        if len(rows):
            yield Parcel(Topic.DRIVER, "spans", _piece(spans, rows))
