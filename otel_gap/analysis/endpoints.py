"""Per endpoint: the share of its time that is hidden, and its latency without each finding."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints, group_rows, members
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.findings import Finding, Gain, percentiles

_MOST_GAINS = 10  # for one finding


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    service: str
    span: str
    calls: int
    total_ms: float
    hidden_ms: float  # in gaps on its critical path, those of the services that it calls included
    hidden_share: float
    p50_ms: float
    p99_ms: float


class Operations:
    """The entry spans, grouped by service and name."""

    def __init__(self, entries: pa.Table) -> None:
        service, span = Labels.of(entries["service"]), Labels.of(entries["span"])
        self.of_entry, one_entry = group_rows(service.codes, span.codes)
        self.names = [(service[row] or "", span[row] or "") for row in one_entry]
        self.rows = members(self.of_entry.astype(np.min_scalar_type(len(one_entry))), len(one_entry))
        self.start: Ints = to_numpy(entries["start_ns"])
        self.duration: Ints = to_numpy(entries["duration_ns"])
        self.hidden: Ints = to_numpy(entries["hidden_ns"])
        self.selected = np.bincount(self.of_entry, to_numpy(entries["selected"]), len(one_entry)) > 0


def measure_endpoints(
    operations: Operations, finding: Ints, entry: Ints, saved_ns: Ints
) -> tuple[list[Endpoint], list[tuple[int, Gain]]]:
    """The endpoints, and their gains with each one's finding, given what it costs which entry span."""
    endpoints, gains = [], []
    savings_of = members(operations.of_entry[entry], len(operations.rows))
    for number, ((service, span), rows) in enumerate(zip(operations.names, operations.rows, strict=True)):
        durations = operations.duration[rows] / NS_PER_MS
        hidden, total = float((operations.hidden[rows] / NS_PER_MS).sum()), float(durations.sum())
        if not (hidden or operations.selected[number]):
            continue
        ascending = np.sort(durations)
        p50, p99 = percentiles(ascending)
        endpoints.append(
            Endpoint(
                service=service,
                span=span,
                calls=len(rows),
                total_ms=total,
                hidden_ms=hidden,
                hidden_share=hidden / total if total else 0.0,
                p50_ms=p50,
                p99_ms=p99,
            )
        )
        own = savings_of[number]
        cause, one_saving = group_rows(finding[own])
        for first, shared in zip(one_saving, members(cause, len(one_saving)), strict=True):
            was = operations.duration[entry[own[shared]]]
            without = _Replaced(ascending, was / NS_PER_MS, (was - saved_ns[own[shared]]) / NS_PER_MS)
            p50_without, p99_without = percentiles(without)
            gain = Gain(
                service=service,
                span=span,
                p50_ms=p50,
                p99_ms=p99,
                p50_without_ms=p50_without,
                p99_without_ms=p99_without,
            )
            gains.append((int(finding[own[first]]), gain))
    return endpoints, gains


def add_gains(findings: list[Finding], gains: list[tuple[int, Gain]]) -> None:
    """Gives each finding its largest."""
    for number, gain in sorted(gains, key=lambda pair: _largest_first(pair[1])):
        if len(findings[number].gains) < _MOST_GAINS:
            findings[number].gains.append(gain)


def _largest_first(gain: Gain) -> tuple[float, float, str, str]:
    return gain.p99_without_ms - gain.p99_ms, gain.p50_without_ms - gain.p50_ms, gain.service, gain.span


def most_hidden_first(endpoints: list[Endpoint]) -> list[Endpoint]:
    return sorted(endpoints, key=lambda each: (-each.hidden_ms, -each.total_ms, each.service, each.span))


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
