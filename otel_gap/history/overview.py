"""Reads the summaries of a time range back into the result that every report is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.agent_reports import Deliveries, worst_first
from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints
from otel_gap.analysis.call_times import sum_call_times
from otel_gap.analysis.cliffs import steepest_first
from otel_gap.analysis.columns import Labels, joined, to_numpy
from otel_gap.analysis.endpoints import add_gains, most_hidden_first
from otel_gap.analysis.notices import Notice, as_warnings
from otel_gap.analysis.partition import LongestSpan
from otel_gap.analysis.pauses import Pause, earliest_first
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.suspects import find_suspects
from otel_gap.history.endpoints import StoredEndpoints
from otel_gap.history.events import StoredEvent, read_cliffs, read_stalls
from otel_gap.history.findings import read_findings, values_of
from otel_gap.history.latest import empty_result, services_of
from otel_gap.history.measures import CALL_TIMES, DELIVERIES, SERVICE
from otel_gap.history.queries import Overview
from otel_gap.history.summary import NS_PER_MINUTE, TRIMMED, SeriesReader, Summary

_ALL_TIME = 2**30  # minutes
_MAX_COURSE_STEPS = 200
_TRIMMED = "this range had more names than a summary holds, so the smallest are left out of its figures"


def overview_of(
    summaries: Sequence[Summary],
    events: Sequence[StoredEvent],
    selection: Selection,
    *,
    minutes: tuple[int, int],
    course_minutes: int,
) -> Overview:
    """`minutes` are the first and the one after the last; `course_minutes` is the widest step in them."""
    step = course_minutes * -(-(minutes[1] - minutes[0]) // (course_minutes * _MAX_COURSE_STEPS))
    summary = Summary.sum_of(summaries, _ALL_TIME, step)
    measures, records = SeriesReader(summary.measures), SeriesReader(summary.records)
    by_id, endpoints = read_findings(measures, records), StoredEndpoints(measures)
    ids = sorted(by_id, key=lambda key: (by_id[key].by_design is not None, -by_id[key].total_ms, key))
    findings, place = [by_id[key] for key in ids], {key: number for number, key in enumerate(ids)}
    add_gains(findings, [(place[key], gain) for key, gain in endpoints.gains() if key in place])

    totals = Counter(dict(values_of(measures.rows("total", "name"), "name", "count")))
    warnings = as_warnings(Counter({notice: totals[notice.name] for notice in Notice}))
    call_times = [_call_times(measures)]
    stalls, deliveries = worst_first(read_stalls(events), _deliveries(measures, records))
    childless = records.rows("childless")["text"].to_pylist()
    pauses = [msgspec.json.decode(text, type=Pause) for text in records.rows("pause")["text"].to_pylist()]
    result = replace(
        empty_result(selection),
        span_count=totals["spans"],
        selected_span_count=totals["spans"],
        trace_count=totals["traces"],
        ignored_count=totals["ignored"],
        longest_short_ms=max(records.rows("short")["rank"].to_pylist(), default=0.0),
        longest_childless=msgspec.json.decode(childless[0], type=LongestSpan) if childless else None,
        warnings=warnings + [_TRIMMED] * bool(len(measures.rows(TRIMMED))),
        findings=findings,
        finding_at=place,
        endpoints=most_hidden_first(endpoints.endpoints()),
        call_times=call_times,
        suspects=find_suspects(call_times, [], selection.min_gap_ns),
        pauses=earliest_first(pauses),
        cliffs=steepest_first(read_cliffs(events)),
        stalls=stalls,
        deliveries=deliveries,
    )
    edges, courses = _courses(measures.rows("course", "id"), place, minutes, step)
    return Overview(
        result=result,
        ids=ids,
        course_edges=edges,
        courses=courses,
        services=services_of(measures.rows("calls", *SERVICE)),
        held=None,
        is_stored=True,
    )


def _courses(
    rows: pa.Table, place: dict[str, int], minutes: tuple[int, int], step: int
) -> tuple[Ints, Floats]:
    first, stop = minutes[0] // step, -(-minutes[1] // step)
    ids = Labels.of(rows["id"])
    finding = np.array([place.get(key, -1) for key in ids.values], np.int64)[ids.codes]
    slot = np.clip(to_numpy(rows["minute"]) // step - first, 0, stop - first - 1)
    courses = np.zeros((len(place) + 1, stop - first))  # the last row takes those of no finding
    np.add.at(courses, (finding, slot), to_numpy(rows["ms"]))
    return np.arange(first, stop + 1) * step * NS_PER_MINUTE, courses[:-1]


def _call_times(measures: SeriesReader) -> pa.Table:
    """As `count_call_times` gives them."""
    tables = []
    for name, column in (("call-time", "total_ns"), ("untraced", "untraced_ns")):
        rows = measures.rows(name, *CALL_TIMES, "selected")
        ns = np.rint(to_numpy(rows["ms"]) * NS_PER_MS).astype(np.int64)
        columns = {key: rows[key] for key in (*CALL_TIMES, "count")} | {
            "bucket": rows["band"],
            "selected": Labels.of(rows["selected"]).is_in("selected"),
            **{each: ns * (each == column) for each in ("total_ns", "untraced_ns")},
        }
        tables.append(pa.table(columns))
    summed = sum_call_times(joined(tables))
    return summed.filter(to_numpy(summed["count"]) > 0)


def _deliveries(measures: SeriesReader, records: SeriesReader) -> list[Deliveries]:
    counts = dict(values_of(measures.rows("deliveries", *DELIVERIES), "series", "count"))
    return [
        replace(msgspec.json.decode(text, type=Deliveries), count=counts[series])
        for series, text in values_of(records.rows("deliveries"), "series", "text")
        if series in counts
    ]
