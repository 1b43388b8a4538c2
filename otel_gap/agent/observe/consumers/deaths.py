"""Consumers that will never ask for records again, though the process lives on."""

import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.coroutines import AwaitChain, awaiter_of
from otel_gap.agent.observe.objects import attribute, local
from otel_gap.agent.observe.stacks import outwards, read_frame
from otel_gap.waits.model import Stack
from otel_gap.waits.modules import library_module

_MAX_DEATHS = 100
_ASKING = ("getone", "getmany")
_STOPPED_ON_PURPOSE = "ConsumerStoppedError"  # what aiokafka raises into a waiting task at `stop()`


class DeadConsumer(NamedTuple):
    """A consumer that has stopped for good, and why."""

    key: str
    name: str  # of its thread or task
    since: float
    reason: str  # completes "... has stopped:"
    stack: Stack = ()  # where it raised


class ConsumerDeaths:
    """Notices a thread, task or pool's job that had asked for records, and then ends with an exception.

    One that comes back, or a consumer that is made later, takes its place and ends the stall.
    """

    def __init__(self) -> None:
        self._askers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # to a consumer's id
        self._consumers: dict[int, weakref.ref[Any]] = {}
        self._dead: dict[int, DeadConsumer] = {}  # by the consumer's id
        self._failed_since: dict[int, float] = {}

    def note_asking(self, consumer: object, asker: Any) -> None:
        key = id(consumer)
        if (known := self._consumers.get(key)) is None or known() is not consumer:
            self._consumers[key] = weakref.ref(consumer)
            if self._dead:
                self._dead.pop(next(iter(self._dead.copy())), None)
        if self._dead:
            self._dead.pop(key, None)
        is_new = asker not in self._askers
        self._askers[asker] = key
        if is_new and isinstance(asker, threading.Thread):
            self._watch_thread(asker)
        elif is_new:
            asker.add_done_callback(self._on_task_end)
            # Before Python 3.12, `wait_for(consumer.getone())` asks in a task of its own.
            if _is_only_a_call(asker) and (awaiter := awaiter_of(asker)) is not None:
                self.note_asking(consumer, awaiter)

    def found(self) -> Iterator[DeadConsumer]:
        """For the watchdog thread."""
        yield from self._dead.copy().values()
        for key, reference in self._consumers.copy().items():
            if (consumer := reference()) is None:
                self._consumers.pop(key, None)
            if _has_stopped_fetching(consumer):
                since = self._failed_since.setdefault(key, monotonic())
                reason = "the client's own fetch task has ended, so it gets no more records"
                yield DeadConsumer(f"fetcher {key}", "a Kafka consumer", since, reason)
            else:
                self._failed_since.pop(key, None)

    def _watch_thread(self, thread: threading.Thread) -> None:
        if (job := _running_job()) is not None:  # a pool keeps its job's exception, and the thread lives on
            job.add_done_callback(partial(self._on_job_end, weakref.ref(thread)))
        elif invoke := vars(thread).get("_invoke_excepthook"):
            # The thread's own, since `threading.excepthook` is the application's to replace.
            vars(thread)["_invoke_excepthook"] = partial(self._before_excepthook, invoke)

    @guarded
    def _on_job_end(self, worker: "weakref.ref[threading.Thread]", job: Future[Any]) -> None:
        if (thread := worker()) is not None:
            self._note_end(thread, thread.name, job.exception())

    def _before_excepthook(self, invoke: Callable[[Any], None], thread: threading.Thread) -> None:
        self._note_end(thread, thread.name, sys.exception())
        invoke(thread)

    @guarded
    def _on_task_end(self, task: Any) -> None:
        # `exception()` would silence asyncio's warning that nobody retrieved it.
        self._note_end(task, task.get_name(), attribute(task, "_exception"))

    @guarded
    def _note_end(self, asker: object, name: str, error: BaseException | None) -> None:
        key = self._askers.pop(asker, None)
        has_failed = isinstance(error, Exception) and type(error).__name__ != _STOPPED_ON_PURPOSE
        if key is None or error is None or not has_failed or len(self._dead) >= _MAX_DEATHS:
            return
        # Another task may be waiting on the same consumer, and on an empty topic it does not ask again.
        if not any(self._askers.get(other) == key and _awaits_records(other) for other in list(self._askers)):
            steps = traceback.walk_tb(error.__traceback__)
            stack = tuple(read_frame(frame)._replace(line=line) for frame, line in steps)
            reason = f"it raised {type(error).__name__}, and nothing has consumed in its place"
            self._dead[key] = DeadConsumer(f"consumer {key}", name, monotonic(), reason, stack[::-1])


def _running_job() -> Future[Any] | None:
    """The future of the `ThreadPoolExecutor` job that this thread is in, as under `asyncio.to_thread`."""
    for frame in outwards(sys._getframe(1)):
        if frame.f_code.co_qualname == "_WorkItem.run":
            job: Future[Any] | None = attribute(local(frame, "self"), "future")
            return job
    return None


def _is_only_a_call(task: Any) -> bool:
    """Whether its coroutine is the client's or an instrumentation's, and not the application's loop."""
    frames = AwaitChain(task).frames
    return bool(frames) and library_module(read_frame(frames[-1])) is not None


def _awaits_records(asker: Any) -> bool:
    return any(frame.f_code.co_name in _ASKING for frame in AwaitChain(asker).frames)


def _has_stopped_fetching(consumer: object) -> bool:
    """Of the three clients, only aiokafka fetches in a task that can end on its own."""
    state = attribute(consumer, "_fetcher", "_fetch_task", "_state")
    return state not in (None, "PENDING") and attribute(consumer, "_closed") is False
