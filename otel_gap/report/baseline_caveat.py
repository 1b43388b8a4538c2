"""The sentence for a baseline that names no suspect, so that silence is not read as an all-clear."""

from otel_gap.analysis.baseline import baseline_qualifiers
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report.wording import counted, service_name

_MIN_SLOWER = 1.5


def baseline_caveat(result: Result) -> str | None:
    """The endpoint that slowed most or, failing that, the largest that the baseline does not have."""
    if not result.baseline:
        return None
    earlier = {(e.service, e.span, e.namespace, e.environment): e for e in result.baseline.endpoints}
    slower: list[tuple[float, Endpoint, Endpoint]] = []
    unmatched: list[Endpoint] = []
    for now in result.endpoints:
        if now.long_by_design:
            continue
        keys = [
            (now.service, now.span, *each) for each in baseline_qualifiers(now.namespace, now.environment)
        ]
        if not (before := next(filter(None, map(earlier.get, keys)), None)):
            unmatched.append(now)
        elif now.p50_ms >= before.p50_ms * _MIN_SLOWER:
            slower.append(((now.p50_ms - before.p50_ms) * now.calls, now, before))
    if slower:
        growth_ms, now, before = max(slower, key=lambda each: each[0])
        if growth_ms >= result.selection.min_gap_ns / 1e6:
            return (
                f'No one service stands out, but "{now.span}" of {service_name(now)} takes '
                f"{format_ms(now.p50_ms)} at p50 in {counted(now.calls, 'call')}, "
                f"against {format_ms(before.p50_ms)} in the baseline."
            )
    if not unmatched:
        return None
    largest = max(unmatched, key=lambda each: each.total_ms)
    name = f'"{largest.span}" of {service_name(largest)}'
    others = f" or of {counted(len(unmatched) - 1, 'other endpoint')}" if len(unmatched) > 1 else ""
    if len(unmatched) == len(result.endpoints):
        return f"Nothing could be compared: the baseline has no call of {name}{others}."
    return f"No service stands out as slower, but the baseline has no call of {name}{others} to compare."
