"""The charts that answer one question each about an export's findings."""

from collections import Counter

import altair as alt
import numpy as np

from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.conventions import OUTSIDE_SPAN, Cause, Phase, Position
from otel_gap.errors import InputError
from otel_gap.report import finding_wording, plain_words, series, wording
from otel_gap.report.charts.layout import (
    GAP_COLOR,
    SPAN_COLOR,
    Chart,
    bars_chart,
    by_row,
    data,
    finished,
    label,
    note,
    row_labels,
)

_MAX_FINDINGS = 10
_MAX_POINTS = 500
_GC_VERDICTS = ("GC, timed", "process paused", "not GC", "no evidence")


def findings_chart(result: Result) -> Chart:
    title = "Hidden time by finding"
    if not (shown := _first_findings(result)):
        return note(title, f"{wording.headline(result)} {plain_words.instead_of_gaps(result)}")
    bars = [
        (_site(number, finding), finding.total_ms, f" in {wording.counted(finding.count, 'gap')}", False)
        for number, finding in shown
    ]
    return bars_chart(title, wording.headline(result), bars)


def latency_chart(result: Result, number: int | None) -> Chart:
    title = "Reported against true latency"
    if number is None:
        tied = (
            n for n, finding in enumerate(result.findings) if finding_wording.reported_against_true(finding)
        )
        number = next(tied, None)
    elif not 0 <= number < len(result.findings):
        raise InputError(
            f"there is no finding {number}: give a row of `findings`, which has {len(result.findings)}"
        )
    if number is None or not (sentence := finding_wording.reported_against_true(result.findings[number])):
        return note(title, "This needs a gap that belongs to the span before it, such as a Kafka wait.")
    gaps = series.gaps_of(result, number)
    sample = gaps.take(np.linspace(0, len(gaps) - 1, min(len(gaps), _MAX_POINTS)).astype(int))
    points = [
        {"time": gap["start_ns"] // 10**6, "ms": max(gap[column], 0.01), "latency": name}
        for gap in sample.select(["start_ns", "reported_ms", "true_ms"]).to_pylist()
        for column, name in (("true_ms", "true"), ("reported_ms", "reported"))
        if gap[column] is not None
    ]
    both = ["true", "reported"]
    dots = data(points).mark_point(filled=True, size=36, opacity=0.8)
    dots = dots.encode(
        x=alt.X("time:T", title="UTC", scale=alt.Scale(type="utc", padding=10)).axis(
            format="%H:%M:%S", tickCount=5
        ),
        y=alt.Y("ms:Q", title="ms (log scale)", scale=alt.Scale(type="log")).axis(tickCount=5),
        color=alt.Color("latency:N", title=None, scale=alt.Scale(domain=both, range=[GAP_COLOR, SPAN_COLOR])),
        shape=alt.Shape("latency:N", title=None, scale=alt.Scale(domain=both, range=["triangle", "circle"])),
    )
    sampled = f" {len(sample):,} of {len(gaps):,} gaps are drawn." if len(sample) < len(gaps) else ""
    return finished(title, f"{sentence}.{sampled}", dots, height=220)


def gc_chart(result: Result) -> Chart:
    title = "Was it garbage collection?"
    shown = [(n, finding) for n, finding in _first_findings(result) if finding.position not in OUTSIDE_SPAN]
    if not shown:
        return note(title, "No gap lies inside a process.")
    cells = [
        {"row": row, "verdict": verdict, "gaps": count, "share": count / finding.count}
        for row, (number, finding) in enumerate(shown)
        for verdict, count in _gc_verdicts(result, number).items()
    ]
    across = alt.X("verdict:N", title=None, scale=alt.Scale(domain=list(_GC_VERDICTS)))
    table = by_row(cells).encode(x=across.axis(orient="top", labelAngle=0, ticks=False, labelFontSize=12))
    shade = alt.Opacity("share:Q", legend=None, scale=alt.Scale(domain=[0, 1], range=[0.08, 0.5]))
    return finished(
        title,
        "Gaps by verdict. A collection stops the whole process, so other work during a gap rules it out.",
        table.mark_rect(color=SPAN_COLOR, stroke="white").encode(opacity=shade),
        table.mark_text().encode(text=alt.Text("gaps:Q", format=",")),
        row_labels([_site(*each) for each in shown]),
    )


def _gc_verdicts(result: Result, number: int) -> Counter[str]:
    gaps = series.gaps_of(result, number)
    gc_share = to_numpy(gaps["gc_ms"], np.nan) / to_numpy(gaps["duration_ms"])
    paused = to_numpy(gaps["process_pause"].cast("int8"), -1)
    collected, stopped, not_gc, unknown = _GC_VERDICTS
    verdicts = np.select(
        [
            (gc_share >= 0.5) | (result.findings[number].cause == Cause.GC),
            gc_share < 0.5,
            paused == 1,
            paused == 0,
        ],
        [collected, not_gc, stopped, not_gc],
        unknown,
    )
    return Counter(verdicts.tolist())


def phases_chart(result: Result) -> Chart:
    title = "Where the Kafka wait went"
    totals = {phase: sum((f.phases_ms or {}).get(phase, 0) for f in result.findings) for phase in Phase}
    if not (whole := sum(totals.values())):
        waits = any(finding.cause == Cause.KAFKA_WAIT and finding.count for finding in result.findings)
        needs_agent = "Only the agent can split it: install otel-gap in the service, and export again."
        return note(title, needs_agent if waits else "This export has no Kafka wait.")
    bars = [
        (f"{phase}: {plain_words.PHASES[phase]}", ms, f" ({ms / whole:.0%})" if ms else "", False)
        for phase, ms in totals.items()
    ]
    return bars_chart(title, "All Kafka waits, by the phases that a record passes through.", bars)


def baseline_chart(result: Result) -> Chart:
    title = "Hidden time, before and after"
    if not result.baseline:
        return note(title, "Give analyze() an earlier export as its baseline.")
    if not result.findings:
        return note(title, "Neither export has a gap. plot_suspects() compares their calls' whole time.")
    bars = []
    for number, finding in series.largest_changes(result):
        bars.append((_site(number, finding), finding.expected_ms or 0, " in the baseline", True))
        bars.append(("", finding.total_ms, f" now: {finding.change}", False))
    return bars_chart(title, "The largest changes, with the baseline scaled to this export's traffic.", bars)


def _first_findings(result: Result) -> list[tuple[int, Finding]]:
    return [(number, finding) for number, finding in enumerate(result.findings) if finding.count][
        :_MAX_FINDINGS
    ]


def _site(number: int, finding: Finding) -> str:
    """Numbered as the rows of `Analysis.findings` are."""
    beside = f" after {label(finding.after, 22)}" if finding.after else ""
    if finding.peer:
        side = "before" if finding.position in (Position.LEADING, Position.HANDOFF) else "after"
        beside = f" {side} {label(finding.peer, 28)}"
    elif finding.position in (Position.SCATTERED, Position.QUEUED):
        beside = f", {finding.position}"
    elif finding.within:
        beside = f" inside {label(finding.within, 22)}"
    cause, service = label(finding_wording.cause_name(finding), 30), label(wording.service_name(finding), 30)
    return f"[{number}] {cause} in {label(finding.span, 26)} of {service}{beside}"
