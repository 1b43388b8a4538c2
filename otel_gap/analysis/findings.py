"""Groups gaps into findings: those of one cause at one site."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from otel_gap.analysis.advice import advise
from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints, group_rows, members
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.evidence import PHASE_COLUMNS
from otel_gap.conventions import Cause
from otel_gap.span_names import normalize

_EXAMPLES = 3

SiteKey = tuple[tuple[object, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Code:
    file: str
    line: int | None
    function: str | None
    stacktrace: str | None  # of the longest gap


@dataclass(frozen=True, kw_only=True)
class Trait:
    """Something that the calls with this gap share and the healthy ones do not."""

    dimension: str  # instance, version, broker, partition, peer_instance or peer_version
    value: str
    gap_share: float
    healthy_share: float


@dataclass(frozen=True, kw_only=True)
class Gain:
    """What an endpoint's latency would be without one finding."""

    service: str
    span: str
    p50_ms: float
    p99_ms: float
    p50_without_ms: float
    p99_without_ms: float


@dataclass(kw_only=True)
class Finding:
    service: str
    span: str
    after: str | None
    before: str | None
    peer: str | None
    position: str
    cause: str
    basis: str
    count: int
    calls: int = 0  # of the span at this site, healthy or not
    total_ms: float
    p50_ms: float | None  # these are null only in a finding that is gone
    p99_ms: float | None
    max_ms: float | None
    critical_ms: float = 0.0
    reported_ms: float | None = None  # this and `true_ms` are those of the longest gap
    true_ms: float | None = None
    phase: str | None = None
    phases_ms: dict[str, float] | None = None  # summed over the gaps
    gc_ms: float | None = None
    code: Code | None = None
    paused: int = 0  # gaps that were a process-wide pause
    not_paused: int = 0  # gaps during which the process is known to have run
    traits: list[Trait] = field(default_factory=list)
    gains: list[Gain] = field(default_factory=list)
    change: str | None = None  # against a baseline: new, worse, same, better or gone
    expected_ms: float | None = None  # what the baseline predicts for this traffic
    growth_ms: float | None = None
    examples: list[str]  # the traces of the longest gaps
    typical: str | None = None  # the trace of the median gap
    advice: str

    @property
    def site(self) -> tuple[str, ...]:
        return (self.service, self.span, self.after or "", self.before or "", self.peer or "", self.cause)


def _site_labels(gaps: pa.Table) -> dict[str, Labels]:
    labels = {name: Labels.of(gaps[name]).mapped(normalize) for name in ("span", "after", "before")}
    return labels | {name: Labels.of(gaps[name]) for name in ("service", "peer", "cause", "code_file")}


def site_codes(gaps: pa.Table) -> tuple[Ints, Ints]:
    """Each gap's finding, in an order that depends on names alone, and one gap of each finding."""
    _, line = np.unique(to_numpy(gaps["code_line"], -1), return_inverse=True)
    return group_rows(*(labels.codes for labels in _site_labels(gaps).values()), line)


def site_keys(gaps: pa.Table, rows: Ints) -> list[SiteKey]:
    """What names these gaps' findings in any table. Keys sort as `site_codes` do."""
    gaps = gaps.take(rows)
    columns = [labels.to_list() for labels in _site_labels(gaps).values()]
    columns.append(gaps["code_line"].to_pylist())
    return [tuple(() if value is None else (value,) for value in site) for site in zip(*columns, strict=True)]


def group_findings(gaps: pa.Table) -> tuple[list[Finding], list[Ints]]:
    """The findings, and the rows of each. The gaps must come longest first."""
    site, one_gap = site_codes(gaps)
    rows_of = members(site, len(one_gap))
    labels = _site_labels(gaps)
    labels |= {name: Labels.of(gaps[name]) for name in ("position", "basis", "phase")}
    numeric = ("duration_ms", "critical_ms", "reported_ms", "true_ms", "gc_ms", *PHASE_COLUMNS.values())
    values = {name: to_numpy(gaps[name], np.nan) for name in numeric}
    measured_phases = {
        phase: name for phase, name in PHASE_COLUMNS.items() if gaps[name].null_count < len(gaps)
    }
    paused, duration_ns = to_numpy(gaps["process_pause"].cast(pa.int8()), -1), to_numpy(gaps["duration_ns"])
    trace_ids, watched = to_numpy(gaps["trace_id"]), to_numpy(gaps["watched"], False)

    findings = []
    for rows in rows_of:
        worst, durations = rows[0], values["duration_ms"][rows]
        phases = {str(phase): _total(values[name][rows]) for phase, name in measured_phases.items()}
        phases_ms = {phase: ms for phase, ms in phases.items() if ms is not None}
        phase = max(phases_ms, key=phases_ms.__getitem__) if phases_ms else labels["phase"][worst]
        cause = Cause(str(labels["cause"][worst]))
        p50, p99 = percentiles(durations[::-1])
        findings.append(
            Finding(
                service=labels["service"][worst] or "",
                span=labels["span"][worst] or "",
                after=labels["after"][worst],
                before=labels["before"][worst],
                peer=labels["peer"][worst],
                position=labels["position"][worst] or "",
                cause=cause,
                basis=_heaviest(labels["basis"], rows, durations),
                count=len(rows),
                total_ms=sum(duration_ns[rows].tolist()) / NS_PER_MS,
                p50_ms=p50,
                p99_ms=p99,
                max_ms=float(durations[0]),
                critical_ms=float(values["critical_ms"][rows].sum()),
                reported_ms=_total(values["reported_ms"][rows[:1]]),
                true_ms=_total(values["true_ms"][rows[:1]]),
                phase=phase,
                phases_ms=phases_ms or None,
                gc_ms=_total(values["gc_ms"][rows]),
                code=_code(gaps, int(worst)) if labels["code_file"][worst] else None,
                paused=int((paused[rows] == 1).sum()),
                not_paused=int((paused[rows] == 0).sum()),
                examples=list(dict.fromkeys(trace_ids[rows[:1000]]))[:_EXAMPLES],
                typical=trace_ids[rows[len(rows) // 2]],
                advice=advise(cause, phase, watched=bool(watched[worst])),
            )
        )
    return findings, rows_of


class Ascending(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, place: int, /) -> Any: ...


def percentiles(ascending: Ascending) -> tuple[float, float]:
    """p50 and p99, interpolated as pandas does."""
    last = len(ascending) - 1

    def at(place: float) -> float:
        low, high = float(ascending[int(place)]), float(ascending[min(int(place) + 1, last)])
        return low + (high - low) * (place % 1)

    return at(last * 0.5), at(last * 0.99)


def _total(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.sum()) if len(known) else None


def _heaviest(labels: Labels, rows: Ints, weights: Floats) -> str:
    return labels.values[int(np.bincount(labels.codes[rows], weights=weights).argmax())]


def _code(gaps: pa.Table, row: int) -> Code:
    file, line, function, stacktrace = (
        gaps[name][row].as_py() for name in ("code_file", "code_line", "code_function", "stacktrace")
    )
    return Code(file=file, line=line, function=function, stacktrace=stacktrace)
