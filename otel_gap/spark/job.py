"""What runs on the driver: the order of the steps, and the joining of their small results."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from otel_gap.analysis.agent_reports import worst_first
from otel_gap.analysis.cliffs import steepest_first
from otel_gap.analysis.columns import as_text, joined
from otel_gap.analysis.endpoints import add_gains, most_hidden_first
from otel_gap.analysis.findings import SiteKey
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.pauses import earliest_first
from otel_gap.analysis.result import Result, as_shown, longest_first, rank, summarize
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.traits import Calls
from otel_gap.api.arguments import Names, selection_of, several
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.errors import InputError
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spool import Spool, even_partitions
from otel_gap.sources.trace_ids import Spellings
from otel_gap.span_table import SCHEMA
from otel_gap.spark import reading, steps
from otel_gap.spark.analysis import SparkAnalysis
from otel_gap.spark.exchange import Step, Topic, about, by_key, collect, contents, in_place, kept
from otel_gap.spark.reading import Source

_PARTITION_SPANS = 250_000
_FEWEST_PARTITIONS = 4
_FINDINGS_WITH_TRACES = 120  # as many as the HTML report draws


def analyze(
    source: Source | Sequence[Source],
    *,
    min_gap: str | timedelta = DEFAULT_MIN_GAP,
    baseline: Source | Sequence[Source] | None = None,
    service: Names = None,
    span: Names = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    ignore: Names = None,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    sample: int = 100_000,
) -> SparkAnalysis:
    """Find the gaps in Spark DataFrames, or in paths of Parquet or OTLP JSON Lines.

    The options are those of `otel_gap.analyze`. About `sample` gaps and calls at most come to the driver,
    for charts and alerts. Raises `InputError` for bad input.
    """
    selection = selection_of(min_gap, service, span, since, until, ignore)
    options = ReadOptions(columns=dict(columns or {}), time_unit=time_unit)
    if sample < 1:
        raise InputError(f"sample must be at least 1, not {sample}")
    earlier = None
    if several(baseline):
        at_any_time = dataclasses.replace(selection, since_ns=None, until_ns=None)
        with ExitStack() as stack:
            earlier = _Job(several(baseline), options, at_any_time, stack).summarize(sample, None)
    with ExitStack() as stack:
        job = _Job(several(source), options, selection, stack)
        return job.finish(job.summarize(sample, earlier))


class _Job:
    """`stack` frees what the steps keep on the executors."""

    def __init__(
        self, sources: list[Source], options: ReadOptions, selection: Selection, stack: ExitStack
    ) -> None:
        if not sources:
            raise InputError("no source was given")
        self._selection, self._stack = selection, stack
        self._names = list(map(reading.name_of, sources))
        given = (source.sparkSession for source in sources if isinstance(source, DataFrame))
        self._session = next(given, None) or SparkSession.builder.getOrCreate()
        parcels = [reading.read(self._session, source, options) for source in sources]
        self._spans = kept(reduce(lambda one, other: one.union(other), parcels), stack)
        received = collect(self._spans)
        self._warnings = reading.check(self._names, received)
        self._partitions = even_partitions(
            max(sum(received["count"]) // _PARTITION_SPANS, _FEWEST_PARTITIONS)
        )

    def _by_key(self, parcels: DataFrame, work: Mapping[Topic, Step]) -> DataFrame:
        return kept(by_key(parcels, work, len(self._partitions)), self._stack)

    def summarize(self, sample: int, baseline: Result | None) -> Result:
        """All but the gaps."""
        selection = self._selection
        dealt = in_place(self._spans, Topic.SPANS, partial(steps.deal, self._partitions))
        parts = self._by_key(dealt, {Topic.TRACES: partial(steps.analyze_traces, selection)})
        received = collect(parts)
        self._stride = max(-(-int(np.sum(received["sizes"], axis=0).max()) // sample), 1)

        joint = self._by_key(
            parts,
            {
                Topic.PROCESS: steps.mark_pauses,
                Topic.CALLS: steps.sum_calls,
                Topic.REPORTS: steps.sum_reports,
                Topic.PERIOD: steps.outline_period,
            },
        )
        received |= collect(joint)
        calls = Calls(joined(received["calls"]))
        everything = np.sort(np.concatenate([np.empty(0, np.int64), *received["outline"]]))

        self._sites = self._by_key(
            joint.union(parts),
            {
                Topic.SITE: partial(steps.make_finding, calls),
                Topic.ENDPOINT: partial(steps.measure_endpoint, selection, everything, self._stride),
            },
        )
        received |= collect(self._sites)
        finding_at = dict(received["findings"])
        keys = sorted(finding_at)
        findings, ranks = rank([finding_at[key] for key in keys], calls, selection, baseline)
        self._ranks: dict[SiteKey, int] = dict(zip(keys, ranks, strict=True))
        add_gains(findings, [(self._ranks[key], gain) for gains in received["gains"] for key, gain in gains])

        empty = analyze_partition(SCHEMA.empty_table(), selection)
        counted = [dataclasses.replace(empty, **totals) for totals in received["totals"]]
        stalls, deliveries = worst_first(received["stalls"], received["deliveries"])
        return dataclasses.replace(
            summarize(counted, selection, sources=self._names, warnings=self._warnings, baseline=baseline),
            findings=findings,
            entries=joined([empty.entries, *received["entries"]]),
            endpoints=most_hidden_first(received["endpoints"]),
            pauses=earliest_first(received["pauses"]),
            cliffs=steepest_first(received["cliffs"]),
            stalls=stalls,
            deliveries=deliveries,
        )

    def finish(self, result: Result) -> SparkAnalysis:
        shown = result.findings[:_FINDINGS_WITH_TRACES]
        examples = sorted(
            {each for finding in shown for each in (*finding.examples, finding.typical) if each}
        )
        sample, with_examples = self._sample_gaps(examples) or (result.gaps, result.gaps)
        warnings = result.warnings
        if self._stride > 1:
            warnings = [
                *warnings,
                f"the findings count every gap, but charts, lists of gaps and alert rules rest on "
                f"1 in {self._stride:,} gaps and calls: raise `sample` for more",
            ]
        result = dataclasses.replace(result, gaps=sample, warnings=warnings)
        return SparkAnalysis(result, self._traces(examples), with_examples, self._all_gaps(sample.schema))

    def _sample_gaps(self, examples: list[str]) -> tuple[pa.Table, pa.Table] | None:
        """Without and with the examples' gaps. Those are the worst, and would skew an alert rule."""
        step = partial(steps.sample_gaps, self._ranks, self._stride, examples)
        if not (samples := collect(in_place(self._sites, Topic.GAPS, step))["gaps"]):
            return None
        ranks, tables, sampled = zip(*samples, strict=True)
        gaps = joined(tables)
        order = longest_first(gaps)
        gaps = as_shown(gaps, np.repeat(ranks, list(map(len, tables)))).take(order)
        return gaps.filter(np.concatenate(sampled)[order]), gaps

    def _traces(self, trace_ids: list[str]) -> Spool:
        spool, spellings = Spool(SCHEMA), Spellings()
        spellings.unified(pa.array(trace_ids, pa.string()))  # the spans must be spelled as the findings are
        found = collect(in_place(self._spans, Topic.SPANS, partial(steps.pick_traces, trace_ids)))
        for spans in found["spans"]:
            spool.add(spellings.in_columns(spans, "trace_id"))
        spool.flush()
        return spool

    def _all_gaps(self, schema: pa.Schema) -> DataFrame:
        columns = self._session.createDataFrame(as_text(schema.empty_table())).schema
        rows = partial(steps.gap_rows, self._ranks)
        gaps = about(self._sites, Topic.GAPS).mapInArrow(lambda batches: rows(contents(batches)), columns)
        gaps.persist(StorageLevel.DISK_ONLY).count()  # while the steps that it comes from are still kept
        return gaps
