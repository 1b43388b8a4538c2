"""The charts of where an endpoint's time went, and of which service to look at first."""

from otel_gap.analysis.result import Result
from otel_gap.errors import InputError
from otel_gap.report import plain_words, series, wording
from otel_gap.report.baseline_caveat import baseline_caveat
from otel_gap.report.charts.layout import Chart, bars_chart, label, note


def breakdown_chart(result: Result, number: int | None) -> Chart:
    if number is not None and not 0 <= number < len(result.endpoints):
        raise InputError(
            f"there is no endpoint {number}: give a row of `endpoints`, which has {len(result.endpoints)}"
        )
    if not result.endpoints:
        return note("Where the time went", "No request of this export has ended.")
    endpoint = result.endpoints[number or 0]
    shown = series.breakdown(endpoint)
    remarks = (" in a typical call", " in a slow one") if len(shown.groups) > 1 else ("",)
    bars = [
        ("" if side else label(name, 40), ms, remarks[side], name not in plain_words.CAUSES)
        for name, each in shown.rows
        for side, ms in enumerate(each)
    ]
    title = f"Where the time went: {endpoint.span} in {wording.service_name(endpoint)}"
    return bars_chart(title, f"{'; '.join(shown.groups)}. Gaps are orange.", bars)


def suspects_chart(result: Result) -> Chart:
    title = "The services to look at first"
    against = "the baseline" if result.baseline else "the export's other services"
    if not result.suspects:
        return note(title, baseline_caveat(result) or f"No service's calls stand out against {against}.")
    bars = [
        (
            f"[{number}] {label(wording.service_name(suspect), 40)}",
            suspect.excess_ms,
            f" {wording.excess_over(result)}",
            False,
        )
        for number, suspect in enumerate(result.suspects)
    ]
    return bars_chart(title, result.suspects[0].why, bars)
