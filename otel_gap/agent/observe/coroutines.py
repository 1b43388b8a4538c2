"""A suspended task's coroutines, and the tasks, futures or thread that they have given their work to.

It finds a coroutine's objects through the collector, which unlike `f_locals` keeps none of them alive.
"""

import asyncio
import gc
import threading
from functools import partial
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CellType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
)
from typing import Any

from otel_gap.agent.observe.objects import attribute, is_a
from otel_gap.agent.observe.stacks import read_frame
from otel_gap.waits.modules import library_module

_STEPS: dict[type, tuple[str, str]] = {
    CoroutineType: ("cr_frame", "cr_await"),
    GeneratorType: ("gi_frame", "gi_yieldfrom"),
    AsyncGeneratorType: ("ag_frame", "ag_await"),
}
_WRAPPERS = ("async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable")
_MIDDLEWARE = "starlette.middleware.base"
_CLOSER = "close_recv_stream_on_response_sent"  # a task that older releases run beside the handler's
_RELAYING = ((_MIDDLEWARE, "body_stream"), ("starlette.responses", "listen_for_disconnect"))
_GATHERING: Any = getattr(asyncio.tasks, "_GatheringFuture", None)


class AwaitChain:
    """The coroutines that a task is suspended in, innermost first."""

    def __init__(self, task: object) -> None:
        self.waiter = attribute(task, "_fut_waiter")
        self.steps: list[Any] = []
        self.frames: list[FrameType] = []
        step = attribute(task, "_coro")
        while step is not None:
            if names := _STEPS.get(type(step)):
                if (frame := getattr(step, names[0])) is not None:
                    self.steps.append(step)
                    self.frames.append(frame)
                step = getattr(step, names[1])
            elif type(step).__name__ in _WRAPPERS:
                step = next(iter(gc.get_referents(step)), None)
            else:
                break
        self.steps.reverse()
        self.frames.reverse()

    def delegate(self) -> Any:
        """The task or future that a library has put in the place of this one's own `await`."""
        if (depth := self._depth_of("asyncio.tasks", "wait_for")) is not None:
            found = [each for each in held_by(self.steps[depth]) if each is not self.waiter]
        elif (depth := self._starlette_group_depth()) is not None:
            tasks = self._group_at(depth)
            found = [each for each in tasks if AwaitChain(each)._depth_of(_MIDDLEWARE, _CLOSER) is None]
        else:
            return None
        pending = _pending(found)
        return pending[0] if len(pending) == 1 else None

    def parts(self) -> list[Any]:
        """The unfinished tasks and futures that it awaits."""
        if type(self.waiter) is _GATHERING:
            return _pending(self.waiter._children)
        if (delegate := self.delegate()) is not None:
            return [delegate]
        if self._depth_of("asyncio.tasks", "_wait") == 0:
            sets = (each for each in held_by(self.steps[0]) if type(each) is set)
            return _pending(list(next(sets, ())))
        if self._depth_of("asyncio.taskgroups", "__aexit__", "_aexit") == 0:
            return _pending(self._group_at(0))
        return _pending([self.waiter])

    def worker(self) -> threading.Thread | None:
        """The thread of AnyIO's pool, and so of FastAPI's, that runs its job."""
        if self._depth_of("anyio.", "run_sync_in_worker_thread") != 0:
            return None
        return next((each for each in held_by(self.steps[0]) if is_a(each, threading.Thread)), None)

    def awaits_a_worker(self) -> bool:
        """AnyIO's limiter stands for its pool."""
        return bool(self._depth_of("anyio.", "run_sync_in_worker_thread"))

    def borrowers(self) -> list[Any]:
        """The tasks that have used up the AnyIO limiter which it awaits."""
        if (depth := self._depth_of("anyio.", "acquire_on_behalf_of")) is None:
            return []
        return _pending(self._group_at(depth, "_borrowers"))

    def _starlette_group_depth(self) -> int | None:
        """The frame whose task group does the work, while this task relays its reply or only listens."""
        if (depth := self._depth_of(_MIDDLEWARE, "call_next")) is not None:
            return depth
        modules = [library_module(read_frame(frame)) for frame in self.frames]
        for depth, (frame, module) in enumerate(zip(self.frames, modules, strict=True)):
            if (module, frame.f_code.co_name) in _RELAYING:
                outer = range(depth, len(modules))
                return next((at for at in outer if modules[at] == module and self._group_at(at)), None)
            if module is None:
                break
        return None

    def _group_at(self, depth: int, members: str = "_tasks") -> list[Any]:
        groups = (attribute(each, members) for each in held_by(self.steps[depth]))
        return [task for group in groups if type(group) is set for task in list(group)]

    def _depth_of(self, package: str, *functions: str) -> int | None:
        for depth, frame in enumerate(self.frames[:6]):
            module = library_module(read_frame(frame))
            if module is None:
                break
            if frame.f_code.co_name in functions and module.startswith(package):
                return depth
        return None


def loop_of(task: object) -> Any:
    return attribute(task, "_loop")


def is_running(task: object) -> bool:
    coroutine = attribute(task, "_coro")
    return type(coroutine) is CoroutineType and coroutine.cr_running


def source_of(future: object) -> object:
    """The pool's future behind one from `run_in_executor`, which only a callback's closure refers to."""
    for callback, _ in attribute(future, "_callbacks") or ():
        if type(callback) is FunctionType and callback.__code__.co_name == "_call_check_cancel":
            cells = dict(zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True))
            return cells["source"].cell_contents if "source" in cells else None
    return None


def awaiter_of(future: object, is_direct: bool = False) -> Any:
    """The task that awaits it, itself or by `wait_for`, `gather`, `wait` or the end of a `TaskGroup`."""
    for callback, _ in attribute(future, "_callbacks") or ():
        if type(callback) is BuiltinMethodType and is_a(callback.__self__, asyncio.Task):
            return callback.__self__
        for relay in () if is_direct else _pending(_completed_by(callback)):
            if (task := awaiter_of(relay, is_direct=True)) is not None:
                return task
    return None


def _completed_by(callback: Any) -> list[Any]:
    """What one of asyncio's own callbacks refers to, among which is the future that it completes."""
    if type(callback) is MethodType and is_a(callback.__self__, asyncio.TaskGroup):
        return [attribute(callback.__self__, "_on_completed_fut")]
    function, bound = (callback.func, callback.args) if type(callback) is partial else (callback, ())
    if type(function) is not FunctionType or function.__module__ != "asyncio.tasks":
        return []
    return [*bound, *gc.get_referents(*function.__closure__ or ())]


def held_by(step: Any) -> list[Any]:
    held = gc.get_referents(step)
    return held + gc.get_referents(*(each for each in held if type(each) is CellType))


def _pending(candidates: list[Any]) -> list[Any]:
    futures = {id(each): each for each in candidates if is_a(each, asyncio.Future)}
    return [each for each in futures.values() if attribute(each, "_state") == "PENDING"]
