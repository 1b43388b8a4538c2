"""What sets the calls with a gap apart from the same site's healthy calls.

A value is named if it has most of the gaps, well over its share of the healthy calls, and passes Fisher's
exact test, corrected for the number of values. For `transit`, the peer's instance and version count too.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from math import exp, lgamma

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Bools, Ints, group_rows, sum_by
from otel_gap.analysis.columns import Labels, as_text, groups_of, to_numpy
from otel_gap.analysis.findings import Finding, Trait
from otel_gap.analysis.forest import SERVICE_COLUMNS, Forest
from otel_gap.conventions import Cause, Position

_DIMENSIONS = ("instance", "version", "broker", "partition")
_CALLER = tuple(f"caller_{name}" for name in (*SERVICE_COLUMNS, "span"))
_MIN_GAP_SHARE = 0.6
_MIN_LEAD = 0.3  # over the share of healthy calls
_MAX_CHANCE = 0.01

_Key = tuple[str | None, ...]


def count_calls(forest: Forest, counted: Bools) -> pa.Table:
    """The `count` of spans by operation, caller and each dimension."""
    site = {name: forest.labels(name) for name in SERVICE_COLUMNS} | {"span": forest.operation}
    own = site | {name: forest.labels(name) for name in _DIMENSIONS}
    kind_of_span, one_span = group_rows(*(labels.codes for labels in own.values()))
    site_of_kind, _ = group_rows(forest.service_number[one_span], forest.operation.codes[one_span])
    caller = np.where(forest.parent >= 0, site_of_kind[kind_of_span[forest.parent]], -1)
    group, member = group_rows(kind_of_span, caller)
    return pa.table(
        {
            **{name: labels.at(member).to_arrow() for name, labels in own.items()},
            **{
                f"caller_{name}": labels.at(forest.parent[member]).to_arrow() for name, labels in site.items()
            },
            "count": np.bincount(group[counted], minlength=len(member)),
        }
    )


def sum_calls(calls: pa.Table, operations: Collection[str]) -> pa.Table:
    """The calls of these operations and those that they make, each kind in one row."""
    wanted = pa.array(list(set(operations)), pa.string())
    calls = as_text(
        calls.filter(pc.or_(pc.is_in(calls["span"], wanted), pc.is_in(calls["caller_span"], wanted)))
    )
    # Not Arrow's `group_by`, whose query engine takes longer to import than this to run.
    group, member = groups_of(calls, *(name for name in calls.column_names if name != "count"))
    counts = pa.array(sum_by(group, to_numpy(calls["count"]), len(member)))
    return calls.drop_columns("count").take(member).append_column("count", counts)


def _site(finding: Finding) -> _Key:
    return finding.service, finding.namespace, finding.environment, finding.span


class Calls:
    """How often each operation ran, in all and under each caller, by the values of each dimension."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._rows: dict[_Key, Counter[_Key]] = defaultdict(Counter)
        self._to_peer: Counter[_Key] = Counter()
        for table in tables:
            groups = (_CALLER, (*SERVICE_COLUMNS, "span"), _DIMENSIONS)
            columns = [
                zip(*(Labels.of(table[name]).to_list() for name in names), strict=True) for names in groups
            ]
            for caller, site, values, count in zip(*columns, to_numpy(table["count"]).tolist(), strict=True):
                self._rows[site][values] += count
                self._rows[*caller, site[0], site[-1]][values] += count
                self._to_peer[*caller, site[0]] += count

    def at_site(self, finding: Finding) -> int:
        """Client spans are often all named alike, so for `transit` only the calls to its peer count."""
        calls = self._rows[_site(finding)].total()
        if finding.cause != Cause.TRANSIT:
            return calls
        to_peer = self._to_peer[*_site(finding), finding.peer]
        # One scattered gap holds all the calls that its span makes.
        return min(calls, to_peer) if finding.position == Position.SCATTERED else to_peer

    def by_value(self, key: _Key, dimension: str) -> Counter[str | None]:
        place = _DIMENSIONS.index(dimension)
        counts: Counter[str | None] = Counter()
        for values, count in self._rows[key].items():
            counts[values[place]] += count
        return counts


def add_traits(findings: list[Finding], rows_of: list[Ints], gaps: pa.Table, calls: Calls) -> None:
    columns = {name: Labels.of(gaps[name]) for name in (*_DIMENSIONS, "peer_instance", "peer_version")}
    callee = Labels.of(gaps["callee_operation"])
    ids = pc.binary_join_element_wise(gaps["trace_id"], gaps["span_id"], " ")
    owner = to_numpy(ids.combine_chunks().dictionary_encode().indices)

    for finding, rows in zip(findings, rows_of, strict=True):
        finding.calls = calls.at_site(finding)
        if len(rows) < 2:
            continue
        once_a_span = rows[np.unique(owner[rows], return_index=True)[1]]
        alike = rows[callee.codes[rows] == callee.codes[rows[0]]]
        for name, column in columns.items():
            key = population_key(finding, name, callee[rows[0]])
            codes = column.codes[once_a_span if key == _site(finding) else alike]
            if len(codes := codes[codes >= 0]):
                counts = np.bincount(codes)
                value = column.values[counts.argmax()]
                if trait := trait_of(name, value, int(counts.max()), len(codes), calls, key):
                    finding.traits.append(trait)


def population_key(finding: Finding, dimension: str, callee: str | None) -> _Key:
    """The calls that the finding's are compared with: those of its span, or of the span that it waits for."""
    if dimension in ("instance", "version") or finding.position == Position.HANDOFF:
        return _site(finding)
    return *_site(finding), finding.peer or finding.service, callee or ""


def trait_of(name: str, value: str, hits: int, affected: int, calls: Calls, key: _Key) -> Trait | None:
    """`hits` of the `affected` calls have this value."""
    if hits / affected < _MIN_GAP_SHARE:
        return None
    population = calls.by_value(key, name.removeprefix("peer_"))
    del population[None]
    total, with_value = population.total(), population[value]
    if total <= affected or not hits <= with_value <= total - affected + hits:
        return None
    healthy_share = (with_value - hits) / (total - affected)
    stands_out = (
        hits / affected - healthy_share >= _MIN_LEAD
        # Any of the values could have stood out by luck.
        and _chance_of_at_least(hits, affected, with_value, total) * len(population) <= _MAX_CHANCE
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
