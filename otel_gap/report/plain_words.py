"""Causes in words that a newcomer knows, and the answer that opens a page. All plain, unescaped text."""

from otel_gap.analysis.baseline import NEW, WORSE
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.conventions import Basis, Cause, Phase
from otel_gap.durations import format_ms
from otel_gap.report import wording
from otel_gap.report.comparison import reservation
from otel_gap.report.terminal import printable
from otel_gap.threads.result import Diagnosis, Kind

# Each continues "It lost 4 s, ...".
CAUSES: dict[str, str] = {
    Cause.KAFKA_WAIT: "waiting for a Kafka producer",
    Cause.MESSAGING_WAIT: "waiting for a message to be sent",
    Cause.BROKER_QUEUE: "with its messages waiting for a consumer",
    Cause.TRANSIT: "on the network or in the called service's queue",
    Cause.ASYNC_CHILD: "on work that outlived the step that started it",
    Cause.GC: "in garbage collection",
    Cause.CPU: "computing",
    Cause.GIL: "waiting for other threads to release the interpreter",
    Cause.SLEEP: "asleep",
    Cause.LOCK: "waiting for a lock, a semaphore or a pooled connection",
    Cause.IO: "waiting for a socket, a file or a subprocess",
    Cause.FUTURE: "waiting for another thread's or task's result",
    Cause.POOL_QUEUE: "waiting for a free worker in a pool",
    Cause.EVENT_LOOP: "behind another task that blocked the event loop",
    Cause.STARVED: "ready to run but without a core",
    Cause.SERVER_QUEUE: "waiting for a worker to take the request",
    Cause.MISSING_SPANS: "in spans that were dropped or never ended",
    Cause.UNKNOWN: "on something that the traces do not show",
}

PHASES: dict[str, str] = {
    Phase.METADATA: "finding the topic",
    Phase.BUFFER: "waiting for buffer room",
    Phase.QUEUE: "in the producer",
    Phase.IN_FLIGHT: "waiting for the ack",
    Phase.RETRY: "failed attempts",
    Phase.THROTTLE: "held by a quota",
    Phase.CALLBACK: "your callbacks",
}


_STALLS = {
    Kind.DEADLOCK: "There is a deadlock",
    Kind.POOL_STARVATION: "A thread pool seems to wait for work that is queued on itself",
    Kind.BLOCKED: "A thread seems to be stuck",
}


def shortened(text: str, longest: int) -> str:
    return printable(text if len(text) <= longest else f"{text[:longest]}\N{HORIZONTAL ELLIPSIS}")


def threads_answer(diagnosis: Diagnosis) -> str:
    if not diagnosis.stalls:
        return "No stall in these threads."
    stall = diagnosis.stalls[0]
    behind = f", with {wording.counted(stall.blocked, 'thread')} held up" if stall.blocked else ""
    return f"{_STALLS[stall.kind]}{behind}."


def answer(result: Result) -> str:
    """The one thing to know: a stall before a cliff, and a cliff before a gap."""
    if result.stalls:
        stall = result.stalls[0]
        behind = f"{wording.counted(stall.blocked, 'thread')} behind" if stall.blocked else "stuck in"
        return f'{wording.service_name(stall)} stalled: {behind} "{stall.root or "a thread"}".'
    if result.cliffs:
        cliff = result.cliffs[0]
        service = wording.service_name(cliff)
        return f'"{cliff.span}" of {service} all but stopped, though its latency did not show it.'
    if result.baseline and result.selected_span_count:
        if slower := _slower_elsewhere(result):
            return slower
        if grown := _grown(result):
            return f"{str(grown.change).capitalize()} since the baseline: {_spent(grown)}."
        return reservation(result) or (
            "No gap is new or worse since the baseline, and no service stands out as slower."
        )
    unplanned = [finding for finding in result.findings if not finding.by_design]
    return f"{_spent(unplanned[0])}." if unplanned else wording.headline(result)


def instead_of_gaps(result: Result) -> str:
    """For a result with no gap: where the time did go, and what would show more. Otherwise empty."""
    if not result.span_count or any(finding.count for finding in result.findings):
        return ""
    if (endpoint := wording.main_endpoint(result)) and (spent := wording.time_spent(endpoint)):
        return f'The time of "{endpoint.span}" is {spent}. {wording.lower_minimum(result)}'
    return wording.lower_minimum(result)


def _slower_elsewhere(result: Result) -> str | None:
    """The first suspect, unless the first finding is in that service and so says more."""
    if not result.suspects:
        return None
    name, grown = wording.service_name(result.suspects[0]), _grown(result)
    if grown and wording.service_name(grown) == name:
        return None
    return f"Slower since the baseline: look first at {name}."


def _grown(result: Result) -> Finding | None:
    return next(
        (each for each in result.findings if each.change in (NEW, WORSE) and not each.by_design), None
    )


def _spent(finding: Finding) -> str:
    in_all = f" in {finding.count:,} gaps" if finding.count > 1 else ""
    calling = f" calling {finding.peer}" if finding.peer and finding.cause == Cause.TRANSIT else ""
    how = f"{'probably ' if finding.basis == Basis.INFERRED else ''}{CAUSES[finding.cause]}"
    service = wording.service_name(finding)
    return f'"{finding.span}" of {service} lost {format_ms(finding.total_ms)}{in_all}{calling}, {how}'
