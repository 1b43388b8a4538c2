"""What a Python stack waits for, by its frames alone."""

from functools import lru_cache

from otel_gap.conventions import Cause
from otel_gap.waits.model import CONDITION, EVENT, FUTURE, Frame, On, Stack, Wait, WaitingCall
from otel_gap.waits.modules import is_within, library_module, standard_module
from otel_gap.waits.python_catalog import C_WAITS, LIBRARY_WAITS, TASK_WAITS, THREAD_WAITS

_MAX_LIBRARY_DEPTH = 12
_WORKER_LOOPS = ("concurrent.futures.thread._worker", "multiprocessing.pool.worker")
_POLLING = ["selectors.select", "asyncio.base_events._run_once"]


def thread_wait(stack: Stack, c_call: str | None = None) -> WaitingCall | None:
    """The wait that a thread with this stack is surely in.

    `c_call` names the call into C that the innermost frame is making. Only a sleep or a socket's method is
    believed: `with` need not be a lock's, nor `get` a queue's.
    """
    found = standard_wait(stack)
    if found is None and (wait := C_WAITS.get(c_call or "")) and wait.on in (On.SLEEP, On.IO):
        found = WaitingCall(wait, 0)
    return found and (library_wait(stack, is_io=found.wait.on is On.IO) or found)


def task_wait(stack: Stack) -> WaitingCall:
    """The wait of a suspended asyncio task."""
    if found := library_wait(stack):
        return found
    in_asyncio = stack and is_within(standard_module(stack[0].file), "asyncio")
    return WaitingCall(TASK_WAITS.get(stack[0].function, FUTURE) if in_asyncio else FUTURE, 0)


def library_wait(stack: Stack, *, is_io: bool = False) -> WaitingCall | None:
    """What a stack that is known to wait waits for, if it does so inside a catalogued library.

    With `is_io`, it is known to wait for a socket or file. A pool that opens a connection is not empty.
    """
    for depth, frame in enumerate(stack[:_MAX_LIBRARY_DEPTH]):
        if (module := library_module(frame)) is None:
            break  # the application's own code, perhaps as a library's callback
        wait = _catalogued_wait(module, frame.function)
        if wait and not (is_io and wait.cause is Cause.LOCK):
            return WaitingCall(wait, depth)
    return None


@lru_cache(maxsize=4096)
def _catalogued_wait(module: str, function: str) -> Wait | None:
    names = "", function, function.rpartition(".")[2]
    rows = (wait for package, name, wait in LIBRARY_WAITS if name in names and is_within(module, package))
    return next(rows, None)


def standard_wait(stack: Stack) -> WaitingCall | None:
    """The wait in the standard library that a thread's stack ends in. A lock or a sleep has no frame."""
    calls = []
    for frame in stack[:3]:
        if not (call := standard_call(frame)):
            break
        calls.append(call)
    if not calls or calls[0] in ("threading.__enter__", "threading._acquire_restore"):
        return None
    # Only `Condition.wait` blocks in the bodies of these; elsewhere in them a thread waits for their lock.
    in_condition = calls[0] == "threading.wait"
    if not in_condition and calls[0].startswith(("queue.", "concurrent.", "threading.acquire")):
        return None
    found = [WaitingCall(THREAD_WAITS[call], at) for at, call in enumerate(calls) if call in THREAD_WAITS]
    if found and (in_condition or found[0].depth <= calls[0].startswith("threading.")):
        return found[-1]
    if not in_condition:
        return None
    return WaitingCall(EVENT, 1) if calls[1:2] == ["threading.wait"] else WaitingCall(CONDITION, 0)


def standard_call(frame: Frame) -> str | None:
    """`queue.get` for a frame of the standard library. Some dumps give no class, so this has none."""
    module = standard_module(frame.file)
    return module and f"{module}.{frame.function.rpartition('.')[2]}"


def in_kafka_callback(stack: Stack) -> bool:
    """Whether this is a producer's sender thread, and it is completing a record's future."""
    modules = {library_module(frame) for frame in stack if not frame.function.endswith(("get", "wait"))}
    return {"kafka.producer.sender", "kafka.producer.future"} <= modules


def in_loop_callback(stack: Stack) -> bool:
    """Whether an asyncio loop is running a task or callback here, and so not turning."""
    return any(frame.function == "Handle._run" for frame in stack)


def in_idle_loop(stack: Stack) -> bool:
    """Whether this thread runs an event loop that has nothing to do. uvloop's loop has no frame."""
    calls = [standard_call(frame) for frame in stack[:2]]
    return calls[:1] == ["asyncio.runners.run"] or calls == _POLLING


def in_loop_itself(stack: Stack) -> bool:
    """Whether a loop's thread is in the loop's own code, and no callback's."""
    return all(is_within(library_module(frame), "asyncio", "selectors", "uvloop") for frame in stack[:2])


def worker_depth(stack: Stack) -> int | None:
    """Where the loop of a standard thread pool's worker is in the stack. At 0, the worker is idle."""
    for depth in range(max(0, len(stack) - 8), len(stack)):
        if standard_call(stack[depth]) in _WORKER_LOOPS:
            return depth
    return None
