"""Makes the summary of a batch of analysed traces. `overview.py` reads it back.

The names of the measures, their keys and their bands are stored: a change needs a new schema version.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints, group_rows
from otel_gap.analysis.breakdown import duration_band
from otel_gap.analysis.columns import Labels, joined, to_numpy, whole
from otel_gap.analysis.evidence import PHASE_COLUMNS
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.partition import Part
from otel_gap.analysis.stages import Context, with_event_loops
from otel_gap.conventions import Position
from otel_gap.history.queries import finding_id
from otel_gap.history.summary import COURSE_BAND, NS_PER_MINUTE, RECORDS, Summary, measure_rows, record_rows

SERVICE = ("service", "namespace", "environment")
ENDPOINT = (*SERVICE, "span")
CALLS = (*ENDPOINT, "instance", "version", "broker", "partition", *(f"caller_{name}" for name in ENDPOINT))
CALL_TIMES = (*ENDPOINT, *(f"caller_{name}" for name in SERVICE))
DELIVERIES = (*SERVICE, "topic", "error_type")
OF_SPAN, OF_CALLEE = ("instance", "version"), ("broker", "partition", "peer_instance", "peer_version")
KEPT = 1e6  # added to the rank of a typical trace whose spans are stored
BANDS_PER_DOUBLING = 8  # so a percentile is within 9%
_EXAMPLES, _PAUSES = 3, 10
_MAX_BATCHES = 6  # of one sweep
# What the measures give. Without it, the records of one finding are alike, and take little room.
SUMMED: dict[str, Any] = {
    **dict.fromkeys(("count", "calls", "total_ms", "critical_ms", "paused", "not_paused"), 0),
    **dict.fromkeys(("p50_ms", "p99_ms", "max_ms", "phases_ms", "gc_ms", "typical")),
    **{name: [] for name in ("traits", "gains", "examples")},
}


@dataclass(frozen=True)
class Batch:
    """Traces that were analysed together."""

    spans: pa.Table
    part: Part
    context: Context  # after every stage
    gaps: pa.Table  # `gap_table.SCHEMA`, longest first

    @property
    def findings(self) -> list[tuple[str, Finding]]:
        """Each with its site."""
        return self.context.found["findings"]


def band_of(duration_ns: Ints) -> Ints:
    """The analysis sums time by `duration_band`, so each of those must lie in one band here."""
    rounded = duration_band(np.maximum(duration_ns, 0))
    band: Ints = (np.log2(rounded + 1.0) * BANDS_PER_DOUBLING).astype(np.int64)
    return band


def split_by_time(spans: pa.Table) -> list[pa.Table]:
    """Whole traces by the minute in which they began. Past a few minutes, it cuts at the longest silences."""
    minute = to_numpy(spans["start_ns"]) // NS_PER_MINUTE
    if minute.min() == minute.max():
        return [spans]
    trace = to_numpy(whole(spans["trace_id"]).dictionary_encode().indices)
    began = np.full(int(trace.max()) + 1, minute.max())
    np.minimum.at(began, trace, minute)
    minutes = np.unique(began)
    cuts = np.sort(minutes[1:][np.argsort(-np.diff(minutes), kind="stable")[: _MAX_BATCHES - 1]])
    batch = np.searchsorted(cuts, began, "right")[trace]
    return [spans.filter(batch == number) for number in range(len(cuts) + 1)] if len(cuts) else [spans]


def summary_of(batch: Batch, kept_traces: Collection[str]) -> Summary:
    """Each gap is filed under its own minute, and the rest under that of the batch's middle span."""
    starts = to_numpy(batch.spans["start_ns"])
    minute = int(np.partition(starts, len(starts) // 2)[len(starts) // 2]) // NS_PER_MINUTE
    tables = [*_of_batch(batch, minute), *_of_endpoints(batch, minute), *_of_calls(batch, minute)]
    if len(batch.gaps):
        tables += _of_gaps(batch, kept_traces)
    records = [table for table in tables if table.schema == RECORDS]
    measures = [table for table in tables if table.schema != RECORDS]
    return Summary.sum_of([Summary(pa.concat_tables(measures), joined(records or [RECORDS.empty_table()]))])


def _labels(table: pa.Table, names: Iterable[str]) -> list[Labels]:
    return [Labels.of(table[name]) for name in names]


def _texts(values: Sequence[Any]) -> Labels:
    return Labels.of(pa.array(values, pa.string()))


def _json(records: Iterable[Any]) -> Labels:
    texts = [msgspec.json.encode(record).decode() for record in records]
    return Labels(np.arange(len(texts)), texts)


def _ms(table: pa.Table, column: str) -> Floats:
    ms: Floats = to_numpy(table[column]) / NS_PER_MS
    return ms


def _of_batch(batch: Batch, minute: int) -> Iterator[pa.Table]:
    totals, found, at = batch.part.totals, batch.context.found, np.array([minute])
    counts = {"spans": totals.spans, "traces": totals.traces}
    counts["ignored"] = sum(each[None] for each in found["ignored"])
    counts |= {notice.name: count for notice, count in totals.notices.items() if count}
    yield measure_rows("total", at.repeat(len(counts)), _texts([*counts]), count=np.array([*counts.values()]))
    yield record_rows("short", at, rank=np.array([totals.longest_short_ns / NS_PER_MS]), text=_texts([""]))
    if longest := totals.longest_childless:
        yield record_rows("childless", at, rank=np.array([longest.duration_ms]), text=_json([longest]))
    if pauses := found["pauses"]:
        yield record_rows(
            "pause",
            np.array([pause.start_ns // NS_PER_MINUTE for pause in pauses]),
            *(_texts([getattr(pause, name) for pause in pauses]) for name in SERVICE),
            rank=np.array([pause.duration_ms for pause in pauses]),
            text=_json(pauses),
            keep=_PAUSES,
        )
    if groups := found["deliveries"]:
        keys = [_texts([getattr(group, name) for group in groups]) for name in DELIVERIES]
        at, longest_ms = at.repeat(len(groups)), np.array([group.max_ms for group in groups])
        yield measure_rows("deliveries", at, *keys, count=np.array([group.count for group in groups]))
        yield record_rows("deliveries", at, *keys, rank=longest_ms, text=_json(groups))


def _of_endpoints(batch: Batch, minute: int) -> Iterator[pa.Table]:
    entries = batch.part.entries
    if not len(entries):
        return
    times, savings = with_event_loops(batch.context, batch.part.times, batch.part.savings)
    endpoint = Labels.of(entries["endpoint"]).pruned()
    one_entry = group_rows(endpoint.codes)[1]
    names = _labels(entries.take(one_entry), ENDPOINT)

    def rows(name: str, table: pa.Table, *keys: Labels, **values: Any) -> pa.Table:
        own = Labels.of(table["endpoint"]).pruned()
        number = np.searchsorted(endpoint.values, own.values)[own.codes] if len(table) else own.codes
        return measure_rows(
            name, np.full(len(table), minute), *(n.at(number) for n in names), *keys, **values
        )

    yield rows(
        "entry", entries, band=band_of(to_numpy(entries["duration_ns"])), ms=_ms(entries, "duration_ns")
    )
    planned = entries.filter(entries["long_by_design"])
    yield rows("by-design", planned, ms=_ms(planned, "duration_ns"))
    # Half as many bands, since there is a row for each label too.
    band = band_of(to_numpy(times["band"])) // 2
    yield rows("time", times, Labels.of(times["label"]), band=band, count=0, ms=_ms(times, "ns"))
    yield rows("hidden", times, count=0, ms=_ms(times, "hidden_ns"))
    # Without the finding, a call moves from one band of its endpoint to another.
    finding, was = Labels.of(savings["site"]).pruned().mapped(finding_id), to_numpy(savings["duration_ns"])
    for sign, duration in ((-1, was), (1, was - to_numpy(savings["saved_ns"]))):
        yield rows(
            "gain", savings, finding, band=band_of(duration), count=sign, ms=sign * duration / NS_PER_MS
        )


def _of_calls(batch: Batch, minute: int) -> Iterator[pa.Table]:
    calls, times = batch.part.calls, batch.part.call_times
    at, count = np.full(len(calls), minute), to_numpy(calls["count"])
    yield measure_rows("calls", at, *_labels(calls, CALLS), count=count)
    selected = Labels(to_numpy(times["selected"]).astype(np.int32), ["", "selected"])
    at, keys = np.full(len(times), minute), [*_labels(times, CALL_TIMES), selected]
    band, count = to_numpy(times["bucket"]), to_numpy(times["count"])
    yield measure_rows("call-time", at, *keys, band=band, count=count, ms=_ms(times, "total_ns"))
    untraced = measure_rows("untraced", at, *keys, band=band, count=0, ms=_ms(times, "untraced_ns"))
    yield untraced.filter(to_numpy(times["untraced_ns"]) > 0)


def _of_gaps(batch: Batch, kept_traces: Collection[str]) -> Iterator[pa.Table]:
    gaps = batch.gaps
    site = Labels.of(gaps["site"]).pruned()
    finding = Labels(site.codes, [finding_id(each) for each in site.values])
    minute = np.maximum(to_numpy(gaps["start_ns"]), 0) // NS_PER_MINUTE
    ms, band = to_numpy(gaps["duration_ms"]), band_of(to_numpy(gaps["duration_ns"]))
    yield measure_rows("gap", minute, finding, Labels.of(gaps["basis"]), band=band, ms=ms)
    yield measure_rows("course", minute, finding, band=COURSE_BAND, ms=ms)
    paused = Labels(to_numpy(gaps["process_pause"].cast(pa.int8()), -1), ["not_paused", "paused"])
    yield measure_rows("critical", minute, finding, paused, ms=to_numpy(gaps["critical_ms"], 0))
    for name, column in [("gc", "gc_ms"), *PHASE_COLUMNS.items()]:
        if gaps[column].null_count < len(gaps):
            values = to_numpy(gaps[column], np.nan)
            yield measure_rows(name, minute, finding, ms=values).filter(~np.isnan(values))

    trace = Labels.of(gaps["trace_id"])
    once_a_span = group_rows(finding.codes, trace.codes, Labels.of(gaps["span_id"]).codes)[1]
    callee = Labels.of(gaps["callee_operation"])
    callee = callee.only(~Labels.of(gaps["position"]).is_in(Position.HANDOFF))
    for name in (*OF_SPAN, *OF_CALLEE):
        value = Labels.of(gaps[name])
        rows = once_a_span if name in OF_SPAN else np.arange(len(gaps))
        if len(rows := rows[value.codes[rows] >= 0]):
            keys = [finding, value, callee.only(np.full(len(gaps), name in OF_CALLEE))]
            yield measure_rows(f"trait {name}", minute[rows], *(key.at(rows) for key in keys))

    # The gaps come longest first, so a group's first row is its longest, and its middle row is typical.
    group, _ = group_rows(finding.codes, minute - minute.min())
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    longest, typical = order[np.cumsum(sizes) - sizes], order[np.cumsum(sizes) - sizes + sizes // 2]
    by_site = dict(batch.findings)
    findings = [by_site[each] for each in site.values]
    # The advice depends on the phase, so there is a record for each.
    phase = _texts([each.phase for each in findings]).at(site.codes)
    text = _json({**msgspec.to_builtins(each), **SUMMED} for each in findings).at(site.codes)
    keys = [finding.at(longest), phase.at(longest)]
    yield record_rows("finding", minute[longest], *keys, rank=ms[longest], text=text.at(longest))
    rows = np.unique(group_rows(finding.codes, trace.codes)[0], return_index=True)[1]
    yield record_rows(
        "example", minute[rows], finding.at(rows), rank=ms[rows], text=trace.at(rows), keep=_EXAMPLES
    )
    is_kept = trace.is_in(*kept_traces)
    rows = np.concatenate([typical, np.flatnonzero(is_kept)])
    rank = np.pad(sizes, (0, len(rows) - len(sizes))).astype(float) + KEPT * is_kept[rows]
    doubling = band[rows] // BANDS_PER_DOUBLING
    yield record_rows(
        "typical", minute[rows], finding.at(rows), band=doubling, rank=rank, text=trace.at(rows)
    )
