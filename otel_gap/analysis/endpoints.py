"""For each endpoint: where its time went, the share that is hidden, and its latency without each finding."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import NS_PER_MS, Bools, Floats, Ints, group_rows, members, sort_by, sum_by
from otel_gap.analysis.breakdown import CALL, duration_band
from otel_gap.analysis.columns import Labels, take, to_numpy
from otel_gap.analysis.findings import Finding, Gain, percentiles
from otel_gap.analysis.forest import SERVICE_COLUMNS

_MAX_GAINS = 10  # for one finding
_MAX_CALLEES = 50  # in one breakdown
_OTHER_CALLEES = f"{CALL} (others)"
_SLOW_PERCENTILE = 0.95


@dataclass(frozen=True, kw_only=True)
class CallGroup:
    """Some of an endpoint's calls."""

    calls: int
    mean_ms: float
    breakdown: dict[str, float]  # of the mean call


@dataclass(kw_only=True)
class Endpoint:
    """The calls of one entry span: their latency, hidden time and breakdown."""

    service: str
    span: str
    calls: int
    total_ms: float
    hidden_ms: float  # in gaps on its critical path, those of the services that it calls included
    hidden_share: float
    p50_ms: float
    p99_ms: float
    namespace: str | None
    environment: str | None
    long_by_design: bool  # most of its time is in streams or polls
    breakdown: dict[str, float]  # milliseconds by label, the most first; they sum to `total_ms`
    typical: CallGroup | None  # the calls up to the median; null, like `slow`, if all took about as long
    slow: CallGroup | None  # those from p95 up


class Operations:
    """The entry spans, grouped by endpoint."""

    def __init__(self, entries: pa.Table) -> None:
        self._entries, self._endpoint = entries, Labels.of(entries["endpoint"]).pruned()
        self.of_entry, self.count = self._endpoint.codes, len(self._endpoint.texts)
        self.start: Ints = to_numpy(entries["start_ns"])
        self.duration: Ints = to_numpy(entries["duration_ns"])
        self.long_by_design: Bools = to_numpy(entries["long_by_design"])
        self.calls = np.bincount(self.of_entry, minlength=self.count)
        self.selected: Bools = np.bincount(self.of_entry, to_numpy(entries["selected"]), self.count) > 0
        self._first = np.cumsum(self.calls) - self.calls
        self._order = sort_by(self.of_entry, self.duration)

    @cached_property
    def keys(self) -> list[tuple[str, str | None, str | None, str]]:
        """Each one's service, namespace, environment and span name."""
        rows = self._order[self._first]
        columns = (
            Labels.of(take(self._entries[name], rows)).to_list() for name in (*SERVICE_COLUMNS, "span")
        )
        return list(zip(*columns, strict=True))

    @cached_property
    def names(self) -> list[tuple[str, str]]:
        return [(service, span) for service, _, _, span in self.keys]

    @cached_property
    def rows(self) -> list[Ints]:
        return members(self.of_entry, self.count)

    def rows_of(self, number: int) -> Ints:
        """The shortest call first."""
        return self._order[self._first[number] : self._first[number] + self.calls[number]]

    def numbers_in(self, table: pa.Table) -> Ints:
        """The number of each row's `endpoint`."""
        endpoint = Labels.of(table["endpoint"])
        number: Ints = to_numpy(pc.index_in(endpoint.texts, self._endpoint.texts), -1)
        return number[endpoint.codes]

    def total(self, values: Ints) -> Ints:
        return sum_by(self.of_entry, values, self.count)

    def duration_at(self, place: Floats) -> Ints:
        """Of each one's call at that place, counted from the shortest."""
        rows: Ints = self._order[self._first + place.astype(np.int64)]
        return self.duration[rows]

    def percentile_ms(self, share: float) -> Floats:
        """Interpolated, as pandas does."""
        place = (self.calls - 1) * share
        low, high = self.duration_at(place) / NS_PER_MS, self.duration_at(np.ceil(place)) / NS_PER_MS
        return low + (high - low) * (place % 1)


