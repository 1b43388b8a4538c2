"""What runs on the driver: the order of the steps, and the joining of their small results.

- read, by Spark's input splits: the span table
- analyse, by trace id, with a consumer's link sent to its producer's trace: gaps, causes, critical paths
- compare, by process, service and hour: pauses, counts and times of calls, stalls
- sum up, by finding and endpoint: percentiles, breakdowns, gains, cliffs
- rank, on the driver
"""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial, reduce
from itertools import chain

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from otel_gap.analysis.columns import as_text, joined
from otel_gap.analysis.gap_table import as_shown, longest_first
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.result import Result, assemble, new_context
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.stages import Context, run_stages
from otel_gap.api.arguments import Names, selection_of, several
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.errors import InputError
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spool import Spool, even_partitions
from otel_gap.sources.trace_ids import TraceIdSpellings
from otel_gap.span_table import SCHEMA
from otel_gap.spark import reading, steps
from otel_gap.spark.analysis import SparkAnalysis
from otel_gap.spark.exchange import Step, Topic, about, by_key, collect, contents, in_place, kept, round_topic
from otel_gap.spark.reading import Source

_PARTITION_SPANS = 250_000
_MIN_PARTITIONS = 4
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
    """One analysis on the driver. `stack` frees what its steps keep on the executors."""

    def __init__(
        self, sources: list[Source], options: ReadOptions, selection: Selection, stack: ExitStack
    ) -> None:
        if not sources:
            raise InputError("no source was given")
        self._selection, self._stack = selection, stack
        self._names = list(map(reading.name_of, sources))
        given = (source.sparkSession for source in sources if isinstance(source, DataFrame))
        self._session = next(given, None) or SparkSession.builder.getOrCreate()
        messages = [reading.read(self._session, source, options) for source in sources]
        self._spans = kept(reduce(lambda one, other: one.union(other), messages), stack)
        received = collect(self._spans)
        self._warnings = reading.check(self._names, received)
        self._partitions = even_partitions(max(sum(received["count"]) // _PARTITION_SPANS, _MIN_PARTITIONS))

    def _run(self, messages: DataFrame, topic: str, step: Step, context: Context) -> DataFrame:
        """The step's output. What it has for the driver is added to the context."""
        output = kept(by_key(messages, topic, step, len(self._partitions)), self._stack)
        for name, lists in collect(output).items():
            context.found[name] += chain.from_iterable(lists)
        return output

    def summarize(self, sample: int, baseline: Result | None) -> Result:
        """All but the gaps."""
        context = new_context(self._selection, baseline)
        context.found["sample"].append(sample)
        empty = run_stages(
            [analyze_partition(SCHEMA.empty_table(), self._selection)], Context(self._selection)
        )
        task = steps.Task(context, len(self._partitions), empty)

        dealt = in_place(self._spans, Topic.SPANS, partial(steps.deal, self._partitions))
        self._outputs = self._run(dealt, Topic.TRACES, partial(steps.analyze_traces, task), context)
        for number in sorted({stage.round for stage in steps.SPARK_STAGES}):
            output = self._run(self._outputs, round_topic(number), partial(steps.run_stage, task), context)
            self._outputs = self._outputs.union(output)
        self._stride = steps.stride_of(context)
        entries = joined([empty["entries"], *context.found["sampled_entries"]])
        return assemble(context, empty["final_gaps"], entries, self._names, self._warnings, baseline)

    def finish(self, result: Result) -> SparkAnalysis:
        shown = result.findings[:_FINDINGS_WITH_TRACES]
        examples = sorted(
            {each for finding in shown for each in (*finding.examples, finding.typical) if each}
        )
        sample, with_examples = self._sample_gaps(result, examples) or (result.gaps, result.gaps)
        warnings = result.warnings
        if self._stride > 1:
            warnings = [
                *warnings,
                f"the findings count every gap, but charts, lists of gaps and alert rules rest on "
                f"1 in {self._stride:,} gaps and calls: raise `sample` for more",
            ]
        result = dataclasses.replace(result, gaps=sample, warnings=warnings)
        return SparkAnalysis(result, self._traces(examples), with_examples, self._all_gaps(result))

    def _sample_gaps(self, result: Result, examples: list[str]) -> tuple[pa.Table, pa.Table] | None:
        """Without and with the examples' gaps. Those are the worst, and would skew an alert rule."""
        step = partial(steps.sample_gaps, self._stride, examples)
        if not (samples := collect(in_place(self._outputs, Topic.GAPS, step))["gaps"]):
            return None
        gaps = longest_first(joined(samples))
        shown = as_shown(gaps, result.finding_at)
        return shown.filter(gaps["sampled"]), shown

    def _traces(self, trace_ids: list[str]) -> Spool:
        spool, spellings = Spool(SCHEMA), TraceIdSpellings()
        spellings.unified(pa.array(trace_ids, pa.string()))  # the spans must be spelled as the findings are
        found = collect(in_place(self._spans, Topic.SPANS, partial(steps.pick_traces, trace_ids)))
        for spans in found["spans"]:
            spool.add(spellings.in_columns(spans, "trace_id"))
        spool.flush()
        return spool

    def _all_gaps(self, result: Result) -> DataFrame:
        columns = self._session.createDataFrame(as_text(result.gaps.schema.empty_table())).schema
        rows = partial(steps.gap_rows, result.finding_at)
        gaps = about(self._outputs, Topic.GAPS).mapInArrow(lambda batches: rows(contents(batches)), columns)
        gaps.persist(StorageLevel.DISK_ONLY).count()  # while the steps that it comes from are still kept
        return gaps
