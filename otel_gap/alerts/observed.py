"""What an export shows, in the terms that metrics have: a service and a span name."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from otel_gap.alerts.service import ServiceSelector
from otel_gap.analysis.arrays import group_rows, members
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.endpoints import Operations
from otel_gap.analysis.result import Result
from otel_gap.conventions import Cause
from otel_gap.span_names import normalize

Seconds = NDArray[np.float64]
_ServiceKey = tuple[str | None, ...]  # its name, namespace and environment


@dataclass(frozen=True, kw_only=True)
class SiteGaps:
    """The gaps of one span name. Their arrays are parallel, and in the order that the gaps ended."""

    service: ServiceSelector
    span: str  # with its ids taken out, and its route put in
    had_ids: bool
    handoff: bool  # messages waiting for their consumer, rather than hidden time
    ends: Seconds
    durations: Seconds
    causes: NDArray[np.object_]
    advice: NDArray[np.object_]
    trace_ids: NDArray[np.object_]
    paused: NDArray[np.bool_]  # the whole process stood still, so the span is only where it showed
    is_entry: bool  # if not, the calls are all those of its service
    calls: Seconds  # when each ended, sorted


@dataclass(frozen=True, kw_only=True)
class ThroughputFall:
    """A throughput cliff."""

    before: float  # calls a second
    after: float
    seconds: float  # infinite if it had not recovered when the export ended


@dataclass(frozen=True, kw_only=True)
class ExportFacts:
    """All that the rules learn from an export."""

    sites: tuple[SiteGaps, ...]  # the most important first
    falls: tuple[ThroughputFall, ...]
    # Only the agent's spans show these two, so none in an export proves nothing.
    stalls: int | None
    failed_deliveries: int | None  # kinds of them, by service, topic and error


def observe(result: Result) -> ExportFacts:
    return ExportFacts(
        sites=_sites(result),
        falls=tuple(map(_fall, result.cliffs)),
        stalls=len(result.stalls) or None,
        failed_deliveries=sum(group.error_type is not None for group in result.deliveries) or None,
    )


def _sites(result: Result) -> tuple[SiteGaps, ...]:
    gaps = result.gaps.filter(result.gaps["by_design"].is_null())
    service = [Labels.of(gaps[name]) for name in ("service", "namespace", "environment")]
    span, as_sent, cause = (Labels.of(gaps[name]) for name in ("operation", "span", "cause"))
    handoff, paused = cause.where(Cause.BROKER_QUEUE.__eq__), to_numpy(gaps["process_pause"], False)
    had_ids = as_sent.where(lambda name: normalize(name) != name)
    durations, finding = to_numpy(gaps["duration_ms"]) / 1e3, to_numpy(gaps["finding"])
    ends = to_numpy(gaps["end_ns"]) / 1e9
    causes, trace_ids = np.array(cause.to_list(), object), to_numpy(gaps["trace_id"])
    advice = np.array([each.advice for each in result.findings], object)
    calls_of_span, calls_of_service = _calls(Operations(result.entries))

    site_of_gap, one_gap = group_rows(*(each.codes for each in service), span.codes, handoff.astype(np.int32))
    services = _services([*calls_of_service, *(tuple(each[row] for each in service) for row in one_gap)])
    sites = []
    for rows in sorted(members(site_of_gap, len(one_gap)), key=lambda rows: finding[rows].min()):
        rows = rows[np.argsort(ends[rows], kind="stable")]
        key = (tuple(each[rows[0]] for each in service), span[rows[0]] or "")
        sites.append(
            SiteGaps(
                service=services[key[0]],
                span=key[1],
                had_ids=bool(had_ids[rows].any()),
                handoff=bool(handoff[rows[0]]),
                ends=ends[rows],
                durations=durations[rows],
                causes=causes[rows],
                advice=advice[finding[rows]],
                trace_ids=trace_ids[rows],
                paused=paused[rows],
                is_entry=key in calls_of_span,
                calls=calls_of_span.get(key, calls_of_service.get(key[0], np.empty(0))),
            )
        )
    return tuple(sites)


def _services(keys: Iterable[_ServiceKey]) -> dict[_ServiceKey, ServiceSelector]:
    """A service without a namespace or an environment stands for any, unless its namesake has one."""
    distinct = set(keys)
    named = {(key[0], place) for key in distinct for place in (1, 2) if key[place]}
    return {
        key: ServiceSelector(
            key[0] or "", *(key[at] or ("" if (key[0], at) in named else None) for at in (1, 2))
        )
        for key in distinct
    }


def _calls(
    operations: Operations,
) -> tuple[dict[tuple[_ServiceKey, str], Seconds], dict[_ServiceKey, Seconds]]:
    ends = (operations.start + operations.duration) / 1e9
    of_span: dict[tuple[_ServiceKey, str], Seconds] = {
        (key[:3], key[3]): np.sort(ends[rows])
        for key, rows in zip(operations.keys, operations.rows, strict=True)
    }
    parts = defaultdict(list)
    for (service, _), times in of_span.items():
        parts[service].append(times)
    return of_span, {service: np.sort(np.concatenate(times)) for service, times in parts.items()}


def _fall(cliff: Cliff) -> ThroughputFall:
    seconds = inf if cliff.end_ns is None else (cliff.end_ns - cliff.start_ns) / 1e9
    return ThroughputFall(before=cliff.before_per_min / 60, after=cliff.after_per_min / 60, seconds=seconds)
