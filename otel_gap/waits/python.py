"""What a Python stack waits for, by its frames alone."""

from functools import lru_cache

from otel_gap.conventions import Cause, Detail
from otel_gap.waits.model import (
    CONDITION,
    CONNECTION,
    EVENT,
    FUTURE,
    LOCK,
    SLEEP,
    SOCKET,
    Frame,
    On,
    Stack,
    Wait,
    WaitingCall,
)
from otel_gap.waits.modules import is_within, library_module, standard_module
from otel_gap.waits.python_catalog import ACTIVITIES, C_WAITS, LIBRARY_WAITS, TASK_WAITS, THREAD_WAITS

_MAX_LIBRARY_DEPTH = 12
_WORKER_LOOPS = ("concurrent.futures.thread._worker", "multiprocessing.pool.worker")
_LOOPS = ("asyncio", "selectors", "uvloop", "gevent.hub")
_POLLING = ["selectors.select", "asyncio.base_events._run_once"]


def thread_wait(stack: Stack, c_call: str | None = None) -> WaitingCall | None:
    """The wait that a thread with this stack is surely in.

    `c_call` names the call into C that the innermost frame is making. Only a sleep or a socket's method is
    believed: `with` need not be a lock's, nor `get` a queue's.
    """
    found = standard_wait(stack)
    if found is None and (wait := C_WAITS.get(c_call or "")) and wait.on in (On.SLEEP, On.IO):
        found = WaitingCall(wait, 0)
    return found and (library_wait(stack, found.wait.cause) or found)


def task_wait(stack: Stack) -> WaitingCall:
    """The wait of a suspended asyncio task."""
    if found := library_wait(stack):
        return found
    in_asyncio = stack and is_within(standard_module(stack[0].file), "asyncio")
    return WaitingCall(TASK_WAITS.get(stack[0].function, FUTURE) if in_asyncio else FUTURE, 0)


def library_wait(stack: Stack, seen: Cause | None = None) -> WaitingCall | None:
    """What a stack that is known to wait waits for, if it does so inside a catalogued library.

    `seen` is the plain wait that it is in. A pool that opens a connection, or backs off, is not empty.
    """
    found = None
    for depth, frame in enumerate(stack[:_MAX_LIBRARY_DEPTH]):
        if (module := library_module(frame)) is None:
            break  # the application's own code, perhaps as a library's callback
        wait = _catalogued_wait(module, frame.function)
        # SQLAlchemy's pool runs in a greenlet, whose frames the task lacks. Only it awaits a queue.
        if frame.function == "greenlet_spawn" and standard_call(stack[0]) == "asyncio.queues.get":
            wait = CONNECTION
        if wait is None or (wait is CONNECTION and (found or seen in (Cause.IO, Cause.SLEEP))):
            continue
        if wait is not SOCKET:
            return WaitingCall(wait, depth) if found is None or wait.detail else found
        found = found or WaitingCall(wait, depth)
    return found


def greenlet_wait(stack: Stack, c_call: str | None) -> Wait:
    """The wait of a suspended greenlet. Most of gevent is compiled, and has no frames."""
    depth = next((at for at, frame in enumerate(stack) if not is_within(library_module(frame), "gevent")), 0)
    if stack and library_module(stack[0]) == "gevent.hub" and stack[0].function == "sleep":
        return SLEEP
    if found := library_wait(stack) or standard_wait(stack[depth:]):
        return found.wait
    is_lock = any(library_module(frame) in ("gevent.thread", "gevent.lock") for frame in stack[:depth])
    return LOCK if is_lock else C_WAITS.get(c_call or "", FUTURE)


def detail_of(stack: Stack, cause: Cause) -> Detail | None:
    """What narrows the cause of time that was spent with this stack."""
    if cause in (Cause.IO, Cause.LOCK):
        found = library_wait(stack, cause) or standard_wait(stack)
        if found and found.wait.detail and found.wait.cause is cause:
            return found.wait.detail
    if cause in (Cause.GC, Cause.GIL, Cause.STARVED):  # these befall whatever code happens to run
        return None
    activity = _activity(stack)
    # A parser that reads from a socket is waiting for its peer.
    return (
        None if activity is Detail.SERIALIZATION and cause not in (Cause.CPU, Cause.EVENT_LOOP) else activity
    )


def _activity(stack: Stack) -> Detail | None:
    """The outermost among the libraries at the top, or among those that called the application back."""
    found = None
    is_called_back = False
    for frame in stack:
        module = library_module(frame)
        activity = module and _activity_in(module)
        if module is not None and is_called_back and not activity:
            break
        is_called_back = module is None
        found = activity or found
    return found


@lru_cache(maxsize=4096)
def _activity_in(module: str) -> Detail | None:
    return next((detail for detail, packages in ACTIVITIES.items() if is_within(module, *packages)), None)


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


def awaits_async_to_sync(stack: Stack) -> bool:
    """Whether a thread waits for the task that asgiref has made of its call."""
    caller = next((frame for frame in stack[:3] if not standard_module(frame.file)), None)
    return caller is not None and library_module(caller) == "asgiref.current_thread_executor"


def in_loop_itself(stack: Stack) -> bool:
    """Whether a loop's thread is in the loop's own code, and no callback's."""
    return all(is_within(library_module(frame), *_LOOPS) for frame in stack[:2])


def worker_depth(stack: Stack) -> int | None:
    """Where the loop of a standard thread pool's worker is in the stack. At 0, the worker is idle."""
    for depth in range(max(0, len(stack) - 8), len(stack)):
        if standard_call(stack[depth]) in _WORKER_LOOPS:
            return depth
    return None
