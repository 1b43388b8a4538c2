"""What a suspended asyncio task awaits, and whether that is ready."""

import _socket
import asyncio
import re
import select
import threading
import time
from dataclasses import dataclass
from math import inf
from typing import Any

from otel_gap.agent.observe.coroutines import AwaitChain, awaiter_of, held_by, is_running, source_of
from otel_gap.agent.observe.objects import attribute, is_a
from otel_gap.agent.observe.queued_futures import QueuedFutures
from otel_gap.agent.observe.stacks import main_package, read_stack
from otel_gap.agent.unpatched import original
from otel_gap.conventions import Cause
from otel_gap.waits.model import Stack
from otel_gap.waits.modules import library_module
from otel_gap.waits.own_frame import application_frame
from otel_gap.waits.python import task_wait

_MAX_HOPS = 8
_MAX_PARTS = 8  # of a `gather` or the like, that are looked at
_MAX_PART_DEPTH = 2
_MAX_READING_DEPTH = 4
_WRITING = re.compile("send|write|drain|accept")
_poll = original("select", "poll") if hasattr(select, "poll") else None


@dataclass(slots=True)
class Awaiting:
    """What a task awaits at one moment."""

    stack: Stack
    cause: Cause | None  # None if the work is running, on the loop's thread or on `worker`
    ready_for: float | None = None  # seconds since it could have gone on; infinite if not known
    worker: threading.Thread | None = None
    is_scheduled: bool = False  # it awaits nothing but its turn
    waiter: Any = None  # the future that it awaits
    waited_for: float | None = None  # seconds since this wait began, if a timer tells


def inspect_task(task: Any, pools: QueuedFutures, depth: int = 0) -> Awaiting:
    outer: Stack = ()
    for _ in range(_MAX_HOPS):
        if is_running(task):
            return Awaiting(outer, None)
        chain = AwaitChain(task)
        stack = read_stack(chain.frames) + outer
        if attribute(chain.waiter, "_state") != "PENDING":
            return Awaiting(stack, task_wait(stack).wait.cause, inf, is_scheduled=True)
        if not is_a(task := chain.delegate(), asyncio.Task):
            found = _inspect_wait(chain, stack, pools, depth)
            found.waiter = chain.waiter
            return found
        outer = stack
    return Awaiting(outer, Cause.FUTURE)


def with_awaiters(task: Any, stack: Stack) -> Stack:
    """A task that is all library code, as from `gather(client.get(url))`, has its line in what awaits it."""
    for _ in range(_MAX_HOPS):
        if (task := awaiter_of(task)) is None or application_frame(stack, main_package()):
            break
        stack += read_stack(AwaitChain(task).frames)
    return stack


def _inspect_wait(chain: AwaitChain, stack: Stack, pools: QueuedFutures, depth: int) -> Awaiting:
    if chain.awaits_a_worker():
        return Awaiting(stack, Cause.POOL_QUEUE)
    if worker := chain.worker():
        return Awaiting(stack, None, worker=worker)
    cause = task_wait(stack).wait.cause
    if cause is Cause.SLEEP:
        overdue = _timer_overdue(chain.steps[0])
        if overdue is None or overdue > 0:
            return Awaiting(stack, cause, overdue)
        delay = next((each for each in held_by(chain.steps[0]) if type(each) in (int, float)), None)
        return Awaiting(stack, cause, waited_for=None if delay is None else delay + overdue)
    if cause is Cause.IO and _is_readable(chain.steps, stack):
        return Awaiting(stack, cause, inf)
    # It waits for a pool, or for the loop, only if every part does.
    is_queued, ready_for = True, inf
    parts = chain.parts()[:_MAX_PARTS]
    for part in parts:
        found = _inspect_part(part, pools, depth)
        is_queued &= found.cause is Cause.POOL_QUEUE
        ready_for = min(ready_for, found.ready_for or 0)
        if not (is_queued or ready_for):
            break
    if parts and is_queued:
        return Awaiting(stack, Cause.POOL_QUEUE)
    return Awaiting(stack, cause, ready_for if parts and ready_for else None)


def _inspect_part(part: Any, pools: QueuedFutures, depth: int) -> Awaiting:
    if is_a(part, asyncio.Task):
        return inspect_task(part, pools, depth + 1) if depth < _MAX_PART_DEPTH else Awaiting((), Cause.FUTURE)
    source = source_of(part)
    if source is not None and pools.are_queued([source]):
        return Awaiting((), Cause.POOL_QUEUE)
    return Awaiting((), Cause.FUTURE, inf if attribute(source, "_state") == "FINISHED" else None)


def _timer_overdue(sleep: Any) -> float | None:
    """Negative while it has yet to fall due."""
    for handle in held_by(sleep):
        kind = type(handle)
        if kind.__module__ in ("asyncio.events", "uvloop.loop") and kind.__name__.endswith("Handle"):
            # uvloop makes a plain handle of a delay under a millisecond.
            return float(time.monotonic() - handle.when()) if kind.__name__ == "TimerHandle" else inf
    return None


def _is_readable(steps: list[Any], stack: Stack) -> bool:
    """Whether the task reads from a socket whose data the loop has not yet fetched."""
    for step, frame in zip(steps[:_MAX_READING_DEPTH], stack, strict=False):
        if library_module(frame) is None or _WRITING.search(frame.function):
            break
        for each in held_by(step):
            if (number := _socket_number(each)) >= 0:
                return has_data(number)
    return False


def has_data(descriptor: int) -> bool:
    if _poll is None or descriptor < 0:
        return False
    poll = _poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def _socket_number(holder: Any) -> int:
    if is_a(holder, _socket.socket):
        return _socket.socket.fileno(holder)
    for path in (("_transport",), ("transport",), ("_protocol", "transport")):
        transport = attribute(holder, *path)
        if type(transport).__module__.startswith(("asyncio.", "uvloop.")):
            try:
                return int(transport.get_extra_info("socket").fileno())
            except (AttributeError, OSError, RuntimeError):  # it is closing, or it is a pipe
                break
    return -1
