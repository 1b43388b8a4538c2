"""The agent's histograms, filled from analysed traces, with a bounded number of series."""

import time
from collections import Counter
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from prometheus_client.core import HistogramMetricFamily

from otel_gap.alerts.promql import SERVICE, SOURCE, Metric, Names
from otel_gap.analysis.arrays import group_rows
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.forest import SERVICE_COLUMNS
from otel_gap.conventions import BUCKET_EDGES, CAUSE, ENVIRONMENT, NAMESPACE, SPAN_NAME

OTHER = "other"
# Each run has series of its own. Otherwise a count of 1 before a restart and 1 after it hides the second gap.
_STARTED = "otel_gap.started"
_MAX_SERVICES = 200
_MAX_SPANS = 200  # of one service, so that one with unruly names cannot crowd out the rest
_MAX_NAMES = 5000
_MAX_CHARACTERS = 500
_EDGES_NS = np.array([round(edge * 1e9) for edge in BUCKET_EDGES])
_BOUNDS = [*(f"{edge:g}" for edge in BUCKET_EDGES), "+Inf"]


class Histogram:
    """Durations by service, namespace, environment and span name, and by cause if the table has one."""

    def __init__(self, metric: Metric, description: str, *, by_cause: bool) -> None:
        self._metric, self._description, self._by_cause = metric, description, by_cause
        self._started = str(int(time.time()))
        self._names: set[tuple[str, ...]] = set()
        self._names_of_service: Counter[tuple[str, ...]] = Counter()
        self._counts: dict[tuple[str, ...], NDArray[np.int64]] = {}
        self._sums_ns: Counter[tuple[str, ...]] = Counter()
        self.folded = 0  # observations counted under OTHER

    def record(self, table: pa.Table) -> None:
        """The table's `span` is the name by which its spans are grouped."""
        labels = [Labels.of(table[name]) for name in (*SERVICE_COLUMNS, "span")]
        labels += [Labels.of(table["cause"])] if self._by_cause else []
        series_of_row, one_row = group_rows(*(each.codes for each in labels))
        durations = to_numpy(table["duration_ns"])
        counts = np.zeros((len(one_row), len(_BOUNDS)), np.int64)
        np.add.at(counts, (series_of_row, np.searchsorted(_EDGES_NS, durations)), 1)
        sums = np.bincount(series_of_row, durations, len(one_row))
        for row, added, total in zip(one_row, counts, sums, strict=True):
            texts = tuple(each[row] or "" for each in labels)
            key = (*self._bounded(texts[:3], texts[3]), *texts[4:])
            self.folded += int(added.sum()) if key != texts else 0
            self._counts[key] = self._counts.get(key, 0) + added
            self._sums_ns[key] += int(total)

    def family(self) -> HistogramMetricFamily:
        names = Names()
        attributes = (SOURCE, _STARTED, SERVICE, NAMESPACE, ENVIRONMENT, SPAN_NAME, *[CAUSE] * self._by_cause)
        name, labels = names.metric(self._metric), list(map(names.label, attributes))
        optional = {names.label(NAMESPACE), names.label(ENVIRONMENT)}
        family = HistogramMetricFamily(name, self._description, labels=labels)
        for key, counts in sorted(self._counts.items()):
            buckets = list(zip(_BOUNDS, accumulate(counts.tolist()), strict=True))
            family.add_metric(["serve", self._started, *key], buckets, self._sums_ns[key] / 1e9)
        for sample in family.samples:
            for label in optional:
                if not sample.labels[label]:
                    del sample.labels[label]
        return family

    def _bounded(self, service: tuple[str, ...], span: str) -> tuple[str, ...]:
        """`service` is a name, a namespace and an environment."""
        if (*service, span) in self._names:
            return *service, span
        known = self._names_of_service
        if service not in known and (len(known) >= _MAX_SERVICES or max(map(len, service)) > _MAX_CHARACTERS):
            return OTHER, "", "", OTHER
        fits = known[service] < _MAX_SPANS and len(self._names) < _MAX_NAMES and len(span) <= _MAX_CHARACTERS
        known[service] += fits
        if fits:
            self._names.add((*service, span))
        return *service, span if fits else OTHER
