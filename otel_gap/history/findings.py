"""The findings of a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.traits import Calls, population_key, sum_calls, trait_of
from otel_gap.conventions import Cause, Phase
from otel_gap.history.histograms import Histograms
from otel_gap.history.measures import CALLS, KEPT, OF_CALLEE, OF_SPAN
from otel_gap.history.summary import SeriesReader

_DECODER = msgspec.json.Decoder(Finding)


def values_of(table: pa.Table, *columns: str) -> Iterator[Any]:
    """The table's rows, as tuples of these columns."""
    lists = [
        Labels.of(table[name]).to_list()
        if pa.types.is_dictionary(table[name].type)
        else to_numpy(table[name]).tolist()
        for name in columns
    ]
    return zip(*lists, strict=True)


def read_findings(measures: SeriesReader, records: SeriesReader) -> dict[str, Finding]:
    """By id. A field that no measure gives is that of the batch with the longest gap."""
    findings: dict[str, Finding] = {}
    advice = {}
    described = records.rows("finding", "id", "phase").sort_by("rank")
    for finding_id, phase, rank, text in values_of(described, "id", "phase", "rank", "text"):
        finding = findings[finding_id] = _DECODER.decode(text)
        finding.cause, finding.max_ms, advice[finding_id, phase] = Cause(finding.cause), rank, finding.advice
    _add_lengths(findings, measures.rows("gap", "id", "basis"))
    findings = {finding_id: finding for finding_id, finding in findings.items() if finding.count}

    def rows(table: pa.Table, *columns: str) -> Iterator[Any]:
        return ((findings[key], *rest) for key, *rest in values_of(table, "id", *columns) if key in findings)

    for finding, paused, count, ms in rows(
        measures.rows("critical", "id", "paused"), "paused", "count", "ms"
    ):
        finding.critical_ms += ms
        if paused:
            setattr(finding, paused, count)
    for finding, ms in rows(measures.rows("gc", "id"), "ms"):
        finding.gc_ms = ms
    for phase in Phase:
        for finding, ms in rows(measures.rows(phase, "id"), "ms"):
            finding.phases_ms = (finding.phases_ms or {}) | {str(phase): ms}
    for finding_id, finding in findings.items():
        if phases := finding.phases_ms:
            finding.phase = max(phases, key=phases.__getitem__)
            finding.advice = advice.get((finding_id, finding.phase), finding.advice)
    for finding, trace_id in rows(records.rows("example", "id").sort_by([("rank", "descending")]), "text"):
        if trace_id not in finding.examples:
            finding.examples.append(trace_id)

    least: dict[int, float] = {}
    for finding, doubling, rank, text in rows(records.rows("typical", "id"), "band", "rank", "text"):
        # Of the traces whose gap is near the median, one that can be drawn.
        distance = abs(doubling + 0.5 - np.log2(max(finding.p50_ms, 1e-6) * 1e6)) - (rank >= KEPT)
        if distance < least.get(id(finding), np.inf):
            least[id(finding)], finding.typical = distance, text

    calls = Calls([sum_calls(_calls(measures), {finding.span for finding in findings.values()})])
    for finding in findings.values():
        # Calls are filed by batch, so those of a gap at the range's edge can lie outside it.
        finding.calls = calls.at_site(finding) or finding.count
    for name in (*OF_SPAN, *OF_CALLEE):
        _add_traits(findings, name, measures.rows(f"trait {name}", "id", "value", "callee"), calls)
    return findings


def _calls(measures: SeriesReader) -> pa.Table:
    return measures.rows("calls", *CALLS).select([*CALLS, "count"])


def _add_lengths(findings: dict[str, Finding], gaps: pa.Table) -> None:
    ids, basis = Labels.of(gaps["id"]), Labels.of(gaps["basis"])
    band, count, ms = (to_numpy(gaps[name]) for name in ("band", "count", "ms"))
    lengths = Histograms(ids.codes, band.astype(np.int64), count, ms, len(ids.texts))
    by_basis = np.zeros((len(ids.texts), len(basis.texts) or 1))
    np.add.at(by_basis, (ids.codes, basis.codes), ms)
    columns = (lengths.totals, by_basis.sum(1), *map(lengths.percentile, (0.5, 0.99)), by_basis.argmax(1))
    for finding_id, gap_count, total_ms, p50, p99, heaviest in zip(
        ids.values, *(column.tolist() for column in columns), strict=True
    ):
        if finding := findings.get(finding_id):
            finding.count, finding.total_ms, finding.basis = gap_count, total_ms, basis.values[heaviest]
            finding.p50_ms, finding.p99_ms = (min(each, finding.max_ms or 0) for each in (p50, p99))


def _add_traits(findings: dict[str, Finding], name: str, counts: pa.Table, calls: Calls) -> None:
    by_callee: dict[str, dict[str | None, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for finding_id, callee, value, count in values_of(counts, "id", "callee", "value", "count"):
        by_callee[finding_id][callee][value] = count
    for finding_id, counters in by_callee.items():
        callee, values = max(counters.items(), key=lambda item: item[1].total())
        if (finding := findings.get(finding_id)) and finding.count > 1:
            key = population_key(finding, name, callee)
            if trait := trait_of(name, *values.most_common(1)[0], values.total(), calls, key):
                finding.traits.append(trait)
