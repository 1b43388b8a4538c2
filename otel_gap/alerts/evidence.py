"""Whether an export shows enough of a site for rules of its own, and what to say of those left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from otel_gap.alerts.observed import SiteGaps
from otel_gap.alerts.thresholds import Incident, incident_of
from otel_gap.conventions import Cause

MAX_SITES = 20
_MIN_TRACES, _MIN_TRACES_IF_SHORT = 5, 20
_LONG = 1.0  # seconds; one such gap is enough if its cause is known
_VAGUE_CAUSES = (Cause.UNKNOWN, Cause.MISSING_SPANS, Cause.TRANSIT, Cause.ASYNC_CHILD)
_MAX_NAMED, _MAX_NAME_LENGTH = 3, 120


class LeftOutReason(StrEnum):
    """Why a site gets no rules of its own."""

    FEW = "too few traces have such a gap"
    PAUSE = "the gaps are pauses of the whole process"
    ROUTINE = "short gaps recur throughout, so an alert would never end"
    LESSER = f"only the first {MAX_SITES} get rules of their own"


@dataclass(frozen=True)
class SiteChoice:
    """The sites that get rules of their own, and those left to the default rules."""

    learnt: list[tuple[SiteGaps, Incident]]
    left_out: dict[LeftOutReason, list[SiteGaps]]

    def lines(self) -> Iterator[str]:
        if self.left_out:
            yield "Left to the default rules:"
        for reason, sites in self.left_out.items():
            named = ", ".join(_printable(f"{site.span} in {site.service}") for site in sites[:_MAX_NAMED])
            more = f" and {len(sites) - _MAX_NAMED:,} more" if len(sites) > _MAX_NAMED else ""
            kind = "lesser site" if reason is LeftOutReason.LESSER else "site"
            yield f" - {len(sites):,} {kind}{'s' * (len(sites) > 1)}, as {reason}: {named}{more}"


def choose_sites(sites: Sequence[SiteGaps]) -> SiteChoice:
    learnt: list[tuple[SiteGaps, Incident]] = []
    left_out = defaultdict(list)
    for site in sites:
        incident = incident_of(site)
        if reason := _objection(site, incident) or (len(learnt) == MAX_SITES and LeftOutReason.LESSER):
            left_out[reason].append(site)
        else:
            learnt.append((site, incident))
    return SiteChoice(learnt, dict(left_out))


def _objection(site: SiteGaps, incident: Incident) -> LeftOutReason | None:
    slow = site.durations > incident.edge
    own = slow & ~site.paused
    traces = len(set(site.trace_ids[own]))
    if incident.is_short:
        if incident.is_routine:
            return LeftOutReason.ROUTINE
        if incident.budget and traces >= _MIN_TRACES_IF_SHORT:
            return None
    elif traces >= _MIN_TRACES or set(site.causes[own & (site.durations >= _LONG)]).difference(_VAGUE_CAUSES):
        return None
    return LeftOutReason.PAUSE if own.sum() < slow.sum() / 2 else LeftOutReason.FEW


def _printable(name: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name[:_MAX_NAME_LENGTH])
