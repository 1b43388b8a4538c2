"""Asyncio tasks, which are on no thread's stack while they wait."""

import asyncio
from types import CoroutineType, FunctionType
from typing import Any

from otel_gap.agent.live.coroutines import Chain
from otel_gap.agent.stalls.actors import Actor, make_actor, task_key, thread_key
from otel_gap.agent.stalls.objects import attribute, is_a
from otel_gap.agent.stalls.work import Work
from otel_gap.threads.model import On, Wait
from otel_gap.threads.places import library_module

_WAITS = {
    "Lock.acquire": Wait(On.LOCK, "a lock"),
    "Semaphore.acquire": Wait(On.SEMAPHORE, "a semaphore"),
    "Event.wait": Wait(On.LATCH, "an event"),
    "Condition.wait": Wait(On.CONDITION, "a condition"),
    "Queue.get": Wait(On.QUEUE, "an item from a queue"),
    "Queue.put": Wait(On.QUEUE, "room in a queue"),
    "Queue.join": Wait(On.QUEUE, "a queue to be worked off"),
    "StreamReader._wait_for_data": Wait(On.IO, "a socket"),
    "FlowControlMixin._drain_helper": Wait(On.IO, "a socket"),
    "sleep": Wait(On.SLEEP, "a sleep to end"),
}


def loop_of(task: object) -> Any:
    return attribute(task, "_loop")


def is_running(task: object) -> bool:
    coroutine = attribute(task, "_coro")
    return type(coroutine) is CoroutineType and coroutine.cr_running


def task_actor(task: object) -> Actor:
    name = asyncio.Task.get_name(task) if is_a(task, asyncio.Task) else "a task"  # type: ignore[arg-type]
    actor = make_actor(task_key(task), name, Chain(task).frames, task)
    actor.thread.is_task = True
    actor.thread.running = attribute(task, "_fut_waiter") is None
    if not actor.thread.running:
        actor.thread.wait = Wait(On.FUTURE, "a future")
        innermost = actor.thread.stack[0] if actor.frames else None
        if innermost and (library_module(innermost.file) or "").startswith("asyncio."):
            actor.thread.wait = _WAITS.get(innermost.function, actor.thread.wait)
            actor.parked_in = actor.frames[0]
    return actor


def link_task(actor: Actor, work: Work) -> None:
    """Names the task or the pool's worker that the task waits for."""
    if not actor.thread.wait:
        return
    chain = Chain(actor.subject)
    if (worker := chain.worker()) and type(ident := attribute(worker, "_ident")) is int:
        actor.thread.wait = Wait(On.FUTURE, "a job in a thread", thread_key(ident))
        return
    if borrowers := chain.borrowers():
        # Any of them could end the wait, so one stands for them all.
        what = "a free worker" if chain.awaits_a_worker() else "a capacity limiter"
        actor.thread.wait = Wait(On.SEMAPHORE, what, min(map(task_key, borrowers)), len(borrowers) == 1)
        return
    for future in chain.parts():
        if is_a(future, asyncio.Task):
            actor.thread.wait = Wait(On.FUTURE, "a task", task_key(future))
            return
        if wait := work.wait_for(source_of(future), actor):
            actor.thread.wait = wait
            return


def source_of(future: object) -> object:
    """The pool's future behind one from `run_in_executor`, which only a callback's closure refers to."""
    for callback, _ in attribute(future, "_callbacks") or ():
        if type(callback) is FunctionType and callback.__code__.co_name == "_call_check_cancel":
            cells = dict(zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True))
            return cells["source"].cell_contents if "source" in cells else None
    return None
