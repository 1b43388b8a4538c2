"""The headline of a page, and its plain words for causes and long names. The text is not escaped."""

from collections import Counter
from dataclasses import replace
from typing import Any, TypeVar

from otel_gap.analysis.baseline import BETTER, GONE, NEW, SAME, WORSE
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.analysis.suspects import Suspect
from otel_gap.conventions import Basis, Cause, Phase
from otel_gap.durations import format_ms
from otel_gap.report import wording
from otel_gap.report.baseline_caveat import baseline_caveat
from otel_gap.report.terminal import printable
from otel_gap.threads.result import Diagnosis, Proof, StallKind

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

_NAME_FIELDS = (
    *("service", "namespace", "environment", "instance", "span", "after", "before", "within"),
    *("peer", "repeated", "holder", "root", "topic"),
)
_MAX_NAME_LENGTH = 100
_Record = TypeVar("_Record", bound=Any)


def shortened(text: str, longest: int = _MAX_NAME_LENGTH) -> str:
    """Printable, and without its middle if it is too long: names that begin alike often differ at the end."""
    tail = longest // 4
    return printable(
        text if len(text) <= longest else f"{text[: longest - tail]}\N{HORIZONTAL ELLIPSIS}{text[-tail:]}"
    )


def long_names(record: object) -> dict[str, str]:
    """By field, those of a finding's, an endpoint's or a stall's names that would crowd out a sentence."""
    names = {field: getattr(record, field, None) for field in _NAME_FIELDS}
    return {field: name for field, name in names.items() if name and len(name) > _MAX_NAME_LENGTH}


def with_short_names(record: _Record) -> _Record:
    return replace(record, **{field: shortened(name) for field, name in long_names(record).items()})


def threads_answer(diagnosis: Diagnosis) -> str:
    """Every deadlock is counted, and so is every other stall."""
    if not diagnosis.stalls:
        if diagnosis.warnings:
            return "No stall seen, but mind the warning."
        return (
            "No stall seen, but some waits may be the start of one."
            if diagnosis.undecided
            else "No stall in these threads."
        )
    deadlocks = [stall for stall in diagnosis.stalls if stall.kind == StallKind.DEADLOCK]
    named = deadlocks or diagnosis.stalls[:1]
    blocked, others = sum(stall.blocked for stall in named), len(diagnosis.stalls) - len(named)
    if deadlocks:
        what = f"There are {len(named):,} deadlocks" if len(named) > 1 else "There is a deadlock"
        if inferred := sum(stall.basis == Proof.INFERRED for stall in deadlocks):
            what += " (inferred)" if inferred == len(deadlocks) else f" ({inferred:,} inferred)"
        blocked += sum(1 + stall.peers for stall in deadlocks)  # the root is held up like the rest
    elif named[0].kind == StallKind.POOL_STARVATION:
        what = "A thread pool seems to wait for work that is queued on itself"
    else:
        what = (
            f"{named[0].peers + 1:,} threads seem to be stuck"
            if named[0].peers
            else "A thread seems to be stuck"
        )
    behind = f", with {wording.counted(blocked, 'thread')} held up" if blocked else ""
    besides = f", and {wording.counted(others, 'other stall')}" if others else ""
    return f"{what}{behind}{besides}."


def answer(result: Result) -> str:
    """The one thing to know: a stall before a cliff, and a cliff before a gap."""
    if result.stalls:
        stall = with_short_names(result.stalls[0])
        behind = f"{wording.counted(stall.blocked, 'thread')} behind" if stall.blocked else "stuck in"
        return f'{wording.service_name(stall)} stalled: {behind} "{stall.root or "a thread"}".'
    if result.cliffs:
        cliff = with_short_names(result.cliffs[0])
        service = wording.service_name(cliff)
        return f'"{cliff.span}" of {service} all but stopped, though its latency did not show it.'
    if result.baseline and result.selected_span_count:
        if slower := _slower_elsewhere(result):
            return slower
        if grown := _grown(result):
            return f"{str(grown.change).capitalize()} since the baseline: {time_lost(grown)}."
        return baseline_caveat(result) or (
            "No gap is new or worse since the baseline, and no service stands out as slower."
        )
    unplanned = [finding for finding in result.findings if not finding.by_design]
    return f"{time_lost(unplanned[0])}." if unplanned else wording.headline(result)


def instead_of_gaps(result: Result) -> str:
    """For a result with no gap: where the time did go, and what would show more. Otherwise empty."""
    if not result.span_count or any(finding.count for finding in result.findings):
        return ""
    if (endpoint := wording.main_endpoint(result)) and (spent := wording.time_spent(endpoint)):
        return f'The time of "{shortened(endpoint.span)}" is {spent}. {wording.lower_minimum(result)}'
    return wording.lower_minimum(result)


def first_to_look_at(result: Result) -> Finding | Suspect | None:
    """The finding that the answer is about, or the suspect if it has no part in that finding."""
    if not result.baseline:
        return next((finding for finding in result.findings if not finding.by_design), None)
    grown = _grown(result)
    if result.suspects and not (grown and result.suspects[0].service in (grown.service, grown.peer)):
        return result.suspects[0]
    return grown


def endpoint_of(finding: Finding, result: Result) -> Endpoint | None:
    """The endpoint that would gain the most without the finding."""
    by_name = {(wording.service_name(each), each.span): each for each in result.endpoints}
    names = [(wording.service_name(gain), gain.span) for gain in finding.gains]
    return next(filter(None, map(by_name.get, [*names, (wording.service_name(finding), finding.span)])), None)


def count_changes(result: Result) -> dict[str, int]:
    """How many findings are new, worse, the same, better and gone since the baseline."""
    counts = Counter(finding.change for finding in result.findings)
    return {change: counts[change] for change in (NEW, WORSE, SAME, BETTER, GONE)}


def _slower_elsewhere(result: Result) -> str | None:
    """The first suspect, unless the first finding is in that service and so says more."""
    if not result.suspects:
        return None
    name, grown = wording.service_name(result.suspects[0]), _grown(result)
    if grown and wording.service_name(grown) == name:
        return None
    return f"Slower since the baseline: look first at {shortened(name)}."


def _grown(result: Result) -> Finding | None:
    return next(
        (each for each in result.findings if each.change in (NEW, WORSE) and not each.by_design), None
    )


def time_lost(finding: Finding) -> str:
    finding = with_short_names(finding)
    in_all = f" in {finding.count:,} gaps" if finding.count > 1 else ""
    calling = f" calling {finding.peer}" if finding.peer and finding.cause == Cause.TRANSIT else ""
    how = f"{'probably ' if finding.basis == Basis.INFERRED else ''}{CAUSES[finding.cause]}"
    service = wording.service_name(finding)
    return f'"{finding.span}" of {service} lost {format_ms(finding.total_ms)}{in_all}{calling}, {how}'
