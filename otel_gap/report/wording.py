"""The sentences on a whole result, its endpoints and its events, which the text and HTML reports share.

They are plain, unescaped text. Those on one finding are in `finding_wording`.
"""

from collections.abc import Mapping
from typing import Protocol

from otel_gap.analysis.agent_reports import Deliveries, ReportedStall
from otel_gap.analysis.breakdown import SHORT_GAPS, WORK
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.pauses import Pause
from otel_gap.analysis.result import Result
from otel_gap.analysis.suspects import Suspect
from otel_gap.conventions import OUTSIDE_SPAN
from otel_gap.durations import format_ms, format_time

_LABELS = {
    WORK: "work is time in spans that have no children; only spans inside them can say more",
    SHORT_GAPS: "short-gaps is time that no span covers, in stretches under --min-gap",
}
_MAX_LABELS = 4  # in a sentence about a breakdown
_MIN_SLOWER = 1.25  # slow calls that are nearer to the typical ones than this tell nothing


class InService(Protocol):
    """Any record that belongs to a service, such as a finding or a stall."""

    @property
    def service(self) -> str | None: ...
    @property
    def namespace(self) -> str | None: ...
    @property
    def environment(self) -> str | None: ...


def service_name(record: InService) -> str:
    """As in `payments/api [prod]`."""
    name = f"{record.namespace}/{record.service}" if record.namespace else f"{record.service}"
    return f"{name} [{record.environment}]" if record.environment else name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def looked_at(result: Result) -> str:
    names = result.sources
    sources = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"
    origin = f" from {sources}" if names else ""
    return f"{counted(result.span_count, 'span')} in {counted(result.trace_count, 'trace')}{origin}"


def headline(result: Result) -> str:
    """The answer in a sentence."""
    least = format_ms(result.selection.min_gap_ns / 1e6)
    ignored = f" ({result.ignored_count:,} ignored)" if result.ignored_count else ""
    found = [finding for finding in result.findings if finding.count]
    if not found and not result.selected_span_count:
        why = "no span matches the chosen service, span name and times"
        return f"No gaps could be looked for: {why if result.span_count else 'the export has no spans'}."
    if not found:
        among = " among the chosen spans" if result.selected_span_count < result.span_count else ""
        return f"No gaps of {least} or more{among}{ignored}."
    totals = dict.fromkeys(("hidden", "queued", "long by design"), 0.0)
    for finding in found:
        is_queued = finding.position in OUTSIDE_SPAN
        totals["long by design" if finding.by_design else "queued" if is_queued else "hidden"] += (
            finding.total_ms
        )
    amounts = [f"{format_ms(ms)} {what}" for what, ms in totals.items() if ms]
    count = sum(finding.count for finding in found)
    return (
        f"{' and '.join(amounts)} in {counted(count, 'gap')} of {least} or more{ignored}, "
        f"at {counted(len(found), 'site')}."
    )


def lower_minimum(result: Result) -> str:
    """For a result with no gap: which `--min-gap` would show more, and what span no minimum can look into."""
    if not result.selected_span_count:
        return ""
    sentence, span = _lower_minimum(result.longest_short_ms), result.longest_childless
    if not span or span.duration_ms <= result.longest_short_ms:
        return sentence
    longest = f'"{span.name}" of {span.service}, at {format_ms(span.duration_ms)}'
    return f"The longest span with no children is {longest}. {sentence}"


def _lower_minimum(longest: float) -> str:
    round_values = [digit * 10.0**power for power in range(-2, 8) for digit in (1, 2, 5)]
    if lower := [ms for ms in round_values if ms <= longest]:
        option = f"{lower[-1] / 1000:g}s" if lower[-1] >= 1000 else f"{lower[-1]:g}ms"
        return f"The longest unexplained stretch is {format_ms(longest)}; --min-gap {option} shows it."
    return "No lower --min-gap would show more."


def shown_suspects(result: Result) -> list[Suspect]:
    """Empty where there is neither a baseline nor a second service, since the answer would be no news."""
    services = {*map(service_name, result.suspects), *map(service_name, result.endpoints)}
    return result.suspects if result.baseline or len(services) > 1 else []


def excess_over(result: Result) -> str:
    """What follows a suspect's `excess_ms`."""
    return "over the baseline" if result.baseline else "in excess"


