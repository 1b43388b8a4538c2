"""Suspects and a snapshot -> the stalls, each with the suspects that it explains."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from opentelemetry.trace import SpanContext

from otel_gap.agent.stalls.suspects import Sign, Suspect
from otel_gap.threads.diagnosis import describe, severity, starved_pool
from otel_gap.threads.graph import Knot, find_knots, merge_alike
from otel_gap.threads.model import Frame, On, Snapshot
from otel_gap.threads.places import own_frame
from otel_gap.threads.python_stacks import in_loop_callback
from otel_gap.threads.result import Stall

# Waits that are no way to wait for work. Whoever holds a lock through any other may just be
# the one worker whose turn it is to listen.
_NOT_IDLING = (On.LOCK, On.SEMAPHORE, On.FUTURE, On.LATCH, On.KAFKA, On.THREAD, On.SLEEP)


class Finding(NamedTuple):
    stall: Stall
    at: Frame | None
    suspects: list[Suspect]
    contexts: list[SpanContext]  # of the stuck spans


def find_stalls(
    snapshot: Snapshot,
    suspects: Mapping[str, Suspect],
    contexts: Mapping[str, list[SpanContext]],
    still: Collection[str],
) -> list[Finding]:
    """Worst first. `still` are all the threads that have not run for as long as a stall takes."""
    _drop_onlookers(snapshot, suspects)
    knots = [knot for knot in find_knots(snapshot) if _is_stall(knot, snapshot, suspects, still)]
    findings = [
        Finding(
            describe(knot, snapshot, lasted=True),
            own_frame(knot.root.stack),
            [suspects[thread.id] for thread in knot.members if thread.id in suspects],
            [context for thread in knot.members for context in contexts.get(thread.id, ())],
        )
        for knot in merge_alike(knots, snapshot)
    ]
    return sorted(findings, key=lambda finding: severity(finding.stall))


def _drop_onlookers(snapshot: Snapshot, suspects: Mapping[str, Suspect]) -> None:
    """A main thread that joins its workers, or a main task that gathers them, is not held up by them."""
    owners = {thread.wait.owner for thread in snapshot.threads.values() if thread.wait}
    for thread in snapshot.threads.values():
        wait = thread.wait
        joins = wait and (wait.on is On.THREAD or (thread.is_task and wait.on is On.FUTURE))
        if wait and joins and thread.id not in suspects and thread.id not in owners:
            thread.wait = replace(wait, owner=None)


def _is_stall(
    knot: Knot, snapshot: Snapshot, suspects: Mapping[str, Suspect], still: Collection[str]
) -> bool:
    stuck = [thread for thread in knot.members if thread.id in suspects and not thread.idle]
    if not stuck:
        return False
    if knot.cycle or any(suspects[thread.id].sign is Sign.OVERDUE for thread in stuck):
        return True
    root = knot.root
    on = root.wait.on if root.wait else None
    if root.id in suspects:
        if suspects[root.id].sign is Sign.ABANDONED and on in _NOT_IDLING:
            return True
        if in_loop_callback(root.stack):
            return True
    if starved_pool(knot, snapshot) and root.wait and root.wait.queued_on:
        return True
    queue = [thread for thread in stuck if thread is not root and thread.wait and thread.wait.on is On.LOCK]
    return bool(queue) and on in _NOT_IDLING and root.id in still
