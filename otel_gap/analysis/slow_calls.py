"""Finds the links whose calls are slow: against a baseline, or else against the export's other services.

Limits are set for each entry span and caller. Their margins are for the default `--min-gap`, and scale with
it.

- 1.5 times the baseline's median, or 1.25 times its p95, plus 5 ms. It counts if three calls pass it, at five
  times the baseline's odds and four standard errors above its share (three, if the mean excess is 50 ms).
- Three times the baseline's longest, plus 500 ms. It counts if three calls pass it, or half of them.
- With no baseline, three times the export's typical service or way, plus 5 ms, against a share of 1%; or 100
  ms, which one call may pass. An export of under 20 calls has no typical call.

If the typical service is slower than in the baseline, as on a busier host, the limits grow with it, up to
four times. The excess is the slow calls' time beyond the usual median, less what the baseline predicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Bools, Floats, Ints, best_of_each, group_rows, sort_by
from otel_gap.analysis.call_times import CALLER_COLUMNS, SITE_COLUMNS
from otel_gap.analysis.columns import Labels, joined, to_numpy
from otel_gap.analysis.forest import SERVICE_COLUMNS

Service = tuple[str | None, ...]  # its values of `SERVICE_COLUMNS`


class _Level(NamedTuple):
    """A threshold for slow calls.

    A call is slow if it exceeds the baseline's quantile by a factor and then by a share of `--min-gap`.
    """

    quantile: float
    factor: float
    margin: float


# Most calls somewhat slower, some calls much slower, and a few calls slower than any before.
_LEVELS = (_Level(0.5, 1.5, 0.05), _Level(0.95, 1.25, 0.05), _Level(1, 3, 5))
_MIN_SLOW_CALLS = 3
_MIN_ODDS_RATIO = 5  # delays come in bursts, so chance alone is no measure of a healthy export's spread
_MIN_DEVIATIONS, _MIN_DEVIATIONS_IF_LONG = 4, 3
_LONG = 0.5  # of `--min-gap`: a busy host seldom delays calls by more
_MAX_SLOWDOWN = 4  # of all services together, that is put down to load
_PEER_FACTOR = 3
_MIN_CALLS_FOR_TYPICAL = 20


@dataclass(frozen=True, kw_only=True)
class Link:
    """The calls of one service by their own time or, with a `caller`, by their time on the way to it."""

    service: Service
    caller: Service | None
    calls: int
    slow_calls: int
    slow_share: float  # beyond the share that the baseline has
    excess_ms: float  # 0 unless more calls are slow than chance and noise explain
    untraced_share: float  # of the slow calls' time
    span: str  # the entry span with the most excess; the rest is about that span
    slow_ms: float  # the median of its slow calls
    usual_ms: float | None  # null if neither a baseline nor enough other calls say what is usual
    has_baseline: bool


class _Histograms:
    """The export's rows and the baseline's, with their sites and links numbered alike."""

    def __init__(self, times: Sequence[pa.Table], baseline: Sequence[pa.Table]) -> None:
        table = joined([*times, *baseline])
        self.now: Bools = np.arange(len(table)) < sum(map(len, times))
        self.keys = {key: Labels.of(table[key]) for key in SITE_COLUMNS}
        self._complete_baseline()
        self.site, self.row_of_site = group_rows(*(labels.codes for labels in self.keys.values()))
        ends = (self.keys[key].codes[self.row_of_site] for key in (*SERVICE_COLUMNS, *CALLER_COLUMNS))
        self.link_of_site, _ = group_rows(*ends)
        self.is_own: Bools = self.keys[CALLER_COLUMNS[0]].codes[self.row_of_site] < 0
        self.count: Ints = to_numpy(table["count"])
        self.ms: Floats = to_numpy(table["total_ns"]) / self.count / NS_PER_MS
        self.untraced_ms: Floats = to_numpy(table["untraced_ns"]) / self.count / NS_PER_MS
        self.selected: Bools = to_numpy(table["selected"])
        self.has_baseline = any(map(len, baseline))
        self.calls, self.calls_before = self.total(self.now), self.total(~self.now)

    def _complete_baseline(self) -> None:
        """Where the baseline names no namespace or environment, takes the one that the service has now."""
        if self.now.all():
            return
        for service, *qualifiers in (SERVICE_COLUMNS, CALLER_COLUMNS):
            name = self.keys[service].codes + 1
            for key in qualifiers:
                labels = self.keys[key]
                lowest, highest = np.full(name.max() + 1, len(labels.texts)), np.full(name.max() + 1, -1)
                np.minimum.at(lowest, name[self.now], labels.codes[self.now])
                np.maximum.at(highest, name[self.now], labels.codes[self.now])
                only = np.where(lowest == highest, lowest, -1)
                self.keys[key] = Labels(np.where(labels.codes < 0, only[name], labels.codes), labels.texts)

    def total(self, rows: Bools, of_each_call: Floats | int = 1) -> Floats:
        """For each site."""
        weights = (self.count * of_each_call)[rows]
        return np.bincount(self.site[rows], weights, len(self.row_of_site)).astype(float)

    def quantile(self, rows: Bools, quantile: float) -> Floats:
        """For each site; NaN if it has none of these rows."""
        return _quantiles(self.site[rows], self.ms[rows], self.count[rows], quantile, len(self.row_of_site))

    def pooled(self, of_site: Floats) -> Floats:
        """For each site, the sum over its link."""
        return np.bincount(self.link_of_site, of_site).astype(float)[self.link_of_site]

    def across_links(self, sites: Bools, values: Floats, quantile: float = 0.5) -> float:
        """A quantile in which each link has one vote, however busy it is."""
        links = self.link_of_site[sites]
        each = _quantiles(links, values[sites], self.calls[sites], 0.5, len(sites))[np.unique(links)]
        return float(np.quantile(each, quantile, method="lower")) if len(each) else 0.0

    def service(self, site: int, keys: tuple[str, ...]) -> Service:
        return tuple(self.keys[key][self.row_of_site[site]] for key in keys)


class _Judged(NamedTuple):
    """Each site's slow calls and excess time at one threshold."""

    limit_ms: Floats
    slow_calls: Floats
    expected_calls: Floats
    excess_ms: Floats


