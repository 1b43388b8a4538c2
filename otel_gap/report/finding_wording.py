"""The phrases that describe one finding in the text and HTML reports, as plain, unescaped text."""

from otel_gap.analysis.baseline import GONE, NEW
from otel_gap.analysis.findings import Finding
from otel_gap.conventions import OUTSIDE_SPAN, Basis, Cause, Position, Unseen
from otel_gap.durations import format_ms
from otel_gap.report.wording import counted, service_name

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


def cause_name(finding: Finding) -> str:
    return f"{finding.cause} ({finding.detail})" if finding.detail else finding.cause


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
