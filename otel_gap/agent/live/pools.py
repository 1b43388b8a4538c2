"""Whether the work behind a `concurrent.futures` future has yet to begin."""

import sys
from collections.abc import Iterable
from concurrent.futures import Future
from functools import cached_property
from types import FrameType
from typing import Any

from otel_gap.agent.live.stacks import module_of
from otel_gap.agent.stalls.objects import attribute, is_a, local
from otel_gap.agent.stalls.work import queued_jobs


class Pools:
    """Good for one look."""

    def are_queued(self, futures: Iterable[object]) -> bool:
        """Whether all that are unfinished still wait for a worker, and there is one."""
        states = {id(each): attribute(each, "_state") for each in futures if is_a(each, Future)}
        unfinished = {key: state for key, state in states.items() if state in ("PENDING", "RUNNING")}
        return set(unfinished.values()) == {"PENDING"} and self._holds(unfinished)

    def keep_waiting(self, frames: list[FrameType]) -> bool:
        """The same for what a thread waits for. Of variables, it reads the standard library's alone."""
        for frame in frames[1:3]:
            if module_of(frame.f_code.co_filename) == "concurrent.futures._base":
                several = local(frame, "fs")
                return self.are_queued(list(several) if type(several) is set else [local(frame, "self")])
        return False

    def _holds(self, futures: Iterable[int]) -> bool:
        """A future is also pending when it was made by hand, and no pool has it."""
        return self._queued.issuperset(futures)

    @cached_property
    def _queued(self) -> set[int]:
        queues = {id(jobs): jobs for jobs in _registry("thread", "_threads_queues").values()}
        jobs = [job for each in queues.values() for job in queued_jobs(each)[1]]
        for manager in _registry("process", "_threads_wakeups"):
            jobs += (attribute(manager(), "pending_work_items") or {}).copy().values()
        return {id(attribute(job, "future")) for job in jobs}


def _registry(module: str, name: str) -> dict[Any, Any]:
    """A copy, keyed by weak references, of a dictionary that another thread may be changing."""
    registry = getattr(sys.modules.get(f"concurrent.futures.{module}"), name, None)
    return {} if registry is None else registry.data.copy()
