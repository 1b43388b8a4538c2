"""What an export shows, in the terms that metrics have: a service and a span name."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from otel_gap.analysis.arrays import group_rows, members
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.endpoints import Operations
from otel_gap.analysis.result import Result
from otel_gap.conventions import Cause
from otel_gap.span_names import normalize

Seconds = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Site:
    """The gaps of one span name. Their arrays are parallel, and in the order that the gaps ended."""

    service: str
    span: str  # with its ids taken out
    had_ids: bool
    handoff: bool  # messages waiting for their consumer, rather than hidden time
    ends: Seconds
    durations: Seconds
    causes: NDArray[np.object_]
    advice: NDArray[np.object_]
    trace_ids: NDArray[np.object_]
    is_entry: bool  # if not, the calls are all those of its service
    calls: Seconds  # when each ended, sorted


@dataclass(frozen=True, kw_only=True)
class Fall:
    """A throughput cliff."""

    before: float  # calls a second
    after: float
    seconds: float  # infinite if it had not recovered when the export ended


@dataclass(frozen=True, kw_only=True)
class Observed:
    sites: tuple[Site, ...]  # the most important first
    falls: tuple[Fall, ...]
    # Only the agent's spans show these two, so none in an export proves nothing.
    stalls: int | None
    failed_deliveries: int | None  # kinds of them, by service, topic and error


def observe(result: Result) -> Observed:
    return Observed(
        sites=_sites(result),
        falls=tuple(map(_fall, result.cliffs)),
        stalls=len(result.stalls) or None,
        failed_deliveries=sum(group.error_type is not None for group in result.deliveries) or None,
    )


def _sites(result: Result) -> tuple[Site, ...]:
    gaps = result.gaps
    service, as_sent, cause = (Labels.of(gaps[name]) for name in ("service", "span", "cause"))
    span, handoff = as_sent.mapped(normalize), cause.where(lambda name: name == Cause.BROKER_QUEUE)
    had_ids = as_sent.where(lambda name: normalize(name) != name)
    durations, finding = to_numpy(gaps["duration_ms"]) / 1e3, to_numpy(gaps["finding"])
    ends = to_numpy(gaps["start_ns"]) / 1e9 + durations
    causes, trace_ids = np.array(cause.to_list(), object), to_numpy(gaps["trace_id"])
    advice = np.array([each.advice for each in result.findings], object)
    calls_of_span, calls_of_service = _calls(Operations(result.entries))

    site_of_gap, one_gap = group_rows(service.codes, span.codes, handoff.astype(np.int32))
    sites = []
    for rows in sorted(members(site_of_gap, len(one_gap)), key=lambda rows: finding[rows].min()):
        rows = rows[np.argsort(ends[rows], kind="stable")]
        key = (service[rows[0]] or "", span[rows[0]] or "")
        sites.append(
            Site(
                service=key[0],
                span=key[1],
                had_ids=bool(had_ids[rows].any()),
                handoff=bool(handoff[rows[0]]),
                ends=ends[rows],
                durations=durations[rows],
                causes=causes[rows],
                advice=advice[finding[rows]],
                trace_ids=trace_ids[rows],
                is_entry=key in calls_of_span,
                calls=calls_of_span.get(key, calls_of_service.get(key[0], np.empty(0))),
            )
        )
    return tuple(sites)


def _calls(operations: Operations) -> tuple[dict[tuple[str, str], Seconds], dict[str, Seconds]]:
    ends = (operations.start + operations.duration) / 1e9
    of_span = {
        name: np.sort(ends[rows]) for name, rows in zip(operations.names, operations.rows, strict=True)
    }
    parts = defaultdict(list)
    for (service, _), times in of_span.items():
        parts[service].append(times)
    return of_span, {service: np.sort(np.concatenate(times)) for service, times in parts.items()}


def _fall(cliff: Cliff) -> Fall:
    seconds = inf if cliff.end_ns is None else (cliff.end_ns - cliff.start_ns) / 1e9
    return Fall(before=cliff.before_per_min / 60, after=cliff.after_per_min / 60, seconds=seconds)
