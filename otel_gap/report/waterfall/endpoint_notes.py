"""The notes under a waterfall, which say how the whole export's calls of its endpoint behave."""

from collections.abc import Iterator

from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report import wording
from otel_gap.report.waterfall.tree import Trace


def endpoint_notes(trace: Trace, result: Result) -> Iterator[str]:
    if busiest := trace.busiest():
        yield busiest
    for endpoint in result.endpoints:
        if (endpoint.service, endpoint.namespace, endpoint.environment, endpoint.span) != trace.endpoint:
            continue
        calls = (
            f"All {endpoint.calls:,} calls (p50 {format_ms(endpoint.p50_ms)})"
            if endpoint.calls > 1
            else "Time"
        )
        if spent := wording.time_spent(endpoint):
            yield f"{calls}: {spent}."
        if slow := wording.slow_against_typical(endpoint):
            yield f"Of them, {slow}."
    if not result.gaps.num_rows:
        yield f"{wording.headline(result)} {wording.lower_minimum(result)}"
    for suspect in wording.shown_suspects(result)[:1]:
        yield f"In the whole export, look first at {wording.suspect_sentence(suspect, result)}"