def suspect_sentence(suspect: Suspect, result: Result) -> str:
    excess = f", {format_ms(suspect.excess_ms)} {excess_over(result)}" if result.baseline else ""
    return f"{service_name(suspect)}{excess}. {suspect.why}"


NO_BASELINE = "With no baseline, a service that is always this slow ranks too; --baseline shows what changed."


def main_endpoint(result: Result) -> Endpoint | None:
    """The one with the most time."""
    return max(result.endpoints, key=lambda each: (not each.long_by_design, each.total_ms), default=None)


def time_spent(endpoint: Endpoint) -> str | None:
    """The largest shares of its breakdown."""
    shares = [(label, ms / endpoint.total_ms) for label, ms in endpoint.breakdown.items()]
    shown = [(label, share) for label, share in shares[:_MAX_LABELS] if share >= 0.005]
    rest = 1 - sum(share for _, share in shown)
    shown += [("the rest", rest)] if shares and rest >= 0.005 else []
    return ", ".join(f"{share:.0%} {label}" for label, share in shown) or None


def largest_label(endpoint: Endpoint) -> str | None:
    """What the breakdown's first label means, where it is no cause or callee."""
    if endpoint.long_by_design:
        return "most of this is a poll or a stream, which is long by design"
    return _LABELS.get(next(iter(endpoint.breakdown), ""))


def slow_against_typical(endpoint: Endpoint) -> str | None:
    """What the slow calls spend more on, where they are much slower."""
    slow, typical = endpoint.slow, endpoint.typical
    if not slow or not typical or slow.mean_ms < typical.mean_ms * _MIN_SLOWER:
        return None
    more = {label: ms - typical.breakdown.get(label, 0) for label, ms in slow.breakdown.items()}
    which = f"the slowest {slow.calls:,} take" if slow.calls > 1 else "the slowest takes"
    return (
        f"{which} {format_ms(slow.mean_ms)} against a typical {format_ms(typical.mean_ms)}: "
        f"{_largest(more, (slow.mean_ms - typical.mean_ms) / 20)}"
    )


def _largest(more: Mapping[str, float], min_ms: float) -> str:
    ranked = sorted(more.items(), key=lambda item: -item[1])[:_MAX_LABELS]
    return ", ".join(f"+{format_ms(ms)} {label}" for label, ms in ranked if ms >= min(min_ms, ranked[0][1]))


def _process(service: str | None, instance: str | None) -> str:
    return f"{service} ({instance})" if instance else f"{service}"


def stall_sentence(stall: ReportedStall) -> str:
    process = _process(service_name(stall), stall.instance)
    root = f'"{stall.root}"' if stall.root else "a thread"
    facts = f"{counted(stall.blocked, 'thread')} behind {root}" if stall.blocked else f"{root} is stuck"
    return f"{stall.kind or 'stall'} in {process} at {format_time(stall.start_ns)}: {facts}"


def cliff_sentence(cliff: Cliff) -> str:
    before, after = (
        f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        for rate in (cliff.before_per_min, cliff.after_per_min)
    )
    latency = "and nothing finished"
    if cliff.after_p50_ms is not None:
        was, then = format_ms(cliff.before_p50_ms), format_ms(cliff.after_p50_ms)
        latency = f"while p50 stayed flat ({was}, then {then})"
    ending = (
        f"It came back at {format_time(cliff.end_ns)}" if cliff.end_ns else "It had not come back by the end"
    )
    return (
        f'"{cliff.span}" of {service_name(cliff)} fell from {before} to {after} a minute at '
        f"{format_time(cliff.start_ns)}, {latency}. {ending}."
    )


CLIFF_ADVICE = (
    "Unless its input dried up, calls are stuck, and stuck spans are never exported. Take a dump of "
    "its threads while it lasts; otel-gap threads reads those of Java and Python."
)


def pause_sentence(pause: Pause) -> str:
    return (
        f"{_process(service_name(pause), pause.instance)} stood still for {format_ms(pause.duration_ms)} "
        f"at {format_time(pause.start_ns)}, in {counted(pause.traces, 'trace')} at once"
    )


def deliveries_sentence(deliveries: Deliveries) -> str:
    outcome = f"failed with {deliveries.error_type}" if deliveries.error_type else "arrived late"
    return (
        f"{counted(deliveries.count, 'record')} from {service_name(deliveries)} to {deliveries.topic} "
        f"{outcome}, after up to {format_ms(deliveries.max_ms)}"
    )
