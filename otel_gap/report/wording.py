"""The sentences that the text and HTML reports share. They return plain, unescaped text."""

from collections.abc import Mapping
from typing import Protocol

from otel_gap.analysis.agent_reports import Deliveries, ReportedStall
from otel_gap.analysis.baseline import GONE, NEW
from otel_gap.analysis.breakdown import SHORT_GAPS, WORK
from otel_gap.analysis.cliffs import Cliff
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.pauses import Pause
from otel_gap.analysis.result import Result
from otel_gap.analysis.suspects import Suspect
from otel_gap.conventions import OUTSIDE_SPAN, Basis, Cause, Position, Unseen
from otel_gap.durations import format_ms, format_time

_INFERRED_FROM: dict[str, str] = {
    Cause.KAFKA_WAIT: (
        "the gap opens as a Kafka send span ends, and that span times only the queueing. The trace alone "
        "cannot be sure: other work after the send would look the same"
    ),
    Cause.SERVER_QUEUE: "the proxy stamped the request this long before its span began",
    Cause.EVENT_LOOP: "several requests of one Node process stood still together, and none began meanwhile",
    Cause.MESSAGING_WAIT: "the gap opens as a producer span ends",
    Cause.BROKER_QUEUE: "the producer had finished and the consumer had not begun",
    Cause.TRANSIT: "the gap borders on a span of another service",
    Cause.ASYNC_CHILD: "a descendant ran on through the gap after its own parent had ended",
    Cause.MISSING_SPANS: "a span here never ended, or spans in the gap have parents that are not exported",
}
_INFERRED_INSIDE = "this send span lasts until the broker's ack, and its parent did nothing else meanwhile"
_INFERRED_CPU = (
    "the thread was sampled running throughout, and no wait was recorded. The JVM loses many samples, "
    "so some of this time may instead be waits under the recording's threshold"
)
UNSEEN: dict[str, str] = {
    Unseen.OUTSIDE: "the flight recording does not cover this time",
    Unseen.NO_THREAD: "the span has no thread.id to find it by in the flight recording",
    Unseen.MOVED: "the span left its thread, and nothing says which took over",
    Unseen.VIRTUAL_THREAD: "the flight recording shows few of a virtual thread's waits",
    Unseen.NOT_RECORDED: "the flight recording has no waits here, or not their stacks",
    Unseen.MIXED: "the flight recording shows several causes, and none takes half",
    Unseen.SHORT_WAITS: "the flight recording misses waits under its threshold, and some CPU",
}
_BY_DESIGN = {
    "stream": "a stream, to judge by its name or its many chunks",
    "countdown": "the message was sent with a delay",
}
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


def cause_name(finding: Finding) -> str:
    return f"{finding.cause} ({finding.detail})" if finding.detail else finding.cause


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


def repeated(finding: Finding) -> str | None:
    if not finding.repeats or finding.repeats < 2:
        return None
    times = f'"{finding.repeated}" {finding.repeats:,} times{" at worst" if finding.count > 1 else ""}'
    return f"{times}, one after another: an N+1 pattern" if finding.n_plus_one else times


def by_design(finding: Finding) -> str | None:
    return _BY_DESIGN[finding.by_design] if finding.by_design else None


def where(finding: Finding) -> str:
    after, before = f'"{finding.after}"', f'"{finding.before}"'
    match finding.position:
        case Position.HANDOFF:
            return f"between this send and {before} in {finding.peer}"
        case Position.WHOLE:
            return "in this span, which has no children"
        case Position.QUEUED:
            return "between the proxy and the start of this span"
        case Position.INSIDE:
            return f'inside "{finding.within}"'
        case Position.SCATTERED:
            pieces = f"{finding.pieces:,} " if finding.pieces and finding.count == 1 else ""
            place = f"scattered in {pieces}short pieces around its children"
        case Position.LEADING:
            place = f"at the start, before {before}"
        case Position.TRAILING:
            place = f"at the end, after {after}"
        case _:
            place = f"after {after}, before {before}"
    return f"{place}, calling {finding.peer}" if finding.peer else place


def how_often(finding: Finding) -> str:
    return f"{counted(finding.count, 'gap')} in {counted(finding.calls, 'call')}"


def how_long(finding: Finding) -> str:
    if finding.count == 1:
        return format_ms(finding.total_ms)
    p50, p99, most = (format_ms(ms or 0) for ms in (finding.p50_ms, finding.p99_ms, finding.max_ms))
    return f"p50 {p50}, p99 {p99}, max {most}; {format_ms(finding.total_ms)} in all"


def reported_against_true(finding: Finding) -> str | None:
    """Only where the cause ties the gap to the span before it."""
    belongs_to_span = finding.cause in (Cause.KAFKA_WAIT, Cause.MESSAGING_WAIT, Cause.ASYNC_CHILD)
    if finding.reported_ms is None or finding.true_ms is None or not belongs_to_span:
        return None
    times = f"reported {format_ms(finding.reported_ms)}, truly {format_ms(finding.true_ms)}"
    return f'"{finding.after}" {times}{" at worst" if finding.count > 1 else ""}'


def waits_for(finding: Finding) -> str | None:
    if not finding.holder:
        return finding.waits_for
    return f'{finding.waits_for}, last held by "{finding.holder}"{" at worst" if finding.count > 1 else ""}'


