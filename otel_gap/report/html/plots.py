"""Lays out the page's small charts. Across, all is in percent, so they stretch while their text does not."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import floor, isnan, log10

import numpy as np

from otel_gap.analysis.breakdown import SHORT_GAPS, WORK
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.durations import format_ms, format_time
from otel_gap.report.plain_words import CAUSES
from otel_gap.report.series import Bins

_NS_PER_DAY = 86_400 * 10**9
_MAX_SEGMENTS, _MIN_SHARE, _SHADES = 5, 0.005, 3
_REST = "the rest"
_SEGMENT_KINDS = {WORK: "work", SHORT_GAPS: "short", _REST: "rest"}


@dataclass(frozen=True)
class Mark:
    """A label on a chart's axis."""

    place: float  # percent from the left; for a level, from the top
    label: str


@dataclass(frozen=True, kw_only=True)
class Column:
    """One bin of a chart."""

    left: float
    height: float  # percent
    label: str
    edges: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Plot:
    """A column chart, as the `chart` macro draws it."""

    title: str
    columns: list[Column]
    column_width: float
    ticks: list[Mark]
    levels: list[Mark]
    events: list[Mark]
    dotted: bool  # a level that is measured, not an amount that adds up


@dataclass(frozen=True, kw_only=True)
class Bar:
    """One labelled bar of several that share a scale."""

    label: str
    value: str
    width: float
    muted: bool


@dataclass(frozen=True, kw_only=True)
class Segment:
    """One part of a stacked bar."""

    label: str
    share: float
    left: float
    style: str  # its classes in report.css


def bars(*items: tuple[str, float, bool]) -> list[Bar]:
    """From labels, milliseconds and whether each is only there for comparison."""
    longest = max((ms for _, ms, _ in items), default=0) or 1
    return [
        Bar(
            label=label,
            value=format_ms(ms) if ms else "none",
            width=round(max(ms / longest * 100, 0.4) if ms else 0, 2),
            muted=muted,
        )
        for label, ms, muted in items
    ]


def distribution_plot(series: Bins) -> Plot:
    scale = " (log scale)" if series.logarithmic else ""
    return _plot(f"Number of gaps by length{scale}", series, format_ms, _count, whole_numbers=True)


def course_plot(series: Bins) -> Plot:
    step = format_ms((series.edges[1] - series.edges[0]) / 1e6)
    return _plot(f"Time in gaps, in each {step} (UTC)", series, _clock(series), format_ms)


def sparkline(series: Bins) -> str:
    """An SVG path of upright strokes, one unit apart and up to 20 high."""
    highest = float(series.values.max()) or 1
    return "".join(
        f"M{place}.5 20v-{max(round(value / highest * 20), 2)}"
        for place, value in enumerate(series.values.tolist())
        if value
    )


def stacked_bar(endpoint: Endpoint) -> list[Segment]:
    """An endpoint's breakdown, the largest part first."""
    shares = [(label, ms / endpoint.total_ms) for label, ms in endpoint.breakdown.items() if ms]
    shown = [(label, share) for label, share in shares[:_MAX_SEGMENTS] if share >= _MIN_SHARE]
    if shares and (rest := 1 - sum(share for _, share in shown)) >= _MIN_SHARE:
        shown.append((_REST, rest))
    segments, left, seen = [], 0.0, Counter[str]()
    for label, share in shown:
        kind = "gap" if label in CAUSES else _SEGMENT_KINDS.get(label, "call")
        style = f"{kind} shade-{seen[kind] % _SHADES}"
        segments.append(Segment(label=label, share=share, left=round(left * 100, 2), style=style))
        seen[kind] += 1
        left += share
    return segments


def cliff_plots(cliff: Cliff, rate: Bins, latency: Bins) -> list[Plot]:
    first, last = int(rate.edges[0]), int(rate.edges[-1])
    events = [
        Mark(round((moment - first) / (last - first) * 100, 2), label)
        for moment, label in ((cliff.start_ns, "fell"), (cliff.end_ns, "came back"))
        if moment
    ]
    return [
        _plot("Finished calls a minute (UTC)", rate, _clock(rate), _count, events, whole_numbers=True),
        _plot("Their median latency (UTC)", latency, _clock(rate), format_ms, events, dotted=True),
    ]


def _plot(
    title: str,
    series: Bins,
    across: Callable[[float], str],
    up: Callable[[float], str],
    events: Iterable[Mark] = (),
    *,
    whole_numbers: bool = False,
    dotted: bool = False,
) -> Plot:
    edges, bins = series.edges.tolist(), len(series.values)
    top = _round_top(float(np.nanmax([0, *series.values])), whole_numbers)
    return Plot(
        title=title,
        columns=[
            Column(
                left=round(number / bins * 100, 2),
                height=round(max(value / top * 100, 1.5), 1),
                label=f"{across(edges[number])} to {across(edges[number + 1])}: {up(value)}",
                edges=(edges[number], edges[number + 1]),
            )
            for number, value in enumerate(series.values.tolist())
            if not isnan(value) and (value or dotted)
        ],
        column_width=round(85 / bins, 2),
        ticks=[Mark(round(at / bins * 100, 2), across(edges[at])) for at in sorted({0, bins // 2, bins})],
        levels=[Mark(0, up(top)), Mark(50, up(top / 2)), Mark(100, "0")],
        events=list(events),
        dotted=dotted,
    )


def _round_top(highest: float, whole_numbers: bool) -> float:
    """A round figure, with a round half, that is a little above the highest."""
    highest = max(highest * 1.02, 2 if whole_numbers else 0.02)
    unit = 10.0 ** floor(log10(highest))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= highest)


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _clock(series: Bins) -> Callable[[float], str]:
    shown = slice(5, 16) if series.edges[-1] - series.edges[0] > _NS_PER_DAY else slice(11, 19)
    return lambda unix_ns: format_time(int(unix_ns))[shown]
