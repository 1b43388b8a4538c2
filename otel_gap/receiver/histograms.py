"""The agent's histograms, filled from analysed traces, with a bounded number of series."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from prometheus_client.core import Exemplar, HistogramMetricFamily

from otel_gap.alerts.promql import CLASSIC_LABEL, SERVICE, SOURCE, Metric, Names
from otel_gap.analysis.arrays import best_of_each, group_rows
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.forest import SERVICE_COLUMNS
from otel_gap.conventions import BUCKET_EDGES, CAUSE, ENVIRONMENT, NAMESPACE, SPAN_NAME
from otel_gap.errors import InputError
from otel_gap.receiver.decoding import LABELS

OTHER = "other"
# Each run has series of its own. Otherwise a count of 1 before a restart and 1 after it hides the second gap.
_STARTED = "otel_gap.started"
_OWN = (SOURCE, _STARTED, SERVICE, NAMESPACE, ENVIRONMENT, SPAN_NAME, CAUSE)
_MAX_SERVICES = 200
_MAX_SPANS = 200  # of one service, so that one with unruly names cannot crowd out the rest
_MAX_NAMES = 5000
_MAX_CHARACTERS = 500
_MAX_ID_CHARACTERS = 32  # Prometheus drops an exemplar whose labels pass 128 characters
_EDGES_NS = np.array([round(edge * 1e9) for edge in BUCKET_EDGES])
_BOUNDS = [*(f"{edge:g}" for edge in BUCKET_EDGES), "+Inf"]

_Texts = tuple[str, ...]


def label_names(attributes: Sequence[str]) -> list[str]:
    """The labels for these resource attributes. Raises `InputError` if one cannot be a label."""
    taken, names = {*map(Names().label, _OWN), "le", "instance"}, []
    for attribute in attributes:
        name = re.sub(r"[^A-Za-z0-9_]", "_", attribute)
        if name in taken or name.startswith("__") or not CLASSIC_LABEL.fullmatch(name) or "=" in attribute:
            raise InputError(
                f"--label {attribute!r} cannot be the label {name!r}: give the name of a resource attribute "
                "that begins with a letter and is not yet a label, such as team or cloud.region"
            )
        taken.add(name)
        names.append(name)
    return names


@dataclass
class _Series:
    """The buckets, sum and exemplars of one set of labels."""

    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(len(_BOUNDS), np.int64))
    sum_ns: int = 0
    exemplars: dict[int, Exemplar] = field(default_factory=dict)  # by bucket


class Histogram:
    """Durations by service, namespace, environment, span name and chosen labels, and by cause if asked."""

    def __init__(
        self, metric: Metric, description: str, *, by_cause: bool, labels: Sequence[str] = ()
    ) -> None:
        self._metric, self._description, self._by_cause = metric, description, by_cause
        self._chosen = label_names(labels)
        self._started = str(int(time.time()))
        self._names: set[tuple[_Texts, _Texts, str]] = set()
        self._names_of_service: Counter[_Texts] = Counter()
        self._series: dict[_Texts, _Series] = {}
        self.folded = 0  # observations counted under OTHER

    def record(self, table: pa.Table) -> None:
        """The table's `span` is the name by which its spans are grouped. A `trace_id` gives exemplars."""
        columns = [*SERVICE_COLUMNS, "span", *["cause"] * self._by_cause, *[LABELS] * bool(self._chosen)]
        labels = [Labels.of(table[name]) for name in columns]
        series_of_row, one_row = group_rows(*(each.codes for each in labels))
        durations = to_numpy(table["duration_ns"])
        bucket = np.searchsorted(_EDGES_NS, durations)
        counts = np.zeros((len(one_row), len(_BOUNDS)), np.int64)
        np.add.at(counts, (series_of_row, bucket), 1)
        sums = np.bincount(series_of_row, durations, len(one_row))
        found = []
        for row, added, total in zip(one_row, counts, sums, strict=True):
            texts = [each[row] or "" for each in labels]
            chosen = tuple(msgspec.json.decode(texts.pop())) if self._chosen else ()
            given = (tuple(texts[:3]), chosen, texts[3])
            service, chosen, span = bounded = self._bounded(*given)
            self.folded += int(added.sum()) if bounded != given else 0
            key = (*service, span, *texts[4:], *chosen)
            series = self._series.get(key) or self._series.setdefault(key, _Series())
            series.counts += added
            series.sum_ns += int(total)
            found.append(series)
        if "trace_id" in table.column_names:
            longest, now = best_of_each(series_of_row * len(_BOUNDS) + bucket, durations), time.time()
            for row, ids in zip(
                longest, table.select(["trace_id", "span_id"]).take(longest).to_pylist(), strict=True
            ):
                if all(len(each) <= _MAX_ID_CHARACTERS and each.isalnum() for each in ids.values()):
                    found[series_of_row[row]].exemplars[int(bucket[row])] = Exemplar(
                        ids, durations[row] / 1e9, now
                    )

    def family(self) -> HistogramMetricFamily:
        names = Names()
        labels = [*map(names.label, _OWN if self._by_cause else _OWN[:-1]), *self._chosen]
        optional = {names.label(NAMESPACE), names.label(ENVIRONMENT), *self._chosen}
        family = HistogramMetricFamily(names.metric(self._metric), self._description, labels=labels)
        for key, series in sorted(self._series.items()):
            buckets: list[Any] = [
                (bound, count, series.exemplars.get(number))
                for number, (bound, count) in enumerate(
                    zip(_BOUNDS, accumulate(series.counts.tolist()), strict=True)
                )
            ]
            family.add_metric(["serve", self._started, *key], buckets, series.sum_ns / 1e9)
        for sample in family.samples:
            for label in optional:
                if not sample.labels[label]:
                    del sample.labels[label]
        return family

    def _bounded(self, service: _Texts, chosen: _Texts, span: str) -> tuple[_Texts, _Texts, str]:
        """`service` is a name, a namespace and an environment."""
        if (service, chosen, span) in self._names:
            return service, chosen, span
        known, others = self._names_of_service, (OTHER,) * len(chosen)
        if service not in known and (len(known) >= _MAX_SERVICES or max(map(len, service)) > _MAX_CHARACTERS):
            return (OTHER, "", ""), others, OTHER
        is_short = max(map(len, (span, *chosen))) <= _MAX_CHARACTERS
        fits = known[service] < _MAX_SPANS and len(self._names) < _MAX_NAMES and is_short
        known[service] += fits
        if fits:
            self._names.add((service, chosen, span))
        return (service, chosen, span) if fits else (service, others, OTHER)
