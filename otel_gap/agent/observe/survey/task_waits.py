"""Asyncio tasks, which are on no thread's stack while they wait."""

import asyncio

from otel_gap.agent.observe.coroutines import AwaitChain, source_of
from otel_gap.agent.observe.objects import attribute, is_a
from otel_gap.agent.observe.open_spans import task_key, thread_key
from otel_gap.agent.observe.survey.live_thread import LiveThread, read_thread
from otel_gap.agent.observe.survey.thread_pools import ThreadPools
from otel_gap.waits.model import On, Wait
from otel_gap.waits.python import task_wait


def read_task(task: object) -> LiveThread:
    name = asyncio.Task.get_name(task) if is_a(task, asyncio.Task) else "a task"  # type: ignore[arg-type]
    live = read_thread(task_key(task), name, AwaitChain(task).frames, task)
    live.thread.is_task = True
    live.thread.running = attribute(task, "_fut_waiter") is None
    if not live.thread.running:
        live.thread.wait, depth = task_wait(live.thread.stack)
        live.parked_in = live.frames[depth] if live.frames else None
    return live


def link_task(live: LiveThread, pools: ThreadPools) -> None:
    """Names the task or the pool's worker that the task waits for."""
    if not live.thread.wait or live.thread.wait.detail:
        return
    chain = AwaitChain(live.subject)
    if (worker := chain.worker()) and type(ident := attribute(worker, "_ident")) is int:
        live.thread.wait = Wait(On.FUTURE, "a job in a thread", thread_key(ident))
        return
    if borrowers := chain.borrowers():
        # Any of them could end the wait, so one stands for them all.
        what = "a free worker" if chain.awaits_a_worker() else "a capacity limiter"
        live.thread.wait = Wait(On.SEMAPHORE, what, min(map(task_key, borrowers)), len(borrowers) == 1)
        return
    for future in chain.parts():
        if is_a(future, asyncio.Task):
            live.thread.wait = Wait(On.FUTURE, "a task", task_key(future))
            return
        if wait := pools.wait_for(source_of(future), live):
            live.thread.wait = wait
            return
