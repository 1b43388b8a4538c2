"""Pools and their queues, and the thread that each awaited future, thread or Kafka send depends on."""

import gc
import queue
import threading
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from otel_gap.agent.stalls.actors import Actor, thread_key
from otel_gap.agent.stalls.bytecode import sites_of
from otel_gap.agent.stalls.expressions import evaluate
from otel_gap.agent.stalls.objects import attribute, is_a, local
from otel_gap.threads.graph import by_name
from otel_gap.threads.model import On, Pool, Snapshot, Wait
from otel_gap.threads.places import library_module
from otel_gap.threads.python_stacks import in_kafka_callback, worker_depth
from otel_gap.threads.readers.pools import pool_name

_MOST_JOBS_READ = 10_000
_LOOP_DEPTH = 2  # how far from a thread's start its own loop over a queue is looked for

# The id of a future, or the number that `multiprocessing` gives a job, which no other pool's has.
_Job = tuple[str, int]


@dataclass
class _Crew:
    jobs: Any  # the queue
    workers: list[Actor] = field(default_factory=list)
    free: int = 0


class Work:
    """Finds the pools, adds them to the snapshot, and knows where each future's job is."""

    def __init__(self, actors: list[Actor], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._running: dict[_Job, str] = {}
        self._queued: dict[_Job, str] = {}
        self._senders = [actor for actor in actors if in_kafka_callback(actor.thread.stack)]
        crews: dict[int, _Crew] = defaultdict(lambda: _Crew(None))
        for actor in actors:
            jobs, free = self._queue_of(actor)
            if jobs is not None:
                crew = crews[id(jobs)]
                crew.jobs = jobs
                crew.workers.append(actor)
                crew.free += free
        for key, crew in crews.items():
            self._add_pool(str(key), crew)

    def link(self, actor: Actor) -> None:
        """Says which semaphore the actor waits for, or who owns its future, thread or Kafka send."""
        wait, frame = actor.thread.wait, actor.parked_in
        if not wait or not frame or wait.on not in (On.FUTURE, On.THREAD, On.KAFKA, On.SEMAPHORE):
            return
        awaited = local(frame, "self")
        if wait.on is On.SEMAPHORE:
            actor.thread.wait = replace(wait, semaphore=str(id(awaited)))
        elif wait.on is On.THREAD and type(ident := attribute(awaited, "_ident")) is int:
            actor.thread.wait = replace(wait, owner=thread_key(ident))
        elif wait.on is On.KAFKA:
            # A sender that is in no callback is doing its job, and the wait is for the broker.
            owner = next((sender for sender in self._senders if _sends(sender.subject, awaited)), None)
            actor.thread.wait = replace(wait, owner=owner.thread.id if owner else None)
        elif _job_of(awaited):
            actor.thread.wait = self.wait_for(awaited, actor) or wait
        elif type(several := local(frame, "fs")) is set:
            waits = [found for future in list(several) if (found := self.wait_for(future, actor))]
            first = min(waits, key=lambda found: (not found.queued_on, found.owner or ""), default=wait)
            actor.thread.wait = replace(first, proven=first.proven and len(waits) <= 1)

    def wait_for(self, future: object, actor: Actor) -> Wait | None:
        if not (job := _job_of(future)):
            return None
        if worker := self._running.get(job):
            return Wait(On.FUTURE, "a future", worker)
        if not (key := self._queued.get(job)):
            return None
        pool = self._snapshot.pools[key]
        what = f"a future whose job is queued on {pool.name}"
        if key == actor.thread.pool or pool.free:
            return Wait(On.FUTURE, what, queued_on=key)
        # Any worker could come free and take the job, so the first stands for them all.
        return Wait(On.FUTURE, what, pool.workers[0], proven=len(pool.workers) == 1, queued_on=key)

    def _queue_of(self, actor: Actor) -> tuple[Any, bool]:
        """The queue that this thread takes its work from, and whether it is free for more."""
        stack = actor.thread.stack
        if (depth := worker_depth(stack)) is not None:
            frame = actor.frames[depth]
            actor.thread.idle = depth == 0
            if depth and (job := _job_in(local(frame, "work_item") or local(frame, "task"))):
                self._running[job] = actor.thread.id
            jobs = local(frame, "inqueue" if frame.f_code.co_name == "worker" else "work_queue")
            return (jobs if is_a(jobs, queue.SimpleQueue) else None), depth == 0
        own = [depth for depth, frame in enumerate(stack) if not library_module(frame.file)]
        for depth in own[-_LOOP_DEPTH:]:
            frame, offset = actor.frames[depth], actor.offsets[depth]
            for site in sites_of(frame.f_code).all if "get" in frame.f_code.co_names else ():
                if site.method == "get" and site.target and site.start <= offset:
                    jobs = evaluate(site.target, frame)
                    if is_a(jobs, queue.Queue, queue.SimpleQueue):
                        return jobs, offset < site.end
        return None, False

    def _add_pool(self, key: str, crew: _Crew) -> None:
        workers = sorted((actor.thread for actor in crew.workers), key=by_name)
        for worker in workers:
            worker.pool = key
        count, jobs = queued_jobs(crew.jobs)
        self._queued |= dict.fromkeys(filter(None, map(_job_in, jobs)), key)
        name = pool_name(workers[0].name)
        self._snapshot.pools[key] = Pool(name, tuple(worker.id for worker in workers), crew.free, count)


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


def queued_jobs(jobs: Any) -> tuple[int, list[Any]]:
    """How many jobs are queued, and which, without taking the queue's lock."""
    if is_a(jobs, queue.SimpleQueue):
        if (size := queue.SimpleQueue.qsize(jobs)) > _MOST_JOBS_READ:
            return size, []
        # It cannot be iterated. Its items are in a list before 3.13, and in the queue itself since.
        items = [each for each in gc.get_referents(jobs) if not is_a(each, type)]
        items = list(items[0]) if len(items) == 1 and type(items[0]) is list else items
    else:
        held = attribute(jobs, "queue")
        if type(held) is not deque and type(held) is not list:
            return 0, []
        if len(held) > _MOST_JOBS_READ:
            return len(held), []
        items = list(held)
    items = [item for item in items if item is not None]  # None tells a worker to stop
    return len(items), items


def _sends(sender: object, awaited: object) -> bool:
    """Whether this is the thread that sends for a kafka-python producer, or for a record's future."""
    if is_a(sender, threading.Thread) and attribute(awaited, "_sender") is sender:
        return True
    batches = attribute(sender, "_accumulator", "_incomplete", "_incomplete")
    future = attribute(awaited, "_produce_future")
    if future is None or type(batches) is not set:
        return False
    return any(attribute(batch, "produce_future") is future for batch in list(batches))
