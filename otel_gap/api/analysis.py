"""A result as Python users hold it."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from otel_gap.analysis.agent_reports import ReportedStall
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.columns import as_text
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.pauses import Pause
from otel_gap.analysis.resolved import resolve_spans
from otel_gap.analysis.result import Result
from otel_gap.analysis.suspects import Suspect
from otel_gap.api.traces import find_trace, worst_trace
from otel_gap.errors import InputError
from otel_gap.report.links import check_trace_url
from otel_gap.report.text import DEFAULT_TOP, render_text
from otel_gap.report.waterfall.tree import Trace, build_trace
from otel_gap.sources.spool import Spool

if TYPE_CHECKING:
    import pandas as pd

    from otel_gap.report.charts import Chart

# pandas would make floats or objects of these, where they have a null.
_NULLABLE = (
    "end_ns",
    "critical_start_ns",
    "critical_end_ns",
    "code_line",
    "process_pause",
    "pieces",
    "repeats",
    "n_plus_one",
    "recorded",
)


class Analysis:
    """The result of `analyze`: an export's gaps and findings, as tables, reports and charts.

    Each table is a pandas DataFrame, made when it is first used. Each `plot_` method returns an Altair chart.
    """

    def __init__(self, result: Result, spool: Spool) -> None:
        self._result = result
        self._overview = result  # for headlines and waterfalls; it differs where `result` holds a sample
        self._spool = spool

    @cached_property
    def spans(self) -> "pd.DataFrame":
        """Every span once, on the corrected clock."""
        parts = [resolve_spans(self._spool.read(buckets)) for buckets in self._spool.partitions()]
        return _table_frame(
            pa.concat_tables(parts).sort_by([("start_ns", "ascending"), ("depth", "ascending")])
        )

    @cached_property
    def gaps(self) -> "pd.DataFrame":
        """Longest first. `finding` is the row of `findings` that a gap belongs to."""
        return _table_frame(self._result.gaps)

    @cached_property
    def findings(self) -> "pd.DataFrame":
        """The gaps of one cause at one site; the most time first or, with a baseline, the most growth."""
        return _record_frame(Finding, self._result.findings)

    @cached_property
    def endpoints(self) -> "pd.DataFrame":
        """The most hidden time first. `breakdown` says where all of each one's time went."""
        return _record_frame(Endpoint, self._result.endpoints)

    @cached_property
    def suspects(self) -> "pd.DataFrame":
        """The services to look at first, the likeliest first. `why` gives the evidence."""
        return _record_frame(Suspect, self._result.suspects)

    @cached_property
    def pauses(self) -> "pd.DataFrame":
        return _record_frame(Pause, self._result.pauses)

    @cached_property
    def cliffs(self) -> "pd.DataFrame":
        return _record_frame(Cliff, self._result.cliffs)

    @cached_property
    def stalls(self) -> "pd.DataFrame":
        return _record_frame(ReportedStall, self._result.stalls)

    @property
    def warnings(self) -> list[str]:
        return self._result.warnings

    def report(self, format: str = "text", *, top: int = DEFAULT_TOP, trace_url: str | None = None) -> str:
        """What `otel-gap analyze` writes with these options: `text`, `json`, `csv` or `html`."""
        if trace_url is not None:
            check_trace_url(trace_url)
        match format:  # each is imported only when it is asked for
            case "text":
                return render_text(self._overview, top)
            case "json":
                from otel_gap.report.json import render_json

                return render_json(self._result)
            case "csv":
                from otel_gap.report.csv import render_csv

                return render_csv(self._result, trace_url)
            case "html":
                from otel_gap.report.html import render_report

                return render_report(self._overview, self._traces, trace_url, self._trace_ids)
        raise InputError(f"unknown format {format!r}: use text, json, csv or html")

    def plot_findings(self) -> "Chart":
        """The hidden time of the first ten findings."""
        from otel_gap.report.charts import findings_chart

        return findings_chart(self._result)

    def plot_breakdown(self, endpoint: int | None = None) -> "Chart":
        """Where a call's time goes, slow beside typical, for a row of `endpoints`; by default the first."""
        from otel_gap.report.charts import breakdown_chart

        return breakdown_chart(self._result, endpoint)

    def plot_suspects(self) -> "Chart":
        """The excess time of each row of `suspects`."""
        from otel_gap.report.charts import suspects_chart

        return suspects_chart(self._result)

    def plot_trace(self, trace_id: str | None = None) -> "Chart":
        """A trace's waterfall; by default, that with the longest gap."""
        from otel_gap.report.charts import waterfall_chart

        return waterfall_chart(self._trace(trace_id))

    def plot_latency(self, finding: int | None = None) -> "Chart":
        """Reported against true latency, for a row of `findings`; by default the first with both."""
        from otel_gap.report.charts import latency_chart

        return latency_chart(self._result, finding)

    def plot_gc(self) -> "Chart":
        """For each of the first ten findings, how many gaps were or were not a garbage collection."""
        from otel_gap.report.charts import gc_chart

        return gc_chart(self._result)

    def plot_kafka_phases(self) -> "Chart":
        """The Kafka waits that the agent timed, split into their phases."""
        from otel_gap.report.charts import phases_chart

        return phases_chart(self._result)

    def plot_baseline(self) -> "Chart":
        """The findings that changed most since the baseline."""
        from otel_gap.report.charts import baseline_chart

        return baseline_chart(self._result)

    def _repr_html_(self) -> str:
        from otel_gap.report.html import render_summary

        return render_summary(self._overview)

    def __str__(self) -> str:
        return self.report()

    def __repr__(self) -> str:
        result = self._result
        return f"<Analysis of {result.span_count} spans: {len(result.findings)} findings>"

    def _traces(self, trace_ids: Collection[str]) -> pa.Table:
        return resolve_spans(self._spool.traces(trace_ids))

    def _trace_ids(self) -> Iterator[str]:
        for buckets in self._spool.partitions():
            yield from self._spool.read(buckets)["trace_id"].unique().to_pylist()

    def _trace(self, trace_id: str | None = None) -> Trace:
        """By default the worst."""
        result, spool = self._result, self._spool
        trace_id = worst_trace(result, spool) if trace_id is None else find_trace(trace_id, result, spool)
        return build_trace(trace_id, self._traces([trace_id]), self._overview.gaps)


def _table_frame(table: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    # Plain text, since categories surprise in groupby; and nanoseconds do not survive as floats.
    table = as_text(table)
    frame: pd.DataFrame = table.to_pandas(maps_as_pydicts="lossy")
    for name in _NULLABLE:
        if name in table.column_names:
            nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
            frame[name] = table[name].to_pandas(types_mapper=nullable.get)
    return frame


def _record_frame(kind: Any, records: Sequence[Any]) -> "pd.DataFrame":
    import pandas as pd

    columns = [field.name for field in dataclasses.fields(kind)]
    frame = pd.DataFrame([dataclasses.asdict(record) for record in records], columns=columns)
    if "end_ns" in columns:  # a null would turn it into floats
        frame["end_ns"] = pd.array([record.end_ns for record in records], dtype="Int64")
    return frame
