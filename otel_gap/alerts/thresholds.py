"""A site's thresholds. A percentile would learn the incident as normal, so they are set under it instead.

The incident is the site's gaps or, if short ones recur throughout the export, only those that stand out. The
threshold is the highest bucket edge well under the incident's typical gap, raised if routine gaps cross it.
The budget is lowered from 1% until the export's worst stretch is twice what the fast burn needs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from otel_gap.alerts import replay
from otel_gap.alerts.observed import Seconds, SiteGaps
from otel_gap.conventions import BUCKET_EDGES
from otel_gap.durations import format_ms

_MARGIN = 0.8  # the next incident may be a little milder
_NEVER_ROUTINE = 1.0  # seconds; so long a gap is the incident, however often it comes
_STANDS_OUT = 2.5  # times the routine gap
_SLICES = 10
_ROUTINE_SHARE = 0.01  # of calls
_SHORT = 0.5  # seconds; one shorter gap is no reason for an alert
BUDGETS = (0.01, 0.005, 0.002, 0.001, 0.0005, 0.0002, 0.0001)  # the share of calls that may be slow


@dataclass(frozen=True)
class Burn:
    """An alert on the pace at which slow calls use up their budget."""

    name: str
    windows: tuple[int, int]
    rate: float  # times the pace that would just use up a month's budget
    severity: str


FAST = Burn("OtelGapHiddenTimeFastBurn", (60, 5), 14.4, "critical")
SLOW = Burn("OtelGapHiddenTimeSlowBurn", (360, 30), 6, "warning")


@dataclass(frozen=True, kw_only=True)
class Incident:
    """The gaps of a site that its rules must fire on."""

    gaps: NDArray[np.bool_]  # which of the site's gaps it is made of
    edge: float
    is_short: bool
    is_routine: bool  # slow calls are an everyday share of the calls
    peak: float  # their worst share
    budget: float | None  # None if there are too few calls to set one
    origin: str


def incident_of(site: SiteGaps) -> Incident:
    usual = float(np.median(site.durations))
    long = site.durations > _STANDS_OUT * usual
    has_routine = usual < _NEVER_ROUTINE and long.any() and _is_routine(site.ends[~long], site.calls)
    gaps = long if has_routine else np.ones(len(long), np.bool_)
    typical = _typical(site.durations[gaps])
    edge = max((edge for edge in BUCKET_EDGES if edge <= _MARGIN * typical), default=BUCKET_EDGES[0])
    if has_routine:
        # Edges can be three times apart, so the one with a margin may lie among the routine gaps.
        ceiling = float(np.quantile(site.durations[~long], 0.99))
        edge = max(edge, min((other for other in BUCKET_EDGES if ceiling <= other < typical), default=edge))
    origin = (
        f"{edge_text(edge)} is a bucket edge under {format_ms(typical * 1000)}, the typical gap of the "
        f"export's incident at {site.span}. "
        f"{(site.durations > edge).sum():,} of {len(gaps):,} gaps there exceed it"
    )
    if has_routine:
        origin += f"; those of about {format_ms(usual * 1000)} recur throughout and count as normal"
    slow = site.ends[site.durations > edge]
    peak = replay.highest_share(slow, site.calls, FAST.windows)
    return Incident(
        gaps=gaps,
        edge=edge,
        is_short=typical < _SHORT,
        is_routine=_is_routine(slow, site.calls),
        peak=peak,
        budget=next((budget for budget in BUDGETS if 2 * FAST.rate * budget <= peak), None),
        origin=origin + ".",
    )


def _is_routine(events: Seconds, calls: Seconds) -> bool:
    """Whether they make up a share of the calls in most of the export, rather than in one stretch."""
    if len(calls) < _SLICES:
        return False
    bounds = calls[np.linspace(0, len(calls) - 1, _SLICES + 1).astype(int)]
    in_each = np.diff(np.searchsorted(events, bounds, "right"))
    return bool(np.median(in_each) >= max(1, _ROUTINE_SHARE * len(calls) / _SLICES))


def edge_text(edge: float) -> str:
    return f"{edge:g} s" if edge >= 1 else f"{edge * 1000:g} ms"


def _typical(durations: Seconds) -> float:
    """Half of the time is in gaps at least this long.

    Many trifles do not drag that down. The longest are cut short, so that one freak does not drag it up.
    """
    ordered = np.sort(durations)
    serious = ordered[ordered >= _NEVER_ROUTINE]
    limit = max(
        np.quantile(ordered, 0.9, method="lower"), serious[(len(serious) - 1) // 2] if len(serious) else 0
    )
    ordered = np.minimum(ordered, limit)
    return float(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])
