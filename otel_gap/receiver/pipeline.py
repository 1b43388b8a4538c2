"""Analyses the traces that are ready, and keeps what the pages show."""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf

import pyarrow as pa
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from otel_gap.alerts import streams
from otel_gap.analysis.gap_table import with_columns
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.stages import Context, run_stages
from otel_gap.history.latest import LatestHistory
from otel_gap.receiver.histograms import Histogram
from otel_gap.receiver.holding import Holding
from otel_gap.receiver.intake import Intake
from otel_gap.receiver.settings import ServeSettings
from otel_gap.sources.workers import Pool

_log = logging.getLogger(__name__)
_MAX_ACTIVITY_BYTES = 4 * 2**20  # the starts of half a million spans
_MAX_ACTIVITY_SWEEPS = 300


class Pipeline(Collector):
    def __init__(self, settings: ServeSettings, decoders: Pool) -> None:
        self._holding = Holding(
            quiet=settings.quiet, max_wait=settings.max_wait, max_bytes=settings.max_held_bytes
        )
        self.intake = Intake(self._holding, decoders, settings.max_request_bytes)
        self._selection = Selection(min_gap_ns=round(settings.min_gap * 1e9), ignore=settings.ignore)
        self.latest = LatestHistory(self._selection, settings.max_held_bytes // 4, self._holding.holds)
        self._activity: deque[pa.Table] = deque(maxlen=_MAX_ACTIVITY_SWEEPS)
        self._registry = CollectorRegistry()
        self._registry.register(self)

        self._lock = threading.Lock()  # guards all that follows
        self._gaps = Histogram(streams.GAPS.metric, "Time that no child span explains.", by_cause=True)
        self._operations = Histogram(streams.OPERATIONS.metric, "Duration of entry spans.", by_cause=False)
        self.analyzed_spans = self._failed_spans = 0
        self.scraped_spans: int | None = None  # how many had been analysed at the last scrape

    def sweep(self, now: float = inf) -> None:
        for spans in self._holding.release(now):
            try:
                gaps, entries = self._analyze(spans)
            except Exception:
                # One strange trace must not end the alerts of every service.
                _log.exception("could not analyse %d spans", len(spans))
                self._failed_spans += len(spans)
                continue
            self.latest.add(spans, gaps)
            gaps = gaps.filter(gaps["by_design"].is_null())
            with self._lock:
                self._gaps.record(with_columns(gaps, span=gaps["operation"]))
                self._operations.record(entries)
                self.analyzed_spans += len(spans)

    def _analyze(self, spans: pa.Table) -> tuple[pa.Table, pa.Table]:
        """The gaps, and the entry spans."""
        part = analyze_partition(spans, self._selection)
        # A short request that ran during a long one's gap was let go before it, and shows there was no pause.
        self._activity.append(part.activity)
        while len(self._activity) > 1 and sum(each.nbytes for each in self._activity) > _MAX_ACTIVITY_BYTES:
            self._activity.popleft()
        part = replace(part, activity=pa.concat_tables(self._activity))
        return run_stages([part], Context(self._selection))["final_gaps"], part.entries

    def metrics(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            histograms = [self._gaps.family(), self._operations.family()]
            analyzed = self.scraped_spans = self.analyzed_spans
        yield from histograms
        counts, intake = self._holding.counts, self.intake
        spans = {
            "accepted": intake.accepted_spans,
            "rejected": intake.rejected_spans,
            "analyzed": analyzed,
            "repeated": counts["repeated"],
            "late": counts["late"],
            "failed": self._failed_spans,
        }
        traces = {state: counts[state] for state in ("complete", "incomplete")}
        refused = {reason.value: count for reason, count in intake.refused.items()}
        folded = {"gap": self._gaps.folded, "operation": self._operations.folded}
        yield _counter("spans", "Spans, by what became of them.", "outcome", spans)
        yield _counter("traces", "Traces analysed.", "state", traces)
        yield _counter("refused_requests", "Export requests refused.", "reason", refused)
        yield _counter("folded", "Observations labelled `other` to bound the series.", "histogram", folded)
        yield GaugeMetricFamily("otel_gap_serve_held_bytes", "What --max-memory caps.", self._holding.size)


def _counter(name: str, description: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"otel_gap_serve_{name}", description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