def how_we_know(finding: Finding) -> str:
    if finding.unseen:
        return f"no evidence: {UNSEEN[finding.unseen]}"
    if finding.recorded and finding.basis == Basis.MEASURED:
        return "measured: the JVM's flight recorder timed it"
    if finding.recorded and (finding.basis, finding.cause) == (Basis.INFERRED, Cause.CPU):
        return f"inferred: {_INFERRED_CPU}"
    if finding.recorded and finding.basis == Basis.SAMPLED:
        return "sampled: the JVM's flight recorder read the stack during the gap"
    if finding.basis == Basis.MEASURED:
        return "measured: the agent timed it"
    if finding.basis == Basis.SAMPLED:
        return "sampled: the agent read the stack during the gap"
    if finding.basis == Basis.INFERRED and (finding.position, finding.cause) == (
        Position.INSIDE,
        Cause.KAFKA_WAIT,
    ):
        return f"inferred: {_INFERRED_INSIDE}"
    if finding.basis == Basis.INFERRED and finding.cause == Cause.EVENT_LOOP and not finding.paused:
        return "inferred: the agent concluded it"
    if finding.basis == Basis.INFERRED:
        return f"inferred: {_INFERRED_FROM.get(finding.cause, 'the agent concluded it')}"
    return "no evidence: nothing in the traces explains half of this time"


def phases(finding: Finding) -> str | None:
    longest_first = sorted((finding.phases_ms or {}).items(), key=lambda item: -item[1])
    return (
        ", ".join(f"{phase} {format_ms(ms)}" for phase, ms in longest_first if ms >= 0.005) or finding.phase
    )


def code_line(finding: Finding) -> str | None:
    if not (code := finding.code):
        return None
    return (
        f"{code.file}{f':{code.line}' if code.line else ''}{f' in {code.function}' if code.function else ''}"
    )


def profile(finding: Finding) -> str | None:
    if not finding.profile or not finding.total_ms:
        return None
    return ", ".join(f"{min(1, ms / finding.total_ms):.0%} {name}" for name, ms in finding.profile.items())


def impact(finding: Finding) -> str | None:
    if finding.position in OUTSIDE_SPAN or finding.by_design or not finding.count:
        return None
    share = f"{finding.critical_ms / finding.total_ms:.0%} on the critical path"
    if not finding.gains:
        return share
    gain = finding.gains[0]
    if finding.position == Position.WHOLE and (gain.service, gain.span) == (finding.service, finding.span):
        return share  # without all of its time, a span would take none
    changes = [
        f"{format_ms(without)} at {name} (now {format_ms(now)})"
        for name, now, without in (
            ("p50", gain.p50_ms, gain.p50_without_ms),
            ("p99", gain.p99_ms, gain.p99_without_ms),
        )
        if format_ms(now) != format_ms(without)
    ]
    if not changes:
        return f"{share}; too rare or too short to move p50 or p99"
    return f'{share}; without it, "{gain.span}" of {service_name(gain)} would take {" and ".join(changes)}'


def traits(finding: Finding) -> str | None:
    return (
        "; ".join(
            f"{trait.dimension.replace('_', ' ')} {trait.value} has {trait.gap_share:.0%} of these gaps "
            f"and {trait.healthy_share:.0%} of the healthy calls"
            for trait in finding.traits
        )
        or None
    )


def pause_verdict(finding: Finding) -> str | None:
    """What rules a collection in or out."""
    verdicts = []
    if finding.gc_ms is not None and finding.cause != Cause.GC:
        verdicts.append(f"GC took {format_ms(finding.gc_ms)} of it" if finding.gc_ms else "no GC ran")
    if finding.recorded and finding.gc_ms is not None and finding.cause != Cause.UNKNOWN:
        return "; ".join(verdicts) or None  # what was measured needs no guess from the spans' times
    if finding.paused:
        verdicts.append(
            f"a process-wide pause in {finding.paused:,} of {finding.count:,}: other traces stopped and "
            "resumed with it, as they do for GC"
        )
    if finding.not_paused:
        verdicts.append(
            f"not a process-wide pause in {finding.not_paused:,} of {finding.count:,}: the process ran on"
        )
    unjudged = finding.count - finding.paused - finding.not_paused
    if finding.cause != Cause.UNKNOWN or finding.position == Position.SCATTERED or finding.by_design:
        return "; ".join(verdicts) or None
    if verdicts and unjudged and finding.gc_ms is None:
        verdicts.append(f"GC is not ruled out in the other {unjudged:,}")
    if not verdicts:
        return "the export does not show whether the process ran on, so GC is not ruled out"
    return "; ".join(verdicts) or None


def change(finding: Finding) -> str | None:
    if finding.change is None:
        return None
    if finding.change == NEW:
        return "new: the baseline has no such gap"
    if finding.change == GONE and not finding.calls:
        return "gone, but so are the calls: this export has none"
    return (
        f"{finding.change}: {format_ms(finding.total_ms) if finding.count else 'no gap'}, where the baseline "
        f"predicts {format_ms(finding.expected_ms or 0)} for {counted(finding.calls, 'call')}"
    )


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