def measure_endpoints(operations: Operations, times: pa.Table) -> list[Endpoint]:
    """`times` is `breakdown.time_by_label` of the same endpoints."""
    breakdowns = _Breakdowns(operations, times)
    total = operations.total(operations.duration)
    hidden = sum_by(breakdowns.endpoint, to_numpy(times["hidden_ns"]), operations.count)
    by_design = operations.total(operations.duration * operations.long_by_design) > total // 2

    last = operations.calls - 1
    typical_up_to = duration_band(operations.duration_at(last * 0.5))
    slow_from = np.maximum(
        duration_band(operations.duration_at(np.ceil(last * _SLOW_PERCENTILE))), typical_up_to + 1
    )
    has_slow = duration_band(operations.duration_at(last * 1.0)) >= slow_from
    columns = zip(
        operations.keys,
        operations.calls.tolist(),
        (total / NS_PER_MS).tolist(),
        (hidden / NS_PER_MS).tolist(),
        operations.percentile_ms(0.5).tolist(),
        operations.percentile_ms(0.99).tolist(),
        by_design.tolist(),
        breakdowns.totals(),
        breakdowns.groups(np.zeros_like(slow_from), np.where(has_slow, typical_up_to, -1)),
        breakdowns.groups(slow_from, np.full_like(slow_from, np.iinfo(np.int64).max)),
        operations.selected.tolist(),
        strict=True,
    )
    return [
        Endpoint(
            service=key[0],
            namespace=key[1],
            environment=key[2],
            span=key[3],
            calls=calls,
            total_ms=ms,
            hidden_ms=hidden_ms,
            hidden_share=hidden_ms / ms if ms else 0.0,
            p50_ms=p50,
            p99_ms=p99,
            long_by_design=long_by_design,
            breakdown=breakdown,
            typical=typical,
            slow=slow,
        )
        for key, calls, ms, hidden_ms, p50, p99, long_by_design, breakdown, typical, slow, selected in columns
        if hidden_ms or selected
    ]


class _Breakdowns:
    """Sums each endpoint's time by label, for all its calls or for some bands of duration."""

    def __init__(self, operations: Operations, times: pa.Table) -> None:
        self._operations, self.endpoint = operations, operations.numbers_in(times)
        self._label, self._band, self._ns = (
            Labels.of(times["label"]),
            to_numpy(times["band"]),
            to_numpy(times["ns"]),
        )
        self._band_of_call = duration_band(operations.duration)

    def totals(self) -> list[dict[str, float]]:
        return self._by_label(np.arange(len(self._ns)), np.ones(self._operations.count, dtype=np.int64))

    def groups(self, lowest: Ints, highest: Ints) -> list[CallGroup | None]:
        """For each endpoint, the calls whose band lies between these."""
        operations = self._operations

        def is_between(endpoint: Ints, band: Ints) -> Bools:
            return (band >= lowest[endpoint]) & (band <= highest[endpoint])

        chosen = is_between(operations.of_entry, self._band_of_call)
        calls, total = (
            operations.total(chosen.astype(np.int64)),
            operations.total(operations.duration * chosen),
        )
        breakdowns = self._by_label(np.flatnonzero(is_between(self.endpoint, self._band)), calls)
        return [
            CallGroup(calls=count, mean_ms=ns / count / NS_PER_MS, breakdown=breakdown) if count else None
            for count, ns, breakdown in zip(calls.tolist(), total.tolist(), breakdowns, strict=True)
        ]

    def _by_label(self, rows: Ints, divisor: Ints) -> list[dict[str, float]]:
        endpoint, label = self.endpoint[rows], self._label.codes[rows]
        pair, member = group_rows(endpoint, label)
        endpoint, label, ns = endpoint[member], label[member], sum_by(pair, self._ns[rows], len(member))
        order = sort_by(endpoint, -ns)
        texts = Labels(label[order], self._label.texts).pruned().to_list()
        items = list(zip(texts, (ns / divisor[endpoint] / NS_PER_MS)[order].tolist(), strict=True))
        ends = np.cumsum(np.bincount(endpoint, minlength=len(divisor))).tolist()
        found: list[dict[str, float]] = [dict(items[first:stop]) for first, stop in pairwise([0, *ends])]  # type: ignore[arg-type]
        for number in np.flatnonzero(np.diff([0, *ends]) > _MAX_CALLEES):
            found[number] = _shortened(found[number])
        return found


