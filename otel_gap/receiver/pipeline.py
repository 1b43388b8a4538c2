"""Analyses the traces that are ready, and hands what it finds to the metrics, the history and the backend."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import inf

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from otel_gap import span_table
from otel_gap.alerts import streams
from otel_gap.analysis.gap_table import with_columns
from otel_gap.analysis.handoffs import consumer_links
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.stages import Context, run_stages
from otel_gap.history.latest import LatestHistory
from otel_gap.history.measures import Batch, split_by_time
from otel_gap.history.queries import History
from otel_gap.history.stored import StoredHistory
from otel_gap.receiver.decoding import LABELS
from otel_gap.receiver.export import Exporter
from otel_gap.receiver.histograms import Histogram
from otel_gap.receiver.holding import HeldTraces
from otel_gap.receiver.intake import Intake
from otel_gap.receiver.settings import ServeSettings
from otel_gap.sources.workers import Pool

_log = logging.getLogger(__name__)
_MAX_ACTIVITY_BYTES = 4 * 2**20  # the starts of half a million spans
_MAX_ACTIVITY_SWEEPS = 300
_IDS = ("trace_id", "span_id")


class Pipeline(Collector):
    """The steps from held traces to metrics, history and exported gaps."""

    def __init__(self, settings: ServeSettings, decoders: Pool) -> None:
        self._holding = HeldTraces(
            quiet=settings.quiet, max_wait=settings.max_wait, max_bytes=settings.max_held_bytes
        )
        self.intake = Intake(self._holding, decoders, settings)
        self._selection = settings.selection
        self.latest = LatestHistory(self._selection, settings.max_held_bytes // 4, self._holding.doubt)
        self.store = (
            StoredHistory(settings.store, settings.keep, self.latest) if settings.store is not None else None
        )
        self.history: History = self.store or self.latest
        self.exporter = Exporter(settings.export) if settings.export else None
        self._activity: deque[pa.Table] = deque(maxlen=_MAX_ACTIVITY_SWEEPS)
        self._registry = CollectorRegistry()
        self._registry.register(self)

        self._lock = threading.Lock()  # guards all that follows
        self._gaps = Histogram(
            streams.GAPS.metric, "Time that no child span explains.", by_cause=True, labels=settings.labels
        )
        self._operations = Histogram(
            streams.OPERATIONS.metric, "Duration of entry spans.", by_cause=False, labels=settings.labels
        )
        self.analyzed_spans = self._failed_spans = 0
        self.scraped_spans: int | None = None  # how many had been analysed at the last scrape

    def sweep(self, now: float = inf) -> None:
        for released in self._holding.release(now):
            links = consumer_links(released)
            for spans in split_by_time(released) if self.store else [released]:
                # One strange trace must not end the alerts of every service.
                if not _succeeds(f"analyse {len(spans)} spans", self._analyze, spans, links):
                    self._failed_spans += len(spans)
        if self.store:
            _succeeds("write to the store", self.store.writer.tick)

    def _analyze(self, labelled: pa.Table, links: pa.Table) -> None:
        spans = labelled.select(span_table.SCHEMA.names)
        part = analyze_partition(spans, self._selection, links)
        # A short request that ran during a long one's gap was let go before it, and shows there was no pause.
        self._activity.append(part.activity)
        while len(self._activity) > 1 and sum(each.nbytes for each in self._activity) > _MAX_ACTIVITY_BYTES:
            self._activity.popleft()
        context = Context(self._selection)
        tables = run_stages([replace(part, activity=pa.concat_tables(self._activity))], context)
        batch = Batch(spans, part, context, tables["final_gaps"])
        self.latest.add(spans, batch.gaps)
        if self.store:
            _succeeds(f"store {len(spans)} spans", self.store.writer.add, batch)
        if self.exporter:
            _succeeds(f"export {len(batch.gaps)} gaps", self.exporter.add, batch)
        gaps, entries = _observations(batch, labelled)
        with self._lock:
            self._gaps.record(gaps)
            self._operations.record(entries)
            self.analyzed_spans += len(spans)

    def metrics(self, accept: str) -> tuple[bytes, str]:
        """The text and its media type. Only OpenMetrics, which Prometheus asks for, has exemplars."""
        encode, media_type = choose_encoder(accept)
        return encode(self._registry), media_type

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            histograms = [self._gaps.family(), self._operations.family()]
            analyzed = self.scraped_spans = self.analyzed_spans
        yield from histograms
        counts, intake = self._holding.counts, self.intake
        spans = {
            "accepted": intake.accepted_spans,
            "rejected": intake.rejected_spans,
            "own": intake.own_spans,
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
        if self.store:
            writer = self.store.writer
            stored = {"stored": writer.stored_spans, "dropped": writer.dropped_spans}
            yield _counter("history_spans", "Spans, by whether the store counts them.", "outcome", stored)
            yield GaugeMetricFamily("otel_gap_serve_store_up", "0 while writes fail or hang.", writer.is_up)
        if self.exporter:
            yield _counter("exported_gaps", "Gaps for --export-to.", "outcome", self.exporter.counts)


def _succeeds(action: str, work: Callable[..., None], *arguments: object) -> bool:
    try:
        work(*arguments)
    except Exception:
        _log.exception("could not %s", action)
        return False
    return True


def _observations(batch: Batch, labelled: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The gaps and the entry spans, as the histograms take them."""
    gaps = batch.gaps.filter(batch.gaps["by_design"].is_null())
    gaps, entries = with_columns(gaps, span=gaps["operation"]), batch.part.entries
    has_labels = LABELS in labelled.column_names
    for name in (*_IDS, *[LABELS] * has_labels):
        entries = entries.append_column(name, labelled[name].take(batch.part.entry_rows))
    if has_labels:
        owners = labelled.filter(pc.is_in(labelled["span_id"], gaps["span_id"].combine_chunks()))
        of_gap, of_owner = (pc.binary_join_element_wise(*t.select(_IDS).columns, " ") for t in (gaps, owners))
        gaps = gaps.append_column(LABELS, owners[LABELS].take(pc.index_in(of_gap, of_owner.combine_chunks())))
    return gaps, entries


def _counter(name: str, description: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"otel_gap_serve_{name}", description, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
