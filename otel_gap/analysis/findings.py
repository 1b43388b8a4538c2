"""Groups gaps into findings: those of one cause at one site."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.advice import BY_DESIGN, N_PLUS_ONE, advise
from otel_gap.analysis.arrays import NS_PER_MS, Floats, Ints, members
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.evidence import PHASE_COLUMNS
from otel_gap.analysis.instrumentations import JVM_LANGUAGES
from otel_gap.analysis.recorded.advice import NO_APPLICATION_FRAME, advise_recording
from otel_gap.conventions import Basis, Cause

_EXAMPLES = 3
_MAX_PROFILED = 5
_MAX_MS = 1e12
# A finding's fields that are those of its longest gap, and their columns in the gap table.
_TEXTS = {
    "span": "operation",
    **{name: f"{name}_operation" for name in ("after", "before", "within")},
    **{name: name for name in ("service", "namespace", "environment", "peer", "position", "cause", "detail")},
    **{name: name for name in ("repeated", "by_design", "waits_for", "holder")},
}
_NUMBERS = ("pieces", "repeats", "n_plus_one", "reported_ms", "true_ms")
_CODE = {"file": "code_file", "line": "code_line", "function": "code_function", "stacktrace": "stacktrace"}


@dataclass(frozen=True, kw_only=True)
class Code:
    """The application's line that a finding names, with its stack."""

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
    namespace: str | None = None
    environment: str | None = None


@dataclass(kw_only=True)
class Finding:
    """The gaps of one cause at one site, summed up, with the next step."""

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
    detail: str | None = None
    namespace: str | None = None
    environment: str | None = None
    language: str | None = None
    within: str | None = None
    pieces: int | None = None  # this and the next three are those of the longest gap
    repeated: str | None = None
    repeats: int | None = None
    n_plus_one: bool | None = None
    by_design: str | None = None  # `stream` or `countdown`
    profile: dict[str, float] | None = None  # for `cpu`: milliseconds by function, summed over the gaps
    waits_for: str | None = None  # this and the rest come from a flight recording
    holder: str | None = None  # the thread that had the monitor last, in the longest gap
    recorded: int = 0  # the gaps that it covers
    unseen: str | None = None  # why it leaves them `unknown`, for most of their time


def group_findings(gaps: pa.Table) -> tuple[list[str], list[Finding], list[Ints]]:
    """Each finding's site, the findings, and the rows of each. The gaps must come longest first."""
    site = Labels.of(gaps["site"]).pruned()
    rows_of = members(site.codes, len(site.values))
    longest = gaps.take(np.array([rows[0] for rows in rows_of], dtype=np.int64))
    of_longest = {name: Labels.of(longest[column]).to_list() for name, column in _TEXTS.items()}
    of_longest |= {name: longest[name].to_pylist() for name in _NUMBERS}
    code = {name: longest[column].to_pylist() for name, column in _CODE.items()}
    basis, phase_of, language = (Labels.of(gaps[name]) for name in ("basis", "phase", "language"))
    values = {name: to_numpy(gaps[name], np.nan) for name in ("duration_ms", "critical_ms", "gc_ms")}
    measured_phases = {
        str(phase): to_numpy(gaps[name], np.nan)
        for phase, name in PHASE_COLUMNS.items()
        if gaps[name].null_count < len(gaps)
    }
    paused, duration_ns = to_numpy(gaps["process_pause"].cast(pa.int8()), -1), to_numpy(gaps["duration_ns"])
    trace_ids, watched = to_numpy(gaps["trace_id"]), to_numpy(gaps["watched"], False)

    recorded, unseen = to_numpy(gaps["recorded"], False), Labels.of(gaps["unseen"])
    pids = longest["pid"].to_pylist()

    findings = []
    for number, rows in enumerate(rows_of):
        durations = values["duration_ms"][rows]
        fields: dict[str, Any] = {name: column[number] for name, column in of_longest.items()}
        fields["cause"] = Cause(fields["cause"])
        phases_ms = {
            name: ms for name, each in measured_phases.items() if (ms := _total(each[rows])) is not None
        }
        p50, p99 = percentiles(durations[::-1])
        gc_ms, has_reason = _total(values["gc_ms"][rows]), unseen.codes[rows] >= 0
        if not gc_ms and recorded[rows].any() and np.isnan(values["gc_ms"][rows]).any():
            gc_ms = None  # a recording rules GC out only for the gaps that it covers
        finding = Finding(
            **fields,
            basis=_heaviest(basis, rows, durations),
            language=language[rows[language.codes[rows].argmax()]],
            count=len(rows),
            total_ms=sum(duration_ns[rows].tolist()) / NS_PER_MS,
            p50_ms=p50,
            p99_ms=p99,
            max_ms=float(durations[0]),
            critical_ms=float(values["critical_ms"][rows].sum()),
            phase=max(phases_ms, key=phases_ms.__getitem__) if phases_ms else phase_of[rows[0]],
            phases_ms=phases_ms or None,
            gc_ms=gc_ms,
            recorded=int(recorded[rows].sum()),
            unseen=_heaviest(unseen, rows[has_reason], durations[has_reason]) if has_reason.any() else None,
            code=Code(**{name: each[number] for name, each in code.items()})
            if code["file"][number]
            else None,
            paused=int((paused[rows] == 1).sum()),
            not_paused=int((paused[rows] == 0).sum()),
            examples=list(dict.fromkeys(trace_ids[rows[:1000]]))[:_EXAMPLES],
            typical=trace_ids[rows[len(rows) // 2]],
            advice="",
            profile=_profile(gaps["profile"], rows),
        )
        finding.advice = _advice(finding, watched=bool(watched[rows[0]]), pid=pids[number])
        findings.append(finding)
    return site.values, findings, rows_of


def _profile(column: pa.ChunkedArray, rows: Ints) -> dict[str, float] | None:
    totals: dict[str, float] = defaultdict(float)
    for text in column.take(rows).drop_null().to_pylist() if column.null_count < len(column) else ():
        with suppress(msgspec.DecodeError):  # backends cut long attributes
            for function, ms in msgspec.json.decode(text, type=dict[str, float]).items():
                totals[function] += max(0.0, min(ms, _MAX_MS))
    return dict(sorted(totals.items(), key=lambda each: -each[1])[:_MAX_PROFILED]) or None


def _advice(finding: Finding, *, watched: bool, pid: int | None) -> str:
    if finding.by_design:
        return BY_DESIGN[finding.by_design]
    steps = [N_PLUS_ONE] if finding.n_plus_one else []
    # Only the Python agent measures and samples a span that names no language.
    seen = watched or finding.basis in (Basis.MEASURED, Basis.SAMPLED)
    language = finding.language or ("python" if seen else None)
    cause = Cause(finding.cause)
    if finding.recorded or finding.unseen:
        language = "java"
    if cause is Cause.UNKNOWN and language in JVM_LANGUAGES:
        steps.append(advise_recording(finding.unseen, pid))
    else:
        steps.append(advise(cause, finding.phase, watched=watched, language=language, detail=finding.detail))
    if finding.recorded and seen and not finding.code and cause is not Cause.GC:
        steps.append(NO_APPLICATION_FRAME)
    return " ".join(steps)


class Ascending(Protocol):
    """Durations in ascending order, which need not be held as a list."""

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