def _shortened(breakdown: dict[str, float]) -> dict[str, float]:
    """With the smallest callees as one."""
    if others := [label for label in breakdown if label.startswith(CALL)][_MAX_CALLEES:]:
        breakdown[_OTHER_CALLEES] = sum(map(breakdown.pop, others))
    return dict(sorted(breakdown.items(), key=lambda item: -item[1]))


def measure_gains(operations: Operations, savings: pa.Table) -> list[tuple[str, Gain]]:
    """Each endpoint's gain from each site, with the site's key. `savings` is `Part.savings`."""
    endpoint, site = operations.numbers_in(savings), Labels.of(savings["site"])
    was, saved = to_numpy(savings["duration_ns"]), to_numpy(savings["saved_ns"])
    pair, one_saving = group_rows(endpoint, site.codes)
    gains, number = [], -1
    for first, rows in zip(one_saving, members(pair, len(one_saving)), strict=True):
        if endpoint[first] != number:
            number = int(endpoint[first])
            ascending = operations.duration[operations.rows_of(number)] / NS_PER_MS
            p50, p99 = percentiles(ascending)
        without = _Replaced(ascending, was[rows] / NS_PER_MS, (was[rows] - saved[rows]) / NS_PER_MS)
        p50_without, p99_without = percentiles(without)
        service, namespace, environment, span = operations.keys[number]
        gain = Gain(
            service=service,
            namespace=namespace,
            environment=environment,
            span=span,
            p50_ms=p50,
            p99_ms=p99,
            p50_without_ms=p50_without,
            p99_without_ms=p99_without,
        )
        gains.append((site[first] or "", gain))
    return gains


def add_gains(findings: list[Finding], gains: list[tuple[int, Gain]]) -> None:
    """Gives each finding its largest."""
    for number, gain in sorted(gains, key=lambda pair: _largest_first(pair[1])):
        if len(findings[number].gains) < _MAX_GAINS:
            findings[number].gains.append(gain)


def _largest_first(gain: Gain) -> tuple[float, float, str, str]:
    return gain.p99_without_ms - gain.p99_ms, gain.p50_without_ms - gain.p50_ms, gain.service, gain.span


def most_hidden_first(endpoints: list[Endpoint]) -> list[Endpoint]:
    return sorted(
        endpoints,
        key=lambda each: (
            each.long_by_design,
            -each.hidden_ms,
            -each.total_ms,
            each.service,
            each.span,
            each.namespace or "",
            each.environment or "",
        ),
    )


class _Replaced:
    """Sorted values with some exchanged. It finds the few that are asked for, and copies none."""

    def __init__(self, ascending: Floats, old: Floats, new: Floats) -> None:
        self._ascending, self._new = ascending, np.sort(new)
        old, order = np.sort(old), np.arange(len(old))
        gone = ascending.searchsorted(old) + order - old.searchsorted(old)
        self._kept_before_gone = gone - order
        below = ascending.searchsorted(self._new)
        self._places_of_new = below - gone.searchsorted(below) + order

    def __len__(self) -> int:
        return len(self._ascending)

    def __getitem__(self, place: int) -> float:
        new_before = int(self._places_of_new.searchsorted(place))
        if new_before < len(self._new) and self._places_of_new[new_before] == place:
            return float(self._new[new_before])
        kept = place - new_before
        return float(self._ascending[kept + self._kept_before_gone.searchsorted(kept, "right")])
