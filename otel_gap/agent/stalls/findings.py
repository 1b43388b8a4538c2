"""Finds the stalls in a snapshot, each with the suspects that it explains."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from opentelemetry.trace import SpanContext

from otel_gap.agent.stalls.suspects import StallSign, StallSuspect
from otel_gap.threads.diagnosis import describe, severity, starved_pool
from otel_gap.threads.graph import BlockedGroup, find_groups, merge_alike
from otel_gap.threads.model import Snapshot
from otel_gap.threads.result import Stall
from otel_gap.waits.model import NOT_FOR_WORK, Frame, On
from otel_gap.waits.own_frame import own_frame
from otel_gap.waits.python import in_loop_callback


class FoundStall(NamedTuple):
    """A diagnosed stall, with the suspects and spans that it holds up."""

    stall: Stall
    at: Frame | None
    suspects: list[StallSuspect]
    contexts: list[SpanContext]  # of the stuck spans


def find_stalls(
    snapshot: Snapshot,
    suspects: Mapping[str, StallSuspect],
    contexts: Mapping[str, list[SpanContext]],
    idle: Collection[str],
) -> list[FoundStall]:
    """Worst first. `idle` are all the threads that have not run for as long as a stall takes."""
    _drop_onlookers(snapshot, suspects)
    groups = [group for group in find_groups(snapshot) if _is_stall(group, snapshot, suspects, idle)]
    findings = [
        FoundStall(
            describe(group, snapshot, lasted=True),
            own_frame(group.root.stack, snapshot.package),
            [suspects[thread.id] for thread in group.members if thread.id in suspects],
            [context for thread in group.members for context in contexts.get(thread.id, ())],
        )
        for group in merge_alike(groups, snapshot)
    ]
    return sorted(findings, key=lambda finding: severity(finding.stall))


def _drop_onlookers(snapshot: Snapshot, suspects: Mapping[str, StallSuspect]) -> None:
    """A main thread that joins its workers, or a main task that gathers them, is not held up by them."""
    owners = {thread.wait.owner for thread in snapshot.threads.values() if thread.wait}
    for thread in snapshot.threads.values():
        wait = thread.wait
        joins = wait and (wait.on is On.THREAD or (thread.is_task and wait.on is On.FUTURE))
        if wait and joins and thread.id not in suspects and thread.id not in owners:
            thread.wait = replace(wait, owner=None)


def _is_stall(
    group: BlockedGroup, snapshot: Snapshot, suspects: Mapping[str, StallSuspect], idle: Collection[str]
) -> bool:
    stuck = [thread for thread in group.members if thread.id in suspects and not thread.idle]
    if not stuck:
        return False
    if group.cycle or any(suspects[thread.id].sign is StallSign.OVERDUE for thread in stuck):
        return True
    root = group.root
    on = root.wait.on if root.wait else None
    if root.id in suspects:
        if suspects[root.id].sign is StallSign.ABANDONED and on in NOT_FOR_WORK:
            return True
        if in_loop_callback(root.stack):
            return True
    if starved_pool(group, snapshot) and root.wait and root.wait.queued_on:
        return True
    queue = [thread for thread in stuck if thread is not root and thread.wait and thread.wait.on is On.LOCK]
    return bool(queue) and on in NOT_FOR_WORK and root.id in idle
