"""Pools and their queues, and the thread that each awaited future, thread or Kafka send depends on."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from otel_gap.agent.observe.bytecode import sites_of
from otel_gap.agent.observe.objects import attribute, is_a, local
from otel_gap.agent.observe.open_spans import thread_key
from otel_gap.agent.observe.queued_futures import queued_jobs
from otel_gap.agent.observe.survey.expressions import evaluate
from otel_gap.agent.observe.survey.live_thread import LiveThread
from otel_gap.threads.graph import by_name
from otel_gap.threads.model import Snapshot, ThreadPool
from otel_gap.threads.readers.pools import pool_name
from otel_gap.waits.model import On, Wait
from otel_gap.waits.modules import standard_module
from otel_gap.waits.python import in_kafka_callback, worker_depth

_LOOP_DEPTH = 2  # how far from a thread's start its own loop over a queue is looked for

# The id of a future, or the number that `multiprocessing` gives a job, which no other pool's has.
_Job = tuple[str, int]


@dataclass
class _Workers:
    """The threads that take jobs from one queue."""

    jobs: Any  # the queue
    workers: list[LiveThread] = field(default_factory=list)
    free: int = 0


class ThreadPools:
    """Finds the pools, adds them to the snapshot, and knows where each future's job is."""

    def __init__(self, threads: list[LiveThread], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._running: dict[_Job, str] = {}
        self._queued: dict[_Job, str] = {}
        self._senders = [live for live in threads if in_kafka_callback(live.thread.stack)]
        by_queue: dict[int, _Workers] = defaultdict(lambda: _Workers(None))
        for live in threads:
            jobs, free = self._queue_of(live)
            if jobs is not None:
                members = by_queue[id(jobs)]
                members.jobs = jobs
                members.workers.append(live)
                members.free += free
        for key, members in by_queue.items():
            self._add_pool(str(key), members)

    def link(self, live: LiveThread) -> None:
        """Says which semaphore the thread waits for, or who owns its future, thread or Kafka send."""
        wait, frame = live.thread.wait, live.parked_in
        if not wait or not frame or wait.on not in (On.FUTURE, On.THREAD, On.KAFKA, On.SEMAPHORE):
            return
        awaited = local(frame, "self")
        if wait.on is On.SEMAPHORE:
            live.thread.wait = replace(wait, semaphore=str(id(awaited)))
        elif wait.on is On.THREAD and type(ident := attribute(awaited, "_ident")) is int:
            live.thread.wait = replace(wait, owner=thread_key(ident))
        elif wait.on is On.KAFKA:
            # A sender that is in no callback is doing its job, and the wait is for the broker.
            owner = next((sender for sender in self._senders if _sends(sender.subject, awaited)), None)
            live.thread.wait = replace(wait, owner=owner.thread.id if owner else None)
        elif _job_of(awaited):
            live.thread.wait = self.wait_for(awaited, live) or wait
        elif type(several := local(frame, "fs")) is set:
            waits = [found for future in list(several) if (found := self.wait_for(future, live))]
            first = min(waits, key=lambda found: (not found.queued_on, found.owner or ""), default=wait)
            live.thread.wait = replace(first, proven=first.proven and len(waits) <= 1)

    def wait_for(self, future: object, live: LiveThread) -> Wait | None:
        if not (job := _job_of(future)):
            return None
        if worker := self._running.get(job):
            return Wait(On.FUTURE, "a future", worker)
        if not (key := self._queued.get(job)):
            return None
        pool = self._snapshot.pools[key]
        what = f"a future whose job is queued on {pool.name}"
        if key == live.thread.pool or pool.free:
            return Wait(On.FUTURE, what, queued_on=key)
        # Any worker could come free and take the job, so the first stands for them all.
        return Wait(On.FUTURE, what, pool.workers[0], proven=len(pool.workers) == 1, queued_on=key)

    def _queue_of(self, live: LiveThread) -> tuple[Any, bool]:
        """The queue that this thread takes its work from, and whether it is free for more."""
        stack = live.thread.stack
        if (depth := worker_depth(stack)) is not None:
            frame = live.frames[depth]
            live.thread.idle = depth == 0
            if depth and (job := _job_in(local(frame, "work_item") or local(frame, "task"))):
                self._running[job] = live.thread.id
            jobs = local(frame, "inqueue" if frame.f_code.co_name == "worker" else "work_queue")
            return (jobs if is_a(jobs, queue.SimpleQueue) else None), depth == 0
        own = [depth for depth, frame in enumerate(stack) if not standard_module(frame.file)]
        for depth in own[-_LOOP_DEPTH:]:
            frame, offset = live.frames[depth], live.offsets[depth]
            for site in sites_of(frame.f_code).all if "get" in frame.f_code.co_names else ():
                if site.method == "get" and site.target and site.start <= offset:
                    jobs = evaluate(site.target, frame, live.is_readable)
                    if is_a(jobs, queue.Queue, queue.SimpleQueue):
                        return jobs, offset < site.end
        return None, False

    def _add_pool(self, key: str, members: _Workers) -> None:
        workers = sorted((live.thread for live in members.workers), key=by_name)
        for worker in workers:
            worker.pool = key
        count, jobs = queued_jobs(members.jobs)
        self._queued |= dict.fromkeys(filter(None, map(_job_in, jobs)), key)
        name = pool_name(workers[0].name)
        self._snapshot.pools[key] = ThreadPool(
            name, tuple(worker.id for worker in workers), members.free, count
        )


def _job_of(future: object) -> _Job | None:
    if is_a(future, Future):
        return "future", id(future)
    number = attribute(future, "_job")
    return ("number", number) if type(number) is int else None


def _job_in(entry: object) -> _Job | None:
    """For an entry of a pool's queue. That of `multiprocessing` is: job, part, function, args, kwargs."""
    if type(entry) is tuple:
        return ("number", entry[0]) if len(entry) == 5 and type(entry[0]) is int else None
    return _job_of(attribute(entry, "future"))


def _sends(sender: object, awaited: object) -> bool:
    """Whether this is the thread that sends for a kafka-python producer, or for a record's future."""
    if is_a(sender, threading.Thread) and attribute(awaited, "_sender") is sender:
        return True
    batches = attribute(sender, "_accumulator", "_incomplete", "_incomplete")
    future = attribute(awaited, "_produce_future")
    if future is None or type(batches) is not set:
        return False
    return any(attribute(batch, "produce_future") is future for batch in list(batches))
