"""Runs sources through the analysis, a partition at a time."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.handoffs import LINK_SCHEMA, consumer_links
from otel_gap.analysis.partition import Part, analyze_partition
from otel_gap.analysis.recorded.matching import match_recordings
from otel_gap.analysis.recorded.timeline import Timeline
from otel_gap.analysis.result import Result, summarize
from otel_gap.analysis.selection import Selection
from otel_gap.api.analysis import Analysis
from otel_gap.api.arguments import selection_of, several, texts
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.errors import InputError
from otel_gap.sources import read
from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.reader import Source, is_url, read_recordings
from otel_gap.sources.spool import Spool
from otel_gap.span_table import SCHEMA

_MAX_WORKERS = 4  # each holds a partition in memory


def analyze(
    source: "Source | Sequence[Source]",
    *,
    min_gap: str | timedelta = DEFAULT_MIN_GAP,
    baseline: "Source | Sequence[Source] | None" = None,
    service: str | Sequence[str] | None = None,
    span: str | Sequence[str] | None = None,
    trace: str | Sequence[str] | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    ignore: str | Sequence[str] | None = None,
    input_format: str | None = None,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    headers: Mapping[str, str] | None = None,
    limit: int = ReadOptions.limit,
    profile: "Mapping[str, Source | Sequence[Source]] | None" = None,
    progress: Callable[[str], None] = lambda status: None,
) -> Analysis:
    """Find the gaps in files, folders, globs, backends' URLs or DataFrames.

    A JVM's flight recording is one more source; `profile` gives recordings by their service or instance.
    The other options are those of `otel-gap analyze`. Raises `InputError` for bad input.
    """
    selection = selection_of(min_gap, service, span, since, until, ignore)
    options = ReadOptions(
        input_format=input_format,
        columns=columns or {},
        time_unit=time_unit,
        headers=headers or {},
        trace_ids=texts("trace", trace),
        services=selection.services,
        since_ns=selection.since_ns,
        until_ns=selection.until_ns,
        limit=limit,
    )
    named = _named_recordings({} if profile is None else profile)
    earlier = None
    if several(baseline):
        # A baseline is from another time, and has other traces.
        earlier = _analyze(
            several(baseline),
            dataclasses.replace(options, since_ns=None, until_ns=None, trace_ids=()),
            dataclasses.replace(selection, since_ns=None, until_ns=None),
            progress,
        )._result
    return _analyze(several(source), options, selection, progress, earlier, named)


def _named_recordings(profile: object) -> list[tuple[str, ReadLog]]:
    if not isinstance(profile, Mapping):
        raise InputError("profile takes recordings by service, as in {'shop': 'shop.jfr'}")
    named = []
    for name, sources in profile.items():
        for source in several(sources):
            if not isinstance(source, str | os.PathLike) or is_url(source):
                raise InputError(f"--profile {name} takes the path of a flight recording or of a folder")
            read_recordings(source, log := ReadLog(recordings=[]))
            if not log.recordings:
                raise InputError(
                    log.warnings[0]
                    if log.warnings
                    else f"{os.fsdecode(source)}: it holds no flight recording"
                )
            named.append((str(name), log))
    return named


def _analyze(
    sources: list[Any],
    options: ReadOptions,
    selection: Selection,
    progress: Callable[[str], None],
    baseline: Result | None = None,
    named: Sequence[tuple[str, ReadLog]] = (),
) -> Analysis:
    log = ReadLog(recordings=[], on_progress=lambda done, total: progress(_reading(done, total)))
    spans, links = Spool(SCHEMA), Spool(LINK_SCHEMA)
    others = Spool(SCHEMA)  # the traces that were not asked for still show what each thread was doing
    for batch in read(sources, options, log):
        rows = pa.Table.from_batches([batch])
        if options.trace_ids:
            is_wanted = _in_traces(rows, options.trace_ids)
            others.add(rows.filter(pc.and_not(rows["thread_id"].is_valid(), is_wanted)))
            rows = rows.filter(is_wanted)
        spans.add(rows)
        links.add(consumer_links(rows))
    for spool in (spans, links, others):
        spool.flush()
    timelines = _timelines((spans, others), log, named)

    def analyze_buckets(buckets: range) -> Part:
        return analyze_partition(spans.read(buckets), selection, links.read(buckets), timelines)

    partitions, parts = spans.partitions(), []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_WORKERS)) as pool:
        for part in pool.map(analyze_buckets, partitions):
            parts.append(part)
            progress(f"Analysing: {len(parts) / len(partitions):.0%}")
    if options.trace_ids and not any(part.totals.spans for part in parts):
        raise InputError(f"no trace {', '.join(options.trace_ids)} in {', '.join(log.names[:3])}")
    return Analysis(
        summarize(parts, selection, sources=log.names, warnings=log.warnings, baseline=baseline), spans
    )


def _timelines(
    spools: Sequence[Spool], log: ReadLog, named: Sequence[tuple[str, ReadLog]]
) -> dict[str, Timeline]:
    """Also adds the names and warnings of all recordings to the log."""
    chunks = [(name, chunk) for name, each in ((None, log), *named) for chunk in each.recordings or ()]
    if not chunks:
        return {}
    partitions = (spool.read(buckets) for spool in spools for buckets in spool.partitions())
    timelines, warnings = match_recordings(chunks, partitions)
    log.names = list(dict.fromkeys([*log.names, *(chunk.source for _, chunk in chunks)]))
    log.warnings = list(
        dict.fromkeys([*log.warnings, *(w for _, each in named for w in each.warnings), *warnings])
    )
    for each in (log, *(each for _, each in named)):
        each.recordings = None  # the timelines have copies, and the analysis needs the room
    return timelines


def _reading(done: int, total: int | None) -> str:
    return f"Reading: {done / 1e6:,.0f}" + (f" of {total / 1e6:,.0f} MB" if total else " MB")


def _in_traces(rows: pa.Table, trace_ids: Sequence[str]) -> pa.ChunkedArray:
    # Backends show one id in either case, with or without its leading zeros.
    wanted = pa.array([trace_id.strip().lower().lstrip("0") for trace_id in trace_ids])
    return pc.is_in(pc.utf8_ltrim(pc.utf8_lower(rows["trace_id"]), "0"), wanted)
