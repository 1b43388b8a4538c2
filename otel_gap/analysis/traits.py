"""What sets the calls with a gap apart from the same site's healthy calls."""

from collections import Counter, defaultdict
from math import exp, lgamma

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Ints
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.findings import Finding, Trait
from otel_gap.conventions import Cause, Position

_DIMENSIONS = ("instance", "version", "broker", "partition")
_LEAST_GAP_SHARE = 0.6
_LEAST_LEAD = 0.3  # over the share of healthy calls
_MOST_CHANCE = 0.01


class Calls:
    """How often each operation ran, in all and under each caller, by the values of each dimension."""

    def __init__(self, table: pa.Table) -> None:
        keys = ("caller_service", "caller_span", "service", "span", *_DIMENSIONS)
        self._rows: dict[tuple[str, ...], Counter[tuple[str | None, ...]]] = defaultdict(Counter)
        for caller_service, caller, service, span, *values, count in zip(
            *(Labels.of(table[key]).to_list() for key in keys), to_numpy(table["count"]).tolist(), strict=True
        ):
            self._rows[service, span][tuple(values)] += count
            self._rows[caller_service, caller, service, span][tuple(values)] += count
        self._to_peer: Counter[tuple[str, ...]] = Counter()
        for key, counts in self._rows.items():
            if len(key) == 4:
                self._to_peer[key[:3]] += counts.total()

    def at_site(self, finding: Finding) -> int:
        """Client spans are often all named alike, so for `transit` only the calls to its peer count."""
        if finding.cause == Cause.TRANSIT:
            return self._to_peer[finding.service, finding.span, finding.peer or ""]
        return self._rows[finding.service, finding.span].total()

    def by_value(self, key: tuple[str, ...], dimension: str) -> Counter[str | None]:
        place = _DIMENSIONS.index(dimension)
        counts: Counter[str | None] = Counter()
        for values, count in self._rows[key].items():
            counts[values[place]] += count
        return counts


def add_traits(findings: list[Finding], rows_of: list[Ints], gaps: pa.Table, calls: Calls) -> None:
    columns = {name: Labels.of(gaps[name]) for name in (*_DIMENSIONS, "peer_instance", "peer_version")}
    witness = Labels.of(gaps["witness"])
    ids = pc.binary_join_element_wise(gaps["trace_id"], gaps["span_id"], " ")
    owner = to_numpy(ids.combine_chunks().dictionary_encode().indices)

    for finding, rows in zip(findings, rows_of, strict=True):
        finding.calls = calls.at_site(finding)
        if len(rows) < 2:
            continue
        site = (finding.service, finding.span)
        once_a_span = rows[np.unique(owner[rows], return_index=True)[1]]
        beside = (*site, finding.peer or finding.service, witness[rows[0]] or "")
        alike = rows[witness.codes[rows] == witness.codes[rows[0]]]
        key: tuple[str, ...]
        for name, column in columns.items():
            if name in ("instance", "version") or finding.position == Position.HANDOFF:
                key, among = site, once_a_span
            else:
                key, among = beside, alike
            if column.values and (trait := _trait(name, column.at(among), calls, key)):
                finding.traits.append(trait)


def _trait(name: str, values: Labels, calls: Calls, key: tuple[str, ...]) -> Trait | None:
    codes = values.codes[values.codes >= 0]
    if not len(codes):
        return None
    counts = np.bincount(codes)
    value, hits, affected = values.values[counts.argmax()], int(counts.max()), len(codes)
    if hits / affected < _LEAST_GAP_SHARE:
        return None
    population = calls.by_value(key, name.removeprefix("peer_"))
    del population[None]
    total, with_value = population.total(), population[value]
    if total <= affected or not hits <= with_value <= total - affected + hits:
        return None
    healthy_share = (with_value - hits) / (total - affected)
    stands_out = (
        hits / affected - healthy_share >= _LEAST_LEAD
        # Any of the values could have stood out by luck.
        and _chance_of_at_least(hits, affected, with_value, total) * len(population) <= _MOST_CHANCE
    )
    if not stands_out:
        return None
    return Trait(dimension=name, value=value, gap_share=hits / affected, healthy_share=healthy_share)


def _chance_of_at_least(hits: int, drawn: int, marked: int, total: int) -> float:
    """Fisher's exact test, one-sided. Past the mean the terms shrink fast, so the first 200 are enough."""

    def log_choose(n: int, k: int) -> float:
        return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)

    return sum(
        exp(log_choose(marked, k) + log_choose(total - marked, drawn - k) - log_choose(total, drawn))
        for k in range(hits, min(drawn, marked, hits + 200) + 1)
    )
