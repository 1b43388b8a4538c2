"""What a Python stack says by its frames alone. Dumps and the live watch both start from this."""

from typing import NamedTuple

from otel_gap.threads.model import Frame, On, Stack, Wait
from otel_gap.threads.places import library_module

_EVENT = Wait(On.LATCH, "an event")
_FUTURE = Wait(On.FUTURE, "a future")
_SOCKET = Wait(On.IO, "a socket")
_THREAD = Wait(On.THREAD, "a thread to end")
_WAITS = {
    "threading.acquire": Wait(On.SEMAPHORE, "a semaphore"),
    "threading._wait": Wait(On.LATCH, "a barrier"),
    "threading.join": _THREAD,
    "threading._shutdown": _THREAD,
    "queue.get": Wait(On.QUEUE, "an item from a queue"),
    "queue.put": Wait(On.QUEUE, "room in a queue"),
    "queue.join": Wait(On.QUEUE, "a queue to be worked off"),
    "concurrent.futures._base.result": _FUTURE,
    "concurrent.futures._base.exception": _FUTURE,
    "concurrent.futures._base.wait": _FUTURE,
    "concurrent.futures._base.as_completed": _FUTURE,
    "multiprocessing.pool.wait": _FUTURE,
    "multiprocessing.connection._recv": Wait(On.IO, "a pipe"),
    "subprocess._try_wait": Wait(On.IO, "a subprocess"),
    "subprocess._communicate": Wait(On.IO, "a subprocess"),
    "selectors.select": _SOCKET,
    "socket.readinto": _SOCKET,
    "socket.accept": _SOCKET,
    "socket.create_connection": _SOCKET,
    "socket.getaddrinfo": Wait(On.IO, "DNS"),
    "ssl.read": _SOCKET,
    "ssl.send": _SOCKET,
    "ssl.do_handshake": _SOCKET,
}
_WORKER_LOOPS = ("concurrent.futures.thread._worker", "multiprocessing.pool.worker")
_KAFKA_WAITS = {
    "future.py get": "a Kafka send",
    "kafka.py flush": "a Kafka flush",
    "kafka.py close": "a Kafka close",
}


class Parked(NamedTuple):
    wait: Wait
    depth: int  # of the frame of the call that waits: `Semaphore.acquire`, not the `Condition.wait` in it


def call_of(frame: Frame) -> str | None:
    """`queue.get` for a frame of the standard library. Some dumps give no class, so this has none."""
    module = library_module(frame.file)
    return module and f"{module}.{frame.function.rpartition('.')[2]}"


def library_wait(stack: Stack) -> Parked | None:
    """The wait in the standard library, or in kafka-python, that this stack ends in.

    A plain lock and a sleep have no frame, so they are not seen here.
    """
    calls = []
    for frame in stack[:6]:
        if not (call := call_of(frame)):
            break
        calls.append(call)
    if not calls or calls[0] in ("threading.__enter__", "threading._acquire_restore"):
        return None
    # Only `Condition.wait` blocks in the bodies of these; elsewhere in them a thread waits for their lock.
    in_condition = calls[0] == "threading.wait"
    if not in_condition and calls[0].startswith(("queue.", "concurrent.", "threading.acquire")):
        return None
    found = [Parked(_WAITS[call], depth) for depth, call in enumerate(calls[:3]) if call in _WAITS]
    if found and (in_condition or found[0].depth <= calls[0].startswith("threading.")):
        parked = found[-1]
    elif in_condition:
        parked = (
            Parked(_EVENT, 1)
            if calls[1:2] == ["threading.wait"]
            else Parked(Wait(On.CONDITION, "a condition"), 0)
        )
    else:
        return None
    return _kafka_wait(stack, len(calls)) or parked


def _kafka_wait(stack: Stack, start: int) -> Parked | None:
    for depth, frame in enumerate(stack[start : start + 6], start):
        file = kafka_producer_file(frame)
        if what := _KAFKA_WAITS.get(f"{file} {frame.function.rpartition('.')[2]}"):
            return Parked(Wait(On.KAFKA, what), depth)
        if not file and "otel_gap" not in frame.file:
            break
    return None


def kafka_producer_file(frame: Frame) -> str | None:
    _, found, file = frame.file.replace("\\", "/").rpartition("kafka/producer/")
    return file if found else None


def in_kafka_callback(stack: Stack) -> bool:
    """Whether this is a producer's sender thread, and it is completing a record's future."""
    files = {kafka_producer_file(frame) for frame in stack if not frame.function.endswith(("get", "wait"))}
    return {"sender.py", "future.py"} <= files


def in_loop_callback(stack: Stack) -> bool:
    """Whether an asyncio loop is running a task or callback here, and so not turning."""
    return any(frame.function == "Handle._run" for frame in stack)


def worker_depth(stack: Stack) -> int | None:
    """Where the loop of a standard thread pool's worker is in the stack. At 0, the worker is idle."""
    for depth in range(max(0, len(stack) - 8), len(stack)):
        if call_of(stack[depth]) in _WORKER_LOOPS:
            return depth
    return None
