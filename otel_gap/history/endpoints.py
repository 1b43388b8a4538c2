"""The endpoints of a summary, and what each would gain without a finding."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints, expand_ranges, group_rows
from otel_gap.analysis.breakdown import duration_band
from otel_gap.analysis.columns import Labels, groups_of, joined, to_numpy
from otel_gap.analysis.endpoints import Endpoint, Operations, measure_endpoints
from otel_gap.analysis.findings import Gain
from otel_gap.history.histograms import Histograms
from otel_gap.history.measures import ENDPOINT
from otel_gap.history.summary import SeriesReader

_BANDS = 1024  # more than `band_of` gives


class _BandedOperations(Operations):
    """Entry spans rebuilt from a summary's histograms.

    Each entry is the mean call of one band, and counts for all the calls in it.
    """

    def __init__(self, entries: pa.Table, histograms: Histograms) -> None:
        super().__init__(entries)
        self._histograms, self.calls = histograms, histograms.totals.astype(np.int64)

    def total(self, values: Ints) -> Ints:
        return super().total(values * self._histograms.count)

    def duration_at(self, place: Floats) -> Ints:
        return self.duration[self._histograms.row_at(place)]


class StoredEndpoints:
    """The endpoints of a summary, as the report's records."""

    def __init__(self, measures: SeriesReader) -> None:
        more = {"time": ["label"], "gain": ["finding"]}
        self._tables = {
            name: measures.rows(name, *ENDPOINT, *more.get(name, ()))
            for name in ("entry", "by-design", "time", "hidden", "gain")
        }
        # One number for each endpoint in all the tables; -1 where a trimmed summary has lost its calls.
        keys = joined(table.select(ENDPOINT) for table in self._tables.values())
        group, member = groups_of(keys, *ENDPOINT)
        sizes = [len(table) for table in self._tables.values()]
        present = np.unique(group[: sizes[0]])
        number = np.full(len(member), -1)
        number[present] = np.arange(len(present))
        self._numbers = dict(zip(self._tables, np.split(number[group], np.cumsum(sizes)[:-1]), strict=True))
        self.names = keys.take(member[present])
        self._calls = Histograms(*self._columns("entry"), len(present))
        self._p50, self._p99 = (self._calls.percentile(share).tolist() for share in (0.5, 0.99))

    def _columns(self, name: str) -> tuple[Ints, Ints, Ints, Floats]:
        number = self._numbers[name]
        band, count, ms = (to_numpy(self._tables[name][key])[number >= 0] for key in ("band", "count", "ms"))
        return number[number >= 0], band.astype(np.int64), count, ms

    def _total_ms(self, name: str) -> Floats:
        number, _, _, ms = self._columns(name)
        return np.bincount(number, ms, len(self.names)).astype(float)

    def endpoints(self) -> list[Endpoint]:
        """Made by the analysis itself, from the wider bands by which time is kept."""
        if not (count := len(self.names)):
            return []
        fine, keys = self._calls, [f"{number:09}" for number in range(count)]
        calls = Histograms(fine.group, fine.band // 2, fine.count, fine.ms, count)
        mean_ns, total_ms = np.rint(calls.mean_ms * NS_PER_MS).astype(np.int64), self._total_ms("entry")
        entries = {
            **{name: self.names[name].take(calls.group) for name in ENDPOINT},
            "endpoint": Labels(calls.group, keys).to_arrow(),
            "start_ns": np.zeros_like(mean_ns),
            "duration_ns": mean_ns,
            "selected": np.ones(len(mean_ns), dtype=bool),
            "long_by_design": (self._total_ms("by-design") > total_ms / 2)[calls.group],
        }
        number, band, _, ms = self._columns("time")
        row = np.searchsorted(calls.group * _BANDS + calls.band, number * _BANDS + band)
        times = {
            "endpoint": Labels(number, keys).to_arrow(),
            "band": duration_band(mean_ns.take(row, mode="clip")),
            "label": self._tables["time"]["label"].filter(self._numbers["time"] >= 0),
            "ns": np.rint(ms * NS_PER_MS).astype(np.int64),
            "hidden_ns": np.zeros_like(number),
        }
        endpoints = measure_endpoints(_BandedOperations(pa.table(entries), calls), pa.table(times))
        totals = zip(total_ms.tolist(), self._total_ms("hidden").tolist(), self._p50, self._p99, strict=True)
        return [
            replace(
                endpoint,
                total_ms=total,
                hidden_ms=hidden,
                hidden_share=hidden / total if total else 0.0,
                p50_ms=p50,
                p99_ms=p99,
            )
            for endpoint, (total, hidden, p50, p99) in zip(endpoints, totals, strict=True)
        ]

    def gains(self) -> list[tuple[str, Gain]]:
        """Each with its finding's id."""
        number, band, count, ms = self._columns("gain")
        finding = Labels.of(self._tables["gain"]["finding"].filter(self._numbers["gain"] >= 0))
        pair, member = group_rows(finding.codes, number)
        calls, endpoint = self._calls, number[member]
        first, stop = np.searchsorted(calls.group, [endpoint, endpoint + 1])
        of_pair, row = expand_ranges(first, stop, _BANDS)
        without = Histograms(
            np.concatenate([of_pair, pair]),
            np.concatenate([calls.band[row], band]),
            np.concatenate([calls.count[row], count]),
            np.concatenate([calls.ms[row], ms]),
            len(member),
        )
        names = self.names.to_pylist()
        percentiles = (without.percentile(share).tolist() for share in (0.5, 0.99))
        return [
            (
                str(finding_id),
                Gain(
                    **names[at],
                    p50_ms=self._p50[at],
                    p99_ms=self._p99[at],
                    p50_without_ms=min(max(p50, 0), self._p50[at]),
                    p99_without_ms=min(max(p99, 0), self._p99[at]),
                ),
            )
            for finding_id, at, p50, p99 in zip(
                finding.at(member).to_list(), endpoint.tolist(), *percentiles, strict=True
            )
        ]