def find_links(
    times: Sequence[pa.Table], baseline: Sequence[pa.Table], min_gap_ms: float
) -> tuple[list[Link], float]:
    """Every link of the export, and how many times slower the typical service is than in the baseline."""
    if not any(map(len, times)):
        return [], 1.0
    rows = _Histograms(times, baseline)
    median, median_before = rows.quantile(rows.now, 0.5), rows.quantile(~rows.now, 0.5)
    slowdown = _slowdown(rows, median, median_before)
    known, present = rows.calls_before > 0, rows.calls > 0
    typical_service = rows.across_links(present & rows.is_own, median)
    # One service can be at an end of most links.
    typical_way = rows.across_links(present & ~rows.is_own, median, 0.25)
    usual = np.where(known, median_before, np.where(rows.is_own, typical_service, typical_way))
    # What a handful of calls take is no standard, so all of a slow call's time counts.
    is_usual = known | (rows.calls[rows.is_own].sum() >= _MIN_CALLS_FOR_TYPICAL)

    judged = []
    for level in _LEVELS:
        margin = level.margin * min_gap_ms
        limit = rows.quantile(~rows.now, level.quantile) * slowdown * level.factor + margin
        if rows.has_baseline:  # a site that is new, or rare, must be slow by any standard
            otherwise = usual + max(margin, min_gap_ms)
        elif level.quantile < 1:
            otherwise = np.minimum(usual * _PEER_FACTOR + margin, min_gap_ms)
        else:
            otherwise = np.full(len(usual), min_gap_ms)
        limit = np.where(known, limit, otherwise)
        expected = np.minimum(usual * slowdown, limit) * is_usual
        judged.append(_judge(rows, level, limit, expected, slowdown, _LONG * min_gap_ms))

    # Each link is described by the level at which it is worst.
    merits = [
        (rows.pooled(each.excess_ms), rows.pooled(each.slow_calls - each.expected_calls)) for each in judged
    ]
    best = np.lexsort(np.array(merits).transpose(1, 2, 0)[::-1])[:, -1]
    worst = _Judged(*np.array(judged)[best, :, np.arange(len(best))].T)
    return _links(rows, worst, np.where(is_usual, usual, np.nan)), float(slowdown.min())


