"""What a suspended asyncio task awaits, and whether that is ready.

It finds a coroutine's objects through the collector, which unlike `f_locals` keeps none of them alive.
"""

import asyncio
import gc
import select
import socket
import threading
import time
from dataclasses import dataclass
from types import AsyncGeneratorType, CellType, CoroutineType, FrameType, GeneratorType
from typing import Any

from otel_gap.agent.live import stacks
from otel_gap.agent.live.pools import Pools
from otel_gap.agent.live.waits import purpose_of
from otel_gap.agent.stalls.objects import attribute, is_a
from otel_gap.agent.stalls.tasks import is_running, source_of
from otel_gap.conventions import Cause

_STEPS: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable")
_MOST_HOPS = 8


@dataclass(slots=True)
class Awaiting:
    calls: stacks.Calls
    cause: Cause | None  # None if the work is running, on the loop's thread or on `worker`
    ready_for: float | None = None  # seconds since it could have gone on; infinite if not known
    worker: threading.Thread | None = None


def inspect(task: Any, pools: Pools) -> Awaiting:
    outer: stacks.Calls = ()
    for _ in range(_MOST_HOPS):
        if is_running(task):
            return Awaiting(outer, None)
        steps, frames = _chain(task)
        calls = stacks.read(frames) + outer
        waiter = attribute(task, "_fut_waiter")
        if attribute(waiter, "_state") != "PENDING":
            return Awaiting(calls, purpose_of(calls) or Cause.FUTURE, float("inf"))
        if (task := _delegate(steps, calls)) is None:
            return _judge(steps, calls, waiter, pools)
        outer = calls
    return Awaiting(outer, Cause.FUTURE)


def _chain(task: Any) -> tuple[list[Any], list[FrameType]]:
    """The task's coroutines and their frames, innermost first."""
    steps, frames = [], []
    step = attribute(task, "_coro")
    while step is not None:
        if names := _STEPS.get(type(step)):
            if (frame := getattr(step, names[0])) is not None:
                steps.append(step)
                frames.append(frame)
            step = getattr(step, names[1])
        elif type(step).__name__ in _WRAPPERS:
            step = next(iter(gc.get_referents(step)), None)
        else:
            break
    return steps[::-1], frames[::-1]


def _held_by(step: Any) -> list[Any]:
    held = gc.get_referents(step)
    return held + gc.get_referents(*(each for each in held if type(each) is CellType))


def _depth_of(calls: stacks.Calls, package: str, function: str) -> int | None:
    for depth, call in enumerate(calls[:6]):
        module = stacks.module_of(call.code.co_filename)
        if module is None:
            break
        if call.code.co_name == function and module.startswith(package):
            return depth
    return None


def _delegate(steps: list[Any], calls: stacks.Calls) -> Any:
    """The task that a library made to do this one's work."""
    calls = calls[: len(steps)]
    if (depth := _depth_of(calls, "asyncio.tasks", "wait_for")) is not None:
        tasks = _held_by(steps[depth])
    elif (depth := _depth_of(calls, "starlette.middleware.base", "call_next")) is not None:
        groups = (attribute(each, "_tasks") for each in _held_by(steps[depth]))
        tasks = [task for group in groups if type(group) is set for task in list(group)]
    else:
        return None
    pending = {id(each): each for each in tasks if is_a(each, asyncio.Task) and not each.done()}
    return pending.popitem()[1] if len(pending) == 1 else None


def _judge(steps: list[Any], calls: stacks.Calls, waiter: object, pools: Pools) -> Awaiting:
    if (depth := _depth_of(calls[: len(steps)], "anyio.", "run_sync_in_worker_thread")) is not None:
        if depth:  # it awaits the limiter, which stands for the pool
            return Awaiting(calls, Cause.POOL_QUEUE)
        if workers := [each for each in _held_by(steps[0]) if is_a(each, threading.Thread)]:
            return Awaiting(calls, None, worker=workers[0])
    if (source := source_of(waiter)) is not None:
        if pools.are_queued([source]):
            return Awaiting(calls, Cause.POOL_QUEUE)
        if attribute(source, "_state") == "FINISHED":
            return Awaiting(calls, Cause.FUTURE, float("inf"))
    cause = purpose_of(calls) or Cause.FUTURE
    if cause is Cause.SLEEP:
        return Awaiting(calls, cause, _timer_overdue(steps[0]))
    if cause is Cause.IO and _is_readable(steps, calls):
        return Awaiting(calls, cause, float("inf"))
    return Awaiting(calls, cause)


def _timer_overdue(sleep: Any) -> float | None:
    for handle in _held_by(sleep):
        kind = type(handle)
        if kind.__module__ in ("asyncio.events", "uvloop.loop") and kind.__name__.endswith("Handle"):
            # uvloop makes a plain handle of a delay under a millisecond.
            overdue = time.monotonic() - handle.when() if kind.__name__ == "TimerHandle" else float("inf")
            return overdue if overdue > 0 else None
    return None


def _is_readable(steps: list[Any], calls: stacks.Calls) -> bool:
    """Whether the task reads from a socket whose data the loop has not yet fetched."""
    if not hasattr(select, "poll"):
        return False
    for step, call in zip(steps[:4], calls, strict=False):
        name = call.code.co_name
        if name in ("_wait_for_data", "receive", "_wait") or name.startswith("sock_recv"):
            for each in _held_by(step):
                if (number := _socket_number(each)) >= 0:
                    poll = select.poll()
                    poll.register(number, select.POLLIN)
                    return bool(poll.poll(0))
    return False


def _socket_number(holder: Any) -> int:
    if type(holder) is socket.socket:
        return holder.fileno()
    for path in (("_transport",), ("transport",), ("_protocol", "transport")):
        transport = attribute(holder, *path)
        if type(transport).__module__.startswith(("asyncio.", "uvloop.")):
            try:
                return int(transport.get_extra_info("socket").fileno())
            except (AttributeError, OSError, RuntimeError):  # it is closing, or it is a pipe
                break
    return -1
