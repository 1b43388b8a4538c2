"""Whether the work behind a pool's future has yet to begin."""

import gc
import queue
import sys
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from functools import cached_property
from itertools import islice
from types import FrameType
from typing import Any

from otel_gap.agent.observe.objects import attribute, is_a, local
from otel_gap.waits.modules import standard_module

_MAX_JOBS_READ = 10_000


class QueuedFutures:
    """Tells whether futures still wait in a pool's queue.

    It reads the queues once, so make a new one for each look.
    """

    def are_queued(self, futures: Iterable[object]) -> bool:
        """Whether all that are unfinished still wait for a worker, and there is one."""
        states = {id(each): attribute(each, "_state") for each in futures if is_a(each, Future)}
        unfinished = [key for key, state in states.items() if state in ("PENDING", "RUNNING")]
        # The state alone cannot tell: a future made by hand is pending too, and a process pool
        # marks as running one more job than it has workers.
        return bool(unfinished) and self._queued.issuperset(unfinished)

    def keep_waiting(self, frames: Iterable[FrameType]) -> bool:
        """The same for what a thread waits for. Of variables, it reads the standard library's alone."""
        for frame in islice(frames, 1, 3):
            if standard_module(frame.f_code.co_filename) == "concurrent.futures._base":
                several = local(frame, "fs")
                return self.are_queued(list(several) if type(several) is set else [local(frame, "self")])
            if standard_module(frame.f_code.co_filename) == "multiprocessing.pool":
                return _is_behind_others(local(frame, "self"))
        return False

    @cached_property
    def _queued(self) -> set[int]:
        queues = {id(jobs): jobs for jobs in _registry("thread", "_threads_queues").values()}
        jobs = [job for each in queues.values() for job in queued_jobs(each)[1]]
        for manager in _registry("process", "_threads_wakeups"):
            in_order = list((attribute(manager(), "pending_work_items") or {}).values())
            jobs += in_order[len(attribute(manager(), "processes") or in_order) :]
        return {id(attribute(job, "future")) for job in jobs}


def _is_behind_others(result: object) -> bool:
    """Whether a `multiprocessing` pool has as many earlier jobs unfinished as it has workers."""
    job, workers = attribute(result, "_job"), attribute(result, "_pool", "_processes")
    unfinished = attribute(result, "_cache")
    if type(job) is not int or type(workers) is not int or not is_a(unfinished, dict):
        return False
    return job not in list(islice(dict.keys(unfinished), workers))


def _registry(module: str, name: str) -> dict[Any, Any]:
    """A copy, keyed by weak references, of a dictionary that another thread may be changing."""
    registry = getattr(sys.modules.get(f"concurrent.futures.{module}"), name, None)
    return {} if registry is None else registry.data.copy()


def queued_jobs(jobs: Any) -> tuple[int, list[Any]]:
    """How many jobs are queued, and which, without taking the queue's lock."""
    if is_a(jobs, queue.SimpleQueue):
        if (size := queue.SimpleQueue.qsize(jobs)) > _MAX_JOBS_READ:
            return size, []
        # It cannot be iterated. Its items are in a list before 3.13, and in the queue itself since.
        items = [each for each in gc.get_referents(jobs) if not is_a(each, type)]
        items = list(items[0]) if len(items) == 1 and type(items[0]) is list else items
    else:
        held = attribute(jobs, "queue")
        if type(held) is not deque and type(held) is not list:
            return 0, []
        if len(held) > _MAX_JOBS_READ:
            return len(held), []
        items = list(held)
    items = [item for item in items if item is not None]  # None tells a worker to stop
    return len(items), items