def _slowdown(rows: _Histograms, median: Floats, median_before: Floats) -> Floats:
    """For each site, the factor that all services share, as on a busier host. It points at none of them."""
    both = (median > 0) & (median_before > 0)
    if len(np.unique(rows.link_of_site[both & rows.is_own])) < 2:
        return np.ones(len(both))
    ratio = np.divide(median, median_before, out=np.ones(len(both)), where=both)
    own = max(rows.across_links(both & rows.is_own, ratio), 1)
    # Load slows the way between services more. But if it alone is slower, that may be one caller's fault.
    way = np.clip(rows.across_links(both & ~rows.is_own, ratio), own, own**2)
    return np.where(rows.is_own, own, way).clip(max=_MAX_SLOWDOWN)


def _judge(
    rows: _Histograms, level: _Level, limit: Floats, usual: Floats, slowdown: Floats, long_ms: float
) -> _Judged:
    ms = np.where(rows.now, rows.ms, rows.ms * slowdown[rows.site])
    slow, over = ms > limit[rows.site], ms - usual[rows.site]
    traffic = rows.calls / np.maximum(rows.calls_before, 1)
    slow_calls, expected = rows.total(slow & rows.now), rows.total(slow & ~rows.now) * traffic
    excess = rows.total(slow & rows.now & rows.selected, over) - rows.total(slow & ~rows.now, over) * traffic

    counts = [slow_calls, expected, rows.calls, rows.calls_before]
    deviations = np.where(excess >= long_ms * slow_calls, _MIN_DEVIATIONS_IF_LONG, _MIN_DEVIATIONS)
    if level.quantile < 1:
        passes = _beyond_noise(deviations, *counts) | _beyond_noise(deviations, *map(rows.pooled, counts))
    else:
        needed = np.minimum(_MIN_SLOW_CALLS, rows.pooled(rows.calls) / 2) if rows.has_baseline else 1
        passes = rows.pooled(slow_calls) >= needed
    return _Judged(limit, slow_calls, expected, np.where(passes, excess.clip(0), 0))


def _beyond_noise(
    deviations: Ints, slow: Floats, expected: Floats, calls: Floats, calls_before: Floats
) -> Bools:
    """Whether the share of slow calls is far above the baseline's, which a small baseline knows poorly."""
    calls = np.maximum(calls, 1)
    before = np.where(calls_before > 0, calls_before, calls)
    share, usual = slow / calls, np.maximum(expected / calls, 0.01)
    both = (share * calls + usual * before) / (calls + before)
    standard_error = np.sqrt(both * (1 - both) * (1 / calls + 1 / before))
    beyond: Bools = (
        (slow >= _MIN_SLOW_CALLS)
        & (share * (1 - usual) > _MIN_ODDS_RATIO * usual * (1 - share))
        & (share - usual > deviations * standard_error)
    )
    return beyond


def _links(rows: _Histograms, judged: _Judged, usual: Floats) -> list[Link]:
    slow = rows.now & (rows.ms > judged.limit_ms[rows.site])
    slow_ms = rows.quantile(slow, 0.5)
    calls, slow_calls, expected, excess, untraced, spent = map(
        rows.pooled,
        (rows.calls, *judged[1:], rows.total(slow, rows.untraced_ms), rows.total(slow, rows.ms)),
    )
    return [
        Link(
            service=rows.service(site, SERVICE_COLUMNS),
            caller=None if rows.is_own[site] else rows.service(site, CALLER_COLUMNS),
            calls=int(calls[site]),
            slow_calls=int(slow_calls[site]),
            slow_share=float(max(slow_calls[site] - expected[site], 0) / calls[site]),
            excess_ms=float(excess[site]),
            untraced_share=float(untraced[site] / spent[site]) if spent[site] else 0.0,
            span=rows.keys["span"][rows.row_of_site[site]] or "",
            slow_ms=float(slow_ms[site]),
            usual_ms=None if np.isnan(usual[site]) else float(usual[site]),
            has_baseline=bool(rows.calls_before[site]),
        )
        for site in best_of_each(rows.link_of_site, judged.excess_ms).tolist()
        if calls[site]
    ]


def _quantiles(group: Ints, values: Floats, weights: Floats | Ints, quantile: float, count: int) -> Floats:
    order = sort_by(group, values)
    totals = np.bincount(group, weights, count)
    rank = np.cumsum(totals) - totals + np.ceil(totals * quantile)
    found = np.full(count, np.nan)
    found[totals > 0] = values[order[np.searchsorted(np.cumsum(weights[order]), rank[totals > 0])]]
    return found
